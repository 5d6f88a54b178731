//! The body of a chat request. What grows with a conversation is borrowed, so that each call copies it once.

use std::borrow::Cow;

use handoff_runtime::{Message, ModelRequest, Part, Round};
use serde::Serialize;
use serde_json::{Value, json};

use crate::catalogue::Host;
use crate::codec::ids::Ids;
use crate::codec::{BRIDGE, Target, data_url, schema, set};
use crate::provider::Provider;

#[derive(Serialize)]
pub(super) struct Body<'a> {
    model: &'a str,
    messages: Vec<Said<'a>>,
    #[serde(flatten)]
    cap: Cap,
    stream: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Offered<'a>>,
    #[serde(flatten)]
    settings: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Cap {
    MaxTokens(u64),
    MaxCompletionTokens(u64),
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Said<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Content<'a>,
    },
    Assistant {
        #[serde(skip_serializing_if = "Option::is_none")]
        content: Option<Content<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Called<'a>>,
        #[serde(flatten)]
        reasoning: Value,
    },
    Tool {
        tool_call_id: String,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Content<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Offered<'a> {
    function: Signature<'a>,
}

#[derive(Serialize)]
struct Signature<'a> {
    name: &'a str,
    description: &'a str,
    parameters: Cow<'a, Value>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Called<'a> {
    id: String,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: &'a str,
}

/// Only OpenAI's own models insist on the newer cap field, and several other servers silently ignore it.
fn is_openai(target: &Target) -> bool {
    let is_azure = target.server.ends_with(".azure.com") && !target.is_mistral_model();
    match target.provider {
        Provider::OpenAiChat if target.host == Some(Host::OpenAi) || is_azure => true,
        _ => target.is_openai_model() && !target.model.starts_with("gpt-3"),
    }
}

pub(super) fn body<'a>(target: &'a Target, request: &'a ModelRequest) -> Body<'a> {
    let (is_mistral, has_tools) = (target.is_mistral_api(), !request.tools().is_empty());
    let mut settings = json!({});
    set(
        &mut settings,
        "stream_options",
        (target.stream && !is_mistral).then(|| json!({"include_usage": true})),
    );
    set(
        &mut settings,
        "tool_choice",
        (request.tool_required() && !target.is_deepseek()).then_some("required"),
    );
    // Elsewhere a response format is a grammar, which would rule out calling a tool.
    let format =
        schema::output(request).filter(|_| !has_tools || is_openai(target)).map(|schema| match target.is_deepseek() {
            true => json!({"type": "json_object"}),
            false => {
                json!({"type": "json_schema", "json_schema": {"name": "output", "schema": schema, "strict": false}})
            }
        });
    set(&mut settings, "response_format", format);
    set(&mut settings, "temperature", request.temperature());
    set(&mut settings, "top_p", request.top_p());
    set(&mut settings, "reasoning_effort", request.effort());
    set(
        &mut settings,
        "service_tier",
        target.service_tier.as_deref(),
    );
    let tools = request.tools().iter().map(|tool| Offered {
        function: Signature {
            name: tool.name(),
            description: tool.description(),
            parameters: schema::parameters(tool.parameters()),
        },
    });
    let cap = if is_openai(target) {
        Cap::MaxCompletionTokens
    } else {
        Cap::MaxTokens
    };
    Body {
        // Vertex has a model's version in the address, and refuses it here.
        model: if is_mistral {
            target.model.split('@').next().unwrap_or_default()
        } else {
            &target.model
        },
        messages: messages(target, request),
        cap: cap(request.max_output_tokens()),
        stream: target.stream,
        tools: tools.collect(),
        settings,
    }
}

fn messages<'a>(target: &Target, request: &'a ModelRequest) -> Vec<Said<'a>> {
    let is_mistral = target.is_mistral_api();
    // Mistral's models bring their rules on ids and order to whoever hosts them.
    let is_strict = is_mistral || target.is_mistral_model();
    let must_reason = target.is_deepseek() && !request.tools().is_empty();
    let mut ids = if is_strict {
        Ids::mistral()
    } else {
        Ids::common()
    };
    let mut messages = Vec::with_capacity(request.messages().len() + 1);
    messages.push(Said::System {
        content: request.system(),
    });
    for message in request.messages() {
        match message {
            Message::User(parts) => {
                if is_strict && matches!(messages.last(), Some(Said::Tool { .. })) {
                    let content = Some(Content::Text(BRIDGE.into()));
                    messages.push(Said::Assistant {
                        content,
                        tool_calls: Vec::new(),
                        reasoning: json!({}),
                    });
                }
                messages.push(Said::User {
                    content: content(parts, is_mistral),
                });
            }
            Message::Assistant(round) => {
                let ids: Vec<String> = round
                    .tools()
                    .iter()
                    .map(|tool| ids.next(tool.id()))
                    .collect();
                messages.push(assistant(round, &ids, is_mistral, must_reason));
                let results = round.tools().iter().zip(ids);
                messages.extend(results.map(|(tool, id)| Said::Tool {
                    tool_call_id: id,
                    content: tool.result(),
                }));
            }
        }
    }
    messages
}

/// Text alone goes as one string, which every server takes.
pub(crate) fn content(parts: &[Part], is_mistral: bool) -> Content<'_> {
    if let [Part::Text(only)] = parts {
        return Content::Text(Cow::Borrowed(only));
    }
    if let Some(texts) = parts.iter().map(Part::as_text).collect::<Option<Vec<_>>>() {
        return Content::Text(texts.join("\n\n").into());
    }
    let encoded = parts.iter().map(|part| match part {
        Part::Image(media) => json!({"type": "image_url", "image_url": {"url": data_url(media)}}),
        Part::Document(media) if is_mistral => {
            json!({"type": "document_url", "document_url": data_url(media), "document_name": media.name()})
        }
        Part::Document(media) => {
            json!({"type": "file", "file": {"filename": media.name(), "file_data": data_url(media)}})
        }
        text => json!({"type": "text", "text": text.as_text()}),
    });
    Content::Parts(encoded.collect())
}

fn assistant<'a>(
    round: &'a Round,
    ids: &[String],
    is_mistral: bool,
    must_reason: bool,
) -> Said<'a> {
    let state = round.reasoning().unwrap_or(&Value::Null);
    let text = Some(round.text()).filter(|text| !text.is_empty());
    let content = match state["thinking"].as_str().filter(|_| is_mistral) {
        Some(thinking) => {
            let mut thinking =
                json!({"type": "thinking", "thinking": [{"type": "text", "text": thinking}]});
            set(&mut thinking, "signature", state["signature"].as_str());
            let text = text.map(|text| json!({"type": "text", "text": text}));
            Some(Content::Parts([thinking].into_iter().chain(text).collect()))
        }
        None => text.map(|text| Content::Text(text.into())),
    };
    let calls = round
        .tools()
        .iter()
        .zip(ids)
        .enumerate()
        .map(|(position, (tool, id))| Called {
            id: id.clone(),
            function: Invocation {
                name: tool.name(),
                arguments: tool.arguments(),
            },
            extra_content: state.get(format!("call {position}")),
        });
    let mut reasoning = json!({});
    set(
        &mut reasoning,
        "reasoning_content",
        must_reason.then_some(""),
    );
    if !is_mistral {
        let plain = if state.get("reasoning_details").is_some() {
            ""
        } else {
            "reasoning"
        };
        for key in [
            "reasoning_content",
            "reasoning_details",
            "extra_content",
            plain,
        ] {
            set(&mut reasoning, key, state.get(key).cloned());
        }
    }
    Said::Assistant {
        content,
        tool_calls: calls.collect(),
        reasoning,
    }
}

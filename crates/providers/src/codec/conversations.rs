//! Mistral's Conversations API, the only one of its own that runs hosted tools. Nothing is stored or streamed.

use handoff_runtime::{Message, ModelError, ModelRequest, Reply, Tokens, ToolCall};
use serde_json::{Value, json};

use super::ending::StatedEnd;
use super::ids::Ids;
use super::repeats::distinct_calls;
use super::{
    BRIDGE, CODE, Codec, Decoder, Gathered, RemoteFile, SEARCH, Seen, Target, are_counts,
    argument_text, chat, count, cut_off, items, json_text, schema, set, set_list, string,
};

pub(crate) struct Conversations;

impl Codec for Conversations {
    fn path(&self, _: &Target) -> Vec<String> {
        vec!["conversations".into()]
    }

    fn encode(&self, target: &Target, request: &ModelRequest) -> String {
        let mut settings = json!({"max_tokens": request.max_output_tokens()});
        set(&mut settings, "temperature", request.temperature());
        set(&mut settings, "top_p", request.top_p());
        set(&mut settings, "reasoning_effort", request.effort());
        let mut body = json!({"model": target.model, "instructions": request.system(), "store": false, "stream": false});
        (body["inputs"], body["completion_args"]) = (inputs(request).into(), settings);
        let functions = request.tools().iter().map(|tool| {
            let parameters = schema::parameters(tool.parameters());
            let function = json!({"name": tool.name(), "description": tool.description(), "parameters": parameters});
            json!({"type": "function", "function": function})
        });
        set_list(
            &mut body,
            "tools",
            functions.chain(
                request
                    .hosted_tools()
                    .map(|(tool, _)| json!({"type": tool})),
            ),
        );
        json_text(&body)
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<ConversationsDecoder>::default()
    }
}

fn inputs(request: &ModelRequest) -> Vec<Value> {
    let message = |role: &str, content: Value| json!({"type": "message.input", "role": role, "content": content});
    let (mut inputs, mut ids) = (Vec::<Value>::new(), Ids::mistral());
    for turn in request.messages() {
        match turn {
            Message::User(parts) => {
                if inputs
                    .last()
                    .is_some_and(|last| last["type"] == "function.result")
                {
                    inputs.push(message("assistant", BRIDGE.into()));
                }
                inputs.push(message("user", json!(chat::content(parts, true))));
            }
            Message::Assistant(round) => {
                inputs.extend(
                    (!round.text().is_empty()).then(|| message("assistant", round.text().into())),
                );
                let calls: Vec<_> = round
                    .tools()
                    .iter()
                    .map(|tool| (ids.next(tool.id()), tool))
                    .collect();
                inputs.extend(calls.iter().map(|(id, tool)| {
                    json!({"type": "function.call", "tool_call_id": id, "name": tool.name(), "arguments": tool.arguments()})
                }));
                let results = calls
                    .iter()
                    .map(|(id, tool)| json!({"type": "function.result", "tool_call_id": id, "result": tool.result()}));
                inputs.extend(results);
            }
        }
    }
    inputs
}

#[derive(Default)]
struct ConversationsDecoder {
    outputs: Option<Vec<Value>>,
}

impl ConversationsDecoder {
    fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.outputs
            .iter()
            .flatten()
            .filter(move |entry| entry["type"] == kind)
    }
}

fn as_call(entry: &Value) -> Option<ToolCall> {
    (entry["type"] == "function.call").then(|| {
        ToolCall::new(
            string(&entry["tool_call_id"]),
            string(&entry["name"]),
            argument_text(&entry["arguments"]),
        )
    })
}

impl Decoder for ConversationsDecoder {
    /// No stream was asked for, so one ends as a reply that broke off.
    fn event(&mut self, _: &Seen<'_>, _: &mut Gathered<'_, '_>) -> Result<(), ModelError> {
        Ok(())
    }

    fn whole(
        &mut self,
        body: &Seen<'_>,
        gathered: &mut Gathered<'_, '_>,
    ) -> Result<(), ModelError> {
        let Some(outputs) = body.get("outputs").as_array() else {
            return Err(gathered.failure(body));
        };
        for message in outputs
            .iter()
            .filter(|entry| string(entry.get("type")) == "message.output")
        {
            gathered.origin(body.get("conversation_id"), message.get("model"));
            gathered.say(message.get("content"));
            for chunk in items(message.get("content")) {
                match string(chunk.get("type")) {
                    "text" => gathered.say(chunk.get("text")),
                    "tool_reference" => gathered.cite(chunk.get("url"), chunk.get("title")),
                    _ => {}
                }
            }
        }
        if !outputs.is_empty() {
            gathered.wrote();
        }
        self.outputs = Some(outputs.iter().map(Into::into).collect());
        let usage = body.get("usage");
        if are_counts(usage.get("prompt_tokens"), usage.get("completion_tokens")) {
            let input = count(usage.get("prompt_tokens"))
                .saturating_add(count(usage.get("connector_tokens")));
            let uses = |tool: &str| {
                let seen = self
                    .of_kind("tool.execution")
                    .filter(|entry| entry["name"] == tool)
                    .count();
                count(usage.get("connectors").get(tool)).max(seen as u64)
            };
            let tokens = Tokens::new(input, count(usage.get("completion_tokens")))
                .with_uses(SEARCH, uses(SEARCH))
                .with_uses(CODE, uses(CODE));
            gathered.meter(tokens);
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        false
    }

    fn files(&self) -> Vec<RemoteFile> {
        let chunks = self
            .of_kind("message.output")
            .flat_map(|message| items(&message["content"]));
        let file = |chunk: &Value| RemoteFile {
            name: chunk["file_name"].as_str().map(Into::into),
            path: vec!["files".into(), string(&chunk["file_id"]).into()],
        };
        chunks
            .filter(|chunk| chunk["type"] == "tool_file")
            .map(file)
            .collect()
    }

    fn finish(self: Box<Self>, gathered: Gathered<'_, '_>) -> Result<Reply, ModelError> {
        let mut outputs = self.outputs.ok_or_else(cut_off)?;
        let calls = distinct_calls(&mut outputs, as_call);
        // This API gives no finish reason.
        gathered.reply(StatedEnd::Unstated, calls, None)
    }
}

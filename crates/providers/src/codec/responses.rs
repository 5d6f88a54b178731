//! OpenAI's Responses API, used without stored state.

use handoff_runtime::{Finish, Message, ModelError, ModelRequest, Part, Reply, Round, ToolCall};
use serde_json::{Value, json};

use super::ending::StatedEnd;
use super::ids::Ids;
use super::repeats::distinct_calls;
use super::usage::openai_usage;
use super::{
    CODE, Codec, Decoder, Gathered, RemoteFile, SEARCH, Seen, Target, argument_text, cut_off,
    data_url, items, json_text, schema, set, set_list, string,
};

pub(crate) struct Responses;

impl Codec for Responses {
    fn path(&self, _: &Target) -> Vec<String> {
        vec!["responses".into()]
    }

    fn encode(&self, target: &Target, request: &ModelRequest) -> String {
        let (mut input, mut ids) = (Vec::new(), Ids::common());
        for message in request.messages() {
            match message {
                Message::User(parts) => input.push(
                    json!({"role": "user", "content": parts.iter().map(part).collect::<Value>()}),
                ),
                Message::Assistant(round) => add_round(&mut input, round, &mut ids),
            }
        }
        let mut body = json!({"model": target.model, "instructions": request.system(), "store": false, "stream": target.stream});
        body["input"] = input.into();
        body["max_output_tokens"] = request.max_output_tokens().into();
        // Strict schemas may have no optional key, so the runtime checks arguments and output itself.
        let tools = request.tools().iter().map(|tool| {
            json!({
                "type": "function",
                "name": tool.name(),
                "description": tool.description(),
                "parameters": schema::parameters(tool.parameters()),
                "strict": false,
            })
        });
        let hosted = request.hosted_tools().map(|(tool, _)| match tool {
            CODE => json!({"type": tool, "container": {"type": "auto"}}),
            _ => json!({"type": tool}),
        });
        set_list(&mut body, "tools", tools.chain(hosted));
        set(
            &mut body,
            "max_tool_calls",
            request
                .hosted_tools()
                .map(|(_, uses)| uses)
                .reduce(u32::saturating_add),
        );
        set(
            &mut body,
            "tool_choice",
            request.tool_required().then_some("required"),
        );
        let format = |schema| json!({"format": {"type": "json_schema", "name": "output", "schema": schema, "strict": false}});
        set(&mut body, "text", schema::output(request).map(format));
        set(&mut body, "temperature", request.temperature());
        set(&mut body, "top_p", request.top_p());
        set(
            &mut body,
            "reasoning",
            request.effort().map(|effort| json!({"effort": effort})),
        );
        set(&mut body, "service_tier", target.service_tier.as_deref());
        json_text(&body)
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<ResponsesDecoder>::default()
    }
}

fn part(part: &Part) -> Value {
    match part {
        Part::Image(media) => json!({"type": "input_image", "image_url": data_url(media)}),
        Part::Document(media) => {
            json!({"type": "input_file", "filename": media.name(), "file_data": data_url(media)})
        }
        text => json!({"type": "input_text", "text": text.as_text()}),
    }
}

/// With reasoning state, the reply's items go back as they came. Without, they go with no item ids, which would need it.
fn add_round(input: &mut Vec<Value>, round: &Round, ids: &mut Ids) {
    let ids: Vec<String> = round
        .tools()
        .iter()
        .map(|tool| ids.next(tool.id()))
        .collect();
    let mut calls = round.tools().iter().zip(&ids).map(|(tool, id)| json!({"type": "function_call", "call_id": id, "name": tool.name(), "arguments": tool.arguments()}));
    match round.reasoning() {
        Some(echoed) => input.extend(items(echoed).iter().filter_map(|item| {
            if item["type"] != "function_call" {
                return Some(item.clone());
            }
            let mut call = calls.next()?;
            set(&mut call, "id", item["id"].as_str());
            Some(call)
        })),
        None if round.text().is_empty() => {}
        // As a list of output parts it would need an id and a status.
        None => {
            input.push(json!({"type": "message", "role": "assistant", "content": round.text()}))
        }
    }
    input.extend(calls);
    input.extend(
        round
            .tools()
            .iter()
            .zip(&ids)
            .map(|(tool, id)| json!({"type": "function_call_output", "call_id": id, "output": tool.result()})),
    );
}

fn annotations(output: &[Value]) -> impl Iterator<Item = &Value> {
    output
        .iter()
        .flat_map(|item| items(&item["content"]))
        .flat_map(|part| items(&part["annotations"]))
}

#[derive(Default)]
struct ResponsesDecoder {
    /// The finished items. Only these carry reasoning state that can be sent back.
    output: Vec<Value>,
    ending: Option<StatedEnd>,
}

impl ResponsesDecoder {
    /// An item that is sent again would double its text, or be refused when it is sent back.
    fn add_item(&mut self, item: Value) {
        let has_id = !string(&item["id"]).is_empty() || !string(&item["call_id"]).is_empty();
        if !(has_id && self.output.contains(&item)) {
            self.output.push(item);
        }
    }

    /// The whole response. `outcome` is the name of the event that holds it, if one does.
    fn response(
        &mut self,
        response: &Seen<'_>,
        outcome: Option<&str>,
        gathered: &mut Gathered<'_, '_>,
    ) -> Result<(), ModelError> {
        gathered.origin(response.get("id"), response.get("model"));
        gathered.served_at(response.get("service_tier"));
        if self.output.len() < items(response.get("output")).len() {
            self.output = items(response.get("output"))
                .iter()
                .map(Into::into)
                .collect();
        }
        if response.get("status").as_str().is_some() {
            gathered.accepted();
        }
        if !self.output.is_empty() {
            gathered.wrote();
        }

        if let Some(tokens) = openai_usage(response.get("usage")) {
            let uses = |kind: &str| {
                self.output
                    .iter()
                    .filter(|item| item["type"] == kind)
                    .count() as u64
            };
            // The fee is for the container, however often code runs in it.
            let containers = uses("code_interpreter_call").min(1);
            gathered.meter(
                tokens
                    .with_uses(SEARCH, uses("web_search_call"))
                    .with_uses(CODE, containers),
            );
        }
        if !response.get("error").is_null() {
            return Err(gathered.failure(response));
        }

        // Some servers send `response.completed` whatever the response's own status.
        let status = response
            .get("status")
            .as_str()
            .filter(|status| matches!(*status, "incomplete" | "failed" | "cancelled"));
        let Some(status) = status.or(outcome).or(response.get("status").as_str()) else {
            return Ok(());
        };
        let why = string(response.get("incomplete_details").get("reason"));
        let is_cut = |item: &Value| {
            item["status"] == "incomplete"
                && matches!(string(&item["type"]), "message" | "function_call")
        };
        let endings = [StatedEnd::of(why), StatedEnd::of(status)];
        self.ending = Some(
            match endings.into_iter().find(|ending| !ending.is_sound()) {
                Some(unsound) => unsound,
                None if self.output.iter().any(is_cut) => StatedEnd::Finished(Finish::Length),
                None => StatedEnd::of(status),
            },
        );
        Ok(())
    }
}

fn as_call(item: &Value) -> Option<ToolCall> {
    (item["type"] == "function_call").then(|| {
        ToolCall::new(
            string(&item["call_id"]),
            string(&item["name"]),
            argument_text(&item["arguments"]),
        )
    })
}

impl Decoder for ResponsesDecoder {
    fn event(
        &mut self,
        event: &Seen<'_>,
        gathered: &mut Gathered<'_, '_>,
    ) -> Result<(), ModelError> {
        let kind = string(event.get("type"));
        if kind == "error" || !event.get("error").is_null() {
            return Err(gathered.failure(event));
        }
        match kind.strip_prefix("response.") {
            Some("output_text.delta") => gathered.say(event.get("delta")),
            Some("output_item.done") => {
                gathered.wrote();
                self.add_item(event.get("item").into());
            }
            Some(outcome @ ("completed" | "incomplete" | "failed")) => {
                self.response(event.get("response"), Some(outcome), gathered)?;
            }
            Some("created" | "queued" | "in_progress") => gathered.accepted(),
            Some(_) => gathered.wrote(),
            None => {}
        }
        Ok(())
    }

    fn whole(
        &mut self,
        response: &Seen<'_>,
        gathered: &mut Gathered<'_, '_>,
    ) -> Result<(), ModelError> {
        self.response(response, None, gathered)
    }

    fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    fn files(&self) -> Vec<RemoteFile> {
        let cited =
            annotations(&self.output).filter(|note| note["type"] == "container_file_citation");
        let file = |note: &Value| RemoteFile {
            name: note["filename"].as_str().map(Into::into),
            path: [
                "containers",
                string(&note["container_id"]),
                "files",
                string(&note["file_id"]),
            ]
            .map(Into::into)
            .into(),
        };
        cited.map(file).collect()
    }

    fn finish(self: Box<Self>, mut gathered: Gathered<'_, '_>) -> Result<Reply, ModelError> {
        let Self { mut output, ending } = *self;
        let ending = ending.ok_or_else(cut_off)?;
        let calls = distinct_calls(&mut output, as_call);
        annotations(&output).for_each(|note| gathered.cite(&note["url"], &note["title"]));
        let of_kind = |kind: &'static str| output.iter().filter(move |item| item["type"] == kind);
        let said = |key: &str| {
            of_kind("message")
                .flat_map(|message| items(&message["content"]))
                .map(|part| string(&part[key]))
                .collect::<String>()
        };
        let (text, refusal) = (said("text"), said("refusal"));
        if !text.is_empty() {
            gathered.text = text;
        }
        let ending = if refusal.is_empty() {
            ending
        } else {
            StatedEnd::refused(&refusal)
        };
        // With nothing stored, a reasoning item is of use only with its content, and only before the item that it led to.
        let can_echo = of_kind("reasoning").all(|item| item["encrypted_content"].is_string());
        let has_state = output
            .iter()
            .any(|item| item["type"] == "reasoning" || item["phase"].is_string());
        while output.pop_if(|last| last["type"] == "reasoning").is_some() {}
        gathered.reply(
            ending,
            calls,
            (has_state && can_echo).then(|| output.into()),
        )
    }
}

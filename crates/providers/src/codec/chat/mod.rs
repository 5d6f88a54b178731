//! Chat Completions, as OpenAI, Mistral, Ollama and the many compatible servers speak it.

mod calls;
mod request;

use handoff_runtime::{ModelError, ModelRequest, Reply};
use serde_json::{Value, json};

use self::calls::{Calls, Fragment};
pub(super) use self::request::content;
use super::ending::{StatedEnd, is_stated};
use super::usage::openai_usage;
use super::{
    Codec, Decoder, Gathered, Seen, Target, append, cut_off, items, json_text, kept, set, string,
};
use crate::provider::Provider;

pub(crate) struct Chat;

impl Codec for Chat {
    fn path(&self, target: &Target) -> Vec<String> {
        if target.provider == Provider::Vertex && target.is_mistral_api() {
            return target.raw_predict_path();
        }
        vec!["chat".into(), "completions".into()]
    }

    fn encode(&self, target: &Target, request: &ModelRequest) -> String {
        json_text(&request::body(target, request))
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::new(ChatDecoder {
            state: json!({}),
            ..ChatDecoder::default()
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Whole,
    Chunk,
}

#[derive(Default)]
struct ChatDecoder {
    calls: Calls,
    refusal: String,
    /// Reasoning, under whichever keys the server uses.
    state: Value,
    ending: Option<StatedEnd>,
    /// Nothing has been written since the ending was stated.
    ending_is_last: bool,
    has_marker: bool,
}

impl ChatDecoder {
    fn read(
        &mut self,
        body: &Seen<'_>,
        form: Form,
        gathered: &mut Gathered<'_, '_>,
    ) -> Result<(), ModelError> {
        gathered.origin(body.get("id"), body.get("model"));
        let choice = body.get("choices").get(0);
        if self.message(
            choice.get(if form == Form::Whole {
                "message"
            } else {
                "delta"
            }),
            form,
            gathered,
        ) {
            gathered.wrote();
            self.ending_is_last = false;
        }

        // Groq and Moonshot have places of their own for it.
        let places = [body, body.get("x_groq"), choice];
        if let Some(usage) = places
            .iter()
            .map(|place| place.get("usage"))
            .find(|usage| usage.is_object())
        {
            gathered.served_at(usage.get("service_tier"));
            if let Some(tokens) = openai_usage(usage) {
                gathered.meter(tokens);
            }
        }
        gathered.served_at(body.get("service_tier"));

        let is_error = |part: &&Seen<'_>| {
            !part.get("error").is_null() || string(part.get("object")) == "error"
        };
        if let Some(failed) = [body, choice].into_iter().find(is_error) {
            return Err(gathered.failure(failed));
        }
        if choice.is_object() {
            gathered.accepted();
        }
        self.note_ending(choice);
        Ok(())
    }

    fn note_ending(&mut self, choice: &Seen<'_>) {
        let reason = string(choice.get("finish_reason"));
        if !is_stated(reason) {
            return;
        }
        self.ending_is_last = true;
        // OpenRouter gives `stop` for an ending that it does not know, and the provider's own word beside it.
        let native = StatedEnd::known(string(choice.get("native_finish_reason")))
            .filter(|native| !native.is_sound());
        // A proxy may close a reply that had gone wrong with a `stop` of its own.
        if self.ending.as_ref().is_none_or(StatedEnd::is_sound) {
            self.ending = Some(native.unwrap_or_else(|| StatedEnd::of(reason)));
        }
    }

    /// Says whether the model wrote anything in it.
    fn message(&mut self, message: &Seen<'_>, form: Form, gathered: &mut Gathered<'_, '_>) -> bool {
        let said_before = gathered.text.len() + self.refusal.len();
        let mut has_more = false;

        gathered.say(message.get("content"));
        for chunk in items(message.get("content")) {
            match string(chunk.get("type")) {
                "text" => gathered.say(chunk.get("text")),
                "thinking" => {
                    self.thinking(chunk);
                    has_more = true;
                }
                _ => {}
            }
        }
        self.refusal.push_str(string(message.get("refusal")));

        for key in ["reasoning_content", "reasoning"] {
            if let Some(more) = message.get(key).as_str().filter(|more| !more.is_empty()) {
                append(&mut self.state, key, more);
                has_more = true;
            }
        }
        set(
            &mut self.state,
            "extra_content",
            kept(message.get("extra_content")),
        );
        for detail in items(message.get("reasoning_details")) {
            self.reasoning_detail(detail.into());
            has_more = true;
        }

        let listed = items(message.get("tool_calls"))
            .iter()
            .map(|call| Fragment::of(call, call.get("function")));
        let oldest_form =
            Some(message.get("function_call")).filter(|call| call.is_object() && listed.len() == 0);
        for fragment in listed.chain(oldest_form.map(|call| Fragment::of(call, call))) {
            has_more |= !fragment.is_empty();
            match form {
                Form::Whole => self.calls.add_whole(fragment),
                Form::Chunk => self.calls.add_fragment(fragment, gathered.asked.tools),
            }
        }
        has_more || gathered.text.len() + self.refusal.len() > said_before
    }

    /// Mistral's form of reasoning.
    fn thinking(&mut self, chunk: &Seen<'_>) {
        let pieces = items(chunk.get("thinking"))
            .iter()
            .map(|piece| piece.get("text"));
        for piece in pieces.chain([chunk.get("thinking")]) {
            append(&mut self.state, "thinking", string(piece));
        }
        set(
            &mut self.state,
            "signature",
            chunk
                .get("signature")
                .as_str()
                .filter(|signature| !signature.is_empty()),
        );
    }

    /// OpenRouter streams one block of reasoning text in pieces, and wants it back whole, with its signature.
    fn reasoning_detail(&mut self, detail: Value) {
        let Some(Value::Array(details)) = self.state.get_mut("reasoning_details") else {
            return set(&mut self.state, "reasoning_details", Some(vec![detail]));
        };
        let continues = |last: &&mut Value| {
            detail["type"] == "reasoning.text"
                && last["type"] == detail["type"]
                && last["index"] == detail["index"]
        };
        match details.last_mut().filter(continues) {
            Some(last) => {
                append(last, "text", string(&detail["text"]));
                set(
                    last,
                    "signature",
                    detail["signature"]
                        .as_str()
                        .filter(|signature| !signature.is_empty()),
                );
            }
            None => details.push(detail),
        }
    }
}

impl Decoder for ChatDecoder {
    fn event(
        &mut self,
        event: &Seen<'_>,
        gathered: &mut Gathered<'_, '_>,
    ) -> Result<(), ModelError> {
        self.read(event, Form::Chunk, gathered)
    }

    fn done(&mut self) {
        self.has_marker = true;
    }

    fn whole(
        &mut self,
        body: &Seen<'_>,
        gathered: &mut Gathered<'_, '_>,
    ) -> Result<(), ModelError> {
        self.has_marker = body.get("choices").get(0).is_object();
        self.read(body, Form::Whole, gathered)
    }

    fn has_ended(&self) -> bool {
        self.has_marker
    }

    fn lacks_only_its_marker(&self, gathered: &Gathered<'_, '_>) -> bool {
        self.ending_is_last && gathered.is_metered()
    }

    fn finish(self: Box<Self>, gathered: Gathered<'_, '_>) -> Result<Reply, ModelError> {
        let Self {
            calls,
            refusal,
            mut state,
            ending,
            ending_is_last,
            has_marker,
        } = *self;
        if !has_marker && !ending_is_last {
            return Err(cut_off());
        }
        let ending = if refusal.is_empty() {
            ending.unwrap_or(StatedEnd::Unstated)
        } else {
            StatedEnd::refused(&refusal)
        };

        let (calls, extras): (Vec<_>, Vec<_>) = calls.finish().into_iter().unzip();
        for (position, extra) in extras
            .into_iter()
            .enumerate()
            .filter(|(_, extra)| extra.is_some())
        {
            set(&mut state, &format!("call {position}"), extra);
        }
        let has_state = state.as_object().is_some_and(|keys| !keys.is_empty());
        gathered.reply(ending, calls, has_state.then_some(state))
    }
}

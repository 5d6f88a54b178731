//! Google's `generateContent` API.

mod request;

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use handoff_runtime::{Finish, ModelError, ModelRequest, Reply, Tokens, ToolCall};
use serde_json::{Value, json};

use super::ending::{StatedEnd, is_stated};
use super::repeats::distinct_calls;
use super::usage::{Counts, stated};
use super::{
    CODE, Codec, Decoder, Gathered, SEARCH, Seen, Target, argument_text, count, cut_off, items,
    json_text, string,
};

const SIGNATURE: &str = "thoughtSignature";
/// The key of the token that goes on with an unfinished reply: in that reply, its state, and the next request.
const CONTINUATION: &str = "continuationToken";

pub(crate) struct Gemini;

impl Codec for Gemini {
    fn path(&self, target: &Target) -> Vec<String> {
        let method = if target.stream {
            "streamGenerateContent"
        } else {
            "generateContent"
        };
        vec![
            "models".into(),
            format!("{}:{method}", target.model.trim_start_matches("models/")),
        ]
    }

    fn encode(&self, target: &Target, request: &ModelRequest) -> String {
        json_text(&request::body(target, request))
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<GeminiDecoder>::default()
    }
}

#[derive(Default)]
struct GeminiDecoder {
    parts: Vec<Value>,
    /// The distinct queries of its searches, each of which has a fee.
    queries: HashSet<String>,
    usage: Option<Tokens>,
    has_answered: bool,
    finish_reason: Option<String>,
    continuation: Option<String>,
    blocked: Option<String>,
}

impl GeminiDecoder {
    fn part(&mut self, part: &Seen<'_>, gathered: &mut Gathered<'_, '_>) {
        let is_thought = part.get("thought").as_bool() == Some(true);
        if !is_thought {
            gathered.say(part.get("text"));
        }
        // A finish reason and usage can come early, and more content takes them back.
        if part.get("text").as_str() != Some("") {
            gathered.wrote();
            self.finish_reason = None;
            self.usage = None;
            self.has_answered |= !is_thought;
        }
        // A search that leads to a function call is in no grounding metadata.
        if string(part.get("toolCall").get("toolType")).starts_with("GOOGLE_SEARCH") {
            self.searched(part.get("toolCall").get("args").get("queries"));
        }
        self.parts.push(part.into());
    }

    fn searched(&mut self, queries: &Seen<'_>) {
        self.queries.extend(
            items(queries)
                .iter()
                .map(string)
                .filter(|query| !query.is_empty())
                .map(String::from),
        );
    }

    /// The API leaves out counts of zero, so only the total or the reply itself shows that one is missing.
    fn tokens(&self, usage: &Seen<'_>) -> Option<Tokens> {
        let answer = count(usage.get("candidatesTokenCount"));
        let thoughts = count(usage.get("thoughtsTokenCount"));
        let total = stated(usage.get("totalTokenCount"));
        // Thinking is counted beside the output, and a hosted tool's prompt beside the input.
        let counts = Counts {
            input: Some(
                stated(usage.get("promptTokenCount"))?
                    .saturating_add(count(usage.get("toolUsePromptTokenCount"))),
            ),
            output: Some(answer.saturating_add(thoughts)),
            total,
            cache_read: count(usage.get("cachedContentTokenCount")),
            cache_write: 0,
            cache_may_be_beside: false,
            reasoning: thoughts,
            has_cost: false,
        };
        let tokens = counts.tokens()?;
        let is_whole = !self.has_answered || answer > 0 || (total.is_some() && tokens.output() > 0);
        is_whole.then_some(tokens)
    }

    fn meter(&self, gathered: &mut Gathered<'_, '_>) {
        let Some(tokens) = self.usage.clone() else {
            return;
        };
        let ran_code = self
            .parts
            .iter()
            .any(|part| part.get("executableCode").is_some());
        gathered.meter(
            tokens
                .with_uses(SEARCH, self.queries.len() as u64)
                .with_uses(CODE, ran_code.into()),
        );
    }
}

impl Decoder for GeminiDecoder {
    fn event(
        &mut self,
        event: &Seen<'_>,
        gathered: &mut Gathered<'_, '_>,
    ) -> Result<(), ModelError> {
        gathered.origin(event.get("responseId"), event.get("modelVersion"));
        let candidate = event.get("candidates").get(0);
        for part in items(candidate.get("content").get("parts")) {
            self.part(part, gathered);
        }
        if !event.get("error").is_null() {
            return Err(gathered.failure(event));
        }
        gathered.began();

        let keep = |known: &mut Option<String>, given: &Seen<'_>| {
            if is_stated(string(given)) {
                *known = Some(string(given).into());
            }
        };
        keep(&mut self.finish_reason, candidate.get("finishReason"));
        keep(&mut self.continuation, candidate.get(CONTINUATION));
        keep(
            &mut self.blocked,
            event.get("promptFeedback").get("blockReason"),
        );

        let grounding = candidate.get("groundingMetadata");
        self.searched(grounding.get("webSearchQueries"));
        for source in items(grounding.get("groundingChunks")) {
            gathered.cite(source.get("web").get("uri"), source.get("web").get("title"));
        }

        let usage = event.get("usageMetadata");
        gathered.served_at(usage.get("trafficType"));
        gathered.served_at(usage.get("serviceTier"));
        self.usage = self.tokens(usage).or(self.usage.take());
        Ok(())
    }

    fn whole(
        &mut self,
        body: &Seen<'_>,
        gathered: &mut Gathered<'_, '_>,
    ) -> Result<(), ModelError> {
        self.event(body, gathered)
    }

    /// Only the end of the body says so.
    fn has_ended(&self) -> bool {
        false
    }

    fn finish(self: Box<Self>, mut gathered: Gathered<'_, '_>) -> Result<Reply, ModelError> {
        self.meter(&mut gathered);
        let Self {
            mut parts,
            finish_reason,
            continuation,
            blocked,
            ..
        } = *self;
        let ending = match (blocked, finish_reason.as_deref(), continuation) {
            (Some(reason), ..) => {
                StatedEnd::refused(&format!("the provider blocked it as `{reason}`"))
            }
            (None, None, _) => return Err(cut_off()),
            (None, Some("CONTINUATION"), Some(token)) => {
                parts.push(json!({CONTINUATION: token}));
                StatedEnd::Finished(Finish::Paused)
            }
            (None, Some(reason), _) => StatedEnd::of(reason),
        };

        let calls = distinct_calls(&mut parts, as_call);
        let shown = parts.iter().filter(|part| part["thought"] != true);
        let files: Vec<_> = shown
            .filter_map(|part| inline_file(&part["inlineData"]))
            .collect();
        let has_state = parts
            .iter()
            .any(|part| part.get(SIGNATURE).or(part.get(CONTINUATION)).is_some());

        let reply = gathered.reply(ending, calls, has_state.then(|| parts.into()))?;
        Ok(files.into_iter().fold(reply, |reply, (name, bytes)| {
            reply.with_artefact(&name, bytes)
        }))
    }
}

fn as_call(part: &Value) -> Option<ToolCall> {
    let call = part.get("functionCall")?;
    Some(ToolCall::new(
        string(&call["id"]),
        string(&call["name"]),
        argument_text(&call["args"]),
    ))
}

/// A file that code made. It comes with no name, so it is named for its content.
fn inline_file(data: &Value) -> Option<(String, Vec<u8>)> {
    let encoded = data["data"].as_str()?;
    let ending = string(&data["mimeType"])
        .rsplit('/')
        .next()?
        .split('+')
        .next()?;
    let bytes = STANDARD
        .decode(encoded.replace('-', "+").replace('_', "/"))
        .ok()?;
    Some((
        format!(
            "figure-{:06x}.{ending}",
            BuildHasherDefault::<DefaultHasher>::new().hash_one(&bytes) >> 40
        ),
        bytes,
    ))
}

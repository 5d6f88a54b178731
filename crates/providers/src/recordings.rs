//! Bodies recorded from the real APIs, against their expected values. They are outside data, beside the checkout.

use std::path::PathBuf;

use handoff_runtime::{Finish, ModelError, ModelErrorKind as Kind, Reply};
use serde_json::{Value, json};

use crate::{Provider, decode, failure};

struct Recording {
    name: String,
    provider: Provider,
    is_stream: bool,
    status: u16,
    body: Vec<u8>,
    expected: Value,
}

fn recordings() -> Vec<Recording> {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../../shared/recordings");
    let index: Value = serde_json::from_slice(
        &std::fs::read(folder.join("index.json")).expect("../shared/recordings"),
    )
    .unwrap();
    let recordings = index["recordings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| Recording {
            name: entry["file"].as_str().unwrap().into(),
            provider: match entry["dialect"].as_str().unwrap() {
                "openai-responses" => Provider::OpenAi,
                "compatible" => Provider::OpenAiChat,
                dialect => dialect.parse().unwrap(),
            },
            is_stream: entry["stream"] == true,
            status: entry["status"].as_u64().unwrap() as u16,
            body: std::fs::read(folder.join(entry["file"].as_str().unwrap())).unwrap(),
            expected: entry["expected"].clone(),
        });
    let recordings: Vec<_> = recordings.collect();
    assert!(recordings.len() >= 60);
    recordings
}

impl Recording {
    fn decode(&self, pieces: &[&[u8]]) -> Result<Reply, ModelError> {
        match self.status {
            200 => decode(self.provider, self.is_stream, pieces.iter().copied()),
            status => Err(failure::of_status(
                status,
                &Default::default(),
                &pieces.concat(),
            )),
        }
    }

    fn check(&self, decoded: &Result<Reply, ModelError>) {
        let (name, expected) = (&self.name, &self.expected);
        let usage = decoded.as_ref().map_or_else(ModelError::usage, Reply::usage).map(|tokens| {
            json!({"input": tokens.input(), "cache_read": tokens.cache_read(), "cache_write": tokens.cache_write(), "output": tokens.output(), "reasoning": tokens.reasoning()})
        });
        assert_eq!(usage.unwrap_or_default(), expected["usage"], "{name}");
        let reply = match decoded {
            Ok(reply) => reply,
            Err(error) => {
                return assert!(
                    error
                        .to_string()
                        .contains(expected["error"]["message"].as_str().expect(name)),
                    "{name}: {error}"
                );
            }
        };
        assert!(expected["error"].is_null(), "{name}");
        assert_eq!(reply.text(), expected["text"], "{name}");
        let calls = reply.calls().iter().map(|call| {
            match serde_json::from_str::<Value>(call.arguments()) {
                Ok(arguments) => json!([call.id(), call.name(), arguments, null]),
                Err(_) => json!([call.id(), call.name(), null, call.arguments()]),
            }
        });
        let wanted = expected["tool_calls"].as_array().unwrap().iter();
        let wanted = wanted.map(|call| {
            json!([
                call["id"].as_str().unwrap_or(""),
                call["name"],
                call["arguments"],
                call["invalid_arguments"]
            ])
        });
        assert_eq!(
            calls.collect::<Value>(),
            wanted.collect::<Value>(),
            "{name}"
        );
        match (
            expected["refusal"].as_str(),
            expected["finish_reason"].as_str().unwrap(),
        ) {
            (Some(words), _) => {
                assert_eq!(reply.finish(), &Finish::Refusal(words.into()), "{name}")
            }
            (_, "SAFETY") => assert!(matches!(reply.finish(), Finish::Refusal(_)), "{name}"),
            (_, "length" | "max_tokens" | "max_output_tokens" | "MAX_TOKENS") => {
                assert_eq!(reply.finish(), &Finish::Length, "{name}")
            }
            _ => assert_eq!(reply.finish(), &Finish::Complete, "{name}"),
        }
        // State is needed only where there is a call to answer, and is never made up.
        if !reply.calls().is_empty() {
            assert_eq!(
                reply.reasoning().is_some(),
                expected["has_reasoning"],
                "{name}"
            );
        }
        let searched = expected["hosted_tools"]
            .to_string()
            .to_lowercase()
            .contains("search");
        assert_eq!(
            reply.usage().unwrap().uses("web_search") > 0,
            searched,
            "{name}"
        );
        assert_eq!(
            reply
                .citations()
                .iter()
                .any(|source| source.url().starts_with("https://")),
            searched,
            "{name}"
        );
        let ran_code = expected["hosted_tools"]
            .to_string()
            .to_lowercase()
            .contains("code");
        assert_eq!(
            reply.usage().unwrap().uses("code_interpreter") > 0,
            ran_code,
            "{name}"
        );
    }
}

#[test]
#[ignore = "components: reads ../shared"]
fn components_every_body_decodes_to_its_expected_values_and_every_stream_at_every_split() {
    for recording in recordings() {
        recording.check(&recording.decode(&[&recording.body]));
        if recording.is_stream {
            recording.check(&recording.decode(&recording.body.chunks(1).collect::<Vec<_>>()));
            for at in 0..recording.body.len() {
                let (first, rest) = recording.body.split_at(at);
                recording.check(&recording.decode(&[first, rest]));
            }
        }
    }
}

#[test]
#[ignore = "components: reads ../shared"]
fn components_recorded_errors_have_the_right_kind() {
    let errors = recordings().into_iter().filter_map(|recording| {
        Some((
            recording.decode(&[&recording.body]).err()?.kind(),
            recording.name,
        ))
    });
    for (kind, name) in errors {
        let wanted = match name.as_str() {
            name if name.contains("context") => Kind::ContextOverflow,
            name if name.contains("401") || name.contains("bad-key") => Kind::Auth,
            name if name.contains("429") => Kind::RateLimit,
            name if name.contains("groq") => Kind::Server,
            _ => Kind::Rejected,
        };
        assert_eq!(kind, wanted, "{name}");
    }
}

#[test]
#[ignore = "components: reads ../shared"]
fn components_a_body_that_is_cut_anywhere_never_gives_part_of_a_reply() {
    // That stream has a finish reason in its middle, where a cut cannot be told from its end.
    for recording in recordings()
        .iter()
        .filter(|recording| recording.status == 200 && !recording.name.contains("early-finish"))
    {
        let whole = recording.decode(&[&recording.body]).ok();
        for at in (0..recording.body.len()).step_by(1 + recording.body.len() / 500) {
            // Nothing in a reply that reached its output cap is used.
            if let Ok(reply) = recording.decode(&[&recording.body[..at]])
                && (whole.is_some() || *reply.finish() != Finish::Length)
            {
                assert_eq!(
                    Some((reply.text(), reply.calls())),
                    whole.as_ref().map(|whole| (whole.text(), whole.calls())),
                    "{} at {at}",
                    recording.name
                );
            }
        }
    }
}

#[test]
#[ignore = "components: reads ../shared"]
fn components_mutated_bodies_never_panic() {
    fn mutate(value: &mut Value, random: &mut fastrand::Rng) {
        match value {
            _ if random.u8(..12) == 0 => {
                *value = random
                    .choice([
                        json!(null),
                        json!(-1),
                        json!(1e300),
                        json!(u64::MAX),
                        json!("x"),
                        json!([[]]),
                        json!({}),
                        json!(true),
                    ])
                    .unwrap()
            }
            Value::Array(items) => items.iter_mut().for_each(|item| mutate(item, random)),
            Value::Object(keys) => keys.values_mut().for_each(|item| mutate(item, random)),
            _ => {}
        }
    }
    let (mut random, mut outcomes) = (fastrand::Rng::with_seed(4), [0, 0]);
    for recording in recordings() {
        let text = String::from_utf8(recording.body.clone()).unwrap();
        for round in 0..200 {
            let mut mutated = |json: &str| {
                serde_json::from_str(json)
                    .ok()
                    .map(|mut value| (mutate(&mut value, &mut random), value.to_string()).1)
            };
            let lines = text.lines().map(|line| {
                line.strip_prefix("data: ")
                    .and_then(&mut mutated)
                    .map_or(line.into(), |data| format!("data: {data}"))
            });
            let mut body = if recording.is_stream {
                lines.collect::<Vec<_>>().join("\n")
            } else {
                mutated(&text).unwrap()
            }
            .into_bytes();
            for _ in 0..round % 3 {
                let at = random.usize(..body.len());
                body[at] = random.u8(..);
            }
            outcomes[usize::from(recording.decode(&[&body]).is_ok())] += 1;
        }
    }
    assert!(
        outcomes.iter().all(|&count| count > 1000),
        "the mutations should leave both errors and replies: {outcomes:?}"
    );
}

//! Decoding replies, and refusing bad files.

use handoff::config::TopologyFile;
use handoff::providers::Provider;
use serde_json::json;

use crate::measure::{report, timed};

pub fn decoding() {
    let event = |text: &str| {
        format!(
            "data: {}\n\n",
            json!({"choices": [{"delta": {"content": text}}]})
        )
    };
    for bytes in [1_000_000, 10_000_000] {
        let many = event("word ").repeat(bytes / event("word ").len()) + "data: [DONE]\n\n";
        let one = event(&"x".repeat(bytes)) + "data: [DONE]\n\n";
        for (shape, body) in [("small events", many), ("one event", one)] {
            for (arrival, size) in [("whole", body.len()), ("a byte at a time", 1)] {
                report(
                    &format!("{} MB of {shape}, {arrival}", bytes / 1_000_000),
                    || {
                        timed(|| {
                            handoff_providers::decode(
                                Provider::OpenAiChat,
                                true,
                                body.as_bytes().chunks(size),
                            )
                            .unwrap()
                        })
                    },
                );
            }
        }
    }
}

pub fn files() {
    let level = |at: u32| format!("a{at}: &a{at} [{}]\n", format!("*a{},", at - 1).repeat(9));
    for (label, text) in [
        ("over 16 MiB", "#".repeat(17 << 20)),
        (
            "nested 100,000 deep",
            format!("agents: {}", "[".repeat(100_000)),
        ),
        (
            "an alias explosion",
            format!("a0: &a0 [x]\n{}", (1..12).map(level).collect::<String>()),
        ),
        (
            "16 MB of tiny values",
            format!("agents: [{}]", "a,".repeat(8_000_000)),
        ),
    ] {
        report(&format!("refusing a file: {label}"), || {
            timed(|| TopologyFile::parse("bad.yaml", &text).unwrap_err())
        });
    }
}

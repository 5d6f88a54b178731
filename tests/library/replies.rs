//! Replies in the odd forms that servers and proxies give them.

use std::sync::Arc;

use axum::body::Body;
use futures::StreamExt;
use handoff::providers::Provider::{self, Anthropic, Gemini, OpenAi, OpenAiChat};
use handoff::testing::{ScriptedModel, say};
use handoff::{
    Agent, DraftOutcome, Event, Limits, Loop, OnMax, Report, RunError, StopKind, ToolConfig, tool,
};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::support::mock::{self, Mock};
use crate::support::wire::{Wire, delta, finish, hosted_at, serving, usage};
use crate::support::{MODES, Mode, agent, assert_has, events_of, runtime};

async fn answer(mode: Mode, provider: Provider, mock: &Mock) -> Result<Report, RunError> {
    mode.call(
        [agent("a")],
        mode.model(provider, mock).retries(0),
        Limits::new(),
    )
    .await
}

/// An agent with these tools, and each call that they get.
fn with_tools(names: &[&'static str]) -> (Agent, Arc<Mutex<Vec<String>>>) {
    let runs = Arc::<Mutex<Vec<String>>>::default();
    let noting = |&name: &&'static str| -> ToolConfig {
        let runs = runs.clone();
        tool(name, "A tool.", move |_, arguments: Map<String, Value>| {
            runs.lock()
                .push(format!("{name} {}", Value::from(arguments)));
            async { Ok("done") }
        })
    };
    (
        agent("a").tools(names.iter().map(noting).collect::<Vec<_>>()),
        runs,
    )
}

#[tokio::test]
async fn a_whole_stream_needs_no_end_marker() {
    let without_marker = |mut wire: Wire| {
        wire.events.pop();
        wire
    };
    let claude = Wire::claude(
        json!([{"type": "text", "text": "All."}]),
        "end_turn",
        json!({"input_tokens": 100, "output_tokens": 10}),
    );
    for mode in MODES {
        for (provider, wire) in [
            (OpenAiChat, Wire::says("All.")),
            (Anthropic, claude.clone()),
        ] {
            let mock = serving([without_marker(wire)]).await;
            let report = answer(mode, provider, &mock).await.unwrap();
            assert_eq!(
                (
                    report.output(),
                    report.usage().calls(),
                    report.usage().estimated()
                ),
                ("All.", 1, false)
            );
        }
    }

    let mock = serving([Wire::stream([
        delta(json!({"content": "All."})),
        finish("stop"),
    ])])
    .await;
    assert!(
        answer(Mode::Streamed, OpenAiChat, &mock)
            .await
            .unwrap()
            .usage()
            .estimated()
    );

    let text = mock::event_text(&without_marker(Wire::says("All.")).events);
    let reset = Mock::start(move |_, _| {
        let lost = async {
            tokio::task::yield_now().await;
            Err(std::io::Error::other("reset"))
        };
        mock::stream(Body::from_stream(
            futures::stream::iter([Ok(text.clone())]).chain(futures::stream::once(lost)),
        ))
    })
    .await;
    assert_eq!(
        answer(Mode::Streamed, OpenAiChat, &reset)
            .await
            .unwrap()
            .output(),
        "All."
    );
}

#[tokio::test]
async fn a_stream_with_no_marker_is_cut_unless_its_finish_reason_came_last() {
    let half = || delta(json!({"content": "Half"}));
    for events in [
        vec![half(), json!({"choices": [], "usage": usage(9, 9)})],
        vec![half(), finish("stop"), half()],
        vec![half(), finish("")],
    ] {
        let error = answer(
            Mode::Streamed,
            OpenAiChat,
            &serving([Wire::stream(events)]).await,
        )
        .await
        .unwrap_err();
        assert_eq!(
            (error.kind(), error.report().usage().estimated()),
            (StopKind::Provider, true)
        );
    }
}

#[tokio::test]
async fn each_call_runs_once_however_its_fragments_are_cut_or_repeated() {
    type Fragment = (Option<u64>, &'static str, &'static str, &'static str);
    let (zero, one) = (Some(0), Some(1));
    let (first, both) = (
        &[r#"one {"a":1}"#][..],
        &[r#"one {"a":1}"#, r#"two {"b":2}"#][..],
    );
    let (a, b) = (r#"{"a":1}"#, r#"{"b":2}"#);
    let cases: &[(&str, &[Fragment], &[&str])] = &[
        (
            "one index, no ids",
            &[(zero, "", "one", a), (zero, "", "two", b)],
            both,
        ),
        (
            "the same with no arguments",
            &[(zero, "", "one", ""), (zero, "", "two", "")],
            &["one {}", "two {}"],
        ),
        (
            "the same in pieces",
            &[
                (zero, "", "one", ""),
                (zero, "", "", a),
                (zero, "", "two", ""),
                (zero, "", "", b),
            ],
            both,
        ),
        (
            "one tool twice",
            &[(zero, "", "one", a), (zero, "", "one", b)],
            &[r#"one {"a":1}"#, r#"one {"b":2}"#],
        ),
        (
            "a name that starts another",
            &[(zero, "", "one", ""), (zero, "", "one_more", "")],
            &["one {}", "one_more {}"],
        ),
        (
            "one index, own ids",
            &[(zero, "x", "one", a), (zero, "y", "two", b)],
            both,
        ),
        (
            "one id, own indexes",
            &[(zero, "x", "one", a), (one, "x", "two", b)],
            both,
        ),
        (
            "one id and one index",
            &[(zero, "x", "one", a), (zero, "x", "two", b)],
            both,
        ),
        (
            "no index",
            &[
                (None, "", "one", r#"{"a""#),
                (None, "", "", ":1}"),
                (None, "", "two", b),
            ],
            both,
        ),
        (
            "by id alone",
            &[
                (zero, "x", "one", ""),
                (one, "y", "two", ""),
                (None, "x", "", a),
                (None, "y", "", b),
            ],
            both,
        ),
        (
            "interleaved",
            &[
                (zero, "x", "one", r#"{"a""#),
                (one, "y", "two", b),
                (zero, "", "", ":1}"),
            ],
            both,
        ),
        (
            "one tool twice, interleaved by id alone",
            &[
                (None, "x", "one", r#"{"a""#),
                (None, "y", "one", r#"{"b""#),
                (None, "x", "", ":1}"),
                (None, "y", "", ":2}"),
            ],
            &[r#"one {"a":1}"#, r#"one {"b":2}"#],
        ),
        (
            "the name each time",
            &[
                (zero, "x", "one", r#"{"a""#),
                (zero, "x", "one", ":1}"),
                (zero, "x", "one", ""),
            ],
            first,
        ),
        (
            "a split name",
            &[
                (zero, "x", "on", ""),
                (zero, "", "e", ""),
                (zero, "", "", a),
            ],
            first,
        ),
        (
            "a split name that starts as another",
            &[(zero, "x", "one", ""), (zero, "", "_more", "")],
            &["one_more {}"],
        ),
        (
            "the name last",
            &[(zero, "x", "", a), (zero, "", "one", "")],
            first,
        ),
        (
            "a new id each time",
            &[
                (zero, "x", "one", r#"{"a""#),
                (zero, "y", "", ":1"),
                (zero, "z", "one", "}"),
            ],
            first,
        ),
        (
            "a new index each time",
            &[(zero, "x", "one", r#"{"a""#), (one, "", "", ":1}")],
            first,
        ),
        (
            "all so far each time",
            &[
                (zero, "x", "one", "{"),
                (zero, "", "", r#"{"a":"#),
                (zero, "", "", a),
            ],
            first,
        ),
        (
            "pieces and then the whole",
            &[
                (zero, "x", "one", r#"{"a""#),
                (zero, "", "", ":1}"),
                (zero, "", "", r#"{"a": 1}"#),
            ],
            first,
        ),
        (
            "the whole call again",
            &[(zero, "x", "one", a), (zero, "x", "one", a)],
            first,
        ),
        (
            "again with no id",
            &[(zero, "", "one", a), (zero, "", "one", a)],
            first,
        ),
        (
            "again under a new index",
            &[(zero, "x", "one", a), (one, "x", "one", a)],
            first,
        ),
        (
            "a stand-in first",
            &[
                (zero, "x", "one", "{}"),
                (zero, "", "", r#"{"a""#),
                (zero, "", "", ":1}"),
            ],
            first,
        ),
        (
            "a stand-in last",
            &[(zero, "x", "one", a), (zero, "", "", "{}")],
            first,
        ),
        (
            "a blank call",
            &[(zero, "x", "one", a), (one, "", "", "")],
            first,
        ),
        (
            "twice on purpose",
            &[(zero, "x", "one", a), (one, "y", "one", a)],
            &[r#"one {"a":1}"#, r#"one {"a":1}"#],
        ),
        (
            "nested alike",
            &[
                (zero, "x", "one", r#"{"a":"#),
                (zero, "", "", r#"{"a":1}}"#),
            ],
            &[r#"one {"a":{"a":1}}"#],
        ),
    ];
    for (case, fragments, wanted) in cases {
        let chunks = fragments.iter().map(|(index, id, name, arguments)| {
            delta(
                json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}),
            )
        });
        let mock = serving([
            Wire::stream(chunks.chain([finish("tool_calls"), json!("[DONE]")])),
            Wire::says("Done."),
        ])
        .await;
        let (agent, runs) = with_tools(&["one", "two", "one_more"]);
        Mode::Streamed
            .call(
                [agent],
                Mode::Streamed.model(OpenAiChat, &mock),
                Limits::new(),
            )
            .await
            .unwrap();
        assert_eq!(*runs.lock(), *wanted, "{case}");
    }
}

#[tokio::test]
async fn whole_calls_with_one_index_or_in_the_oldest_form_run_once() {
    let call = |name: &str| json!({"index": 0, "function": {"name": name, "arguments": "{}"}});
    for (message, wanted) in [
        (
            json!({"tool_calls": [call("one"), call("two")]}),
            &["one {}", "two {}"][..],
        ),
        (
            json!({"function_call": {"name": "one", "arguments": "{}"}}),
            &["one {}"],
        ),
    ] {
        for mode in MODES {
            let whole = json!({"choices": [{"message": message}]});
            let wire = Wire {
                status: 200,
                whole,
                events: vec![delta(message.clone()), json!("[DONE]")],
            };
            let mock = serving([wire, Wire::says("Done.")]).await;
            let (agent, runs) = with_tools(&["one", "two"]);
            mode.call([agent], mode.model(OpenAiChat, &mock), Limits::new())
                .await
                .unwrap();
            assert_eq!(*runs.lock(), wanted);
        }
    }
}

/// The calls that are run for this reply.
async fn calls_run(mode: Mode, provider: Provider, wire: Wire) -> Vec<String> {
    let last = match provider {
        OpenAi => {
            let message = json!({"type": "message", "content": [{"text": "Done."}]});
            Wire::responses(
                "completed",
                json!({"status": "completed", "output": [message]}),
            )
        }
        _ => ending_in(provider, "stop"),
    };
    let mock = serving([wire, last]).await;
    let (agent, runs) = with_tools(&["one"]);
    mode.call([agent], mode.model(provider, &mock), Limits::new())
        .await
        .unwrap();
    runs.lock().clone()
}

#[tokio::test]
async fn in_every_dialect_a_call_sent_again_runs_once_and_one_with_its_own_id_runs() {
    let ids = ["x", "x", "y"];
    let blocks = ids.map(|id| json!({"type": "tool_use", "id": id, "name": "one", "input": {}}));
    let parts = ids.map(|id| json!({"functionCall": {"id": id, "name": "one", "args": {}}}));
    let items = ids.map(
        |id| json!({"type": "function_call", "call_id": id, "name": "one", "arguments": "{}"}),
    );
    let mut response =
        Wire::responses("completed", json!({"status": "completed", "output": items}));
    let done = items.map(|item| json!({"type": "response.output_item.done", "item": item}));
    response.events.splice(1..1, done);

    for (provider, wire) in [
        (
            Anthropic,
            Wire::claude(json!(blocks), "tool_use", Value::Null),
        ),
        (Gemini, Wire::gemini(json!(parts), "STOP", Value::Null)),
        (OpenAi, response),
    ] {
        for mode in MODES {
            assert_eq!(
                calls_run(mode, provider, wire.clone()).await,
                ["one {}", "one {}"],
                "{provider}"
            );
        }
    }
}

#[tokio::test]
async fn claudes_blocks_that_share_an_index_each_run() {
    let start = |id: &str| {
        let block = json!({"type": "tool_use", "id": id, "name": "one", "input": {}});
        json!({"type": "content_block_start", "index": 0, "content_block": block})
    };
    let input = |text: &str| {
        let delta = json!({"type": "input_json_delta", "partial_json": text});
        json!({"type": "content_block_delta", "index": 0, "delta": delta})
    };
    let wire = Wire::stream([
        start("x"),
        start("x"),
        input(r#"{"a":1}"#),
        start("y"),
        input(r#"{"b":2}"#),
        json!({"type": "message_stop"}),
    ]);
    assert_eq!(
        calls_run(Mode::Streamed, Anthropic, wire).await,
        [r#"one {"a":1}"#, r#"one {"b":2}"#]
    );
}

#[tokio::test]
async fn claudes_stop_reason_is_taken_back_by_more_text() {
    let mut wire = ending_in(Anthropic, "end_turn");
    let more = json!({"type": "text_delta", "text": " a sen"});
    wire.events.pop();
    wire.events
        .push(json!({"type": "content_block_delta", "index": 0, "delta": more}));
    let error = answer(Mode::Streamed, Anthropic, &serving([wire]).await)
        .await
        .unwrap_err();
    assert_has(error, &["stopped before its end marker"], &[]);
}

#[tokio::test]
async fn an_ending_for_a_call_with_no_call_is_a_cut_reply() {
    for mode in MODES {
        for (provider, reason) in [(OpenAiChat, "tool_calls"), (Anthropic, "tool_use")] {
            let mock = serving([ending_in(provider, reason)]).await;
            let error = answer(mode, provider, &mock).await.unwrap_err();
            assert_eq!(error.report().usage().output_tokens(), 10);
            assert_has(error, &["has no call"], &[]);
        }

        let as_text = Wire::chat(
            r#"{"name": "one", "arguments": {}}"#,
            "tool_calls",
            usage(100, 10),
        );
        assert_eq!(calls_run(mode, OpenAiChat, as_text).await, ["one {}"]);
    }
}

#[tokio::test]
async fn a_text_that_is_nothing_but_a_call_is_run() {
    let call = r#"{"name": "transfer_to_b", "arguments": {}}"#;
    for text in [
        call.to_owned(),
        format!("```json\n{call}\n```"),
        format!("`{call}`"),
        format!("<tool_call>\n{call}\n</tool_call>"),
        format!("<tool_call>[{call}]</tool_call>"),
        format!("<tool_call>\n```json\n{call}\n```\n</tool_call>"),
        format!("[TOOL_CALLS] [{call}]"),
        format!("<|python_tag|>{call}<|eom_id|>"),
        format!("<think>Hm.</think>\n{call}"),
        format!(r#"{{"tool_calls": [{{"id": "1", "type": "function", "function": {call}}}]}}"#),
        r#"{"type": "function", "name": "functions.transfer_to_b", "parameters": {"reason": "why"}}"#.into(),
        r#"{"name": "transfer_to_b", "arguments": "{}"}"#.into(),
        r#"{"tool": "transfer_to_b"}"#.into(),
        r#"{"transfer_to_b": {}}"#.into(),
        "[TOOL_CALLS]transfer_to_b[ARGS]{}".into(),
        "<function=transfer_to_b>{}</function>".into(),
        "<tool_call>\n<function=transfer_to_b>\n</function>\n</tool_call>".into(),
        "```tool_code\ntransfer_to_b()\n```".into(),
        "[transfer_to_b()]".into(),
        "transfer_to_b".into(),
    ] {
        for mode in MODES {
            let mock = serving([Wire::says(&text), Wire::says("From b.")]).await;
            let agents = [agent("a").handoff("b"), agent("b")];
            let report = mode.call(agents, mode.model(OpenAiChat, &mock), Limits::new()).await.unwrap();
            assert_eq!((report.output(), report.path().to_string()), ("From b.", "a -> b".into()), "{text}");
            assert_has(&mock.received()[1].body, &[], &["transfer_to_b"]);
        }
    }
}

#[tokio::test]
async fn a_call_in_a_form_that_is_not_json_is_corrected() {
    for text in [
        "one(a=1)",
        r#"{"one": {"a": 3}}"#,
        r#"{"name":"one","arguments":{a: x}}"#,
        r#"{"name":"one","arguments":{"a": 1}"#,
        "{'name':'one','arguments':{}}",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>one<｜tool▁sep｜>{}<｜tool▁call▁end｜>",
        "<|channel|>commentary to=functions.one<|message|>{}<|call|>",
        "<tool_call><function=one><parameter=a>1</parameter></function></tool_call>",
        "<tool_call>one<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>",
        r#"<function_calls><invoke name="one"><parameter name="a">1</parameter></invoke></function_calls>"#,
        r#"<|tool_call_begin|>functions.one:0<|tool_call_argument_begin|>{"a": 1}<|tool_call_end|>"#,
        r#"<tool_call>{"name": "one", "arguments": {"a": 1}</tool_call>"#,
    ] {
        for mode in MODES {
            let mock = serving([
                Wire::says(text),
                Wire::says(r#"one({"a": 1})"#),
                Wire::says("Done."),
            ])
            .await;
            let (agent, runs) = with_tools(&["one"]);
            let report = mode
                .call([agent], mode.model(OpenAiChat, &mock), Limits::new())
                .await
                .unwrap();
            assert_eq!(
                (report.output(), &runs.lock()[..]),
                ("Done.", &[r#"one {"a":1}"#.to_owned()][..]),
                "{text}"
            );
            assert_has(&mock.received()[1].body, &["Call it again"], &[]);
        }
    }
}

#[tokio::test]
async fn prose_that_quotes_a_call_and_json_that_is_no_call_are_answers() {
    let call = r#"{"name": "one", "arguments": {}}"#;
    for text in [
        format!("You would send {call}"),
        format!("{call} is how it is called."),
        format!("Like so:\n```json\n{call}\n```"),
        format!("<tool_call>{call}</tool_call> is the format."),
        r#"{"name": "unknown", "arguments": {}}"#.into(),
        r#"{"name": "one"}"#.into(),
        r#"{"name": "one", "arguments": {}, "rank": 1}"#.into(),
        "one".into(),
        "one (the first of them)".into(),
        "<p>one</p>".into(),
        "```js\nmyapp.api.one({\"id\": 3})\n```".into(),
        r#"<toolbar><button id="one">Go</button></toolbar>"#.into(),
        "<tools><tool>one</tool></tools>".into(),
        "<|channel|>final<|message|>The one is fine.<|return|>".into(),
        "{'name': 'one', 'arguments': {}} is how Python prints it.".into(),
        "[]".into(),
        "[".into(),
    ] {
        for mode in MODES {
            let (agent, runs) = with_tools(&["one"]);
            let mock = serving([Wire::says(&text)]).await;
            let report = mode
                .call([agent], mode.model(OpenAiChat, &mock), Limits::new())
                .await
                .unwrap();
            assert_eq!((report.output(), runs.lock().len()), (&*text, 0));
        }
    }

    let plan = json!({"type": "object", "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}}});
    let planner = with_tools(&["one"]).0.output_schema(plan);
    let model = ScriptedModel::new().on("a", [say(call)]);
    assert_eq!(
        Mode::Plain
            .ask([planner], &model, Limits::new())
            .await
            .unwrap()
            .output(),
        call
    );
}

/// The text of the drafts that were kept.
fn kept_text(events: &[Event]) -> String {
    let mut kept = String::new();
    let mut draft = String::new();
    for event in events {
        match event {
            Event::Text { text, .. } => draft.push_str(text),
            Event::DraftEnded {
                outcome: DraftOutcome::Discarded,
                ..
            } => draft.clear(),
            Event::DraftEnded { .. } => kept.push_str(&std::mem::take(&mut draft)),
            _ => {}
        }
    }
    kept
}

#[tokio::test]
async fn a_leading_think_block_is_reasoning_and_reaches_nobody() {
    let counter = || agent("a").output_schema(json!({"type": "object", "required": ["n"]}));
    for thought in [
        "<think>Is it APPROVED?</think>",
        "\n<think>\nAPPROVED < 1 </thin ü\n</think>\n\n",
        "<think></think><think>APPROVED</think> ",
        "<thinking>APPROVED</thinking>",
        "<thought>APPROVED</thought>",
        "[THINK]APPROVED[/THINK]",
        "◁think▷APPROVED◁/think▷",
    ] {
        for mode in MODES {
            let mock = serving([Wire::says(&format!(r#"{thought}{{"n": 1}}"#))]).await;
            let (events, ending) = events_of(
                runtime([counter()], mode.model(OpenAiChat, &mock), Limits::new()).run("go"),
            )
            .await;
            assert_eq!(
                (ending.unwrap().output(), &*kept_text(&events)),
                (r#"{"n": 1}"#, r#"{"n": 1}"#),
                "{thought}"
            );
            assert_has(format!("{events:?}"), &[], &["APPROVED"]);

            let review = Loop::new([counter()])
                .max_iterations(2)
                .on_max(OnMax::Continue);
            let looping = agent("review").runs(review.until_template("{{ 'APPROVED' in output }}"));
            let report = mode
                .call([looping], mode.model(OpenAiChat, &mock), Limits::new())
                .await
                .unwrap();
            assert_eq!(report.usage().calls(), 2);
        }
    }
}

#[tokio::test]
async fn only_reasoning_at_the_start_is_taken_out() {
    for (text, wanted) in [
        ("Let me see.\n</think>\n\nFour.", "Four."),
        (
            "Write <think>x</think> first.",
            "Write <think>x</think> first.",
        ),
        (
            "It ends in </think> as a rule.",
            "It ends in </think> as a rule.",
        ),
        ("```\nx\n</think>\n```", "```\nx\n</think>\n```"),
        ("<thin ice>", "<thin ice>"),
        ("<th", "<th"),
        (
            "<reasoning>Asked for.</reasoning> Four.",
            "<reasoning>Asked for.</reasoning> Four.",
        ),
    ] {
        for mode in MODES {
            let mock = serving([Wire::says(text)]).await;
            let (events, ending) = events_of(
                runtime([agent("a")], mode.model(OpenAiChat, &mock), Limits::new()).run("go"),
            )
            .await;
            assert_eq!(
                (ending.unwrap().output(), &*kept_text(&events)),
                (wanted, wanted)
            );
        }
    }
    for mode in MODES {
        let mock = serving([Wire::says("<think>It never ends")]).await;
        assert_eq!(
            answer(mode, OpenAiChat, &mock).await.unwrap_err().kind(),
            StopKind::NoProgress
        );
    }
}

#[tokio::test]
async fn a_thought_with_no_opening_tag_is_told_by_the_models_name_and_what_follows_it() {
    let quoting = "R1 ends its reasoning with:\n</think>\nand then answers.";
    let spaced = "Is it APPROVED?</think>\n\nFour.";
    let in_prose = "Close it with </think> and answer.";
    for (name, text, wanted) in [
        ("own", spaced, "Four."),
        ("own", quoting, quoting),
        ("gpt-4o", spaced, spaced),
        ("DeepSeek-R1", "Is it APPROVED?</think>Four.", "Four."),
        ("DeepSeek-R1", in_prose, in_prose),
    ] {
        for mode in MODES {
            let mock = serving([Wire::says(text)]).await;
            let model = mode.config(hosted_at(
                "http://llm.example.com/v1",
                OpenAiChat,
                name,
                &mock,
            ));
            let report = mode.call([agent("a")], model, Limits::new()).await.unwrap();
            assert_eq!(report.output(), wanted, "{name}");
        }
    }
}

#[tokio::test]
async fn half_an_emoji_is_replaced_and_two_halves_are_joined() {
    let chunk = |text: &str| {
        format!(r#"data: {{"choices": [{{"delta": {{"content": "{text}"}}}}]}}"#) + "\n\n"
    };
    for (pieces, wanted) in [
        (&[r"Hi \ud83d"][..], "Hi \u{fffd}"),
        (&[r"Hi \ud83d", r"\ude00!"], "Hi 😀!"),
        (&[r"Hi \ud83d", r"\ude00\ud83d", r"\ude00"], "Hi 😀😀"),
        (&[r"Hi \ud83d", "there"], "Hi \u{fffd}there"),
        (
            &[r"\ude00 \ud83d. \ud83d\ude00 \\ud83d"],
            "\u{fffd} \u{fffd}. 😀 \\ud83d",
        ),
    ] {
        let text = pieces.iter().map(|piece| chunk(piece)).collect::<String>() + "data: [DONE]\n\n";
        let streamed = Mock::start(move |_, _| mock::stream(text.clone().into())).await;
        assert_eq!(
            answer(Mode::Streamed, OpenAiChat, &streamed)
                .await
                .unwrap()
                .output(),
            wanted
        );

        let body = format!(
            r#"{{"choices": [{{"message": {{"content": "{}"}}}}]}}"#,
            pieces.concat()
        );
        let whole =
            Mock::start(move |_, _| axum::response::Response::new(body.clone().into())).await;
        assert_eq!(
            answer(Mode::Plain, OpenAiChat, &whole)
                .await
                .unwrap()
                .output(),
            wanted
        );
    }

    let call =
        json!({"tool_calls": [{"function": {"name": "one", "arguments": r#"{"a": "\ud83d"}"#}}]});
    let mock = serving([
        Wire::stream([delta(call), json!("[DONE]")]),
        Wire::says("Done."),
    ])
    .await;
    let (agent, runs) = with_tools(&["one"]);
    Mode::Streamed
        .call(
            [agent],
            Mode::Streamed.model(OpenAiChat, &mock),
            Limits::new(),
        )
        .await
        .unwrap();
    assert_eq!(*runs.lock(), ["one {\"a\":\"\u{fffd}\"}"]);
}

fn ending_in(provider: Provider, reason: &str) -> Wire {
    match provider {
        Anthropic => Wire::claude(
            json!([{"type": "text", "text": "Half"}]),
            reason,
            json!({"input_tokens": 100, "output_tokens": 10}),
        ),
        Gemini => Wire::gemini(
            json!([{"text": "Half"}]),
            reason,
            json!({"promptTokenCount": 100, "candidatesTokenCount": 10}),
        ),
        _ => Wire::chat("Half", reason, usage(100, 10)),
    }
}

#[tokio::test]
async fn only_an_ending_known_to_mean_complete_is_complete() {
    for mode in MODES {
        for provider in [OpenAiChat, Anthropic, Gemini] {
            for reason in [
                "stop",
                "STOP",
                "eos",
                "end_turn",
                "stop_sequence",
                "COMPLETE",
            ] {
                let report = answer(
                    mode,
                    provider,
                    &serving([ending_in(provider, reason)]).await,
                )
                .await;
                assert_eq!(report.unwrap().output(), "Half", "{provider} {reason}");
            }
            for (reason, kind) in [
                ("network_error", StopKind::Provider),
                ("something_new", StopKind::Provider),
                (
                    "function_call_filter: MALFORMED_FUNCTION_CALL",
                    StopKind::Provider,
                ),
                ("MAX_TOKENS", StopKind::Length),
                ("Length", StopKind::Length),
                ("sensitive", StopKind::Refusal),
                ("content_filter: PROHIBITED_CONTENT", StopKind::Refusal),
                ("model_context_window_exceeded", StopKind::ContextOverflow),
            ] {
                let error = answer(
                    mode,
                    provider,
                    &serving([ending_in(provider, reason)]).await,
                )
                .await
                .unwrap_err();
                let report = error.report();
                assert_eq!(
                    (error.kind(), report.output()),
                    (kind, ""),
                    "{provider} {reason}"
                );
                assert_eq!(
                    (report.usage().output_tokens(), report.usage().estimated()),
                    (10, false)
                );
            }
        }
    }
}

#[tokio::test]
async fn an_empty_ending_is_absent_and_a_bad_one_is_not_covered_up() {
    for mode in MODES {
        for reason in ["", "null"] {
            assert_eq!(
                answer(
                    mode,
                    OpenAiChat,
                    &serving([ending_in(OpenAiChat, reason)]).await
                )
                .await
                .unwrap()
                .output(),
                "Half"
            );
        }
        let full = serving([Wire::chat("Half", "", usage(100, 8192))]).await;
        assert_eq!(
            answer(mode, OpenAiChat, &full).await.unwrap_err().kind(),
            StopKind::Length
        );

        let text = json!({"content": "Half"});
        let choice = json!({"message": text, "delta": text, "finish_reason": "stop", "native_finish_reason": "network_error"});
        let covered = serving([Wire::event(json!({"choices": [choice]}))]).await;
        assert_has(
            answer(mode, OpenAiChat, &covered).await.unwrap_err(),
            &["network_error"],
            &[],
        );

        let message =
            json!({"type": "message", "content": [{"type": "output_text", "text": "Half"}]});
        for (status, why, kind) in [
            ("incomplete", "max_output_tokens", StopKind::Length),
            ("incomplete", "", StopKind::Provider),
            ("cancelled", "", StopKind::Provider),
        ] {
            let response = json!({"status": status, "incomplete_details": {"reason": why}, "output": [message]});
            let mock = serving([Wire::responses("completed", response)]).await;
            assert_eq!(answer(mode, OpenAi, &mock).await.unwrap_err().kind(), kind);
        }
    }
    let closed = Wire::stream([
        delta(json!({"content": "Half"})),
        finish("length"),
        finish("stop"),
        json!("[DONE]"),
    ]);
    assert_eq!(
        answer(Mode::Streamed, OpenAiChat, &serving([closed]).await)
            .await
            .unwrap_err()
            .kind(),
        StopKind::Length
    );
}

#[tokio::test]
async fn the_rest_of_a_paused_reply_is_prose_even_if_it_looks_like_a_call() {
    let quoted = r#"{"name": "refund", "arguments": {}}"#;
    let start = say("A call would look like this: ")
        .with_finish(handoff::model::Finish::Paused)
        .with_reasoning(json!({"continuation": 1}));
    let model = ScriptedModel::new().on("a", [start, say(quoted)]);
    let (agent, runs) = with_tools(&["refund"]);

    let report = runtime([agent], model, Limits::new())
        .run("How?")
        .await
        .unwrap();

    assert_eq!(
        report.output(),
        format!("A call would look like this: {quoted}")
    );
    assert!(runs.lock().is_empty());
}

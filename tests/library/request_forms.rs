//! What requests must hold for providers to take them: schemas in their forms, cache marks, and state that goes back.

use handoff::providers::Provider::{self, Anthropic, Gemini, Mistral, OpenAi, OpenAiChat};
use handoff::tools::{CodeInterpreter, WebSearch};
use handoff::{Agent, BoxError, Context, Edge, Limits, Loop, Request, Tool, ToolOutput, ToolSpec};
use serde_json::{Value, json};

use crate::support::dialects::{self, Says, strict};
use crate::support::mock::Mock;
use crate::support::wire::{Wire, delta, finish, serving};
use crate::support::{MODES, Mode, agent, assert_has, counting, runtime};

struct WithSchema(Value);

impl Tool for WithSchema {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("look", "Looks.", self.0.clone())
    }

    async fn call(&self, _: Context, _: Value) -> Result<ToolOutput, BoxError> {
        Ok(ToolOutput::text("seen"))
    }
}

/// The schema that the provider is sent for a tool, and what the model is told of a call with no arguments.
async fn sent_for(mode: Mode, provider: Provider, schema: &Value) -> (Value, String) {
    let mock = strict(
        provider,
        vec![
            Says("", vec![("look", json!({}))]),
            Says("Done.", Vec::new()),
        ],
    )
    .await;
    mode.call(
        [agent("a").tool(WithSchema(schema.clone()))],
        mode.model(provider, &mock),
        Limits::new(),
    )
    .await
    .unwrap();
    let tool = &mock.received()[0].body["tools"][0];
    let sent = [
        &tool["input_schema"],
        &tool["parameters"],
        &tool["function"]["parameters"],
    ];
    (
        sent.into_iter()
            .find(|sent| sent.is_object())
            .unwrap()
            .clone(),
        mock.received()[1].body.to_string(),
    )
}

#[tokio::test]
async fn a_compound_root_is_sent_as_one_object_and_the_runtime_checks_the_rest() {
    let by = |kind: &str, key: &str| json!({"properties": {"by": {"const": kind}, key: {"type": "string"}}, "required": ["by", key]});
    let either = json!({"oneOf": [by("id", "id"), {"$ref": "#/$defs/name"}], "$defs": {"name": by("name", "name")}});
    for mode in MODES {
        for provider in [Anthropic, OpenAi, OpenAiChat] {
            let (sent, next) = sent_for(mode, provider, &either).await;
            let properties = json!({"by": {"anyOf": [{"const": "id"}, {"const": "name"}]}, "id": {"type": "string"}, "name": {"type": "string"}});
            assert_eq!(
                (&sent["type"], &sent["properties"], &sent["required"]),
                (&json!("object"), &properties, &json!(["by"]))
            );
            assert_has(sent, &["Give by and id, or by and name."], &["oneOf"]);
            assert_has(next, &["arguments are wrong"], &["seen"]);

            let (sent, _) = sent_for(
                mode,
                provider,
                &json!({"allOf": [by("id", "id"), {"required": ["more"]}]}),
            )
            .await;
            assert_eq!(
                (sent.get("allOf"), &sent["required"]),
                (None, &json!(["by", "id", "more"]))
            );
        }
    }
}

#[tokio::test]
async fn old_drafts_are_brought_up_to_date_and_other_schemas_are_sent_as_they_are() {
    let old = json!({"$schema": "http://json-schema.org/draft-04/schema#", "type": "object", "properties": {
        "pair": {"type": "array", "items": [{"type": "string"}]},
        "any": {"type": "array", "x-order": 1},
        "nullable": {"type": "number", "minimum": 0, "exclusiveMinimum": true, "nullable": true},
    }});
    let new = json!({"type": "object", "properties": {
        "pair": {"type": "array", "items": {}, "prefixItems": [{"type": "string"}]},
        "any": {"type": "array", "items": {}},
        "nullable": {"type": "number", "exclusiveMinimum": 0},
    }});
    let map =
        json!({"type": "object", "properties": {}, "additionalProperties": {"type": "integer"}});
    for provider in [Anthropic, OpenAi] {
        assert_eq!(sent_for(Mode::Plain, provider, &old).await.0, new);
        assert_eq!(sent_for(Mode::Plain, provider, &map).await.0, map);
    }
}

#[tokio::test]
async fn claude_is_not_held_to_an_output_schema_that_means_something_else() {
    let map =
        json!({"type": "object", "properties": {}, "additionalProperties": {"type": "integer"}});
    for (schema, is_enforced) in [
        (
            json!({"type": "object", "properties": {"n": {"type": "integer"}}}),
            true,
        ),
        (
            json!({"type": "object", "properties": {"counts": map}}),
            false,
        ),
        (json!({"type": "object", "properties": {}}), false),
        (
            json!({"type": "object", "properties": {"m": {"type": "integer"}}, "required": ["n"]}),
            false,
        ),
        (
            json!({"type": "object", "properties": {"n": {"type": "integer"}}, "oneOf": [{"required": ["n"]}]}),
            false,
        ),
        (map, false),
    ] {
        for mode in MODES {
            let mock = strict(Anthropic, vec![Says(r#"{"n": 1}"#, Vec::new())]).await;
            mode.call(
                [agent("a").output_schema(schema.clone())],
                mode.model(Anthropic, &mock),
                Limits::new(),
            )
            .await
            .unwrap();
            assert_eq!(
                mock.received()[0].body.get("output_config").is_some(),
                is_enforced,
                "{schema}"
            );
        }
    }
}

/// Whether the instructions and the conversation of each request are marked for Claude's cache.
fn cache_marks(mock: &Mock) -> Vec<(bool, bool)> {
    let is_marked = |part: &Value| part.to_string().contains("cache_control");
    mock.received()
        .iter()
        .map(|request| {
            (
                is_marked(&request.body["system"]),
                is_marked(&request.body["messages"]),
            )
        })
        .collect()
}

#[tokio::test]
async fn claudes_cache_is_written_only_where_something_will_read_it() {
    let marks = async |agents: Vec<Agent>| {
        let mock = strict(Anthropic, vec![Says("Done.", Vec::new())]).await;
        Mode::Plain
            .call(agents, Mode::Plain.model(Anthropic, &mock), Limits::new())
            .await
            .unwrap();
        cache_marks(&mock)
    };
    let (nothing, instructions, all) = ((false, false), (true, false), (true, true));
    assert_eq!(
        marks(vec![agent("a").handoff("b"), agent("b")]).await,
        [instructions]
    );
    assert_eq!(
        marks(vec![
            agent("a").instructions_template("Answer {{ input }}.")
        ])
        .await,
        [nothing]
    );
    assert_eq!(
        marks(vec![agent("a").tool(counting("look", "seen").0)]).await,
        [all]
    );
    assert_eq!(
        marks(vec![
            agent("a").handoff(Edge::to("b").returns()),
            agent("b")
        ])
        .await,
        [all]
    );
    assert_eq!(
        marks(vec![
            agent("a").runs(Loop::new([agent("b")]).max_iterations(2))
        ])
        .await[0],
        all
    );
    let summarised = Edge::to("b").context(handoff::ContextPolicy::Summary);
    assert_eq!(
        marks(vec![agent("a").then(summarised), agent("b")]).await,
        [instructions, nothing, instructions]
    );

    let mock = strict(Anthropic, vec![Says("Done.", Vec::new())]).await;
    let runtime = runtime(
        [agent("a")],
        Mode::Plain.model(Anthropic, &mock),
        Limits::new(),
    );
    let first = runtime.run("One.").await.unwrap();
    runtime
        .run(Request::new("Two.").history(first.turn().clone()))
        .await
        .unwrap();
    assert_eq!(cache_marks(&mock), [instructions, all]);
}

#[tokio::test]
async fn claude_searches_directly_and_gets_its_container_back() {
    let usage = json!({"input_tokens": 9, "output_tokens": 9});
    let mut first = Wire::claude(
        json!([{"type": "tool_use", "id": "t1", "name": "look", "input": {}}]),
        "tool_use",
        usage.clone(),
    );
    first.whole["container"] = json!({"id": "container_1"});
    first.events[2]["delta"]["container"] = json!({"id": "container_1"});
    for mode in MODES {
        let mock = serving([
            first.clone(),
            Wire::claude(
                json!([{"type": "text", "text": "Done."}]),
                "end_turn",
                usage.clone(),
            ),
        ])
        .await;
        let coder = agent("a").tools([
            counting("look", "seen").0,
            WebSearch::new().build(),
            CodeInterpreter::new().build(),
        ]);
        mode.call([coder], mode.model(Anthropic, &mock), Limits::new())
            .await
            .unwrap();
        let [first, second] = [0, 1].map(|at| mock.received()[at].body.clone());
        assert_eq!(
            (
                &first["tools"][1]["allowed_callers"],
                first.get("container")
            ),
            (&json!(["direct"]), None)
        );
        assert_eq!(second["container"], "container_1");
        assert_has(&second["messages"], &["t1"], &["container"]);
    }
}

#[tokio::test]
async fn mistral_gets_its_thinking_back_with_its_signature() {
    let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}], "signature": "SIGNED"});
    let message = json!({"content": [thinking], "tool_calls": [{"id": "abcdefghi", "function": {"name": "look", "arguments": "{}"}}]});
    let wire = Wire {
        status: 200,
        whole: json!({"choices": [{"message": message}]}),
        events: vec![delta(message), finish("tool_calls")],
    };
    for mode in MODES {
        let mock = serving([wire.clone(), Wire::says("Done.")]).await;
        mode.call(
            [agent("a").tool(counting("look", "seen").0)],
            mode.model(Mistral, &mock),
            Limits::new(),
        )
        .await
        .unwrap();
        assert_eq!(
            mock.received()[1].body["messages"][2]["content"],
            json!([thinking])
        );
    }
}

#[tokio::test]
async fn gemini_goes_on_after_a_continuation_and_its_parts_make_one_turn() {
    let usage = json!({"promptTokenCount": 9, "candidatesTokenCount": 9});
    let mut start = Wire::gemini(json!([{"text": "So far"}]), "CONTINUATION", usage.clone()).whole;
    start["candidates"][0]["continuationToken"] = "TOKEN".into();
    let call = json!({"functionCall": {"name": "look", "args": {}}, "thoughtSignature": "SIGNED"});
    let replies = [
        Wire::event(start.clone()),
        Wire::gemini(json!([call]), "STOP", usage.clone()),
        Wire::event(start),
        Wire::gemini(json!([{"text": ", so good."}]), "STOP", usage),
    ];
    for mode in MODES {
        let mock = serving(replies.clone()).await;
        let looker = agent("a").tool(counting("look", "seen").0);
        let report = mode
            .call([looker], mode.model(Gemini, &mock), Limits::new())
            .await
            .unwrap();
        assert_eq!(
            (report.output(), report.usage().calls()),
            ("So far, so good.", 4)
        );

        let bodies: Vec<Value> = mock
            .received()
            .into_iter()
            .map(|request| request.body)
            .collect();
        let tokens: Vec<_> = bodies
            .iter()
            .map(|body| body["continuationToken"].as_str())
            .collect();
        assert_eq!(tokens, [None, Some("TOKEN"), None, Some("TOKEN")]);
        assert_eq!(
            (&bodies[0]["contents"], &bodies[2]["contents"]),
            (&bodies[1]["contents"], &bodies[3]["contents"])
        );
        assert_eq!(
            bodies[2]["contents"][1],
            json!({"role": "model", "parts": [{"text": "So far"}, call]})
        );
    }
}

#[tokio::test]
async fn responses_gets_earlier_text_as_a_plain_message() {
    let mock = strict(OpenAi, vec![Says("Which order?", Vec::new())]).await;
    let runtime = runtime(
        [agent("a")],
        dialects::model(OpenAi, &mock).build().unwrap(),
        Limits::new(),
    );
    let first = runtime.run("A refund.").await.unwrap();
    runtime
        .run(Request::new("1234").history(first.turn().clone()))
        .await
        .unwrap();
    assert_eq!(
        mock.received()[1].body["input"][1],
        json!({"type": "message", "role": "assistant", "content": "Which order?"})
    );
}

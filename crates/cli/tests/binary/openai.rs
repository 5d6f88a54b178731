//! The OpenAI-compatible front, in both its dialects.

use serde_json::{Value, json};

use crate::scene::{ASKS, DESK, Scene, until};
use crate::serve::{Stream, TOKENS, a2a, chat, message, post, sent};
use crate::text::assert_has;

pub const LOCATES: &str = "
skills: {locate: {caller: true, description: Finds the user.}}
agents: {a: {instructions: 'call locate ; echo', skills: [locate]}}";

async fn ask(url: &str, route: &str, body: Value) -> (u16, Value) {
    let response = sent(post(&format!("{url}/v1/{route}"), "ana").json(&body)).await;
    (response.status().as_u16(), response.json().await.unwrap())
}

async fn respond(url: &str, body: Value) -> Value {
    let (status, response) = ask(url, "responses", body).await;
    assert_eq!(status, 200, "{response}");
    response
}

/// Gives the one choice.
async fn complete(url: &str, body: Value) -> Value {
    let (status, mut completion) = ask(url, "chat/completions", body).await;
    assert_eq!(status, 200, "{completion}");
    completion["choices"][0].take()
}

fn text_of(response: &Value) -> &str {
    response["output"][0]["content"][0]["text"]
        .as_str()
        .unwrap()
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn city() -> Value {
    json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"], "additionalProperties": false})
}

fn last_shown(scene: &Scene) -> String {
    scene.model.received().pop().unwrap().body["messages"].to_string()
}

#[tokio::test]
async fn a_previous_response_is_a_session_of_its_caller_that_can_branch() {
    let scene = Scene::new("agents: {a: {instructions: say Noted.}}")
        .await
        .with("HANDOFF_TOKENS", TOKENS);
    let (_server, url) = scene.serve(&[]).await;
    let after = async |previous: &Value, text: &str| {
        respond(
            &url,
            json!({"input": text, "previous_response_id": previous["id"]}),
        )
        .await
    };

    let first = respond(
        &url,
        json!({"input": [user("ZERO"), {"role": "assistant", "content": "Hm."}, user("ONE")]}),
    )
    .await;
    let second = after(&first, "TWO").await;
    after(&second, "THREE").await;
    assert_has(
        last_shown(&scene),
        &["ZERO", "ONE", "TWO", "THREE", "Noted."],
        &[],
    );
    let branch = after(&first, "OTHER").await;
    after(&branch, "MORE").await;
    assert_has(
        last_shown(&scene),
        &["ZERO", "ONE", "OTHER", "MORE"],
        &["TWO"],
    );

    let reference = json!({"type": "item_reference", "id": first["output"][0]["id"]});
    respond(
        &url,
        json!({"input": [user("AGAIN"), reference, user("END")]}),
    )
    .await;
    assert_has(last_shown(&scene), &["AGAIN", "Noted.", "END"], &["ONE"]);

    for (body, code) in [
        (
            json!({"input": "x", "previous_response_id": first["id"]}),
            "previous_response_not_found",
        ),
        (json!({"input": [reference, user("x")]}), "item_not_found"),
    ] {
        let refused = sent(post(&format!("{url}/v1/responses"), "bo").json(&body)).await;
        assert_eq!(
            refused.json::<Value>().await.unwrap()["error"]["code"],
            code
        );
    }
}

#[tokio::test]
async fn a_streamed_response_builds_up_to_the_whole_one_and_one_that_breaks_off_fails() {
    let scene = Scene::new(DESK).await;
    let (_server, url) = scene.serve(&[]).await;
    let streamed = |url: &str| {
        post(&format!("{url}/v1/responses"), "ana").json(&json!({"input": "Hi", "stream": true}))
    };

    let events = Stream::of(streamed(&url)).await.all().await;
    let kinds = Vec::from_iter(
        events
            .iter()
            .map(|event| &event["type"].as_str().unwrap()["response.".len()..]),
    );
    assert_eq!(
        kinds.join(" "),
        "created in_progress output_item.added content_part.added output_text.delta output_text.done \
         content_part.done output_item.done completed"
    );
    let whole = &events[8]["response"];
    assert_eq!(
        (text_of(whole), &whole["usage"]["total_tokens"]),
        ("You are refunded.", &json!(330))
    );
    assert_eq!(
        (&whole["id"], &events[8]["sequence_number"]),
        (&events[0]["response"]["id"], &json!(8))
    );

    let scene = Scene::new("agents: {a: {instructions: cut_once Whole.}}").await;
    let (_server, url) = scene.serve(&[]).await;
    let events = json!(Stream::of(streamed(&url)).await.all().await);
    assert_has(
        events,
        &["Half a", "is void", "response.failed"],
        &["response.completed"],
    );
}

#[tokio::test]
async fn a_format_holds_for_the_final_answer_whoever_gives_it() {
    let handing_off = "agents: {a: {instructions: call transfer_to_b, handoffs: [b]}, b: {description: B., instructions: fill Paris}}";
    let templated = "agents: {a: {instructions: say Paris, output: 'It is {{ output }}.'}}";
    for (team, answer) in [
        (handing_off, r#"{"city":"Paris"}"#),
        (templated, r#"{"city":"restated"}"#),
    ] {
        let scene = Scene::new(team).await;
        let (_server, url) = scene.serve(&[]).await;

        let format = json!({"type": "json_schema", "json_schema": {"name": "c", "schema": city()}});
        let choice = complete(
            &url,
            json!({"messages": [user("Where?")], "response_format": format}),
        )
        .await;
        assert_eq!(choice["message"]["content"], answer);
        let format = json!({"type": "json_schema", "name": "c", "schema": city()});
        let response = respond(&url, json!({"input": "Where?", "text": {"format": format}})).await;
        assert_eq!(text_of(&response), answer);

        let tools =
            json!([{"type": "function", "function": {"name": "City", "parameters": city()}}]);
        let choice = complete(
            &url,
            json!({"messages": [user("Where?")], "tools": tools, "tool_choice": "required"}),
        )
        .await;
        assert_eq!(
            choice["message"]["tool_calls"][0]["function"],
            json!({"name": "City", "arguments": r#"{"city":"restated"}"#})
        );
    }
}

#[tokio::test]
async fn a_callers_tool_pauses_one_run_whose_result_may_be_sent_twice() {
    let scene = Scene::new(LOCATES).await;
    let (_server, url) = scene.serve(&[]).await;

    let called = complete(&url, json!({"messages": [user("Where am I?")]})).await;
    assert_eq!(called["finish_reason"], "tool_calls");
    let result = json!({"role": "tool", "tool_call_id": called["message"]["tool_calls"][0]["id"], "content": "Oslo"});
    let body = json!({"messages": [user("Where am I?"), called["message"], result]});
    for tokens in [110, 0] {
        let (_, done) = ask(&url, "chat/completions", body.clone()).await;
        assert_eq!(done["choices"][0]["message"]["content"], "Oslo");
        assert_eq!(
            (&done["usage"]["total_tokens"], scene.model.received().len()),
            (&json!(tokens), 2)
        );
    }

    let called = respond(&url, json!({"input": "Where am I?"})).await;
    let (status, refused) = ask(
        &url,
        "responses",
        json!({"input": "Never mind", "previous_response_id": called["id"]}),
    )
    .await;
    assert_has(
        format!("{status} {refused}"),
        &["400", "awaits the output of `locate`"],
        &[],
    );
    let output = |text: &str| {
        let output = json!({"type": "function_call_output", "call_id": called["output"][0]["call_id"], "output": text});
        json!({"input": [output], "previous_response_id": called["id"]})
    };
    assert_eq!(text_of(&respond(&url, output("Bergen")).await), "Bergen");
    assert_eq!(ask(&url, "responses", output("Elsewhere")).await.0, 409);
}

#[tokio::test]
async fn a_question_is_text_and_its_answer_finds_the_run_of_its_own_conversation() {
    let scene = Scene::new(ASKS).await;
    let (_server, url) = scene.serve(&[]).await;
    let asked = json!({"role": "assistant", "content": "Which?"});

    for name in ["ana", "bo"] {
        let choice = complete(&url, json!({"messages": [user("go")], "user": name})).await;
        assert_eq!(choice["message"]["content"], "Which?");
    }
    let choice = complete(
        &url,
        json!({"messages": [user("go"), asked, user("This.")], "user": "ana"}),
    )
    .await;
    assert_eq!(choice["message"]["content"], "This.");
    let runs = scene.run(&["runs", "--json"]).await.json();
    let stands = runs["runs"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(stands.map(|run| format!("{} {}", run["labels"]["user"], run["status"]))),
        [r#""bo" "paused""#, r#""ana" "completed""#]
    );

    let question = respond(&url, json!({"input": "go"})).await;
    for _ in 0..2 {
        let answer = respond(
            &url,
            json!({"input": "That.", "previous_response_id": question["id"]}),
        )
        .await;
        assert_eq!(
            (text_of(&answer), scene.model.received().len()),
            ("That.", 5)
        );
    }
}

#[tokio::test]
async fn what_is_required_is_met_or_refused_on_the_new_route_and_under_strict() {
    let scene = Scene::new("agents: {a: {instructions: ramble On and on.}}").await;
    let (_lenient, lenient) = scene.serve(&[]).await;
    let (_strict, strict) = scene.serve(&["--strict"]).await;

    let capped = json!({"messages": [user("Hi")], "max_completion_tokens": 16});
    for (url, text, finish) in [
        (&lenient, "On and on.", "stop"),
        (&strict, "On and", "length"),
    ] {
        let choice = complete(url, capped.clone()).await;
        assert_eq!(
            [&choice["message"]["content"], &choice["finish_reason"]],
            [text, finish]
        );
    }
    let cut = respond(&lenient, json!({"input": "Hi", "max_output_tokens": 16})).await;
    assert_eq!(
        [&cut["status"], &cut["incomplete_details"]["reason"]],
        ["incomplete", "max_output_tokens"]
    );

    for (key, value) in [
        (
            "tool_choice",
            json!({"type": "function", "name": "weather"}),
        ),
        ("tool_choice", json!("required")),
        ("logprobs", json!(true)),
        ("stop", json!(["\n"])),
        ("background", json!(true)),
        ("max_tokens", json!(0)),
        (
            "response_format",
            json!({"type": "json_schema", "json_schema": {"schema": {"type": 7}}}),
        ),
    ] {
        let body = json!({"messages": [user("Hi")], "input": "Hi", key: value});
        let calls = scene.model.received().len();
        for (url, route) in [(&strict, "chat/completions"), (&lenient, "responses")] {
            let (status, refused) = ask(url, route, body.clone()).await;
            assert_has(
                format!("{status} {refused}"),
                &["400", &format!("`{key}` cannot be met")],
                &[],
            );
        }
        assert_eq!(scene.model.received().len(), calls);
        complete(&lenient, body).await;
    }
}

#[tokio::test]
async fn an_operator_can_have_text_sent_live_that_a_handoff_may_follow() {
    let aside = json!({"content": "One moment.", "tool_calls": [{"index": 0, "id": "1", "function": {"name": "transfer_to_b", "arguments": "{}"}}]});
    let team = format!(
        "agents: {{a: {{instructions: 'delta {aside}', handoffs: [b]}}, b: {{description: B., instructions: say Done.}}}}"
    );
    let scene = Scene::new(&team).await;
    for (flags, expected) in [
        (&[][..], "Done."),
        (&["--live-text"], "One moment.\n\nDone."),
    ] {
        let (_server, url) = scene.serve(flags).await;
        let chunks = Stream::of(chat(&url, true)).await.all().await;
        let texts = chunks
            .iter()
            .filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str());
        assert_eq!(String::from_iter(texts), expected);
        assert_eq!(
            complete(&url, json!({"messages": [user("Hi")]})).await["message"]["content"],
            "Done."
        );
    }

    scene.set_team(
        "agents: {a: {instructions: cut_once Whole., handoffs: [b]}, b: {description: B.}}",
    );
    let (_server, url) = scene.serve(&["--live-text"]).await;
    let text = sent(chat(&url, true)).await.text().await.unwrap();
    assert_has(text, &["Half a", "is void"], &["Whole.", "[DONE]"]);
}

#[tokio::test]
async fn half_an_emoji_is_replaced() {
    let scene = Scene::new("agents: {a: {instructions: echo}}").await;
    let (_server, url) = scene.serve(&[]).await;

    let cut = post(&format!("{url}/v1/chat/completions"), "ana")
        .body(r#"{"messages": [{"role": "user", "content": "Hi \ud83d"}]}"#);
    assert_has(sent(cut).await.text().await.unwrap(), &["Hi \u{fffd}"], &[]);
}

fn with_schema(schema: Value) -> Value {
    json!({"input": "Hi", "text": {"format": {"type": "json_schema", "schema": schema}}})
}

#[tokio::test]
async fn a_schema_cannot_make_boundless_work_of_its_references() {
    let deep = format!("{}1{}", "[".repeat(60), "]".repeat(60));
    let scene = Scene::new(&format!("agents: {{a: {{instructions: 'say {deep}'}}}}")).await;
    let (_server, url) = scene.serve(&[]).await;
    let chain = |levels: usize, width: usize| {
        let level = |at: usize| {
            (
                at.to_string(),
                json!({"anyOf": vec![json!({"$ref": format!("#/$defs/{}", at + 1)}); width]}),
            )
        };
        let mut definitions = serde_json::Map::from_iter((0..levels).map(level));
        definitions.insert(levels.to_string(), json!({"type": "string"}));
        json!({"$ref": "#/$defs/0", "$defs": definitions})
    };
    let list = json!({"type": "array", "items": {"$ref": "#"}});

    for (schema, status) in [
        (chain(2000, 1), 400),
        (chain(20, 2), 400),
        (
            json!({"$ref": "#name", "$defs": {"a": {"$anchor": "name"}}}),
            400,
        ),
        (chain(80, 1), 422),
        (json!({"$ref": "#"}), 422),
        (json!({"anyOf": [list, list]}), 422),
        (json!({"anyOf": [list, {"type": "integer"}]}), 200),
    ] {
        assert_eq!(ask(&url, "responses", with_schema(schema)).await.0, status);
    }
}

#[tokio::test]
async fn a_schema_is_the_callers_text_which_guardrails_read_and_no_instructions_hold() {
    let guardrails = r#"guardrails: {input: [{agent: screen, block: "{{ 'BAD' in output }}", message: Not here.}]}"#;
    let scene = Scene::new(&format!(
        "{guardrails}\nagents: {{desk: {{instructions: fill x}}, screen: {{instructions: echo}}}}"
    ))
    .await;
    let (_server, url) = scene.serve(&[]).await;

    assert_has(
        ask(
            &url,
            "responses",
            with_schema(json!({"description": "BAD"})),
        )
        .await
        .1,
        &["Not here."],
        &[],
    );
    respond(
        &url,
        with_schema(json!({"type": "object", "properties": {"FINE": {"type": "string"}}})),
    )
    .await;
    let messages = scene.model.received().pop().unwrap().body["messages"].take();
    assert_has(&messages, &["FINE"], &[]);
    assert_has(&messages[0], &[], &["FINE"]);
}

#[tokio::test]
async fn a_result_that_is_sent_again_after_a_hang_up_goes_on_with_its_run_unless_that_was_cancelled()
 {
    let scene = Scene::new(&LOCATES.replace("echo", "stall_once Done.")).await;
    let (_server, url) = scene.serve(&["--live-text"]).await;
    for (request, is_cancelled) in [("one", false), ("two", true)] {
        let called = complete(&url, json!({"messages": [user(request)]})).await;
        let id = called["message"]["tool_calls"][0]["id"].as_str().unwrap();
        assert!(id.len() <= 40);
        let result = json!({"role": "tool", "tool_call_id": id, "content": "Oslo"});
        let body = json!({"messages": [user(request), called["message"], result], "stream": true});
        let send = || Stream::of(post(&format!("{url}/v1/chat/completions"), "ana").json(&body));

        let mut first = send().await;
        let chunk = first.until("Half a").await;
        let run = &chunk["id"].as_str().unwrap()["chatcmpl-".len()..];
        if is_cancelled {
            scene.run(&["cancel", run]).await.exits(0);
        }
        drop(first);
        until(async || {
            (scene.run(&["show", run, "--json"]).await.json()["status"] == "stopped").then_some(())
        })
        .await;

        let again = json!(send().await.all().await).to_string();
        assert_eq!(
            again.contains(run) && again.contains("Done."),
            !is_cancelled,
            "{again}"
        );
    }
}

#[tokio::test]
async fn a_request_that_is_sent_again_while_it_awaits_approval_comes_to_its_run() {
    let scene = Scene::new("next_turn: entry\nagents: {a: {instructions: say Fine., then: {to: b, approval: \"{{ input == 'pay' }}\"}}, b: {instructions: say Paid.}}").await;
    let (_server, url) = scene.serve(&[]).await;
    let first = respond(&url, json!({"input": "Hi"})).await;

    for body in [
        json!({"input": "pay"}),
        json!({"input": "pay", "previous_response_id": first["id"]}),
    ] {
        let refused = ask(&url, "responses", body.clone()).await;
        assert_eq!(
            (refused.0, &ask(&url, "responses", body.clone()).await),
            (409, &refused)
        );

        let message = refused.1["error"]["message"].as_str().unwrap();
        let run = message.trim_end_matches(')').rsplit(' ').next().unwrap();
        scene.run(&["approve", run]).await.exits(0);
        assert_eq!(text_of(&respond(&url, body).await), "Paid.");
    }
}

#[tokio::test]
#[ignore = "components: needs PostgreSQL"]
async fn components_a_conversation_goes_on_across_servers_that_share_postgresql() {
    let scene = Scene::new(ASKS).await.on_postgres().await;
    let (_one, one) = scene.serve(&[]).await;
    let (_other, other) = scene.serve(&[]).await;

    let question = respond(&one, json!({"input": "go"})).await;
    let answer = respond(
        &other,
        json!({"input": [user("go"), question["output"][0], user("This.")]}),
    )
    .await;
    assert_eq!(
        (text_of(&answer), scene.model.received().len()),
        ("This.", 2)
    );
    respond(
        &one,
        json!({"input": "More.", "previous_response_id": answer["id"]}),
    )
    .await;
    assert_has(last_shown(&scene), &["This.", "More."], &[]);

    let task = a2a(&one, "ana", "SendMessage", message("go", &Value::Null)).await;
    let listed = a2a(&other, "ana", "ListTasks", json!({})).await;
    assert_eq!(
        listed["tasks"][0]["status"]["timestamp"],
        task["status"]["timestamp"]
    );
}

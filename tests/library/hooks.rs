//! Hooks: what they can change, in which order they run, and that a resume does not ask them again.

use std::collections::HashMap;
use std::sync::Arc;

use handoff::model::{
    Embedder, Embeddings, Message, ModelError, ModelErrorKind, ModelInfo, ModelRequest, Reply,
};
use handoff::testing::{call, say, transfer, transfer_with};
use handoff::{
    BoxError, Context, ContextPolicy, Decision, Edge, Event, Guardrail, Hook, Limits, ModelConfig,
    Request, Router, Runtime, StopKind, ToolOutput, Topology, tool,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::recorder::Recorder;
use crate::support::{
    agent, assert_has, assert_replays, assert_valid_history, calls, counting, doing, events_of, go,
    last_results, naming, stored, team, tool_names,
};

#[allow(dead_code, unreachable_pub)]
#[path = "../../examples/redact.rs"]
mod redact;

/// Notes each time that it is asked.
#[derive(Clone, Default)]
struct Log(&'static str, Arc<Mutex<Vec<String>>>);

impl Log {
    fn note(&self, words: String) {
        self.1.lock().push(format!("{}{words}", self.0));
    }
}

impl Hook for Log {
    async fn before_model(
        &self,
        context: &Context,
        _: &mut ModelRequest,
    ) -> Result<Option<Reply>, BoxError> {
        self.note(format!(">{}", context.agent()));
        Ok(None)
    }

    async fn after_model(
        &self,
        context: &Context,
        _: &ModelRequest,
        _: &mut Reply,
    ) -> Result<(), BoxError> {
        self.note(format!("<{}", context.agent()));
        Ok(())
    }

    async fn before_tool(
        &self,
        _: &Context,
        tool: &str,
        _: &mut Value,
    ) -> Result<Option<ToolOutput>, BoxError> {
        self.note(format!(">{tool}"));
        Ok(None)
    }

    async fn after_tool(
        &self,
        _: &Context,
        tool: &str,
        _: &Value,
        _: &mut ToolOutput,
    ) -> Result<(), BoxError> {
        self.note(format!("<{tool}"));
        Ok(())
    }

    async fn on_handoff(&self, context: &Context, from: &str) -> Result<(), BoxError> {
        self.note(format!(
            ":{from}-{}{}",
            context.agent(),
            context.payload::<Value>()?
        ));
        Ok(())
    }
}

/// Changes each request with a closure.
struct Editing(fn(&mut ModelRequest));

impl Hook for Editing {
    async fn before_model(
        &self,
        _: &Context,
        request: &mut ModelRequest,
    ) -> Result<Option<Reply>, BoxError> {
        self.0(request);
        Ok(None)
    }
}

#[tokio::test]
async fn the_runtimes_are_outermost_and_none_is_asked_twice_across_a_resume() {
    let (recorder, _installed) = Recorder::install();
    let all = Log("R", Arc::default());
    let pay = counting("pay", "Paid.").0.approval();
    let onward = Edge::to("b").payload_schema(json!({"properties": {"n": {}}}));
    let topology = team([
        agent("a")
            .tool(pay)
            .hook(Log("A", all.1.clone()))
            .handoff(onward),
        agent("b"),
    ]);
    let model = naming().on(
        "a",
        [call("pay", json!({})), transfer_with("b", json!({"n": 1}))],
    );
    let (builder, store) = stored(topology, model).await;
    let builder = builder.hook(all.clone());
    let runtime = builder.clone().build().unwrap();

    runtime.run(go()).await.unwrap_err();
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    let report = runtime.resume("r").await.unwrap();
    assert_replays(&builder, &report).await;

    let expected = r#"R>a A>a A<a R<a R>pay A>pay A<pay R<pay R>a A>a A<a R<a R:a-b{"n":1} A:a-b{"n":1} R>b R<b"#;
    assert_eq!(all.1.lock().join(" "), expected);
    assert!(recorder.named("hooks on_handoff").has_ended);
}

#[derive(Clone, Default)]
struct Service(Arc<Mutex<Vec<String>>>);

impl Embedder for Service {
    async fn embed(&self, texts: &[String]) -> Result<Embeddings, ModelError> {
        self.0.lock().extend_from_slice(texts);
        Ok(Embeddings::new(vec![vec![1.0]; texts.len()]))
    }

    fn service(&self) -> Option<ModelInfo> {
        Some(ModelInfo::new("test", "embedder"))
    }
}

#[tokio::test]
async fn the_redaction_example_hides_from_agents_summaries_guardrails_and_embedders_and_not_from_tools()
 {
    let mail = doing("mail", async |_, arguments| {
        Ok(format!("Sent to {}; call 555 010 9999.", arguments["to"]))
    })
    .approval();
    let topology = Topology::builder()
        .agent(agent("router").router(Router::Embedding).handoff("a"))
        .agent(
            agent("a")
                .tool(mail)
                .handoff(Edge::to("b").context(ContextPolicy::Summary)),
        )
        .agents([agent("b"), agent("screen")])
        .input_guardrail(Guardrail::agent("screen", |_| false))
        .output_guardrail(Guardrail::agent("screen", |_| false));
    let model = naming()
        .on(
            "a",
            [call("mail", json!({"to": "[private 0]"})), transfer("b")],
        )
        .on("b", [say("Told [private 0] to call [private 1].")]);
    let (builder, store) = stored(topology.build().unwrap(), model.clone()).await;
    let embedder = Service::default();
    let builder = builder.embedder(embedder.clone()).hook(redact::Redact);
    let runtime = builder.clone().build().unwrap();

    let paused = runtime
        .run(Request::new("Mail ada@example.com.").run_id("r"))
        .await
        .unwrap_err();
    assert_eq!(
        paused.report().pending()[0].arguments()["to"],
        "ada@example.com"
    );
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    let report = runtime.resume("r").await.unwrap();

    assert_eq!(
        report.output(),
        "Told ada@example.com to call 555 010 9999."
    );
    assert_eq!(model.requests().len(), 6);
    for request in model.requests() {
        assert_valid_history(&request);
        assert_has(request.text(), &["[private 0]"], &["ada@", "9999"]);
    }
    assert_has(
        embedder.0.lock().join(" "),
        &["Mail [private 0]."],
        &["ada@"],
    );
    assert_replays(&builder, &report).await;
}

#[derive(Default)]
struct Cache(Mutex<HashMap<String, Reply>>);

impl Hook for Cache {
    async fn before_model(
        &self,
        _: &Context,
        request: &mut ModelRequest,
    ) -> Result<Option<Reply>, BoxError> {
        Ok(self.0.lock().get(&request.text()).cloned())
    }

    async fn after_model(
        &self,
        _: &Context,
        request: &ModelRequest,
        reply: &mut Reply,
    ) -> Result<(), BoxError> {
        self.0.lock().insert(request.text(), reply.clone());
        Ok(())
    }
}

#[tokio::test]
async fn a_cache_answers_for_free_and_the_hooks_around_it_still_see_the_reply() {
    let model = naming().on("a", [say("Hello, [private 0].")]);
    let (builder, _) = stored(team([agent("a")]), model.clone()).await;
    let builder = builder.hook(redact::Redact).hook(Cache::default());
    let runtime = builder.clone().build().unwrap();
    runtime.run("I am a@example.com").await.unwrap();

    let report = runtime
        .run(Request::new("I am b@example.com").limits(Limits::new().tokens(1)))
        .await
        .unwrap();

    assert_eq!(
        (report.output(), report.usage().calls()),
        ("Hello, b@example.com.", 0)
    );
    assert_eq!(model.requests().len(), 1);
    assert_replays(&builder, &report).await;
}

#[tokio::test]
async fn a_changed_request_is_what_is_held_and_is_mended_for_the_provider() {
    let run = async |hook: Editing, input: String| {
        let model = naming();
        let builder = Runtime::builder(team([agent("a")]))
            .model(model.clone())
            .hook(hook);
        let ending = builder
            .limits(Limits::new().tokens(5000))
            .build()
            .unwrap()
            .run(input)
            .await;
        model.requests().iter().for_each(assert_valid_history);
        ending.map(|_| model.requests()[0].text())
    };

    let longer = Editing(|request| request.set_system("x".repeat(9000)));
    assert_eq!(
        run(longer, "go".into()).await.unwrap_err().kind(),
        StopKind::Tokens
    );
    let shorter = Editing(|request| request.edit_text(|text| text.chars().take(4).collect()));
    assert_eq!(run(shorter, "long".repeat(9000)).await.unwrap(), "long");
    let odd = Editing(|request| {
        *request.messages_mut() = vec![Message::assistant("Hi.", []), Message::user(" ")]
    });
    assert_has(run(odd, "go".into()).await.unwrap(), &["Hi."], &[]);
}

#[tokio::test]
async fn a_tool_that_a_hook_takes_away_does_not_run_and_a_fallback_is_kept_for_the_turn() {
    let (pay, paid) = counting("pay", "Paid.");
    let primary = naming().fail("a", ModelError::new(ModelErrorKind::Quota, "no credit"));
    let spare = naming().on("a", [call("pay", json!({}))]);
    let runtime = Runtime::builder(team([agent("a").tools([pay, counting("look", "Seen.").0])]))
        .model(ModelConfig::new(primary.clone()).fallback("spare"))
        .alias("spare", spare.clone())
        .hook(Editing(|request| {
            request.retain_tools(|tool| tool.name() != "pay")
        }));

    runtime.build().unwrap().run("go").await.unwrap();

    let last = spare.requests().pop().unwrap();
    assert_eq!(
        (tool_names(&last), last_results(&last)),
        (
            vec!["look"],
            vec!["That is not available. You can call: look.".into()]
        )
    );
    assert_eq!(
        (
            paid.load(std::sync::atomic::Ordering::SeqCst),
            primary.requests().len()
        ),
        (0, 1)
    );
}

struct Policy;

impl Hook for Policy {
    async fn before_tool(
        &self,
        _: &Context,
        _: &str,
        arguments: &mut Value,
    ) -> Result<Option<ToolOutput>, BoxError> {
        match arguments["usd"].as_str() {
            Some("refuse") => return Ok(Some(ToolOutput::text("Not allowed.").failed(true))),
            Some("answer") => return Ok(Some(ToolOutput::text("Known."))),
            Some("fail") => return Err("the policy is down".into()),
            Some("ninety") => arguments["usd"] = 90.into(),
            _ => {}
        }
        Ok(None)
    }

    async fn after_tool(
        &self,
        _: &Context,
        _: &str,
        _: &Value,
        output: &mut ToolOutput,
    ) -> Result<(), BoxError> {
        output.set_text(output.as_text().to_uppercase());
        Ok(())
    }
}

#[tokio::test]
async fn a_call_goes_through_hooks_the_schema_and_approval_in_that_order() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Amount {
        usd: u32,
    }
    let pay = tool("pay", "Pays.", async |_, Amount { usd }| {
        Ok(format!("paid {usd}"))
    })
    .approval_template("{{ arguments.usd > 50 }}");
    let asked =
        ["refuse", "answer", "nonsense", "ninety"].map(|usd| json!({"usd": usd}).to_string());
    let reply = calls(
        &asked
            .each_ref()
            .map(|arguments| ("pay", arguments.as_str())),
    );
    let model = naming().on("a", [reply, call("pay", json!({"usd": "fail"}))]);
    let (builder, store) = stored(team([agent("a").tool(pay).hook(Policy)]), model.clone()).await;
    let runtime = builder.build().unwrap();

    let paused = runtime.run(go()).await.unwrap_err();
    assert_eq!(
        paused.report().pending()[0].arguments(),
        &json!({"usd": 90})
    );
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    let failed = runtime.resume("r").await.unwrap_err();

    let results = last_results(&model.requests()[1]);
    assert_eq!(
        [&results[0], &results[1], &results[3]],
        ["Not allowed.", "Known.", "PAID 90"]
    );
    assert_has(&results[2], &["the arguments are wrong"], &[]);
    assert_eq!(failed.kind(), StopKind::Topology);
    assert_eq!(
        std::error::Error::source(&failed).unwrap().to_string(),
        "the policy is down"
    );
}

#[tokio::test]
async fn no_text_is_streamed_before_a_hook_has_seen_it() {
    let model = naming().on("a", [say("It is [private 0] now.")]);
    let runtime = Runtime::builder(team([agent("a")]))
        .model(model)
        .hook(redact::Redact)
        .build()
        .unwrap();

    let (events, _) = events_of(runtime.run("a@example.com")).await;

    let texts = events.iter().filter_map(|event| match event {
        Event::Text { text, .. } => Some(text),
        _ => None,
    });
    assert_eq!(Vec::from_iter(texts), ["It is a@example.com now."]);
}

#[tokio::test]
async fn a_paused_run_goes_on_under_a_new_hook_and_not_without_an_old_one() {
    let onward = Edge::to("b").payload_schema(json!({}));
    let topology = team([
        agent("a").handoff(onward),
        agent("b").tools([
            counting("look", "Seen.").0,
            counting("pay", "Paid.").0.approval(),
        ]),
    ]);
    for began_with_hook in [false, true] {
        let model = naming()
            .on("a", [transfer("b")])
            .on("b", [call("look", json!({})), call("pay", json!({}))]);
        let (plain, store) = stored(topology.clone(), model).await;
        let log = Log::default();
        let mut builders = [plain.clone(), plain.hook(log.clone())];
        builders.rotate_left(began_with_hook.into());
        let [first, second] = builders.map(|builder| builder.build().unwrap());

        first.run(go()).await.unwrap_err();
        store
            .decide("r", None, Decision::approve("ana"))
            .await
            .unwrap();
        let ending = second.resume("r").await;

        if began_with_hook {
            assert_eq!(ending.unwrap_err().kind(), StopKind::Diverged);
        } else {
            assert_eq!(
                (ending.unwrap().output(), &*log.1.lock().join(" ")),
                ("b", ">b <b")
            );
        }
    }
}

#[tokio::test]
async fn a_remote_agent_that_has_failed_is_asked_again_under_a_hook() {
    use crate::support::mock::{self, Mock};
    struct Idle;
    impl Hook for Idle {}
    let server = Mock::start(|_, _| mock::json(404, json!({}))).await;
    let far = agent("far").runs(handoff::tools::RemoteAgent::new(&server.url).unwrap());
    let runtime = stored(team([far]), naming())
        .await
        .0
        .hook(Idle)
        .build()
        .unwrap();

    for drives in 1..=2 {
        assert_eq!(
            runtime.run(go()).await.unwrap_err().kind(),
            StopKind::Provider
        );
        // The card is looked for at both its paths.
        assert_eq!(server.received().len(), 2 * drives);
    }
}

//! Step keys are a stored format: a resume finds each effect by its key, and tools hand them to other systems.
//!
//! A change to a line that is there breaks stored runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use handoff_runtime::internal::tools::{ToolQuestion, answered_in, asking, remote};
use handoff_runtime::testing::{ScriptedModel, say, transfer};
use handoff_runtime::{
    Action, Agent, BoxError, ChatChain, Context, ContextPolicy, Decision, Edge, Embedder,
    Embeddings, Expert, Experts, Guardrail, HistoryLimit, Hook, Loop, ModelConfig, ModelError,
    ModelErrorKind, ModelInfo, OnError, OnMax, OnOverflow, Orchestrator, Parallel, Phase, Price,
    Request, Router, Runtime, Sequential, Step, Tool, ToolConfig, ToolOutput, ToolSpec, Topology,
    TopologyBuilder, ask_user, tool,
};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::support::{Place, agent, calls, naming};

/// The idempotency keys that closures and tools were given.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<BTreeSet<String>>>);

impl Seen {
    /// A closure that notes its key, and gives `value`.
    fn giving<T: Clone>(
        &self,
        what: &'static str,
        value: T,
    ) -> impl Fn(&Context) -> T + Clone + use<T> {
        let seen = self.clone();
        move |context| {
            seen.0.lock().insert(format!(
                "{} {what} of {}",
                context.idempotency_key(),
                context.agent()
            ));
            value.clone()
        }
    }

    fn tool(&self, name: &'static str) -> ToolConfig {
        let note = self.giving(name, ());
        tool(name, "A tool.", move |context, _: Map<String, Value>| {
            note(&context);
            async { Ok("done") }
        })
    }
}

struct Service;

impl Embedder for Service {
    async fn embed(&self, texts: &[String]) -> Result<Embeddings, ModelError> {
        Ok(Embeddings::new(vec![vec![1.0]; texts.len()]).with_tokens(Some(1)))
    }

    fn service(&self) -> Option<ModelInfo> {
        Some(ModelInfo::new("test", "embedder").price(Some(Price::free())))
    }
}

/// Runs these turns of a session, approving all that is asked, and lists each row and each key that was seen.
async fn keys(agents: Vec<Agent>, model: ScriptedModel, seen: &Seen, turns: usize) -> String {
    keys_of(Topology::builder().agents(agents), model, seen, turns).await
}

async fn keys_of(team: TopologyBuilder, model: ScriptedModel, seen: &Seen, turns: usize) -> String {
    keys_for(Request::new("go"), team, model, seen, turns).await
}

async fn keys_for(
    request: Request,
    team: TopologyBuilder,
    model: ScriptedModel,
    seen: &Seen,
    turns: usize,
) -> String {
    let place = Place::sqlite();
    let store = place.open().await;
    let topology = team.skill(seen.tool("check")).build().unwrap();
    let builder = Runtime::builder(topology)
        .model(ModelConfig::new(model).retries(1).fallback("spare"))
        .alias("spare", naming());
    let runtime = builder
        .embedder(Service)
        .store(store.clone())
        .build()
        .unwrap();
    for turn in 1..=turns {
        let id = format!("turn{turn}");
        let mut ending = runtime.run(request.clone().session("s").run_id(&id)).await;
        while let Err(paused) = ending {
            assert!(!paused.report().pending().is_empty(), "{paused}");
            let decision = match paused.report().pending()[0].question() {
                Some(_) => Decision::answer("ana", "This."),
                None => Decision::approve("ana"),
            };
            store.decide(&id, None, decision).await.unwrap();
            ending = runtime.resume(&id).await;
        }
    }

    let read = "SELECT run, step, body FROM handoff_steps ORDER BY run, step";
    let rows: Vec<(String, String, String)> = sqlx::query_as(read)
        .fetch_all(&mut place.connect().await)
        .await
        .unwrap();
    let rows = rows.into_iter().map(|(run, step, body)| {
        let row: Value = serde_json::from_str(&body).unwrap();
        let (kind, event) = row["event"].as_object().unwrap().iter().next().unwrap();
        let details = [
            &event["setting"],
            &event["name"],
            &event["id"],
            &event["print"]["shown"],
        ];
        let details: Vec<&str> = details.into_iter().filter_map(Value::as_str).collect();
        format!(
            "{run}:{step} {} {kind} {}",
            row["agent"].as_str().unwrap(),
            details.join(" ")
        )
        .trim()
        .to_owned()
    });
    let seen = seen.0.lock().clone();
    rows.chain(["".into()])
        .chain(seen)
        .collect::<Vec<String>>()
        .join("\n")
}

#[tokio::test]
async fn of_an_agents_own_effects() {
    let seen = Seen::default();
    let guard = |what| {
        let note = seen.giving(what, ());
        move |context: Context, _: String| {
            note(&context);
            async { Ok(()) }
        }
    };
    let instructions = seen.giving("instructions", String::from("Work."));
    let approval = seen.giving("approval", true);
    let agents = vec![
        agent("a")
            .input_guard(guard("input guard"))
            .output_guard(guard("output guard"))
            .instructions_with(move |context| std::future::ready(Ok(instructions(&context))))
            .tools([
                seen.tool("look"),
                seen.tool("pay")
                    .approval_when(move |context, _| approval(context)),
            ])
            .then("b"),
        agent("b")
            .instructions_template("{{ skill('check') }}")
            .output_template("{{ skill('check') }}")
            .on_overflow(OnOverflow::Summarize)
            .then("c"),
        agent("c")
            .output(seen.giving("output", String::from("C")))
            .then("far"),
        agent("far").runs(remote(seen.tool("far"))),
    ];
    let busy =
        || ModelError::new(ModelErrorKind::Server, "busy").retry_after(Some(Default::default()));
    let model = naming()
        .fail("a", busy())
        .on(
            "a",
            [
                calls(&[("look", "{}"), ("unknown", "{}"), ("pay", "{}")]),
                say(""),
                say("A".repeat(500)),
            ],
        )
        .fail(
            "b",
            ModelError::new(ModelErrorKind::ContextOverflow, "too long"),
        )
        .on("", [say("A summary.")])
        .fail("c", busy())
        .fail("c", busy());
    insta::assert_snapshot!(keys(agents, model, &seen, 1).await);
}

#[tokio::test]
async fn of_edges_and_routers() {
    let seen = Seen::default();
    let approval = seen.giving("approval", true);
    let ruled = |to: &str| {
        let approval = approval.clone();
        let edge = Edge::to(to)
            .max(2)
            .when(seen.giving("when", true))
            .filter(|entries| entries);
        edge.approval_when(move |context, _| approval(context))
    };
    let agents = vec![
        agent("router")
            .router(Router::Embedding)
            .handoff(ruled("short")),
        agent("short")
            .router(Router::Shortlist)
            .handoff(Edge::to("front").when_template("{{ true }}")),
        agent("front")
            .handoff(ruled("clerk").returns())
            .handoff(ruled("desk").context(ContextPolicy::Summary)),
        agent("clerk").tool(seen.tool("look")),
        agent("desk").then(ruled("writer").context(ContextPolicy::Last)),
        agent("writer"),
    ];
    let model = naming()
        .on("short", [transfer("front")])
        .on("front", [transfer("clerk"), transfer("desk")])
        .on("clerk", [calls(&[("look", "{}")])])
        .on("", [say("A summary.")]);
    insta::assert_snapshot!(keys(agents, model, &seen, 2).await);
}

#[tokio::test]
async fn of_composites() {
    let seen = Seen::default();
    let steps = [
        Step::new("one", agent("first")).when(seen.giving("when", true)),
        Step::new("two", agent("second")).input_template("After {{ one.output }}"),
        Step::new("three", agent("skipped")).when_template("{{ false }}"),
    ];
    let phase = Phase::new("design", agent("asks"), agent("does")).max_turns(2);
    let children = [
        agent("panel").runs(
            Parallel::new([agent("looker").tool(seen.tool("look")), agent("failing")])
                .on_error(OnError::Continue),
        ),
        agent("loop").runs(
            Loop::new([agent("writer")])
                .max_iterations(2)
                .until(seen.giving("until", false))
                .on_max(OnMax::Continue),
        ),
        agent("steps").runs(Orchestrator::new(steps)),
        agent("experts")
            .runs(Experts::new([Expert::new("lawyer", "law")]).synthesizer(agent("synthesis"))),
        agent("chain").runs(ChatChain::new([phase])),
    ];
    let agents = vec![
        agent("all").runs(Sequential::new(children)).handoff("last"),
        agent("last"),
    ];
    let model = naming()
        .on("looker", [calls(&[("look", "{}")])])
        .fail("failing", ModelError::new(ModelErrorKind::Rejected, "no"))
        .on(
            "asks",
            [
                say("Design it."),
                calls(&[("sign_off", r#"{"result":"Done."}"#)]),
            ],
        )
        .on("all", [transfer("last")]);
    insta::assert_snapshot!(keys(agents, model, &seen, 1).await);
}

#[tokio::test]
async fn of_learned_routers() {
    let seen = Seen::default();
    let open = |to: &str| Edge::to(to).when(seen.giving("when", true));
    let agents = vec![
        agent("asking")
            .router(Router::Learned)
            .handoff(open("alone")),
        agent("alone")
            .router(Router::Learned)
            .agreement(0.0)
            .handoff(open("desk"))
            .hook(Idle),
        agent("desk"),
    ];
    let model = naming().on("asking", [transfer("alone")]);
    insta::assert_snapshot!(keys(agents, model, &seen, 1).await);
}

struct Idle;

impl Hook for Idle {}

#[tokio::test]
async fn of_hooks_guardrails_sub_calls_and_state() {
    let seen = Seen::default();
    let ask = tool("ask", "Asks.", async |context, (): ()| {
        context.delegate("clerk", "x").await
    })
    .set("x", 1);
    let desk = agent("desk")
        .tools([ask, ask_user()])
        .handoff(Edge::to("clerk").for_code())
        .hook(Idle)
        .set("x", 2);
    let router = agent("router")
        .router(Router::Embedding)
        .handoff("desk")
        .hook(Idle);
    let team = Topology::builder()
        .agents([router, desk, agent("clerk"), agent("screen")])
        .state("x", 0)
        .input_guardrail(Guardrail::agent("screen", seen.giving("block", false)))
        .output_guardrail(Guardrail::new(async |_, _| Ok(())));
    let model = naming().on(
        "desk",
        [calls(&[("ask", "{}"), ("ask_user", r#"{"question":"?"}"#)])],
    );
    insta::assert_snapshot!(keys_of(team, model, &seen, 1).await);
}

#[tokio::test]
async fn of_maps_and_actions() {
    let seen = Seen::default();
    let arguments = seen.giving("arguments", Map::new());
    let action =
        Action::new(seen.tool("pay").approval()).arguments(move |context| Ok(arguments(context)));
    let list = seen.giving("list", vec!["a", "b"]);
    let each = handoff_runtime::Map::over(
        move |context| Ok(list(context)),
        agent("payer").runs(action),
    );
    let agents =
        vec![agent("each").runs(each.input_template("{{ item }} {{ skill('check').ok }}"))];
    insta::assert_snapshot!(keys(agents, naming(), &seen, 1).await);
}

#[tokio::test]
async fn of_a_history_that_is_shortened() {
    let reader = agent("reader").history(HistoryLimit::new(20));
    let team = Topology::builder()
        .agents([agent("writer").then("reader"), reader])
        .history(HistoryLimit::new(100));
    let long = || say("word ".repeat(50));
    let model = naming().on("writer", [long(), long(), long()]);
    insta::assert_snapshot!(keys_of(team, model, &Seen::default(), 3).await);
}

#[tokio::test]
async fn of_a_tool_that_asks_and_an_answer_that_is_restated() {
    struct Confirming;

    impl Tool for Confirming {
        fn spec(&self) -> ToolSpec {
            ToolSpec::new("confirm", "Confirms.", json!({}))
        }

        async fn call(&self, context: Context, _: Value) -> Result<ToolOutput, BoxError> {
            Ok(match answered_in(&context) {
                [_, _] => ToolOutput::text("confirmed"),
                _ => asking(ToolQuestion {
                    words: "Sure?".into(),
                    schema: None,
                    state: Value::Null,
                }),
            })
        }
    }

    let desk = agent("desk")
        .tool(ToolConfig::new(Confirming))
        .output_template("Done.");
    let model = ScriptedModel::new()
        .on("desk", [calls(&[("confirm", "{}")]), say("{}"), say("{}")])
        .on("", [say("{}")]);
    let request = Request::new("go").output_schema(json!({"type": "object"}));
    let team = Topology::builder().agent(desk);
    insta::assert_snapshot!(keys_for(request, team, model, &Seen::default(), 1).await);
}

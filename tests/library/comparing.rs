//! Stored runs taken through a changed topology.

use std::sync::atomic::Ordering;

use handoff::inspect::{Cases, Compare, Comparison, Eval};
use handoff::model::{ModelRequest, Reply, Tokens};
use handoff::store::{Filter, Store};
use handoff::testing::{ScriptedModel, call, say, transfer_with};
use handoff::{Agent, Caps, Edge, Guardrail, ModelConfig, Request, Runtime, Topology};
use serde_json::{Value, json};

use crate::support::billing::price;
use crate::support::{agent, assert_has, counting, team};

const REQUESTS: [&str; 4] = ["invoice", "crash", "login", "weather"];

/// An agent takes the first edge whose description has the request in it, calls any tool once, and else says its instructions.
fn by_description(request: &ModelRequest) -> Reply {
    let text = request.text();
    let asked = text.lines().next().unwrap();
    let mut tools = request.tools().iter();
    let reply =
        match tools.find(|tool| tool.target().is_none() || tool.description().contains(asked)) {
            Some(tool) if let Some(target) = tool.target() => {
                transfer_with(target, json!({"reason": tool.description()}))
            }
            Some(tool) if request.messages().len() == 1 => call(tool.name(), json!({})),
            _ => say(request.system()),
        };
    let tools: usize = request
        .tools()
        .iter()
        .map(|tool| tool.description().len())
        .sum();
    reply.with_usage(Tokens::new(
        (request.system().len() + text.len() + tools) as u64,
        5,
    ))
}

struct Traffic {
    store: Store,
    model: ScriptedModel,
}

impl Traffic {
    async fn through(topology: Topology) -> Self {
        let traffic = Self {
            store: Store::in_memory().await.unwrap(),
            model: ScriptedModel::new().otherwise(|request| Ok(by_description(request))),
        };
        let runtime = traffic.runtime(topology);
        for text in REQUESTS {
            runtime.run(Request::new(text).run_id(text)).await.unwrap();
        }
        traffic
    }

    fn runtime(&self, topology: Topology) -> Runtime {
        let model = ModelConfig::new(self.model.clone()).price(price());
        Runtime::builder(topology)
            .model(model)
            .store(self.store.clone())
            .build()
            .unwrap()
    }

    /// With the agents that were asked for it.
    async fn compare(&self, topology: Topology) -> (Comparison, Vec<String>) {
        let before = self.model.requests().len();
        let found = Compare::new(&self.runtime(topology))
            .run(|_, _| ())
            .await
            .unwrap();
        let asked = self.model.requests().into_iter().skip(before);
        (found, asked.map(|request| request.agent().into()).collect())
    }
}

fn desk(billing: Agent, tech: &str) -> Vec<Agent> {
    vec![
        agent("triage").handoff("billing").handoff("tech"),
        billing,
        Agent::new("tech", tech),
    ]
}

fn billing(description: &str) -> Agent {
    Agent::new("billing", description)
}

fn moved(found: &Comparison) -> Value {
    let changed = found.changed().iter();
    changed
        .map(|run| json!([run.run_id(), run.before(), run.after()]))
        .collect()
}

#[tokio::test]
async fn a_changed_description_lists_the_runs_that_move_and_asks_only_for_the_decisions() {
    let (refund, refunds) = counting("refund", "ok");
    let traffic = Traffic::through(team(desk(
        billing("invoice").tool(refund.clone()),
        "crash login",
    )))
    .await;
    let stored = json!(traffic.store.runs(&Filter::new(), 9).await.unwrap());

    let changed = team(desk(billing("invoice login").tool(refund), "crash weather"));
    let (found, asked) = traffic.compare(changed).await;
    let expected = json!([
        ["weather", ["triage"], ["triage", "tech"]],
        ["login", ["triage", "tech"], ["triage", "billing"]]
    ]);
    assert_eq!(
        (moved(&found), found.run_count(), found.usage().calls()),
        (expected, 4, 4)
    );
    assert_eq!(asked, ["triage"; 4]);
    assert_has(
        found.to_string(),
        &[
            "2 of 4 runs",
            "was triage -> tech, now triage -> billing",
            "now: ",
            "invoice login",
            "+34 tokens, +$0.000102",
        ],
        &[],
    );

    assert_eq!(refunds.load(Ordering::SeqCst), 1);
    assert_eq!(
        json!(traffic.store.runs(&Filter::new(), 9).await.unwrap()),
        stored
    );
}

#[tokio::test]
async fn new_instructions_of_an_agent_that_decides_nothing_cost_no_call_and_show_in_the_input() {
    let traffic = Traffic::through(team(desk(billing("invoice"), "crash"))).await;
    let (found, asked) = traffic
        .compare(team(desk(
            billing("invoice").instructions("word ".repeat(200)),
            "crash",
        )))
        .await;

    assert_eq!((moved(&found), asked.len()), (json!([]), 0));
    let input = &json!(found)["input"];
    assert!(
        input["tokens_after"].as_u64() > input["tokens_before"].as_u64(),
        "{input}"
    );
}

#[tokio::test]
async fn a_condition_is_worked_out_anew_and_the_words_that_it_reads_are_asked_for_anew() {
    let agents = |says: &str, wanted: &str| {
        let edge = Edge::to("b").when_template(&format!("{{{{ a.output == '{wanted}' }}}}"));
        team([agent("a").instructions(says).then(edge), agent("b")])
    };
    let traffic = Traffic::through(agents("yes", "yes")).await;

    let (found, asked) = traffic.compare(agents("yes", "no")).await;
    assert_eq!((found.changed().len(), asked.len()), (4, 0));
    let (found, asked) = traffic.compare(agents("no", "yes")).await;
    assert_eq!((found.changed().len(), asked), (4, vec!["a".to_owned(); 4]));
    assert_has(
        found.to_string(),
        &["was a -> b, now a -> (no further)"],
        &[],
    );
}

#[tokio::test]
async fn a_new_guardrail_moves_only_the_runs_that_it_blocks() {
    let agents = || desk(billing("invoice"), "crash");
    let traffic = Traffic::through(team(agents())).await;
    let screen = Guardrail::agent("screen", |context| context.input() == "crash");
    let screened = Topology::builder()
        .agents(agents())
        .agent(agent("screen"))
        .input_guardrail(screen);

    let (found, asked) = traffic.compare(screened.build().unwrap()).await;
    assert_eq!(
        (moved(&found), asked),
        (
            json!([["crash", ["triage", "tech"], []]]),
            vec!["screen".to_owned(); 4]
        )
    );
    assert_eq!(json!(found)["changed"][0]["stop_after"], "guard");
}

#[tokio::test]
async fn a_run_that_would_need_a_tool_is_undecided_and_one_past_the_cap_is_not_compared() {
    let traffic = Traffic::through(team(desk(billing("invoice"), "crash"))).await;
    let (lookup, lookups) = counting("lookup", "ok");
    let mut agents = desk(billing("invoice"), "crash");
    agents[0] = agents[0].clone().tool(lookup);

    let (found, _) = traffic.compare(team(agents.clone())).await;
    assert_eq!(
        (
            found.changed().len(),
            found.undecided(),
            lookups.load(Ordering::SeqCst)
        ),
        (0, 4, 0)
    );

    let capped = Compare::new(&traffic.runtime(team(agents))).caps(Caps::new().calls(3));
    let found = capped.run(|_, _| ()).await.unwrap();
    assert_eq!(
        (found.usage().calls(), found.errors(), found.is_stopped()),
        (3, 1, true)
    );
}

#[tokio::test]
async fn stored_routes_are_cases_that_their_own_topology_gets_right() {
    let topology = team(desk(billing("invoice"), "crash login"));
    let traffic = Traffic::through(topology.clone()).await;
    let runtime = traffic.runtime(topology);
    for text in ["crash", "invoice"] {
        runtime.run(Request::new(text).session("s")).await.unwrap();
    }

    let lines = Cases::of_runs(&traffic.store, &Filter::new(), 99)
        .await
        .unwrap()
        .to_json_lines();
    assert_has(
        &lines,
        &[
            r#"{"input":"login","expect":"tech"}"#,
            r#"{"input":"weather","expect":null}"#,
        ],
        &[],
    );
    let cases = Cases::parse("cases.jsonl", &lines).unwrap();
    assert_eq!(cases.count(), 5);
    assert_eq!(
        Eval::new(&runtime)
            .run(cases, || ())
            .await
            .unwrap()
            .accuracy(),
        1.0
    );
}

#[tokio::test]
async fn a_run_whose_tool_is_gone_is_undecided() {
    let look = crate::support::doing("look", async |_, _| Ok("Seen."));
    let traffic = Traffic::through(team([agent("a").tool(look)])).await;
    let (found, asked) = traffic.compare(team([agent("a")])).await;
    assert_eq!((found.undecided(), asked.len()), (4, 0));
    assert_has(found.to_string(), &["`a` without `look`"], &[]);
}

#[tokio::test]
async fn a_new_history_limit_shows_in_the_input_and_an_agents_pool_is_not_drawn_on() {
    let desk = |limits| [agent("a").handoff("b").limits(limits), agent("b")];
    let traffic = Traffic::through(team(desk(handoff::Limits::new()))).await;
    let runtime = traffic.runtime(team(desk(handoff::Limits::new())));
    for text in ["word ".repeat(200), "weather".into()] {
        runtime.run(Request::new(text).session("s")).await.unwrap();
    }

    let empty = handoff::Pool::new("empty", Caps::new().calls(0));
    let limit = handoff::HistoryLimit::new(50).older(handoff::Older::Drop);
    let changed = Topology::builder()
        .agents(desk(handoff::Limits::new().pool(&empty)))
        .history(limit);
    let (found, asked) = traffic.compare(changed.build().unwrap()).await;

    assert_eq!((found.errors(), asked.len()), (0, 1), "{found}");
    assert_has(found.to_string(), &["over all runs: -1"], &[]);
}

//! Sequences, panels, loops, step graphs, expert chains and chat chains.

use std::time::Duration;

use handoff::model::{ModelError, ModelErrorKind};
use handoff::testing::{ScriptedModel, call, say, transfer};
use handoff::{
    Agent, ChatChain, Edge, Expert, Experts, Inherit, Limits, Loop, ModelConfig, OnError, OnMax,
    Orchestrator, Parallel, Phase, Request, Runtime, Sequential, Step, StopKind, Topology,
};
use serde_json::json;
use tokio::time::Instant;

use crate::support::{Mode, agent, ask, assert_has, counting, runtime, team, tool_names};

/// Each agent answers with its name in capitals, after a second.
fn named() -> ScriptedModel {
    ScriptedModel::new()
        .latency(Duration::from_secs(1))
        .otherwise(|request| Ok(say(request.agent().to_uppercase())))
}

fn agents<const N: usize>(names: [&str; N]) -> [Agent; N] {
    names.map(agent)
}

fn refusal(agents: impl IntoIterator<Item = Agent>) -> String {
    Topology::builder()
        .agents(agents)
        .build()
        .unwrap_err()
        .to_string()
}

#[tokio::test(start_paused = true)]
async fn a_composite_is_a_target_and_a_source_and_a_handoff_inside_it_stays_in_its_branch() {
    let model = named()
        .on("front", [transfer("steps")])
        .on("one", [transfer("stand_in")])
        .on("steps", [transfer("after")]);
    let steps = agent("steps")
        .runs(Sequential::new([
            agent("one").handoff("stand_in"),
            agent("two"),
        ]))
        .handoff("after");
    let report = Mode::Streamed
        .ask(
            [
                agent("front").handoff("steps"),
                steps,
                agent("stand_in"),
                agent("after"),
            ],
            &model,
            Limits::new().depth(2),
        )
        .await
        .unwrap();
    assert_eq!(
        report.path().to_string(),
        "front -> steps -> one -> stand_in -> two -> after"
    );
    assert_eq!(
        report
            .handoffs()
            .iter()
            .map(|handoff| handoff.depth())
            .collect::<Vec<_>>(),
        [1, 2, 2]
    );
    assert_has(
        model.requests_of("two")[0].text(),
        &["REQUEST", "STAND_IN"],
        &[],
    );
    assert_has(
        model.requests_of("after")[0].text(),
        &["TWO"],
        &["STAND_IN"],
    );
    assert_eq!(
        (report.output_of("one"), report.turn().active_agent()),
        (Some("STAND_IN"), Some("after"))
    );

    let declines = ask(
        [
            agent("steps")
                .runs(Sequential::new([agent("one")]))
                .handoff("after"),
            agent("after"),
        ],
        &named(),
    )
    .await
    .unwrap();
    assert_eq!(
        (declines.output(), declines.turn().active_agent()),
        ("ONE", None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_panel_runs_at_once_up_to_its_concurrency_and_answers_in_declared_order() {
    for (panel, seconds) in [
        (Parallel::new(agents(["z", "a", "m"])), 1),
        (Parallel::new(agents(["z", "a", "m"])).concurrency(2), 2),
    ] {
        let (model, started) = (named(), Instant::now());
        let report = ask([agent("panel").runs(panel)], &model).await.unwrap();
        assert_eq!(
            (
                report.output_as::<serde_json::Value>().unwrap().to_string(),
                started.elapsed().as_secs()
            ),
            (r#"{"z":"Z","a":"A","m":"M"}"#.into(), seconds)
        );
        assert!(
            model
                .requests()
                .iter()
                .all(|request| request.text() == "REQUEST")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_cancels_the_rest_or_is_carried_past_and_finished_work_is_kept_both_ways() {
    let run = async |on_error, limits| {
        let model = named()
            .on("bad", [call("look", json!({}))])
            .fail("bad", ModelError::new(ModelErrorKind::Rejected, "no"));
        let slow = agent("slow").runs(Sequential::new(agents(["s1", "s2", "s3"])));
        let panel = Parallel::new([
            agent("quick"),
            agent("bad").tool(counting("look", "seen").0),
            slow,
        ])
        .on_error(on_error);
        Mode::Streamed
            .ask([agent("panel").runs(panel)], &model, limits)
            .await
    };
    let error = run(OnError::Fail, Limits::new()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.stop().agent()),
        (StopKind::Provider, Some("bad"))
    );
    assert_eq!(
        ["quick", "s1", "s3"].map(|name| error.report().output_of(name)),
        [Some("QUICK"), Some("S1"), None]
    );

    let report = run(OnError::Continue, Limits::new()).await.unwrap();
    assert_eq!(
        report.output_as::<serde_json::Value>().unwrap(),
        json!({"quick": "QUICK", "bad": null, "slow": "S3"})
    );
    assert_eq!(
        (report.degraded(), report.errors()[0].agent()),
        (&[StopKind::Provider][..], Some("bad"))
    );
    assert_eq!(
        run(OnError::Continue, Limits::new().calls(5))
            .await
            .unwrap_err()
            .kind(),
        StopKind::Calls
    );

    let hopeless =
        agent("panel").runs(Parallel::new(agents(["a", "b"])).on_error(OnError::Continue));
    assert_eq!(
        ask([hopeless], &ScriptedModel::new())
            .await
            .unwrap_err()
            .kind(),
        StopKind::Provider
    );
}

#[tokio::test(start_paused = true)]
async fn a_loop_ends_on_until_on_exit_loop_or_at_its_cap() {
    let run = async |configure: fn(Loop) -> Loop, model: ScriptedModel| {
        ask(
            [agent("loop").runs(configure(Loop::new(agents(["a", "b"])).max_iterations(3)))],
            &model,
        )
        .await
    };
    assert_eq!(
        run(
            |body| body.until(|context| context.iteration() == 2),
            named()
        )
        .await
        .unwrap()
        .usage()
        .calls(),
        4
    );
    let plain = run(|body| body, named()).await.unwrap();
    assert_eq!(
        (
            plain.usage().calls(),
            plain.degraded(),
            plain.handoffs().len()
        ),
        (6, &[][..], 0)
    );

    let error = run(|body| body.until_template("{{ ' No ' }}"), named())
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.report().output_of("b")),
        (StopKind::Iterations, Some("B"))
    );
    assert_eq!(
        run(
            |body| body.until(|_| false).on_max(OnMax::Continue),
            named()
        )
        .await
        .unwrap()
        .degraded(),
        [StopKind::Iterations]
    );

    let exit = || call("exit_loop", json!({}));
    let silent = run(
        |body| body.until(|_| false),
        named().on("b", [say("again"), exit()]),
    )
    .await
    .unwrap();
    assert_eq!((silent.output(), silent.usage().calls()), ("A", 4));
    let at_once = run(|body| body, named().on("a", [exit()])).await.unwrap();
    assert_eq!(
        (at_once.output(), at_once.path().to_string()),
        ("A", "loop -> a".into())
    );
}

#[tokio::test(start_paused = true)]
async fn repeats_and_the_tool_guard_start_afresh_in_each_pass_and_passes_raise_the_call_cap() {
    let (test, runs) = counting("test", "failed");
    let model = ScriptedModel::new().otherwise(|request| {
        Ok(if request.tool_required() {
            call("test", json!({}))
        } else {
            say("tried")
        })
    });
    ask(
        [agent("loop")
            .runs(Loop::new([agent("coder").tool(test).require_tool_call()]).max_iterations(90))],
        &model,
    )
    .await
    .unwrap();
    assert_eq!(runs.load(std::sync::atomic::Ordering::SeqCst), 90);
}

#[tokio::test(start_paused = true)]
async fn steps_are_ordered_by_what_they_name_and_independent_ones_run_at_once() {
    let steps = [
        Step::new("left-side", "worker").input_template("Left of {{ input }}"),
        Step::new("never", agent("skipped")).when_template("{{ right.output == 'no' }}"),
        Step::new("right", agent("other")),
        Step::new("join", "worker")
            .input_template("{{ outputs['left-side'] }}+{{ right.output }}+{{ never.output }}{# outputs['nobody'] #}"),
    ];
    let (model, started) = (named().on("other", [say("{{ 7 * 7 }}")]), Instant::now());
    let report = ask(
        [
            agent("graph").runs(Orchestrator::new(steps)),
            agent("worker"),
        ],
        &model,
    )
    .await
    .unwrap();
    assert_eq!(
        model
            .requests_of("worker")
            .iter()
            .map(|request| request.text())
            .collect::<Vec<_>>(),
        ["Left of REQUEST", "WORKER+{{ 7 * 7 }}+"]
    );
    assert_eq!(
        (
            started.elapsed().as_secs(),
            report.output_of("join"),
            report.output_of("never")
        ),
        (2, Some("WORKER"), None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_named_synthesizer_replaces_the_default_and_two_chains_do_not_clash() {
    let chain = |name: &str| {
        agent(name).runs(Experts::new([Expert::new(
            format!("{name}-expert"),
            "tax law",
        )]))
    };
    let last =
        agent("third").runs(Experts::new([Expert::new("x", "risk")]).synthesizer(agent("editor")));
    let model = named();
    let report = ask(
        [agent("all").runs(Sequential::new([chain("first"), chain("second"), last]))],
        &model,
    )
    .await
    .unwrap();
    assert_eq!(
        ["synthesizer", "second.synthesizer", "third"].map(|name| report.output_of(name)),
        [
            Some("SYNTHESIZER"),
            Some("SECOND.SYNTHESIZER"),
            Some("EDITOR")
        ]
    );
    assert_has(
        model.requests()[0].system(),
        &["first-expert", "tax law"],
        &[],
    );
}

#[tokio::test(start_paused = true)]
async fn a_phase_that_is_never_signed_off_stops_the_run_and_its_draft_is_no_artefact() {
    let chain = |first: Phase| {
        [
            agent("chain").runs(ChatChain::new([
                first.output("spec").max_turns(3),
                Phase::new("two", "boss", "clerk").done(|_| true),
            ])),
            agent("boss"),
            agent("clerk"),
        ]
    };
    let model = named().on("boss", [call("sign_off", json!({}))]);
    let error = ask(chain(Phase::new("one", "boss", "clerk")), &model)
        .await
        .unwrap_err();
    assert_eq!(
        (
            error.kind(),
            error.report().output_of("spec"),
            model.requests_of("clerk").len()
        ),
        (StopKind::Iterations, None, 3)
    );
    assert_eq!(
        model.requests_of("boss")[1..]
            .iter()
            .map(tool_names)
            .collect::<Vec<_>>(),
        [vec![], vec!["sign_off"], vec!["sign_off"]]
    );

    let model = named().on("clerk", [say("Which?"), say("FINAL draft")]);
    let report = ask(
        chain(Phase::new("one", "boss", "clerk").done_template("{{ 'FINAL' in clerk.output }}")),
        &model,
    )
    .await
    .unwrap();
    assert_eq!(
        (report.output_of("spec"), report.usage().calls()),
        (Some("FINAL draft"), 6)
    );
}

#[tokio::test(start_paused = true)]
async fn a_child_inherits_from_the_nearest_composite_that_declares_the_setting() {
    let heir = |name| {
        agent(name)
            .inherits(Inherit::Model)
            .inherits(Inherit::Tools)
    };
    let inner = agent("inner").model("fast").runs(Sequential::new([
        heir("near"),
        heir("own").model("default"),
        agent("none"),
    ]));
    let outer = agent("outer")
        .model("slow")
        .tool(counting("look", "").0)
        .runs(Sequential::new([inner, heir("far")]));
    let [default, fast, slow] = [(); 3].map(|()| named());
    Runtime::builder(team([outer]))
        .model(default.clone())
        .alias("fast", fast.clone())
        .alias("slow", slow.clone())
        .build()
        .unwrap()
        .run("go")
        .await
        .unwrap();
    let seen = |model: ScriptedModel| {
        Vec::from_iter(
            model
                .requests()
                .iter()
                .map(|request| format!("{} {:?}", request.agent(), tool_names(request))),
        )
    };
    assert_eq!(
        [seen(default), seen(fast), seen(slow)].concat(),
        [
            r#"own ["look"]"#,
            "none []",
            r#"near ["look"]"#,
            r#"far ["look"]"#
        ]
    );
}

#[test]
fn composites_that_cannot_work_are_refused_when_built() {
    let steps =
        |steps: Vec<Step>| refusal([agent("graph").runs(Orchestrator::new(steps)), agent("a")]);
    let reads =
        |name, other: &str| Step::new(name, "a").input_template(&format!("{{{{ {other} }}}}"));
    assert_has(
        steps(vec![reads("x", "y.output"), reads("y", "outputs['x']")]),
        &["wait for each other: x -> y -> x"],
        &[],
    );
    assert_has(
        steps(vec![
            reads("first", "input"),
            reads("y", "frist.output"),
            reads("z", "first.outptu"),
        ]),
        &["did you mean `first`?", "write `first.output`"],
        &[],
    );
    assert_has(
        steps(vec![
            reads("data-set", "input"),
            reads("y", "data-set.output"),
            reads("z", "1 +"),
        ]),
        &[r#"outputs["data-set"]"#, "does not compile"],
        &[],
    );

    let chain = |boss: Agent, second: Phase| {
        refusal([
            agent("chain").runs(ChatChain::new([
                Phase::new("one", boss, agent("clerk")),
                second,
            ])),
            agent("x"),
            agent("y"),
        ])
    };
    assert_has(
        chain(agent("boss").handoff("x"), Phase::new("two", "x", "y")),
        &["`boss` has an edge to `x`, who is outside its phase `one`"],
        &[],
    );
    assert_has(
        chain(
            agent("boss").then(Edge::to("two")),
            Phase::new("two", "x", "y"),
        ),
        &["skip ahead"],
        &[],
    );
    assert_has(
        chain(
            agent("boss"),
            Phase::new("two", "x", "x").input("two").max_turns(1),
        ),
        &[
            "no earlier phase produces",
            "both instructor and assistant",
            "cannot end within 1",
        ],
        &[],
    );

    assert_has(
        refusal([
            agent("a").runs(Sequential::new(["b"])),
            agent("b").runs(Parallel::new(["a"])),
        ]),
        &["contains itself"],
        &[],
    );
    assert_has(
        refusal([agent("a").inherits(Inherit::Model)]),
        &["no composite around it"],
        &[],
    );
    let nested = |levels| {
        (0..levels).fold(agent("leaf"), |inner, level| {
            agent(&format!("level{level}")).runs(Sequential::new([inner]))
        })
    };
    assert_has(
        refusal([nested(65)]),
        &["65 deep, and the limit is 64"],
        &[],
    );
    team([nested(64)]);
}

#[tokio::test(start_paused = true)]
async fn a_template_has_bounded_work_and_output() {
    for greedy in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}{{ 'x' * 9999 }}{% endfor %}",
        "{% set text = 'x' * 99999 %}{% for a in range(99) %}{% set json = text | tojson %}{% endfor %}done",
    ] {
        let error = runtime(
            [agent("a").output_template(greedy)],
            ModelConfig::new(named()),
            Limits::new(),
        )
        .run(Request::new("go"))
        .await
        .unwrap_err();
        assert_eq!(error.kind(), StopKind::Topology);
        assert_has(error, &["a million steps"], &[]);
    }
}

fn step_graph(steps: impl IntoIterator<Item = Step>) -> Agent {
    agent("graph").runs(Orchestrator::new(steps))
}

#[tokio::test(start_paused = true)]
async fn a_step_waits_for_what_anything_in_it_reads_and_the_answer_is_the_step_that_nothing_builds_on()
 {
    let model = named();
    let reader = agent("reader").instructions_template("Use {{ x.output }}.");
    let steps = [
        Step::new("final", agent("last")).input_template("{{ second.output }} {{ y.output }}"),
        Step::new("second", reader),
        Step::new(
            "first",
            agent("panel").runs(Parallel::new(agents(["x", "y"]))),
        ),
    ];
    assert_eq!(
        ask([step_graph(steps)], &model).await.unwrap().output(),
        "LAST"
    );
    assert_eq!(model.requests_of("reader")[0].system(), "Use X.");
    assert_eq!(model.requests_of("last")[0].text(), "READER Y");
}

#[test]
fn a_step_may_not_take_a_name_that_means_something_else() {
    let steps = [
        Step::new("review", agent("w")),
        Step::new("output", agent("review")),
    ];
    assert_has(
        refusal([step_graph(steps)]),
        &[
            "an agent that it does not run",
            "a name that every template has",
        ],
        &[],
    );
}

#[tokio::test(start_paused = true)]
async fn a_step_that_is_skipped_in_a_later_pass_has_no_output() {
    let model = named();
    let steps = [
        Step::new("once", agent("a")).when_template("{{ iteration == 1 }}"),
        Step::new("always", agent("b")).input_template("[{{ once.output }}]"),
    ];
    ask(
        [agent("twice").runs(Loop::new([step_graph(steps)]).max_iterations(2))],
        &model,
    )
    .await
    .unwrap();
    assert_eq!(
        model
            .requests_of("b")
            .iter()
            .map(|request| request.text())
            .collect::<Vec<_>>(),
        ["[A]", "[]"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_template_that_comes_out_empty_is_no_answer_and_no_request() {
    let silent = [
        agent("a").output_template("{{ b.output }}").handoff("b"),
        agent("b"),
    ];
    assert_has(
        ask(silent, &named()).await.unwrap_err(),
        &["`output` of `a` came out empty"],
        &[],
    );
    let (model, blank) = (
        named(),
        Step::new("s", agent("a")).input_template("{{ '' }}"),
    );
    assert_has(
        ask([step_graph([blank])], &model).await.unwrap_err(),
        &["`input` of step `s`"],
        &[],
    );
    assert!(model.requests().is_empty());
}

#[test]
fn a_template_cannot_nest_without_end() {
    for template in [
        format!("{{{{ 1{} }}}}", "+1".repeat(20_000)),
        "{% set n = namespace(x=[]) %}".into(),
    ] {
        assert_has(
            refusal([agent("a").output_template(&template)]),
            &["`output` template of `a`"],
            &[],
        );
    }
    for longest in [
        format!("{{{{ {}1 }}}}", "not ".repeat(190)),
        format!("{{{{ '{}' }}}}", "a + b ".repeat(500)),
    ] {
        team([agent("a").output_template(&longest)]);
    }
}

#[test]
fn the_two_of_a_phase_cannot_take_each_others_turn() {
    let chain = agent("chain").runs(ChatChain::new([Phase::new(
        "p",
        agent("boss"),
        agent("helper").handoff("boss"),
    )]));
    assert_has(
        refusal([chain]),
        &["`helper` has an edge to `boss`, who would take its turn"],
        &[],
    );
}

#[tokio::test(start_paused = true)]
async fn a_childs_own_cap_cancels_its_siblings_and_a_pool_that_covers_a_panel_does_not_slow_it() {
    let (model, endless) = (
        named(),
        agent("many").runs(Loop::new([agent("y")]).max_iterations(30)),
    );
    let panel = agent("panel").runs(Parallel::new([
        agent("x").limits(Limits::new().tokens(10)),
        endless,
    ]));
    assert_eq!(
        ask([panel], &model).await.unwrap_err().kind(),
        StopKind::Tokens
    );
    assert!(model.requests().len() <= 1);

    let (pool, started) = (
        handoff::Pool::new("team", handoff::Caps::new().calls(4)),
        Instant::now(),
    );
    let panel = agent("panel").runs(Parallel::new(agents(["a", "b", "c", "d"])));
    runtime([panel], named(), Limits::new().pool(&pool))
        .run("go")
        .await
        .unwrap();
    assert_eq!(started.elapsed().as_secs(), 1);
}

/// Each level's two panels both run both panels of the level below.
fn shared_panels(levels: usize) -> Result<Topology, handoff::SetupError> {
    let mut agents = vec![agent("top").runs(Parallel::new(["l0", "r0"]))];
    for level in 0..levels {
        let below = [format!("l{}", level + 1), format!("r{}", level + 1)];
        let panel = |side| {
            agent(&format!("{side}{level}")).runs(Parallel::new(below.iter().map(String::as_str)))
        };
        agents.extend([panel("l"), panel("r")]);
    }
    agents.extend(["l", "r"].map(|side| agent(&format!("{side}{levels}"))));
    Topology::builder().agents(agents).build()
}

#[tokio::test(start_paused = true)]
async fn panels_that_share_children_are_refused_or_keep_to_the_time_limit() {
    assert_has(
        shared_panels(35).unwrap_err(),
        &["would visit over 1,000,000"],
        &[],
    );

    let runtime = Runtime::builder(shared_panels(17).unwrap())
        .model(named())
        .limits(Limits::new().time(Duration::ZERO))
        .build()
        .unwrap();
    let error = runtime.run("Go.").await.unwrap_err();
    assert_eq!(
        (error.kind(), error.report().path().len()),
        (StopKind::Time, 1)
    );
}

//! What templates see, their filters, and the mistakes that are found before a run.

use std::time::Duration;

use handoff::{
    Action, Decision, Edge, Loop, Orchestrator, Request, Resume, Runtime, Step, StopKind,
    ToolOutput, Topology, TopologyBuilder,
};
use serde_json::{Value, json};

use crate::support::{
    agent, assert_has, assert_replays, counting, doing, go, naming, parroting, stored, team,
};

fn printing(template: &str) -> TopologyBuilder {
    Topology::builder().agent(
        agent("a")
            .runs(Action::new(counting("noop", "ok").0))
            .output_template(template),
    )
}

async fn printed(topology: TopologyBuilder, request: impl Into<Request>) -> Result<String, String> {
    let runtime = Runtime::builder(topology.build().unwrap()).build().unwrap();
    let ending = runtime.run(request).await;
    ending
        .map(|report| report.output().into())
        .map_err(|error| error.to_string())
}

#[tokio::test]
async fn the_owner_the_session_and_the_labels_are_there_unless_an_agent_has_the_name() {
    let template = "[{{ owner }}] [{{ session }}] {{ labels.user | default('nobody') }}";
    let (builder, _) = stored(printing(template).build().unwrap(), naming()).await;
    let report = builder
        .build()
        .unwrap()
        .run(go().owner("acme").session("s").label("user", "u1"))
        .await
        .unwrap();
    assert_eq!(report.output(), "[acme] [s] u1");
    assert_eq!(
        printed(printing(template), "go").await.unwrap(),
        "[] [] nobody"
    );

    let names = ["owner", "session", "labels", "now", "item", "index"];
    let last = agent("last").output_template("{{ [owner.output, session.output, labels.output, now.output, item.output, index.output] | join(' ') }}");
    let topology = Topology::linear(names.map(agent).into_iter().chain([last])).unwrap();
    let runtime = Runtime::builder(topology).model(naming()).build().unwrap();
    assert_eq!(
        runtime
            .run(Request::new("go").owner("acme"))
            .await
            .unwrap()
            .output(),
        names.join(" ")
    );
}

#[tokio::test]
async fn now_is_the_time_of_the_visit_and_a_resume_recalls_it() {
    let timed = |name| agent(name).instructions_template("{{ now }}");
    let model = naming();
    let (builder, store) = stored(
        team([timed("a").then(Edge::to("b").approval()), timed("b")]),
        model.clone(),
    )
    .await;
    let runtime = builder.clone().build().unwrap();
    runtime.run(go()).await.unwrap_err();
    tokio::time::sleep(Duration::from_millis(1100)).await;
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    let report = runtime.resume("r").await.unwrap();

    let times = Vec::from_iter(
        model
            .requests()
            .iter()
            .map(|request| request.system().to_owned()),
    );
    assert!(
        times.len() == 2
            && times[0] < times[1]
            && times[0].as_str() > "2025"
            && times[0].ends_with('Z'),
        "{times:?}"
    );
    assert_replays(&builder, &report).await;

    let late = printing("{{ input | strftime('%a %-d %b, %H:%M', 'Asia/Tokyo') }}");
    assert_eq!(
        printed(late, "2026-12-31T20:05:00Z").await.unwrap(),
        "Fri 1 Jan, 05:05"
    );
    let day = printing("{{ input | strftime('%A', 'America/Lima') }}");
    assert_eq!(printed(day, "2026-12-31").await.unwrap(), "Thursday");
    assert_has(
        printed(printing("{{ now | strftime('%F', 'Mars/Base') }}"), "go")
            .await
            .unwrap_err(),
        &["Mars/Base"],
        &[],
    );
}

#[tokio::test]
async fn fromjson_reads_text_fenced_or_not_and_passes_data() {
    for text in [
        r#"{"n": 2}"#,
        "```json\n{\"n\": 2}\n```",
        "\u{feff}{\"n\": 2}\r\n",
    ] {
        assert_eq!(
            printed(printing("{{ (input | fromjson | fromjson).n + 1 }}"), text)
                .await
                .unwrap(),
            "3"
        );
    }
    for (text, words) in [
        ("{n: 2}".into(), "not JSON"),
        ("[".repeat(100) + &"]".repeat(100), "64 levels"),
    ] {
        assert_has(
            printed(printing("{{ input | fromjson }}"), text)
                .await
                .unwrap_err(),
            &[words],
            &[],
        );
    }
}

#[tokio::test]
async fn fromcsv_reads_a_table_however_it_was_saved_or_names_the_cause() {
    let read = async |text: &str| {
        printed(
            printing("{{ input | fromcsv('name', 'size') | tojson }}"),
            text,
        )
        .await
    };
    for text in [
        "name,size\n\"A, B\",1\nC,\n",
        "\u{feff}Name ;SIZE;extra\r\nA, B; 1 ;x\r\n;;\r\n\r\nC;;y",
        "Leads, March\n\nsize\tname\n1\tA, B\n\tC",
        "sep=;\rname;size\rA, B;1\rC;\r",
        "```csv\nname;size\n---;---\nA, B;1\nC;\n```",
    ] {
        let rows: Value = read(text).await.unwrap().parse().unwrap();
        assert_eq!(
            rows,
            json!([{"name": "A, B", "size": "1"}, {"name": "C", "size": ""}]),
            "{text}"
        );
    }
    for (text, words) in [
        ("name,size\nA, B,1", "line 2 of the table has more cells"),
        (
            "name,size\nA,1\n\nAs of March",
            "line 4 of the table has no cell for `size`",
        ),
        (
            "name,size\nA,1\nTotal,1",
            "line 3 of the table looks like a total",
        ),
        (
            "name,size\n,(people)\nA,1",
            "line 2 of the table looks like the units",
        ),
        ("name,staff\nA,1", "header with `name`, `size`"),
        ("name,size\nA,1\n[cut: there is more from line 3]", "is cut"),
    ] {
        assert_has(read(text).await.unwrap_err(), &[words], &[]);
    }
}

#[tokio::test]
async fn a_failed_skill_is_false() {
    for until in [
        "{{ skill('tests') }}",
        "{{ skill('tests').ok }}",
        "{% if skill('tests') %}yes{% endif %}",
        "{{ iteration and skill('tests') }}",
        "{{ not not skill('tests') }}",
    ] {
        let tests = doing("tests", async |context, _| {
            Ok(ToolOutput::text("ran").failed(context.iteration() < 3))
        });
        let looped = agent("loop").runs(Loop::new([agent("coder")]).until_template(until));
        let topology = Topology::builder()
            .agent(looped)
            .skill(tests)
            .build()
            .unwrap();
        let report = Runtime::builder(topology)
            .model(naming())
            .build()
            .unwrap()
            .run("go")
            .await
            .unwrap();
        assert_eq!(report.usage().calls(), 3, "{until}");
    }
    let shown = printing("{{ skill('tests') }} {{ skill('tests') | tojson }}")
        .skill(counting("tests", "ran").0);
    let plain = printing(
        "{% set result = {'ok': true, 'output': 'ran'} %}{{ result }} {{ result | tojson }}",
    );
    assert_eq!(printed(shown, "go").await, printed(plain, "go").await);
}

#[test]
fn what_would_fail_after_a_paid_call_is_refused() {
    for (template, words) in [
        ("{{ input | shout }}", "no filter `shout`"),
        (
            "{% if iteration > 9 %}{{ {'a': {'b': 1}} | shout(1) }}{% endif %}",
            "no filter `shout`",
        ),
        ("{% filter shout %}a{% endfilter %}", "no filter `shout`"),
        ("{{ [1] | map('shout') }}", "no filter `shout`"),
        ("{{ input is not loud }}", "no test `loud`"),
        ("{{ [1] | selectattr('a', 'loud') }}", "no test `loud`"),
        ("{%- include 'other.md' %}", "`include`"),
        ("{% from 'other.md' import a %}", "`from`"),
        ("{% extends 'other.md' %}", "`extends`"),
        ("{{ input.strip() }}", "method `strip`"),
    ] {
        assert_has(printing(template).build().unwrap_err(), &[words], &[]);
    }
    for template in [
        "a | b is c.d() {# {{ a | shout }} #} {{ '| shout }}' }} {% raw %}{{ a | shout }}{% endraw %}",
        "{% for a in [1] | select('odd') | map('string') %}{{ loop.cycle(1, 2) }}{{ a is not none }}{{ vars.is }}{% endfor %}",
        "{{ [vars] | map(attribute='a') | selectattr('a', '==', 1) | list }}",
    ] {
        printing(template).build().unwrap();
    }
}

#[test]
fn plain_instructions_that_read_as_a_template_draw_a_warning() {
    let warnings = |text| format!("{:?}", team([agent("a").instructions(text)]).warnings());
    for text in [
        "The plan is {{ vars.plan }}.",
        "{% if state.x %}",
        "{{a.output}}",
    ] {
        assert_has(warnings(text), &["instructions_template"], &[]);
    }
    for text in [
        "Fill in {{first_name}}.",
        r#"Answer like {{"input": 1}} or {"a": {"b": 1}}"#,
        "{{",
    ] {
        assert_eq!(warnings(text), "[]");
    }
}

#[tokio::test]
async fn a_variable_has_its_default_and_a_missing_one_is_named() {
    let topology = || {
        printing("{{ vars.plan }} {{ vars.region }}")
            .var("plan", "free")
            .var("region", Value::Null)
    };
    assert_eq!(
        printed(topology(), go().var("region", "eu")).await.unwrap(),
        "free eu"
    );
    assert_eq!(
        printed(topology(), go().var("region", "eu").var("plan", "pro"))
            .await
            .unwrap(),
        "pro eu"
    );
    assert_has(
        printed(topology(), go()).await.unwrap_err(),
        &["`vars.region` is undefined"],
        &[],
    );
    let misspelt = printing("{{ vars.plna }}")
        .var("plan", "free")
        .build()
        .unwrap();
    assert_has(&misspelt.warnings()[0], &["did you mean `plan`?"], &[]);
}

#[tokio::test]
async fn a_resume_sets_variables_for_good_unless_that_changes_the_past() {
    let a = agent("a")
        .instructions_template("{{ vars.plan }}")
        .then("b");
    let b = agent("b")
        .instructions_template("{{ vars.region }}")
        .then(Edge::to("c").approval());
    let model = naming();
    let (builder, store) = stored(
        team([a, b, agent("c").instructions_template("{{ vars.region }}")]),
        model.clone(),
    )
    .await;
    let runtime = builder.clone().build().unwrap();
    let request = || go().var("plan", "free");
    assert_eq!(
        runtime.run(request()).await.unwrap_err().kind(),
        StopKind::Topology
    );

    assert_eq!(
        runtime
            .resume(Resume::new("r").var("plan", "pro"))
            .await
            .unwrap_err()
            .kind(),
        StopKind::Diverged
    );
    assert_eq!(
        runtime
            .resume(Resume::new("r").var("region", "eu"))
            .await
            .unwrap_err()
            .kind(),
        StopKind::Approval
    );
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    let report = runtime.run(request()).await.unwrap();
    assert_eq!(
        Vec::from_iter(
            model
                .requests()
                .iter()
                .map(|request| request.system().to_owned())
        ),
        ["free", "eu", "eu"]
    );
    assert_replays(&builder, &report).await;
}

#[tokio::test]
async fn a_name_counts_where_it_is_sliced_or_assigned_to_itself() {
    for input in [
        "{{ slow.output[:4] }}",
        "{{ (slow.output | list)[::1] | join }}",
        "{{ {'a': [slow.output[0:][none:9]]}.a[0] }}",
        "{%- set slow = slow.output -%} {{ slow }}",
        "{% set a, b = outputs['slow'][:], 1 %}{{ a }}",
    ] {
        let steps = [
            Step::new("reader", agent("one")).input_template(input),
            Step::new("slow", "one").input_template("SLOW"),
        ];
        let runtime = Runtime::builder(team([agent("plan").runs(Orchestrator::new(steps))]))
            .model(parroting());
        assert_eq!(
            runtime
                .build()
                .unwrap()
                .run("go")
                .await
                .unwrap()
                .output_of("reader"),
            Some("SLOW"),
            "{input}"
        );
    }
    assert!(
        printed(printing("{{ now[:4] }}"), "go")
            .await
            .unwrap()
            .as_str()
            >= "2025"
    );
    assert_has(
        &printing("{{ nobody[1:] }}").build().unwrap().warnings()[0],
        &["`nobody`"],
        &[],
    );
}

#[tokio::test]
async fn a_variable_has_the_type_of_its_default() {
    let topology = || {
        printing("{{ [vars.most, vars.code] | tojson }}")
            .var("most", 5)
            .var("code", "a")
    };
    assert_eq!(
        printed(topology(), go().var("most", "7").var("code", 7))
            .await
            .unwrap(),
        r#"[7, "7"]"#
    );
    assert_has(
        printed(topology(), go().var("most", "many"))
            .await
            .unwrap_err(),
        &["the variable `most`"],
        &[],
    );
}

//! The binary with a real Jaeger and with the real in-process models.

use serde_json::Value;

use crate::collector::tree;
use crate::scene::{Scene, until};

const HYBRID: &str = "
agents:
  router: {instructions: call transfer_to_research, handoffs: [research, writer]}
  research: {description: Finds facts., instructions: say 960 then 1200., then: analyst}
  analyst:
    instructions: call transfer_to_mathematician ; call transfer_to_writer
    handoffs: [{to: mathematician, returns: true}, visualizer, writer]
  mathematician:
    description: Works out figures.
    instructions: 'call calculator {\"expression\": \"1200 / 960\"} ; echo'
    tools: [calculator]
  visualizer: {description: Draws.}
  writer: {description: Writes., instructions: say It grew by a quarter.}
";

#[tokio::test]
#[ignore = "components: needs Jaeger"]
async fn a_hybrids_tree_is_read_back_from_jaeger_and_found_by_its_path() {
    let [jaeger, otlp] = ["JAEGER", "OTLP"].map(|name| {
        std::env::var(format!("HANDOFF_TEST_{name}_URL")).expect("run this through .ci/components")
    });
    let scene = Scene::new(HYBRID)
        .await
        .with("OTEL_EXPORTER_OTLP_ENDPOINT", &otlp);
    let report = scene
        .run(&["run", "team.yaml", "How fast did it grow?", "--json"])
        .await
        .exits(0)
        .json();

    let tags = r#"{"handoff.path":"router>research>analyst>mathematician>writer"}"#;
    let mut spans = until(async || {
        let search = reqwest::Client::new().get(format!("{jaeger}/api/traces"));
        let found = search
            .query(&[("service", "team"), ("tags", tags)])
            .send()
            .await
            .unwrap();
        let found: Value = found.json().await.unwrap();
        let trace = found["data"]
            .as_array()?
            .iter()
            .find(|trace| trace["traceID"] == report["trace_id"])?;
        trace["spans"]
            .as_array()
            .filter(|spans| spans.len() >= 21)
            .cloned()
    })
    .await;
    spans.sort_by_key(|span| span["startTime"].as_u64());
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let link = |span: &Value| {
        (
            text(&span["spanID"]),
            text(&span["references"][0]["spanID"]),
            text(&span["operationName"]),
        )
    };
    insta::assert_snapshot!(tree(&spans.iter().map(link).collect::<Vec<_>>(), ""));
}

#[cfg(feature = "local")]
mod local {
    use serde_json::json;

    use crate::scene::{Ended, Scene};
    use crate::text::assert_has;

    const MODEL: &str = "local:HuggingFaceTB/SmolLM2-360M-Instruct";

    /// With the shell's variables, for the model cache and the way to the hub.
    async fn run(file: &str, arguments: &[&str]) -> Ended {
        let scene = std::env::vars().fold(Scene::new("").await, |scene, (name, value)| {
            scene.with(&name, &value)
        });
        scene.write("team.yaml", file);
        // That `HOME` is the user's, and so is the default store under it.
        scene
            .run(
                &[
                    &["run", "team.yaml", "--json", "--store", "runs.db"],
                    arguments,
                ]
                .concat(),
            )
            .await
    }

    #[tokio::test]
    #[ignore = "components: downloads models"]
    async fn the_first_example_routes_by_embedding_and_a_real_model_answers() {
        for (request, desk) in [
            ("I was charged twice", "billing"),
            ("The app crashes when I log in", "tech"),
            ("How much is the yearly plan?", "sales"),
            ("What is the weather like in Paris?", "general"),
        ] {
            let report = run(
                include_str!("../../../../examples/support.yaml"),
                &[request],
            )
            .await
            .exits(0)
            .json();
            println!("{}", report["output"]);
            assert_eq!(
                (&report["path"], &report["usage"]["cost_usd"]),
                (&json!(["triage", desk]), &json!("0"))
            );
            assert!(report["output"].as_str().unwrap().split(' ').count() > 4);
        }
    }

    #[tokio::test]
    #[ignore = "components: needs the `local` feature"]
    async fn an_agent_that_needs_tools_is_refused_on_the_local_model() {
        let ended = run(
            include_str!("../../../../examples/star.yaml"),
            &["2 + 2", "--model", MODEL],
        )
        .await
        .exits(2);
        assert_has(
            ended.stderr,
            &["`mathematician` needs tool calls", "cannot call tools"],
            &[],
        );
    }

    #[tokio::test]
    #[ignore = "components: downloads models"]
    async fn the_expert_chain_runs_on_the_local_model() {
        let clause = "Review this clause: the supplier guarantees 100% uptime.";
        let file = include_str!("../../../../examples/experts.yaml");
        let report = run(file, &[clause, "--model", MODEL]).await.exits(0).json();
        println!("{:#}", report["outputs"]);
        assert_eq!(
            report["path"],
            json!([
                "contract_review",
                "counsel",
                "engineer",
                "underwriter",
                "synthesizer"
            ])
        );
        assert_eq!(
            (&report["output"], &report["usage"]["calls"]),
            (&report["outputs"]["synthesizer"], &json!(4))
        );
    }

    #[tokio::test]
    #[ignore = "components: downloads models"]
    async fn a_short_chat_chain_runs_on_the_local_model() {
        let file = include_str!("../../../../examples/short_chain.yaml");
        let report = run(file, &["A Python function that doubles a number."])
            .await
            .exits(0)
            .json();
        println!("{:#}", report["outputs"]);
        assert_eq!(report["output"], report["outputs"]["code"]);
        assert_has(&report["output"], &["def "], &[]);
    }
}

#[tokio::test]
#[ignore = "components: needs bubblewrap and Python"]
async fn the_files_that_code_makes_are_saved_and_listed() {
    let code =
        r#"call code_interpreter {\"code\": \"open('a.txt', 'w').write('made')\"} ; say Done."#;
    let scene = Scene::new(&format!(
        "agents:\n  coder: {{tools: [code_interpreter], instructions: \"{code}\"}}"
    ))
    .await;
    let report = scene
        .run(&["run", "team.yaml", "Go", "--json", "--run-id", "../r1"])
        .await
        .exits(0)
        .json();
    assert_eq!(report["artefacts"][0]["path"], "artefacts/___r1/a.txt");
    assert_eq!(
        std::fs::read_to_string(scene.path("artefacts/___r1/a.txt")).unwrap(),
        "made"
    );

    let bare = scene
        .with("PATH", "/nowhere")
        .run(&["run", "team.yaml", "Go"])
        .await
        .exits(2);
    crate::text::assert_has(bare.stderr, &["`code_interpreter`", "install"], &[]);
}

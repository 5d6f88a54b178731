use std::time::Duration;

use handoff::testing::{ScriptedModel, call, say};
use handoff::tools::CodeInterpreter;
use handoff::{Context, Orchestrator, Runtime, Step, Tool, ToolConfig, ToolOutput, ToolSpec};
use serde_json::{Value, json};

use super::{assert_fails, drive, once};
use crate::support::mock::{self, Mock};
use crate::support::{agent, ask, assert_has, last_results, team};

fn code(code: &str) -> (&'static str, Value) {
    ("code_interpreter", json!({"code": code}))
}

#[test]
fn with_no_sandbox_the_runtime_is_refused_and_says_what_to_do() {
    let tool = CodeInterpreter::new().python("no-such-python").build();
    let built = Runtime::builder(team([agent("a").tool(tool)]))
        .model(ScriptedModel::new())
        .build();
    assert_has(
        built.unwrap_err(),
        &["cannot run no-such-python", "install Python"],
        &[],
    );
}

/// Makes the artefact that it is told to, and lists those that it was given.
struct Maker;

impl Tool for Maker {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("make", "", json!({}))
    }

    async fn call(
        &self,
        context: Context,
        arguments: Value,
    ) -> Result<ToolOutput, handoff::BoxError> {
        let given: Vec<_> = context
            .artefacts()
            .iter()
            .map(|file| file.name().to_owned())
            .collect();
        Ok(ToolOutput::text(format!("{given:?}"))
            .with_artefact(arguments["name"].as_str().unwrap(), "bytes"))
    }
}

#[tokio::test]
async fn artefacts_reach_later_steps_and_no_step_beside_them_and_their_names_are_safe() {
    let step = |name: &str| {
        Step::new(
            &format!("{name}_step"),
            agent(name).tool(ToolConfig::new(Maker)),
        )
    };
    let steps = [
        step("a"),
        step("b").after("a_step"),
        step("c").after("b_step"),
        step("d"),
    ];
    let made = [
        ("a", "../../a.csv"),
        ("b", "/b/./b.png"),
        ("c", "c"),
        ("d", "C:\\d\n"),
    ];
    let model = made
        .iter()
        .fold(ScriptedModel::new(), |model, (agent, name)| {
            model.on(agent, [call("make", json!({"name": name})), say("ok")])
        });
    let report = ask([agent("graph").runs(Orchestrator::new(steps))], &model)
        .await
        .unwrap();
    assert_eq!(
        last_results(&model.requests_of("c")[1]),
        ["[\"a.csv\", \"b/b.png\"]\n[saved c, 5 bytes]"]
    );
    assert_has(&last_results(&model.requests_of("d")[1])[0], &["[]"], &[]);
    let names: Vec<_> = report
        .artefacts()
        .iter()
        .map(|file| (file.name(), file.bytes().len()))
        .collect();
    assert_eq!(
        names,
        [("a.csv", 5), ("b/b.png", 5), ("c", 5), ("C_/d_", 5)]
    );
}

#[tokio::test]
#[ignore = "components: needs bubblewrap and Python"]
async fn components_the_folder_lasts_for_the_run_and_no_other_run_sees_it() {
    let tool = CodeInterpreter::new().build();
    let calls = [
        code(
            "import os\nos.mkdir('out')\nopen('out/a.txt', 'w').write('é')\nopen('gone', 'w').write('x')\n6 * 7",
        ),
        code(
            "import os\nos.remove('gone')\nos.symlink('/usr/bin/env', 'link')\nprint(open('out/a.txt').read())\n1 / 0",
        ),
    ];
    let (report, results) = drive([tool.clone()], &calls).await;
    assert_eq!(
        results[0],
        (
            "42\n[saved gone, 1 bytes]\n[saved out/a.txt, 2 bytes]".into(),
            false
        )
    );
    assert_fails(&results[1], "ZeroDivisionError");
    assert!(results[1].0.starts_with('é'));
    assert_eq!(
        report
            .artefacts()
            .iter()
            .map(|file| file.name())
            .collect::<Vec<_>>(),
        ["out/a.txt"]
    );
    assert_eq!(once(&tool, code("import os\nos.listdir()").1).await.0, "[]");
}

#[tokio::test]
#[ignore = "components: needs bubblewrap and Python"]
async fn components_code_has_no_network_no_files_of_ours_and_bounded_time_memory_and_output() {
    let (server, outside) = (
        Mock::start(|_, _| mock::json(200, json!(1))).await,
        tempfile::NamedTempFile::new().unwrap(),
    );
    let tool = CodeInterpreter::new().memory_mib(256).build();
    for (program, fault) in [
        (
            format!(
                "import urllib.request as web\nweb.urlopen('{}')",
                server.url
            ),
            "refused",
        ),
        (format!("open({:?})", outside.path()), "FileNotFoundError"),
        (
            format!(
                "open({:?})",
                concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")
            ),
            "FileNotFoundError",
        ),
        ("open('/made', 'w')".into(), "Read-only"),
        ("import os\nos.environ['CARGO_PKG_NAME']".into(), "KeyError"),
        ("bytearray(400 << 20)".into(), "MemoryError"),
        (
            "open('/tmp/big', 'wb').write(bytes(40 << 20))".into(),
            "No space left",
        ),
    ] {
        assert_fails(&once(&tool, code(&program).1).await, fault);
    }
    assert!(server.received().is_empty());
    let hurried = CodeInterpreter::new()
        .timeout(Duration::from_secs(3))
        .build();
    let flood = once(&hurried, code("while True: print('y' * 9999)").1).await;
    assert_fails(&flood, "timed out after 3s");
    assert!(flood.0.len() < 70_000);
}

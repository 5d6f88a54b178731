use std::time::Duration;

use handoff::config::TopologyFile;
use handoff::testing::{ScriptedModel, say};
use handoff::tools::Shell;
use handoff::{Loop, Runtime, StopKind, Topology};
use serde_json::json;

use super::{assert_ends, assert_fails, once};
use crate::support::{agent, always, assert_has};

fn sh(script: &str) -> Shell {
    Shell::new("run", ["sh", "-c", script])
}

#[tokio::test]
async fn arguments_become_whole_words_and_are_never_read_by_a_shell() {
    let tool = Shell::new(
        "show",
        [
            "printf",
            "<%s>",
            "{text}",
            "--count={count}",
            "{more}",
            "{}",
        ],
    )
    .argument("text", json!({"type": "string"}))
    .argument("count", json!({"type": "integer", "default": 3}))
    .argument("more", json!({"type": "array", "default": []}));
    let tool = tool.build().unwrap();
    let said = once(
        &tool,
        json!({"text": "a b; $(echo x) `echo y` {count}", "more": ["c d", "*"]}),
    )
    .await;
    assert_eq!(
        said,
        (
            "<a b; $(echo x) `echo y` {count}><--count=3><c d><*><{}>".into(),
            false
        )
    );
    assert_fails(
        &once(&tool, json!({"text": "--help"})).await,
        "may not start with `-`",
    );
    assert_fails(
        &once(&tool, json!({"text": "a", "count": "1; ls"})).await,
        "arguments are wrong",
    );
}

#[test]
fn an_argument_may_not_be_code_or_the_program_or_unused() {
    for words in [
        &["sh", "-c", "echo {x}"][..],
        &["/bin/bash", "-ec", "{x}"],
        &["env", "sh", "-c", "{{ x }}"],
        &["{x}"],
        &["cat", "{x}.txt"],
        &["ls"],
    ] {
        let built = Shell::new("run", words.iter().copied())
            .argument("x", json!({"type": "string"}))
            .build();
        assert_has(built.unwrap_err(), &["the command of `run`", "`x`"], &[]);
    }
    Shell::new("run", ["sh", "-c", "echo \"$1\"", "sh", "{x}"])
        .argument("x", json!({}))
        .build()
        .unwrap();
    assert_has(
        Shell::new("run", ["cargo test"]).build().unwrap_err(),
        &["as a list"],
        &[],
    );
}

#[tokio::test]
async fn the_environment_is_clean_and_a_key_that_was_given_is_not_repeated() {
    let tool = Shell::new("run", ["env"])
        .env("MODE", "fast")
        .env("SERVICE_TOKEN", "tok-0123456789")
        .build()
        .unwrap();
    let (text, _) = once(&tool, json!({})).await;
    let names: Vec<_> = text
        .lines()
        .map(|line| line.split('=').next().unwrap())
        .collect();
    assert_eq!(names, ["MODE", "PATH", "SERVICE_TOKEN"]);
    assert_has(text, &["MODE=fast", "SERVICE_TOKEN=[redacted]"], &[]);
}

#[tokio::test]
async fn a_failure_keeps_its_output_and_a_flood_keeps_its_two_ends() {
    assert_fails(
        &once(&sh("echo broken >&2; exit 3").build().unwrap(), json!({})).await,
        "broken\n[exit status: 3]",
    );
    assert_fails(
        &once(
            &Shell::new("run", ["no-such-program"]).build().unwrap(),
            json!({}),
        )
        .await,
        "cannot start",
    );
    let (text, _) = once(
        &sh("echo FIRST; yes | head -c 20000000; echo LAST")
            .build()
            .unwrap(),
        json!({}),
    )
    .await;
    assert!(
        text.len() < 70_000
            && text.starts_with("FIRST")
            && text.ends_with("LAST")
            && text.contains("[cut: ")
    );
}

#[tokio::test]
async fn a_timeout_or_an_exit_ends_the_whole_group() {
    let hangs = sh("sleep 600 & echo $!; wait")
        .timeout(Duration::from_secs(1))
        .build()
        .unwrap();
    let said = once(&hangs, json!({})).await;
    assert_fails(&said, "timed out after 1s");
    assert_ends(said.0.lines().next().unwrap()).await;
    assert_ends(
        &once(&sh("sleep 600 & echo $!").build().unwrap(), json!({}))
            .await
            .0,
    )
    .await;
}

#[tokio::test]
async fn a_loop_runs_until_its_skill_passes_and_a_template_reads_the_output() {
    let folder = tempfile::tempdir().unwrap();
    let third = sh("echo x >>count; wc -l <count; test $(wc -l <count) -ge 3")
        .cwd(folder.path())
        .build()
        .unwrap();
    let echo = Shell::new("echo", ["echo", "{text}"])
        .argument("text", json!({"type": "string"}))
        .build()
        .unwrap();
    let looping =
        agent("loop").runs(Loop::new([agent("a")]).until_template("{{ skill('run').ok }}"));
    let looping = looping.output_template("{{ skill('echo', text=a.output).output }}!");
    let topology = Topology::builder()
        .skill(third)
        .skill(echo)
        .agent(looping)
        .build()
        .unwrap();
    let model = ScriptedModel::new().on("a", [say("one"), say("two"), say("{{ skill('run') }}")]);
    let report = Runtime::builder(topology)
        .model(model)
        .build()
        .unwrap()
        .run("go")
        .await
        .unwrap();
    assert_eq!(report.output(), "{{ skill('run') }}!");
    assert_eq!(
        std::fs::read_to_string(folder.path().join("count")).unwrap(),
        "x\nx\nx\n"
    );
}

#[tokio::test]
async fn a_template_may_call_only_defined_skills_and_only_so_many() {
    let team = |template: &str| {
        Topology::builder()
            .skill(sh("true").build().unwrap())
            .agent(agent("a").output_template(template))
            .build()
    };
    assert_has(
        team("{{ skill('rum').ok }}").unwrap_err(),
        &["calls the skill `rum`", "`run`"],
        &[],
    );
    let greedy = team("{% for _ in range(99) %}{{ skill('run').ok }}{% endfor %}").unwrap();
    let error = Runtime::builder(greedy)
        .model(always(say("x")))
        .build()
        .unwrap()
        .run("go")
        .await
        .unwrap_err();
    assert_eq!(error.kind(), StopKind::Topology);
    assert_has(error, &["after 32 other calls"], &[]);
}

#[test]
fn a_files_skills_are_checked_at_their_lines() {
    let text = "models: {default: 'ollama:x'}\nskills:\n  a: {shell: [ls], write: true}\n  b: {file: ., web: [x.test]}\n  \
        c: {web: [x.test/docs]}\n  tests: {shell: [sh, -c, 'echo $${HOME}']}\nagents:\n  x: {skills: [test], tools: [web_serch]}\n";
    let error = TopologyFile::parse("team.yaml", text)
        .unwrap()
        .check(100)
        .unwrap_err();
    let lines: Vec<_> = error
        .diagnostics()
        .iter()
        .filter_map(|diagnostic| diagnostic.line())
        .collect();
    assert_eq!(lines, [3, 4, 5, 8, 8]);
    assert_has(
        error,
        &[
            "is for a `file` skill",
            "exactly one of",
            "no host",
            "`tests`",
            "`web_search`",
        ],
        &[],
    );
}

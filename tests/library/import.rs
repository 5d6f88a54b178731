//! Other tools' files, as topology files.

use handoff::config::{FileError, TopologyFile};
use handoff::model::Reply;
use handoff::testing::ScriptedModel;
use serde_json::{Value, json};

use crate::support::{assert_has, parroting};

const SMITHY: &str = include_str!("../imports/smithy.yaml");
const MISTRAL: &str = include_str!("../imports/mistral.json");

/// The file, which has passed its check.
fn imported(text: &str) -> Result<String, FileError> {
    let imported = TopologyFile::parse("theirs.yaml", text)?.import()?;
    let named = imported.warnings().len();
    assert!(
        imported
            .warnings()
            .iter()
            .all(|warning| warning.line().is_some())
    );
    let file = imported.into_inner();
    assert!(file.lines().filter(|line| line.starts_with("# - ")).count() >= named.min(100));
    TopologyFile::parse("ours.yaml", &file)
        .unwrap()
        .check(100)
        .unwrap();
    Ok(file)
}

fn smithy(pipeline: Value) -> String {
    json!({"version": "1", "project": {"name": "p", "instruction": "Root.", "models": {"openai": {"default": {"model": "gpt-4o-mini"}}}}, "pipeline": pipeline}).to_string()
}

fn child(name: &str) -> Value {
    json!({"name": name, "autonomous": {"instruction": name, "inherits": ["model"]}})
}

fn model() -> Value {
    json!({"provider": "openai", "name": "default"})
}

async fn answer(file: &str, model: ScriptedModel, request: &str) -> String {
    let file = TopologyFile::parse("ours.yaml", file)
        .unwrap()
        .alias("default", model);
    file.build()
        .await
        .unwrap()
        .into_inner()
        .run(request)
        .await
        .unwrap()
        .output()
        .into()
}

#[test]
fn an_agentsmithy_file_with_all_its_kinds() {
    insta::assert_snapshot!(imported(SMITHY).unwrap());
}

#[test]
fn mistral_agents_as_a_list_or_a_page() {
    let file = imported(MISTRAL).unwrap();
    assert_eq!(
        imported(&format!(r#"{{"object": "list", "data": {MISTRAL}}}"#))
            .unwrap()
            .lines()
            .last(),
        file.lines().last()
    );
    insta::assert_snapshot!(file);
}

#[test]
fn check_suggests_it_and_it_refuses_what_is_neither() {
    for text in [SMITHY, MISTRAL] {
        let error = TopologyFile::parse("theirs.yaml", text)
            .unwrap()
            .check(100)
            .unwrap_err();
        assert_eq!(error.diagnostics().len(), 1);
        assert_has(error, &["handoff import theirs.yaml"], &[]);
    }
    for text in ["agents: {a: {}}", "[]", "words"] {
        assert_has(imported(text).unwrap_err(), &["neither"], &[]);
    }
    assert_has(
        imported(&SMITHY.replace("provider: google", "provider: vertex")).unwrap_err(),
        &["not among", "theirs.yaml:45:"],
        &[],
    );
}

/// Each value in turn gets a sibling that nobody knows, and then is replaced by one of another type.
#[test]
fn nothing_is_dropped_silently_and_nothing_panics() {
    fn paths(value: &Value, at: String, found: &mut Vec<String>) {
        match value {
            Value::Object(keys) => keys
                .iter()
                .for_each(|(key, inner)| paths(inner, format!("{at}/{key}"), found)),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .for_each(|(key, inner)| paths(inner, format!("{at}/{key}"), found)),
            _ => {}
        }
        found.push(at);
    }
    let steps = json!([{"name": "s", "run": "{{ agent \"a\" }}"}]);
    let skills = json!({"shell": {"ls": {"command": ["ls", "{{ .p }}"], "args": [{"name": "p", "type": "string"}]}}, "file": {"workingDir": ".", "read": {"enabled": true}}});
    let agent = json!({"name": "a", "autonomous": {"instruction": "A.", "model": model(), "skills": skills}});
    let theirs = smithy(
        json!({"orchestrator": {"subagents": [agent], "steps": steps, "output": "{{ .s.output }}"}}),
    );
    for text in [&*theirs, MISTRAL] {
        let whole: Value = text.parse().unwrap();
        let mut all = Vec::new();
        paths(&whole, String::new(), &mut all);
        for path in all {
            let mut changed = whole.clone();
            if let Some(keys) = changed.pointer_mut(&path).unwrap().as_object_mut() {
                keys.insert("novelty".into(), "7".into());
                let told = imported(&changed.to_string()).unwrap_or_else(|error| error.to_string());
                assert!(
                    told.contains("novelty") || ["/2/metadata", "/0/tools/1"].contains(&&*path),
                    "{path}"
                );
            }
            *changed.pointer_mut(&path).unwrap() = json!([[1], {"a": "b"}]);
            let _ = imported(&changed.to_string());
        }
    }
}

#[tokio::test]
async fn a_go_template_means_what_it_meant() {
    for (template, expected) in [
        (
            "{{ .input }}|{{ .a.output | upper }}|{{ .a.input }}",
            r#"{"n": ["x", "y"]}|{"N": ["X", "Y"]}|"#,
        ),
        (
            r#"{{ range $i, $v := (fromJSON .input).n }}{{ $i }}={{ $v }}{{ . }};{{ end }}"#,
            "0=xx;1=yy;",
        ),
        (
            r#"{{ join "+" (split "," (replace "b" "B" "a,b")) }} {{ len (list 1 2) }} {{ index (dict "k" 5) "k" }}"#,
            "a+B 2 5",
        ),
        (
            r#"{{ if contains .input "z" }}Z{{ else if and (eq 1 2 1) (not false) }}one{{ else }}no{{ end }}"#,
            "one",
        ),
        (
            "a  {{- /* {{ gone }} */ -}}  b {% {# {{ `}}` }} {{ coalesce \" \" \"c\" }}",
            "ab {% {# }} c",
        ),
        (
            r#"{{ $n := index . "b-c" "output" }}{{ with (fromJSON .input) }}{{ printf "%d%% %v" (len .n) (gt (len $n) 0) | lower }}{{ end }}"#,
            "2% true",
        ),
        (
            r#"{{ eq 1 1 }} {{ print "is " (eq 1 2) }}"#,
            "true is false",
        ),
    ] {
        let file = imported(&smithy(json!({"parallel": {"model": model(), "subagents": [child("a"), child("b-c")], "output": template}}))).unwrap();
        assert_eq!(
            answer(&file, parroting(), r#"{"n": ["x", "y"]}"#).await,
            expected,
            "{file}"
        );
    }
    for template in [
        "{{ template \"x\" }}",
        "{{ .nobody.output }}",
        "{{ if .input }}",
        "{{ (((",
        "{{ printf \"%q\" .input }}",
        "{{ agent \"a\" }}",
    ] {
        let file = imported(&smithy(json!({"sequential": {"model": model(), "subagents": [child("a")], "output": template}}))).unwrap();
        assert_has(
            file,
            &["`pipeline.sequential.output` does not carry over"],
            &["output:"],
        );
    }
}

#[tokio::test]
async fn an_orchestrators_calls_become_steps_in_order_under_their_conditions() {
    let steps = json!([
        {"name": "a", "run": "{{ agent \"a\" }}"},
        {"name": "text", "run": "<{{ .a.output }}>"},
        {"name": "either", "run": "{{ if eq .input \"one\" }}{{ agent \"b\" .text.output }}{{ else }}{{ prompt (print \"P\" .text.output) }}{{ end }}"},
    ]);
    let pipeline = json!({"orchestrator": {"model": model(), "subagents": [child("a"), child("b")], "steps": steps, "output": "{{ .either.output }}!"}});
    let file = imported(&smithy(pipeline)).unwrap();
    for (request, expected) in [("one", "b(<a(one)>)!"), ("two", "Root.(P<a(two)>)!")] {
        let model = ScriptedModel::new().otherwise(|request| {
            Ok(Reply::new(format!(
                "{}({})",
                request.system(),
                request.text().trim()
            )))
        });
        assert_eq!(answer(&file, model.clone(), request).await, expected);
        assert_eq!(model.requests().len(), 2);
    }
}

#[tokio::test]
async fn any_text_arrives_as_it_was() {
    for text in [
        "no",
        "007",
        "a: b # c",
        " lead\n\n  two\ttabs \n",
        "${HOME} {{ x }} 'q' \"d\" \\",
        "é\u{2028}\u{85}\u{1b}[0m\r\n",
        "- x",
        "null",
        &"word ".repeat(60),
        "---\n...\n",
    ] {
        let file = imported(&json!([{"id": "1", "name": "a", "model": "mistral-small-latest", "instructions": text}]).to_string()).unwrap();
        let model = parroting();
        answer(&file, model.clone(), "go").await;
        assert_eq!(model.requests()[0].system(), text, "{file}");
    }
}

#[test]
fn old_forms_and_every_provider_are_taken() {
    let text = r#"
version: 1
project:
  name: old
  instruction: Root.
  models:
    ollama: {a: {model: qwen3}}
    anthropic: {b: {model: claude-sonnet-4-5}}
    bedrock: {c: {model: "anthropic.claude-sonnet-4-5-20250929-v1:0"}}
    vertex: {d: {model: gemini-2.5-flash}}
pipeline:
  autonomous:
    instruction: Ignored.
    model: {provider: ollama, name: a}
    skills: {web: {get: {enabled: true, urls: ["https://example.com/"]}}}
    subagents:
      b: {instruction: B., autonomous: {model: {provider: anthropic, name: b}}}
      c: {instruction: C., autonomous: {model: {provider: bedrock, name: c}}}
      d: {instruction: D., inherits: [skills], autonomous: {model: {provider: vertex, name: d}}}"#;
    assert_has(
        imported(text).unwrap(),
        &[
            "is a map",
            "belongs inside",
            "read as `web`",
            "AgentSmithy ignores it",
            "- example.com",
        ],
        &["Ignored."],
    );
}

#[tokio::test]
async fn a_call_behind_and_or_or_runs_only_if_it_is_needed_and_a_step_keeps_its_own_output() {
    let steps = json!([
        {"name": "a", "run": "{{ agent \"a\" \"first\" }}"},
        {"name": "again", "run": "{{ or .a.output (agent \"a\" \"never\") }}{{ and .a.output (agent \"a\" \"second\") }}"},
    ]);
    let pipeline = json!({"orchestrator": {"model": model(), "subagents": [child("a")], "steps": steps, "output": "{{ .a.output }} {{ .again.output }}"}});
    let model = parroting();
    assert_eq!(
        answer(&imported(&smithy(pipeline)).unwrap(), model.clone(), "go").await,
        "first firstsecond"
    );
    assert_eq!(model.requests().len(), 2);
}

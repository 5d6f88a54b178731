//! Maps, actions, requests, bindings and prompts as a file says them.

use handoff::config::TopologyFile;
use handoff::store::Store;
use handoff::testing::{ScriptedModel, call, say};
use handoff::{Decision, Report, Request, StopKind};
use serde_json::{Value, json};

use crate::support::mock::{self, Mock};
use crate::support::{assert_has, echoing, go, naming, report_of};

const MODELS: &str = "models: {default: 'mistral:mistral-large-latest'}\n";

async fn run(file: TopologyFile, model: &ScriptedModel, request: Request) -> Report {
    let runtime = file
        .alias("default", model.clone())
        .build()
        .await
        .unwrap()
        .into_inner();
    let ending = runtime.run(request).await;
    runtime.shut_down().await;
    report_of(&ending).clone()
}

#[test]
fn each_mistake_is_named_at_its_line() {
    for (text, words) in [
        (
            "agents:\n  a: {kind: map, over: '{{ input }}'}",
            "has no `agent`",
        ),
        (
            "agents:\n  a: {kind: map, over: '{{ input }}', agent: b}",
            "`b`",
        ),
        (
            "agents:\n  a: {over: '{{ input }}'}",
            "set its `kind` to map",
        ),
        ("agents:\n  a: {kind: action}", "has no `tool`"),
        (
            "agents:\n  a: {kind: action, tool: calculater}",
            "did you mean `calculator`?",
        ),
        (
            "agents:\n  a: {kind: action, tool: f}\nskills: {f: {file: .}}",
            "`f_read`, `f_list`",
        ),
        (
            "agents:\n  a: {kind: action, tool: m}\nmcp_servers: {m: {command: m}}",
            "`m.TOOL`",
        ),
        (
            "agents: {a: {kind: orchestrator, steps: [\n  {name: s, tool: calculator, args: {sum: 1}}]}}",
            "without `expression`",
        ),
        (
            "agents: {a: {kind: orchestrator, steps: [\n  {name: s}]}}",
            "either an `agent`",
        ),
        (
            "agents:\n  a: {instructions: A, instructions_file: Cargo.toml}",
            "has both",
        ),
        (
            "agents:\n  a: {instructions_file: nowhere.md}",
            "nowhere.md, is not a file",
        ),
        (
            "agents: {a: {}}\nskills: {s: {caller: true, args: {id: string}, bind: {di: 1}}}",
            "binds `di`",
        ),
        (
            "agents: {a: {}}\nskills: {s: {caller: true, args: {id: string}, bind: {id: '${HOME}'}}}",
            "not expanded in `bind`",
        ),
        (
            "agents: {a: {}}\nskills: {s: {http: {url: 'https://{id}/a'}, args: {id: string}}}",
            "host or port",
        ),
        (
            "agents: {a: {}}\nskills: {s: {http: {method: POST, url: 'https://a.test', body: '{\"id\": \"{id}\"}'}, args: {id: string}}}",
            "outer quotes",
        ),
        ("agents: {a: {}}\nvars: {plan: free}", "`default: ...`"),
    ] {
        let error = TopologyFile::parse("team.yaml", &format!("{MODELS}{text}"))
            .unwrap()
            .check(100)
            .unwrap_err();
        assert_has(error, &[words, "team.yaml:3:"], &[]);
    }
}

#[test]
fn a_request_whose_variables_are_unset_is_checked_all_the_same() {
    let text = "agents: {a: {skills: [s]}}\nskills: {s: {http: {url: '${NO_SUCH_API}/a/{id}', headers: {Key: '${NO_SUCH_KEY}'}}, args: {id: string}}}";
    let loaded = TopologyFile::parse("team.yaml", &format!("{MODELS}{text}"))
        .unwrap()
        .check(100)
        .unwrap();
    assert_eq!(loaded.warnings().len(), 2);
}

#[tokio::test]
async fn prompts_are_read_however_they_were_saved_and_a_run_keeps_their_text() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    let path = folder.path().join("team.yaml");
    write("team.yaml", b"agents:\n  a: {instructions_file: a.md, then: {to: b, approval: true}}\n  b:\n    instructions_template_file: b.md");
    write("a.md", "\u{feff}Café\r\nopen.\r\n".as_bytes());
    for (bytes, words) in [
        (&b"caf\xe9"[..], "not UTF-8"),
        (b" \n", "is empty"),
        (b"\n{{ input | shout }}", "no filter"),
    ] {
        write("b.md", bytes);
        assert_has(
            TopologyFile::read(&path).unwrap().topology().unwrap_err(),
            &[words, "team.yaml:4:"],
            &[],
        );
    }
    write(
        "b.md",
        &Vec::from_iter(
            "\u{feff}After {{ a.output }}."
                .encode_utf16()
                .flat_map(u16::to_le_bytes),
        ),
    );

    for (id, gone) in [("one", "b.md"), ("two", "team.yaml")] {
        let store = Store::in_memory().await.unwrap();
        let model = naming();
        let text = std::fs::read(folder.path().join(gone)).unwrap();
        run(
            TopologyFile::read(&path).unwrap().store(store.clone()),
            &model,
            go().run_id(id),
        )
        .await;
        std::fs::remove_file(folder.path().join(gone)).unwrap();

        store
            .decide(id, None, Decision::approve("ana"))
            .await
            .unwrap();
        let file = TopologyFile::of_run(&store.run(id, None).await.unwrap(), None).unwrap();
        assert_eq!(
            run(file.store(store), &model, go().run_id(id))
                .await
                .output(),
            "b"
        );
        assert_eq!(
            Vec::from_iter(
                model
                    .requests()
                    .iter()
                    .map(|request| request.system().to_owned())
            ),
            ["Café\nopen.", "After a."]
        );
        write(gone, &text);
    }
}

#[tokio::test]
async fn an_action_gets_all_of_a_long_file_and_only_the_stdout_of_a_command() {
    let folder = tempfile::tempdir().unwrap();
    let rows: String = (0..20_000)
        .map(|row| format!("{row};Row number {row}\n"))
        .collect();
    std::fs::write(folder.path().join("rows.csv"), format!("id;name\n{rows}")).unwrap();
    let text = "
skills: {f: {file: .}, dump: {shell: [sh, -c, 'echo warning >&2; cat rows.csv']}}
agents:
  both:
    kind: orchestrator
    steps: [{name: read, tool: f_read, args: {path: rows.csv}}, {name: dumped, tool: dump}]
    output: \"{{ read.output | fromcsv('id') | length }} {{ read.output | trim == dumped.output }}\"";
    let file = TopologyFile::parse(folder.path().join("team.yaml"), text).unwrap();
    assert_eq!(
        run(file, &naming(), go()).await.output().to_lowercase(),
        "20000 true"
    );
}

#[tokio::test]
async fn an_entry_binds_the_applications_own_tool_and_a_skill_may_only_set_the_state() {
    let text = "
state: {notes: []}
vars: {shop: {default: 7}}
skills:
  note: {description: Notes., args: {text: string}, set: {notes: \"{{ state.notes + ['${{ 1 }} ' ~ arguments.text] }}\"}}
agents:
  a: {skills: [note], tools: [{name: look, bind: {shop_id: '{{ vars.shop }}'}}]}";
    let (look, had) = echoing("look", json!({"shopId": {"type": "integer"}}));
    let model = ScriptedModel::new().on(
        "a",
        [
            call("look", json!({"shopId": 1})),
            call("note", json!({"text": "aisle"})),
            say("done"),
        ],
    );
    let report = run(
        TopologyFile::parse("team.yaml", text).unwrap().tool(look),
        &model,
        go(),
    )
    .await;
    assert_eq!(*had.lock(), [json!({"shopId": 7})]);
    assert_eq!(
        report.state::<Value>("notes").unwrap(),
        json!(["${{ 1 }} aisle"])
    );
}

#[tokio::test]
async fn no_typed_key_is_stored_and_an_approval_is_for_the_request_as_it_was() {
    let api = Mock::start(|_, _| mock::json(200, json!("ok"))).await;
    let text = |path: &str| {
        let request = format!(
            "{{method: POST, url: '{}/{path}?id={{id}}&v=2', query: {{api_key: typed-1}}, headers: {{X-Api-Key: typed-2, X-Own: typed-0123456789abcdefghij, Accept: text/plain}}, body: {{token: typed-3}}}}",
            api.url
        );
        format!(
            "skills: {{s: {{http: {request}, args: {{id: string}}, approval: true}}}}\nagents: {{a: {{kind: action, tool: s, args: {{id: '1'}}}}}}"
        )
    };
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path().join("runs.db").to_str().unwrap())
        .await
        .unwrap();
    let with_path = async |path| {
        run(
            TopologyFile::parse("team.yaml", &text(path))
                .unwrap()
                .store(store.clone()),
            &naming(),
            go(),
        )
        .await
    };

    with_path("pay").await;
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    assert_eq!(
        with_path("delete").await.stop().unwrap().kind(),
        StopKind::Diverged
    );
    assert_eq!(with_path("pay").await.output(), "\"ok\"");
    assert_eq!(api.received()[0].uri, "/pay?id=1&v=2&api_key=typed-1");

    store.close().await;
    let files = std::fs::read_dir(folder.path())
        .unwrap()
        .flat_map(|file| std::fs::read(file.unwrap().path()).unwrap());
    assert_has(
        String::from_utf8_lossy(&Vec::from_iter(files)),
        &["/pay?id={id}&v=2", "text/plain"],
        &["typed-"],
    );
}

#[test]
fn a_files_name_in_place_of_instructions_draws_a_warning() {
    let file =
        TopologyFile::parse("team.yaml", "agents: {a: {instructions: prompts/a.md}}").unwrap();
    assert_has(
        &file.topology().unwrap().warnings()[0],
        &["`instructions_file`"],
        &[],
    );
}

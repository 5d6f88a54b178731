//! The MCP project's own suite, against the front and against the client.

use serde_json::json;

use crate::scene::{Ended, Scene, client, component, first_line};

/// They need what the front does not offer: resources, prompts, completions, logging, results other than text,
/// another schema, or streams that can be resumed.
const NOT_APPLICABLE: [&str; 20] = [
    "logging-set-level",
    "tools-call-with-logging",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "json-schema-2020-12",
    "server-sse-polling",
    "resources-list",
    "prompts-list",
    "completion-complete",
    "resources-read-text",
    "resources-read-binary",
    "resources-templates-read",
    "resources-subscribe",
    "resources-unsubscribe",
    "prompts-get-simple",
    "prompts-get-with-args",
    "prompts-get-embedded-resource",
    "prompts-get-with-image",
];

fn suite() -> String {
    component("npm/node_modules/.bin/conformance")
}

/// An agent for each tool that a scenario calls. The two forms come from a server of the team's own.
fn team() -> String {
    let titled = |title: &str| json!([{"const": "value1", "title": title}, {"const": "value2", "title": "Second"}]);
    let defaults = json!({
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": true},
    });
    let enums = json!({
        "untitledSingle": {"type": "string", "enum": ["option1", "option2"]},
        "titledSingle": {"type": "string", "oneOf": titled("First")},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        "untitledMulti": {"type": "array", "items": {"type": "string", "enum": ["option1", "option2"]}},
        "titledMulti": {"type": "array", "items": {"anyOf": titled("First")}},
    });
    let asking =
        |fields| json!({"kind": "action", "tool": "forms.ask", "args": {"fields": fields}});
    let mut agents = json!({
        "test_simple_text": {"instructions": "say Text."},
        "test_reconnection": {"instructions": "say Text."},
        "test_error_handling": {"instructions": "status 400"},
        "test_tool_with_progress": {"instructions": "say On.", "then": "test_simple_text"},
        "test_sampling": {"model": "lent"},
        "test_elicitation": asking(json!({"username": {"type": "string"}, "email": {"type": "string"}})),
        "test_elicitation_sep1034_defaults": asking(defaults),
        "test_elicitation_sep1330_enums": asking(enums),
    });
    let agents = agents.as_object_mut().unwrap();
    for (name, agent) in agents.iter_mut() {
        agent["description"] = json!(name);
    }
    let desk = json!({"instructions": "pick", "handoffs": Vec::from_iter(agents.keys())});
    agents.shift_insert(0, "desk".into(), desk);

    let server = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../tests/servers/awkward_mcp.py"
    );
    format!(
        "  lent: borrowed\nmcp_servers: {{forms: {{command: python3, args: ['{server}'], tools: [ask]}}}}\nagents: {}",
        json!(agents)
    )
}

/// The suite calls tools by fixed names, and the front has one. So a relay makes each name the request to that one.
#[tokio::test]
#[ignore = "components: needs Node.js and the MCP conformance suite"]
async fn components_the_front_passes_every_scenario_of_the_mcp_suite_that_applies() {
    let scene = Scene::new(&team()).await;
    let (_server, url) = scene.serve(&[]).await;
    let mut relay = scene.spawn_program("node", &[&client("renaming.mjs"), &url]);
    let relayed = first_line(&mut relay).await;

    // The suite fails for one of these that passes, too.
    scene.write(
        "expected.yaml",
        json!({"server": NOT_APPLICABLE}).to_string(),
    );
    let arguments = [
        "server",
        "--url",
        &relayed,
        "--suite",
        "all",
        "--expected-failures",
        "expected.yaml",
    ];
    println!(
        "{}",
        Ended::of(scene.spawn_program(&suite(), &arguments))
            .await
            .exits(0)
            .stdout
    );
}

#[tokio::test]
#[ignore = "components: needs Node.js and the MCP conformance suite"]
async fn components_the_client_passes_every_scenario_of_the_mcp_suite_but_oauth() {
    for (scenario, script) in [
        ("initialize", "say Done."),
        (
            "tools_call",
            r#"call m_add_numbers {"a": 2, "b": 3} ; echo"#,
        ),
        (
            "elicitation-sep1034-client-defaults",
            "call m_test_client_elicitation_defaults ; echo",
        ),
        ("sse-retry", "call m_test_reconnection ; echo"),
    ] {
        let team = format!(
            "mcp_servers: {{m: {{url: '${{SERVER}}'}}}}\nagents: {{a: {{tools: [m], instructions: '{script}'}}}}"
        );
        let scene = Scene::new(&team).await;
        // The second line answers the form, and leaves each field at its default.
        let chat = format!(
            "printf 'go\\n{{}}\\n' | SERVER=$1 {} chat team.yaml",
            env!("CARGO_BIN_EXE_handoff")
        );
        let lines = if scenario.starts_with("elicitation") {
            chat
        } else {
            chat.replace("{}\\n", "")
        };
        scene.write("client.sh", lines);

        let arguments = [
            "client",
            "--command",
            "sh client.sh",
            "--scenario",
            scenario,
        ];
        let ended = Ended::of(scene.spawn_program(&suite(), &arguments))
            .await
            .exits(0);
        let said = ended.stdout + &ended.stderr;
        assert!(
            said.contains("0 failed, 0 warnings") && !said.contains("Passed: 0/"),
            "{said}"
        );
    }
}

//! What tools cost: memory under a flood, and starting MCP servers.

use handoff::config::TopologyFile;
use handoff::testing::{ScriptedModel, call, say};
use handoff::tools::Shell;
use handoff::{Agent, Runtime, Topology};

use crate::measure::{report, timed, tokio};

pub fn run() {
    let tokio = tokio();
    let flood = Shell::new("flood", ["head", "-c", "1000000000", "/dev/zero"])
        .build()
        .unwrap();
    let model = ScriptedModel::new().on("a", [call("flood", serde_json::json!({})), say("Done.")]);
    let runtime = Runtime::builder(Topology::linear([Agent::new("a", "").tool(flood)]).unwrap())
        .model(model)
        .build()
        .unwrap();
    crate::HEAP.reset_peak_usage();
    let before = crate::HEAP.current_usage();
    let time = timed(|| tokio.block_on(runtime.run("Go.")).unwrap());
    println!(
        "  a tool that prints 1 GB adds {} KiB of heap, in {time:.2?}",
        (crate::HEAP.peak_usage() - before) / 1024
    );

    for count in [1, 8] {
        let script = concat!(
            "sleep 1; exec python3 ",
            env!("CARGO_MANIFEST_DIR"),
            "/tests/servers/old_mcp.py"
        );
        let names: Vec<String> = (0..count).map(|at| format!("s{at}")).collect();
        let servers: String = names
            .iter()
            .map(|name| format!("  {name}: {{command: sh, args: [-c, '{script}']}}\n"))
            .collect();
        let text = format!(
            "models: {{default: 'ollama:x'}}\nagents: {{a: {{tools: {names:?}}}}}\nmcp_servers:\n{servers}"
        );
        let file = TopologyFile::parse("team.yaml", &text).unwrap();
        report(
            &format!("starting {count} MCP servers that each sleep 1 s"),
            || timed(|| tokio.block_on(file.build()).unwrap()),
        );
    }
}

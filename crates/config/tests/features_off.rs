//! What a build with `config-core` alone says of what it lacks.
//!
//! A test of the whole workspace turns every feature on, so run these with `cargo test -p handoff-config`.
#![cfg(not(any(feature = "a2a", feature = "mcp")))]

use futures::FutureExt;
use handoff_config::TopologyFile;
use handoff_store::Store;

fn check(text: &str) -> Result<(), String> {
    let file = TopologyFile::parse("team.yaml", text).unwrap();
    file.topology().map(drop).map_err(|error| error.to_string())
}

#[test]
fn a_file_that_needs_neither_mcp_nor_a2a_loads() {
    let text = "
mcp_servers:
  clock: {command: clock, disabled: true}
agents:
  helper: {description: Helps., tools: [calculator]}
";
    assert_eq!(check(text), Ok(()));
}

#[test]
fn an_mcp_server_is_refused_with_the_name_of_its_feature() {
    let text = "
mcp_servers:
  clock: {command: clock}
agents:
  helper: {description: Helps., tools: [clock]}
";
    let error = check(text).unwrap_err();
    assert!(error.contains("needs the feature `mcp`"), "{error}");
    assert!(error.contains("team.yaml:3"), "{error}");
}

#[test]
fn a_remote_agent_is_refused_with_the_name_of_its_feature() {
    let text = "
agents:
  helper: {description: Helps., a2a: 'http://127.0.0.1:1'}
";
    let error = check(text).unwrap_err();
    assert!(error.contains("needs the feature `a2a`"), "{error}");
    assert!(error.contains("team.yaml:3"), "{error}");
}

#[test]
fn postgres_is_refused_with_the_name_of_its_feature() {
    let opening = Store::open("postgres://user:secret@127.0.0.1:1/runs");
    let error = opening.now_or_never().unwrap().unwrap_err().to_string();
    assert!(error.contains("the feature `store`"), "{error}");
    assert!(!error.contains("secret"), "{error}");
}

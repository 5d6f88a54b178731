//! An `mcpServers` block as other programs write it, brought to this file's keys.

use handoff_graph::{Place, Severity, nearest};
use serde_json::Value;

use crate::diagnostic::Finding;
use crate::tree::{Pair, Shape, Tree};

const KEY: &str = "mcp_servers";

/// Gives the block this file's key, and takes off the outer key of a whole pasted file.
pub(crate) fn rename(root: &mut Tree) {
    let Shape::Map(pairs) = &mut root.shape else {
        return;
    };
    for block in pairs
        .iter_mut()
        .filter(|pair| matches!(pair.key.as_str(), KEY | "mcpServers"))
    {
        block.key = KEY.into();
        let Shape::Map(servers) = &mut block.value.shape else {
            continue;
        };
        if let Some(Shape::Map(inner)) = servers
            .iter()
            .find(|pair| is_wrapper(pair))
            .map(|pair| pair.value.shape.clone())
        {
            servers.retain(|pair| !is_wrapper(pair));
            servers.extend(inner);
        }
    }
}

pub(crate) fn drop_foreign_keys(root: &mut Tree, schema: &Value, findings: &mut Vec<Finding>) {
    let known = schema["$defs"]["McpServer"]["properties"]
        .as_object()
        .into_iter()
        .flat_map(|keys| keys.keys().map(String::as_str));
    let Shape::Map(pairs) = &mut root.shape else {
        return;
    };
    for block in pairs.iter_mut().filter(|pair| pair.key == KEY) {
        let Shape::Map(servers) = &mut block.value.shape else {
            continue;
        };
        for server in servers {
            let Shape::Map(keys) = &mut server.value.shape else {
                continue;
            };
            keys.retain_mut(|pair| {
                if matches!(pair.key.as_str(), "serverUrl" | "httpUrl") {
                    pair.key = "url".into();
                }
                // A slip of the pen stays, and is reported as one.
                let stays = nearest(&pair.key, known.clone()).is_some();
                let message = format!(
                    "`{}` of the MCP server `{}` is another program's key, and is ignored",
                    pair.key, server.key
                );
                let warning = Place::default().problem(Severity::Warning, message, "remove it");
                findings
                    .extend((!stays).then(|| Finding::at(Some(pair.key_span.clone()), warning)));
                stays
            });
        }
    }
}

/// The outer key of a whole pasted file, as against a server that has that name.
fn is_wrapper(pair: &Pair) -> bool {
    let holds_maps = matches!(&pair.value.shape, Shape::Map(inner) if inner.iter().all(|pair| matches!(pair.value.shape, Shape::Map(_))));
    matches!(pair.key.as_str(), "mcpServers" | "servers") && holds_maps
}

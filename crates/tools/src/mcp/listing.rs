//! What a server lists, and which of that a model can be offered.
//!
//! A listing is stored with each run, for its replay. It is a JSON list of the tools, and then of one entry with the
//! server's `instructions`, which a listing of release 93af803 lacks.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use handoff_runtime::ToolSpec;
use handoff_runtime::internal::shared::{cut, digest, legal_name};
use indexmap::IndexMap;
use rmcp::ServiceError;
use serde_json::{Value, json};

use super::connection::Connection;
use super::schema::{Arguments, arguments_of};
use super::wire::as_listed;
use crate::secrets::Secrets;

const MAX_PAGES: usize = 1000;
const MAX_INSTRUCTIONS_BYTES: usize = 16 * 1024;

/// Says that a server's list may no longer be what was last read of it.
#[derive(Clone, Default)]
pub(super) struct ListChanged(Arc<AtomicBool>);

impl ListChanged {
    pub(super) fn note(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(super) fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

pub(super) async fn read(
    connection: &Connection,
    secrets: &Secrets,
) -> Result<Value, ServiceError> {
    let peer = connection.peer();
    peer.clear_response_cache().await;
    let tools = peer.list_all_tools_with_max_pages(MAX_PAGES).await?.items;
    let mut entries = Vec::from_iter(tools.iter().map(|tool| entry_of(&as_listed(tool))));

    let instructions = peer
        .peer_info()
        .and_then(|server| server.instructions.clone());
    let instructions = secrets.hide(instructions.unwrap_or_default().trim());
    entries.push(json!({"instructions": cut(&instructions, MAX_INSTRUCTIONS_BYTES)}));
    Ok(entries.into())
}

fn entry_of(tool: &Value) -> Value {
    let mut entry = json!({"name": tool["name"], "description": tool["description"], "inputSchema": tool["inputSchema"]});
    let audience = tool["_meta"]["ui"]["visibility"].as_array();
    if tool["execution"]["taskSupport"] == "required" {
        entry["uncallable"] = "it runs only as an MCP task".into();
    } else if audience.is_some_and(|audience| !audience.contains(&json!("model"))) {
        entry["uncallable"] = "it is for the server's own pages, and not for a model".into();
    }
    entry
}

/// A listing, read for the server of this name.
pub(super) struct Listing<'a> {
    server: &'a str,
    pub tools: IndexMap<&'a str, &'a Value>,
    instructions: Option<&'a str>,
}

impl<'a> Listing<'a> {
    pub(super) fn of(server: &'a str, listing: &'a Value) -> Self {
        let entries = listing.as_array().into_iter().flatten();
        let named = entries
            .clone()
            .filter_map(|tool| Some((tool["name"].as_str()?, tool)));
        Self {
            server,
            tools: named.collect(),
            instructions: entries
                .rev()
                .find_map(|entry| entry["instructions"].as_str()),
        }
    }

    /// Whether each of its tools is in the other, and is described alike.
    pub(super) fn is_within(&self, other: &Listing<'_>) -> bool {
        self.tools.iter().all(|(name, tool)| {
            let is_alike = |now: &&Value| {
                ["description", "inputSchema"]
                    .iter()
                    .all(|key| now[key] == tool[key])
            };
            other.tools.get(name).is_some_and(is_alike)
        })
    }

    /// The server's instructions as an agent is shown them.
    pub(super) fn guidance(&self) -> Option<Arc<str>> {
        let instructions = self.instructions.filter(|text| !text.is_empty())?;
        let prefix = legal_name(&self.prefix(), "", false);
        Some(format!("The server of your tools whose names begin with `{prefix}` says of them:\n{instructions}").into())
    }

    /// What a model is told of each tool, or else why it is left out.
    pub(super) fn specs(&self) -> impl Iterator<Item = (&'a str, Result<ToolSpec, String>)> {
        let prefix = self.prefix();
        let mut uses = HashMap::<String, u32>::new();
        for name in self.tools.keys() {
            *uses.entry(legal_name(&prefix, name, false)).or_default() += 1;
        }
        self.tools.iter().map(move |(&name, tool)| {
            let plain = legal_name(&prefix, name, false);
            let offered = legal_name(&prefix, name, uses[&plain] > 1 && !plain.ends_with(name));
            let description = tool["description"].as_str().unwrap_or_default();
            let spec = usable_arguments(tool)
                .map(|arguments| ToolSpec::new(offered, description, arguments.schema));
            (name, spec)
        })
    }

    /// What its operator should know of a tool, as the end of a sentence.
    pub(super) fn warning_about(tool: &Value) -> Option<String> {
        match usable_arguments(tool) {
            Ok(arguments) => arguments
                .mended
                .map(|fault| format!("has had its schema mended: {fault}")),
            Err(why) => Some(format!("is left out: {why}")),
        }
    }

    /// A name in another script keeps no letter in a legal name, so a digest tells it from others.
    fn prefix(&self) -> String {
        let server = self.server;
        if server.is_ascii() || self.instructions.is_none() {
            return format!("{server}_");
        }
        let kept: String = server.chars().filter(char::is_ascii_alphanumeric).collect();
        format!("{kept}_{}_", &digest(&[server])[..6])
    }
}

fn usable_arguments(tool: &Value) -> Result<Arguments, String> {
    match tool["uncallable"].as_str() {
        Some(why) => Err(why.into()),
        None => arguments_of(&tool["inputSchema"]),
    }
}

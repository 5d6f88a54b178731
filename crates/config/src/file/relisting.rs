//! Building a file's team again when its MCP servers list other tools.

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use handoff_runtime::internal::config::{Relisted, Relister};
use handoff_runtime::internal::shared::TARGET;
use parking_lot::Mutex;
use serde_json::Value;

use super::TopologyFile;
use crate::diagnostic::FileError;
use crate::expand::ModelsFor;
use crate::mcp::{as_earlier, listing_of};
use crate::tools::Listed;

pub(super) struct Relisting {
    /// With the pools of its runtime, which every later topology must share.
    file: TopologyFile,
    latest: Mutex<Listed>,
}

impl Relisting {
    pub(super) fn new(file: TopologyFile, listed: Listed) -> Self {
        Self {
            file,
            latest: Mutex::new(listed),
        }
    }

    fn latest(&self) -> Listed {
        self.latest.lock().clone()
    }

    fn team_with(&self, listed: &Listed) -> Result<Relisted, FileError> {
        let topology = self
            .file
            .load(ModelsFor::Nothing, listed, |topology, _| Ok(topology))?;
        Ok((topology.into_inner(), self.file.origin(listed)))
    }
}

impl Relister for Relisting {
    fn changed(&self) -> BoxFuture<'_, Option<Relisted>> {
        async {
            let mut listed = self.latest();
            let changes = join_all(listed.values().map(|tools| tools.changed())).await;
            if changes.iter().all(Option::is_none) {
                return None;
            }
            for (tools, changed) in listed.values_mut().zip(changes) {
                if let Some(changed) = changed {
                    *tools = changed;
                }
            }

            let team = self.team_with(&listed);
            *self.latest.lock() = listed;
            let warn = |error: &FileError| {
                tracing::warn!(target: TARGET, "an MCP server's new list of tools does not fit the file, so the earlier one stands: {error}");
            };
            team.inspect_err(warn).ok()
        }
        .boxed()
    }

    fn as_it_was(&self, origin: &Value) -> Option<Relisted> {
        let mut listed = self.latest();
        let mut is_latest = true;
        for (name, tools) in &mut listed {
            if let Some(earlier) = origin["listings"].get(name)
                && earlier != listing_of(tools)
            {
                *tools = as_earlier(tools, earlier)?;
                is_latest = false;
            }
        }
        if is_latest {
            return None;
        }
        self.team_with(&listed).ok()
    }
}

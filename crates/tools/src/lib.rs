//! Ready-made tools: MCP servers, commands, files, HTTP APIs, web pages, search and a Python sandbox.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod api;
mod arguments;
mod calculator;
mod files;
mod http;
#[cfg(feature = "mcp")]
mod mcp;
mod media;
mod process;
mod reach;
#[cfg(feature = "a2a")]
mod remote;
mod sandbox;
mod search;
mod secrets;
mod shell;
mod web;

pub use api::Http;
pub use calculator::calculator;
pub use files::Files;
#[cfg(feature = "mcp")]
pub use mcp::{McpServer, McpTools};
#[cfg(feature = "a2a")]
pub use remote::RemoteAgent;
pub use sandbox::CodeInterpreter;
pub use search::WebSearch;
pub use shell::Shell;
pub use web::Web;

#[doc(hidden)]
pub use arguments::{nullable, parameters};
#[cfg(feature = "mcp")]
#[doc(hidden)]
pub use mcp::{as_earlier, as_listed, listing_of};
#[cfg(feature = "a2a")]
#[doc(hidden)]
pub use remote::{DEPTH_HEADER, v03 as a2a_v03};
#[doc(hidden)]
pub use secrets::{is_secret_name, is_secret_parameter};

/// How often a provider may run a hosted tool in one model call, unless set.
const HOSTED_USES: u32 = 5;

/// How much of a long result a call gets.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// As much as suits a model, with a mark where it is cut.
    Page,
    /// All of it or else a failure, for an action.
    Whole,
}

impl Extent {
    fn of(context: &handoff_runtime::Context) -> Self {
        if handoff_runtime::internal::tools::is_action(context) {
            Self::Whole
        } else {
            Self::Page
        }
    }
}

/// Runs work that recurses over its input, off the async threads and with more stack than they have.
async fn on_deep_stack<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, handoff_runtime::BoxError> {
    let (sender, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new()
        .stack_size(64 * 1024 * 1024)
        .spawn(|| drop(sender.send(work())))?;
    Ok(result.await.map_err(|_| "the tool crashed")?)
}

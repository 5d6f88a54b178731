//! An entry of `mcp_servers`, as calls to the server's builder.

use std::path::Path;

use handoff_graph::{Place, Problem, place};
pub(crate) use handoff_tools::{McpServer, McpTools, as_earlier, as_listed, listing_of};

use crate::format;
use crate::limits::{Maybe, duration};

pub(crate) fn server(
    name: &str,
    entry: format::McpServer,
    folder: &Path,
    problems: &mut Vec<Problem>,
) -> Option<McpServer> {
    let here = place(["mcp_servers", name]);
    let mut refuse = |here: Place, fault: &str, help: &str| {
        problems.push(here.error(format!("the MCP server `{name}` {fault}"), help));
        None
    };
    let server = match (entry.command, entry.url) {
        _ if entry
            .r#type
            .is_some_and(|kind| kind.eq_ignore_ascii_case("sse")) =>
        {
            return refuse(
                here.at("type"),
                "uses the old HTTP+SSE transport, which is not supported",
                "give its streamable HTTP address, which usually ends in /mcp",
            );
        }
        (Some(program), None) => {
            McpServer::command(name, std::iter::once(program).chain(entry.args))
        }
        (None, Some(url)) => McpServer::url(name, url),
        _ => {
            return refuse(
                here,
                "must have either `command` or `url`",
                "give exactly one of them",
            );
        }
    };
    let server = entry
        .env
        .into_iter()
        .fold(server, |server, (name, value)| server.env(name, value));
    let server = entry
        .headers
        .into_iter()
        .fold(server, |server, (name, value)| server.header(name, value));
    let server = server
        .cwd(folder.join(entry.cwd.unwrap_or_default()))
        .maybe(entry.tools, McpServer::tools);
    Some(server.maybe(
        duration(entry.timeout.as_ref(), here.at("timeout"), problems),
        McpServer::timeout,
    ))
}

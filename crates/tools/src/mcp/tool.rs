//! One of a server's tools, as an agent calls it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use handoff_runtime::internal::shared::{
    McpRequest, Measurement, Recipient, measure, trace_headers,
};
use handoff_runtime::internal::tools::{ToolQuestion, asking};
use handoff_runtime::{BoxError, Context, Tool, ToolOutput, ToolSpec};
use rmcp::model::{CallToolRequestParams, ReadResourceRequestParams, RequestMetaObject};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::call::{Asked, Attempt, CallEnd};
use super::link::Link;
use super::result;
use crate::Extent;

const METHOD: &str = "tools/call";
/// How many of a result's links are read, and how long that may take.
const MAX_LINKS_READ: usize = 8;
const LINK_TIME: Duration = Duration::from_secs(10);

pub(super) struct McpTool {
    pub link: Arc<Link>,
    /// The server's name for it.
    pub name: String,
    pub spec: ToolSpec,
}

impl Tool for McpTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, context: Context, arguments: Value) -> Result<ToolOutput, BoxError> {
        tracing::Span::current().record("mcp.method.name", METHOD);
        let mut meta = RequestMetaObject::default();
        trace_headers(Recipient::Peer, |name, value| {
            _ = meta.0.0.insert(name.into(), value.into())
        });
        let mut request = CallToolRequestParams::new(self.name.clone());
        request.arguments = arguments.as_object().cloned();
        request.meta = Some(meta);

        let started = Instant::now();
        let end = Attempt::new(&self.link, &context).make(request).await;
        self.measure(&end, started.elapsed());

        match end? {
            CallEnd::Result(result) => Ok(self.output_of(result, &context).await),
            CallEnd::Asks(asked, fault) => Ok(self.question_of(&asked, fault)),
        }
    }

    async fn shut_down(&self) {
        self.link.close().await;
    }
}

impl McpTool {
    fn measure(&self, end: &Result<CallEnd, BoxError>, time: Duration) {
        let error = match end {
            Ok(CallEnd::Result(result)) if result["isError"] == true => Some("tool_error"),
            Ok(_) => None,
            Err(_) => Some("_OTHER"),
        };
        measure(|take| {
            take(Measurement::McpSent(McpRequest {
                method: METHOD,
                tool: Some(self.spec.name()),
                time,
                error,
            }));
        });
    }

    async fn output_of(&self, mut result: Value, context: &Context) -> ToolOutput {
        let extent = Extent::of(context);
        // An action's result is data, which more text would spoil.
        if extent == Extent::Page
            && let Some(Value::Array(items)) = result.get_mut("content")
        {
            let linked = self.read_links(items).await;
            items.extend(linked);
        }
        let key = context.idempotency_key();
        let step = key.rsplit(':').next().unwrap_or_default();
        let stem = format!("{}-{step}", self.spec.name());
        result::output(&result, &stem, &self.link.secrets, extent)
    }

    /// What the server has behind the first links, as items of a result. A link that cannot be read stays a link.
    async fn read_links(&self, items: &[Value]) -> Vec<Value> {
        let links = items.iter().filter(|item| item["type"] == "resource_link");
        let addresses = Vec::from_iter(
            links
                .filter_map(|link| link["uri"].as_str())
                .take(MAX_LINKS_READ),
        );
        if addresses.is_empty() {
            return Vec::new();
        }
        let Ok(connection) = self.link.connection().await else {
            return Vec::new();
        };

        let peer = connection.peer();
        let read = |&uri| {
            timeout(
                LINK_TIME,
                peer.read_resource(ReadResourceRequestParams::new(uri)),
            )
        };
        let reads = join_all(addresses.iter().map(read)).await;
        let contents = reads
            .into_iter()
            .flatten()
            .flatten()
            .flat_map(|read| read.contents);
        contents
            .map(|resource| json!({"type": "linked", "resource": resource}))
            .collect()
    }

    fn question_of(&self, asked: &Asked, fault: Option<String>) -> ToolOutput {
        let mut words = asked.form.in_words();
        if let Some(fault) = fault {
            words = format!("That answer does not fit: {fault}.\n{words}");
        }
        let without_keys = |value: Value| {
            self.link
                .secrets
                .hide(&value.to_string())
                .parse()
                .unwrap_or_default()
        };
        asking(ToolQuestion {
            words: self.link.secrets.hide(&words),
            schema: Some(without_keys(asked.form.schema.clone())),
            state: without_keys(json!(asked)),
        })
    }
}

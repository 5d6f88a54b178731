//! `web_search`, through a SearXNG server where the provider has no search of its own.

use std::time::Duration;

use handoff_http::{LazyClient, root_cause};
use handoff_runtime::internal::shared::cut;
use handoff_runtime::{BoxError, Context, SetupError, Tool, ToolConfig, ToolOutput, ToolSpec};
use reqwest::{StatusCode, Url};
use serde_json::{Value, json};

use crate::http::{address, body, for_tools};

const VARIABLE: &str = "SEARXNG_URL";
const MAX_RESULTS: usize = 8;
const MAX_BYTES: usize = 4 * 1024 * 1024;

/// The tool `web_search`: the provider's own where it has one, and else a SearXNG server.
#[derive(Clone, Default)]
pub struct WebSearch {
    searxng: Option<String>,
}

struct Search(Result<Url, SetupError>, LazyClient);

impl WebSearch {
    /// A search whose SearXNG server is that in the variable `SEARXNG_URL`, if any.
    pub fn new() -> Self {
        Self::default()
    }

    /// The address of a SearXNG server that has its JSON format switched on.
    pub fn searxng(self, url: impl Into<String>) -> Self {
        Self {
            searxng: Some(url.into()),
        }
    }

    /// The tool. A missing server is reported when a runtime is built, if one of its models needs it.
    pub fn build(self) -> ToolConfig {
        let given = self
            .searxng
            .or_else(|| std::env::var(VARIABLE).ok())
            .filter(|url| !url.trim().is_empty());
        let missing = || {
            let help = format!(
                "set {VARIABLE} to its address, or use openai, anthropic, gemini or mistral, which host a search"
            );
            SetupError::new("`web_search` needs a SearXNG server on this model", help)
        };
        let server = given
            .ok_or_else(missing)
            .and_then(|url| address(&url, "the SearXNG server of `web_search`"));
        let search = ToolConfig::new(Search(server, LazyClient::default()));
        search
            .timeout(Duration::from_secs(30))
            .repeatable(true)
            .hosted(Some(crate::HOSTED_USES))
    }
}

impl Tool for Search {
    fn spec(&self) -> ToolSpec {
        let schema = json!({"properties": {"query": {"type": "string", "minLength": 1}}, "required": ["query"]});
        ToolSpec::new(
            "web_search",
            "Searches the web, and gives the title, address and an extract of each result.",
            schema,
        )
    }

    fn ready(&self) -> Result<(), SetupError> {
        self.0.clone().map(drop)
    }

    async fn call(&self, _: Context, arguments: Value) -> Result<ToolOutput, BoxError> {
        let mut url = self.0.clone()?;
        url.set_path(&format!(
            "{}/search",
            url.path().trim_end_matches('/').trim_end_matches("/search")
        ));
        url.query_pairs_mut()
            .append_pair("q", arguments["query"].as_str().unwrap_or_default())
            .append_pair("format", "json");
        let response = self
            .1
            .get(|builder| Ok(for_tools(builder)))?
            .get(url)
            .send()
            .await
            .map_err(|error| format!("cannot reach SearXNG: {}", root_cause(error)))?;
        match response.status() {
            StatusCode::FORBIDDEN => {
                return Err(
                    "SearXNG refused; add `json` to `search.formats` in its settings".into(),
                );
            }
            status if !status.is_success() => {
                return Err(format!("SearXNG answered {status}").into());
            }
            _ => {}
        }
        let found: Value =
            serde_json::from_slice(&body(response, MAX_BYTES).await?.0).unwrap_or_default();
        let results = found["results"]
            .as_array()
            .ok_or("the server's answer is not SearXNG's JSON")?;
        let listed = results
            .iter()
            .take(MAX_RESULTS)
            .zip(1..)
            .map(|(result, number)| {
                let [title, url, extract] = ["title", "url", "content"]
                    .map(|key| cut(result[key].as_str().unwrap_or_default(), 1000));
                format!("{number}. {title}\n{url}\n{extract}")
            });
        Ok(ToolOutput::text(if results.is_empty() {
            "No results.".into()
        } else {
            listed.collect::<Vec<_>>().join("\n\n")
        }))
    }
}

impl std::fmt::Debug for WebSearch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("WebSearch")
    }
}

//! Fetching a page as text.

use std::io::Read;
use std::time::{Duration, Instant};

use handoff_http::{LazyClient, root_cause};
use handoff_runtime::{BoxError, Context, SetupError, Tool, ToolConfig, ToolOutput, ToolSpec};
use reqwest::{Response, Url};
use serde_json::{Value, json};

use crate::http::{MAX_REDIRECTS, TIMEOUT, Text, for_tools, redirect_of};
use crate::reach::{Host, PublicOnly, judge};

const MAX_PARSING: Duration = Duration::from_secs(5);
const LINE_WIDTH: usize = 400;

/// A tool that fetches pages from allowed hosts, as text. It sends `GET` alone, and uses no proxy.
#[derive(Debug, Clone)]
pub struct Web {
    name: String,
    hosts: Vec<String>,
    allow_private: bool,
}

struct Fetcher {
    settings: Web,
    hosts: Vec<Host>,
    client: LazyClient,
}

impl Web {
    /// Each host is `example.com`, `*.example.com` or `*`, and may name a port.
    pub fn new(
        name: impl Into<String>,
        hosts: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            name: name.into(),
            hosts: hosts.into_iter().map(Into::into).collect(),
            allow_private: false,
        }
    }

    /// Whether an allowed host may have a private address, such as one on this machine or its network.
    pub fn allow_private(self, allow_private: bool) -> Self {
        Self {
            allow_private,
            ..self
        }
    }

    /// Fails if there is no host, or one is not understood.
    pub fn build(self) -> Result<ToolConfig, SetupError> {
        let refuse = |fault: String| {
            SetupError::new(
                format!("`{}` {fault}", self.name),
                "list hosts with no path, such as example.com or '*.example.com'",
            )
        };
        let host = |pattern: &String| {
            Host::parse(pattern)
                .ok_or_else(|| refuse(format!("allows `{pattern}`, which is no host")))
        };
        let hosts = self.hosts.iter().map(host).collect::<Result<Vec<_>, _>>()?;
        if hosts.is_empty() {
            return Err(refuse("allows no host".into()));
        }
        let fetcher = Fetcher {
            settings: self,
            hosts,
            client: LazyClient::default(),
        };
        Ok(ToolConfig::new(fetcher).timeout(TIMEOUT).repeatable(true))
    }
}

impl Tool for Fetcher {
    fn spec(&self) -> ToolSpec {
        let description = format!(
            "Fetches a web page as text. The allowed hosts are: {}",
            self.settings.hosts.join(", ")
        );
        ToolSpec::new(
            &self.settings.name,
            description,
            json!({"properties": {"url": {"type": "string"}}, "required": ["url"]}),
        )
    }

    async fn call(&self, _: Context, arguments: Value) -> Result<ToolOutput, BoxError> {
        let allow_private = self.settings.allow_private;
        // A proxy would resolve names itself, unseen.
        let client = self.client.get(|builder| {
            let builder = for_tools(builder).no_proxy();
            if allow_private {
                Ok(builder)
            } else {
                Ok(builder.dns_resolver(PublicOnly))
            }
        })?;
        let mut url = Url::parse(arguments["url"].as_str().unwrap_or_default())
            .map_err(|error| format!("that is no full address: {error}"))?;
        for _ in 0..=MAX_REDIRECTS {
            judge(&url, &self.hosts, allow_private)?;
            let response = client.get(url.clone()).send().await.map_err(root_cause)?;
            match redirect_of(&response)? {
                Some(next) => url = next,
                None => return as_text(response).await,
            }
        }
        Err(format!("the page redirects more than {MAX_REDIRECTS} times").into())
    }
}

async fn as_text(response: Response) -> Result<ToolOutput, BoxError> {
    let status = response.status();
    let Text {
        mut text,
        is_html,
        is_cut,
    } = Text::of(response).await?;
    if is_html {
        let parse = move || {
            let html = Hurried(text.as_bytes(), Instant::now() + MAX_PARSING);
            html2text::config::plain()
                .raw_mode(true)
                .no_link_wrapping()
                .string_from_read(html, LINE_WIDTH)
        };
        text = crate::on_deep_stack(parse)
            .await?
            .map_err(|error| format!("the page cannot be laid out as text: {error}"))?;
    }
    let lead = if status.is_success() {
        String::new()
    } else {
        format!("The server answered {status}.\n")
    };
    let mark = if is_cut {
        "\n[cut: the page is over 2 MiB]"
    } else {
        ""
    };
    Ok(ToolOutput::text(format!("{lead}{}{mark}", text.trim())).failed(!status.is_success()))
}

/// Input that fails at a deadline, since parsing deeply nested HTML takes quadratic time.
struct Hurried<'a>(&'a [u8], Instant);

impl Read for Hurried<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if Instant::now() > self.1 {
            Err(std::io::ErrorKind::TimedOut.into())
        } else {
            self.0.read(buffer)
        }
    }
}

//! A model behind an HTTP API: its settings, checked once, and its key.

use std::fmt;
use std::time::Duration;

use handoff_runtime::{Draft, Model, ModelError, ModelInfo, ModelRequest, Reply, SetupError};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::codec::Target;
use crate::codec::conversations::{Conversations, judge_length};
use crate::prices::{hosted_fees, list_price};
use crate::provider::Provider;
use crate::transport::{Outgoing, Transport};

/// A model behind an HTTP API. It streams, and keeps its connections open between runs.
pub struct HttpModel {
    pub(crate) target: Target,
    pub(crate) info: ModelInfo,
    pub(crate) transport: Transport,
    endpoint: Url,
    /// The variable that should have held a key and does not.
    missing_key: Option<String>,
}

/// The settings of an [`HttpModel`].
#[derive(Clone)]
pub struct HttpModelBuilder {
    provider: Provider,
    model: String,
    base_url: Option<String>,
    api_key: Option<String>,
    api_key_env: Option<String>,
    headers: Vec<(String, String)>,
    proxy: Option<String>,
    connect_timeout: Duration,
    idle_timeout: Duration,
    stream: bool,
    prompt_cache: bool,
    text_only: bool,
}

impl HttpModel {
    /// Starts on one of a provider's models.
    pub fn builder(provider: Provider, model: impl Into<String>) -> HttpModelBuilder {
        HttpModelBuilder {
            provider,
            model: model.into(),
            base_url: None,
            api_key: None,
            api_key_env: None,
            headers: Vec::new(),
            proxy: None,
            connect_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(300),
            stream: true,
            prompt_cache: true,
            text_only: false,
        }
    }
}

fn env(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_variable_name(name: &str) -> bool {
    let is_word = |word: &str| word.len() <= 16 && word.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit());
    !name.is_empty() && name.split('_').all(is_word)
}

impl HttpModelBuilder {
    /// Another server that speaks the provider's API. A key is then optional.
    pub fn base_url(self, url: impl Into<String>) -> Self {
        Self { base_url: Some(url.into()), ..self }
    }

    /// The key itself, for an application that keeps it outside the environment.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: Some(key.into()), ..self }
    }

    /// The environment variable that holds the key, in place of the provider's usual one.
    pub fn api_key_env(self, name: impl Into<String>) -> Self {
        Self { api_key_env: Some(name.into()), ..self }
    }

    /// Adds a header to every request. Its value is kept out of errors, as a key is.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// An HTTP proxy, in place of what `HTTPS_PROXY` and `NO_PROXY` say.
    pub fn proxy(self, url: impl Into<String>) -> Self {
        Self { proxy: Some(url.into()), ..self }
    }

    /// The longest wait for a connection: ten seconds by default.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// The longest silence before or within a reply: five minutes by default, since models think in silence.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// Whether to ask for a streamed reply, as by default.
    pub fn stream(self, stream: bool) -> Self {
        Self { stream, ..self }
    }

    /// Whether to ask for prompt caching where a provider must be asked, as by default.
    pub fn prompt_cache(self, prompt_cache: bool) -> Self {
        Self { prompt_cache, ..self }
    }

    /// States that the model reads no images or documents, so that a request with one is refused before the call.
    pub fn text_only(self, text_only: bool) -> Self {
        Self { text_only, ..self }
    }

    /// Fails on a bad address or header. A missing key is reported when a runtime is built.
    pub fn build(self) -> Result<HttpModel, SetupError> {
        if self.model.trim().is_empty() {
            return Err(SetupError::new("the model's name is empty", "name one of the provider's models"));
        }
        let defaults = self.provider.defaults();
        let given = self.base_url.clone().or_else(|| env(defaults.base_url_env).map(|host| self.with_scheme(host)));
        let mut url = parse_url("base_url", given.as_deref().unwrap_or(defaults.base_url))?;
        let host = url.host_str().unwrap_or_default().to_owned();
        let target = Target {
            provider: self.provider,
            model: self.model.clone(),
            host,
            stream: self.stream,
            prompt_cache: self.prompt_cache,
        };
        let (key, key_env) = self.key(&target)?;
        let needs_key = self.api_key_env.is_some() || (given.is_none() && self.provider != Provider::Ollama);

        let mut secrets: Vec<String> = key.iter().cloned().chain(url.password().map(Into::into)).collect();
        secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
        secrets.extend(self.headers.iter().filter_map(|(_, value)| value.split_whitespace().last().map(Into::into)));
        let proxy = self.proxy.as_deref().map(|proxy| parse_url("proxy", proxy)).transpose()?;
        secrets.extend(proxy.as_ref().and_then(Url::password).map(Into::into));

        let info = self.info(&target, &url).account((url.origin().ascii_serialization(), &key, &self.headers));
        let codec = self.provider.codec();
        base(&mut url, defaults.version, &codec.path(&target));
        let standard = codec.headers(key.as_deref()).into_iter().map(|(name, value)| (name.to_owned(), value));
        let headers = header_map(standard.chain(self.headers.iter().cloned()))?;
        let key_help = match &key {
            Some(_) if self.api_key.is_some() => "check the key".into(),
            Some(_) => format!("check the key in {key_env}"),
            None => "no key was sent, so name its variable in `api_key_env`".into(),
        };
        let transport =
            Transport::new(url, headers, proxy, (self.connect_timeout, self.idle_timeout), secrets, key_help);
        let endpoint = transport.at(&codec.path(&target));
        Ok(HttpModel {
            target,
            info,
            transport,
            endpoint,
            missing_key: (needs_key && key.is_none()).then_some(key_env),
        })
    }

    /// `OLLAMA_HOST` is usually a bare host, with or without a port.
    fn with_scheme(&self, host: String) -> String {
        match self.provider {
            Provider::Ollama if !host.contains("://") => {
                format!("http://{host}{}", if host.contains(':') { "" } else { ":11434" })
            }
            _ => host,
        }
    }

    /// The key, and the variable that it is looked for in.
    fn key(&self, target: &Target) -> Result<(Option<String>, String), SetupError> {
        let usual = self.provider.defaults().key_envs;
        let name = match &self.api_key_env {
            // The name is shown in errors, so anything that could be the key itself is refused unseen.
            Some(name) if !is_variable_name(name) && std::env::var_os(name).is_none() => {
                return Err(SetupError::new(
                    "`api_key_env` is not the name of a variable",
                    "put the key in a variable, and give its bare name in capitals, as in LLM_KEY",
                ));
            }
            Some(name) => name.as_str(),
            None => usual.iter().copied().find(|name| env(name).is_some()).unwrap_or(usual[0]),
        };
        // A server elsewhere may be another company's, which must not get the provider's key by default.
        let is_own =
            Url::parse(self.provider.defaults().base_url).is_ok_and(|own| own.host_str() == Some(&target.host));
        let is_foreign = self.base_url.is_some() && !target.is_loopback() && !is_own;
        let from_env = || env(name).filter(|_| self.api_key_env.is_some() || !is_foreign);
        Ok((self.api_key.as_ref().map(|key| key.trim().to_owned()).or_else(from_env), name.to_owned()))
    }

    fn info(&self, target: &Target, url: &Url) -> ModelInfo {
        let price = list_price(&self.model).filter(|_| self.provider != Provider::Ollama);
        // Providers scale a picture down before they count it. These allowances are known only for the listed models.
        let image_tokens = price.as_ref().map(|_| if self.model.starts_with("gpt") { 50_000 } else { 10_000 });
        let info = ModelInfo::new(self.provider.to_string(), &self.model)
            .price(price)
            .max_tools(match self.provider {
                Provider::Gemini => Some(512),
                Provider::OpenAi | Provider::Mistral => Some(128),
                // Other servers that speak its API have limits of their own, or none.
                Provider::OpenAiChat if target.host.contains("openai") || target.is_deepseek() => Some(128),
                _ => None,
            })
            .server(&target.host, url.port_or_known_default().unwrap_or(0))
            .dear_cache_writes(
                (self.provider == Provider::Anthropic && self.prompt_cache)
                    || ["gpt-5.6", "gpt-6"].iter().any(|family| self.model.starts_with(family)),
            );
        let info = hosted_fees(self.provider).into_iter().fold(info, |info, (tool, fee)| info.hosts(tool, fee));
        match self.provider {
            _ if self.text_only || target.is_deepseek() => info,
            Provider::Ollama => info.images(None),
            _ => info.images(image_tokens).documents(None),
        }
    }
}

/// The error never quotes the address, which may hold a password.
fn parse_url(setting: &str, text: &str) -> Result<Url, SetupError> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host());
    url.ok_or_else(|| {
        SetupError::new(
            format!("`{setting}` is not an http or https address"),
            "write it in full, as in http://127.0.0.1:8080/v1",
        )
    })
}

/// Gives a base URL its version, and takes off an endpoint that was pasted with it.
fn base(url: &mut Url, version: Option<&str>, path: &[String]) {
    let base = url.path().trim_end_matches('/').to_owned();
    let base = base.strip_suffix(&format!("/{}", path.join("/"))).unwrap_or(&base);
    let has_version = base.rsplit('/').next().is_some_and(|last| last.starts_with("v1"));
    url.set_path(base);
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(version.filter(|_| !has_version));
    }
}

fn header_map(headers: impl Iterator<Item = (String, String)>) -> Result<HeaderMap, SetupError> {
    let mut map = HeaderMap::new();
    map.insert(reqwest::header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    map.insert(reqwest::header::USER_AGENT, HeaderValue::from_static(concat!("handoff/", env!("CARGO_PKG_VERSION"))));
    for (name, value) in headers {
        let refuse = || {
            SetupError::new(
                format!("the header `{name}` has a character that HTTP does not allow"),
                "look for a line break in it, or in the key",
            )
        };
        let mut value = HeaderValue::from_str(value.trim()).map_err(|_| refuse())?;
        value.set_sensitive(true);
        map.insert(HeaderName::try_from(&name).map_err(|_| refuse())?, value);
    }
    Ok(map)
}

impl Model for HttpModel {
    fn info(&self) -> ModelInfo {
        self.info.clone()
    }

    async fn call(&self, request: &ModelRequest, draft: &mut Draft<'_>) -> Result<Reply, ModelError> {
        let is_conversation = self.target.provider == Provider::Mistral && request.hosted_tools().next().is_some();
        tracing::Span::current().record("gen_ai.request.stream", self.target.stream && !is_conversation);
        let codec = if is_conversation { &Conversations } else { self.target.provider.codec() };
        let body = codec.encode(&self.target, request);
        let url = if is_conversation { self.transport.at(&codec.path(&self.target)) } else { self.endpoint.clone() };
        let outgoing = Outgoing { url, header: codec.request_header(request), body };
        let reply = self.transport.send(codec, outgoing, draft).await?;
        Ok(if is_conversation { judge_length(reply, request) } else { reply })
    }

    fn ready(&self) -> Result<(), SetupError> {
        let Target { provider, model, .. } = &self.target;
        self.missing_key.as_ref().map_or(Ok(()), |name| {
            Err(SetupError::new(
                format!("`{provider}:{model}` needs a key, and {name} is not set"),
                format!("set it, as in `export {name}=...`"),
            ))
        })
    }
}

impl fmt::Debug for HttpModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HttpModel({}:{})", self.target.provider, self.target.model)
    }
}

impl fmt::Debug for HttpModelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HttpModelBuilder({}:{})", self.provider, self.model)
    }
}

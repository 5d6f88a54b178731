//! The settings of a model behind an HTTP API, checked once.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::SetupError;
use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT};

use crate::address::{Address, Location, env, parse_url};
use crate::catalogue::{self, Host};
use crate::codec::Dialect;
use crate::count::is_counted_by_default;
use crate::credentials::{Credentials, Hook, of_cloud};
use crate::model::HttpModel;
use crate::provider::Provider;
use crate::target::Target;
use crate::transport::{Connection, Transport};

/// The settings of an [`HttpModel`].
#[derive(Clone)]
pub struct HttpModelBuilder {
    provider: Provider,
    model: String,
    location: Location,
    api_key: Option<String>,
    api_key_env: Option<String>,
    credentials: Option<Hook>,
    headers: Vec<(String, String)>,
    proxy: Option<String>,
    connect_timeout: Duration,
    idle_timeout: Duration,
    stream: bool,
    prompt_cache: bool,
    text_only: bool,
    count_tokens: Option<bool>,
    service_tier: Option<String>,
}

/// How requests show who sends them.
struct Access {
    key: Option<String>,
    hook: Option<Hook>,
    /// What to try when the provider refuses it.
    help: String,
    missing: Option<SetupError>,
}

fn is_variable_name(name: &str) -> bool {
    let is_word = |word: &str| {
        word.len() <= 16
            && word
                .chars()
                .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit())
    };
    !name.is_empty() && name.split('_').all(is_word)
}

impl HttpModelBuilder {
    pub(crate) fn new(provider: Provider, model: String) -> Self {
        Self {
            provider,
            model,
            location: Location::default(),
            api_key: None,
            api_key_env: None,
            credentials: None,
            headers: Vec::new(),
            proxy: None,
            connect_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(300),
            stream: true,
            prompt_cache: true,
            text_only: false,
            count_tokens: None,
            service_tier: None,
        }
    }

    /// Another server that speaks the provider's API, for which a key is optional; or the address of an Azure resource.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.location.base_url = Some(url.into());
        self
    }

    /// The region on Bedrock or Vertex, or the data zone of a deployment on Azure: `global`, `us`, `eu`, `apac` or `us-gov`.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.location.region = Some(region.into());
        self
    }

    /// The id of the project on Vertex.
    pub fn project(mut self, project: impl Into<String>) -> Self {
        self.location.project = Some(project.into());
        self
    }

    /// The key itself, for an application that keeps it outside the environment.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self {
            api_key: Some(key.into()),
            ..self
        }
    }

    /// The environment variable that holds the key, in place of the provider's usual one.
    pub fn api_key_env(self, name: impl Into<String>) -> Self {
        Self {
            api_key_env: Some(name.into()),
            ..self
        }
    }

    /// Signs each request or gives it a fresh token, in place of a key or a cloud's own credentials.
    pub fn credentials(self, credentials: impl Credentials) -> Self {
        Self {
            credentials: Some(Hook::new(credentials)),
            ..self
        }
    }

    /// Adds a header to every request. Its value is kept out of errors, as a key is.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// An HTTP proxy, in place of what `HTTPS_PROXY` and `NO_PROXY` say.
    pub fn proxy(self, url: impl Into<String>) -> Self {
        Self {
            proxy: Some(url.into()),
            ..self
        }
    }

    /// The longest wait for a connection: ten seconds by default.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self {
            connect_timeout,
            ..self
        }
    }

    /// The longest silence before or within a reply: five minutes by default, since models think in silence.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self {
            idle_timeout,
            ..self
        }
    }

    /// Whether to ask for a streamed reply, as by default.
    pub fn stream(self, stream: bool) -> Self {
        Self { stream, ..self }
    }

    /// Whether to ask for prompt caching where a provider must be asked, as by default.
    pub fn prompt_cache(self, prompt_cache: bool) -> Self {
        Self {
            prompt_cache,
            ..self
        }
    }

    /// States that the model reads no images or documents, so that a request with one is refused before the call.
    pub fn text_only(self, text_only: bool) -> Self {
        Self { text_only, ..self }
    }

    /// Whether to ask the server to count a request that does not fit a budget by its bytes, or that has a document.
    ///
    /// It is on by default only at OpenAI, Anthropic and Gemini themselves. Turn it on for llama.cpp, vLLM, or a gateway
    /// or a cloud that passes the count on.
    pub fn count_tokens(self, count_tokens: bool) -> Self {
        Self {
            count_tokens: Some(count_tokens),
            ..self
        }
    }

    /// The service tier in the provider's own word, such as `flex` or `priority`. Calls are held at its price.
    ///
    /// OpenAI's own API is otherwise asked for `default`, whatever the account is set to; `auto` leaves it to the account.
    pub fn service_tier(self, tier: impl Into<String>) -> Self {
        Self {
            service_tier: Some(tier.into()),
            ..self
        }
    }

    /// Fails on a bad address or header. A missing key, region or project is reported when a runtime is built.
    pub fn build(self) -> Result<HttpModel, SetupError> {
        if self.model.trim().is_empty() {
            return Err(SetupError::new(
                "the model's name is empty",
                "name one of the provider's models",
            ));
        }
        if self
            .service_tier
            .as_ref()
            .is_some_and(|tier| tier.trim().is_empty())
        {
            return Err(SetupError::new(
                "`service_tier` is empty",
                "name one, such as `default`, `flex` or `priority`, or leave it out",
            ));
        }
        let address = Address::new(self.provider, &self.model, &self.location)?;
        let access = self.access(&address)?;
        let target = Arc::new(self.target(&address));
        let proxy = self
            .proxy
            .as_deref()
            .map(|proxy| parse_url("proxy", proxy))
            .transpose()?;

        let key_headers = access.key.iter().flat_map(|key| key_headers(&target, key));
        let headers = header_map(key_headers.chain(self.headers.iter().cloned()))?;
        let secrets = self.secrets(access.key.as_deref(), &address.base, proxy.as_ref());
        // Two hooks may stand for two accounts, but a cloud's own credentials are the same throughout a process.
        let own_hook = self.credentials.as_ref().map(Hook::id);
        let account = (
            address.base.origin().ascii_serialization(),
            access.key,
            &self.headers,
            own_hook,
        );

        let transport = Transport::new(Connection {
            url: address.base.clone(),
            is_url_given: address.is_given,
            headers,
            hook: access.hook,
            proxy,
            connect_timeout: self.connect_timeout,
            idle_timeout: self.idle_timeout,
            secrets,
            key_help: access.help,
            target: target.clone(),
        });
        let counts_tokens = self
            .count_tokens
            .unwrap_or_else(|| is_counted_by_default(&target));
        let mut model = HttpModel::new(target, transport, &address, self.text_only);
        model.info = model.info.account(account).counts_tokens(counts_tokens);
        model.missing = address.missing.or(access.missing);
        Ok(model)
    }

    fn target(&self, address: &Address) -> Target {
        let mut target = Target {
            provider: self.provider,
            dialect: address.dialect,
            model: self.model.clone(),
            server: address.server().into(),
            host: address.host,
            region: address.region.clone(),
            listing: None,
            stream: self.stream,
            prompt_cache: self.prompt_cache,
            service_tier: self
                .service_tier
                .as_ref()
                .map(|tier| tier.trim().to_lowercase()),
        };
        if self.provider != Provider::Ollama {
            target.listing = catalogue::find(address.host, address.region.as_deref(), &self.model);
        }
        // An account can make a dearer tier its default. Other servers may refuse the field, so their calls are held at it.
        if address.host == Some(Host::OpenAi) {
            target.service_tier.get_or_insert_with(|| "default".into());
        }
        target
    }

    fn access(&self, address: &Address) -> Result<Access, SetupError> {
        let Self {
            provider, model, ..
        } = self;
        let access = |key, hook, help: &str| Access {
            key,
            hook,
            help: help.into(),
            missing: None,
        };
        if let Some(hook) = &self.credentials {
            return Ok(access(None, Some(hook.clone()), "check the credentials"));
        }
        let variable = self.key_variable()?;
        if let Some(key) = &self.api_key {
            return Ok(access(Some(key.trim().into()), None, "check the key"));
        }

        let without_key = access(
            None,
            None,
            "no key was sent, so name its variable in `api_key_env`",
        );
        // A server elsewhere may be another company's, which must not get the provider's key by default.
        let is_foreign = self.location.base_url.is_some()
            && !address.is_loopback()
            && !address.is_owned_by(*provider);
        if is_foreign && self.api_key_env.is_none() {
            return Ok(without_key);
        }
        if let Some(key) = env(variable) {
            return Ok(access(
                Some(key),
                None,
                &format!("check the key in {variable}"),
            ));
        }

        let mut help = format!("set it, as in `export {variable}=...`");
        if self.api_key_env.is_none() {
            if let Some((hook, help)) = of_cloud(*provider, address) {
                return Ok(access(None, Some(hook), help));
            }
            if provider.is_cloud() {
                help += &format!(
                    ", or build with the cargo feature `{provider}` to use the cloud's own credentials"
                );
            } else if address.is_given || *provider == Provider::Ollama {
                return Ok(without_key);
            }
        }
        let missing = SetupError::new(
            format!("`{provider}:{model}` needs a key, and {variable} is not set"),
            help,
        );
        Ok(Access {
            missing: Some(missing),
            ..without_key
        })
    }

    /// The variable in which the key is looked for.
    fn key_variable(&self) -> Result<&str, SetupError> {
        let usual = self.provider.defaults().key_envs;
        match &self.api_key_env {
            // The name is shown in errors, so anything that could be the key itself is refused unseen.
            Some(name) if !is_variable_name(name) && std::env::var_os(name).is_none() => {
                Err(SetupError::new(
                    "`api_key_env` is not the name of a variable",
                    "put the key in a variable, and give its bare name in capitals, as in LLM_KEY",
                ))
            }
            Some(name) => Ok(name),
            None => Ok(usual
                .iter()
                .copied()
                .find(|name| env(name).is_some())
                .unwrap_or(usual[0])),
        }
    }

    /// Whatever must be kept out of errors.
    fn secrets(&self, key: Option<&str>, url: &Url, proxy: Option<&Url>) -> Vec<String> {
        let in_headers = self
            .headers
            .iter()
            .filter_map(|(_, value)| value.split_whitespace().last());
        let passwords = url
            .password()
            .into_iter()
            .chain(proxy.and_then(Url::password));
        let in_query = url.query_pairs().map(|(_, value)| value.into_owned());
        key.into_iter()
            .chain(in_headers)
            .chain(passwords)
            .map(String::from)
            .chain(in_query)
            .collect()
    }
}

fn key_headers(target: &Target, key: &str) -> Vec<(String, String)> {
    let plain = |name: &str| (name.to_owned(), key.to_owned());
    match (target.provider, target.dialect) {
        (Provider::Anthropic, _) => vec![plain("x-api-key")],
        (Provider::Gemini, _) => vec![plain("x-goog-api-key")],
        (Provider::Azure, Dialect::Anthropic) => vec![plain("x-api-key"), plain("api-key")],
        (Provider::Azure, _) => vec![plain("api-key")],
        _ => vec![("authorization".into(), format!("Bearer {key}"))],
    }
}

fn header_map(headers: impl Iterator<Item = (String, String)>) -> Result<HeaderMap, SetupError> {
    let mut map = HeaderMap::new();
    map.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    map.insert(
        USER_AGENT,
        HeaderValue::from_static(concat!("handoff/", env!("CARGO_PKG_VERSION"))),
    );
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

impl fmt::Debug for HttpModelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HttpModelBuilder({}:{})", self.provider, self.model)
    }
}

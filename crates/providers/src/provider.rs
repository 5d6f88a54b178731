//! The providers, and what each one's defaults are.

use std::fmt;
use std::str::FromStr;

use handoff_runtime::SetupError;

use crate::codec::Dialect;

/// The provider of models that run in this process, which is not served over HTTP.
const LOCAL: &str = "local";

/// Whether this names the provider of models that run in this process.
pub fn is_local(provider: &str) -> bool {
    provider.trim().eq_ignore_ascii_case(LOCAL)
}

/// An API that serves models.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provider {
    /// OpenAI's Responses API: `openai`.
    OpenAi,
    /// Chat Completions, as OpenAI, OpenRouter, Groq, xAI, DeepSeek, vLLM and llama.cpp serve it: `openai-chat`.
    OpenAiChat,
    /// Anthropic's Messages API: `anthropic`.
    Anthropic,
    /// Google's Gemini API: `gemini`.
    Gemini,
    /// Mistral's chat API: `mistral`.
    Mistral,
    /// An Ollama server: `ollama`.
    Ollama,
    /// Azure OpenAI and Microsoft Foundry: `azure`. The model's name is its deployment's.
    Azure,
    /// Amazon Bedrock: `bedrock`.
    Bedrock,
    /// Google Cloud's Vertex AI: `vertex`.
    Vertex,
}

pub(crate) struct Defaults {
    pub name: &'static str,
    /// Nothing for a cloud, whose address depends on the account.
    pub base_url: Option<&'static str>,
    pub base_url_env: &'static str,
    pub key_envs: &'static [&'static str],
    /// Added to a base URL that does not end in a version, since the provider's own clients leave it out.
    pub version: Option<&'static str>,
}

/// Words in the names of models that Azure serves only through Chat Completions.
const AZURE_CHAT_FAMILIES: [&str; 11] = [
    "stral",
    "deepseek",
    "grok",
    "llama",
    "phi-",
    "kimi",
    "cohere",
    "command",
    "mai-",
    "gpt-oss",
    "model-router",
];

impl Provider {
    const ALL: [Self; 9] = [
        Self::OpenAi,
        Self::OpenAiChat,
        Self::Anthropic,
        Self::Gemini,
        Self::Mistral,
        Self::Ollama,
        Self::Azure,
        Self::Bedrock,
        Self::Vertex,
    ];

    pub(crate) fn defaults(self) -> Defaults {
        match self {
            Self::OpenAi => Defaults {
                name: "openai",
                base_url: Some("https://api.openai.com/v1"),
                base_url_env: "OPENAI_BASE_URL",
                key_envs: &["OPENAI_API_KEY"],
                version: None,
            },
            Self::OpenAiChat => Defaults {
                name: "openai-chat",
                ..Self::OpenAi.defaults()
            },
            Self::Anthropic => Defaults {
                name: "anthropic",
                base_url: Some("https://api.anthropic.com"),
                base_url_env: "ANTHROPIC_BASE_URL",
                key_envs: &["ANTHROPIC_API_KEY"],
                version: Some("v1"),
            },
            Self::Gemini => Defaults {
                name: "gemini",
                base_url: Some("https://generativelanguage.googleapis.com"),
                base_url_env: "GOOGLE_GEMINI_BASE_URL",
                key_envs: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
                version: Some("v1beta"),
            },
            Self::Mistral => Defaults {
                name: "mistral",
                base_url: Some("https://api.mistral.ai"),
                base_url_env: "MISTRAL_BASE_URL",
                key_envs: &["MISTRAL_API_KEY"],
                version: Some("v1"),
            },
            Self::Ollama => Defaults {
                name: "ollama",
                base_url: Some("http://127.0.0.1:11434"),
                base_url_env: "OLLAMA_HOST",
                key_envs: &["OLLAMA_API_KEY"],
                version: Some("v1"),
            },
            Self::Azure => Defaults {
                name: "azure",
                base_url: None,
                base_url_env: "AZURE_OPENAI_ENDPOINT",
                key_envs: &["AZURE_OPENAI_API_KEY", "AZURE_API_KEY"],
                version: None,
            },
            Self::Bedrock => Defaults {
                name: "bedrock",
                base_url: None,
                base_url_env: "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
                key_envs: &["AWS_BEARER_TOKEN_BEDROCK"],
                version: None,
            },
            Self::Vertex => Defaults {
                name: "vertex",
                base_url: None,
                base_url_env: "GOOGLE_VERTEX_BASE_URL",
                key_envs: &["GOOGLE_OAUTH_ACCESS_TOKEN"],
                version: Some("v1"),
            },
        }
    }

    pub(crate) fn is_cloud(self) -> bool {
        matches!(self, Self::Azure | Self::Bedrock | Self::Vertex)
    }

    /// The dialect in which this provider serves a model. A cloud serves several, told apart by the model's name.
    pub(crate) fn dialect(self, model: &str) -> Dialect {
        let model = model.to_lowercase();
        match self {
            Self::OpenAi => Dialect::Responses,
            Self::OpenAiChat | Self::Mistral | Self::Ollama => Dialect::Chat,
            Self::Anthropic => Dialect::Anthropic,
            Self::Gemini => Dialect::Gemini,
            Self::Azure | Self::Bedrock | Self::Vertex if model.contains("claude") => {
                Dialect::Anthropic
            }
            Self::Azure
                if AZURE_CHAT_FAMILIES
                    .iter()
                    .any(|family| model.contains(family)) =>
            {
                Dialect::Chat
            }
            Self::Azure => Dialect::Responses,
            Self::Bedrock if model.contains("openai.gpt-") && !model.contains("gpt-oss") => {
                Dialect::Responses
            }
            Self::Vertex if model.starts_with("gemini") => Dialect::Gemini,
            Self::Bedrock | Self::Vertex => Dialect::Chat,
        }
    }

    fn names() -> impl Iterator<Item = &'static str> + Clone {
        Self::ALL
            .into_iter()
            .map(|provider| provider.defaults().name)
            .chain([LOCAL])
    }
}

impl FromStr for Provider {
    type Err = SetupError;

    fn from_str(name: &str) -> Result<Self, SetupError> {
        if is_local(name) {
            let help = "build with the cargo feature `local`, or use another provider";
            return Err(SetupError::new(
                "the `local` provider is not in this build",
                help,
            ));
        }
        let found = Self::ALL.into_iter().find(|provider| {
            name.trim()
                .replace('_', "-")
                .eq_ignore_ascii_case(provider.defaults().name)
        });
        found.ok_or_else(|| {
            SetupError::new(
                format!("`{name}` is no provider"),
                handoff_graph::suggest(name, Self::names()),
            )
        })
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.defaults().name)
    }
}

/// The provider and the model of `provider:model`.
pub fn split_spec(spec: &str) -> Result<(&str, &str), SetupError> {
    let parts = spec
        .split_once(':')
        .map(|(provider, model)| (provider.trim(), model.trim()));
    parts
        .filter(|(provider, model)| !provider.is_empty() && !model.is_empty())
        .ok_or_else(|| {
            let providers = Provider::names().collect::<Vec<_>>().join(", ");
            SetupError::new(
                format!("`{spec}` is not of the form provider:model"),
                format!(
                    "write it like mistral:mistral-large-latest; the providers are {providers}"
                ),
            )
        })
}

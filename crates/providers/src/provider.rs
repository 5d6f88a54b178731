//! The providers, and what each one's defaults are.

use std::fmt;
use std::str::FromStr;

use handoff_runtime::SetupError;

use crate::codec::{Codec, anthropic::Anthropic, chat::Chat, gemini::Gemini, responses::Responses};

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
    /// Chat Completions, as OpenAI, Azure, OpenRouter, DeepSeek, vLLM and llama.cpp serve it: `openai-chat`.
    OpenAiChat,
    /// Anthropic's Messages API: `anthropic`.
    Anthropic,
    /// Google's Gemini API: `gemini`.
    Gemini,
    /// Mistral's chat API: `mistral`.
    Mistral,
    /// An Ollama server: `ollama`.
    Ollama,
}

pub(crate) struct Defaults {
    pub name: &'static str,
    pub base_url: &'static str,
    pub base_url_env: &'static str,
    pub key_envs: &'static [&'static str],
    /// Added to a base URL that does not end in a version, since the provider's own clients leave it out.
    pub version: Option<&'static str>,
}

impl Provider {
    const ALL: [Self; 6] = [Self::OpenAi, Self::OpenAiChat, Self::Anthropic, Self::Gemini, Self::Mistral, Self::Ollama];

    pub(crate) fn defaults(self) -> Defaults {
        let (name, base_url, base_url_env, key_envs, version): (_, _, _, &[&str], _) = match self {
            Self::OpenAi => ("openai", "https://api.openai.com/v1", "OPENAI_BASE_URL", &["OPENAI_API_KEY"], None),
            Self::OpenAiChat => {
                ("openai-chat", "https://api.openai.com/v1", "OPENAI_BASE_URL", &["OPENAI_API_KEY"], None)
            }
            Self::Anthropic => {
                ("anthropic", "https://api.anthropic.com", "ANTHROPIC_BASE_URL", &["ANTHROPIC_API_KEY"], Some("v1"))
            }
            Self::Gemini => (
                "gemini",
                "https://generativelanguage.googleapis.com",
                "GOOGLE_GEMINI_BASE_URL",
                &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
                Some("v1beta"),
            ),
            Self::Mistral => {
                ("mistral", "https://api.mistral.ai", "MISTRAL_BASE_URL", &["MISTRAL_API_KEY"], Some("v1"))
            }
            Self::Ollama => ("ollama", "http://127.0.0.1:11434", "OLLAMA_HOST", &["OLLAMA_API_KEY"], Some("v1")),
        };
        Defaults { name, base_url, base_url_env, key_envs, version }
    }

    pub(crate) fn codec(self) -> &'static dyn Codec {
        match self {
            Self::OpenAi => &Responses,
            Self::OpenAiChat | Self::Mistral | Self::Ollama => &Chat,
            Self::Anthropic => &Anthropic,
            Self::Gemini => &Gemini,
        }
    }

    fn names() -> impl Iterator<Item = &'static str> + Clone {
        Self::ALL.into_iter().map(|provider| provider.defaults().name).chain([LOCAL])
    }
}

impl FromStr for Provider {
    type Err = SetupError;

    fn from_str(name: &str) -> Result<Self, SetupError> {
        if is_local(name) {
            let help = "build with the cargo feature `local`, or use another provider";
            return Err(SetupError::new("the `local` provider is not in this build", help));
        }
        let found = Self::ALL
            .into_iter()
            .find(|provider| name.trim().replace('_', "-").eq_ignore_ascii_case(provider.defaults().name));
        found.ok_or_else(|| {
            SetupError::new(format!("`{name}` is no provider"), handoff_graph::suggest(name, Self::names()))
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
    let parts = spec.split_once(':').map(|(provider, model)| (provider.trim(), model.trim()));
    parts.filter(|(provider, model)| !provider.is_empty() && !model.is_empty()).ok_or_else(|| {
        let providers = Provider::names().collect::<Vec<_>>().join(", ");
        SetupError::new(
            format!("`{spec}` is not of the form provider:model"),
            format!("write it like mistral:mistral-large-latest; the providers are {providers}"),
        )
    })
}

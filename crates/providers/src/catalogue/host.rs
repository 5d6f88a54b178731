//! The companies whose prices the catalogue has, and the servers that are theirs.

use crate::provider::Provider;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Host {
    OpenAi,
    Anthropic,
    Gemini,
    Mistral,
    XAi,
    DeepSeek,
    Azure,
    Bedrock,
    BedrockMantle,
    Vertex,
    OpenRouter,
    Groq,
    Together,
}

const DOMAINS: [(&str, Host); 14] = [
    ("api.openai.com", Host::OpenAi),
    ("api.anthropic.com", Host::Anthropic),
    ("generativelanguage.googleapis.com", Host::Gemini),
    ("mistral.ai", Host::Mistral),
    ("api.x.ai", Host::XAi),
    ("api.deepseek.com", Host::DeepSeek),
    ("openai.azure.com", Host::Azure),
    ("cognitiveservices.azure.com", Host::Azure),
    ("ai.azure.com", Host::Azure),
    ("api.cognitive.microsoft.com", Host::Azure),
    ("openrouter.ai", Host::OpenRouter),
    ("api.groq.com", Host::Groq),
    ("api.together.xyz", Host::Together),
    ("api.together.ai", Host::Together),
];

impl Host {
    /// Those who make the models that they serve. Their prices are the list prices.
    pub(super) const MAKERS: [Self; 6] = [
        Self::OpenAi,
        Self::Anthropic,
        Self::Gemini,
        Self::DeepSeek,
        Self::XAi,
        Self::Mistral,
    ];

    /// Who bills a provider's calls to this server. A cloud does so also behind a gateway.
    pub(crate) fn of(provider: Provider, server: &str) -> Option<Self> {
        match (provider, Self::named(server)) {
            (Provider::Azure, _) => Some(Self::Azure),
            (Provider::Bedrock, Some(Self::BedrockMantle)) => Some(Self::BedrockMantle),
            (Provider::Bedrock, _) => Some(Self::Bedrock),
            (Provider::Vertex, _) => Some(Self::Vertex),
            (_, named) => named,
        }
    }

    /// Whose server has this name.
    pub(crate) fn named(server: &str) -> Option<Self> {
        let is_under = |domain: &str| {
            server
                .strip_suffix(domain)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        let has_label = |start: &str| server.split('.').any(|label| label.starts_with(start));
        // Anyone can have a name under amazonaws.com, such as a bucket's, but only in some other service's part of it.
        let is_bedrock = || {
            let mut labels = server
                .rsplit('.')
                .skip(2)
                .skip_while(|label| *label == "vpce");
            let (region, service) = (
                labels.next().unwrap_or_default(),
                labels.next().unwrap_or_default(),
            );
            service.starts_with("bedrock-runtime") && !region.starts_with("s3")
        };

        if is_under("amazonaws.com") && is_bedrock() {
            Some(Self::Bedrock)
        } else if is_under("api.aws") && has_label("bedrock-mantle") {
            Some(Self::BedrockMantle)
        } else if is_under("googleapis.com")
            && server.contains("aiplatform")
            && !has_label("storage")
        {
            Some(Self::Vertex)
        } else {
            DOMAINS
                .into_iter()
                .find(|(domain, _)| is_under(domain))
                .map(|(_, host)| host)
        }
    }

    /// Its name in the catalogue.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
            Self::Mistral => "mistral",
            Self::XAi => "xai",
            Self::DeepSeek => "deepseek",
            Self::Azure => "azure",
            Self::Bedrock => "bedrock",
            Self::BedrockMantle => "bedrock-mantle",
            Self::Vertex => "vertex",
            Self::OpenRouter => "openrouter",
            Self::Groq => "groq",
            Self::Together => "together",
        }
    }
}

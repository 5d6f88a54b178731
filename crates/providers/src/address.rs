//! Where a model is served, from its provider, its settings and the usual variables.

use handoff_runtime::SetupError;
use reqwest::Url;

use crate::catalogue::Host;
use crate::codec::Dialect;
use crate::provider::Provider;
use crate::tariff::azure_zone_percent;

/// The endpoints that a user may paste with an address.
const ENDPOINTS: [(&str, Dialect); 3] = [
    ("/chat/completions", Dialect::Chat),
    ("/responses", Dialect::Responses),
    ("/messages", Dialect::Anthropic),
];

/// What the user has said of where a model is.
#[derive(Clone, Default)]
pub(crate) struct Location {
    pub base_url: Option<String>,
    pub region: Option<String>,
    pub project: Option<String>,
}

pub(crate) struct Address {
    /// What a codec's paths are added to.
    pub base: Url,
    pub dialect: Dialect,
    pub host: Option<Host>,
    pub region: Option<String>,
    /// A setting or a variable has replaced the provider's own.
    pub is_given: bool,
    /// What a cloud's address still lacks. It is reported with missing keys, so that a file can be checked without it.
    pub missing: Option<SetupError>,
}

pub(crate) fn env(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

/// The error never quotes the address, which may hold a password.
pub(crate) fn parse_url(setting: &str, text: &str) -> Result<Url, SetupError> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host());
    url.ok_or_else(|| {
        SetupError::new(
            format!("`{setting}` is not an http or https address"),
            "write it in full, as in http://127.0.0.1:8080/v1",
        )
    })
}

impl Address {
    pub(crate) fn new(
        provider: Provider,
        model: &str,
        location: &Location,
    ) -> Result<Self, SetupError> {
        refuse_misplaced(provider, location)?;
        let defaults = provider.defaults();
        let given = location
            .base_url
            .clone()
            .or_else(|| env(defaults.base_url_env).map(|url| with_scheme(provider, url)));
        let given = given.map(|url| parse_url("base_url", &url)).transpose()?;
        let region = region(provider, location, given.as_ref())?;

        let lacks = |what: &str, help: &str| {
            Some(SetupError::new(
                format!("`{provider}:{model}` needs {what}"),
                help,
            ))
        };
        let mut missing = match (provider, &given, &region) {
            (Provider::Azure, None, _) => lacks(
                "the address of its resource",
                "set `base_url` or AZURE_OPENAI_ENDPOINT, as in https://NAME.openai.azure.com",
            ),
            (Provider::Bedrock, _, None) => {
                lacks("a region", "set `region` or AWS_REGION, as in us-east-1")
            }
            _ => None,
        };

        let is_given = given.is_some();
        let mut base = given.map_or_else(
            || parse_url("region", &own_address(provider, region.as_deref())),
            Ok,
        )?;
        let mut dialect = provider.dialect(model);
        match take_endpoint(&mut base, |pasted| provider.is_cloud() || pasted == dialect) {
            Some(pasted) if provider.is_cloud() => dialect = pasted,
            _ if matches!(provider, Provider::Azure | Provider::Bedrock) => {
                add_dialect(&mut base, dialect)
            }
            _ if provider == Provider::Vertex => {
                let project = location
                    .project
                    .clone()
                    .or_else(|| env("GOOGLE_CLOUD_PROJECT"));
                if project.is_none() {
                    missing = lacks(
                        "a project",
                        "set `project` or GOOGLE_CLOUD_PROJECT to its id",
                    );
                }
                add_version(&mut base, defaults.version);
                let project = project.unwrap_or_default();
                extend(
                    &mut base,
                    [
                        "projects",
                        project.trim(),
                        "locations",
                        region.as_deref().unwrap_or_default(),
                    ],
                );
                extend(&mut base, vertex_publisher(model, dialect));
            }
            _ => add_version(&mut base, defaults.version),
        }

        let host = Host::of(provider, base.host_str().unwrap_or_default());
        Ok(Self {
            base,
            dialect,
            host,
            region,
            is_given,
            missing,
        })
    }

    pub(crate) fn server(&self) -> &str {
        self.base.host_str().unwrap_or_default()
    }

    pub(crate) fn is_loopback(&self) -> bool {
        let address = self
            .server()
            .trim_matches(['[', ']'])
            .parse::<std::net::IpAddr>();
        self.server() == "localhost" || address.is_ok_and(|address| address.is_loopback())
    }

    /// Whether the server belongs to the provider, and so may be given its usual key.
    pub(crate) fn is_owned_by(&self, provider: Provider) -> bool {
        let by_name = Host::named(self.server());
        match provider.defaults().base_url {
            Some(own) => Url::parse(own).is_ok_and(|own| own.host_str() == Some(self.server())),
            None => by_name.is_some() && by_name == self.host,
        }
    }

    /// Whether calls stay in one part of the world, for which a host may charge more.
    pub(crate) fn is_regional(&self) -> bool {
        match self.host {
            Some(Host::OpenAi) => self.server() != "api.openai.com",
            Some(Host::Vertex) => self
                .region
                .as_deref()
                .is_some_and(|region| region != "global"),
            _ => false,
        }
    }
}

fn refuse_misplaced(provider: Provider, location: &Location) -> Result<(), SetupError> {
    let (key, providers) = match location {
        Location {
            region: Some(_), ..
        } if !provider.is_cloud() => ("region", "`azure`, `bedrock` and `vertex`"),
        Location {
            project: Some(_), ..
        } if provider != Provider::Vertex => ("project", "`vertex`"),
        _ => return Ok(()),
    };
    Err(SetupError::new(
        format!("`{provider}` has no `{key}`"),
        format!("leave it out; it is for {providers}"),
    ))
}

/// `OLLAMA_HOST` is usually a bare host, with or without a port.
fn with_scheme(provider: Provider, host: String) -> String {
    match provider {
        Provider::Ollama if !host.contains("://") => {
            format!(
                "http://{host}{}",
                if host.contains(':') { "" } else { ":11434" }
            )
        }
        _ => host,
    }
}

/// The region as it is set, or else as the address or the usual variables have it.
fn region(
    provider: Provider,
    location: &Location,
    given: Option<&Url>,
) -> Result<Option<String>, SetupError> {
    let in_address = || {
        let server = given?.host_str()?;
        let mut labels = server
            .split('.')
            .skip_while(|label| !label.starts_with("bedrock-"));
        let region = match Host::named(server)? {
            Host::Bedrock | Host::BedrockMantle => labels.nth(1),
            Host::Vertex => server.strip_suffix("-aiplatform.googleapis.com"),
            _ => None,
        };
        region.map(String::from)
    };
    let usual = || match provider {
        Provider::Bedrock => env("AWS_REGION").or_else(|| env("AWS_DEFAULT_REGION")),
        Provider::Vertex => env("GOOGLE_CLOUD_LOCATION").or_else(|| Some("global".into())),
        _ => None,
    };
    let Some(region) = location.region.clone().or_else(in_address).or_else(usual) else {
        return Ok(None);
    };

    // It becomes part of a server's name.
    let region = region.trim().to_lowercase();
    if region.is_empty()
        || !region
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-')
    {
        let help = "give its code, of letters, digits and hyphens, as in us-east-1 or europe-west4";
        return Err(SetupError::new(
            "`region` is not the name of a region",
            help,
        ));
    }
    if provider == Provider::Azure && azure_zone_percent(&region).is_none() {
        return Err(SetupError::new(
            format!(
                "`{region}` is not one of Azure's data zones, which is what `region` names there"
            ),
            "write `global`, `us`, `eu`, `apac` or `us-gov`; for a deployment in one region, leave it out and set `price`",
        ));
    }
    Ok(Some(region))
}

/// Where the provider itself serves models. An address that lacks a part ends in `.invalid`, and is never called.
fn own_address(provider: Provider, region: Option<&str>) -> String {
    match (provider, region) {
        (Provider::Bedrock, Some(region)) => {
            format!("https://bedrock-runtime.{region}.amazonaws.com")
        }
        (Provider::Vertex, Some("global")) => "https://aiplatform.googleapis.com".into(),
        (Provider::Vertex, Some(area @ ("us" | "eu"))) => {
            format!("https://aiplatform.{area}.rep.googleapis.com")
        }
        (Provider::Vertex, Some(region)) => format!("https://{region}-aiplatform.googleapis.com"),
        _ => provider
            .defaults()
            .base_url
            .map_or_else(|| format!("https://{provider}.invalid"), Into::into),
    }
}

/// Takes a wanted endpoint off the end of `url`, and says whose it was.
fn take_endpoint(url: &mut Url, is_wanted: impl Fn(Dialect) -> bool) -> Option<Dialect> {
    let path = url.path().trim_end_matches('/').to_owned();
    let mut wanted = ENDPOINTS
        .into_iter()
        .filter(|(_, dialect)| is_wanted(*dialect));
    let pasted =
        wanted.find_map(|(endpoint, dialect)| Some((path.strip_suffix(endpoint)?, dialect)));
    url.set_path(pasted.map_or(&path, |(base, _)| base));
    pasted.map(|(_, dialect)| dialect)
}

fn add_version(url: &mut Url, version: Option<&str>) {
    let has_version = url
        .path()
        .rsplit('/')
        .next()
        .is_some_and(|last| last.starts_with("v1"));
    if !has_version {
        extend(url, version);
    }
}

/// Azure and Bedrock serve each maker's dialect in a folder of its own.
fn add_dialect(url: &mut Url, dialect: Dialect) {
    let path = url.path().to_owned();
    let folders = ["/openai/v1", "/openai", "/anthropic/v1", "/anthropic"];
    match folders.iter().find_map(|folder| path.strip_suffix(folder)) {
        Some(root) => url.set_path(root),
        None if path.ends_with("/v1") => return,
        None => {}
    }
    extend(
        url,
        [
            if dialect == Dialect::Anthropic {
                "anthropic"
            } else {
                "openai"
            },
            "v1",
        ],
    );
}

fn vertex_publisher(model: &str, dialect: Dialect) -> [&'static str; 2] {
    match dialect {
        Dialect::Gemini => ["publishers", "google"],
        Dialect::Anthropic => ["publishers", "anthropic"],
        _ if model.to_lowercase().contains("stral") => ["publishers", "mistralai"],
        _ => ["endpoints", "openapi"],
    }
}

/// Adds path segments, each of which stays one whatever it holds.
pub(crate) fn extend(url: &mut Url, segments: impl IntoIterator<Item = impl AsRef<str>>) {
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
}

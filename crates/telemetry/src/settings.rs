//! The standard `OTEL_*` variables that the SDK leaves to its user.

use std::time::Duration;

use handoff_runtime::SetupError;
use handoff_runtime::internal::telemetry::Recipient;

const CONTENT_BYTES: usize = 16 * 1024;
/// The exporters need some timeout, so none is a year.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    Traces,
    Metrics,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wire {
    Protobuf,
    Json,
    Grpc,
}

/// An empty variable counts as unset.
pub(crate) fn var(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

fn word(name: &str) -> Option<String> {
    var(name).map(|value| value.to_lowercase())
}

fn number(name: &str) -> Option<u64> {
    var(name)?.parse().ok()
}

impl Signal {
    fn word(self) -> &'static str {
        match self {
            Self::Traces => "TRACES",
            Self::Metrics => "METRICS",
        }
    }

    /// An OTLP setting, from the signal's own variable or else the common one.
    pub(crate) fn otlp(self, setting: &str) -> Option<String> {
        var(&format!("OTEL_EXPORTER_OTLP_{}_{setting}", self.word()))
            .or_else(|| var(&format!("OTEL_EXPORTER_OTLP_{setting}")))
    }

    /// How the signal is exported, if it is.
    pub(crate) fn wire(self) -> Result<Option<Wire>, SetupError> {
        let exporter = format!("OTEL_{}_EXPORTER", self.word());
        let is_on = match word(&exporter).as_deref() {
            _ if word("OTEL_SDK_DISABLED").is_some_and(|value| value == "true") => false,
            None => self.otlp("ENDPOINT").is_some(),
            Some("none") => false,
            Some(names) if names.split(',').any(|name| name.trim() == "otlp") => true,
            // The variable may be meant for another process, and telemetry must not keep this one from running.
            Some(other) => {
                warn(&format!(
                    "{exporter} is `{other}`, and only `otlp` and `none` are supported, so that signal is not exported"
                ));
                false
            }
        };
        if !is_on {
            return Ok(None);
        }

        let protocol = self
            .otlp("PROTOCOL")
            .map(|protocol| protocol.to_lowercase());
        let wire = match protocol.as_deref() {
            None | Some("http/protobuf") => Wire::Protobuf,
            Some("http/json") => Wire::Json,
            Some("grpc") => Wire::Grpc,
            Some(other) => {
                return Err(SetupError::new(
                    format!("the OTLP protocol `{other}` is unknown"),
                    "use http/protobuf, http/json or grpc",
                ));
            }
        };
        let is_address =
            |endpoint: String| endpoint.starts_with("http://") || endpoint.starts_with("https://");
        if !self.endpoint(wire).is_none_or(is_address) {
            return Err(SetupError::new(
                "the OTLP endpoint is not an http or https address",
                "set OTEL_EXPORTER_OTLP_ENDPOINT like http://localhost:4318",
            ));
        }
        Ok(Some(wire))
    }

    /// That of gRPC may lack its scheme, and is then secure unless it is said not to be, or is on this machine.
    pub(crate) fn endpoint(self, wire: Wire) -> Option<String> {
        let endpoint = self.otlp("ENDPOINT")?;
        if wire != Wire::Grpc || endpoint.contains("://") {
            return Some(endpoint);
        }
        let is_local = ["localhost:", "127.0.0.1:", "[::1]:"]
            .iter()
            .any(|host| endpoint.starts_with(host));
        let is_insecure = match self.otlp("INSECURE") {
            Some(said) => said.eq_ignore_ascii_case("true"),
            None => {
                is_local && self.otlp("CERTIFICATE").is_none() && self.otlp("CLIENT_KEY").is_none()
            }
        };
        let scheme = if is_insecure { "http" } else { "https" };
        Some(format!("{scheme}://{endpoint}"))
    }

    /// A setting of 0 means no limit.
    pub(crate) fn timeout(self) -> Duration {
        let batch = number("OTEL_BSP_EXPORT_TIMEOUT").filter(|_| self == Self::Traces);
        let own = self.otlp("TIMEOUT").and_then(|millis| millis.parse().ok());
        let limits = batch.into_iter().chain([own.unwrap_or(10_000)]);
        let shortest = limits.filter(|&millis| millis > 0).min();
        shortest.map_or(NO_TIMEOUT, Duration::from_millis)
    }

    /// The PEM of the authority that the collector's certificate is checked against.
    pub(crate) fn certificate(self) -> Result<Option<Vec<u8>>, SetupError> {
        self.file("CERTIFICATE")
    }

    /// The PEMs of the certificate that the collector is shown, and of its key.
    pub(crate) fn identity(self) -> Result<Option<[Vec<u8>; 2]>, SetupError> {
        match (self.file("CLIENT_CERTIFICATE")?, self.file("CLIENT_KEY")?) {
            (Some(certificate), Some(key)) => Ok(Some([certificate, key])),
            (None, None) => Ok(None),
            _ => Err(SetupError::new(
                "the OTLP exporter has only one of a client certificate and its key",
                "set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY",
            )),
        }
    }

    /// The error never quotes the variable, into which a key itself may have been pasted.
    fn file(self, setting: &str) -> Result<Option<Vec<u8>>, SetupError> {
        let read = self.otlp(setting).map(std::fs::read).transpose();
        read.map_err(|error| {
            SetupError::new(
                format!("cannot read the file of OTEL_EXPORTER_OTLP_{setting}: {error}"),
                "give the path of a PEM file",
            )
        })
    }
}

pub(crate) fn warn(words: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "warning: {words}");
}

/// The most characters of any text attribute.
pub(crate) fn attribute_limit() -> Option<usize> {
    number("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT")
        .or_else(|| number("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"))?
        .try_into()
        .ok()
}

/// The bytes to which content is cut, if it is recorded.
pub(crate) fn content_bytes() -> Option<usize> {
    let is_on = matches!(
        word("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").as_deref(),
        Some("true" | "span_only" | "span_and_event")
    );
    is_on.then(|| attribute_limit().unwrap_or(CONTENT_BYTES))
}

/// Which headers go out with a call.
pub(crate) struct Propagation {
    pub sends_trace: bool,
    pub baggage_to: &'static [Recipient],
}

impl Propagation {
    /// Baggage goes to a provider only on request, since that is another company.
    pub(crate) fn from_environment() -> Self {
        let Some(names) = word("OTEL_PROPAGATORS") else {
            return Self {
                sends_trace: true,
                baggage_to: &[Recipient::Peer],
            };
        };
        let mut propagation = Self {
            sends_trace: false,
            baggage_to: &[],
        };
        for name in names.split(',').map(str::trim) {
            match name {
                "tracecontext" => propagation.sends_trace = true,
                "baggage" => propagation.baggage_to = &[Recipient::Peer, Recipient::Outsider],
                "none" => {}
                other => warn(&format!(
                    "OTEL_PROPAGATORS names `{other}`, and only `tracecontext` and `baggage` are supported"
                )),
            }
        }
        propagation
    }
}

/// The name that the variables give the service, if they do.
pub(crate) fn service_name() -> Option<String> {
    let among_attributes = || {
        let attributes = var("OTEL_RESOURCE_ATTRIBUTES")?;
        let mut pairs = attributes
            .split(',')
            .filter_map(|pair| pair.split_once('='));
        let (_, name) = pairs.rfind(|(key, _)| key.trim() == "service.name")?;
        Some(name.trim().to_owned()).filter(|name| !name.is_empty())
    };
    var("OTEL_SERVICE_NAME").or_else(among_attributes)
}

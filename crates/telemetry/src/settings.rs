//! The standard `OTEL_*` variables that the SDK leaves to its user.

use std::time::Duration;

use handoff_runtime::SetupError;

const CONTENT_BYTES: usize = 16 * 1024;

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
        if is_on
            && self.otlp("ENDPOINT").is_some_and(|endpoint| {
                !endpoint.starts_with("http://") && !endpoint.starts_with("https://")
            })
        {
            return Err(SetupError::new(
                "the OTLP endpoint is not an http or https address",
                "set OTEL_EXPORTER_OTLP_ENDPOINT like http://localhost:4318",
            ));
        }
        Ok(
            match self
                .otlp("PROTOCOL")
                .map(|protocol| protocol.to_lowercase())
                .as_deref()
            {
                _ if !is_on => None,
                None | Some("http/protobuf") => Some(Wire::Protobuf),
                Some("http/json") => Some(Wire::Json),
                Some("grpc") => Some(Wire::Grpc),
                Some(other) => {
                    return Err(SetupError::new(
                        format!("the OTLP protocol `{other}` is unknown"),
                        "use http/protobuf, http/json or grpc",
                    ));
                }
            },
        )
    }

    pub(crate) fn timeout(self) -> Duration {
        let batch = number("OTEL_BSP_EXPORT_TIMEOUT").filter(|_| self == Self::Traces);
        let own = self
            .otlp("TIMEOUT")
            .and_then(|millis| millis.parse().ok())
            .unwrap_or(10_000);
        Duration::from_millis(batch.map_or(own, |batch| batch.min(own)))
    }

    /// The PEM of the authority that the collector's certificate is checked against.
    pub(crate) fn certificate(self) -> Result<Option<Vec<u8>>, SetupError> {
        let read = |path: String| {
            std::fs::read(&path).map_err(|error| {
                SetupError::new(
                    format!("cannot read {path}: {error}"),
                    "check OTEL_EXPORTER_OTLP_CERTIFICATE",
                )
            })
        };
        self.otlp("CERTIFICATE").map(read).transpose()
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

/// The names of the propagators. Baggage goes to a provider only on request, since it is another company.
pub(crate) fn propagators() -> Vec<String> {
    word("OTEL_PROPAGATORS")
        .unwrap_or("tracecontext".into())
        .split(',')
        .map(|name| name.trim().to_owned())
        .collect()
}

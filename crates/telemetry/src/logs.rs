//! Logs on stderr. `RUST_LOG` filters these and nothing else.

use std::fmt;
use std::io::IsTerminal;

use handoff_runtime::SetupError;
use opentelemetry::trace::TraceContextExt;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::{Format, Json, JsonFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer};

use crate::settings::var;

pub(crate) fn layer<S>() -> Result<impl Layer<S>, SetupError>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    // The exporter complains of every batch that a backend turns down, as Jaeger does metrics. Lost spans are reported at exit.
    // The MCP library quotes addresses, which may hold keys, and what fails in it is told where a call fails.
    let filter = EnvFilter::builder().parse_lossy(format!(
        "opentelemetry=off,rmcp=off,{}",
        var("RUST_LOG").unwrap_or("warn".into())
    ));
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let layer = match var("HANDOFF_LOG_FORMAT")
        .map(|format| format.to_lowercase())
        .as_deref()
    {
        None | Some("text") => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
        Some("json") => layer
            .json()
            .event_format(WithTrace(
                Format::default()
                    .json()
                    .flatten_event(true)
                    .with_span_list(false),
            ))
            .boxed(),
        Some(other) => {
            return Err(SetupError::new(
                format!("HANDOFF_LOG_FORMAT is `{other}`"),
                "use `text` or `json`",
            ));
        }
    };
    Ok(layer.with_filter(filter))
}

/// A JSON line that starts with the ids of its trace and span.
struct WithTrace(Format<Json>);

impl<S> FormatEvent<S, JsonFields> for WithTrace
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, JsonFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let trace = tracing::dispatcher::get_default(|dispatch| {
            let span = event.parent().or(dispatch.current_span().id()).cloned()?;
            tracing_opentelemetry::get_otel_context(&span, dispatch)
        });
        let Some(ids) = trace
            .map(|trace| trace.span().span_context().clone())
            .filter(|ids| ids.is_valid())
        else {
            return self.0.format_event(context, writer, event);
        };
        let mut line = String::new();
        self.0
            .format_event(context, Writer::new(&mut line), event)?;
        write!(
            writer,
            r#"{{"trace_id":"{}","span_id":"{}",{}"#,
            ids.trace_id(),
            ids.span_id(),
            line.strip_prefix('{').unwrap_or(&line)
        )
    }
}

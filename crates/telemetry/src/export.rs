//! The OTLP exporters and the providers around them.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::SetupError;
use opentelemetry_otlp::{
    MetricExporter, Protocol, SpanExporter, WithExportConfig, WithHttpConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider};

use crate::processor::{Counted, Finishing, Tally};
use crate::settings::{self, Signal, Wire, var};

/// The SDK's 2,048 would drop spans when a thousand runs end together.
const QUEUE: usize = 32_768;
/// With content on, the SDK's 512 spans would make bodies that collectors refuse.
const BATCH_WITH_CONTENT: usize = 64;

type Providers = (Option<SdkTracerProvider>, Option<SdkMeterProvider>);

fn failed(error: impl Display) -> SetupError {
    SetupError::new(
        format!("the OTLP exporter could not be set up: {error}"),
        "check the OTEL_EXPORTER_OTLP_* variables",
    )
}

/// Builds an exporter of either signal. The two builders share their methods and no trait.
macro_rules! exporter {
    ($exporter:ident, $signal:expr, $wire:expr) => {
        match $wire {
            #[cfg(feature = "grpc")]
            Wire::Grpc => {
                let _runtime = grpc::runtime()?.enter();
                grpc::configured($exporter::builder().with_tonic(), $signal)?
                    .build()
                    .map_err(failed)
            }
            #[cfg(not(feature = "grpc"))]
            Wire::Grpc => Err(SetupError::new(
                "OTLP over gRPC is not in this build",
                "use http/protobuf, usually on port 4318, or build with the cargo feature `grpc`",
            )),
            wire => {
                let protocol = if wire == Wire::Json {
                    Protocol::HttpJson
                } else {
                    Protocol::HttpBinary
                };
                $exporter::builder()
                    .with_http()
                    .with_protocol(protocol)
                    .with_timeout($signal.timeout())
                    .with_http_client(http_client($signal)?)
                    .build()
                    .map_err(failed)
            }
        }
    };
}

pub(crate) fn providers(service: &str, tally: &Arc<Tally>) -> Result<Providers, SetupError> {
    let (traces, metrics) = (Signal::Traces.wire()?, Signal::Metrics.wire()?);
    if traces.is_none() && metrics.is_none() {
        return Ok((None, None));
    }
    let build = || {
        let service = settings::service_name().unwrap_or_else(|| service.to_owned());
        let resource = Resource::builder().with_service_name(service).build();
        let traces = traces.map(|wire| {
            Ok(tracer_provider(
                exporter!(SpanExporter, Signal::Traces, wire)?,
                resource.clone(),
                tally,
            ))
        });
        let metrics = metrics.map(|wire| {
            let exporter = exporter!(MetricExporter, Signal::Metrics, wire)?;
            Ok(SdkMeterProvider::builder()
                .with_resource(resource)
                .with_periodic_exporter(exporter)
                .build())
        });
        Ok((traces.transpose()?, metrics.transpose()?))
    };
    // A blocking HTTP client cannot be made inside an async runtime, which is where `init` is called.
    std::thread::scope(|scope| scope.spawn(build).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn tracer_provider(
    exporter: SpanExporter,
    resource: Resource,
    tally: &Arc<Tally>,
) -> SdkTracerProvider {
    let mut batch = BatchConfigBuilder::default();
    if var("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
        batch = batch.with_max_queue_size(QUEUE);
    }
    if var("OTEL_BSP_SCHEDULE_DELAY").is_none() {
        batch = batch.with_scheduled_delay(Duration::from_secs(1));
    }
    if var("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").is_none() && settings::content_bytes().is_some() {
        batch = batch.with_max_export_batch_size(BATCH_WITH_CONTENT);
    }
    let exporter = Counted {
        inner: exporter,
        tally: tally.clone(),
    };
    let inner = BatchSpanProcessor::builder(exporter)
        .with_batch_config(batch.build())
        .build();
    let processor = Finishing {
        inner,
        tally: tally.clone(),
        attribute_limit: settings::attribute_limit(),
    };
    SdkTracerProvider::builder()
        .with_resource(resource)
        .with_span_processor(processor)
        .build()
}

fn http_client(signal: Signal) -> Result<reqwest::blocking::Client, SetupError> {
    let mut builder = reqwest::blocking::Client::builder().timeout(signal.timeout());
    if let Some(pems) = signal.identity()? {
        let identity = reqwest::Identity::from_pem(&pems.join(&b'\n'));
        builder = builder.identity(
            identity.map_err(|_| failed("the client certificate or its key is not PEM"))?,
        );
    }
    let builder = match signal.certificate()? {
        Some(pem) => {
            builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem).map_err(failed)?)
        }
        None if signal
            .otlp("ENDPOINT")
            .is_none_or(|endpoint| endpoint.starts_with("http://")) =>
        {
            builder.tls_certs_only([])
        }
        None => builder,
    };
    builder.build().map_err(failed)
}

#[cfg(feature = "grpc")]
mod grpc {
    use std::sync::OnceLock;

    use handoff_runtime::SetupError;
    use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
    use opentelemetry_otlp::{WithExportConfig, WithTonicConfig};
    use tokio::runtime::{Builder, Runtime};

    use crate::settings::{Signal, Wire};

    /// The channel gets a runtime of its own, so that it still works while the application's shuts down.
    pub(super) fn runtime() -> Result<&'static Runtime, SetupError> {
        static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
        RUNTIME
            .get_or_init(|| {
                Builder::new_multi_thread()
                    .worker_threads(1)
                    .enable_all()
                    .build()
            })
            .as_ref()
            .map_err(super::failed)
    }

    pub(super) fn configured<B: WithExportConfig + WithTonicConfig>(
        builder: B,
        signal: Signal,
    ) -> Result<B, SetupError> {
        let builder = builder.with_timeout(signal.timeout());
        let authority = signal.certificate()?;
        let identity = signal.identity()?;
        let Some(endpoint) = signal.endpoint(Wire::Grpc) else {
            return Ok(builder);
        };
        if endpoint.starts_with("http://") {
            return Ok(builder.with_endpoint(endpoint));
        }

        let mut tls = match authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some([certificate, key]) = identity {
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        Ok(builder.with_endpoint(endpoint).with_tls_config(tls))
    }
}

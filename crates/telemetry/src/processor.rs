//! What happens to a span between its end and the collector: its attributes are finished, and it is counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use opentelemetry::{Array, Context, Value};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{BatchSpanProcessor, Span, SpanData, SpanExporter, SpanProcessor};

/// Spans that ended, and spans that the collector took.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    ended: AtomicU64,
    delivered: AtomicU64,
}

impl Tally {
    pub(crate) fn lost(&self) -> u64 {
        self.ended
            .load(Ordering::Relaxed)
            .saturating_sub(self.delivered.load(Ordering::Relaxed))
    }
}

#[derive(Debug)]
pub(crate) struct Finishing {
    pub inner: BatchSpanProcessor,
    pub tally: Arc<Tally>,
    pub attribute_limit: Option<usize>,
}

impl SpanProcessor for Finishing {
    fn on_start(&self, span: &mut Span, context: &Context) {
        self.inner.on_start(span, context);
    }

    fn on_end(&self, mut span: SpanData) {
        let of_events = span
            .events
            .events
            .iter_mut()
            .flat_map(|event| &mut event.attributes);
        for attribute in span.attributes.iter_mut().chain(of_events) {
            let Value::String(text) = &attribute.value else {
                continue;
            };
            // The conventions want a list here, which a `tracing` field cannot hold.
            if attribute.key.as_str() == "gen_ai.response.finish_reasons" {
                attribute.value = Value::Array(Array::String(vec![text.clone()]));
            } else if let Some((end, _)) = self
                .attribute_limit
                .and_then(|limit| text.as_str().char_indices().nth(limit))
            {
                attribute.value = text.as_str()[..end].to_owned().into();
            }
        }
        self.tally
            .ended
            .fetch_add(span.span_context.is_sampled().into(), Ordering::Relaxed);
        self.inner.on_end(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.inner.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

#[derive(Debug)]
pub(crate) struct Counted<E> {
    pub inner: E,
    pub tally: Arc<Tally>,
}

impl<E: SpanExporter> SpanExporter for Counted<E> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let spans = batch.len() as u64;
        self.inner.export(batch).await?;
        self.tally.delivered.fetch_add(spans, Ordering::Relaxed);
        Ok(())
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

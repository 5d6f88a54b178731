//! The metrics. Every attribute is a name from the topology or one of a few words, so cardinality is bounded.

use std::sync::Arc;

use handoff_runtime::internal::telemetry::{McpRequest, Measurement};
use handoff_runtime::{Totals, Usage};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Gauge, Histogram, Meter};

pub(crate) struct Instruments {
    call_time: Histogram<f64>,
    first_text: Histogram<f64>,
    agent_time: Histogram<f64>,
    tool_time: Histogram<f64>,
    http_time: Histogram<f64>,
    mcp_served_time: Histogram<f64>,
    mcp_sent_time: Histogram<f64>,
    /// Input, output, cache read, cache write, reasoning.
    tokens: [Counter<u64>; 5],
    /// Input and output of one call.
    call_tokens: [Histogram<u64>; 2],
    cost: Counter<f64>,
    handoffs: Counter<u64>,
    rulings: Counter<u64>,
    stops: Counter<u64>,
    pool_spent: Gauge<f64>,
    pool_left: Gauge<f64>,
}

fn text(key: &'static str, value: &str) -> KeyValue {
    KeyValue::new(key, Arc::<str>::from(value))
}

fn with_error<const N: usize>(
    attributes: [KeyValue; N],
    error: Option<&'static str>,
) -> Vec<KeyValue> {
    attributes
        .into_iter()
        .chain(error.map(|kind| KeyValue::new("error.type", kind)))
        .collect()
}

fn record_mcp(histogram: &Histogram<f64>, request: &McpRequest<'_>) {
    let method = KeyValue::new("mcp.method.name", request.method);
    let mut attributes = with_error([method], request.error);
    attributes.extend(request.tool.map(|tool| text("gen_ai.tool.name", tool)));
    histogram.record(request.time.as_secs_f64(), &attributes);
}

impl Instruments {
    pub(crate) fn new(meter: &Meter) -> Self {
        // The SDK's default buckets suit milliseconds.
        let seconds = |name| {
            meter
                .f64_histogram(name)
                .with_unit("s")
                .with_boundaries((0..17).map(|step| 0.01 * f64::from(1 << step)).collect())
                .build()
        };
        let tokens = [
            "input_tokens",
            "output_tokens",
            "cache_read.input_tokens",
            "cache_write.input_tokens",
            "reasoning.output_tokens",
        ];
        let per_call = |kind| {
            let histogram =
                meter.u64_histogram(format!("gen_ai.client.inference.operation.{kind}"));
            histogram
                .with_unit("{token}")
                .with_boundaries((0..12).map(|step| f64::from(1 << (2 * step))).collect())
                .build()
        };
        Self {
            call_time: seconds("gen_ai.client.inference.duration"),
            first_text: seconds("gen_ai.client.inference.time_to_first_chunk"),
            agent_time: seconds("gen_ai.invoke_agent.duration"),
            tool_time: seconds("gen_ai.execute_tool.duration"),
            http_time: seconds("http.server.request.duration"),
            mcp_served_time: seconds("mcp.server.operation.duration"),
            mcp_sent_time: seconds("mcp.client.operation.duration"),
            tokens: tokens.map(|kind| {
                meter
                    .u64_counter(format!("gen_ai.client.inference.usage.{kind}"))
                    .with_unit("{token}")
                    .build()
            }),
            call_tokens: [tokens[0], tokens[1]].map(per_call),
            cost: meter.f64_counter("handoff.cost").with_unit("{USD}").build(),
            handoffs: meter
                .u64_counter("handoff.handoffs")
                .with_unit("{handoff}")
                .build(),
            rulings: meter
                .u64_counter("handoff.learned.rulings")
                .with_unit("{request}")
                .build(),
            stops: meter
                .u64_counter("handoff.stops")
                .with_unit("{run}")
                .build(),
            pool_spent: meter.f64_gauge("handoff.pool.spent").build(),
            pool_left: meter.f64_gauge("handoff.pool.left").build(),
        }
    }

    pub(crate) fn record(&self, measurement: &Measurement<'_>) {
        match *measurement {
            Measurement::Call {
                agent,
                provider,
                model,
                time,
                first_text,
                usage,
                error,
            } => {
                let call = [
                    KeyValue::new("gen_ai.operation.name", "chat"),
                    text("gen_ai.provider.name", provider),
                    text("gen_ai.request.model", model),
                ];
                self.call_time
                    .record(time.as_secs_f64(), &with_error(call.clone(), error));
                first_text.inspect(|time| self.first_text.record(time.as_secs_f64(), &call));
                self.usage(usage, agent, call);
            }
            Measurement::Agent {
                operation,
                name,
                time,
                error,
            } => {
                let agent = [
                    KeyValue::new("gen_ai.operation.name", operation),
                    text("gen_ai.agent.name", name),
                ];
                self.agent_time
                    .record(time.as_secs_f64(), &with_error(agent, error));
            }
            Measurement::Tool { name, time, error } => self.tool_time.record(
                time.as_secs_f64(),
                &with_error([text("gen_ai.tool.name", name)], error),
            ),
            Measurement::Http {
                method,
                route,
                status,
                time,
            } => {
                let mut request = vec![
                    text("http.request.method", method),
                    KeyValue::new("http.response.status_code", i64::from(status)),
                    KeyValue::new("url.scheme", "http"),
                ];
                request.extend(route.map(|route| text("http.route", route)));
                if status >= 500 {
                    request.push(KeyValue::new("error.type", status.to_string()));
                }
                self.http_time.record(time.as_secs_f64(), &request);
            }
            Measurement::McpServed(ref request) => record_mcp(&self.mcp_served_time, request),
            Measurement::McpSent(ref request) => record_mcp(&self.mcp_sent_time, request),
            Measurement::Handoff {
                from,
                to,
                chosen_by,
            } => {
                self.handoffs.add(
                    1,
                    &[
                        text("handoff.from", from),
                        text("handoff.to", to),
                        KeyValue::new("handoff.chosen_by", chosen_by),
                    ],
                );
            }
            Measurement::Ruling { agent, ruling } => {
                self.rulings.add(
                    1,
                    &[
                        text("gen_ai.agent.name", agent),
                        KeyValue::new("handoff.learned.ruling", ruling),
                    ],
                );
            }
            Measurement::Stop(stop) => {
                self.stops.add(
                    1,
                    &[
                        KeyValue::new("handoff.stop.kind", stop.kind().as_str()),
                        KeyValue::new("handoff.stop.scope", stop.scope().to_string()),
                    ],
                );
            }
            Measurement::Pool {
                name,
                spent,
                left,
                capped,
            } => {
                let figures = |totals: Totals| {
                    [
                        totals.cost().to_f64(),
                        totals.tokens() as f64,
                        totals.calls() as f64,
                        totals.time().as_secs_f64(),
                    ]
                };
                let (spent, left) = (figures(spent), figures(left));
                for (at, resource) in ["cost", "tokens", "calls", "time"]
                    .into_iter()
                    .enumerate()
                    .filter(|(at, _)| capped[*at])
                {
                    let pool = [
                        text("handoff.pool", name),
                        KeyValue::new("handoff.resource", resource),
                    ];
                    self.pool_spent.record(spent[at], &pool);
                    self.pool_left.record(left[at], &pool);
                }
            }
        }
    }

    fn usage(&self, usage: &Usage, agent: &str, call: [KeyValue; 3]) {
        let counts = [
            usage.input_tokens(),
            usage.output_tokens(),
            usage.cache_read_tokens(),
            usage.cache_write_tokens(),
            usage.reasoning_tokens(),
        ];
        if counts[0] == 0 {
            return;
        }
        self.call_tokens
            .iter()
            .zip(counts)
            .for_each(|(histogram, count)| histogram.record(count, &call));
        let [operation, provider, model] = call;
        // Providers give no split by modality.
        let metered = [
            operation,
            provider.clone(),
            model.clone(),
            KeyValue::new("gen_ai.token.modality", "unknown"),
        ];
        self.tokens
            .iter()
            .zip(counts)
            .filter(|(_, count)| *count > 0)
            .for_each(|(counter, count)| counter.add(count, &metered));
        if let Some(cost) = usage.cost() {
            self.cost.add(
                cost.to_f64(),
                &[text("gen_ai.agent.name", agent), provider, model],
            );
        }
    }
}

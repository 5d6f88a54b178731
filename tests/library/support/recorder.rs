//! Keeps the spans of the current thread's runs.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Debug, Clone, Default)]
pub struct Span {
    pub name: String,
    pub parent: Option<usize>,
    pub fields: BTreeMap<String, String>,
    pub events: Vec<BTreeMap<String, String>>,
    pub has_ended: bool,
}

struct Fields<'a>(&'a mut BTreeMap<String, String>);

impl Visit for Fields<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

/// All spans, and where the open ones are among them.
type Recorded = (Vec<Span>, HashMap<Id, usize>);

#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Recorded>>);

thread_local! {
    static CURRENT: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

pub struct Installed;

impl Drop for Installed {
    fn drop(&mut self) {
        CURRENT.take();
    }
}

impl Recorder {
    /// One subscriber serves the process, since `tracing` caches for all threads whether anyone listens.
    pub fn install() -> (Self, Installed) {
        static SUBSCRIBER: Once = Once::new();
        SUBSCRIBER.call_once(|| tracing_subscriber::registry().with(ToCurrent).init());
        let recorder = Self::default();
        CURRENT.set(Some(recorder.clone()));
        (recorder, Installed)
    }

    pub fn spans(&self) -> Vec<Span> {
        self.0.lock().0.clone()
    }

    pub fn named(&self, name: &str) -> Span {
        self.spans()
            .into_iter()
            .find(|span| span.name == name)
            .unwrap_or_else(|| panic!("no span `{name}` in\n{}", self.tree()))
    }

    /// The spans' names, indented under their parents, with `!` after those that failed.
    pub fn tree(&self) -> String {
        fn lines(spans: &[Span], parent: Option<usize>, depth: usize) -> String {
            let children = spans
                .iter()
                .enumerate()
                .filter(|(_, span)| span.parent == parent);
            let mark = |span: &Span| {
                if span.fields.contains_key("error.type") {
                    " !"
                } else {
                    ""
                }
            };
            children
                .map(|(at, span)| {
                    format!(
                        "{}{}{}\n{}",
                        "  ".repeat(depth),
                        span.name,
                        mark(span),
                        lines(spans, Some(at), depth + 1)
                    )
                })
                .collect()
        }
        lines(&self.spans(), None, 0)
    }
}

struct ToCurrent;

fn with_span(id: Option<&Id>, change: impl FnOnce(&mut Span)) {
    CURRENT.with_borrow(|recorder| {
        let (spans, open) = &mut *recorder.as_ref()?.0.lock();
        change(&mut spans[*open.get(id?)?]);
        Some(())
    });
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for ToCurrent {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(recorder) = CURRENT
            .with_borrow(Clone::clone)
            .filter(|_| ["handoff", "app"].contains(&attributes.metadata().target()))
        else {
            return;
        };
        let (spans, open) = &mut *recorder.0.lock();
        let mut span = Span {
            parent: context
                .span(id)
                .unwrap()
                .parent()
                .and_then(|parent| open.get(&parent.id()).copied()),
            ..Span::default()
        };
        attributes.record(&mut Fields(&mut span.fields));
        span.name = span
            .fields
            .remove("otel.name")
            .unwrap_or(attributes.metadata().name().into());
        open.insert(id.clone(), spans.len());
        spans.push(span);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        with_span(Some(id), |span| {
            values.record(&mut Fields(&mut span.fields))
        });
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        with_span(event.parent(), |span| {
            event.record(&mut Fields(span.events.push_mut(BTreeMap::new())))
        });
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        with_span(Some(&id), |span| span.has_ended = true);
        CURRENT.with_borrow(|recorder| {
            recorder
                .as_ref()
                .map(|recorder| recorder.0.lock().1.remove(&id))
        });
    }
}

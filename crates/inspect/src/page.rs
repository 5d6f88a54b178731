//! A stored run as one page, with no script and nothing fetched.

use handoff_runtime::Usage;
use handoff_store::{StoredRun, timeline_of};
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Value, context};
use serde::Deserialize;

use crate::svg::path_svg;
use crate::words;

/// Fills one of this crate's own pages. Every value is escaped unless it is marked safe.
pub(crate) fn render(page: &'static str, values: Value) -> String {
    let mut pages = Environment::new();
    pages.set_auto_escape_callback(|_| AutoEscape::Html);
    let usage = |usage: Value| Usage::deserialize(serde_json::json!(usage)).unwrap_or_default();
    pages.add_filter("usage", move |value: Value| words::usage(&usage(value)));
    pages.add_filter("time", words::time);
    pages.add_filter("brief", |text: &str| words::brief(text, 110));
    pages.add_global(
        "style",
        Value::from_safe_string(include_str!("page.css").into()),
    );
    pages
        .render_str(page, values)
        .unwrap_or_else(|error| format!("The page could not be made: {}", error.kind()))
}

/// A run as a self-contained page: the request and the answer, the topology with the path lit, and each hop in full.
pub fn run_html(run: &StoredRun) -> String {
    let timeline = timeline_of(run);
    let pending: Vec<_> = run
        .pending()
        .map(|item| (item.id(), item.to_string()))
        .collect();
    let guesses = timeline.visits.iter().map(|visit| visit.learned.as_ref());
    let guesses: Vec<_> = guesses
        .map(|guess| guess.map(ToString::to_string))
        .collect();
    let corrections: Vec<_> = run.corrections().iter().map(ToString::to_string).collect();
    let (json, drawing) = (
        serde_json::json!(timeline),
        Value::from_safe_string(path_svg(timeline)),
    );
    render(
        include_str!("run.html"),
        context! { run => Serde(&json), pending => Serde(&pending), guesses => Serde(&guesses), corrections, drawing },
    )
}

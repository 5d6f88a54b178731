//! What every page is made with, and a stored run as one page, with no script and nothing fetched.

use std::collections::BTreeMap;

use handoff_runtime::Usage;
use handoff_store::{StoredRun, timeline_of};
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Value, context};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use crate::drawing::{self, path_svg};
use crate::words;

/// A browser takes `.` and `..` out of a path, even encoded. So this, which no run's id has, goes before them.
pub const BEFORE_DOTS: char = '\u{1}';

/// Text as one segment of a URL's path.
pub fn segment(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let kept = match text {
        "." | ".." => format!("{BEFORE_DOTS}{text}"),
        _ => text.into(),
    };
    utf8_percent_encode(&kept, RESERVED).to_string()
}

/// The style of every page, and of the drawings in it.
pub fn style() -> String {
    [include_str!("page.css"), drawing::STYLE].concat()
}

/// The filters, and the parts of a run. Every value is escaped unless it is marked safe.
pub fn environment() -> Result<Environment<'static>, minijinja::Error> {
    let mut pages = Environment::new();
    pages.set_auto_escape_callback(|_| AutoEscape::Html);
    let usage = |usage: Value| Usage::deserialize(json!(usage)).unwrap_or_default();
    pages.add_filter("usage", move |value: Value| words::usage(&usage(value)));
    pages.add_filter("time", words::time);
    pages.add_filter("brief", |text: &str| words::brief(text, 110));
    pages.add_filter("segment", segment);
    pages.add_template("run_parts.html", include_str!("run_parts.html"))?;
    Ok(pages)
}

/// A run as the macros of `run_parts.html` take it.
pub fn shown(run: &StoredRun) -> serde_json::Value {
    let visits = timeline_of(run).visits.iter();
    let guesses = visits.map(|visit| visit.learned.as_ref().map(ToString::to_string));
    let corrections = run.corrections().iter().map(ToString::to_string);
    let nodes = timeline_of(run).outline.nodes.iter();
    let kinds = nodes.filter_map(|node| Some((&node.name, node.kind.as_ref()?)));
    json!({
        "run": run,
        "kinds": BTreeMap::from_iter(kinds),
        "guesses": Vec::from_iter(guesses),
        "corrections": Vec::from_iter(corrections),
    })
}

/// Fills one of this crate's own pages, which has its style in it.
pub(crate) fn render(page: &'static str, values: Value) -> String {
    let rendered = environment().and_then(|mut pages| {
        pages.add_global("style", Value::from_safe_string(style()));
        pages.render_str(page, values)
    });
    rendered.unwrap_or_else(|error| format!("The page could not be made: {}", error.kind()))
}

/// A run as a self-contained page: the request and the answer, the topology with the path lit, and each hop in full.
pub fn run_html(run: &StoredRun) -> String {
    let pending: Vec<_> = run
        .pending()
        .map(|item| (item.id(), item.to_string()))
        .collect();
    let drawing = Value::from_safe_string(path_svg(timeline_of(run), "#visit-"));
    render(
        include_str!("run.html"),
        context! { shown => Serde(&shown(run)), pending => Serde(&pending), drawing },
    )
}

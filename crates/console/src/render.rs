//! The templates, their filters, and the files that pages load.

use std::sync::LazyLock;

use handoff_inspect::{grouped, pages};
use handoff_runtime::Usd;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use minijinja::{Environment, Error, Value};
use serde_json::json;

use crate::http::{Rejection, query_of};

pub(crate) static STYLE: LazyLock<String> =
    LazyLock::new(|| pages::style() + include_str!("assets/console.css"));
pub(crate) const SCRIPT: &str = include_str!("assets/console.js");
pub(crate) const ICON: &str = include_str!("assets/icon.svg");

macro_rules! templates {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("templates/", $name)))),*] };
}

static PAGES: LazyLock<Result<Environment<'static>, Error>> = LazyLock::new(|| {
    let mut pages = pages::environment()?;
    pages.add_filter("money", |amount: &str| {
        money(amount.parse().unwrap_or_default())
    });
    pages.add_filter("grouped", grouped);
    pages.add_filter("percent", percent);
    pages.add_filter("local", local);
    pages.add_filter("ago", ago);
    pages.add_filter("query", query);
    pages.add_filter("pretty", pretty);
    pages.add_filter("sentence", sentence);

    let templates = templates![
        "frame.html",
        "parts.html",
        "pending.html",
        "conversation.html",
        "run_actions.html",
        "overview.html",
        "runs.html",
        "run.html",
        "beside.html",
        "session.html",
        "inbox.html",
        "budgets.html",
        "routing.html",
        "activity.html",
        "try.html",
        "sign_in.html",
        "rejection.html",
    ];
    for (name, text) in templates {
        pages.add_template(name, text)?;
    }
    Ok(pages)
});

pub(crate) fn render(template: &str, values: Value) -> Result<String, Rejection> {
    let pages = PAGES.as_ref().map_err(Rejection::internal)?;
    let page = pages
        .get_template(template)
        .and_then(|page| page.render(values));
    page.map_err(Rejection::internal)
}

/// In cents, or below a dollar to three digits. The API and the CSV files have every digit.
pub(crate) fn money(amount: Usd) -> String {
    let dollars = amount.to_f64();
    let is_whole_cents = amount == Usd::cents((100.0 * dollars).round() as u64);
    let places = if is_whole_cents || dollars >= 1.0 {
        2
    } else {
        2 + (-dollars.log10()).ceil() as usize
    };
    let rounded = format!("{dollars:.places$}");
    let (whole, fraction) = rounded.split_once('.').unwrap_or_default();
    format!("${}.{fraction}", grouped(whole.parse().unwrap_or(u64::MAX)))
}

fn percent(share: f64) -> String {
    let tenths = format!("{:.1}", 100.0 * share);
    format!("{}%", tenths.trim_end_matches(".0"))
}

/// In this machine's time zone, as the command line has it.
fn local(time: &str) -> String {
    let time: Timestamp = time.parse().unwrap_or_default();
    let local = time.to_zoned_datetime(TimeZone::system());
    local.strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}

fn ago(time: &str) -> String {
    let then: Timestamp = time.parse().unwrap_or_default();
    match (Timestamp::now().as_second() - then.as_second()) / 60 {
        ..1 => "just now".into(),
        minutes @ 1..60 => format!("{minutes} min ago"),
        minutes @ 60..1440 => format!("{} h ago", minutes / 60),
        _ => then
            .to_zoned_datetime(TimeZone::system())
            .strftime("%Y-%m-%d %H:%M")
            .to_string(),
    }
}

/// Of the entries of a map that have a value.
fn query(fields: Value) -> String {
    let fields = json!(fields);
    let text_of = |value: &serde_json::Value| match value {
        serde_json::Value::Null => None,
        serde_json::Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    };
    let fields = fields.as_object().into_iter().flatten();
    let texts: Vec<_> = fields.map(|(name, value)| (name, text_of(value))).collect();
    query_of(
        texts
            .iter()
            .map(|(name, text)| (name.as_str(), text.as_deref())),
    )
}

/// JSON for someone to approve. Characters that hide or reorder what is around them are spelled out.
fn pretty(value: Value) -> String {
    let spelled = |c: char| match c {
        '\u{200b}'..='\u{200f}'
        | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{2069}'
        | '\u{61c}'
        | '\u{feff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.into(),
    };
    format!("{:#}", json!(value)).chars().map(spelled).collect()
}

/// A message, which begins in lower case and has no full stop, as it stands on a page.
fn sentence(message: &str) -> String {
    let mut rest = message.chars();
    let first = rest.next().into_iter().flat_map(char::to_uppercase);
    let stop = if message.ends_with(['.', '?', '!']) {
        ""
    } else {
        "."
    };
    first.chain(rest).chain(stop.chars()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn money_keeps_the_digits_that_matter() {
        let shown = [
            "0",
            "0.000123456",
            "0.0402",
            "0.5",
            "4.99988",
            "1234567.891",
        ];
        let shown = shown.map(|amount| super::money(amount.parse().unwrap()));
        assert_eq!(
            shown,
            [
                "$0.00",
                "$0.000123",
                "$0.0402",
                "$0.50",
                "$5.00",
                "$1,234,567.89"
            ]
        );
    }
}

//! The values of fields, as people type them.

use std::fmt::Display;
use std::ops::Range;
use std::str::FromStr;

use handoff_config::{TopologyFile, parse_moment};
use handoff_inspect::brief;
use handoff_runtime::Caps;
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IntoDeserializer};

use crate::http::Rejection;

/// No list has more pages.
const MAX_PAGE: usize = 1_000_000;

/// Reads a field that is there.
pub(crate) fn given<T, E: Display>(
    field: &str,
    text: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, Rejection> {
    parse(text.trim()).map_err(|why| {
        Rejection::bad_input(format!("`{field}` cannot be `{}`: {why}", brief(text, 60)))
    })
}

/// Reads a field that may have been left out.
pub(crate) fn read<T, E: Display>(
    field: &str,
    text: Option<&str>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, Rejection> {
    text.map(|text| given(field, text, parse)).transpose()
}

pub(crate) fn whole_number<T: FromStr>(text: &str) -> Result<T, &'static str> {
    text.parse().or(Err("give a whole number, in digits alone"))
}

/// One of an enum's names, in any letter case.
pub(crate) fn word<T: DeserializeOwned>(text: &str) -> Result<T, serde::de::value::Error> {
    T::deserialize(text.to_lowercase().into_deserializer())
}

pub(crate) struct TypedCaps {
    pub cost: Option<String>,
    pub tokens: Option<String>,
    pub calls: Option<String>,
    pub time: Option<String>,
}

impl TypedCaps {
    pub(crate) fn read(&self) -> Result<Caps, Rejection> {
        let mut caps = Caps::new();
        if let Some(cost) = read("cost", self.cost.as_deref(), str::parse)? {
            caps = caps.cost(cost);
        }
        if let Some(tokens) = read("tokens", self.tokens.as_deref(), whole_number)? {
            caps = caps.tokens(tokens);
        }
        if let Some(calls) = read("calls", self.calls.as_deref(), whole_number)? {
            caps = caps.calls(calls);
        }
        if let Some(time) = read("time", self.time.as_deref(), TopologyFile::parse_duration)? {
            caps = caps.time(time);
        }
        Ok(caps)
    }
}

/// The milliseconds between two moments. `since` may be `all`.
pub(crate) fn times(since: Option<&str>, before: Option<&str>) -> Result<Range<i64>, Rejection> {
    let milliseconds = |text: &str| {
        let time = Timestamp::try_from(parse_moment(text)?).or(Err("it is too far off"))?;
        Ok::<_, &str>(time.as_millisecond())
    };
    let since = since.filter(|since| !since.trim().eq_ignore_ascii_case("all"));
    let start = read("since", since, milliseconds)?.unwrap_or(i64::MIN);
    let end = read("before", before, milliseconds)?.unwrap_or(i64::MAX);
    Ok(start..end)
}

/// One page of a list.
#[derive(Clone, Copy)]
pub(crate) struct Paging {
    /// From 1.
    pub number: usize,
    pub size: usize,
}

impl Paging {
    pub(crate) fn read(page: Option<&str>, size: usize) -> Result<Self, Rejection> {
        let number = read("page", page, |text| match whole_number(text)? {
            number @ 1..=MAX_PAGE => Ok(number),
            _ => Err("pages are counted from 1, up to a million"),
        })?;
        Ok(Self {
            number: number.unwrap_or(1),
            size,
        })
    }

    pub(crate) fn skipped(self) -> usize {
        (self.number - 1) * self.size
    }

    pub(crate) fn of<T>(self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        items
            .into_iter()
            .skip(self.skipped())
            .take(self.size)
            .collect()
    }

    /// The next page's number, if a list of at least so many items has one.
    pub(crate) fn next(self, count: usize) -> Option<usize> {
        (count > self.number * self.size).then_some(self.number + 1)
    }
}

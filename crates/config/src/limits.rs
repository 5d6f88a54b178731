//! Amounts, durations, limits and pools, from the file's words to the runtime's.

use std::time::Duration;

use handoff_graph::{Place, Problem, place, suggest};
use handoff_runtime::{Caps, Limits, Pool, SetupError, SoftLanding, Usd};
use indexmap::IndexMap;

use crate::format::{self, OneOrMore, Quantity};

/// Applies a builder's method if the file sets the value.
pub(crate) trait Maybe: Sized {
    fn maybe<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        value
            .into_iter()
            .zip([set])
            .fold(self, |builder, (value, set)| set(builder, value))
    }
}

impl<T> Maybe for T {}

/// The value, with any error put down to a place in the file.
pub(crate) fn placed<T>(
    result: Result<T, SetupError>,
    here: &Place,
    problems: &mut Vec<Problem>,
) -> Option<T> {
    result
        .map_err(|error| {
            problems.extend(
                error
                    .problems()
                    .iter()
                    .map(|problem| here.error(problem.message(), problem.help())),
            )
        })
        .ok()
}

pub(crate) fn amount(
    text: Option<&Quantity>,
    here: Place,
    problems: &mut Vec<Problem>,
) -> Option<Usd> {
    placed(text?.0.parse(), &here, problems)
}

pub(crate) fn duration(
    text: Option<&Quantity>,
    here: Place,
    problems: &mut Vec<Problem>,
) -> Option<Duration> {
    placed(parse_duration(&text?.0), &here, problems)
}

/// A bare number is seconds. Letter case is ignored, so `5M` is minutes and never months.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, SetupError> {
    let seconds = text
        .trim()
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(&text.trim().to_lowercase()).ok())
        .ok_or_else(|| {
            SetupError::new(
                format!(
                    "`{}` is not a length of time",
                    handoff_runtime::internal::shared::cut(text, 60)
                ),
                "write it like 90s, 5m or 1h 30m",
            )
        })
}

pub(crate) type Pools = IndexMap<String, Pool>;

pub(crate) fn pools(pools: IndexMap<String, format::Pool>, problems: &mut Vec<Problem>) -> Pools {
    let built = pools.into_iter().map(|(name, pool)| {
        let here = place(["pools", &name]);
        if pool.cost.is_none()
            && pool.tokens.is_none()
            && pool.calls.is_none()
            && pool.time.is_none()
        {
            problems.push(here.error(
                format!("pool `{name}` has no cap"),
                "give it `cost`, `tokens`, `calls` or `time`",
            ));
        }
        let caps = Caps::new()
            .maybe(
                amount(pool.cost.as_ref(), here.at("cost"), problems),
                Caps::cost,
            )
            .maybe(pool.tokens, Caps::tokens)
            .maybe(pool.calls, Caps::calls)
            .maybe(
                duration(pool.time.as_ref(), here.at("time"), problems),
                Caps::time,
            );
        let builder = Pool::builder(&name, caps)
            .maybe(pool.per, |pool, per| pool.per(per.into()))
            .maybe(pool.timezone, |pool, zone| pool.timezone(zone))
            .maybe(pool.by, |pool, _| pool.by_owner());
        let pool = placed(builder.build(), &here.at("timezone"), problems)
            .unwrap_or_else(|| Pool::new(&name, caps));
        (name, pool)
    });
    built.collect()
}

pub(crate) fn limits(
    limits: format::Limits,
    pools: &Pools,
    here: &Place,
    problems: &mut Vec<Problem>,
) -> Limits {
    let landing = match limits.soft_landing {
        None | Some(format::SoftLanding::Switch(false)) => None,
        Some(format::SoftLanding::Switch(true)) => Some(SoftLanding::answer()),
        Some(format::SoftLanding::Full(landing)) => Some(
            landing
                .model
                .map_or_else(SoftLanding::answer, SoftLanding::model)
                .maybe(landing.at, SoftLanding::at),
        ),
    };
    let mut built = Limits::new()
        .maybe(limits.depth, Limits::depth)
        .maybe(limits.on_depth.map(Into::into), Limits::on_depth)
        .maybe(
            amount(limits.cost.as_ref(), here.at("cost"), problems),
            Limits::cost,
        )
        .maybe(limits.tokens, Limits::tokens)
        .maybe(limits.calls, Limits::calls)
        .maybe(
            duration(limits.time.as_ref(), here.at("time"), problems),
            Limits::time,
        )
        .maybe(limits.repeats, Limits::repeats)
        .maybe(limits.warn_at, Limits::warn_at)
        .maybe(landing, Limits::soft_landing);
    for name in OneOrMore::names(limits.pool) {
        match pools.get(&name) {
            Some(pool) => built = built.pool(pool),
            None => problems.push(here.at("pool").error(
                format!("there is no pool `{name}`"),
                suggest(&name, pools.keys().map(String::as_str)),
            )),
        }
    }
    built
}

//! Spend over time, by the hour, the day or the month of this machine's time zone.

use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde::Serialize;

use super::time_of;
use crate::index::{Index, Selection, Sum};

const DAY_MS: i64 = 24 * 60 * 60 * 1000;
const MAX_COLUMNS: usize = 240;

#[derive(Serialize)]
pub(super) struct Column {
    /// The first and the last are cut to the period that was asked for.
    since: Option<Timestamp>,
    before: Option<Timestamp>,
    label: String,
    #[serde(flatten)]
    sum: Sum,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Unit {
    Hour,
    Day,
    Month,
}

impl Unit {
    fn for_length(milliseconds: i64) -> Self {
        match milliseconds / DAY_MS {
            ..3 => Self::Hour,
            3..100 => Self::Day,
            _ => Self::Month,
        }
    }

    /// When each of them that touches these times starts, with its label.
    fn within(self, times: &Range<i64>) -> Option<Vec<(i64, String)>> {
        let first = time_of(times.start)?.to_zoned_datetime(TimeZone::system());
        let day = first.start_of_day().ok()?;
        let (origin, step, form) = match self {
            Self::Hour => (day, Span::new().hours(1), "%H:%M"),
            Self::Day => (day, Span::new().days(1), "%b %-d"),
            Self::Month => (day.first_of_month().ok()?, Span::new().months(1), "%b %Y"),
        };

        let starts = origin.series(step);
        let starts = starts.map(|start| {
            (
                start.timestamp().as_millisecond(),
                start.strftime(form).to_string(),
            )
        });
        let mut starts: Vec<_> = starts
            .take_while(|(start, _)| *start < times.end)
            .take(MAX_COLUMNS)
            .collect();
        let begun = starts.partition_point(|(start, _)| *start <= times.start);
        Some(starts.split_off(begun.saturating_sub(1)))
    }
}

pub(super) fn over_time(
    index: &Index,
    selection: &Selection<'_>,
    asked: &Range<i64>,
) -> (Unit, Vec<Column>) {
    let end = asked.end.min(Timestamp::now().as_millisecond() + 1);
    let mut start = asked.start;
    if end.saturating_sub(start) > 366 * DAY_MS {
        start = index
            .first_start(selection)
            .unwrap_or(end)
            .min(end - DAY_MS);
    }

    let unit = Unit::for_length(end - start);
    let (starts, labels): (Vec<i64>, Vec<String>) =
        unit.within(&(start..end)).into_iter().flatten().unzip();
    let sums = index.over_time(selection, &starts);
    let ends = starts.iter().skip(1).chain([&asked.end]);

    let spans = starts.iter().zip(ends);
    let columns = spans
        .zip(labels)
        .zip(sums)
        .map(|(((&start, &end), label), sum)| Column {
            since: time_of(start.max(asked.start)),
            before: time_of(end),
            label,
            sum,
        });
    (unit, columns.collect())
}

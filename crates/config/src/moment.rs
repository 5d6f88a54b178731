//! A point in time, as people type it.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::limits::parse_duration;

/// A date or a time with no offset is local. A length of time is that long ago.
pub fn parse_moment(text: &str) -> Result<SystemTime, &'static str> {
    let exact = text.parse::<Timestamp>().ok();
    let exact = exact.or_else(|| local(text)).or_else(|| named_day(text));
    let ago = || SystemTime::now().checked_sub(parse_duration(text).ok()?);
    exact
        .and_then(|time| time.try_into().ok())
        .or_else(ago)
        .ok_or("write it like today, yesterday, 2h, 30d, 2026-12-01 or 2026-12-01T09:00")
}

fn local(text: &str) -> Option<Timestamp> {
    let time: DateTime = text.parse().ok()?;
    Some(time.to_zoned_datetime(TimeZone::system()).ok()?.timestamp())
}

/// The start of the local day that this word names.
fn named_day(word: &str) -> Option<Timestamp> {
    let zone = TimeZone::system();
    let today = Timestamp::now().to_zoned_datetime(zone.clone()).date();
    let day = match &*word.trim().to_lowercase() {
        "today" => today,
        "yesterday" => today.yesterday().ok()?,
        _ => return None,
    };
    Some(day.to_zoned_datetime(zone).ok()?.timestamp())
}

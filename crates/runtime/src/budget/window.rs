//! Calendar windows.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

/// The calendar period after which a pool starts afresh.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Window {
    /// On the hour.
    Hour,
    /// At midnight.
    Day,
    /// At midnight on the first.
    Month,
}

#[derive(Debug, Clone)]
pub(crate) struct Calendar {
    pub window: Window,
    pub zone: TimeZone,
}

impl Calendar {
    /// When the window that holds `now` ends.
    pub(crate) fn end(&self, now: Timestamp) -> Timestamp {
        let local = now.to_zoned_datetime(self.zone.clone());
        let first_day = match self.window {
            // By the clock's minutes and not its hour, which repeats or is skipped when summer time changes.
            Window::Hour => {
                let past = SignedDuration::new(
                    i64::from(local.minute()) * 60 + i64::from(local.second()),
                    local.subsec_nanosecond(),
                );
                return now
                    .checked_add(SignedDuration::from_hours(1) - past)
                    .unwrap_or(Timestamp::MAX);
            }
            Window::Day => local.date().tomorrow(),
            Window::Month => local.date().first_of_month().checked_add(1.month()),
        };
        first_day
            .and_then(|day| day.to_zoned_datetime(self.zone.clone()))
            .map_or(Timestamp::MAX, |start| start.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_end_by_the_local_calendar() {
        for (window, zone, now, end) in [
            (
                Window::Hour,
                "UTC",
                "2026-03-01T10:59:59.5Z",
                "2026-03-01T11:00:00Z",
            ),
            (
                Window::Hour,
                "UTC",
                "2026-03-01T11:00:00Z",
                "2026-03-01T12:00:00Z",
            ),
            (
                Window::Hour,
                "Asia/Kolkata",
                "2026-03-01T10:10:00Z",
                "2026-03-01T10:30:00Z",
            ),
            (
                Window::Hour,
                "Europe/Paris",
                "2026-10-25T00:30:00Z",
                "2026-10-25T01:00:00Z",
            ),
            (
                Window::Day,
                "Europe/Paris",
                "2026-03-29T00:30:00Z",
                "2026-03-29T22:00:00Z",
            ),
            (
                Window::Month,
                "America/New_York",
                "2027-01-01T03:00:00Z",
                "2027-01-01T05:00:00Z",
            ),
            (
                Window::Month,
                "UTC",
                "2028-01-31T12:00:00Z",
                "2028-02-01T00:00:00Z",
            ),
        ] {
            let calendar = Calendar {
                window,
                zone: TimeZone::get(zone).unwrap(),
            };
            assert_eq!(
                calendar.end(now.parse().unwrap()),
                end.parse().unwrap(),
                "{window:?} in {zone} at {now}"
            );
        }
    }
}

//! The values of flags, as people type them.

use std::net::SocketAddr;
use std::time::SystemTime;

use handoff::config::TopologyFile;

pub fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text
        .strip_suffix('%')
        .map_or((text, 1.0), |number| (number, 100.0));
    let share = number
        .trim()
        .parse::<f64>()
        .ok()
        .map(|number| number / whole);
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("give 0 to 1, or a percentage with its sign")
}

/// A port alone is on loopback.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text
        .trim_start_matches("localhost")
        .trim_start_matches(':')
        .parse::<u16>();
    port.map(|port| ([127, 0, 0, 1], port).into())
        .or_else(|_| text.parse())
        .or(Err("write it like 127.0.0.1:8080 or [::]:8080"))
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.trim().is_empty())
        .ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}

/// A date or a time with no offset is local.
pub fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let local = || {
        text.parse::<jiff::civil::DateTime>()
            .ok()?
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .ok()
    };
    let exact = text
        .parse::<jiff::Timestamp>()
        .ok()
        .or_else(|| Some(local()?.timestamp()));
    let ago = || {
        TopologyFile::parse_duration(text)
            .ok()
            .and_then(|ago| SystemTime::now().checked_sub(ago))
    };
    exact
        .and_then(|time| time.try_into().ok())
        .or_else(ago)
        .ok_or("write it like 2h, 30d, 2026-12-01 or 2026-12-01T09:00")
}

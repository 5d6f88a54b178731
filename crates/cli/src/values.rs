//! The values of flags, as people type them.

use std::net::SocketAddr;

use handoff::store::GroupBy;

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

/// How many of some runs may differ.
#[derive(Clone, Copy)]
pub enum Tolerance {
    Runs(u64),
    Share(f64),
}

impl Tolerance {
    pub fn allows(self, runs: u64, of: u64) -> bool {
        match self {
            Self::Runs(most) => runs <= most,
            Self::Share(most) => runs == 0 || runs as f64 / of as f64 <= most,
        }
    }
}

pub fn tolerance(text: &str) -> Result<Tolerance, &'static str> {
    match text.trim().parse() {
        Ok(runs) => Ok(Tolerance::Runs(runs)),
        Err(_) => share(text)
            .map(Tolerance::Share)
            .or(Err("give a number of runs, or a share such as 2% or 0.02")),
    }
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

pub fn group_by(text: &str) -> Result<GroupBy, &'static str> {
    let (word, label) = text.split_once(':').unwrap_or((text, ""));
    match (&*word.trim().to_lowercase(), label.trim()) {
        ("owner", "") => Ok(GroupBy::Owner),
        ("model", "") => Ok(GroupBy::Model),
        ("agent", "") => Ok(GroupBy::Agent),
        ("day", "") => Ok(GroupBy::Day),
        ("label", "") => Err("name the label, as in label:customer"),
        ("label", name) => Ok(GroupBy::Label(name.into())),
        _ => Err("give owner, model, agent, day or label:NAME"),
    }
}

pub fn json_object(text: &str) -> Result<serde_json::Value, String> {
    match serde_json::from_str(text) {
        Ok(object @ serde_json::Value::Object(_)) => Ok(object),
        Ok(_) => Err(r#"it is no JSON object; write it like '{"usd": 150}'"#.into()),
        Err(error) => Err(format!(
            r#"it is not JSON ({error}); write it like '{{"usd": 150}}'"#
        )),
    }
}

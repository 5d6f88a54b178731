//! A URL whose path and query take arguments, none of which can change its shape.

use reqwest::Url;
use serde_json::Value;

use super::Fault;
use super::pattern::{Declared, Pattern, encoded, text_of};

pub(super) struct Address {
    /// With no path.
    server: Url,
    segments: Vec<Pattern>,
    /// Names and fixed text are as they stand in a URL. A flag has no value.
    pub query: Vec<(String, Option<Pattern>)>,
}

impl Address {
    pub(super) fn parse(url: &str, declared: &Declared) -> Result<Self, Fault> {
        let url = url.trim();
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let after_scheme = place.find("://").map_or(0, |at| at + 3);
        let (server, path) = place.split_at(
            place[after_scheme..]
                .find('/')
                .map_or(place.len(), |at| after_scheme + at),
        );

        if server.contains(['{', '}']) {
            let help = "arguments fill only the path and the query; take the server from `${VAR}`";
            return Err(Fault::new(
                "has an argument in its scheme, host or port",
                help,
            ));
        }
        let is_web =
            |server: &Url| matches!(server.scheme(), "http" | "https") && server.path() == "/";
        let server = Url::parse(server).ok().filter(is_web).ok_or_else(|| {
            Fault::new(
                "has a `url` that is no http or https address",
                "write it in full, as in https://api.example.com/orders/{id}",
            )
        })?;
        if !server.username().is_empty() || server.password().is_some() || url.contains('#') {
            return Err(Fault::new(
                "has a login or a `#` in its `url`",
                "send a key in a header, and write `#` as %23",
            ));
        }

        let segments = path
            .split('/')
            .map(|segment| Pattern::strict(segment, declared));
        let mut address = Self {
            server,
            segments: segments.collect::<Result<_, _>>()?,
            query: Vec::new(),
        };
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair
                .split_once('=')
                .map_or((pair, None), |(name, value)| (name, Some(value)));
            let value = value
                .map(|value| Pattern::strict(value, declared))
                .transpose()?;
            address.query.push((fixed_name(name)?.into(), value));
        }
        Ok(address)
    }

    pub(super) fn add_parameter(
        &mut self,
        name: &str,
        value: &str,
        declared: &Declared,
    ) -> Result<(), Fault> {
        let value = Pattern::strict(value, declared)?.encoded();
        self.query.push((encoded(fixed_name(name)?), Some(value)));
        Ok(())
    }

    pub(super) fn arguments(&self) -> impl Iterator<Item = &str> {
        let values = self.query.iter().filter_map(|(_, value)| value.as_ref());
        self.segments
            .iter()
            .chain(values)
            .flat_map(Pattern::arguments)
    }

    /// Fails, in words for a model, on an argument that cannot stand in a path.
    pub(super) fn filled(&self, arguments: &Value) -> Result<Url, String> {
        let mut segments = Vec::new();
        for segment in &self.segments {
            check_segment(segment, arguments)?;
            segments.push(segment.filled(arguments, encoded));
        }
        let mut url = self.server.clone();
        url.set_path(&segments.join("/"));

        let pairs: Vec<String> = self
            .query
            .iter()
            .flat_map(|(name, value)| pairs_of(name, value.as_ref(), arguments))
            .collect();
        if !pairs.is_empty() {
            url.set_query(Some(&pairs.join("&")));
        }
        Ok(url)
    }
}

fn fixed_name(name: &str) -> Result<&str, Fault> {
    if name.contains('{') {
        return Err(Fault::new(
            "has an argument as the name of a parameter",
            "write it like `name={name}`",
        ));
    }
    Ok(name)
}

/// A slash is sent as `%2F`, which some servers decode before they follow a `..`.
fn check_segment(segment: &Pattern, arguments: &Value) -> Result<(), String> {
    for name in segment.arguments() {
        let value = &arguments[name];
        if value.is_array() || value.is_object() || text_of(value).trim().is_empty() {
            return Err(format!(
                "`{name}` is part of a path, and must be a number or some text"
            ));
        }
        let whole = segment.filled(arguments, str::to_owned);
        if whole
            .split(['/', '\\'])
            .any(|step| matches!(step, "." | ".."))
        {
            return Err(format!(
                "`{name}` is part of a path, and may not be or hold the step `.` or `..`"
            ));
        }
    }
    Ok(())
}

fn pairs_of(name: &str, value: Option<&Pattern>, arguments: &Value) -> Vec<String> {
    let Some(value) = value else {
        return vec![name.into()];
    };
    match value.whole(arguments) {
        Some(Value::Null) => Vec::new(),
        Some(Value::Array(items)) => items
            .iter()
            .map(|item| format!("{name}={}", encoded(&text_of(item))))
            .collect(),
        _ => vec![format!("{name}={}", value.filled(arguments, encoded))],
    }
}

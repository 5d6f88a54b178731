//! The request of an `http` skill in a run's copy of its file. An approval is bound to it, so only its keys are taken out.

use handoff_tools::{is_secret_name, is_secret_parameter};
use serde_json::Value;

use super::{as_variable, has_login, has_telltale, parted};

/// A run of this many letters and digits, with both among them, is taken for a key.
const KEY_CHARACTERS: usize = 20;

pub(super) fn scrub(request: &mut Value, path: &[String]) {
    for (key, value) in request.as_object_mut().into_iter().flatten() {
        let path = [path, std::slice::from_ref(key)].concat();
        match (key.as_str(), value) {
            ("url", Value::String(url)) => *url = scrubbed_url(url, &path),
            ("headers", headers) => scrub_fields(headers, &path, is_secret_name, false),
            (_, fields) => scrub_fields(fields, &path, is_secret_parameter, false),
        }
    }
}

fn scrub_fields(
    value: &mut Value,
    path: &[String],
    names_secret: fn(&str) -> bool,
    is_secret: bool,
) {
    let inside = |step: String| [path, &[step]].concat();
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                scrub_fields(
                    field,
                    &inside(name.clone()),
                    names_secret,
                    is_secret || names_secret(name),
                );
            }
        }
        Value::Array(items) => {
            for (at, item) in items.iter_mut().enumerate() {
                scrub_fields(item, &inside(at.to_string()), names_secret, is_secret);
            }
        }
        Value::String(text) => *text = scrubbed(text, path, is_secret),
        Value::Number(number) if is_secret => {
            *value = as_variable(&number.to_string(), path).into()
        }
        _ => {}
    }
}

fn scrubbed_url(url: &str, path: &[String]) -> String {
    let url = without_secret_defaults(url);
    let (place, query) = url.split_once('?').unwrap_or((&url, ""));
    if has_login(place) {
        return as_variable(&url, path);
    }
    if query.is_empty() {
        return url;
    }
    let pairs = query.split('&').map(|pair| match pair.split_once('=') {
        Some((name, value)) => format!(
            "{name}={}",
            scrubbed(
                value,
                &[path, &[name.into()]].concat(),
                is_secret_parameter(name)
            )
        ),
        None => pair.into(),
    });
    format!("{place}?{}", Vec::from_iter(pairs).join("&"))
}

fn scrubbed(text: &str, path: &[String], is_secret: bool) -> String {
    let is_one_argument = text
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'))
        .is_some_and(|name| !name.contains(['{', ' ', ':']));
    let (_, typed) = parted(text);
    if !is_one_argument && (is_secret || has_telltale(&typed) || looks_like_key(&typed)) {
        return as_variable(text, path);
    }
    without_secret_defaults(text)
}

fn without_secret_defaults(text: &str) -> String {
    let mut parts = text.split("${");
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let with_default = part
            .split_once('}')
            .and_then(|(inside, after)| Some((inside.split_once(":-")?, after)));
        kept += &match with_default {
            Some(((name, default), after))
                if is_secret_name(name) || has_login(default) || looks_like_key(default) =>
            {
                format!("${{{name}}}{after}")
            }
            _ => format!("${{{part}"),
        };
    }
    kept
}

fn looks_like_key(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric());
    words.any(|word| {
        word.len() >= KEY_CHARACTERS
            && word.contains(|c: char| c.is_ascii_digit())
            && word.contains(|c: char| c.is_ascii_alphabetic())
    })
}

//! Lenient reading and building of JSON. A value of the wrong type reads as an empty one.

use serde::Serialize;
use serde_json::Value;

/// JSON that borrows from a reply's bytes. Only what a decoder keeps is copied into a `Value`.
pub(crate) type Seen<'a> = serde_json_borrow::Value<'a>;

/// What is read alike of a borrowed value and a kept one.
pub(super) trait Json: Serialize + Sized {
    fn text(&self) -> Option<&str>;
    fn list(&self) -> Option<&[Self]>;
    fn number(&self) -> Option<f64>;
    fn is_nothing(&self) -> bool;
}

macro_rules! json_for {
    ($($value:ty),+) => {$(
        impl Json for $value {
            fn text(&self) -> Option<&str> {
                self.as_str()
            }

            fn list(&self) -> Option<&[Self]> {
                self.as_array().map(|items| &items[..])
            }

            fn number(&self) -> Option<f64> {
                self.as_f64()
            }

            fn is_nothing(&self) -> bool {
                self.is_null()
            }
        }
    )+};
}

json_for!(Value, Seen<'_>);

/// Serialising fails only on a map whose keys are not text, and no body has one.
pub(super) fn json_text(body: &impl Serialize) -> String {
    // Few bodies are smaller, and growing to this size would copy them three times.
    let mut bytes = Vec::with_capacity(1024);
    let _ = serde_json::to_writer(&mut bytes, body);
    String::from_utf8(bytes).unwrap_or_default()
}

pub(super) fn string(value: &impl Json) -> &str {
    value.text().unwrap_or_default()
}

pub(super) fn items<J: Json>(value: &J) -> &[J] {
    value.list().unwrap_or_default()
}

/// A count, which saturates if it is absurd. The cast takes what is negative to 0.
pub(super) fn count(value: &impl Json) -> u64 {
    value.number().map_or(0, |number| number as u64)
}

/// Whether both counts are there and make sense. Half a report is none, since the other half would pass for zero.
pub(super) fn are_counts<J: Json>(input: &J, output: &J) -> bool {
    [input, output]
        .iter()
        .all(|value| value.number().is_some_and(|number| number >= 0.0))
}

/// A call's arguments as text, whether they came as text or as an object.
pub(super) fn argument_text(arguments: &impl Json) -> String {
    arguments.text().map_or_else(
        || {
            if arguments.is_nothing() {
                String::new()
            } else {
                json_text(arguments)
            }
        },
        Into::into,
    )
}

/// A copy to keep, unless the value is null or missing.
pub(super) fn kept(value: &Seen<'_>) -> Option<Value> {
    (!value.is_null()).then(|| value.into())
}

/// Sets a key only if there is a value, since some servers refuse null.
pub(super) fn set(object: &mut Value, key: &str, value: Option<impl Into<Value>>) {
    if let (Some(keys), Some(value)) = (object.as_object_mut(), value) {
        keys.insert(key.into(), value.into());
    }
}

/// Sets a key to a list, unless that would be empty.
pub(super) fn set_list(object: &mut Value, key: &str, list: impl Iterator<Item = Value>) {
    set(
        object,
        key,
        Some(list.collect::<Vec<_>>()).filter(|list| !list.is_empty()),
    );
}

/// Adds streamed text to a key of an object.
pub(super) fn append(object: &mut Value, key: &str, more: &str) {
    match object.get_mut(key) {
        Some(Value::String(text)) => text.push_str(more),
        _ => set(object, key, Some(more)),
    }
}

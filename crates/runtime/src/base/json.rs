//! JSON that users, tools and models bring.

use serde_json::Value;

/// A stored form adds levels of its own, and the parser reads 128.
pub(crate) const MAX_LEVELS: usize = 64;

/// Whether it is nested no deeper than this.
pub(crate) fn is_within(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| is_within(item, levels - 1)),
        Value::Object(keys) => levels > 0 && keys.values().all(|item| is_within(item, levels - 1)),
        _ => true,
    }
}

/// The JSON text with each string in it edited. Text that is no JSON is edited as a whole.
pub(crate) fn with_strings_edited(json: &str, edit: &mut impl FnMut(&str) -> String) -> String {
    let Ok(mut value) = serde_json::from_str(json) else {
        return edit(json);
    };
    if edit_strings(&mut value, edit) {
        value.to_string()
    } else {
        json.into()
    }
}

/// Says whether any has changed.
fn edit_strings(value: &mut Value, edit: &mut impl FnMut(&str) -> String) -> bool {
    let inner: Vec<&mut Value> = match value {
        Value::String(text) => {
            let edited = edit(text);
            return std::mem::replace(text, edited) != *text;
        }
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(keys) => keys.values_mut().collect(),
        _ => Vec::new(),
    };
    let mut has_changed = false;
    for value in inner {
        has_changed |= edit_strings(value, edit);
    }
    has_changed
}

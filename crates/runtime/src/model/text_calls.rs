//! Tool calls that a model wrote as its text, which happens when a server does not parse its format.
//!
//! Only a text that is nothing but calls to tools on offer counts. Prose that quotes a call is prose.

use serde_json::{Map, Value};

use super::ToolCall;
use crate::model::{ToolSpec, is_legal};

const NAME_KEYS: [&str; 6] = [
    "name",
    "tool",
    "tool_name",
    "function",
    "action",
    "recipient_name",
];
const ARGUMENT_KEYS: [&str; 7] = [
    "arguments",
    "parameters",
    "args",
    "input",
    "params",
    "tool_input",
    "action_input",
];
const OTHER_KEYS: [&str; 4] = ["type", "id", "call_id", "index"];

/// Words in the tags with which model families mark a call.
const MARKUP_WORDS: [&str; 6] = [
    "tool",
    "function",
    "invoke",
    "python_tag",
    "channel",
    "dsml",
];

/// The calls that `text` consists of.
///
/// Where their arguments are not JSON, the call gets the text as it stands, which the model is then asked to correct.
pub(crate) fn calls_in(text: &str, offered: &[ToolSpec]) -> Option<Vec<ToolCall>> {
    let text = unfenced(text.trim());
    let bare = without_markup(text);
    if let Some(calls) = json_calls(bare, offered).or_else(|| named_call(bare, offered)) {
        return Some(calls);
    }

    let is_all_markup =
        leading_tag(text).is_some_and(is_call_markup) && text.ends_with(['>', '}', ']']);
    if !is_all_markup {
        return None;
    }
    let tool = text
        .split(|c| !is_legal(c))
        .find_map(|word| find(word, offered))?;
    Some(vec![ToolCall::new("", tool.name(), text)])
}

/// The inside of a Markdown code block or span, whatever language it names.
fn unfenced(text: &str) -> &str {
    if let Some(inside) = text
        .strip_prefix("```")
        .and_then(|rest| rest.strip_suffix("```"))
    {
        let code = match inside.split_once('\n') {
            Some((language, code)) if language.trim().chars().all(is_legal) => code,
            _ => inside.trim_start_matches("json"),
        };
        return code.trim();
    }
    text.strip_prefix('`')
        .and_then(|rest| rest.strip_suffix('`'))
        .unwrap_or(text)
}

/// The tag that `text` starts with, such as `<tool_call>` or `[TOOL_CALLS]`.
fn leading_tag(text: &str) -> Option<&str> {
    let close = match text.chars().next()? {
        '<' => '>',
        '[' if text[1..].starts_with(|c: char| c.is_ascii_uppercase() || c == '/') => ']',
        _ => return None,
    };
    Some(&text[..=text.find(close)?])
}

fn is_call_markup(tag: &str) -> bool {
    let tag = tag.to_lowercase();
    tag.starts_with("<|") || MARKUP_WORDS.iter().any(|word| tag.contains(word))
}

/// `text` without the tags and the code block at its start.
fn without_markup(mut text: &str) -> &str {
    // A tag with `=` in it names the tool.
    while let Some(tag) = leading_tag(text).filter(|tag| is_call_markup(tag) && !tag.contains('='))
    {
        text = text[tag.len()..].trim_start();
    }
    text.strip_prefix("```json")
        .or_else(|| text.strip_prefix("```"))
        .unwrap_or(text)
        .trim_start()
}

fn find<'a>(name: &str, offered: &'a [ToolSpec]) -> Option<&'a ToolSpec> {
    let name = name.rsplit('.').next()?;
    offered.iter().find(|tool| tool.name() == name)
}

/// JSON values with nothing but markup between them, each a call or a list of calls.
fn json_calls(mut text: &str, offered: &[ToolSpec]) -> Option<Vec<ToolCall>> {
    let mut calls = Vec::new();
    while !text.is_empty() {
        if !text.starts_with(['{', '[']) {
            return None;
        }
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
        gather(&values.next()?.ok()?, offered, &mut calls)?;
        let rest = text[values.byte_offset()..]
            .trim_start_matches(|c: char| c.is_whitespace() || ",;`".contains(c));
        text = without_markup(rest);
    }
    (!calls.is_empty()).then_some(calls)
}

/// Adds the calls that `value` stands for, or gives nothing if any part of it is something else.
fn gather(value: &Value, offered: &[ToolSpec], calls: &mut Vec<ToolCall>) -> Option<()> {
    if let Value::Array(items) = value {
        return items
            .iter()
            .try_for_each(|item| gather(item, offered, calls));
    }
    let keys = value.as_object()?;
    let mut telling = keys
        .iter()
        .filter(|(key, _)| !OTHER_KEYS.contains(&key.as_str()));
    if let (Some((key, inner)), None) = (telling.next(), telling.next())
        && !inner.is_string()
    {
        if let Some(tool) = find(key, offered).filter(|_| inner.is_object()) {
            calls.push(ToolCall::new("", tool.name(), inner.to_string()));
            return Some(());
        }
        let is_wrapper = [
            "function",
            "function_call",
            "functionCall",
            "tool_call",
            "tool_calls",
            "tool_uses",
        ];
        return if is_wrapper.contains(&key.as_str()) {
            gather(inner, offered, calls)
        } else {
            None
        };
    }
    calls.push(one_call(keys, offered)?);
    Some(())
}

fn one_call(keys: &Map<String, Value>, offered: &[ToolSpec]) -> Option<ToolCall> {
    let is_known = |key: &str| {
        NAME_KEYS.contains(&key) || ARGUMENT_KEYS.contains(&key) || OTHER_KEYS.contains(&key)
    };
    if !keys.keys().all(|key| is_known(key)) {
        return None;
    }
    let tool = NAME_KEYS
        .iter()
        .find_map(|key| find(keys.get(*key)?.as_str()?, offered))?;
    let arguments = match ARGUMENT_KEYS.iter().find_map(|key| keys.get(*key)) {
        Some(Value::String(text)) => text.clone(),
        Some(arguments) => arguments.to_string(),
        // A name alone could be an answer about the tool, but nobody answers with a transfer's name.
        None => tool.target().map(|_| String::new())?,
    };
    Some(ToolCall::new("", tool.name(), arguments))
}

/// A name followed by its arguments: `look({"id": 1})`, `[look(id=1)]`, `look[ARGS]{}` or `<function=look>{}`.
fn named_call(text: &str, offered: &[ToolSpec]) -> Option<Vec<ToolCall>> {
    let listed = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let text = listed
        .or_else(|| text.strip_prefix("<function="))
        .unwrap_or(text);
    let name_end = text
        .find(|c| !is_legal(c) && c != '.')
        .unwrap_or(text.len());
    let tool = find(&text[..name_end], offered)?;

    let rest = text[name_end..]
        .trim_start_matches('>')
        .trim_start_matches("[ARGS]")
        .trim();
    let rest = rest
        .trim_end_matches("</tool_call>")
        .trim_end()
        .trim_end_matches("</function>")
        .trim_end();
    let arguments = match rest
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'))
    {
        Some(inside) if is_argument_list(inside.trim()) => inside,
        None if rest.starts_with('{') && rest.ends_with('}') => rest,
        None if rest.is_empty() && tool.target().is_some() => rest,
        _ => return None,
    };
    Some(vec![ToolCall::new("", tool.name(), arguments)])
}

/// Whether this, between brackets after a name, is code and not an aside in prose.
fn is_argument_list(text: &str) -> bool {
    let after_word = text.trim_start_matches(is_legal).trim_start();
    text.is_empty() || text.starts_with(['{', '"', '\'']) || after_word.starts_with('=')
}

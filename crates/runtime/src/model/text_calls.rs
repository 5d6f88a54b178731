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

/// What model families put before a tool's name.
const NAMESPACES: [&str; 2] = ["functions.", "default_api."];

/// The tags with which they mark a call, as [`tag_name`] gives them.
const CALL_TAGS: [&str; 14] = [
    "tool_call",
    "tool_calls",
    "tool_calls_section",
    "toolcall",
    "tool_use",
    "tool_code",
    "tool_request",
    "tool_sep",
    "function",
    "function_call",
    "function_calls",
    "functioncall",
    "invoke",
    "python_tag",
];

/// Tags that may be around a call, and as well around an answer about tools.
const VAGUE_TAGS: [&str; 2] = ["tool", "tools"];

/// The calls that `text` consists of.
///
/// Where their arguments are not JSON, the call gets the text as it stands, which the model is then asked to correct.
pub(crate) fn calls_in(text: &str, offered: &[ToolSpec]) -> Option<Vec<ToolCall>> {
    let text = unfenced(text.trim());
    let bare = without_markup(text);
    if let Some(calls) = json_calls(bare, offered).or_else(|| named_call(bare, offered)) {
        return Some(calls);
    }

    let tool = tool_in_markup(text, offered).or_else(|| tool_in_broken_json(text, offered))?;
    Some(vec![ToolCall::new("", tool.name(), text)])
}

/// The tool that a text of call markup names, in a form that is not read here.
fn tool_in_markup<'a>(text: &str, offered: &'a [ToolSpec]) -> Option<&'a ToolSpec> {
    let first = leading_tag(text)?;
    if !(is_call_tag(first) || is_control_token(first)) || !text.ends_with(['>', '}', ']']) {
        return None;
    }
    offered.iter().find(|tool| {
        text.match_indices(tool.name()).any(|(at, name)| {
            !text[at + name.len()..].starts_with(is_legal) && is_before_a_name(&text[..at])
        })
    })
}

/// Whether `text` ends as markup does before a tool's name: `name="`, `to=functions.`, `<tool_call>` or `<name>`.
fn is_before_a_name(text: &str) -> bool {
    let is_padding = |c: char| c.is_whitespace() || c == '"' || c == '\'';
    let bare = NAMESPACES.iter().find_map(|space| text.strip_suffix(space));
    let text = bare.unwrap_or(text).trim_end_matches(is_padding);

    if let Some(before_sign) = text.strip_suffix(['=', ':']) {
        let mut words = before_sign
            .trim_end_matches(is_padding)
            .rsplit(|c| !is_legal(c));
        return words
            .next()
            .is_some_and(|key| NAME_KEYS.contains(&key) || ["to", "call"].contains(&key));
    }
    if !text.ends_with(['>', ']']) {
        return false;
    }
    text.rfind(['<', '[']).is_some_and(|start| {
        let tag = &text[start..];
        is_call_tag(tag) || NAME_KEYS.contains(&tag_name(tag).as_str())
    })
}

/// The tool that a call names whose JSON does not parse, such as `{'name': 'look', 'arguments': {id: 1}`.
fn tool_in_broken_json<'a>(text: &str, offered: &'a [ToolSpec]) -> Option<&'a ToolSpec> {
    if !is_one_bracket(text) || serde_json::from_str::<Value>(text).is_ok() {
        return None;
    }
    let mut words = text
        .split(|c| !is_legal(c) && c != '.')
        .filter(|word| !word.is_empty())
        .skip_while(|word| ["type", "function", "tool_calls"].contains(word));
    if !NAME_KEYS.contains(&words.next()?) {
        return None;
    }
    let tool = find(words.next()?, offered)?;
    ARGUMENT_KEYS.contains(&words.next()?).then_some(tool)
}

/// Whether `text` opens with a bracket, and has no words after that is closed.
fn is_one_bracket(text: &str) -> bool {
    if !text.starts_with(['{', '[']) {
        return false;
    }
    let mut depth = 0_isize;
    text.chars().all(|c| {
        match c {
            '{' | '[' => depth += 1,
            '}' | ']' => depth -= 1,
            _ => {}
        }
        depth > 0 || !c.is_alphanumeric()
    })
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

/// `tool_call` for `</tool_call>`, `<seed:tool_call id="1">`, `<｜tool▁call▁begin｜>` and `[TOOL_CALL]`.
fn tag_name(tag: &str) -> String {
    let tag = tag.to_lowercase().replace('▁', "_");
    let before_attributes = tag.split([' ', '=']).next().unwrap_or_default();
    let name = before_attributes
        .rsplit(|c| !is_legal(c))
        .find(|part| !part.is_empty())
        .unwrap_or_default();
    let words: Vec<&str> = name
        .split('_')
        .filter(|word| !["begin", "start", "end"].contains(word))
        .collect();
    words.join("_")
}

fn is_call_tag(tag: &str) -> bool {
    CALL_TAGS.contains(&tag_name(tag).as_str())
}

/// One of a model's special tokens, such as `<|eom_id|>`.
fn is_control_token(tag: &str) -> bool {
    tag.starts_with("<|") || tag.starts_with("<｜")
}

fn is_call_markup(tag: &str) -> bool {
    is_call_tag(tag) || is_control_token(tag) || VAGUE_TAGS.contains(&tag_name(tag).as_str())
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
    let bare = NAMESPACES.iter().find_map(|space| name.strip_prefix(space));
    let name = bare.unwrap_or(name);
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
        if inner.is_object()
            && let Some(tool) = find(key, offered)
        {
            // This may as well be data under a key that is also a tool's name, so only a transfer is taken as it is.
            let arguments = match tool.target() {
                Some(_) => inner.to_string(),
                None => format!("{key}: {inner}"),
            };
            calls.push(ToolCall::new("", tool.name(), arguments));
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

//! `${VAR}` and `${VAR:-default}` in the values under `models`, `mcp_servers` and `skills`, but for
//! `bind` and `set`.
//! A variable's text is never read as YAML or expanded again.

use handoff_graph::{Place, Problem, Severity};
use serde_json::Value;

use crate::diagnostic::Finding;
use crate::tree::{Pair, Shape, Span, Tree};

/// What the models of a file are wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ModelsFor {
    Running,
    /// A setting whose variable is unset is left out with a warning, since checking needs no key.
    Checking,
    /// As `Checking`, for someone who must not learn what any variable holds.
    Drafting,
    /// Only their aliases matter.
    Nothing,
}

pub(crate) fn expand_tools(root: &mut Tree, purpose: ModelsFor, findings: &mut Vec<Finding>) {
    let sections =
        pairs_of(root).filter(|section| matches!(section.key.as_str(), "mcp_servers" | "skills"));
    let entries = sections.flat_map(|section| pairs_of(&mut section.value));
    for setting in entries.flat_map(|entry| pairs_of(&mut entry.value)) {
        let key = setting.key.as_str();
        each_text(&mut setting.value, &mut |text, span| {
            let fault = match key {
                "bind" | "set" => refuse_variable(text, key),
                _ => expand_setting(text, key, purpose),
            };
            findings.extend(fault.map(|problem| Finding::at(Some(span.clone()), problem)));
        });
    }
}

fn pairs_of(tree: &mut Tree) -> std::slice::IterMut<'_, Pair> {
    match &mut tree.shape {
        Shape::Map(pairs) => pairs.iter_mut(),
        _ => [].iter_mut(),
    }
}

fn each_text(tree: &mut Tree, visit: &mut impl FnMut(&mut String, &Span)) {
    match &mut tree.shape {
        Shape::Map(pairs) => pairs
            .iter_mut()
            .for_each(|pair| each_text(&mut pair.value, visit)),
        Shape::List(items) => items.iter_mut().for_each(|item| each_text(item, visit)),
        Shape::Scalar(Value::String(text)) => visit(text, &tree.span),
        Shape::Scalar(_) => {}
    }
}

/// In a template, `${{ price }}` is a dollar sign and an expression.
fn refuse_variable(template: &str, key: &str) -> Option<Problem> {
    let has_variable = template
        .split("${")
        .skip(1)
        .any(|after| after.starts_with(char::is_alphabetic));
    let message =
        format!("a variable is not expanded in `{key}`, whose values are stored with each run");
    let help =
        "put a key under `headers`, `query` or `env`, and declare anything else under `vars`";
    has_variable.then(|| Place::default().error(message, help))
}

fn expand_setting(text: &mut String, key: &str, purpose: ModelsFor) -> Option<Problem> {
    let (message, help) = match expanded(text, purpose) {
        Ok(new) => {
            *text = new;
            return None;
        }
        Err(fault) => fault,
    };
    *text = if key == "http" {
        with_stand_ins(text)
    } else {
        "unset".into()
    };
    let severity = if purpose == ModelsFor::Running {
        Severity::Error
    } else {
        Severity::Warning
    };
    Some(Place::default().problem(severity, message, help))
}

/// A part of a request whose variables stand for some server, so that its arguments can still be checked.
fn with_stand_ins(text: &str) -> String {
    let mut parts = text.split("${");
    let mut whole = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let after = part.split_once('}').unwrap_or_default().1;
        whole += if whole.is_empty() && !after.starts_with("://") {
            "http://unset.invalid"
        } else if whole.is_empty() {
            "http"
        } else {
            "0"
        };
        whole += after;
    }
    whole
}

/// The entry of an alias that `is_replaced` is not needed, unless it is the embedder's.
pub(crate) fn expand_models(
    root: &mut Tree,
    purpose: ModelsFor,
    is_replaced: impl Fn(&str) -> bool,
    findings: &mut Vec<Finding>,
) {
    let Shape::Map(pairs) = &mut root.shape else {
        return;
    };
    let embedder = pairs
        .iter()
        .find(|pair| pair.key == "embedder")
        .map(|pair| pair.value.to_json())
        .unwrap_or_default();
    for models in pairs.iter_mut().filter(|pair| pair.key == "models") {
        let Shape::Map(aliases) = &mut models.value.shape else {
            continue;
        };
        for alias in aliases {
            if purpose == ModelsFor::Nothing || (is_replaced(&alias.key) && embedder != alias.key) {
                alias.value.shape = Shape::Scalar("".into());
            } else {
                expand(&mut alias.value, false, purpose, findings);
            }
        }
    }
}

/// Says whether the value can stay.
fn expand(
    tree: &mut Tree,
    is_optional: bool,
    purpose: ModelsFor,
    findings: &mut Vec<Finding>,
) -> bool {
    match &mut tree.shape {
        Shape::Map(pairs) => pairs.retain_mut(|pair| {
            let is_optional = !matches!(
                pair.key.as_str(),
                "provider" | "model" | "input" | "output" | "above"
            );
            expand(&mut pair.value, is_optional, purpose, findings)
        }),
        Shape::List(items) => items.retain_mut(|item| expand(item, true, purpose, findings)),
        Shape::Scalar(Value::String(text)) => match expanded(text, purpose) {
            Ok(new) => *text = new,
            Err((message, help)) => {
                let severity = if is_optional && purpose != ModelsFor::Running {
                    Severity::Warning
                } else {
                    Severity::Error
                };
                findings.push(Finding::at(
                    Some(tree.span.clone()),
                    Place::default().problem(severity, message, help),
                ));
                return !is_optional;
            }
        },
        Shape::Scalar(_) => {}
    }
    true
}

fn expanded(text: &str, purpose: ModelsFor) -> Result<String, (String, String)> {
    let (mut out, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            (out, rest) = (out + before + "${", after);
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or((
            "a `${` is not closed".to_owned(),
            "end it with `}`".to_owned(),
        ))?;
        // Editors' MCP files write it so.
        let inside = inside.strip_prefix("env:").unwrap_or(inside);
        let (name, default) = inside
            .split_once(":-")
            .map_or((inside, None), |(name, default)| (name, Some(default)));
        let value = std::env::var(name)
            .ok()
            .filter(|_| purpose != ModelsFor::Drafting)
            .filter(|value| !value.is_empty() || default.is_none())
            .or(default.map(Into::into));
        let unset = || {
            (
                format!("the variable {name} is not set"),
                format!(
                    "set it, or give a default, as in `${{{name}:-value}}`; `$${{` stands for `${{` itself"
                ),
            )
        };
        out = out + before + &value.ok_or_else(unset)?;
        rest = after;
    }
    Ok(out + rest)
}

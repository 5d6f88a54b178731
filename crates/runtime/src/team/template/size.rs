//! Keeping a template's values to a size.
//!
//! The engine's fuel pays for making a list, but `[a, a]` shares `a`, so forty cheap steps make a value with a trillion
//! leaves. Printing, comparing or dropping it is one step, which no fuel interrupts.

use std::collections::HashMap;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Error, ErrorKind, State, Value};

use super::tokens::{STATEMENT_END, tokens_of, unquoted};

/// The most items in a value that assignments build, and how deep it may be.
const MAX_ITEMS: u64 = 1_000_000;
const MAX_DEPTH: u64 = 500;
/// The fuel would not pay for printing more.
const MAX_PRINTED_BYTES: usize = 4_000_000;
/// Nor for joining more.
const MAX_JOINED_BYTES: usize = 64_000_000;

/// Filters that put what they are given into lists.
const NESTING_FILTERS: [&str; 6] = ["batch", "dictsort", "groupby", "items", "slice", "zip"];

/// The most that a value can hold, counting what comes from outside the template as one item.
#[derive(Clone, Copy)]
struct Bound {
    items: u64,
    depth: u64,
}

/// Fails if the template's assignments could build too large or too deep a value.
pub(super) fn check_assignments(source: &str) -> Result<(), String> {
    let mut bounds: HashMap<&str, Bound> = HashMap::new();
    for tag in source.split("{%").skip(1) {
        let (mut tokens, _) = tokens_of(tag, STATEMENT_END);
        tokens.retain(|token| unquoted(token).is_none());
        let (names, value) = split_assignment(&tokens);
        let bound = bound_of(value, &bounds);
        if bound.items > MAX_ITEMS || bound.depth > MAX_DEPTH {
            return Err(format!(
                "its assignments could build a value of over a million items or {MAX_DEPTH} levels; \
                 do not put a variable into itself again and again"
            ));
        }

        // An assignment may be in a branch that is not taken, so a bound never falls.
        for name in names {
            let known = bounds.entry(name).or_insert(bound);
            known.items = known.items.max(bound.items);
            known.depth = known.depth.max(bound.depth);
        }
    }
    Ok(())
}

/// The names that a `set`, a `with` or a `for` binds, and the tokens of what it binds them to.
fn split_assignment<'a, 't>(tokens: &'t [&'a str]) -> (Vec<&'a str>, &'t [&'a str]) {
    let is_binding = |token: &&str| matches!(*token, "set" | "with" | "for");
    let first_sign = tokens.iter().position(|token| matches!(*token, "=" | "in"));
    let (Some(sign), true) = (first_sign, tokens.iter().take(2).any(is_binding)) else {
        return (Vec::new(), &[]);
    };

    let (targets, value) = (&tokens[..sign], &tokens[sign + 1..]);
    let later_targets = value
        .windows(2)
        .filter(|pair| pair[1] == "=")
        .map(|pair| pair[0]);
    let names = targets.iter().copied().chain(later_targets);
    let is_name = |token: &&str| {
        token.starts_with(|c: char| c.is_alphabetic() || c == '_') && !is_binding(token)
    };
    (names.filter(is_name).collect(), value)
}

fn bound_of(value: &[&str], bounds: &HashMap<&str, Bound>) -> Bound {
    // Each part between these signs may be an item of its own, and is as large as the largest variable in it.
    let parts = value.split(|token| matches!(*token, "," | "[" | "{" | "+"));
    let items_of = |part: &[&str]| {
        let variables = part.iter().filter_map(|token| bounds.get(token));
        variables.map(|bound| bound.items).max().unwrap_or(1)
    };

    let mut open: u64 = 0;
    let mut added_levels = 0;
    for token in value {
        match *token {
            "[" | "{" | "(" => open += 1,
            "]" | "}" | ")" => open = open.saturating_sub(1),
            _ => {}
        }
        // A comma outside any bracket makes a tuple.
        added_levels = open.max(added_levels).max(u64::from(*token == ","));
    }
    let filters = value.iter().filter(|token| NESTING_FILTERS.contains(token));
    let deepest_variable = value
        .iter()
        .filter_map(|token| Some(bounds.get(token)?.depth))
        .max();

    Bound {
        items: parts.map(items_of).sum(),
        depth: deepest_variable.unwrap_or(0) + added_levels + filters.count() as u64,
    }
}

/// Fails on a list or a map that is too large or too deep to print, however it was made.
pub(super) fn check_printable(value: &Value) -> Result<(), Error> {
    check_within(value, MAX_PRINTED_BYTES)
}

/// The engine's own filter writes the whole text before it counts the fuel.
pub(super) fn string(state: &State, value: &Value) -> Result<Value, Error> {
    check_printable(value)?;
    minijinja::filters::string(state, value)
}

/// The engine's own filter counts only what it puts between the items.
pub(super) fn join(state: &mut State, arguments: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let arguments = arguments.into_values();
    if let Some(items) = arguments.first() {
        check_within(items, MAX_JOINED_BYTES)?;
    }
    Value::from_function(minijinja::filters::join).call(state, &arguments)
}

fn check_within(value: &Value, mut room: usize) -> Result<(), Error> {
    if is_container(value) && !fits(value, MAX_DEPTH, &mut room) {
        return Err(ErrorKind::OutOfFuel.into());
    }
    Ok(())
}

fn is_container(value: &Value) -> bool {
    matches!(
        value.kind(),
        ValueKind::Seq | ValueKind::Map | ValueKind::Iterable
    )
}

fn fits(value: &Value, levels: u64, room: &mut usize) -> bool {
    let least_bytes = 2 + value.as_str().map_or(0, str::len);
    let Some(left) = room.checked_sub(least_bytes) else {
        return false;
    };
    *room = left;

    let (true, Ok(mut items)) = (is_container(value), value.try_iter()) else {
        return true;
    };
    let is_map = value.kind() == ValueKind::Map;
    levels > 0
        && items.all(|item| {
            let entry = if is_map {
                value.get_item(&item).ok()
            } else {
                None
            };
            fits(&item, levels - 1, room)
                && entry.is_none_or(|entry| fits(&entry, levels - 1, room))
        })
}

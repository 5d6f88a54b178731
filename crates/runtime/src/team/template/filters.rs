//! The filters that are ours: JSON, tables and times.

use jiff::Timestamp;
use jiff::civil::DateTime;
use minijinja::value::{Kwargs, Rest, Serde};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::size;
use crate::base::json::{MAX_LEVELS, is_within};
use crate::base::table::{HEADER_WITHIN, Oddity, TableRow, table_rows, with_plain_lines};

const MAX_INDENT: i64 = 16;
/// Parsing costs a unit of fuel for this many bytes.
const PARSED_BYTES_A_UNIT: u64 = 8;
const MAX_FORMAT_BYTES: usize = 200;

pub(super) fn add_to(environment: &mut Environment<'_>) {
    environment.add_filter("tojson", tojson);
    environment.add_filter("fromjson", fromjson);
    environment.add_filter("fromcsv", fromcsv);
    environment.add_filter("strftime", strftime);
    environment.add_filter("join", size::join);
    environment.add_filter("string", size::string);
}

fn refusal(fault: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, fault.into())
}

/// The engine's own filter writes an indent of any size before it counts the fuel.
fn tojson(
    state: &State,
    value: &Value,
    indent: Option<Value>,
    options: Kwargs,
) -> Result<Value, Error> {
    let given = indent.clone().or_else(|| options.peek("indent").ok());
    if given.is_some_and(|indent| indent.is_number() && indent > Value::from(MAX_INDENT)) {
        return Err(refusal(format!(
            "`tojson` takes an indent of at most {MAX_INDENT}"
        )));
    }
    size::check_printable(value)?;
    let json = minijinja::filters::tojson(value, indent, options)?;
    // As in the engine's own filter, a serialised byte costs 15 plain ones more, of which 64 make a unit.
    state.consume_fuel((15 * json.as_str().map_or(0, str::len) as u64).div_ceil(64))?;
    Ok(json)
}

/// What is not text has been parsed already, as typed output has.
fn fromjson(state: &State, value: &Value) -> Result<Value, Error> {
    let Some(text) = value.as_str() else {
        return Ok(value.clone());
    };
    pay_for_parsing(state, text)?;

    let json: serde_json::Value = serde_json::from_str(unfenced(text)).map_err(|error| {
        refusal(format!(
            "`fromjson` was given text that is not JSON: {error}"
        ))
    })?;
    if !is_within(&json, MAX_LEVELS) {
        return Err(refusal(format!(
            "`fromjson` takes at most {MAX_LEVELS} levels"
        )));
    }
    Ok(Serde(json).into())
}

/// Models often put JSON and tables in a Markdown fence.
fn unfenced(text: &str) -> &str {
    let text = text.trim_start_matches('\u{feff}');
    let fenced = text
        .trim()
        .strip_prefix("```")
        .and_then(|rest| rest.strip_suffix("```"));
    fenced.map_or(text, |inside| {
        inside.trim_start_matches(|c: char| c.is_ascii_alphabetic())
    })
}

/// A map for each row, with the cells of these columns as text.
fn fromcsv(state: &State, text: &str, columns: Rest<String>) -> Result<Value, Error> {
    let columns: Vec<&str> = columns.iter().map(String::as_str).collect();
    if columns.is_empty() {
        return Err(refusal(
            "`fromcsv` needs the names of its columns, as in `fromcsv(\"name\", \"email\")`",
        ));
    }
    if text.contains("\n[cut: ") || text.contains("…[cut: ") {
        return Err(refusal(
            "`fromcsv` was given a tool's result that is cut; read it with an action, which gets all of it",
        ));
    }
    pay_for_parsing(state, text)?;

    let rows = table_rows(&with_plain_lines(unfenced(text)), &columns).ok_or_else(|| {
        let names = columns.join("`, `");
        refusal(format!(
            "none of the table's first {HEADER_WITHIN} rows is a header with `{names}`"
        ))
    })?;
    state.consume_fuel((rows.len() * columns.len()) as u64)?;

    let mut maps = Vec::new();
    for TableRow {
        line,
        cells,
        oddity,
    } in rows
    {
        let cells = match oddity {
            Some(Oddity::Rule) => continue,
            Some(Oddity::Units) => Err("looks like the units of its columns; delete that line".into()),
            Some(Oddity::Total) => Err("looks like a total; delete that line, or if it is a row like the others, move it up".into()),
            None => cells,
        };
        let cells = cells.map_err(|fault| refusal(format!("line {line} of the table {fault}")))?;
        let pairs = columns.iter().zip(cells);
        maps.push(serde_json::Value::from_iter(
            pairs.map(|(name, cell)| (*name, cell.trim().to_owned())),
        ));
    }
    Ok(Serde(maps).into())
}

fn pay_for_parsing(state: &State, text: &str) -> Result<(), Error> {
    state.consume_fuel(text.len() as u64 / PARSED_BYTES_A_UNIT)
}

/// A time such as `now`, in an IANA time zone or else in UTC. A date, or a time with no offset, stays as it is.
fn strftime(time: &str, format: &str, zone: Option<&str>) -> Result<String, Error> {
    if format.len() > MAX_FORMAT_BYTES {
        return Err(refusal(format!(
            "`strftime` takes a format of at most {MAX_FORMAT_BYTES} bytes"
        )));
    }
    let written = || {
        let zone = zone.unwrap_or("UTC");
        let zoned = match time.parse::<Timestamp>() {
            Ok(instant) => instant.in_tz(zone)?,
            Err(_) => time.parse::<DateTime>()?.in_tz(zone)?,
        };
        jiff::fmt::strtime::format(format, &zoned)
    };
    written().map_err(|error| refusal(format!("`strftime` failed: {error}")))
}

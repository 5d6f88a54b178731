//! Labelled requests, from JSON Lines or CSV.

use csv::StringRecord;
use handoff_graph::suggest;
use handoff_runtime::SetupError;
use serde_json::Value;

use crate::lines::{MAX_FAULTS, json_lines, refuse_lines};
use crate::words::brief;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// A title and blank rows may stand above the header.
const HEADER_WITHIN: usize = 20;

#[derive(Debug, Clone)]
pub(crate) struct Case {
    pub line: u64,
    pub input: String,
    pub expect: Option<String>,
}

/// Requests, each with the agent that should get it, or none.
#[derive(Debug, Clone)]
pub struct Cases {
    source: String,
    pub(crate) list: Vec<Case>,
}

type Row = (u64, Result<(String, String), String>);

fn is(key: &str, name: &str) -> bool {
    key.trim().eq_ignore_ascii_case(name)
}

fn json_rows(text: &str) -> Vec<Row> {
    let read = |line: Value| {
        let keys = line.as_object().ok_or("is not a JSON object")?;
        let field = |name: &str| match keys
            .iter()
            .find(|(key, _)| is(key, name))
            .map(|(_, value)| value)
        {
            Some(Value::String(text)) => Ok(text.clone()),
            Some(Value::Null) => Ok(String::new()),
            Some(_) => Err(format!("has an `{name}` that is not text")),
            None => Err(format!("has no `{name}`")),
        };
        Ok((field("input")?, field("expect")?))
    };
    json_lines(text)
        .map(|(number, line)| (number, line.and_then(read)))
        .collect()
}

/// The separator is the one under which some early row names both columns.
fn csv_rows(text: &str) -> Option<Vec<Row>> {
    SEPARATORS.into_iter().find_map(|separator| {
        let reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(separator)
            .from_reader(text.as_bytes());
        let mut records = reader.into_records().filter_map(Result::ok);

        let mut early = records.by_ref().take(HEADER_WITHIN);
        let header = early.find_map(|record| Header::of(&record, separator))?;
        let rows = records
            .filter(|record| record.iter().any(is_filled))
            .map(|record| (line_of(&record, text), header.read(&record)));
        Some(rows.collect())
    })
}

/// Which columns of a table hold what.
struct Header {
    input: usize,
    expect: usize,
    width: usize,
    separator: char,
}

impl Header {
    fn of(record: &StringRecord, separator: u8) -> Option<Self> {
        let column = |name| {
            record
                .iter()
                .position(|cell| is(cell.trim().trim_matches('"'), name))
        };
        Some(Self {
            input: column("input")?,
            expect: column("expect")?,
            width: record.len(),
            separator: separator.into(),
        })
    }

    /// A record's `input` and `expect`.
    fn read(&self, record: &StringRecord) -> Result<(String, String), String> {
        if record.iter().skip(self.width).any(is_filled) {
            let separator = self.separator.escape_default();
            return Err(format!(
                "has more cells than the header, so put quotes around text with `{separator}` in it"
            ));
        }
        // Without this cell, it may as well be a note under the table as a case for no agent.
        let Some(expect) = record.get(self.expect) else {
            return Err("has no cell for `expect`, which may be empty but not missing".into());
        };
        let input = record.get(self.input).unwrap_or_default();
        Ok((input.into(), expect.into()))
    }
}

fn is_filled(cell: &str) -> bool {
    !cell.trim().is_empty()
}

/// The reader's own position for a record is that of any empty lines before it.
fn line_of(record: &StringRecord, text: &str) -> u64 {
    let Some(position) = record.position() else {
        return 0;
    };
    let from_there = text[position.byte() as usize..].bytes();
    position.line() + from_there.take_while(|byte| *byte == b'\n').count() as u64
}

impl Cases {
    /// JSON Lines or CSV with `input` and `expect`, where a null or empty `expect` means no agent.
    ///
    /// `source` names the text in errors, which give the line of every bad row.
    pub fn parse(source: &str, text: &str) -> Result<Self, SetupError> {
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        let has_objects = text
            .lines()
            .take(HEADER_WITHIN)
            .any(|line| line.trim_start().starts_with('{'));
        let rows = csv_rows(&text)
            .or_else(|| has_objects.then(|| json_rows(&text)))
            .unwrap_or_default();

        let mut cases = Self {
            source: source.into(),
            list: Vec::new(),
        };
        let mut faults = Vec::new();
        for (line, row) in rows {
            match row {
                Ok((input, _)) if input.trim().is_empty() => {
                    faults.push((line, "this row has an empty `input`".into()))
                }
                Ok((input, expect)) => cases.list.push(Case {
                    line,
                    input,
                    expect: Some(expect.trim().into()).filter(|name: &String| !name.is_empty()),
                }),
                Err(fault) => faults.push((line, format!("this row {fault}"))),
            }
        }
        let help = "write CSV under a header with `input` and `expect`, or one {\"input\": …, \"expect\": …} a line";
        refuse_lines(source, &faults, help)?;
        if cases.list.is_empty() {
            Err(SetupError::new(format!("{source} has no cases"), help))
        } else {
            Ok(cases)
        }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// Spells each `expect` as the topology does. It fails on one that is not among `agents`.
    pub(crate) fn resolve(&mut self, agents: &[&str], among: &str) -> Result<(), SetupError> {
        let mut faults = Vec::new();
        for case in &mut self.list {
            let Some(name) = case.expect.take() else {
                continue;
            };
            let loosely: Vec<&str> = agents
                .iter()
                .copied()
                .filter(|agent| agent.to_lowercase() == name.to_lowercase())
                .collect();
            match *loosely {
                _ if agents.contains(&&*name) => case.expect = Some(name),
                [only] => case.expect = Some(only.into()),
                _ if is(&name, "null") => {}
                _ => {
                    // Suggestions take time, and only the first few are shown.
                    let near = if faults.len() < MAX_FAULTS {
                        suggest(&name, agents.iter().copied())
                    } else {
                        String::new()
                    };
                    faults.push((
                        case.line,
                        format!("`{}` is not {among} ({near})", brief(&name, 60)),
                    ));
                }
            }
        }
        refuse_lines(
            &self.source,
            &faults,
            "correct `expect`, or leave it empty where no agent should be chosen",
        )
    }
}

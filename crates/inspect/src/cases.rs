//! Labelled requests, from JSON Lines or CSV.

use handoff_graph::suggest;
use handoff_runtime::SetupError;
use handoff_runtime::internal::shared::{HEADER_WITHIN, table_rows, with_plain_lines};
use serde_json::Value;

use crate::lines::{MAX_FAULTS, json_lines, refuse_lines};
use crate::words::brief;

#[derive(Debug, Clone)]
pub(crate) struct Case {
    pub line: u64,
    pub input: String,
    pub expect: Option<String>,
}

/// Requests, each with the agent that should get it, or none.
#[derive(Debug, Clone)]
pub struct Cases {
    pub(crate) source: String,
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

fn csv_rows(text: &str) -> Option<Vec<Row>> {
    let pair = |cells: Vec<String>| (cells[0].clone(), cells[1].clone());
    let rows = table_rows(text, &["input", "expect"])?.into_iter();
    Some(rows.map(|row| (row.line, row.cells.map(pair))).collect())
}

impl Cases {
    /// JSON Lines or CSV with `input` and `expect`, where a null or empty `expect` means no agent.
    ///
    /// `source` names the text in errors, which give the line of every bad row.
    pub fn parse(source: &str, text: &str) -> Result<Self, SetupError> {
        let text = with_plain_lines(text);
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

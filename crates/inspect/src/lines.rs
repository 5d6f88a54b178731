//! Files of one record a line, and errors that name the lines at fault.

use handoff_runtime::SetupError;
use serde_json::Value;

/// The most faults that an error spells out.
pub const MAX_FAULTS: usize = 10;

/// Each line that is not blank, by its number: its JSON, or how it fails to be that.
pub fn json_lines(text: &str) -> impl Iterator<Item = (u64, Result<Value, String>)> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let parse = |line: &str| {
        serde_json::from_str(line)
            .map_err(|error| format!("is not JSON, at column {}", error.column()))
    };
    (1..)
        .zip(lines)
        .filter(|(_, line)| !line.trim().is_empty())
        .map(move |(number, line)| (number, parse(line)))
}

/// Fails if there is any fault.
pub fn refuse_lines(source: &str, faults: &[(u64, String)], help: &str) -> Result<(), SetupError> {
    if faults.is_empty() {
        return Ok(());
    }
    let mut lines: Vec<String> = faults
        .iter()
        .take(MAX_FAULTS)
        .map(|(line, fault)| format!("{source}:{line}: {fault}"))
        .collect();
    if faults.len() > MAX_FAULTS {
        lines.push(format!("and {} more", faults.len() - MAX_FAULTS));
    }
    Err(SetupError::new(lines.join("\n"), help))
}

//! Files of one record a line, and errors that name the lines at fault.

use handoff_runtime::SetupError;
use serde_json::Value;

/// The most faults that an error spells out.
pub const MOST_FAULTS: usize = 10;

/// Each line that is not blank, by its number: its JSON, or how it fails to be that.
pub fn json_lines(text: &str) -> impl Iterator<Item = (u64, Result<Value, String>)> {
    let lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')));
    lines
        .filter(|(_, line)| !line.trim().is_empty())
        .map(|(number, line)| {
            (
                number,
                serde_json::from_str(line)
                    .map_err(|error| format!("is not JSON, at column {}", error.column())),
            )
        })
}

/// Fails if there is any fault.
pub fn refuse_lines(source: &str, faults: &[(u64, String)], help: &str) -> Result<(), SetupError> {
    let lines = faults
        .iter()
        .take(MOST_FAULTS)
        .map(|(line, fault)| format!("{source}:{line}: {fault}"));
    let more =
        (faults.len() > MOST_FAULTS).then(|| format!("and {} more", faults.len() - MOST_FAULTS));
    if faults.is_empty() {
        Ok(())
    } else {
        Err(SetupError::new(
            Vec::from_iter(lines.chain(more)).join("\n"),
            help,
        ))
    }
}

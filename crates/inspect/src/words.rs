//! Figures and text as the tree and the pages give them.

use handoff_runtime::Usage;

pub(crate) fn time(milliseconds: u64) -> String {
    match milliseconds {
        ..1000 => format!("{milliseconds} ms"),
        1000..120_000 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        _ => format!(
            "{} min {} s",
            milliseconds / 60_000,
            milliseconds / 1000 % 60
        ),
    }
}

pub(crate) fn cost(usage: &Usage) -> String {
    let cost = usage
        .cost()
        .map_or("cost unknown".into(), |cost| cost.to_string());
    if usage.estimated() {
        format!("{cost} (estimated)")
    } else {
        cost
    }
}

pub(crate) fn usage(usage: &Usage) -> String {
    let calls = if usage.calls() == 1 { "call" } else { "calls" };
    format!(
        "{} {calls}, {} tokens in, {} out, {}",
        usage.calls(),
        usage.input_tokens(),
        usage.output_tokens(),
        cost(usage)
    )
}

/// The start of a text, on one line.
pub fn brief(text: &str, most: usize) -> String {
    let start: String = text
        .trim()
        .chars()
        .take(most)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect();
    if text.trim().chars().nth(most).is_some() {
        start + "…"
    } else {
        start
    }
}

/// With commas between the thousands.
pub fn grouped(count: u64) -> String {
    let digits = count.to_string();
    digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect::<Vec<_>>()
        .join(",")
}

/// The name of the user who started this process.
pub fn login() -> String {
    ["USER", "LOGNAME", "USERNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok())
        .or_else(|| whoami::username().ok())
        .unwrap_or("unknown".into())
}

//! Printing. Text from a file, a model or a tool never reaches a terminal as control codes.

use std::io::{ErrorKind, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use handoff::config::Diagnostic;
use handoff::{Severity, Usage};
pub use handoff_inspect::grouped;
use unicode_width::UnicodeWidthStr;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default().bold();
const YELLOW: Style = AnsiColor::Yellow.on_default().bold();

/// `text` with control codes, and those that reorder a line, spelled out.
pub fn inert(text: &str) -> String {
    let is_control = |c: char| {
        (c.is_control() && !matches!(c, '\n' | '\t'))
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace("\r\n", "\n")
        .chars()
        .map(|c| {
            if is_control(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// A line on stdout: exactly as it is into a pipe or a file, and inert on a terminal.
pub fn out(text: &str) {
    out_if_read(text);
}

/// The same, and says whether anyone still reads stdout.
pub fn out_if_read(text: &str) -> bool {
    let mut stdout = std::io::stdout().lock();
    let written = if stdout.is_terminal() {
        writeln!(stdout, "{}", inert(text))
    } else {
        writeln!(stdout, "{text}")
    };
    match written.and_then(|()| stdout.flush()) {
        Ok(()) => true,
        Err(failure) if failure.kind() == ErrorKind::BrokenPipe => false,
        Err(failure) => {
            error(&format!("cannot write to stdout: {failure}"));
            std::process::exit(crate::Exit::Failed as i32);
        }
    }
}

/// Styled text on stderr, with no line break after it.
pub fn say(style: Style, text: &str) {
    let _ = write!(anstream::stderr(), "{style}{}{style:#}", inert(text));
}

pub fn note(text: &str) {
    say(DIM, &format!("{text}\n"));
}

pub fn error(text: &str) {
    labelled("error", text);
}

pub fn labelled(label: &str, text: &str) {
    say(if label == "error" { RED } else { YELLOW }, label);
    say(Style::new(), &format!(": {text}\n"));
}

pub fn show_diagnostics<'a>(diagnostics: impl IntoIterator<Item = &'a Diagnostic>) {
    for diagnostic in diagnostics {
        let text = diagnostic.to_string();
        let (label, rest) = text.split_once(':').unwrap_or_default();
        let style = match diagnostic.problem().severity() {
            Severity::Error => RED,
            Severity::Warning => YELLOW,
            _ => BOLD,
        };
        say(style, label);
        say(Style::new(), &format!(":{rest}\n\n"));
    }
}

/// A count with its noun, as in `1 call` and `1,200 tokens`.
pub fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(count),
        if count == 1 { "" } else { "s" }
    )
}

/// Names joined by arrows, with the middle left out of a long list.
pub fn arrows(names: &[impl AsRef<str>]) -> String {
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    match names.len() {
        ..=24 => names.join(" -> "),
        count => {
            format!(
                "{} -> … {} more … -> {}",
                names[..8].join(" -> "),
                count - 16,
                names[count - 8..].join(" -> ")
            )
        }
    }
}

/// Rows in columns, as lines. The columns at the positions in `right` are figures.
pub fn table(rows: &[Vec<String>], right: &[usize]) -> String {
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| {
            row.iter()
                .map(|cell| inert(cell).replace(['\n', '\t'], " "))
                .collect()
        })
        .collect();
    let columns = 0..rows.first().map_or(0, Vec::len);
    let widths: Vec<usize> = columns
        .map(|column| {
            rows.iter()
                .map(|row| row[column].width())
                .max()
                .unwrap_or(0)
        })
        .collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .enumerate()
            .map(|(column, (cell, width))| {
                let room = " ".repeat(width - cell.width());
                if right.contains(&column) {
                    room + cell
                } else {
                    format!("{cell}{room}")
                }
            });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn money(usage: Usage) -> String {
    usage.cost().map_or("unknown".into(), |cost| {
        format!("{}{cost}", if usage.estimated() { "~" } else { "" })
    })
}

/// To the minute, in this machine's time zone.
pub fn local_time(time: std::time::SystemTime) -> String {
    let time = jiff::Timestamp::try_from(time).unwrap_or_default();
    let local = time.to_zoned_datetime(jiff::tz::TimeZone::system());
    local.strftime("%Y-%m-%d %H:%M").to_string()
}

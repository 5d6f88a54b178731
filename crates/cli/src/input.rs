//! From stdin, flags and attachments to a request.

use std::io::{BufRead, Read};
use std::path::Path;

use handoff::{Part, Request, SetupError};
use serde_json::Value;
use tokio::sync::mpsc::{Receiver, channel};

use crate::arguments::{RequestFlags, VarFlags};

/// The most of stdin, and of each attachment.
pub const MAX_BYTES: u64 = 32 * 1024 * 1024;

pub fn read(source: impl Read, name: &str) -> Result<Vec<u8>, SetupError> {
    let mut bytes = Vec::new();
    source
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| unreadable(name, error))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(SetupError::new(
            format!("{name} is over the limit of 32 MiB"),
            "send a part of it",
        ));
    }
    Ok(bytes)
}

/// The text of a file.
pub fn file(path: &Path) -> Result<String, SetupError> {
    let shown = path.display().to_string();
    text(
        &read(
            std::fs::File::open(path).map_err(|error| unreadable(&shown, error))?,
            &shown,
        )?,
        &shown,
    )
}

/// Writes a file that only its owner can read, since it holds what was said.
pub fn write_privately(path: &Path, text: &str) -> Result<(), SetupError> {
    let mut options = std::fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.write(true).create(true).truncate(true).open(path);
    file.and_then(|mut file| std::io::Write::write_all(&mut file, text.as_bytes()))
        .map_err(|error| {
            SetupError::new(
                format!("cannot write {}: {error}", path.display()),
                "name a file in a folder that exists",
            )
        })
}

fn unreadable(name: &str, error: std::io::Error) -> SetupError {
    SetupError::new(format!("cannot read {name}: {error}"), "check the path")
}

pub fn text(bytes: &[u8], name: &str) -> Result<String, SetupError> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => {
            Ok(text.replace("\r\n", "\n").trim_end_matches('\n').into())
        }
        _ => Err(SetupError::new(
            format!("{name} is not UTF-8 text"),
            "save it as UTF-8",
        )),
    }
}

pub fn attachment(path: &Path) -> Result<Part, SetupError> {
    let shown = path.display().to_string();
    let bytes = read(
        std::fs::File::open(path).map_err(|error| unreadable(&shown, error))?,
        &shown,
    )?;
    if bytes.is_empty() {
        return Err(SetupError::new(
            format!("{shown} is empty"),
            "check that it is the right file",
        ));
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok(
        match mime_guess::from_path(path).first_raw().unwrap_or_default() {
            kind @ ("image/png" | "image/jpeg" | "image/gif" | "image/webp") => {
                Part::image(kind, bytes)
            }
            kind @ "application/pdf" => Part::document(&name, kind, bytes),
            _ => {
                let help = "save it as UTF-8, or attach a PDF or a PNG, JPEG, GIF or WebP image";
                let text = text(&bytes, &shown)
                    .map_err(|_| SetupError::new(format!("{shown} is not UTF-8 text"), help))?;
                Part::text(format!("The attached file {name}:\n{text}"))
            }
        },
    )
}

/// A number or a boolean if it reads back exactly as it was typed, so that `5 > 100` is false and `007` stays text.
fn typed(text: &str) -> Value {
    let parsed = text
        .parse::<Value>()
        .ok()
        .filter(|value| value.is_number() || value.is_boolean());
    let is_exact = |value: &Value| {
        serde_json::to_string(value).is_ok_and(|written| written == text)
            || (value.is_f64()
                && text.ends_with('0')
                && text.len() < 16
                && !text.contains(['e', 'E']))
    };
    parsed.filter(is_exact).unwrap_or_else(|| text.into())
}

impl VarFlags {
    /// Sets each on a request, a resume or a server.
    pub fn set_on<T>(&self, subject: T, set: fn(T, String, Value) -> T) -> T {
        self.vars.iter().fold(subject, |subject, (name, value)| {
            set(subject, name.clone(), typed(value))
        })
    }
}

impl RequestFlags {
    pub fn attachments(&self) -> Result<Vec<Part>, SetupError> {
        self.attach.iter().map(|path| attachment(path)).collect()
    }

    pub fn request(&self, text: &str, attachments: &[Part]) -> Request {
        let mut request = attachments
            .iter()
            .cloned()
            .fold(Request::new(text), Request::part);
        request = self.vars.set_on(request, Request::var);
        request = self
            .labels
            .iter()
            .fold(request, |request, (name, value)| request.label(name, value));
        request = self
            .owner
            .as_deref()
            .into_iter()
            .fold(request, Request::owner);
        self.run_id
            .as_deref()
            .into_iter()
            .fold(request, Request::run_id)
    }
}

/// The lines of stdin, read on a thread so that a signal is noticed meanwhile.
pub fn lines() -> Receiver<Result<String, SetupError>> {
    let (sender, lines) = channel(1);
    std::thread::spawn(move || {
        let mut line = Vec::new();
        while std::io::stdin()
            .lock()
            .take(MAX_BYTES + 1)
            .read_until(b'\n', &mut line)
            .is_ok_and(|count| count > 0)
        {
            let typed = read(&*line, "a line").and_then(|bytes| text(&bytes, "a line"));
            if sender.blocking_send(typed).is_err() {
                break;
            }
            line.clear();
        }
    });
    lines
}

//! The `handoff` command. It parses arguments, calls the library and prints.

mod arguments;
mod artefacts;
mod chat;
mod check;
mod input;
mod live;
mod run;
mod terminal;

use std::io::Write;
use std::path::Path;

use clap::Parser;
use handoff::SetupError;
use handoff::config::{FileError, TopologyFile};
use serde_json::json;

use crate::arguments::{Arguments, Command, Format};
use crate::terminal::{out, show_diagnostics};

const STARTER: &str = include_str!("starter.yaml");

/// The exit statuses.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Completed = 0,
    Failed = 1,
    BadInput = 2,
    Stopped = 3,
    Interrupted = 130,
}

/// Why a command could not start.
enum Refusal {
    File(FileError),
    Setup(SetupError),
}

impl From<FileError> for Refusal {
    fn from(error: FileError) -> Self {
        Self::File(error)
    }
}

impl From<SetupError> for Refusal {
    fn from(error: SetupError) -> Self {
        Self::Setup(error)
    }
}

fn main() {
    let Arguments { command, json } = Arguments::parse();
    let exit = execute(command, json).unwrap_or_else(|refusal| {
        let problems = match &refusal {
            Refusal::File(error) => {
                show_diagnostics(error.diagnostics());
                json!(error.diagnostics())
            }
            Refusal::Setup(error) => {
                terminal::error(&error.to_string());
                json!(error.problems())
            }
        };
        if json {
            out(&json!({"valid": false, "problems": problems}).to_string());
        }
        Exit::BadInput
    });
    std::process::exit(exit as i32);
}

fn execute(command: Command, json: bool) -> Result<Exit, Refusal> {
    match command {
        Command::Run { setup, input, request } => return run::run(&setup, input, &request, json),
        Command::Chat { setup, request } => return chat::chat(&setup, &request, json),
        Command::Check { setup, text_bytes } => check::check(&setup, text_bytes, json)?,
        Command::Graph { file, format } => {
            let loaded = TopologyFile::read(file)?.topology()?;
            show_diagnostics(
                loaded.warnings().iter().filter(|warning| warning.problem().severity() == handoff::Severity::Warning),
            );
            let topology = loaded.into_inner();
            let drawing = if format == Format::Dot { topology.to_dot() } else { topology.to_mermaid() };
            out(&if json { json!({"drawing": drawing}).to_string() } else { drawing.trim_end().into() });
        }
        Command::Init { file } => {
            init(&file)?;
            let name = file.display();
            terminal::note(&format!("Wrote {name}. Try: handoff run {name} \"I was charged twice\""));
            if json {
                out(&json!({"file": name.to_string()}).to_string());
            }
        }
        Command::Schema => out(&format!("{:#}", handoff::config::json_schema())),
    }
    Ok(Exit::Completed)
}

fn init(path: &Path) -> Result<(), SetupError> {
    std::fs::File::create_new(path).and_then(|mut file| file.write_all(STARTER.as_bytes())).map_err(|error| {
        SetupError::new(
            format!("cannot create {}: {error}", path.display()),
            "name a file that does not exist yet, in a folder that does",
        )
    })
}

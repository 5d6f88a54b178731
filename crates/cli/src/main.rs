//! The `handoff` command. It parses arguments, calls the library and prints.

mod arguments;
mod artefacts;
mod asking;
mod batch;
mod batch_file;
mod chat;
mod check;
#[cfg_attr(not(feature = "cluster"), path = "no_cluster.rs")]
mod cluster;
mod compare;
mod console;
mod costs;
mod decisions;
mod ending;
mod eval;
mod filter;
mod graph;
mod init;
mod input;
mod learn;
mod live;
mod pools;
mod process;
mod run;
mod runner;
mod runs;
mod serve;
mod stored;
mod terminal;
mod tokens;
mod values;

use clap::{CommandFactory, Parser};
use handoff::SetupError;
use handoff::config::FileError;
use handoff::store::{StoreError, StoreErrorKind};
use serde_json::{Value, json};

use crate::arguments::{Arguments, Command, Global};
use crate::process::block_on;
use crate::terminal::{out, show_diagnostics};

/// The exit statuses.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Completed = 0,
    Failed = 1,
    BadInput = 2,
    Stopped = 3,
    Paused = 4,
    Cancelled = 130,
}

/// Why a command could not start.
enum Refusal {
    File(FileError),
    Setup(SetupError),
    Store(StoreError),
    /// Nothing is wrong with what was asked, and a service cannot be used.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Unreachable(SetupError),
    Cancelled,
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

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl Refusal {
    /// Says why on stderr, and gives the problems as JSON.
    fn report(self) -> (Value, Exit) {
        let told = |error: SetupError, exit| {
            terminal::error(&error.to_string());
            (json!(error.problems()), exit)
        };
        match self {
            Self::Cancelled => told(
                SetupError::new("cancelled", "run it again for a result"),
                Exit::Cancelled,
            ),
            Self::File(error) => {
                show_diagnostics(error.diagnostics());
                (json!(error.diagnostics()), Exit::BadInput)
            }
            Self::Setup(error) => told(error, Exit::BadInput),
            Self::Unreachable(error) => told(error, Exit::Failed),
            Self::Store(error) => {
                let words = error.to_string();
                terminal::error(&words);
                let (message, help) = words.rsplit_once("; ").unwrap_or((&words, ""));
                let is_asked_amiss = matches!(
                    error.kind(),
                    StoreErrorKind::NotFound | StoreErrorKind::Refused
                );
                let exit = if is_asked_amiss {
                    Exit::BadInput
                } else {
                    Exit::Failed
                };
                (json!(SetupError::new(message, help).problems()), exit)
            }
        }
    }
}

fn main() {
    let Arguments { command, global } = Arguments::parse();
    let is_check = matches!(command, Command::Check { .. });
    let exit = execute(command, &global).unwrap_or_else(|refusal| {
        let (problems, exit) = refusal.report();
        if global.json {
            let report = if is_check {
                json!({"valid": false, "problems": problems})
            } else {
                json!({"problems": problems})
            };
            out(&report.to_string());
        }
        exit
    });
    std::process::exit(exit as i32);
}

fn execute(command: Command, global: &Global) -> Result<Exit, Refusal> {
    match command {
        Command::Run(arguments) => return block_on(run::run(arguments, global)),
        Command::Chat(arguments) => return block_on(chat::chat(arguments, global)),
        Command::Batch(arguments) => return block_on(batch::batch(arguments, global)),
        Command::Resume { run, on_change } => return block_on(run::resume(run, on_change, global)),
        Command::Fork { run, at, run_id } => return block_on(run::fork(run, at, run_id, global)),
        Command::Compare(arguments) => return block_on(compare::compare(arguments, global)),
        Command::Replay { stored, output } => return block_on(run::replay(stored, output, global)),
        Command::Serve(arguments) => return block_on(serve::serve(arguments, global)),
        Command::Console(arguments) => block_on(console::console(arguments, global))?,
        Command::Worker(arguments) => return block_on(cluster::worker(arguments, global)),
        Command::Setup => block_on(serve::setup())?,
        Command::Eval(arguments) => return block_on(eval::eval(arguments, global)),
        Command::Learn(arguments) => return block_on(learn::learn(arguments, global)),
        Command::Correct(arguments) => block_on(learn::correct(arguments, global))?,
        Command::Routers => block_on(learn::routers(global))?,
        Command::Check {
            setup,
            text_bytes,
            by_meaning,
        } => block_on(check::check(&setup, text_bytes, by_meaning, global))?,
        Command::Graph {
            file,
            format,
            traffic,
        } => block_on(graph::graph(&file, format, traffic, global))?,
        Command::Runs(arguments) => block_on(runs::runs(arguments, global))?,
        Command::Pools { action } => block_on(pools::pools(action, global))?,
        Command::Show { run, html } => block_on(stored::show(&run, html.as_deref(), global))?,
        Command::Cancel { run } => block_on(stored::cancel(&run, global))?,
        Command::Approve {
            decision,
            arguments,
        } => return block_on(decisions::approve(decision, arguments, global)),
        Command::Reject(arguments) => return block_on(decisions::reject(arguments, global)),
        Command::Answer(arguments) => return block_on(decisions::answer(arguments, global)),
        Command::Pending { owner } => block_on(decisions::pending(owner.as_deref(), global))?,
        Command::Init { file, template } => init::init(&file, template, global)?,
        Command::Import { file } => init::import(&file, global)?,
        Command::Schema => out(&format!("{:#}", handoff::config::json_schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "handoff", &mut script);
            out(&String::from_utf8_lossy(&script));
        }
    }
    Ok(Exit::Completed)
}

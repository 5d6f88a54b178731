//! Asking whoever is at stdin for what a paused run awaits.

use std::io::IsTerminal;

use handoff::store::StoreErrorKind;
use handoff::{Decision, Pending, PendingKind, Report};
use handoff_inspect::login;

use crate::arguments::Global;
use crate::runner::Runner;
use crate::terminal::{self, BOLD, say};
use crate::values::json_object;

pub const HELP: &str = "Each line is one turn. These are not sent, and cost nothing:
  /help    shows this
  /later   leaves a question or an approval for another time
  /exit    ends the chat, as /quit and Ctrl-D do
Ctrl-C interrupts a turn.";

pub fn is_help(line: &str) -> bool {
    matches!(&*line.trim().to_lowercase(), "/help" | "/?")
}

pub fn is_exit(line: &str) -> bool {
    matches!(&*line.trim().to_lowercase(), "/exit" | "/quit")
}

/// Who could reply on stdin.
#[derive(Clone, Copy, PartialEq)]
pub enum Listener {
    Nobody,
    /// A person, who is asked again after a reply that is not understood.
    Terminal,
    /// The lines of a chat that is piped in. One that is not understood leaves the run paused.
    Script,
    /// A program that reads a chat's reports. It learns of an approval from those, and gives only answers here.
    Program,
}

impl Listener {
    pub fn of_stdin(global: &Global) -> Self {
        let is_person =
            !global.json && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        if is_person {
            Self::Terminal
        } else {
            Self::Nobody
        }
    }

    pub fn of_chat(global: &Global) -> Self {
        match Self::of_stdin(global) {
            Self::Nobody if global.json => Self::Program,
            Self::Nobody => Self::Script,
            person => person,
        }
    }

    fn is_asked(self, item: &Pending) -> bool {
        match self {
            Self::Nobody => false,
            Self::Program => item.kind().wants_answer(),
            Self::Terminal | Self::Script => true,
        }
    }
}

/// What a line of stdin comes to.
enum Reply {
    Given(Decision),
    Later,
    NotUnderstood(String),
}

/// Says whether everything that is pending has had its reply.
pub async fn ask_all(runner: &mut Runner<'_>, report: &Report) -> bool {
    for item in report.pending() {
        if !runner.listener.is_asked(item) || !ask(runner, report.run_id(), item).await {
            return false;
        }
    }
    true
}

async fn ask(runner: &mut Runner<'_>, run: &str, item: &Pending) -> bool {
    let is_person = runner.listener == Listener::Terminal;
    loop {
        say(
            BOLD,
            &format!(
                "{item}\n{}{}",
                prompt(item.kind()),
                if is_person { "" } else { "\n" }
            ),
        );
        let Ok(Some(Ok(line))) = runner.line().await else {
            return false;
        };
        if is_help(&line) {
            terminal::note(HELP);
            continue;
        }
        let fault = match reply_in(line.trim(), item.kind()) {
            Reply::Later => return false,
            Reply::NotUnderstood(fault) => fault,
            Reply::Given(decision) => {
                let is_edit = decision.arguments().is_some();
                match runner.store.decide(run, Some(item.id()), decision).await {
                    Ok(_) => return true,
                    Err(error) if is_edit && error.kind() == StoreErrorKind::Refused => {
                        error.to_string()
                    }
                    Err(error) => {
                        terminal::error(&error.to_string());
                        return false;
                    }
                }
            }
        };
        terminal::error(&fault);
        if !is_person {
            return false;
        }
    }
}

fn prompt(kind: PendingKind) -> &'static str {
    match kind {
        PendingKind::Question => "Your answer, or /later: ",
        PendingKind::Call => "Its result, or /later: ",
        PendingKind::Tool => {
            "Approve? [y]es, [n]o and a reason, [e]dit and other arguments in JSON, or [l]ater: "
        }
        _ => "Approve? [y]es, [n]o and a reason, or [l]ater: ",
    }
}

fn reply_in(line: &str, kind: PendingKind) -> Reply {
    if line.eq_ignore_ascii_case("/later") || is_exit(line) {
        return Reply::Later;
    }
    if line.is_empty() {
        return Reply::NotUnderstood("the reply is empty".into());
    }
    if kind.wants_answer() {
        return Reply::Given(Decision::answer(login(), line));
    }

    let (word, rest) = line.split_once([' ', ',', ':']).unwrap_or((line, ""));
    let decision = match &*word.to_lowercase() {
        "y" | "yes" => Decision::approve(login()),
        "n" | "no" => Decision::reject(login()),
        "l" | "later" => return Reply::Later,
        "e" | "edit" => {
            let edited =
                |arguments| Reply::Given(Decision::approve(login()).with_arguments(arguments));
            return json_object(rest).map_or_else(Reply::NotUnderstood, edited);
        }
        _ => return Reply::NotUnderstood("that is no reply to an approval".into()),
    };
    match rest.trim() {
        "" => Reply::Given(decision),
        reason => Reply::Given(decision.because(reason)),
    }
}

//! `handoff chat`: one run for each line of stdin, with the history and the active agent carried over.

use std::io::{BufRead, IsTerminal, Read};

use handoff::{History, SetupError};
use tokio::sync::mpsc::{Receiver, channel};

use crate::arguments::{RequestFlags, Setup};
use crate::run::Session;
use crate::terminal::{self, BOLD, note, say};
use crate::{Exit, Refusal, input};

pub fn chat(setup: &Setup, flags: &RequestFlags, json: bool) -> Result<Exit, Refusal> {
    let (file, mut attachments) = (setup.read()?, flags.attachments()?);
    let is_interactive = std::io::stdin().is_terminal();
    if is_interactive {
        note("Ctrl-C interrupts a turn. Ctrl-D or /exit ends the chat.");
    }
    Session::with(&file, flags, json, async |session| {
        let (mut lines, mut history, mut turns) = (lines(), History::new(), 0);
        loop {
            if is_interactive {
                say(BOLD, "\nyou: ");
            }
            let line = tokio::select! {
                line = lines.recv() => line,
                _ = session.signals.recv() => return Exit::Interrupted,
            };
            let exit = match line {
                None => return Exit::Completed,
                Some(Ok(line)) if matches!(line.trim(), "/exit" | "/quit") => return Exit::Completed,
                Some(Ok(line)) if line.trim().is_empty() => continue,
                Some(Err(error)) => {
                    terminal::error(&error.to_string());
                    Exit::BadInput
                }
                Some(Ok(line)) => {
                    turns += 1;
                    let request = flags.request(&line, &attachments).history(history.clone());
                    let request =
                        flags.run_id.iter().fold(request, |request, id| request.run_id(&format!("{id}-{turns}")));
                    let (report, exit) = session.turn(request).await;
                    // A turn without an answer is left out, so that it can be put another way.
                    if let Some(report) = report.filter(|_| exit == Exit::Completed) {
                        history.append(report.turn());
                        attachments.clear();
                    }
                    exit
                }
            };
            // In a script, later lines would answer a reply that never came.
            if session.is_terminating || (exit != Exit::Completed && !is_interactive) {
                return exit;
            }
        }
    })
}

/// The lines of stdin, read on a thread so that a signal is noticed meanwhile.
fn lines() -> Receiver<Result<String, SetupError>> {
    let (sender, lines) = channel(1);
    std::thread::spawn(move || {
        let mut line = Vec::new();
        while std::io::stdin()
            .lock()
            .take(input::MOST_BYTES + 1)
            .read_until(b'\n', &mut line)
            .is_ok_and(|read| read > 0)
        {
            let text = input::read(&*line, "a line").and_then(|bytes| input::text(&bytes, "a line"));
            if sender.blocking_send(text).is_err() {
                break;
            }
            line.clear();
        }
    });
    lines
}

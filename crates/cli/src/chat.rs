//! `handoff chat`: one run for each line of stdin, as the turns of a session.

use std::io::IsTerminal;

use handoff::Part;

use crate::arguments::{ChatArguments, Global, RequestFlags};
use crate::asking::{HELP, Listener, is_exit, is_help};
use crate::runner::Runner;
use crate::terminal::{self, BOLD, note, say};
use crate::{Exit, Refusal};

pub async fn chat(arguments: ChatArguments, global: &Global) -> Result<Exit, Refusal> {
    let ChatArguments {
        setup,
        request: flags,
        session,
        output,
    } = arguments;
    let (file, attachments) = (setup.read()?, flags.attachments()?);
    let store = if session.is_some() {
        global.lasting_store().await?
    } else {
        global.any_store().await?
    };
    let session =
        session.unwrap_or_else(|| format!("chat-{}", jiff::Timestamp::now().as_microsecond()));
    let mut runner = Runner::start(file, store, output, global).await?;
    runner.listener = Listener::of_chat(global);
    if std::io::stdin().is_terminal() {
        let later = if global.is_store_off() {
            String::new()
        } else {
            format!(" `--session {session}` goes on with it later.")
        };
        note(&format!(
            "Ctrl-D or /exit ends the chat, and /help says more.{later}"
        ));
    }
    let exit = converse(&mut runner, &flags, &session, attachments).await;
    Ok(runner.finish(exit).await)
}

async fn converse(
    runner: &mut Runner<'_>,
    flags: &RequestFlags,
    session: &str,
    mut attachments: Vec<Part>,
) -> Exit {
    let (is_interactive, mut turns) = (std::io::stdin().is_terminal(), 0);
    loop {
        if is_interactive {
            say(BOLD, "\nyou: ");
        }
        let exit = match runner.line().await {
            Err(exit) => return exit,
            Ok(None) => return Exit::Completed,
            Ok(Some(Ok(line))) if is_exit(&line) => return Exit::Completed,
            Ok(Some(Ok(line))) if is_help(&line) || (is_interactive && is_command(&line)) => {
                note(HELP);
                continue;
            }
            Ok(Some(Ok(line))) if line.trim().is_empty() => continue,
            Ok(Some(Err(error))) => {
                terminal::error(&error.to_string());
                Exit::BadInput
            }
            Ok(Some(Ok(line))) => {
                turns += 1;
                let request = flags.request(&line, &attachments).session(session);
                let request = flags.run_id.iter().fold(request, |request, id| {
                    request.run_id(&format!("{id}-{turns}"))
                });
                runner.turn(runner.runtime.run(request)).await
            }
        };
        // A turn without an answer stays out of the session, so that it can be put another way.
        if exit == Exit::Completed {
            attachments.clear();
        }
        // In a script, later lines would answer a reply that never came. A paused turn holds the session.
        if runner.is_terminating
            || exit == Exit::Paused
            || (exit != Exit::Completed && !is_interactive)
        {
            return exit;
        }
    }
}

/// Whether it is one word after a slash, such as a misspelt command.
fn is_command(line: &str) -> bool {
    let word = line.trim().strip_prefix('/');
    word.is_some_and(|word| word.chars().all(char::is_alphabetic))
}

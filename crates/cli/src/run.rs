//! `handoff run`, `resume`, `fork` and `replay`.

use std::io::IsTerminal;

use handoff::config::TopologyFile;
use handoff::store::{Store, StoreError, StoreErrorKind};
use handoff::{Event, Fork, OnChange, Request, Resume, SetupError};
use handoff_config::commands::{copy_in, with_caps_of};
use handoff_inspect::shell_word;
use handoff_runtime::internal::cli::{resumed_with_flag_caps, with_flag_caps};

use crate::arguments::{
    Global, GoOnArguments, How, OutputFlags, Overrides, RunArguments, StoredFile, VarFlags,
};
use crate::live::Live;
use crate::runner::Runner;
use crate::terminal::note;
use crate::{Exit, Refusal, ending, input};

pub async fn run(arguments: RunArguments, global: &Global) -> Result<Exit, Refusal> {
    let RunArguments {
        setup,
        input,
        request: flags,
        session,
        output,
    } = arguments;
    let mut file = setup.read()?;
    let attachments = flags.attachments()?;
    let text = match input.filter(|input| input != "-") {
        Some(text) => text,
        None => {
            // Nobody should type a request only to hear that the file is wrong.
            file.topology()?;
            if std::io::stdin().is_terminal() {
                note("Type the request, and end it with Ctrl-D.");
            }
            input::text(&input::read(std::io::stdin(), "stdin")?, "stdin")?
        }
    };
    if text.trim().is_empty() && attachments.is_empty() {
        return Err(SetupError::new(
            "the request is empty",
            "give it after the file's name, or on stdin",
        )
        .into());
    }
    let request = session
        .as_deref()
        .into_iter()
        .fold(flags.request(&text, &attachments), Request::session);
    let request = with_flag_caps(request, setup.overrides.caps());
    let store = if session.is_some() {
        global.lasting_store().await?
    } else {
        global.any_store().await?
    };
    if let Some(id) = &flags.run_id {
        file = with_earlier_caps(file, &store, id).await?;
    }
    let mut runner = Runner::start(file, store, output, global).await?;
    let exit = runner.turn(runner.runtime.run(request)).await;
    Ok(runner.finish(exit).await)
}

/// A cap that a flag has set for a run holds until another flag changes it.
pub async fn with_earlier_caps(
    file: TopologyFile,
    store: &Store,
    run_id: &str,
) -> Result<TopologyFile, StoreError> {
    match store.run(run_id, None).await {
        Ok(run) => Ok(with_caps_of(file, &run)),
        Err(error) if error.kind() == StoreErrorKind::NotFound => Ok(file),
        Err(error) => Err(error),
    }
}

fn resume_of(stored: &StoredFile, overrides: &Overrides, vars: &VarFlags) -> Resume {
    let resume = vars.set_on(Resume::new(&stored.run), Resume::var);
    resumed_with_flag_caps(resume, overrides.caps())
}

pub async fn resume(
    arguments: GoOnArguments,
    on_change: Option<How>,
    global: &Global,
) -> Result<Exit, Refusal> {
    let GoOnArguments {
        stored,
        overrides,
        vars,
        output,
    } = arguments;
    let store = global.lasting_store().await?;
    let run = store.run(&stored.run, None).await?;
    if let Some(report) = run.report().filter(|report| report.stop().is_none()) {
        let exit = ending::print(report, false, &output, global);
        if overrides.model.is_some() || stored.file.is_some() {
            note(&format!(
                "this run has completed, so that is its old answer. For a new one: `handoff fork {} --at N` with the \
                 same flags, where `handoff show` numbers the visits",
                shell_word(&stored.run)
            ));
        }
        return Ok(exit);
    }

    // The file as it is now may not even be sound. A cluster needs it all the same, to find its workers.
    let file = match on_change {
        Some(How::Pinned) if !global.cluster => copy_in(&run)?,
        _ => TopologyFile::of_run(&run, stored.file.as_deref())?,
    };
    let mut runner = Runner::start(overrides.apply(file), store, output, global).await?;

    let mut resume = resume_of(&stored, &overrides, &vars);
    if let Some(how) = on_change {
        resume = resume.on_change(match how {
            How::Refuse => OnChange::Refuse,
            How::Continue => OnChange::Continue,
            How::Pinned => OnChange::Pinned,
        });
    }
    let exit = runner.turn(runner.runtime.resume(resume)).await;
    Ok(runner.finish(exit).await)
}

pub async fn fork(
    arguments: GoOnArguments,
    at: u32,
    run_id: Option<String>,
    global: &Global,
) -> Result<Exit, Refusal> {
    let GoOnArguments {
        stored,
        overrides,
        vars,
        output,
    } = arguments;
    let store = global.lasting_store().await?;
    let original = store.run(&stored.run, None).await?;
    let file = TopologyFile::of_run(&original, stored.file.as_deref())?;
    let mut runner = Runner::start(overrides.apply(file), store, output, global).await?;

    let mut fork = Fork::new(resume_of(&stored, &overrides, &vars), at as usize);
    if let Some(id) = &run_id {
        fork = fork.run_id(id);
    }
    let exit = runner.turn(runner.runtime.fork(fork)).await;
    Ok(runner.finish(exit).await)
}

pub async fn replay(
    stored: StoredFile,
    output: OutputFlags,
    global: &Global,
) -> Result<Exit, Refusal> {
    let store = global.lasting_store().await?;
    let file = TopologyFile::of_run(&store.run(&stored.run, None).await?, stored.file.as_deref())?;
    let (mut events, mut live) = (
        file.store(store).replay(&stored.run)?.stream(),
        Live::default(),
    );
    while let Some(event) = events.next().await {
        let Event::Finished(ended) = event else {
            live.show(&event);
            continue;
        };
        let report = ended.unwrap_or_else(|error| error.report().clone());
        let exit = ending::print(&report, live.shown_final, &output, global);
        if report
            .stop()
            .is_some_and(|stop| stop.kind() == handoff::StopKind::Diverged)
        {
            return Ok(Exit::Failed);
        }
        note("replayed from the record: nothing was called or spent");
        return Ok(exit);
    }
    Ok(Exit::Failed)
}

//! `handoff run`, and what a chat's turn shares with it: signals, the live view and the ending.

use std::io::IsTerminal;

use handoff::config::TopologyFile;
use handoff::{Event, Report, Request, RunError, Runtime, SetupError, Status, StopKind};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::arguments::{RequestFlags, Setup};
use crate::live::Live;
use crate::terminal::{self, arrows, counted, grouped, note, out, show_diagnostics};
use crate::{Exit, Refusal, input};

pub fn run(setup: &Setup, input: Option<String>, flags: &RequestFlags, json: bool) -> Result<Exit, Refusal> {
    let (file, attachments) = (setup.read()?, flags.attachments()?);
    let text = match input.filter(|input| input != "-") {
        Some(text) => text,
        None => {
            if std::io::stdin().is_terminal() {
                note("Type the request, and end it with Ctrl-D.");
            }
            input::text(&input::read(std::io::stdin(), "stdin")?, "stdin")?
        }
    };
    if text.trim().is_empty() && attachments.is_empty() {
        return Err(SetupError::new("the request is empty", "give it after the file's name, or on stdin").into());
    }
    let request = flags.request(&text, &attachments);
    Session::with(&file, flags, json, async |session| session.turn(request).await.1)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

/// A runtime in a process that is set up for it.
pub struct Session<'a> {
    runtime: Runtime,
    flags: &'a RequestFlags,
    json: bool,
    pub signals: UnboundedReceiver<Signal>,
    pub is_terminating: bool,
}

impl<'a> Session<'a> {
    /// Runs `work` with telemetry on and signals caught, and flushes spans however it ends.
    pub fn with(
        file: &TopologyFile,
        flags: &'a RequestFlags,
        json: bool,
        work: impl AsyncFnOnce(&mut Self) -> Exit,
    ) -> Result<Exit, Refusal> {
        let cannot_start = |error: std::io::Error| {
            SetupError::new(format!("cannot start: {error}"), "check the system's limits on threads and files")
        };
        let tokio = tokio::runtime::Runtime::new().map_err(cannot_start)?;
        let mut signals = tokio.block_on(async { signals() }).map_err(cannot_start)?;
        let Some(loaded) = tokio.block_on(async {
            tokio::select! {
                loaded = file.build() => loaded.map(Some),
                _ = signals.recv() => Ok(None),
            }
        })?
        else {
            return Ok(Exit::Interrupted);
        };
        show_diagnostics(loaded.warnings().iter().filter(|warning| warning.line().is_some()));
        let runtime = loaded.into_inner();
        let _telemetry = handoff::telemetry::init(runtime.topology().name())?;
        let exit =
            tokio.block_on(work(&mut Self { runtime: runtime.clone(), flags, json, signals, is_terminating: false }));
        tokio.block_on(runtime.shut_down());
        // A download that was interrupted is still blocking a thread, and is not waited for.
        tokio.shutdown_background();
        Ok(exit)
    }

    /// One run, shown as it goes. A signal cancels it, and it still ends with its report.
    pub async fn turn(&mut self, request: Request) -> (Option<Report>, Exit) {
        let run = self.runtime.run(request);
        let canceller = run.canceller();
        let mut interrupt = |signal: Option<Signal>| {
            self.is_terminating |= signal == Some(Signal::Terminate);
            canceller.cancel();
        };
        tokio::select! {
            warmed = self.runtime.warm_up() => if let Err(error) = warmed && !self.json {
                // With `--json` the run goes ahead, meets the same error, and reports it.
                terminal::error(&error.to_string());
                return (None, Exit::Failed);
            },
            signal = self.signals.recv() => interrupt(signal),
        }
        let (mut events, mut live) = (run.stream(), Live::default());
        loop {
            tokio::select! {
                biased;
                signal = self.signals.recv() => interrupt(signal),
                event = events.next() => match event {
                    Some(Event::Finished(ending)) => return self.end(ending, live.shown_final),
                    Some(event) => live.show(&event),
                    None => return (None, Exit::Failed),
                },
            }
        }
    }

    fn end(&self, ending: Result<Report, RunError>, shown_final: bool) -> (Option<Report>, Exit) {
        let report = ending.unwrap_or_else(|error| error.report().clone());
        let is_on_screen = shown_final && std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
        let saved = crate::artefacts::save(&report, self.flags.artefacts.as_deref());
        if self.json {
            let mut json = serde_json::json!(report);
            for (listed, path) in json["artefacts"].as_array_mut().into_iter().flatten().zip(&saved) {
                listed["path"] = path.as_ref().map(|path| path.to_string_lossy()).into();
            }
            out(&json.to_string());
        } else if report.status() == Status::Completed && !is_on_screen {
            out(report.output());
        }
        for failure in report.errors() {
            terminal::labelled("warning", failure.message());
        }
        if let Some(stop) = report.stop() {
            let label = if report.status() == Status::Failed { "error" } else { "stopped" };
            terminal::labelled(label, &format!("{} ({})", stop.message(), stop.kind()));
            let finished: Vec<&str> = report.outputs().map(|(name, _)| name).take(20).collect();
            if !finished.is_empty() && !self.json {
                note(&format!("finished: {} (--json gives their outputs)", finished.join(", ")));
            }
        }
        note(&summary(&report));
        if let Some(trace) = report.trace_id() {
            note(&match &self.flags.jaeger_url {
                Some(jaeger) => format!("trace: {}/trace/{trace}", jaeger.trim_end_matches('/')),
                None => format!("trace: {trace}"),
            });
        }
        let exit = match report.stop().map(|stop| stop.kind()) {
            None if saved.contains(&None) => Exit::Failed,
            None => Exit::Completed,
            Some(StopKind::Cancelled) => Exit::Interrupted,
            Some(StopKind::Invalid) if report.usage().calls() == 0 => Exit::BadInput,
            Some(kind) if kind.is_limit() => Exit::Stopped,
            Some(_) => Exit::Failed,
        };
        (Some(report), exit)
    }
}

fn summary(report: &Report) -> String {
    let usage = report.usage();
    let mut facts = vec![
        arrows(report.path()),
        counted(usage.calls(), "call"),
        format!("{} tokens in, {} out", grouped(usage.input_tokens()), grouped(usage.output_tokens())),
        usage.cost().map_or("cost unknown".into(), |cost| cost.to_string()),
    ];
    facts.extend(usage.estimated().then(|| "estimated".into()));
    facts.extend(
        (usage.overrun_tokens() > 0)
            .then(|| format!("{} over what was held", counted(usage.overrun_tokens(), "token"))),
    );
    facts.extend(report.degraded().iter().map(|kind| format!("degraded by {kind}")));
    facts.retain(|fact| !fact.is_empty());
    facts.join(" | ")
}

/// Every signal that asks the process to end. The handlers are in place when this returns.
fn signals() -> std::io::Result<UnboundedReceiver<Signal>> {
    let (sender, signals) = unbounded_channel();
    #[cfg(unix)]
    let sources = {
        use tokio::signal::unix::{SignalKind, signal};
        [
            (signal(SignalKind::interrupt())?, Signal::Interrupt),
            (signal(SignalKind::terminate())?, Signal::Terminate),
            (signal(SignalKind::hangup())?, Signal::Terminate),
        ]
    };
    #[cfg(windows)]
    let sources = [(tokio::signal::windows::ctrl_c()?, Signal::Interrupt)];
    for (mut source, meaning) in sources {
        let sender = sender.clone();
        tokio::spawn(async move { while source.recv().await.is_some() && sender.send(meaning).is_ok() {} });
    }
    Ok(signals)
}

//! A runtime in a process that is set up for it: runs are shown as they go, and whoever is there is asked what they await.

use handoff::config::TopologyFile;
use handoff::store::Store;
use handoff::telemetry::Telemetry;
use handoff::{Event, Report, Run, Runtime, SetupError, Status};
use tokio::sync::mpsc::{Receiver, UnboundedReceiver};

use crate::arguments::{Global, OutputFlags};
use crate::asking::{Listener, ask_all};
use crate::live::Live;
use crate::process::{self, Signal};
use crate::terminal::{self, show_diagnostics};
use crate::{Exit, Refusal, ending, input};

pub struct Runner<'a> {
    pub runtime: Runtime,
    pub store: Store,
    pub signals: UnboundedReceiver<Signal>,
    pub is_terminating: bool,
    pub listener: Listener,
    output: OutputFlags,
    global: &'a Global,
    lines: Option<Receiver<Result<String, SetupError>>>,
    _telemetry: Telemetry,
}

impl<'a> Runner<'a> {
    pub async fn start(
        file: TopologyFile,
        store: Store,
        output: OutputFlags,
        global: &'a Global,
    ) -> Result<Self, Refusal> {
        let (file, mut signals) = (file.store(store.clone()), process::signals()?);
        let building = async {
            if global.cluster {
                return crate::cluster::submitter(&file, global).await;
            }
            let loaded = file.build().await?;
            show_diagnostics(
                loaded
                    .warnings()
                    .iter()
                    .filter(|warning| warning.line().is_some()),
            );
            Ok(loaded.into_inner())
        };
        let runtime = tokio::select! {
            runtime = building => runtime?,
            _ = signals.recv() => return Err(Refusal::Cancelled),
        };
        let _telemetry = process::telemetry(runtime.topology().name())?;
        Ok(Self {
            runtime,
            store,
            signals,
            is_terminating: false,
            listener: Listener::of_stdin(global),
            output,
            global,
            lines: None,
            _telemetry,
        })
    }

    /// Ends the tools' servers, closes the store and flushes spans.
    pub async fn finish(self, exit: Exit) -> Exit {
        self.runtime.shut_down().await;
        self.store.close().await;
        exit
    }

    /// Loads local models, unless a signal comes first or that fails.
    pub async fn warm_up(&mut self) -> Result<(), Exit> {
        tokio::select! {
            warmed = self.runtime.warm_up() => warmed.map_err(|error| {
                terminal::error(&error.to_string());
                Exit::Failed
            }),
            signal = self.signals.recv() => {
                self.is_terminating |= signal == Some(Signal::Terminate);
                Err(Exit::Cancelled)
            }
        }
    }

    /// The next line of stdin. Fails on a signal.
    pub async fn line(&mut self) -> Result<Option<Result<String, SetupError>>, Exit> {
        tokio::select! {
            line = self.lines.get_or_insert_with(input::lines).recv() => Ok(line),
            signal = self.signals.recv() => {
                self.is_terminating |= signal == Some(Signal::Terminate);
                Err(Exit::Cancelled)
            }
        }
    }

    /// One run, to its printed ending. A signal cancels it, and it still ends with its report.
    pub async fn turn(&mut self, mut run: Run) -> Exit {
        match self.warm_up().await {
            Err(Exit::Cancelled) => run.canceller().cancel(),
            // With `--json` the run goes ahead, meets the same error, and reports it.
            Err(exit) if !self.global.json => return exit,
            _ => {}
        }
        let mut live = Live::default();
        loop {
            let Some(report) = self.watch(run, &mut live).await else {
                return Exit::Failed;
            };
            if report.status() != Status::Paused || !ask_all(self, &report).await {
                let exit = ending::print(&report, live.shown_final, &self.output, self.global);
                ending::advise(&report, self.global);
                return exit;
            }
            (run, live) = (self.runtime.resume(report.run_id()), live.going_on());
        }
    }

    async fn watch(&mut self, run: Run, live: &mut Live) -> Option<Report> {
        let (canceller, mut events) = (run.canceller(), run.stream());
        loop {
            tokio::select! {
                biased;
                signal = self.signals.recv() => {
                    self.is_terminating |= signal == Some(Signal::Terminate);
                    canceller.cancel();
                }
                event = events.next() => match event? {
                    Event::Finished(ending) => return Some(ending.unwrap_or_else(|error| error.report().clone())),
                    event => live.show(&event),
                },
            }
        }
    }
}

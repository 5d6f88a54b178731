//! The handle on one run: await it, stream it, cancel it or detach it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use futures::{FutureExt, Stream};
use tokio::sync::mpsc;
use tokio::task::{JoinError, JoinHandle};
use tokio_util::sync::DropGuard;
use tracing::Span;

use super::drive::drive;
use super::launch::Launch;
use super::request::Request;
use super::runtime::Runtime;
use crate::base::Name;
use crate::base::canceller::Canceller;
use crate::base::stop::cancelled;
use crate::journal::Intent;
use crate::report::Report;
use crate::report::RunError;
use crate::report::event::Event;

type RunResult = Result<Report, RunError>;

/// One run, which starts when it is first polled inside tokio. `Ok` means a complete answer.
///
/// Dropping it ends the run at once, with no report. Calls in flight are charged at their hold, and a store has the run
/// as cancelled. On a cluster it goes on. [`Detached::hang_up_on_drop`] lets those calls end.
#[must_use = "a run does nothing until it is awaited, streamed or detached"]
pub struct Run {
    id: Name,
    cancel: Canceller,
    launch: Option<Box<Launch>>,
    running: Option<BoxFuture<'static, RunResult>>,
}

impl Run {
    pub(super) fn new(runtime: Runtime, request: Request, intent: Intent) -> Self {
        let id = request
            .run_id
            .clone()
            .unwrap_or_else(|| uuid::Uuid::now_v7().to_string().into());
        let cancel = Canceller::default();
        let launch = Launch {
            plan: runtime.plan,
            dispatcher: runtime.dispatcher,
            versions: runtime.versions,
            request,
            has_begun: false,
            id: id.clone(),
            cancel: cancel.clone(),
            events: None,
            intent,
            caller: Span::current(),
        };
        Self {
            id,
            cancel,
            launch: Some(Box::new(launch)),
            running: None,
        }
    }

    /// The run's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A handle that ends the run from elsewhere, with a partial report.
    pub fn canceller(&self) -> Canceller {
        self.cancel.clone()
    }

    /// The run as a stream of events. Polling the stream drives the run, and dropping it ends the run.
    pub fn stream(mut self) -> Events {
        let (sender, queue) = mpsc::unbounded_channel();
        if let Some(launch) = &mut self.launch {
            launch.events = Some(sender);
        }
        Events {
            run: Some(self),
            queue,
            ending: None,
        }
    }

    /// Runs it on a tokio task of its own, which goes on if the handle is dropped.
    pub fn detach(self) -> Detached {
        Detached {
            id: self.id.clone(),
            canceller: self.canceller(),
            on_drop: None,
            task: tokio::spawn(self),
        }
    }
}

impl Future for Run {
    type Output = RunResult;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<RunResult> {
        if let Some(launch) = self.launch.take() {
            self.running = Some(drive(launch).boxed());
        }
        self.running
            .as_mut()
            .map_or(Poll::Pending, |running| running.poll_unpin(context))
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}

/// A run's events, ending with [`Event::Finished`].
#[derive(Debug)]
#[must_use = "a run does nothing until its events are read"]
pub struct Events {
    run: Option<Run>,
    queue: mpsc::UnboundedReceiver<Event>,
    ending: Option<RunResult>,
}

impl Events {
    /// The next event, or nothing after the last. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Event> {
        futures::StreamExt::next(self).await
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        // The queue goes first, so that a slow reader slows the run instead of filling memory.
        if let Ok(event) = self.queue.try_recv() {
            return Poll::Ready(Some(event));
        }
        if let Some(run) = &mut self.run {
            match run.poll_unpin(context) {
                Poll::Ready(ending) => {
                    self.run = None;
                    self.ending = Some(ending);
                }
                Poll::Pending => {
                    return ready!(self.queue.poll_recv(context))
                        .map_or(Poll::Pending, |event| Poll::Ready(Some(event)));
                }
            }
        }
        Poll::Ready(
            self.queue
                .try_recv()
                .ok()
                .or_else(|| self.ending.take().map(Event::Finished)),
        )
    }
}

/// A run on a task of its own. Awaiting it gives the run's ending.
///
/// If its tokio runtime shuts down first, it ends as cancelled, with an empty report.
#[derive(Debug)]
pub struct Detached {
    id: Name,
    canceller: Canceller,
    on_drop: Option<DropGuard>,
    task: JoinHandle<RunResult>,
}

impl Detached {
    /// Makes dropping it a [`Canceller::hang_up`]. A web handler awaits this, so that a caller who leaves costs a pool
    /// what the reply really cost, and not its hold.
    pub fn hang_up_on_drop(mut self) -> Self {
        self.on_drop
            .get_or_insert_with(|| self.canceller.ending.clone().drop_guard());
        self
    }
}

impl Future for Detached {
    type Output = RunResult;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<RunResult> {
        let joined = ready!(self.task.poll_unpin(context));
        Poll::Ready(match joined.map_err(JoinError::try_into_panic) {
            Ok(ending) => ending,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // Its tokio runtime has shut down.
            Err(Err(_)) => Report::of_stop(&self.id, cancelled()).into_ending(),
        })
    }
}

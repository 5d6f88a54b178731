//! The sole right to drive a run. A task of its own makes the run's writes in order, so that none is left half done.
//!
//! A caller waits [`MAX_WAIT`] for a write. The task goes on trying after that, so a reply that was paid for reaches the
//! store whenever that comes back, if this process is still there.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use handoff_runtime::internal::store::{
    DrivenBy, Lease, Opening, RunData, StoreFuture, Write, Written, closing_write, dropped,
    store_error,
};
use handoff_runtime::{Canceller, RunStatus, StoreError, StoreErrorKind};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::commit::{Change, commit};
use crate::content::{self, Filing};
use crate::database::{Database, MAX_WAIT, Patience, transact, transact_owned};
use crate::driver;
use crate::opening::{LeaseRequest, Opened, driven_elsewhere};
use crate::signals::announce_change;
use crate::takeover::give_up;

/// How long to wait for another process to let go, which is longer than a dead one's lease.
const MAX_BUSY: Duration = Duration::from_millis(9500);
const BUSY_POLL: Duration = Duration::from_millis(100);
const RELEASE_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// One lease, as this process knows it.
pub(crate) struct Tenure {
    pub run: String,
    /// Each of its writes must match this.
    pub token: String,
    pub cancel: Canceller,
    /// When its task began the write that it is at.
    writing_since: Mutex<Option<Instant>>,
}

impl Tenure {
    /// Until when the write under way is waited for.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.writing_since.lock().map(|since| since + MAX_WAIT)
    }
}

enum Command {
    Write(Box<Write>),
    Release,
}

type Answer = oneshot::Sender<Result<Written, StoreError>>;

struct Handle {
    database: Arc<Database>,
    tenure: Arc<Tenure>,
    commands: mpsc::UnboundedSender<(Command, Answer)>,
}

impl Handle {
    fn send(&self, command: Command) -> StoreFuture<Written> {
        let (sender, mut answer) = oneshot::channel();
        let _ = self.commands.send((command, sender));

        let database = self.database.clone();
        let tenure = self.tenure.clone();
        async move {
            // The wait is for the oldest write, so that several in a row do not wait out one outage each.
            loop {
                let deadline = tenure
                    .deadline()
                    .unwrap_or_else(|| Instant::now() + MAX_WAIT);
                match timeout_at(deadline, &mut answer).await {
                    Ok(answer) => return answer.unwrap_or_else(|_| Err(given_up())),
                    Err(_) if tenure.deadline() == Some(deadline) => {
                        return Err(database.waited_in_vain());
                    }
                    Err(_) => {}
                }
            }
        }
        .boxed()
    }
}

impl Lease for Handle {
    fn write(&self, write: Write) -> StoreFuture<Written> {
        self.send(Command::Write(Box::new(write)))
    }

    fn release(&self) -> StoreFuture<()> {
        self.send(Command::Release)
            .map(|answer| answer.map(drop))
            .boxed()
    }
}

fn given_up() -> StoreError {
    let message = "the run's lease has been given up; resume the run";
    store_error(StoreErrorKind::Unavailable, message)
}

pub(crate) async fn take(
    database: Arc<Database>,
    opening: Opening,
) -> Result<(Box<dyn Lease>, RunData), StoreError> {
    let (sender, opened) = oneshot::channel();
    let (commands, receiver) = mpsc::unbounded_channel();

    let keeper = Keeper::new(database.clone(), &opening);
    let handle = Handle {
        database,
        tenure: keeper.tenure.clone(),
        commands,
    };
    tokio::spawn(keeper.keep(opening, sender, receiver));

    let data = opened.await.map_err(|_| given_up())??;
    Ok((Box::new(handle), data))
}

/// The task that has the lease. The heartbeat keeps that alive until this is dropped.
struct Keeper {
    database: Arc<Database>,
    tenure: Arc<Tenure>,
    driven_by: DrivenBy,
    /// The number of the run's latest write.
    writes: i64,
    /// The run was marked to be cancelled when it was opened.
    was_marked: bool,
    /// The store has refused to take the lease back.
    owes_release: bool,
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.database
            .driver
            .tenures
            .lock()
            .remove(&self.tenure.token);
    }
}

impl Keeper {
    fn new(database: Arc<Database>, opening: &Opening) -> Self {
        let tenure = Arc::new(Tenure {
            run: content::findable(&opening.run),
            token: uuid::Uuid::now_v7().to_string(),
            cancel: opening.cancel.clone(),
            writing_since: Mutex::default(),
        });
        let tenures = &database.driver.tenures;
        tenures.lock().insert(tenure.token.clone(), tenure.clone());
        Self {
            database,
            tenure,
            driven_by: opening.driven_by,
            writes: 0,
            was_marked: false,
            owes_release: false,
        }
    }

    async fn keep(
        mut self,
        opening: Opening,
        opened: oneshot::Sender<Result<RunData, StoreError>>,
        commands: mpsc::UnboundedReceiver<(Command, Answer)>,
    ) {
        let opening = Arc::new(opening);
        let acquired = self.acquire(&opening, || opened.is_closed()).await;
        drop(opening);

        match acquired {
            Ok((filing, data)) => {
                let _ = opened.send(Ok(data));
                self.serve(Arc::new(filing), commands).await;
                // While this process lives, its heartbeat would keep the lease for ever.
                while self.owes_release && !self.database.closed.is_cancelled() {
                    sleep(RELEASE_AGAIN_AFTER).await;
                    let _ = self.release().await;
                }
            }
            Err(error) => {
                let is_refusal = matches!(
                    error.kind(),
                    StoreErrorKind::NotFound | StoreErrorKind::Busy | StoreErrorKind::Refused
                );
                let _ = opened.send(Err(error));
                if !is_refusal {
                    // The lease may have been taken all the same.
                    self.leave().await;
                }
            }
        }
    }

    async fn acquire(
        &mut self,
        opening: &Arc<Opening>,
        is_unwanted: impl Fn() -> bool,
    ) -> Result<(Filing, RunData), StoreError> {
        let database = &self.database;
        let since = Instant::now();
        let opened = loop {
            let attempt = timeout(MAX_WAIT, self.open(opening)).await;
            match attempt.unwrap_or_else(|_| Err(database.waited_in_vain())) {
                Ok(Some(opened)) => break opened,
                Ok(None) => return Err(driven_elsewhere(&self.tenure.run)),
                Err(error)
                    if error.kind() == StoreErrorKind::Busy && since.elapsed() < MAX_BUSY =>
                {
                    sleep(BUSY_POLL).await;
                    if is_unwanted() {
                        return Err(error);
                    }
                }
                Err(error) => return Err(error),
            }
        };

        let Opened {
            filing,
            mut data,
            is_cancel_requested,
        } = opened;
        self.was_marked = is_cancel_requested;
        if is_cancel_requested {
            self.tenure.cancel.cancel();
        }
        if let Some(new) = &opening.new
            && data.is_new
        {
            database.sources.lock().insert(new.source.id.clone());
            announce_change(database, &self.tenure.run);
        }

        if !data.is_new || data.summary.session().is_some() {
            let record = transact!(database, Read, |sql| content::record_of(
                sql,
                &self.tenure.run,
                &filing
            ))?;
            self.writes = record.last_write;
            record.fill(&mut data);
        }
        Ok((filing, data))
    }

    async fn open(&self, opening: &Arc<Opening>) -> Result<Option<Opened>, StoreError> {
        let request = LeaseRequest {
            opening: opening.clone(),
            tenure: self.tenure.clone(),
        };
        driver::announce(&self.database).await?;
        transact_owned(&self.database, Patience::Bounded, request).await
    }

    async fn serve(
        &mut self,
        filing: Arc<Filing>,
        mut commands: mpsc::UnboundedReceiver<(Command, Answer)>,
    ) {
        while let Some((command, answer)) = commands.recv().await {
            let Command::Write(write) = command else {
                let _ = answer.send(self.release().await.map(|()| Written::default()));
                return;
            };

            let is_last = write.ending.is_some();
            match self.write(&filing, *write).await {
                Ok(written) => _ = answer.send(Ok(written)),
                Err(error) => {
                    // After a lost write, a later one would leave a gap in the record.
                    let _ = self.release().await;
                    let _ = answer.send(Err(error.clone()));
                    while let Some((_, answer)) = commands.recv().await {
                        let _ = answer.send(Err(error.clone()));
                    }
                    return;
                }
            }
            if is_last {
                return;
            }
        }
        self.leave().await;
    }

    async fn write(&mut self, filing: &Arc<Filing>, write: Write) -> Result<Written, StoreError> {
        self.writes += 1;
        let change = Change {
            tenure: self.tenure.clone(),
            filing: filing.clone(),
            number: self.writes,
            write,
        };
        self.timed(commit(&self.database, change)).await
    }

    /// Lets go of a run whose driver has gone without a word.
    ///
    /// One that its caller dropped or cancelled ends as cancelled, so that no recovery takes it up. One that a service
    /// dropped, as it does when it shuts down, is left interrupted.
    async fn leave(&mut self) {
        let is_abandoned = self.driven_by == DrivenBy::Caller || self.tenure.cancel.is_cancelled();
        if is_abandoned
            && let Some((filing, ending)) = self.ending_as_dropped().await
            && self.write(&Arc::new(filing), ending).await.is_ok()
        {
            return;
        }
        let _ = self.release().await;
    }

    /// Nothing if the run stands as an earlier drive ended it. A pause does not outlast a cancel.
    async fn ending_as_dropped(&self) -> Option<(Filing, Write)> {
        let database = &self.database;
        let run = &self.tenure.run;
        let read = transact!(database, Read, Patience::Endless, |sql| content::read(
            sql, database, run, None
        ));
        let (filing, data) = read.ok()?;
        let is_paused = data.summary.status() == RunStatus::Paused;
        if data.ending.is_some() && !(is_paused && self.was_marked) {
            return None;
        }
        let (ending, _) = closing_write(data, dropped()).ok()?;
        Some((filing, ending))
    }

    /// Leaves the run as its last write left it.
    async fn release(&mut self) -> Result<(), StoreError> {
        let Tenure { run, token, .. } = &*self.tenure;
        let giving_up = async {
            transact!(self.database, Write, Patience::Endless, |sql| give_up(
                sql, run, token
            ))
        };
        let released = self.timed(giving_up).await;
        announce_change(&self.database, run);
        self.owes_release = released
            .as_ref()
            .is_err_and(|error| error.kind() == StoreErrorKind::Unavailable);
        released
    }

    /// Lets callers see since when they have been waiting.
    async fn timed<T>(&self, writing: impl Future<Output = T>) -> T {
        *self.tenure.writing_since.lock() = Some(Instant::now());
        let outcome = writing.await;
        *self.tenure.writing_since.lock() = None;
        outcome
    }
}

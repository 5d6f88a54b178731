//! The sole right to drive a run. A task of its own makes the run's writes in order, so that none is left half done.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use handoff_runtime::internal::store::{
    Lease, NewRun, RunData, StoreFuture, Write, Written, store_error,
};
use handoff_runtime::{StoreError, StoreErrorKind};
use sqlx::AnyConnection;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::commit::Author;
use crate::database::{Database, Fault, transact};
use crate::{content, ledger, opening};

/// How long to wait for another process to let go, which is longer than a dead one's lease.
const MAX_WAIT: Duration = Duration::from_millis(9500);
const POLL: Duration = Duration::from_millis(100);

/// With no write, it asks to give the lease up.
type Order = (Option<Write>, oneshot::Sender<Result<Written, StoreError>>);

struct Handle(mpsc::UnboundedSender<Order>);

pub(crate) struct Held {
    pub database: Arc<Database>,
    pub run: String,
    pub token: String,
}

/// What a run's writes are filed under.
pub(crate) struct Filing {
    pub scope: String,
    pub started: i64,
}

fn gone() -> StoreError {
    store_error(
        StoreErrorKind::Unavailable,
        "the run's lease has been given up; resume the run",
    )
}

impl Handle {
    fn order(&self, write: Option<Write>) -> StoreFuture<Written> {
        let (sender, answer) = oneshot::channel();
        let _ = self.0.send((write, sender));
        answer
            .map(|answer| answer.unwrap_or_else(|_| Err(gone())))
            .boxed()
    }
}

impl Lease for Handle {
    fn write(&self, write: Write) -> StoreFuture<Written> {
        self.order(Some(write))
    }

    fn release(&self) -> StoreFuture<()> {
        self.order(None).map(|written| written.map(drop)).boxed()
    }
}

pub(crate) async fn take(
    database: Arc<Database>,
    run: String,
    owner: Option<String>,
    new: Option<Box<NewRun>>,
) -> Result<(Box<dyn Lease>, RunData), StoreError> {
    let ((sender, opened), (handle, orders)) = (oneshot::channel(), mpsc::unbounded_channel());
    database.driver.leases.fetch_add(1, Ordering::SeqCst);
    let held = Held {
        database,
        run: content::findable(&run),
        token: uuid::Uuid::now_v7().to_string(),
    };
    tokio::spawn(async move {
        match held.acquire(owner, new, || sender.is_closed()).await {
            Ok((filing, data)) => {
                drop(sender.send(Ok(data)));
                held.serve(filing, orders).await;
            }
            Err(error) => drop(sender.send(Err(error))),
        }
    });
    Ok((Box::new(Handle(handle)), opened.await.map_err(|_| gone())??))
}

impl Held {
    async fn acquire(
        &self,
        owner: Option<String>,
        new: Option<Box<NewRun>>,
        is_unwanted: impl Fn() -> bool,
    ) -> Result<(Filing, RunData), StoreError> {
        let since = Instant::now();
        loop {
            self.database.announce().await?;
            match transact!(self.database, |sql| opening::open(
                sql,
                self,
                owner.as_deref(),
                new.as_deref()
            )) {
                Err(error)
                    if error.kind() == StoreErrorKind::Busy
                        && since.elapsed() < MAX_WAIT
                        && !is_unwanted() =>
                {
                    sleep(POLL).await
                }
                Err(error) => return Err(error),
                Ok(opened) => {
                    self.database.sources.lock().extend(
                        new.filter(|_| opened.1.is_new)
                            .map(|new| new.source.id.clone()),
                    );
                    return Ok(opened);
                }
            }
        }
    }

    async fn serve(&self, filing: Filing, mut orders: mpsc::UnboundedReceiver<Order>) {
        let author = Arc::new(Author {
            run: self.run.clone(),
            token: self.token.clone(),
            filing,
        });
        let (mut failure, mut waiting) = (None::<StoreError>, None);
        while let Some((write, answer)) = orders.recv().await {
            let Some(write) = write else {
                waiting = Some(answer);
                break;
            };
            let is_last = write.ending.is_some();
            // After a lost write, a later one would leave a gap in the record.
            let written = match failure.clone() {
                Some(error) => Err(error),
                None => self.database.commit(author.clone(), write).await,
            };
            failure = written.as_ref().err().cloned();
            if written.as_ref().is_ok_and(|written| written.is_refused) {
                let _ = self.database.reap().await;
            }
            drop(answer.send(written));
            match (is_last, &failure) {
                (true, None) => return,
                (true, Some(_)) => break,
                (false, _) => {}
            }
        }
        // While this process lives its heartbeat keeps the lease, so it must not stop trying to let go.
        loop {
            let released = transact!(self.database, |sql| give_up(sql, &self.run, &self.token));
            let may_pass = released
                .as_ref()
                .is_err_and(|error| error.kind() == StoreErrorKind::Unavailable);
            drop(
                waiting
                    .take()
                    .map(|answer| answer.send(released.map(|()| Written::default()))),
            );
            if !may_pass || self.database.writer.is_closed() {
                return;
            }
            sleep(10 * POLL).await;
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.database.driver.leases.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Ends the lease of this token if it still stands, and charges the calls that were in flight under it.
pub(crate) async fn give_up(sql: &mut AnyConnection, run: &str, token: &str) -> Result<(), Fault> {
    let release =
        sqlx::query("UPDATE handoff_runs SET driver = '', lease = '' WHERE id = $1 AND lease = $2");
    if release
        .bind(run)
        .bind(token)
        .execute(&mut *sql)
        .await?
        .rows_affected()
        > 0
    {
        ledger::charge_holds(sql, run).await?;
    }
    Ok(())
}

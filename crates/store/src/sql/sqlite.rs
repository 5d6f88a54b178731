//! SQLite's connections. They block, so their work is done on tokio's threads for that.
//!
//! Going there and back costs more than most statements do. So a transaction can move there whole.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::ACQUIRE_TIME;
use crate::fault::Fault;

const BUSY_TIME: Duration = Duration::from_secs(2);
const CACHED_STATEMENTS: usize = 256;

/// A commit outlives a killed process. A power cut can lose the last few, and never damages the file.
const SETTINGS: &str = "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON";

#[derive(Clone)]
pub(crate) enum Location {
    File(PathBuf),
    Memory,
}

impl Location {
    /// It blocks.
    pub(crate) fn connect(&self) -> rusqlite::Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = match self {
            Self::File(path) => Connection::open_with_flags(path, flags)?,
            Self::Memory => Connection::open_in_memory()?,
        };
        connection.busy_timeout(BUSY_TIME)?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        connection.execute_batch(SETTINGS)?;
        Ok(connection)
    }
}

/// Once it has begun, the work goes on to its end even if nobody waits for it.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    // It is not run if tokio is shutting down.
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or(Err(Fault::Closed))
}

/// Connections that are made when they are first needed, and lent in the order of asking.
pub(crate) struct Pool {
    pub location: Location,
    size: u32,
    slots: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
    is_closed: AtomicBool,
}

impl Pool {
    pub(crate) fn new(location: Location, size: u32) -> Arc<Self> {
        Arc::new(Self {
            location,
            size,
            slots: Arc::new(Semaphore::new(size as usize)),
            idle: Mutex::default(),
            is_closed: AtomicBool::new(false),
        })
    }

    pub(crate) async fn take(self: &Arc<Self>) -> Result<Slot, Fault> {
        let permit = timeout(ACQUIRE_TIME, self.slots.clone().acquire_owned()).await;
        match permit.or(Err(Fault::Crowded))? {
            Ok(permit) if !self.is_closed.load(Ordering::Relaxed) => Ok(Slot {
                connection: self.idle.lock().pop(),
                pool: self.clone(),
                _permit: permit,
            }),
            _ => Err(Fault::Closed),
        }
    }

    /// Waits for those that are lent.
    pub(super) async fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        let _all = self.slots.acquire_many(self.size).await;
        let idle = std::mem::take(&mut *self.idle.lock());
        // The last to close moves the log into the file.
        let _ = blocking(move || {
            drop(idle);
            Ok(())
        })
        .await;
    }
}

/// The right to one of a pool's connections. Dropping it rolls back whatever is open on that.
pub(crate) struct Slot {
    connection: Option<Connection>,
    pool: Arc<Pool>,
    _permit: OwnedSemaphorePermit,
}

impl Slot {
    /// It may block.
    pub(crate) fn connection(&mut self) -> rusqlite::Result<&Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.pool.location.connect()?,
        };
        Ok(self.connection.insert(connection))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take()
            && (connection.is_autocommit() || connection.execute_batch("ROLLBACK").is_ok())
        {
            self.pool.idle.lock().push(connection);
        }
    }
}

/// A connection, and the thread that its user is on.
pub(crate) enum Session {
    /// Each statement goes to a blocking thread, and takes the slot with it.
    OfTask(Option<Slot>),
    OnBlockingThread(Slot),
}

impl Session {
    pub(super) async fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        match self {
            Self::OnBlockingThread(slot) => Ok(work(slot.connection()?)?),
            Self::OfTask(home) => {
                let mut slot = home.take().ok_or(Fault::Closed)?;
                let (outcome, slot) =
                    blocking(move || Ok((slot.connection().and_then(work), slot))).await?;
                *home = Some(slot);
                Ok(outcome?)
            }
        }
    }

    /// Runs `BEGIN`, `COMMIT` or their like.
    pub(super) async fn command(&mut self, command: &'static str) -> Result<(), Fault> {
        let run =
            |connection: &Connection| connection.prepare_cached(command)?.execute([]).map(drop);
        self.run(run).await
    }
}

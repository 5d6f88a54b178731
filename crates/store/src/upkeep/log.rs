//! SQLite's write-ahead log, which keeps the old text of every page until it is emptied.

use std::time::{Duration, Instant};

use handoff_runtime::StoreError;
use rusqlite::Connection;

use crate::database::Database;
use crate::sql::sqlite::blocking;

/// Says whether a reader or a writer kept it from its end.
fn checkpoint(connection: &Connection, mode: &str) -> rusqlite::Result<bool> {
    connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| {
        row.get(0)
    })
}

/// Does the copying that a live run's commit would otherwise be made to do. It holds no writer up.
pub(super) async fn move_into_file(database: &Database) {
    if let Some(pool) = database.connections.of_file()
        && let Ok(mut slot) = pool.take().await
    {
        let _ = blocking(move || Ok(checkpoint(slot.connection()?, "PASSIVE")?)).await;
    }
}

/// Says whether the log is now empty. It cannot be while anyone reads from it, which is waited out for `patience`.
pub(super) async fn empty(database: &Database, patience: Duration) -> Result<bool, StoreError> {
    let Some(pool) = database.connections.of_file() else {
        return Ok(true);
    };
    let file = pool.location.clone();
    let emptying = blocking(move || {
        // Writers wait while a checkpoint does, so this connection gives up at once and tries again later.
        let connection = file.connect()?;
        connection.busy_timeout(Duration::from_millis(10))?;

        let started = Instant::now();
        while checkpoint(&connection, "TRUNCATE")? {
            if started.elapsed() >= patience {
                return Ok(false);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(true)
    });
    emptying
        .await
        .map_err(|fault| fault.explain(&database.name))
}

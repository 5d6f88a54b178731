//! SQLite's write-ahead log, which keeps the old text of every page until it is emptied.

use std::time::Duration;

use handoff_runtime::StoreError;
use sqlx::Executor;
use tokio::time::{Instant, sleep};

use crate::database::Database;
use crate::fault::Fault;

/// Does the copying that a live run's commit would otherwise be made to do. It holds no writer up.
pub(super) async fn move_into_file(database: &Database) {
    if let Some(pool) = database.connections.of_file() {
        let _ = pool.execute("PRAGMA wal_checkpoint(PASSIVE)").await;
    }
}

/// Says whether the log is now empty. It cannot be while anyone reads from it, which is waited out for `patience`.
pub(super) async fn empty(database: &Database, patience: Duration) -> Result<bool, StoreError> {
    let Some(pool) = database.connections.of_file() else {
        return Ok(true);
    };
    let emptying = async {
        // Writers wait while a checkpoint does, so this connection gives up at once and tries again later.
        let mut connection = pool.acquire().await?.detach();
        connection.execute("PRAGMA busy_timeout = 10").await?;

        let started = Instant::now();
        loop {
            let checkpoint = sqlx::query_scalar("PRAGMA wal_checkpoint(TRUNCATE)");
            let is_blocked: bool = checkpoint.fetch_one(&mut connection).await?;
            if !is_blocked || started.elapsed() >= patience {
                sqlx::Connection::close(connection).await?;
                return Ok(!is_blocked);
            }
            sleep(Duration::from_millis(100)).await;
        }
    };
    emptying
        .await
        .map_err(|error| Fault::Sql(error).explain(&database.name))
}

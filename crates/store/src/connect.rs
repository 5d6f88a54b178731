//! From a path or a URL to an open database.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::internal::store::{store_error, with_cause};
use handoff_runtime::{StoreError, StoreErrorKind};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, Executor, SqlitePool};
use tokio::time::{sleep, timeout};

use crate::database::Database;
use crate::fault::{Fault, Outage};
use crate::sql::{ACQUIRE_TIME, Connections};
use crate::{driver, schema};

/// The longest wait for the first connection.
const CONNECT_TIME: Duration = Duration::from_secs(10);
const SQLITE_READERS: u32 = 2;

fn refusal(message: impl Into<String>) -> StoreError {
    store_error(StoreErrorKind::Refused, message)
}

pub(crate) async fn open(place: &OsStr) -> Result<Arc<Database>, StoreError> {
    let Some(place) = place.to_str() else {
        return Err(refusal("the store's path is not UTF-8; name another"));
    };
    let Some((scheme, rest)) = place.split_once("://") else {
        return sqlite(Path::new(place.strip_prefix("sqlite:").unwrap_or(place))).await;
    };
    match &*scheme.to_lowercase() {
        "postgres" | "postgresql" => postgres(place).await,
        "sqlite" => sqlite(Path::new(rest)).await,
        scheme => Err(refusal(format!(
            "a store cannot be `{scheme}://`; give a file's path, or a postgres:// URL"
        ))),
    }
}

#[cfg(feature = "postgres")]
async fn postgres(url: &str) -> Result<Arc<Database>, StoreError> {
    use crate::sql::postgres::{Pools, options_of};

    let options = options_of(url).map_err(|_| {
        refusal(
            "the store's URL is not valid; write it like postgres://user:password@host/database",
        )
    })?;
    let name = format!(
        "postgres://{}:{}/{}",
        options.get_host(),
        options.get_port(),
        options.get_database().unwrap_or_default()
    );

    // A pool would keep trying, and then say only that it had timed out.
    let probe = async { options.connect().await?.close().await };
    match timeout(CONNECT_TIME, probe).await {
        Ok(Ok(())) => ready(name, Connections::Postgres(Pools::new(options))).await,
        Ok(Err(error)) => Err(Fault::Sql(error).explain(&name)),
        Err(_) => Err(Fault::Silence.explain(&name)),
    }
}

#[cfg(not(feature = "postgres"))]
async fn postgres(_: &str) -> Result<Arc<Database>, StoreError> {
    Err(refusal(
        "this build has no PostgreSQL driver; turn on the feature `store` of handoff-rs, or give a file's path",
    ))
}

async fn sqlite(path: &Path) -> Result<Arc<Database>, StoreError> {
    let name = path.display().to_string();
    let path = create_privately(path).and_then(|()| std::path::absolute(path)).map_err(|error| {
        let message = format!("the store {name} cannot be opened ({error}); name a file in a folder that can be written");
        with_cause(store_error(StoreErrorKind::Unavailable, message), error)
    })?;
    let options = sqlite_options().filename(path);

    let is_locked = |_| {
        let message = format!("the store {name} is locked; close the program that holds it");
        store_error(StoreErrorKind::Unavailable, message)
    };
    let logged = timeout(CONNECT_TIME, write_ahead(&options))
        .await
        .map_err(is_locked)?;
    logged.map_err(|fault| fault.explain(&name))?;

    let connections = Connections::Sqlite {
        writer: sqlite_pool(&options, 1),
        readers: Some(sqlite_pool(&options, SQLITE_READERS)),
    };
    ready(name, connections).await
}

pub(crate) async fn in_memory() -> Result<Arc<Database>, StoreError> {
    let options = sqlite_options().in_memory(true).filename(":memory:");
    let connections = Connections::Sqlite {
        writer: sqlite_pool(&options, 1),
        readers: None,
    };
    ready("in memory".into(), connections).await
}

/// A commit outlives a killed process. A power cut can lose the last few, and never damages the file.
fn sqlite_options() -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .busy_timeout(Duration::from_secs(2))
        .synchronous(SqliteSynchronous::Normal)
        .pragma("secure_delete", "ON")
        .disable_statement_logging()
}

fn sqlite_pool(options: &SqliteConnectOptions, connections: u32) -> SqlitePool {
    SqlitePoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(ACQUIRE_TIME)
        // The store says in its own words what it waits for.
        .acquire_slow_threshold(Duration::MAX)
        .idle_timeout(None)
        .max_lifetime(None)
        .test_before_acquire(false)
        .connect_lazy_with(options.clone())
}

/// Puts the file in WAL mode. Of processes that make a new file at once, all but one may be turned away without a wait.
async fn write_ahead(options: &SqliteConnectOptions) -> Result<(), Fault> {
    let attempt = async || {
        let mut connection = options.connect().await?;
        connection.execute("PRAGMA journal_mode = WAL").await?;
        connection.close().await
    };
    loop {
        match attempt().await.map_err(Fault::Sql) {
            Err(fault) if fault.outage() == Some(Outage::Busy) => {
                sleep(Duration::from_millis(25)).await
            }
            outcome => return outcome,
        }
    }
}

/// SQLite gives the files beside it the same permissions.
fn create_privately(path: &Path) -> std::io::Result<()> {
    let mut folder = std::fs::DirBuilder::new();
    let mut file = std::fs::OpenOptions::new();
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
        folder.mode(0o700);
        file.mode(0o600);
    }
    if let Some(parent) = path.parent() {
        folder.recursive(true).create(parent)?;
    }
    // Closing any handle on a file drops this process's locks on it, so one that exists is not opened.
    match file.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

async fn ready(name: String, connections: Connections) -> Result<Arc<Database>, StoreError> {
    let database = Database::new(name, connections);
    schema::bring_up_to_date(&database).await?;
    driver::keep_alive(&database);
    Ok(database)
}

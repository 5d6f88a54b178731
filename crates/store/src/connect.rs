//! From a path or a URL to an open database.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::internal::store::store_error;
use handoff_runtime::{StoreError, StoreErrorKind};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyPool, ConnectOptions, Connection, Executor};
use tokio::time::timeout;

use crate::database::{Database, explain, transact};
use crate::driver::Driver;
use crate::schema;

const POSTGRES_CONNECTIONS: u32 = 10;
const CONNECT: Duration = Duration::from_secs(10);

/// A commit outlives a killed process. A power cut can lose the last few, and never damages the file.
const SQLITE_SETTINGS: &str =
    "PRAGMA busy_timeout = 5000; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON";
/// A frozen client must not keep rows locked for longer than its lease.
const POSTGRES_SETTINGS: &str =
    "SET idle_in_transaction_session_timeout = '5s'; SET lock_timeout = '20s'";

pub(crate) async fn open(place: &OsStr) -> Result<Arc<Database>, StoreError> {
    let refuse = |message: String| store_error(StoreErrorKind::Refused, message);
    let text = place
        .to_str()
        .ok_or_else(|| refuse("the store's path is not UTF-8; name another".into()))?;
    match text
        .split_once("://")
        .map(|(scheme, rest)| (scheme.to_lowercase(), rest))
    {
        Some((scheme, _)) if matches!(&*scheme, "postgres" | "postgresql") => {
            if !cfg!(feature = "postgres") {
                let message = "this build has no PostgreSQL driver; turn on the feature `store` of handoff-rs, or give a file's path";
                return Err(refuse(message.into()));
            }
            let options: AnyConnectOptions = text.parse().map_err(|_| {
                refuse("the store's URL is not valid; write it like postgres://user:password@host/database".into())
            })?;
            let url = &options.database_url;
            let port = url
                .port()
                .map(|port| format!(":{port}"))
                .unwrap_or_default();
            connect(
                format!(
                    "postgres://{}{port}{}",
                    url.host_str().unwrap_or_default(),
                    url.path()
                ),
                options,
                true,
            )
            .await
        }
        Some((scheme, path)) if scheme == "sqlite" => sqlite(Path::new(path)).await,
        Some((scheme, _)) => Err(refuse(format!(
            "a store cannot be `{scheme}://`; give a file's path, or a postgres:// URL"
        ))),
        None => sqlite(Path::new(text.strip_prefix("sqlite:").unwrap_or(text))).await,
    }
}

async fn sqlite(path: &Path) -> Result<Arc<Database>, StoreError> {
    let name = path.display().to_string();
    let path = create_privately(path).and_then(|()| std::path::absolute(path)).map_err(|error| {
        let message =
            format!("the store {name} cannot be opened ({error}); name a file in a folder that can be written");
        store_error(StoreErrorKind::Unavailable, message)
    })?;
    let url = format!(
        "sqlite:{}",
        utf8_percent_encode(&path.to_string_lossy(), NON_ALPHANUMERIC)
    );
    let options = url.parse().map_err(|error| explain(&name, false, error))?;
    connect(name, options, false).await
}

/// SQLite gives the files beside it the same permissions.
fn create_privately(path: &Path) -> std::io::Result<()> {
    let (mut folder, mut file) = (std::fs::DirBuilder::new(), std::fs::OpenOptions::new());
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
        folder.mode(0o700);
        file.mode(0o600);
    }
    path.parent()
        .map_or(Ok(()), |parent| folder.recursive(true).create(parent))?;
    // Closing any handle on a file drops this process's locks on it, so one that exists is not opened.
    match file.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

pub(crate) async fn in_memory() -> Result<Arc<Database>, StoreError> {
    sqlx::any::install_default_drivers();
    let options = "sqlite::memory:"
        .parse()
        .map_err(|error| explain("in memory", false, error))?;
    let pool = pool(options, 1, SQLITE_SETTINGS);
    ready("in memory".into(), pool.clone(), pool, false).await
}

fn pool(options: AnyConnectOptions, connections: u32, settings: &'static str) -> AnyPool {
    let pool = AnyPoolOptions::new()
        .max_connections(connections)
        .test_before_acquire(false);
    pool.idle_timeout(None)
        .max_lifetime(None)
        .after_connect(move |sql, _| Box::pin(async move { sql.execute(settings).await.map(drop) }))
        .connect_lazy_with(options.disable_statement_logging())
}

async fn connect(
    name: String,
    options: AnyConnectOptions,
    is_postgres: bool,
) -> Result<Arc<Database>, StoreError> {
    sqlx::any::install_default_drivers();
    // A pool would keep trying, and then say only that it had timed out.
    let probe = async {
        let mut sql = options
            .clone()
            .disable_statement_logging()
            .connect()
            .await?;
        // Of processes that make a new file at once, all but one may be turned away without a wait.
        let mut tries = 0;
        while let (false, Err(error)) = (
            is_postgres,
            sql.execute(if is_postgres {
                ""
            } else {
                "PRAGMA journal_mode = WAL"
            })
            .await,
        ) {
            tries += 1;
            if tries == 20
                || error
                    .as_database_error()
                    .is_none_or(|error| error.code().as_deref() != Some("5"))
            {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        sql.close().await
    };
    let probed = timeout(CONNECT, probe).await.map_err(|_| {
        let fault = if is_postgres {
            "does not answer; check that it is up"
        } else {
            "is locked; close the program that holds it"
        };
        store_error(
            StoreErrorKind::Unavailable,
            format!("the store {name} {fault}"),
        )
    })?;
    probed.map_err(|error| explain(&name, is_postgres, error))?;
    if is_postgres {
        let pool = pool(options, POSTGRES_CONNECTIONS, POSTGRES_SETTINGS);
        return ready(name, pool.clone(), pool, true).await;
    }
    ready(
        name,
        pool(options.clone(), 1, SQLITE_SETTINGS),
        pool(options, 2, SQLITE_SETTINGS),
        false,
    )
    .await
}

async fn ready(
    name: String,
    writer: AnyPool,
    reader: AnyPool,
    is_postgres: bool,
) -> Result<Arc<Database>, StoreError> {
    let (driver, queue, sources) = (Driver::new(), Default::default(), Default::default());
    let database = Arc::new(Database {
        writer,
        reader,
        is_postgres,
        name,
        driver,
        queue,
        sources,
    });
    if !schema::is_current(&database).await {
        transact!(database, |sql| schema::migrate(sql, &database))?;
    }
    Driver::keep_alive(&database);
    Ok(database)
}

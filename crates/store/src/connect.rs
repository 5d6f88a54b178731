//! From a path or a URL to an open database.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::internal::store::{store_error, with_cause};
use handoff_runtime::{StoreError, StoreErrorKind};
use tokio::time::{sleep, timeout};

use crate::database::Database;
use crate::driver;
use crate::fault::{Fault, Outage};
use crate::schema::{self, IfOlder};
use crate::sql::Connections;
use crate::sql::sqlite::{Location, Pool, blocking};

/// The longest wait for the first connection.
const CONNECT_TIME: Duration = Duration::from_secs(10);
const SQLITE_READERS: u32 = 2;

fn refusal(message: impl Into<String>) -> StoreError {
    store_error(StoreErrorKind::Refused, message)
}

pub(crate) async fn open(place: &OsStr, if_older: IfOlder) -> Result<Arc<Database>, StoreError> {
    let Some(place) = place.to_str() else {
        return Err(refusal("the store's path is not UTF-8; name another"));
    };
    let Some((scheme, rest)) = place.split_once("://") else {
        return sqlite(
            Path::new(place.strip_prefix("sqlite:").unwrap_or(place)),
            if_older,
        )
        .await;
    };
    match &*scheme.to_lowercase() {
        "postgres" | "postgresql" => postgres(place, if_older).await,
        "sqlite" => sqlite(Path::new(rest), if_older).await,
        scheme => Err(refusal(format!(
            "a store cannot be `{scheme}://`; give a file's path, or a postgres:// URL"
        ))),
    }
}

#[cfg(feature = "postgres")]
async fn postgres(url: &str, if_older: IfOlder) -> Result<Arc<Database>, StoreError> {
    use sqlx::{ConnectOptions, Connection};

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
        Ok(Ok(())) => ready(name, Connections::Postgres(Pools::new(options)), if_older).await,
        Ok(Err(error)) => Err(Fault::from(error).explain(&name)),
        Err(_) => Err(Fault::Silence.explain(&name)),
    }
}

#[cfg(not(feature = "postgres"))]
async fn postgres(_: &str, _: IfOlder) -> Result<Arc<Database>, StoreError> {
    Err(refusal(
        "this build has no PostgreSQL driver; turn on the feature `store` of handoff-rs, or give a file's path",
    ))
}

async fn sqlite(path: &Path, if_older: IfOlder) -> Result<Arc<Database>, StoreError> {
    let name = path.display().to_string();
    let path = create_privately(path).and_then(|()| std::path::absolute(path)).map_err(|error| {
        let message = format!("the store {name} cannot be opened ({error}); name a file in a folder that can be written");
        with_cause(store_error(StoreErrorKind::Unavailable, message), error)
    })?;
    let file = Location::File(path);

    let is_locked = |_| {
        let message = format!("the store {name} is locked; close the program that holds it");
        store_error(StoreErrorKind::Unavailable, message)
    };
    let logged = timeout(CONNECT_TIME, write_ahead(&file))
        .await
        .map_err(is_locked)?;
    logged.map_err(|fault| fault.explain(&name))?;

    let connections = Connections::Sqlite {
        writer: Pool::new(file.clone(), 1),
        readers: Some(Pool::new(file, SQLITE_READERS)),
    };
    ready(name, connections, if_older).await
}

pub(crate) async fn in_memory() -> Result<Arc<Database>, StoreError> {
    let connections = Connections::Sqlite {
        writer: Pool::new(Location::Memory, 1),
        readers: None,
    };
    ready("in memory".into(), connections, IfOlder::Migrate).await
}

/// Puts the file in WAL mode. Of processes that make a new file at once, all but one may be turned away without a wait.
async fn write_ahead(file: &Location) -> Result<(), Fault> {
    loop {
        let file = file.clone();
        match blocking(move || Ok(file.connect()?.pragma_update(None, "journal_mode", "WAL")?))
            .await
        {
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

async fn ready(
    name: String,
    connections: Connections,
    if_older: IfOlder,
) -> Result<Arc<Database>, StoreError> {
    let database = Database::new(name, connections);
    schema::bring_up_to_date(&database, if_older).await?;
    driver::keep_alive(&database);
    Ok(database)
}

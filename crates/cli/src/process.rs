//! What the process itself provides: threads, signals, telemetry and the user's store.

use std::path::PathBuf;

use handoff::SetupError;
use handoff::store::{Store, StoreError};
use handoff::telemetry::Telemetry;
use handoff_store::open_unmigrated;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::Refusal;
use crate::arguments::Global;

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

fn cannot_start(error: std::io::Error) -> SetupError {
    SetupError::new(
        format!("cannot start: {error}"),
        "check the system's limits on threads and files",
    )
}

pub fn block_on<T>(work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        // Each run has a connection or two, and the usual limit is 1,024 files.
        let limit = getrlimit(Resource::Nofile);
        let wanted = limit.maximum.unwrap_or(u64::MAX).min(65_536);
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: limit.current.map(|now| now.max(wanted)),
                ..limit
            },
        );
    }
    let tokio = tokio::runtime::Runtime::new().map_err(cannot_start)?;
    let outcome = tokio.block_on(Box::pin(work));
    // A download that was interrupted is still blocking a thread, and is not waited for.
    tokio.shutdown_background();
    outcome
}

/// The exporters' clients must be made outside async code.
pub fn telemetry(service: &str) -> Result<Telemetry, SetupError> {
    tokio::task::block_in_place(|| handoff::telemetry::init(service))
}

impl Global {
    pub fn is_store_off(&self) -> bool {
        self.store
            .as_deref()
            .is_some_and(|place| ["off", "none", "false"].contains(&&*place.trim().to_lowercase()))
    }

    /// The store that outlives this process. It fails if that is turned off.
    pub async fn lasting_store(&self) -> Result<Store, Refusal> {
        if self.is_store_off() {
            return Err(SetupError::new(
                "the store is off, and this needs one",
                "name one with --store",
            )
            .into());
        }
        let no_folder = || {
            SetupError::new(
                "there is no data folder for the store",
                "name a file with --store, or give `--store off`",
            )
        };
        Ok(Store::open(self.store_place().ok_or_else(no_folder)?).await?)
    }

    /// The lasting store, unless opening it would create it. It is not migrated.
    pub async fn existing_store(&self) -> Result<Option<Store>, StoreError> {
        match self.store_place() {
            Some(place)
                if !self.is_store_off()
                    && (place.exists() || place.to_string_lossy().contains("://")) =>
            {
                open_unmigrated(place.as_os_str()).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    fn store_place(&self) -> Option<PathBuf> {
        match self.store.as_deref().filter(|place| !place.is_empty()) {
            Some(place) => Some(place.into()),
            None => Some(dirs::data_local_dir()?.join("handoff").join("runs.db")),
        }
    }

    /// With the store off, one in memory, so that approvals on a terminal still work.
    pub async fn any_store(&self) -> Result<Store, Refusal> {
        if self.is_store_off() {
            Ok(Store::in_memory().await?)
        } else {
            self.lasting_store().await
        }
    }
}

/// Every signal that asks the process to end. The handlers are in place when this returns.
pub fn signals() -> Result<UnboundedReceiver<Signal>, SetupError> {
    let (sender, signals) = unbounded_channel();
    #[cfg(unix)]
    let sources = {
        use tokio::signal::unix::{SignalKind, signal};
        [
            (
                signal(SignalKind::interrupt()).map_err(cannot_start)?,
                Signal::Interrupt,
            ),
            (
                signal(SignalKind::terminate()).map_err(cannot_start)?,
                Signal::Terminate,
            ),
            (
                signal(SignalKind::hangup()).map_err(cannot_start)?,
                Signal::Terminate,
            ),
        ]
    };
    #[cfg(windows)]
    let sources = [(
        tokio::signal::windows::ctrl_c().map_err(cannot_start)?,
        Signal::Interrupt,
    )];
    for (mut source, meaning) in sources {
        let sender = sender.clone();
        tokio::spawn(async move {
            while source.recv().await.is_some() && sender.send(meaning).is_ok() {}
        });
    }
    Ok(signals)
}

//! What the executor asks of a store. Everything in a run's record is opaque text to the store.

#![allow(missing_docs, reason = "the types' docs cover their fields")]

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::{RunStatus, RunSummary};
use crate::base::Name;
use crate::base::amount::Amount;
use crate::base::canceller::Canceller;
use crate::base::error::{BoxError, Cause};
use crate::base::spend::Charge;
use crate::base::stop::{Stop, StopDetail, StopKind};
use crate::budget::{Draw, Standing};

/// What a store could not do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// There is no such run, for this owner.
    NotFound,
    /// Another process drives the run, or its session has a turn under way.
    Busy,
    /// What was asked does not fit what is stored.
    Refused,
    /// The store is out of reach, locked or full. It may work later.
    Unavailable,
    /// The store is damaged, or from a later release.
    Unreadable,
}

/// A store's failure. Its message says what to try, and holds no password.
#[derive(Clone)]
pub struct StoreError {
    kind: StoreErrorKind,
    detail: Option<StopDetail>,
    message: String,
    cause: Option<Cause>,
}

impl StoreError {
    /// What the store could not do.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }
}

pub fn store_error(kind: StoreErrorKind, message: impl Into<String>) -> StoreError {
    StoreError {
        kind,
        detail: None,
        message: message.into(),
        cause: None,
    }
}

/// The error for a new turn of a session whose latest turn has not ended.
pub fn session_busy(kind: StoreErrorKind, message: String) -> StoreError {
    StoreError {
        detail: Some(StopDetail::SessionBusy),
        ..store_error(kind, message)
    }
}

/// The same error, with a database's own as its `source()`.
pub fn with_cause(error: StoreError, cause: impl Into<BoxError>) -> StoreError {
    StoreError {
        cause: Some(Cause::new(cause)),
        ..error
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for StoreError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_ref().map(Cause::as_error)
    }
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        let message = error.to_string();
        let stop = match error.kind() {
            StoreErrorKind::NotFound | StoreErrorKind::Refused => {
                Self::new(StopKind::Invalid, message)
            }
            StoreErrorKind::Busy | StoreErrorKind::Unavailable => {
                Self::new(StopKind::Store, message).with_retryable(true)
            }
            StoreErrorKind::Unreadable => Self::new(StopKind::Store, message),
        };
        stop.with_detail(error.detail).caused_by(error)
    }
}

pub type StoreFuture<T> = BoxFuture<'static, Result<T, StoreError>>;

/// Where runs are kept. `handoff::store::Store` is the one implementation.
pub trait Backend: std::any::Any + Send + Sync {
    /// Takes the sole right to drive a run.
    fn open(&self, opening: Opening) -> StoreFuture<(Box<dyn Lease>, RunData)>;

    /// Where a run stands.
    fn state(&self, run: String) -> StoreFuture<RunStatus>;

    /// A run as it stands, with no right to drive it.
    fn read(&self, run: String, owner: Option<String>) -> StoreFuture<RunData>;

    fn follow(&self, run: String, detail: Detail) -> Box<dyn Follower>;

    /// Has the run begin nothing more, and its driver interrupt it, until a [`DrivenBy::Caller`] opens it.
    fn request_cancel(&self, run: String) -> StoreFuture<()>;

    /// The same, but its driver takes it as a [`Canceller::hang_up`].
    fn request_hang_up(&self, run: String) -> StoreFuture<()> {
        self.request_cancel(run)
    }

    /// The latest version of a learned router, if it has one. Its text is left out if it is the version `known`.
    fn router(&self, _id: RouterId, _known: u32) -> StoreFuture<Option<StoredRouter>> {
        Box::pin(async { Ok(None) })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct RouterId {
    pub topology: String,
    pub agent: String,
}

pub struct StoredRouter {
    pub version: u32,
    pub text: Option<String>,
    /// Whether the model agreed in each of the latest, newest first.
    pub audits: Vec<bool>,
}

/// What came of one request to a learned router.
pub struct Routing {
    /// The key of its guess.
    pub step: String,
    pub router: RouterId,
    pub version: u32,
    pub outcome: RoutingOutcome,
    /// What the model's choice cost, if it made one and has a price.
    pub nanodollars: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RoutingOutcome {
    Decided,
    Abstained,
    /// The conversation was none that it could go by, or learn from.
    Unsuited,
    /// It could have decided, and the model chose the same.
    Agreed,
    Disagreed,
}

pub struct Opening {
    pub run: String,
    pub owner: Option<String>,
    /// The run is created from this, if it is not there yet.
    pub new: Option<Box<NewRun>>,
    pub driven_by: DrivenBy,
    /// The store cancels this when the run is cancelled in any process.
    pub cancel: Canceller,
}

/// Who opens a run.
///
/// | A run that… | `Caller` | `Service` and `Recovery` |
/// |---|---|---|
/// | has completed | gives its answer | gives its answer |
/// | is cancelled, or marked to be | goes on | ends as cancelled |
/// | is dropped | ends as cancelled | is left interrupted |
/// | has waited for the store in vain | ends as failed | is left interrupted |
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum DrivenBy {
    /// A person, or an application's own code.
    #[default]
    Caller,
    /// A server or a worker.
    Service,
    /// As `Service`, but it takes only a run that is interrupted.
    Recovery,
    /// It only writes an ending.
    Closer,
}

/// Reads one run again and again, each time when it may have changed.
pub trait Follower: Send {
    /// The first call reads at once. It is safe to cancel, and to call again after an error.
    fn next(&mut self) -> BoxFuture<'_, Result<News, StoreError>>;
}

#[derive(Clone, Copy)]
pub enum Detail {
    Status,
    Rows,
}

pub struct News {
    pub status: RunStatus,
    /// Those that have been written since the last news.
    pub rows: Vec<(String, String)>,
}

/// The right to drive one run. Dropping it gives that up, and charges the calls in flight at their holds.
pub trait Lease: Send + Sync {
    /// All of it or none. It takes place, after all earlier ones, whether or not the future is awaited.
    fn write(&self, write: Write) -> StoreFuture<Written>;

    /// Gives the lease up, and leaves the run as the last write left it.
    fn release(&self) -> StoreFuture<()>;
}

/// The shape of a topology and the file that it came from, under an id made of both.
pub struct Source {
    pub id: String,
    pub text: String,
}

pub struct NewRun {
    pub summary: RunSummary,
    pub source: Arc<Source>,
    pub request: String,
    /// The turns before it. A session's own takes its place.
    pub history: String,
    pub content: Content,
    /// The past that a fork keeps.
    pub kept: Kept,
}

#[derive(Default)]
pub struct Kept {
    pub rows: Vec<(String, String)>,
    pub decisions: Vec<(String, String)>,
    pub agents: Vec<String>,
}

/// Text under an id that is made of it, so that it is stored once however often it recurs.
#[derive(Clone, Default)]
pub struct Content {
    /// Shared within an era of a session, or else within a run.
    pub pieces: Vec<(String, String)>,
    /// Attachments and artefacts, shared by all the runs of one owner.
    pub blobs: Vec<(String, String)>,
}

/// One run as it is stored.
#[derive(Clone)]
pub struct RunData {
    /// This `open` created it.
    pub is_new: bool,
    pub summary: RunSummary,
    /// Left out by `open`.
    pub source: String,
    pub request: String,
    pub history: String,
    pub ending: Option<String>,
    pub rows: Vec<(String, String)>,
    pub decisions: Vec<(String, String)>,
    pub content: Content,
}

#[derive(Default)]
pub struct Write {
    /// Each replaces any row of its key.
    pub rows: Vec<(String, String)>,
    /// The key of a row to delete: that of a tool which was on record as begun, and then was not called.
    pub withdrawn: Option<String>,
    pub content: Content,
    /// Agents that have had control for the first time.
    pub agents: Vec<String>,
    /// One that is there already stays as it is.
    pub routings: Vec<Routing>,
    /// A resumed run's request, which replaces the first, and its source if that does too.
    pub amended: Option<(Option<Arc<Source>>, String)>,
    pub ledger: Option<Ledger>,
    /// It gives the lease up too.
    pub ending: Option<Box<RunEnd>>,
}

pub enum Ledger {
    /// Begins a call or a tool: if every pool has room and nobody has cancelled the run, holds its amount in all of
    /// them and writes its row.
    Hold(NewHold),
    /// Replaces a hold by what its call is charged.
    Settle(Settlement),
    /// Only reads these balances.
    Look(Vec<Draw>),
}

impl Ledger {
    pub fn pools(&self) -> &[Draw] {
        match self {
            Self::Hold(hold) => &hold.pools,
            Self::Settle(settlement) => &settlement.pools,
            Self::Look(pools) => pools,
        }
    }
}

#[derive(Default)]
pub struct NewHold {
    pub row: (String, String),
    pub amount: Amount,
    pub pools: Vec<Draw>,
    /// What the run claims in those pools for its next calls.
    pub ahead: Amount,
    /// The run has yet to make a call, and so needs room for `ahead` too.
    pub is_first: bool,
    /// Set for a call that must keep away from an endpoint which any process has found down.
    pub errand: Option<Errand>,
}

pub enum Errand {
    Call {
        endpoint: Name,
    },
    /// No other process probes for as long as this one may take.
    Probe {
        endpoint: Name,
        time: Duration,
    },
}

impl Errand {
    pub fn endpoint(&self) -> &str {
        let (Self::Call { endpoint } | Self::Probe { endpoint, .. }) = self;
        endpoint
    }
}

pub struct Settlement {
    pub row: String,
    pub charge: Charge,
    pub pools: Vec<Draw>,
    /// What the call has shown of an endpoint.
    pub finding: Option<(Name, Finding)>,
}

#[derive(Clone, Copy)]
pub enum Finding {
    Down,
    /// A probe has failed, and lost this share of a pool's cap.
    StillDown {
        share: f64,
    },
    Up,
    /// A probe was cut off, or its key was turned away, so the next is due at once.
    Nothing,
}

pub struct RunEnd {
    pub summary: RunSummary,
    pub text: String,
    /// The session's history from now on, if that changes.
    pub history: Option<NewHistory>,
}

pub struct NewHistory {
    pub text: String,
    /// All the content of a history that has been shortened. It begins a new era of its session, whose turns read no
    /// piece of an earlier one.
    pub new_era: Option<Content>,
}

#[derive(Default)]
pub struct Written {
    pub hold: Hold,
    /// Those of the pools that the write touched.
    pub standings: Vec<Standing>,
}

/// What a store says to [`Ledger::Hold`].
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Hold {
    #[default]
    Granted,
    /// Or else a pool's stored caps are not those that the hold was made for.
    NoRoom,
    /// The endpoint is down, and if this is a probe, it is not due. So many have failed.
    Outage {
        failed_probes: u32,
    },
    Cancelled,
}

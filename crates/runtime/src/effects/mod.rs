//! Everything that a run does which could come out differently another time: visits, decisions, questions to a person,
//! model calls, tool calls, hooks and sub-calls.
//!
//! Only this folder takes a step key, takes a hold or writes the journal. Each effect goes the same way:
//!
//! 1. It takes the next key of its branch.
//! 2. If an earlier drive recorded an outcome under that key, that is the outcome.
//! 3. Otherwise it is carried out, unless the [`Mode`] forbids that, and recorded.
//!
//! So running, resuming and replaying are one loop. Where `flow` must choose as an earlier drive did, it asks
//! [`Lookahead`].

mod children;
mod code_step;
mod edges;
mod evaluator;
mod invocation;
mod limits;
mod lookahead;
mod mode;
mod model_call;
mod question;
mod run;
mod scores;
mod stored_run;
mod sub_calls;

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

pub(crate) use self::children::{BranchKey, Children, GuardrailKeys, Siblings};
pub(crate) use self::code_step::CodeStep;
pub(crate) use self::edges::EdgePermit;
pub(crate) use self::evaluator::Evaluator;
pub(crate) use self::invocation::{INTERRUPTED, Invocation, Place, Standing};
use self::limits::LimitsInForce;
pub(crate) use self::limits::account_of;
pub(crate) use self::lookahead::{Lookahead, RecordedSummary};
pub(crate) use self::mode::Mode;
pub(crate) use self::model_call::Prompt;
pub(crate) use self::run::RunSetup;
use self::run::RunState;
pub(crate) use self::scores::{score_edges, warm_indexes};
pub(crate) use self::stored_run::StoredRun;
pub use self::stored_run::{close_out, closing_write};
pub(crate) use self::sub_calls::SubCallEnd;
use crate::base::Name;
use crate::base::key::Key;
use crate::base::stop::{Stop, StopKind, cancelled};
pub(crate) use crate::journal::Layout;
pub(crate) use crate::journal::code::SubCall;
use crate::journal::{Journal, Record, RecordKind};
use crate::observe::{self, Measurement, Telemetry};
use crate::plan::Plan;
use crate::report::Handoff;
use crate::team::topology::Node;

/// How long a model call in flight may go on after its caller has hung up.
pub(crate) const HANG_UP_GRACE: Duration = Duration::from_secs(60);

/// One branch's way to the world: its keys, its mode, its limits and what can interrupt it.
pub(crate) struct Effects {
    run: Arc<RunState>,
    mode: Mode,
    /// The key of the branch's latest step.
    latest_key: Key,
    limits: Arc<LimitsInForce>,
    cancel: CancellationToken,
    /// The node that has control.
    agent: Name,
    /// When it got that, in seconds since 1970, if any template reads it.
    now: i64,
    is_in_guardrail: bool,
    pub telemetry: Telemetry,
}

impl Effects {
    pub(crate) fn plan(&self) -> &Arc<Plan> {
        &self.run.plan
    }

    pub(crate) fn mode(&self) -> Mode {
        self.mode
    }

    /// The name of the node that has control.
    pub(crate) fn agent(&self) -> &Name {
        &self.agent
    }

    /// The effects of a branch under this one, in the same mode and under the same limits.
    pub(crate) fn fork(&self, key: BranchKey) -> Self {
        Self {
            run: self.run.clone(),
            mode: self.mode,
            latest_key: key.0,
            limits: self.limits.clone(),
            cancel: self.cancel.clone(),
            agent: self.agent.clone(),
            now: self.now,
            is_in_guardrail: self.is_in_guardrail,
            telemetry: self.telemetry.fork(),
        }
    }

    /// From here on it carries nothing out, and stops where its record ends.
    pub(crate) fn follow_record_only(&mut self) {
        if self.mode.may_act() {
            self.mode = Mode::Abandoned;
        }
    }

    /// Whether an earlier drive got into this branch.
    pub(crate) fn was_entered(&self) -> bool {
        self.journal()
            .is_some_and(|journal| journal.has_entered(&self.latest_key))
    }

    /// Makes a new branch that of a guardrail, which checks what goes to or comes from this agent.
    pub(crate) fn enter_guardrail(&mut self, agent: &Name) {
        self.agent = agent.clone();
        self.is_in_guardrail = true;
        self.telemetry.hides_text = true;
    }

    pub(crate) fn is_in_guardrail(&self) -> bool {
        self.is_in_guardrail
    }

    /// Gives a node control, and notes that for the next write, with the handoff that led there. Gives the visit's number.
    pub(crate) fn begin_visit(
        &mut self,
        node: &Node,
        handoff: Option<&Handoff>,
        iteration: u32,
    ) -> Result<u32, Stop> {
        self.agent = node.name.clone();
        let number = self.run.visits.fetch_add(1, Ordering::Relaxed) + 1;
        let key = self.take_key();

        if let Some(Record::Visit { now, .. }) =
            self.recall(|| key.to_string(), RecordKind::Visit)?
        {
            self.now = now.unwrap_or(self.now);
            return Ok(number);
        }

        let now = self
            .run
            .plan
            .topology
            .reads_now()
            .then(|| Timestamp::now().as_second());
        self.now = now.unwrap_or(self.now);
        self.note(Duration::ZERO, || {
            let span = Some(self.telemetry.span()).filter(|_| key.is_first());
            let traceparent = span.and_then(observe::traceparent);
            let visit = Record::Visit {
                handoff: handoff.cloned().map(Box::new),
                iteration,
                traceparent,
                now,
            };
            (key.to_string(), visit)
        });

        // An agent meets a cancel or a deadline at its first call. Composites could go on starting one another.
        if !node.data.is_agent() && self.mode.may_act() {
            self.check_not_interrupted()?;
        }
        Ok(number)
    }

    /// What earlier drives did at the next step, if there were any.
    pub(crate) fn lookahead(&self) -> Option<Lookahead<'_>> {
        Some(Lookahead::new(self.record()?, &self.latest_key))
    }

    /// Measures, unless an earlier drive has measured the same.
    pub(crate) fn measure(&self, take: impl FnOnce(&dyn Fn(Measurement<'_>))) {
        if self.mode.may_act() && self.journal().is_none_or(Journal::has_caught_up) {
            observe::measure(take);
        }
    }

    fn take_key(&mut self) -> Key {
        self.latest_key = self.latest_key.following();
        self.latest_key.clone()
    }

    fn journal(&self) -> Option<&Journal> {
        self.run.journal.as_deref()
    }

    /// The record in a row, if an earlier drive wrote one. It fails if that is the record of something else.
    ///
    /// Rows are named by closures, so that a run with no store never formats a key.
    fn recall(
        &self,
        row: impl FnOnce() -> String,
        kind: RecordKind<'_>,
    ) -> Result<Option<&Record>, Stop> {
        match self.record() {
            Some(journal) => journal.recall(&row(), &self.agent, kind),
            None => Ok(None),
        }
    }

    /// The journal, if earlier drives have written anything in it.
    fn record(&self) -> Option<&Journal> {
        self.journal().filter(|journal| journal.has_record())
    }

    /// Whether an earlier drive wrote this row.
    fn is_recorded(&self, row: impl FnOnce() -> String) -> bool {
        self.record()
            .is_some_and(|journal| journal.peek(&row()).is_some())
    }

    /// Adds a row and its record to the journal's next write, if this branch records anything.
    fn note(&self, took: Duration, entry: impl FnOnce() -> (String, Record)) {
        if let Some(journal) = self.journal()
            && self.mode.may_act()
        {
            let (row, record) = entry();
            journal.note(row, &self.agent, took, record);
        }
    }

    /// Fails on a branch that may only follow the record.
    fn check_may_act(&self, kind: RecordKind<'_>) -> Result<(), Stop> {
        if self.mode.may_act() {
            Ok(())
        } else {
            Err(Stop::unrecorded(&kind.words(&self.agent)))
        }
    }

    /// The recorded outcome of a setting, or else that of `work`, which must change nothing outside the run.
    async fn decide<T: Serialize + DeserializeOwned>(
        &self,
        key: &Key,
        setting: &str,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop> {
        let kind = RecordKind::Setting(setting);
        if let Some(Record::Decided { outcome, .. }) = self.recall(|| key.to_string(), kind)? {
            return recorded_as(outcome);
        }

        self.check_may_act(kind)?;
        let started = Instant::now();
        let outcome = self.interruptible(work).await?;
        self.note(started.elapsed(), || {
            (key.to_string(), Record::decided(setting, &outcome))
        });
        Ok(outcome)
    }

    /// Fails if the run has been cancelled, or its time is up.
    fn check_not_interrupted(&self) -> Result<(), Stop> {
        if self.cancel.is_cancelled() {
            return Err(cancelled());
        }
        match &self.limits.deadline {
            Some(deadline) if deadline.has_passed() => Err(deadline.stop()),
            _ => Ok(()),
        }
    }

    /// Does `work` unless a cancel or the deadline comes first. A panic in it becomes a stop.
    async fn interruptible<T>(
        &self,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop> {
        self.check_not_interrupted()?;
        self.interruptible_once_begun(work).await
    }

    /// The same for work that is on record as begun, and so is polled at least once.
    async fn interruptible_once_begun<T>(
        &self,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop> {
        self.unless_cut_off(work, self.cancel.cancelled()).await
    }

    /// The same for a model call that has been paid for. If it `is_worth_its_end`, it outlasts a hang-up for a while.
    async fn interruptible_once_sent<T>(
        &self,
        call: impl Future<Output = Result<T, Stop>>,
        is_worth_its_end: impl FnOnce() -> bool,
    ) -> Result<T, Stop> {
        let cut_off = async {
            self.cancel.cancelled().await;
            let canceller = &self.run.canceller;
            if canceller.is_hang_up() && is_worth_its_end() {
                let _ = Box::pin(timeout(HANG_UP_GRACE, canceller.at_once.cancelled())).await;
            }
        };
        self.unless_cut_off(call, cut_off).await
    }

    async fn unless_cut_off<T>(
        &self,
        work: impl Future<Output = Result<T, Stop>>,
        cut_off: impl Future<Output = ()>,
    ) -> Result<T, Stop> {
        let deadline = self.limits.deadline.as_ref();
        let out_of_time = async { Some(deadline?.passed().await) };
        tokio::select! {
            biased;
            outcome = AssertUnwindSafe(work).catch_unwind() => {
                outcome.unwrap_or_else(|panic| Err(self.panicked(&*panic)))
            }
            () = cut_off => Err(cancelled()),
            Some(stop) = out_of_time => Err(stop),
        }
    }

    fn panicked(&self, panic: &(dyn Any + Send)) -> Stop {
        let words = panic_words(panic);
        let message = format!("code called by `{}` panicked: {words}", self.agent);
        Stop::new(StopKind::Topology, message)
    }
}

fn recorded_as<T: DeserializeOwned>(outcome: &Value) -> Result<T, Stop> {
    T::deserialize(outcome).map_err(|error| {
        let message = format!("the run's record is damaged ({error})");
        Stop::new(StopKind::Store, message).caused_by(error)
    })
}

fn panic_words(panic: &(dyn Any + Send)) -> &str {
    panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}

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
//!
//! Once a run's topology has changed, `restore` takes its finished work from the `marks`, and the steps that were under
//! way are found as `past` says.

mod aside;
mod change;
mod children;
mod code_step;
mod comparison;
mod edges;
mod evaluator;
mod guess;
mod invocation;
mod learned;
mod limits;
mod lookahead;
mod marks;
mod mode;
mod model_call;
mod past;
mod question;
mod restore;
mod run;
mod scores;
mod stored_run;
mod sub_calls;
mod vectors;

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

pub(crate) use self::aside::Aside;
pub(crate) use self::change::account_for_past;
pub(crate) use self::children::{BranchKey, Children, GuardrailKeys, Siblings};
pub(crate) use self::code_step::CodeStep;
pub use self::comparison::InputSize;
pub(crate) use self::comparison::{Comparison, Original};
pub(crate) use self::edges::EdgePermit;
pub(crate) use self::evaluator::Evaluator;
pub(crate) use self::guess::{ModelChoice, Question, guess, note_outcome};
pub(crate) use self::invocation::{Invocation, Place, Standing};
pub(crate) use self::learned::id_of_router;
use self::limits::LimitsInForce;
pub(crate) use self::limits::account_of;
pub(crate) use self::lookahead::{Lookahead, RecordedSummary};
pub(crate) use self::marks::{begin_visit, end_branch, end_round};
pub(crate) use self::mode::Mode;
pub(crate) use self::model_call::Prompt;
use self::past::{PastSteps, StepKind};
pub(crate) use self::restore::{RestoredTo, restore_guardrails, restore_rounds, restore_visits};
pub(crate) use self::run::RunSetup;
use self::run::RunState;
pub(crate) use self::scores::{score_edges, warm_routers};
pub(crate) use self::stored_run::StoredRun;
pub use self::stored_run::{close_out, closing_write};
pub(crate) use self::sub_calls::SubCallEnd;
pub(crate) use self::vectors::{Embedding, off_thread};
use crate::base::Name;
use crate::base::key::Key;
use crate::base::stop::{Stop, StopKind, cancelled};
pub(crate) use crate::journal::Layout;
pub(crate) use crate::journal::code::{HistoryCut, Means, Room, SubCall};
use crate::journal::{Journal, Record, RecordKind};
use crate::observe::{self, Measurement, Telemetry};
use crate::plan::Plan;

/// How long a model call in flight may go on after its caller has hung up.
pub(crate) const HANG_UP_GRACE: Duration = Duration::from_secs(60);

/// One branch's way to the world: its keys, its mode, its limits and what can interrupt it.
pub(crate) struct Effects {
    run: Arc<RunState>,
    mode: Mode,
    /// The key of the branch's latest step.
    latest_key: Key,
    /// That of the visit under way.
    visit_key: Key,
    /// Nothing unless the branch had begun before the run's latest change of topology.
    past: Option<Box<PastSteps>>,
    /// The name of the step, or a digest of the item, that the branch is for.
    task: Option<Name>,
    is_visit_marked: bool,
    /// It is, or is under, a child that was abandoned before the latest change of topology, and so records nothing more.
    was_abandoned_in_past: bool,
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
            past: self
                .journal()
                .and_then(|journal| PastSteps::of(journal, &key.0)),
            task: None,
            is_visit_marked: false,
            was_abandoned_in_past: self.was_abandoned_in_past,
            visit_key: key.0.clone(),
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
            .is_some_and(|journal| journal.rows().has_entered(&self.latest_key))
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

    /// Makes a new branch act for this agent, though that has no visit there.
    pub(crate) fn act_for(&mut self, agent: &Name) {
        self.agent = agent.clone();
    }

    /// Says which step or item a new branch is for, so that no other takes over its past.
    pub(crate) fn set_task(&mut self, task: impl FnOnce() -> Option<String>) {
        if self.journal().is_some() {
            self.task = task().map(Into::into);
        }
    }

    /// Whether it writes marks, for which the conversation must keep track of its gains.
    pub(crate) fn writes_marks(&self) -> bool {
        self.journal_to_write().is_some()
    }

    /// Whether the branch had begun before the run's latest change of topology.
    pub(crate) fn has_past(&self) -> bool {
        self.past.is_some()
    }

    /// Whether the visit under way has had rounds restored.
    pub(crate) fn is_mid_turn(&self) -> bool {
        self.past.as_ref().is_some_and(|past| past.is_mid_turn)
    }

    /// Whether the visit's router had left the choice to its model, under an earlier topology.
    pub(crate) fn was_left_to_model(&self) -> bool {
        self.is_mid_turn() || self.must_come_to(&StepKind::Reply)
    }

    /// Whether the loop under way began another pass, under an earlier topology.
    pub(crate) fn has_later_pass(&self) -> bool {
        self.must_come_to(&StepKind::Children)
    }

    /// A comparison need not come to anything.
    fn must_come_to(&self, kind: &StepKind) -> bool {
        !self.is_comparing() && self.past.as_ref().is_some_and(|past| past.has(kind))
    }

    /// What earlier drives did at the agent's next call, if there were any.
    pub(crate) fn lookahead(&self) -> Option<Lookahead<'_>> {
        self.lookahead_to(&StepKind::Reply)
    }

    /// What they did where a handoff's summary is due.
    pub(crate) fn recorded_summary(&self) -> Result<RecordedSummary, Stop> {
        if self.must_come_to(&StepKind::Visit) && !self.must_come_to(&StepKind::Summary) {
            return Ok(RecordedSummary::Skipped);
        }
        match self.lookahead_to(&StepKind::Summary) {
            Some(lookahead) => lookahead.summary(),
            None => Ok(RecordedSummary::Unknown),
        }
    }

    fn lookahead_to(&self, kind: &StepKind) -> Option<Lookahead<'_>> {
        let journal = self.record()?;
        let next = match &self.past {
            Some(past) => past.next_key(kind),
            None => self.latest_key.following(),
        };
        Some(Lookahead::new(journal, &self.latest_key, next))
    }

    /// Measures, unless an earlier drive has measured the same.
    pub(crate) fn measure(&self, take: impl FnOnce(&dyn Fn(Measurement<'_>))) {
        if self.mode.may_act() && self.journal().is_none_or(Journal::has_caught_up) {
            observe::measure(take);
        }
    }

    fn take_key(&mut self) -> Key {
        self.take_claimed_key(|_| None)
    }

    /// The key of the next past step of this kind, or else a new one.
    fn take_key_for(&mut self, kind: impl FnOnce() -> StepKind) -> Key {
        self.take_claimed_key(|past| past.claim(&kind()))
    }

    fn take_claimed_key(&mut self, claim: impl FnOnce(&mut PastSteps) -> Option<Key>) -> Key {
        self.latest_key = match &mut self.past {
            Some(past) => claim(past).unwrap_or_else(|| past.new_key()),
            None => self.latest_key.following(),
        };
        self.latest_key.clone()
    }

    fn journal(&self) -> Option<&Journal> {
        self.run.journal.as_deref()
    }

    /// The journal, if this branch adds to it.
    fn journal_to_write(&self) -> Option<&Journal> {
        self.journal()
            .filter(|_| self.mode.may_act() && !self.is_comparing())
    }

    /// Whether this row is from before the run's latest change of topology.
    fn is_past(&self, row: impl FnOnce() -> String) -> bool {
        self.journal()
            .is_some_and(|journal| journal.generation() > 0 && journal.is_past(&row()))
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
            .is_some_and(|journal| journal.rows().record(&row()).is_some())
    }

    /// Adds a row and its record to the journal's next write, if this branch records anything.
    fn note(&self, took: Duration, entry: impl FnOnce() -> (String, Record)) {
        if let Some(journal) = self.journal_to_write() {
            let (row, record) = entry();
            journal.note(row, &self.agent, took, record);
        }
    }

    /// Fails on a branch that may only follow the record.
    fn check_may_act(&self, kind: RecordKind<'_>) -> Result<(), Stop> {
        let has_effects = matches!(kind, RecordKind::Tool(_) | RecordKind::Approval(_));
        if self.mode.may_act() && !(has_effects && self.is_comparing()) {
            Ok(())
        } else {
            Err(Stop::unrecorded(&kind.words(&self.agent)))
        }
    }

    /// The same for what changes nothing outside the run.
    fn check_may_work_out(&self, kind: RecordKind<'_>) -> Result<(), Stop> {
        if self.run.mode.works_out_anew() || self.was_abandoned_in_past {
            return Ok(());
        }
        self.check_may_act(kind)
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

        self.check_may_work_out(kind)?;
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

//! What all the branches of one run share, and the effects of its first branch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use handoff_graph::{EdgeId, NodeId};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::change::{PastBooks, book_past};
use super::limits::{AgentBooks, LimitsInForce};
use super::sub_calls::RunSubCall;
use super::{BranchKey, Comparison, Effects, Mode, PastSteps, Prompt, StoredRun};
use crate::base::Name;
use crate::base::amount::Amount;
use crate::base::canceller::Canceller;
use crate::base::key::Key;
use crate::base::schema::Schema;
use crate::base::stop::Stop;
use crate::budget::limits::Limits;
use crate::budget::{Account, BudgetStack};
use crate::conversation::meter::Meters;
use crate::journal::backend::Ledger;
use crate::journal::{Journal, summary_fields};
use crate::observe::Telemetry;
use crate::plan::Plan;
use crate::team::context::RunFacts;
use crate::team::guardrail::Side;

pub(super) struct RunState {
    pub plan: Arc<Plan>,
    pub facts: Arc<RunFacts>,
    /// The mode of its first branch. A check and an abandoned child have their own.
    pub mode: Mode,
    pub journal: Option<Arc<Journal>>,
    pub run_sub_call: RunSubCall,
    /// How its caller ends it.
    pub canceller: Canceller,
    pub meters: Mutex<Meters>,
    /// The calls that the structure implies from where the run started.
    pub implied_calls: u64,
    pub calls: AtomicU64,
    pub visits: AtomicU32,
    /// The uses of each edge that has a `max`.
    pub edge_uses: Mutex<HashMap<EdgeId, u32>>,
    /// The books of each agent with limits of its own.
    pub agents: Mutex<HashMap<NodeId, AgentBooks>>,
    pub past: PastBooks,
    /// In a fork: each tool that a run which it comes from has called, with that run's id.
    pub called_before: BTreeMap<String, Name>,
    pub comparison: Option<Arc<Comparison>>,
}

/// What a run's effects start from.
pub(crate) struct RunSetup<'a> {
    pub plan: Arc<Plan>,
    pub facts: RunFacts,
    pub start: NodeId,
    pub mode: Mode,
    pub limits: Limits,
    /// The run's account in each of the pools of `limits`.
    pub pools: Vec<Arc<Account>>,
    pub stored: Option<&'a StoredRun>,
    pub canceller: Canceller,
    /// Those of the conversation's earlier turns.
    pub meters: Meters,
    pub telemetry: Telemetry,
    pub run_sub_call: RunSubCall,
    pub called_before: BTreeMap<String, Name>,
    pub comparison: Option<Arc<Comparison>>,
}

/// Stops the run's other tasks and frees its claims on pools, also when the run's future is dropped.
pub(crate) struct RunGuard {
    budgets: BudgetStack,
    cancel: CancellationToken,
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        self.cancel.cancel();
        self.budgets.close();
    }
}

impl Effects {
    pub(crate) fn of_run(setup: RunSetup<'_>) -> Self {
        let journal = setup.stored.map(|stored| stored.journal.clone());
        // It stands for the time of visits that were recorded before any template read that.
        let started = journal
            .as_deref()
            .map(|journal| summary_fields(journal.summary()).started);
        let time_used = journal.as_deref().map_or(Duration::ZERO, Journal::elapsed);

        let account = setup.facts.account.clone();
        let budgets = BudgetStack::new(setup.pools.into_iter().chain([account]));
        let depth_cap = setup.limits.depth.unwrap_or(setup.plan.default_depth);
        let limits = LimitsInForce::of_run(setup.limits, budgets, depth_cap, time_used);

        // The run cancels its own token however it ends, which the store must not take for a cancel.
        let cancel = setup.canceller.ending.child_token();
        let of_guardrails = Side::BOTH.map(|side| setup.plan.guardrail_calls(side));
        let of_agents = setup.plan.nodes[setup.start.index()].implied_calls;
        let run = RunState {
            implied_calls: of_guardrails
                .into_iter()
                .fold(of_agents, u64::saturating_add),
            plan: setup.plan,
            facts: Arc::new(setup.facts),
            mode: setup.mode,
            journal,
            run_sub_call: setup.run_sub_call,
            canceller: setup.canceller,
            meters: Mutex::new(setup.meters),
            calls: AtomicU64::new(0),
            visits: AtomicU32::new(0),
            edge_uses: Mutex::default(),
            agents: Mutex::default(),
            past: PastBooks::default(),
            called_before: setup.called_before,
            comparison: setup.comparison,
        };
        let effects = Self {
            past: (run.journal.as_deref())
                .and_then(|journal| PastSteps::of(journal, &Key::default())),
            task: None,
            is_visit_marked: false,
            was_abandoned_in_past: false,
            run: Arc::new(run),
            mode: setup.mode,
            latest_key: Key::default(),
            visit_key: Key::default(),
            limits: Arc::new(limits),
            cancel,
            agent: Name::default(),
            now: started.map_or(0, |started| started.as_second()),
            is_in_guardrail: false,
            telemetry: setup.telemetry,
        };
        book_past(&effects);
        effects
    }

    pub(crate) fn run_guard(&self) -> RunGuard {
        RunGuard {
            budgets: self.limits.budgets.clone(),
            cancel: self.cancel.clone(),
        }
    }

    /// Whether the run is a test of routing, which also holds while it is checked.
    pub(crate) fn is_probing(&self) -> bool {
        self.run.mode == Mode::Probing
    }

    pub(crate) fn is_comparing(&self) -> bool {
        self.run.mode == Mode::Comparing
    }

    pub(crate) fn facts(&self) -> &RunFacts {
        &self.run.facts
    }

    /// The schema that the request asks of its answer. A test of routes has no use for it.
    pub(crate) fn answer_schema(&self) -> Option<Schema> {
        if self.is_probing() {
            return None;
        }
        self.run.facts.answer_schema.clone()
    }

    /// What the whole run has spent.
    pub(crate) fn spent(&self) -> Amount {
        self.run.facts.account.spent()
    }

    /// What providers have metered of the conversation, for its next turn.
    pub(crate) fn meters(&self) -> Meters {
        self.run.meters.lock().clone()
    }

    /// Bounds the prompt by what has been metered of it elsewhere in the conversation.
    pub(super) fn consult_meters(&self, prompt: &mut Prompt) {
        if prompt.wants_meter() {
            let info = &self.run.plan.models[prompt.model()].config.info;
            prompt.consult(&self.agent, &self.meters(), info);
        }
    }

    /// The effects of a silent pass over the record from its start.
    pub(crate) fn for_checking(&self) -> Self {
        Self {
            mode: Mode::Checking,
            telemetry: Telemetry::silent(),
            ..self.fork(BranchKey(Key::default()))
        }
    }

    /// Forgets the calls and visits of that pass, since the run goes over them again. Its spend stays on the books.
    pub(crate) fn end_check(&self) {
        self.run.calls.store(0, Ordering::Relaxed);
        self.run.visits.store(0, Ordering::Relaxed);
    }

    /// Learns the stored pools' balances, if a soft landing will be judged before the first hold brings them.
    pub(crate) async fn read_pools(&self) -> Result<(), Stop> {
        if self.limits().soft_landing.is_some() {
            self.look_at_pools().await?;
        }
        Ok(())
    }

    /// Learns how the pools stand in the store, if there is one.
    pub(super) async fn look_at_pools(&self) -> Result<(), Stop> {
        let budgets = &self.limits.budgets;
        let pools = budgets.draws();
        if let Some(journal) = self.journal()
            && !pools.is_empty()
        {
            let written = journal.write(Some(Ledger::Look(pools))).await?;
            budgets.learn(&written.standings);
        }
        Ok(())
    }
}

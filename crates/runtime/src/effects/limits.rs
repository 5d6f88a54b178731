//! The limits in force at one place in a run: the run's, and those of each agent that the place is inside.

use std::sync::Arc;
use std::time::Duration;

use handoff_graph::NodeId;
use tokio::time::{Instant, sleep_until};

use super::{Effects, Prompt};
use crate::base::Name;
use crate::base::amount::{Amount, Caps, Resource};
use crate::base::key::Key;
use crate::base::shortfall::Figures;
use crate::base::stop::{Scope, Stop, StopKind};
use crate::budget::limits::Limits;
use crate::budget::{Account, BudgetStack};

pub(super) struct LimitsInForce {
    settings: Limits,
    pub budgets: BudgetStack,
    depth_cap: DepthCap,
    pub deadline: Option<Deadline>,
    /// The agents whose own limits are among these.
    agents: Vec<Name>,
}

#[derive(Clone)]
pub(crate) struct DepthCap {
    pub depth: u32,
    pub scope: Scope,
}

/// What an agent with limits of its own has used, over all its visits.
#[derive(Clone)]
pub(super) struct AgentBooks {
    account: Arc<Account>,
    time_used: Duration,
}

/// The limits that held before an agent's own, to be put back when it gives up control.
pub(crate) struct OuterLimits {
    limits: Arc<LimitsInForce>,
    agent: NodeId,
    entered_at: Instant,
    entered_after: Key,
}

/// The account of a run or an agent. Their time is kept by a [`Deadline`], since waits and tools count too.
pub(crate) fn account_of(scope: Scope, limits: &Limits) -> Arc<Account> {
    let caps = Caps {
        time: None,
        ..limits.caps
    };
    Account::new(scope, caps)
}

impl LimitsInForce {
    pub(super) fn of_run(
        settings: Limits,
        budgets: BudgetStack,
        depth: u32,
        time_used: Duration,
    ) -> Self {
        Self {
            deadline: Deadline::of(&settings, time_used, Scope::Run),
            settings,
            budgets,
            depth_cap: DepthCap {
                depth,
                scope: Scope::Run,
            },
            agents: Vec::new(),
        }
    }

    /// These limits, and an agent's own as well.
    fn and(&self, agent: &Name, own: &Limits, books: AgentBooks, pools: Vec<Arc<Account>>) -> Self {
        let scope = Scope::Agent(agent.clone());
        let own_deadline = Deadline::of(own, books.time_used, scope.clone());
        let deadlines = self.deadline.clone().into_iter().chain(own_deadline);
        let depth_cap = match own.depth {
            Some(depth) if depth < self.depth_cap.depth => DepthCap { depth, scope },
            _ => self.depth_cap.clone(),
        };
        let mut agents = self.agents.clone();
        agents.push(agent.clone());

        Self {
            settings: self.settings.tightened(own),
            budgets: self.budgets.and(pools.into_iter().chain([books.account])),
            depth_cap,
            deadline: deadlines.min_by_key(|deadline| deadline.at),
            agents,
        }
    }
}

impl Effects {
    pub(crate) fn limits(&self) -> &Limits {
        &self.limits.settings
    }

    pub(crate) fn depth_cap(&self) -> &DepthCap {
        &self.limits.depth_cap
    }

    /// Whether the limits of this scope hold here.
    pub(crate) fn is_under(&self, scope: &Scope) -> bool {
        match scope {
            Scope::Agent(name) => self.limits.agents.contains(name),
            Scope::Run | Scope::Pool(_) => true,
        }
    }

    /// The least that any budget here has left.
    pub(crate) fn left(&self) -> Amount {
        self.limits.budgets.left()
    }

    /// The resource of which `share` is spent, or which has no room for this many calls like `prompt`.
    pub(crate) fn short_of(&self, prompt: &mut Prompt, calls: u64, share: f64) -> Option<Resource> {
        self.consult_meters(prompt);
        let needs = prompt.needs(&self.run);
        self.limits.budgets.short_of(needs.smallest(), calls, share)
    }

    /// Whether the budgets have room for this many calls like `prompt`, with short replies.
    pub(crate) fn has_room_for(&self, prompt: &mut Prompt, calls: u64) -> bool {
        self.short_of(prompt, calls, f64::INFINITY).is_none()
    }

    /// Puts a node's own limits in force, if it has any that do not hold already.
    pub(crate) fn enter_limits(&mut self, id: NodeId) -> Result<Option<OuterLimits>, Stop> {
        let node = self.run.plan.graph().node(id);
        let Some(own) = node.data.limits.as_deref() else {
            return Ok(None);
        };
        if self.limits.agents.contains(&node.name) {
            return Ok(None);
        }

        let books = self.books_of(id, own);
        let pools = match self.run.comparison {
            Some(_) => Vec::new(),
            None => own.pool_accounts(self.run.facts.owner.as_ref())?,
        };
        let inner = self.limits.and(&node.name, own, books, pools);
        Ok(Some(OuterLimits {
            limits: std::mem::replace(&mut self.limits, Arc::new(inner)),
            agent: id,
            entered_at: Instant::now(),
            entered_after: self.latest_key.clone(),
        }))
    }

    fn books_of(&self, id: NodeId, own: &Limits) -> AgentBooks {
        let name = &self.run.plan.graph().node(id).name;
        let new_books = || AgentBooks {
            account: account_of(Scope::Agent(name.clone()), own),
            time_used: Duration::ZERO,
        };
        self.run
            .agents
            .lock()
            .entry(id)
            .or_insert_with(new_books)
            .clone()
    }

    /// Nothing if the node has no limits of its own.
    pub(super) fn account_of_agent(&self, id: NodeId) -> Option<Arc<Account>> {
        let own = self.run.plan.graph().node(id).data.limits.as_deref()?;
        Some(self.books_of(id, own).account)
    }

    /// Puts the outer limits back, and books the time that the agent has had.
    pub(crate) fn leave_limits(&mut self, outer: OuterLimits) {
        let time = match self.journal() {
            Some(journal) if self.mode.restores_books() => {
                journal.time_between(&outer.entered_after, &self.latest_key)
            }
            _ => outer.entered_at.elapsed(),
        };
        if let Some(books) = self.run.agents.lock().get_mut(&outer.agent) {
            books.time_used += time;
        }
        self.limits = outer.limits;
    }
}

#[derive(Clone)]
pub(super) struct Deadline {
    at: Instant,
    cap: Duration,
    scope: Scope,
}

impl Deadline {
    /// Nothing if time is not capped, or if the cap is too far off for the clock.
    fn of(limits: &Limits, time_used: Duration, scope: Scope) -> Option<Self> {
        let cap = limits.caps.time?;
        let left = cap.saturating_sub(time_used);
        if left.as_secs() >= u64::from(u32::MAX) {
            return None;
        }
        let at = Instant::now().checked_add(left)?;
        Some(Self { at, cap, scope })
    }

    pub(super) fn has_passed(&self) -> bool {
        self.at <= Instant::now()
    }

    pub(super) async fn passed(&self) -> Stop {
        sleep_until(self.at).await;
        self.stop()
    }

    pub(super) fn stop(&self) -> Stop {
        let message = format!(
            "{} reached its `time` cap of {}; raise the cap",
            self.scope.owner(),
            humantime::format_duration(self.cap)
        );
        let cap = Resource::Time.figure(self.cap.as_nanos());
        let figures = Figures {
            spent: cap.clone(),
            cap,
            needed: "0".into(),
            estimated: None,
        };
        Stop::new(StopKind::Time, message)
            .of(self.scope.clone())
            .with_figures(figures)
    }
}

//! One line of control in a run.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use handoff_graph::{EdgeId, NodeId};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Span;

use super::Arrival;
use super::handoff::Choice;
use super::log::Log;
use super::progress::Progress;
use crate::base::Name;
use crate::base::amount::Caps;
use crate::base::content::Media;
use crate::base::key::Key;
use crate::base::stop::{Scope, Stop, StopKind};
use crate::base::usage::Usage;
use crate::budget::limits::Limits;
use crate::budget::{Account, BudgetStack};
use crate::conversation::outputs::{Output, Outputs};
use crate::conversation::transcript::Entry;
use crate::journal::{Journal, Stage};
use crate::model::ToolSpec;
use crate::plan::Plan;
use crate::report::event::{DraftOutcome, Event};
use crate::team::context::{Context, RunFacts};

/// What all the branches of one run share.
pub(super) struct RunState {
    pub plan: Arc<Plan>,
    pub facts: Arc<RunFacts>,
    pub journal: Option<Arc<Journal>>,
    pub events: Option<UnboundedSender<Event>>,
    pub account: Arc<Account>,
    /// The calls that the structure implies from where the run started.
    pub implied_calls: u64,
    /// It ends at its first choice, and runs no tool.
    pub is_probe: bool,
    /// It is a turn of a session, or follows earlier turns.
    pub is_conversation: bool,
    pub calls: AtomicU64,
    pub visits: AtomicU32,
    pub edge_uses: Mutex<HashMap<EdgeId, u32>>,
    /// The books, and the time used, of each agent with limits of its own.
    pub agents: Mutex<HashMap<NodeId, (Arc<Account>, Duration)>>,
}

/// The limits in force at one place in a run.
pub(super) struct Bounds {
    pub limits: Limits,
    pub budgets: BudgetStack,
    pub depth_cap: (u32, Scope),
    pub deadline: Option<Deadline>,
    /// The agents whose own limits are among these.
    pub agents: Vec<Name>,
}

#[derive(Clone)]
pub(super) struct Deadline {
    pub at: Instant,
    pub cap: Duration,
    pub scope: Scope,
}

/// The way out of the nearest loop.
#[derive(Clone)]
pub(super) struct LoopExit {
    pub tool: ToolSpec,
    /// The loop has an output already, so an agent may leave without adding one.
    pub has_output: bool,
}

/// The node that has control.
#[derive(Default)]
pub(super) struct Visit {
    pub number: u32,
    pub agent: Name,
    pub payload: Option<Arc<Value>>,
    pub usage: Usage,
    pub has_draft: bool,
    /// Nothing can follow what its model is writing.
    pub writes_answer: bool,
}

pub(super) struct Branch {
    pub run: Arc<RunState>,
    pub bounds: Arc<Bounds>,
    pub cancel: CancellationToken,
    /// The parent of whatever span comes next.
    pub span: Span,
    pub keys: Key,
    pub entries: Vec<Entry>,
    /// What the node in control was shown instead of the entries, and how many entries there were then.
    pub narrowed: Option<(Vec<Entry>, usize)>,
    pub input: Arc<str>,
    pub outputs: Arc<Outputs>,
    pub depth: u32,
    pub iteration: u32,
    /// It may only follow the record, and stops at the first effect that is not there.
    pub is_dry: bool,
    /// This branch's answer will be the run's, unchanged.
    pub is_last: bool,
    /// The calls that must still be made after this branch has answered.
    pub calls_owed: u64,
    pub loop_exit: Option<LoopExit>,
    pub exits_loop: bool,
    /// The last node that a chosen handoff reached.
    pub reached: Option<NodeId>,
    pub visit: Visit,
    pub progress: Progress,
    pub log: Log,
}

/// Where a branch on a task of its own begins.
pub(super) enum Start {
    At(NodeId),
    Along(Box<Choice>),
}

/// What a branch hands back.
pub(super) struct Finished {
    pub result: Result<Option<Output>, Stop>,
    pub exits_loop: bool,
    outputs: Outputs,
    /// Its own artefacts and those that it was given, which pass on to the steps that wait for it.
    files_known: Vec<Media>,
    log: Log,
}

impl Branch {
    /// A context for the next effect.
    pub(super) fn context(&mut self) -> Context {
        Context {
            run: self.run.facts.clone(),
            agent: self.visit.agent.clone(),
            key: self.keys.take(),
            input: self.input.clone(),
            payload: self.visit.payload.clone(),
            outputs: self.outputs.clone(),
            iteration: self.iteration,
            depth: self.depth,
        }
    }

    pub(super) fn emit(&self, event: impl FnOnce() -> Event) {
        if let Some(events) = &self.run.events
            && self
                .journal()
                .is_none_or(|journal| journal.stage() != Stage::Checking)
        {
            // Nobody is listening any more only while the run is being dropped.
            let _ = events.send(event());
        }
    }

    pub(super) fn begin_visit(&mut self, id: NodeId, agent: &Name, payload: Option<Arc<Value>>) {
        let number = self.run.visits.fetch_add(1, Ordering::Relaxed) + 1;
        self.visit = Visit {
            number,
            agent: agent.clone(),
            payload,
            ..Visit::default()
        };
        self.log.path.push(agent.clone());
        self.progress.visited(id);
    }

    pub(super) fn emit_text(&self, text: &str) {
        let Visit {
            number: visit,
            agent,
            writes_answer: is_answer,
            ..
        } = &self.visit;
        self.emit(|| Event::Text {
            visit: *visit,
            agent: agent.clone(),
            text: text.into(),
            is_answer: *is_answer,
        });
    }

    pub(super) fn draft(&mut self, text: &str) {
        self.emit_text(text);
        self.visit.has_draft = true;
    }

    pub(super) fn end_draft(&mut self, outcome: DraftOutcome) {
        if std::mem::take(&mut self.visit.has_draft) {
            self.emit(|| Event::DraftEnded {
                visit: self.visit.number,
                agent: self.visit.agent.clone(),
                outcome,
            });
        }
    }

    pub(super) fn keep_output(&mut self, name: Name, output: Output) {
        Arc::make_mut(&mut self.outputs).own.insert(name, output);
    }

    pub(super) fn keep_files(&mut self, files: Vec<(Name, Option<Media>)>) {
        if !files.is_empty() {
            Arc::make_mut(&mut self.outputs).files.extend(files);
        }
    }

    /// Puts a node's own limits in force, and gives back those that held before, and since when.
    pub(super) fn tighten(
        &mut self,
        id: NodeId,
    ) -> Result<Option<(Arc<Bounds>, Instant, Key)>, Stop> {
        let node = self.run.plan.graph().node(id);
        let Some(own) = node
            .data
            .limits
            .as_deref()
            .filter(|_| !self.bounds.agents.contains(&node.name))
        else {
            return Ok(None);
        };
        let (scope, outer, now) = (
            Scope::Agent(node.name.clone()),
            &self.bounds,
            Instant::now(),
        );
        let new_books = || {
            (
                Account::new(
                    scope.clone(),
                    Caps {
                        time: None,
                        ..own.caps
                    },
                ),
                Duration::ZERO,
            )
        };
        let (account, time_used) = self
            .run
            .agents
            .lock()
            .entry(id)
            .or_insert_with(new_books)
            .clone();
        let pools: Vec<_> = own
            .pools
            .iter()
            .map(|pool| pool.account(self.run.facts.owner.as_ref()))
            .collect::<Result<_, _>>()?;
        let deadline = own
            .caps
            .time
            .and_then(|cap| Deadline::after(now, cap, time_used, scope.clone()));
        let bounds = Bounds {
            limits: outer.limits.tightened(own),
            budgets: outer.budgets.and(pools.into_iter().chain([account])),
            depth_cap: own
                .depth
                .filter(|&depth| depth < outer.depth_cap.0)
                .map_or_else(|| outer.depth_cap.clone(), |depth| (depth, scope)),
            deadline: outer
                .deadline
                .clone()
                .into_iter()
                .chain(deadline)
                .min_by_key(|deadline| deadline.at),
            agents: outer
                .agents
                .iter()
                .cloned()
                .chain([node.name.clone()])
                .collect(),
        };
        Ok(Some((
            std::mem::replace(&mut self.bounds, Arc::new(bounds)),
            now,
            self.keys.clone(),
        )))
    }

    pub(super) fn loosen(&mut self, id: NodeId, outer: Option<(Arc<Bounds>, Instant, Key)>) {
        if let Some((bounds, since, first)) = outer {
            let recorded = self
                .journal()
                .filter(|_| self.is_recharging())
                .map(|journal| journal.time_between(&first, &self.keys));
            self.bounds = bounds;
            self.run
                .agents
                .lock()
                .entry(id)
                .and_modify(|(_, time_used)| {
                    *time_used += recorded.unwrap_or_else(|| since.elapsed())
                });
        }
    }

    /// A branch under this one, with a transcript of its own, at the same depth and under the same limits.
    pub(super) fn fork(&self, keys: Key, entries: Vec<Entry>) -> Self {
        Self {
            run: self.run.clone(),
            bounds: self.bounds.clone(),
            cancel: self.cancel.clone(),
            span: self.span.clone(),
            keys,
            entries,
            narrowed: None,
            input: self.input.clone(),
            outputs: Outputs::over(self.outputs.clone()),
            depth: self.depth,
            iteration: self.iteration,
            is_dry: self.is_dry,
            is_last: false,
            calls_owed: self.calls_owed,
            loop_exit: self.loop_exit.clone(),
            exits_loop: false,
            reached: None,
            visit: Visit {
                agent: self.visit.agent.clone(),
                number: self.visit.number,
                ..Visit::default()
            },
            progress: Progress::default(),
            log: Log::default(),
        }
    }

    /// Lets a new branch read what these have made too, without making it its own.
    pub(super) fn know<'a>(&mut self, others: impl Iterator<Item = &'a Finished>) {
        let mut known = Outputs {
            outer: self.outputs.outer.clone(),
            ..Outputs::default()
        };
        for other in others {
            known.files.extend(
                other
                    .files_known
                    .iter()
                    .map(|file| (file.name().into(), Some(file.clone()))),
            );
            known.absorb(&other.outputs);
        }
        self.outputs = Outputs::over(Arc::new(known));
    }

    /// Runs the branch on a task of its own, so that nesting costs no stack. Dropping the future ends the task.
    pub(super) fn spawn(mut self, start: Start) -> BoxFuture<'static, Finished> {
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let child = if let Start::At(node) = start {
                Some(node)
            } else {
                None
            };
            let arrival = match start {
                Start::At(node) => Ok(Arrival {
                    node,
                    shown: None,
                    answer: None,
                    payload: self.visit.payload.clone(),
                }),
                Start::Along(choice) => self.take(choice).await,
            };
            let result = match arrival {
                Ok(arrival) => self.walk(arrival).await,
                Err(stop) => Err(stop),
            };
            // Whoever a child handed off to has supplied that child's output.
            if let (Some(child), Ok(Some(output))) = (child, &result) {
                self.keep_output(
                    self.run.plan.graph().node(child).name.clone(),
                    output.clone(),
                );
            }
            let files_known = self.outputs.artefacts();
            let outputs = Outputs {
                outer: None,
                ..Arc::unwrap_or_clone(self.outputs)
            };
            Finished {
                result,
                exits_loop: self.exits_loop,
                outputs,
                files_known,
                log: self.log,
            }
        }));
        task.map(
            |joined| match joined.map_err(|failure| failure.try_into_panic()) {
                Ok(finished) => finished,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Err(Err(_shutting_down)) => Finished {
                    result: Err(cancelled()),
                    exits_loop: false,
                    outputs: Outputs::default(),
                    files_known: Vec::new(),
                    log: Log::default(),
                },
            },
        )
        .boxed()
    }

    /// Takes over a finished branch's work, and gives its result.
    pub(super) fn join(&mut self, finished: Finished) -> Result<Option<Output>, Stop> {
        Arc::make_mut(&mut self.outputs).absorb(&finished.outputs);
        self.log.absorb(finished.log);
        finished.result
    }
}

impl Finished {
    /// Files the branch's output under a second name.
    pub(super) fn label(&mut self, label: Option<&Name>) {
        if let (Some(label), Ok(Some(output))) = (label, &self.result) {
            self.outputs.own.insert(label.clone(), output.clone());
        }
    }
}

impl Deadline {
    /// Nothing if it is too far off for the clock.
    pub(super) fn after(now: Instant, cap: Duration, used: Duration, scope: Scope) -> Option<Self> {
        let left =
            Some(cap.saturating_sub(used)).filter(|left| left.as_secs() < u64::from(u32::MAX))?;
        Some(Self {
            at: now.checked_add(left)?,
            cap,
            scope,
        })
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
        Stop::new(StopKind::Time, message).of(self.scope.clone())
    }
}

/// The stop of a run that was cancelled.
pub fn cancelled() -> Stop {
    Stop::new(StopKind::Cancelled, "the run was cancelled")
}

pub(super) fn panic_words(panic: &(dyn std::any::Any + Send)) -> &str {
    panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}

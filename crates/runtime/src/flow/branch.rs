//! One line of control in a run, and how it starts others and takes over their work.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use handoff_graph::NodeId;
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use super::edges::Choice;
use super::position::Position;
use super::walk::Arrival;
use crate::base::Name;
use crate::base::content::Media;
use crate::base::stop::{Stop, cancelled};
use crate::conversation::Conversation;
use crate::conversation::outputs::{Output, Outputs};
use crate::conversation::state::{Revision, State};
use crate::conversation::transcript::Entry;
use crate::effects::{BranchKey, Effects, Evaluator};
use crate::plan::Plan;
use crate::report::Tally;

/// A run has one at first. Each delegate and each child of a composite gets its own.
pub(crate) struct Branch<'p> {
    pub plan: &'p Plan,
    /// How it reaches the world.
    pub effects: Effects,
    /// What has been said and made.
    pub conversation: Conversation,
    /// Where it stands.
    pub position: Position,
    /// What it has done, for the report.
    pub tally: Tally,
    /// The state that it began with.
    pub(super) first_state: State,
}

/// Where a branch on a task of its own begins.
pub(super) enum Start {
    /// A composite's child.
    At(NodeId),
    /// A delegate.
    Along(Box<Choice>),
}

/// What a branch hands back.
pub(super) struct Finished {
    pub result: Result<Option<Output>, Stop>,
    pub exits_loop: bool,
    pub outputs: Outputs,
    pub revision: Revision,
    /// Its own artefacts and those that it was given, which pass on to the steps that wait for it.
    files_known: Vec<Media>,
    pub tally: Tally,
}

impl<'p> Branch<'p> {
    /// A run's first branch. `depth` is what calling services have used.
    pub(crate) fn first(
        plan: &'p Plan,
        effects: Effects,
        conversation: Conversation,
        depth: u32,
    ) -> Self {
        Self {
            plan,
            effects,
            first_state: conversation.state.clone(),
            conversation,
            position: Position::first(depth),
            tally: Tally::default(),
        }
    }

    /// A copy of a first branch that has not begun, for a silent pass over the record.
    pub(crate) fn for_checking(&self) -> Self {
        let conversation = self.conversation.fork(self.conversation.entries.clone());
        let effects = self.effects.for_checking();
        Self::first(self.plan, effects, conversation, self.position.depth)
    }

    /// The name of the node that has control.
    pub(super) fn agent(&self) -> &Name {
        self.effects.agent()
    }

    /// Works out one condition, template or guard, as seen from here.
    pub(super) fn evaluator(&mut self) -> Evaluator<'_> {
        Evaluator {
            effects: &mut self.effects,
            conversation: &mut self.conversation,
            tally: &mut self.tally,
            depth: self.position.depth,
            iteration: self.position.iteration,
        }
    }

    /// The calls that cannot be avoided once this node has answered.
    pub(super) fn calls_owed_after(&self, id: NodeId) -> u64 {
        let along_fixed_edge = self.plan.forced_calls_after(id);
        along_fixed_edge.saturating_add(self.position.calls_owed)
    }

    /// A branch under this one, with these entries for its transcript.
    pub(super) fn fork(&self, key: BranchKey, entries: Vec<Entry>) -> Self {
        Self {
            plan: self.plan,
            effects: self.effects.fork(key),
            conversation: self.conversation.fork(entries),
            position: self.position.fork(),
            tally: Tally::default(),
            first_state: self.conversation.state.clone(),
        }
    }

    /// Has a new branch begin with this state.
    pub(super) fn begin_with(&mut self, state: State) {
        self.conversation.state = state.clone();
        self.first_state = state;
    }

    /// Takes over the changes that another branch has made to the state.
    pub(super) fn merge_state(&mut self, revision: &Revision) -> Result<(), Stop> {
        self.plan
            .topology
            .state()
            .merge_into(&mut self.conversation.state, revision)
    }

    /// Lets a new branch read what these others have made, without making it its own.
    pub(super) fn know<'a>(&mut self, others: impl Iterator<Item = &'a Finished>) {
        let mut known = Outputs {
            outer: self.conversation.outputs.outer.clone(),
            ..Outputs::default()
        };
        for other in others {
            for file in &other.files_known {
                known.files.insert(file.name().into(), Some(file.clone()));
            }
            known.absorb(&other.outputs);
        }
        self.conversation.outputs = Outputs::over(Arc::new(known));
    }

    /// Runs the branch on a task of its own, so that nesting costs no stack. Dropping the future ends the task.
    pub(super) fn spawn(self, start: Start) -> BoxFuture<'static, Finished> {
        // A task can borrow nothing, so the branch is put together again around a plan that the task owns.
        let Self {
            effects,
            conversation,
            position,
            tally,
            first_state,
            ..
        } = self;
        let task = tokio::spawn(async move {
            let plan = effects.plan().clone();
            let mut branch = Branch {
                plan: &plan,
                effects,
                conversation,
                position,
                tally,
                first_state,
            };
            let result = branch.run_from(start).await;
            branch.finish(result)
        });
        AbortOnDropHandle::new(task)
            .map(|joined| joined.unwrap_or_else(Finished::lost))
            .boxed()
    }

    async fn run_from(&mut self, start: Start) -> Result<Option<Output>, Stop> {
        match start {
            Start::Along(choice) => self.run_delegate(choice).await,
            Start::At(child) => {
                let arrival = Arrival {
                    payload: self.conversation.payload.clone(),
                    ..Arrival::at(child)
                };
                let output = self.walk(arrival).await?;

                // Whoever the child handed off to has supplied the child's output.
                if let Some(output) = &output {
                    let name = self.plan.graph().node(child).name.clone();
                    self.conversation.keep_output(name, output.clone());
                }
                Ok(output)
            }
        }
    }

    /// Takes a new branch along a delegate's edge, to its answer.
    pub(super) async fn run_delegate(
        &mut self,
        choice: Box<Choice>,
    ) -> Result<Option<Output>, Stop> {
        let arrival = self.hand_off(choice).await?;
        let name = self.plan.graph().node(arrival.node).name.clone();
        let output = self.walk(arrival).await?;
        if let Some(output) = &output {
            self.conversation.keep_delegated(name, output.clone());
        }
        Ok(output)
    }

    pub(super) fn finish(self, result: Result<Option<Output>, Stop>) -> Finished {
        Finished {
            result,
            exits_loop: self.position.exits_loop,
            files_known: self.conversation.outputs.artefacts(),
            outputs: Outputs {
                outer: None,
                ..Arc::unwrap_or_clone(self.conversation.outputs)
            },
            revision: Revision {
                before: self.first_state,
                after: self.conversation.state,
            },
            tally: self.tally,
        }
    }

    /// Takes over a finished branch's work, and gives its result.
    pub(super) fn join(&mut self, finished: Finished) -> Result<Option<Output>, Stop> {
        self.conversation.absorb(&finished.outputs);
        self.tally.absorb(finished.tally);
        let merged = self.merge_state(&finished.revision);
        finished.result.and_then(|output| merged.map(|()| output))
    }
}

impl Finished {
    /// For a task that never finished. Its panic goes on here; otherwise tokio is shutting down.
    pub(super) fn lost(failure: JoinError) -> Self {
        if let Ok(panic) = failure.try_into_panic() {
            std::panic::resume_unwind(panic);
        }
        Self {
            result: Err(cancelled()),
            exits_loop: false,
            outputs: Outputs::default(),
            revision: Revision::default(),
            files_known: Vec::new(),
            tally: Tally::default(),
        }
    }

    /// Files the branch's output under a second name.
    pub(super) fn label(&mut self, label: Option<&Name>) {
        if let (Some(label), Ok(Some(output))) = (label, &self.result) {
            self.outputs.own.insert(label.clone(), output.clone());
        }
    }
}

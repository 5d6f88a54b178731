//! Panels, orchestrators and maps: children at once, each as soon as those that it waits for are done.

mod child;
mod failures;
mod map;
mod output;
mod schedule;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use handoff_graph::NodeId;

use self::child::{Prepared, prepare};
pub(super) use self::map::run_map;
use self::schedule::{Schedule, after_their_needs};
use super::Branch;
use super::branch::{Finished, Start};
use crate::base::digest::digest;
use crate::base::stop::Stop;
use crate::conversation::Item;
use crate::conversation::outputs::Output;
use crate::conversation::state::{Revision, State};
use crate::conversation::transcript::Entry;
use crate::effects::Siblings;
use crate::team::template::Computed;
use crate::team::topology::{Fan, FanShape, GraphEdge, Member, members};

/// Runs the children of a panel or an orchestrator, each of which sees what the parallel was `given`.
pub(super) async fn run_parallel(
    branch: &mut Branch<'_>,
    id: NodeId,
    fan: Fan,
    given: &[Entry],
) -> Result<Option<Output>, Stop> {
    let mut children: Vec<_> = members(branch.plan.graph(), id).collect();
    if branch.effects.facts().is_of_first_release {
        for (_, member) in &mut children {
            *member = member.in_first_release.as_deref().unwrap_or(member);
        }
    }
    let outputs = FanOut::new(branch, id, fan, given, children.clone())
        .run()
        .await?;
    if fan.shape == FanShape::Orchestrator {
        output::of_orchestrator(branch, id, &children, outputs)
    } else {
        Ok(Some(output::of_panel(branch, &children, outputs)))
    }
}

/// A child, and how it stands in its composite.
type Child<'p> = (&'p GraphEdge, &'p Member);

/// One visit to a parallel or a map. Children are known by their position in `children`.
struct FanOut<'a, 'p> {
    branch: &'a mut Branch<'p>,
    id: NodeId,
    fan: Fan,
    given: &'a [Entry],
    children: Vec<Child<'p>>,
    /// In a map, that of each child.
    items: Vec<Arc<Item>>,
    siblings: Siblings,
    schedule: Schedule,
    /// Each ends with the failure that an earlier drive carried on past, if there is one.
    running: FuturesUnordered<BoxFuture<'static, (usize, Finished, Option<Stop>)>>,
    finished: Vec<Option<Finished>>,
    /// The children that await a person. Their siblings go on, but for those that need them.
    waiting: BTreeMap<usize, Stop>,
    /// The first stop that the parallel cannot carry on past.
    fatal: Option<Stop>,
    /// The children that have failed, and those that were skipped for that.
    lost: HashSet<usize>,
    /// The failures of steps that others wait for, which a resume would still try again.
    unrecorded_failures: Vec<(usize, Stop)>,
    has_changed_state: bool,
}

impl<'a, 'p> FanOut<'a, 'p> {
    fn new(
        branch: &'a mut Branch<'p>,
        id: NodeId,
        fan: Fan,
        given: &'a [Entry],
        children: Vec<Child<'p>>,
    ) -> Self {
        Self {
            siblings: Siblings::begin(&mut branch.effects),
            schedule: Schedule::of(&children),
            finished: children.iter().map(|_| None).collect(),
            running: FuturesUnordered::new(),
            waiting: BTreeMap::new(),
            fatal: None,
            lost: HashSet::new(),
            unrecorded_failures: Vec::new(),
            has_changed_state: false,
            items: Vec::new(),
            branch,
            id,
            fan,
            given,
            children,
        }
    }

    /// Each child's output, if it has one.
    async fn run(mut self) -> Result<Vec<Option<Output>>, Stop> {
        self.run_children().await;
        self.join_children()
    }

    async fn run_children(&mut self) {
        let concurrency = self.fan.concurrency.unwrap_or(usize::MAX);
        loop {
            while self.running.len() < concurrency
                && let Some(position) = self.schedule.ready.pop_first()
            {
                self.start(position).await;
            }

            if self
                .fatal
                .as_ref()
                .is_some_and(|stop| !self.lets_running_end(stop))
            {
                self.siblings.cancel();
            }

            match self.running.next().await {
                Some((position, finished, on_record)) => {
                    self.note_end(position, finished, on_record)
                }
                None => return,
            }
        }
    }

    async fn start(&mut self, position: usize) {
        // What an earlier drive paid for is in the report however this one ends.
        if self.fatal.is_some() && !self.siblings.was_entered(&self.branch.effects, position) {
            return;
        }
        if self.would_act_on_nothing(position) {
            self.lost.insert(position);
            return self.skip(position);
        }
        let (edge, member) = self.children[position];
        let input_calls_skill = member
            .input
            .as_ref()
            .is_some_and(|input| input.reads("skill"));
        if input_calls_skill || member.when.as_ref().is_some_and(Computed::may_record) {
            self.record_failures_before(member);
        }
        let mut child = self.fork_child(position);
        let on_record = self
            .siblings
            .add(&self.branch.effects, position, &mut child.effects);

        let prepared = match self.state_after(member.needs.iter().copied()) {
            Ok(state) => {
                child.begin_with(state);
                prepare(&mut child, member, self.items.get(position)).await
            }
            Err(stop) => Err(stop),
        };
        if !matches!(prepared, Ok(Prepared::IsSkipped)) {
            self.record_failures_before(member);
        }
        let name = &self.branch.plan.graph().node(edge.to).name;
        let prepared = prepared.and_then(|prepared| {
            if matches!(prepared, Prepared::Runs) {
                self.siblings
                    .check_may_start(&self.branch.effects, position, name)?;
            }
            Ok(prepared)
        });
        // Even where it does not run, the skills of its templates may have cost money, and changed the state.
        match prepared {
            Ok(Prepared::Runs) => {
                let running = child.spawn(Start::At(edge.to));
                self.running.push(
                    running
                        .map(move |finished| (position, finished, on_record))
                        .boxed(),
                );
            }
            Ok(Prepared::IsSkipped) => {
                self.keep(position, child.finish(Ok(None)));
                self.skip(position);
            }
            Err(stop) => self.note_end(position, child.finish(Err(stop)), on_record),
        }
    }

    fn keep(&mut self, position: usize, finished: Finished) {
        self.has_changed_state |= !finished.revision.is_unchanged();
        self.finished[position] = Some(finished);
    }

    /// The parallel's state with the changes of these children, and of those that they waited for.
    fn state_after(
        &self,
        positions: impl DoubleEndedIterator<Item = usize>,
    ) -> Result<State, Stop> {
        let mut state = self.branch.conversation.state.clone();
        let mut positions = positions.peekable();
        if !self.has_changed_state || positions.peek().is_none() {
            return Ok(state);
        }
        let rules = self.branch.plan.topology.state();
        for position in after_their_needs(&self.children, positions) {
            if let Some(finished) = &self.finished[position] {
                rules.merge_into(&mut state, &finished.revision)?;
            }
        }
        Ok(state)
    }

    /// A child's branch, which knows the outputs of the siblings that it waited for and of no other.
    fn fork_child(&self, position: usize) -> Branch<'p> {
        let key = self.siblings.key_of(position);
        let mut child = self.branch.fork(key, self.given.to_vec());
        child.position.calls_owed = self.branch.calls_owed_after(self.id);

        child.effects.set_task(|| match self.items.get(position) {
            Some(item) => Some(digest(&[&item.value.to_string()])),
            None => self.children[position].1.label.as_deref().map(Into::into),
        });

        let needs = &self.children[position].1.needs;
        if !needs.is_empty() {
            child.know(
                needs
                    .iter()
                    .filter_map(|&needed| self.finished[needed].as_ref()),
            );
        }
        child
    }

    fn skip(&mut self, position: usize) {
        // What it gave in an earlier pass of a loop no longer stands.
        let conversation = &mut self.branch.conversation;
        if let Some(label) = &self.children[position].1.label
            && conversation.outputs.get(label).is_some()
        {
            conversation.keep_output(label.clone(), Output::text(label.clone(), ""));
        }
        self.schedule.done(position);
    }

    fn note_end(&mut self, position: usize, mut finished: Finished, on_record: Option<Stop>) {
        match (on_record, &mut finished.result) {
            (Some(failure), result) => *result = Err(failure),
            (None, Err(stop)) => self.name_item(position, stop),
            (None, Ok(_)) => {}
        }

        finished.label(self.children[position].1.label.as_ref());
        match &finished.result {
            Ok(_) => self.schedule.done(position),
            Err(stop) => self.note_stop(position, stop),
        }
        self.keep(position, finished);
    }

    /// Takes over the children's work in declared order, and gives each one's output, if the parallel has one.
    fn join_children(&mut self) -> Result<Vec<Option<Output>>, Stop> {
        match self.state_after(0..self.children.len()) {
            Ok(state) => self.branch.conversation.state = state,
            Err(stop) => _ = self.fatal.get_or_insert(stop),
        }

        let mut outputs = Vec::new();
        let mut failures = Vec::new();
        for (position, finished) in std::mem::take(&mut self.finished).into_iter().enumerate() {
            let mut output = None;
            if let Some(mut finished) = finished {
                finished.revision = Revision::default();
                self.branch.position.exits_loop |= finished.exits_loop;
                match self.branch.join(finished) {
                    Ok(given) => output = given,
                    Err(failure) => failures.push((position, failure)),
                }
            }
            outputs.push(output);
        }

        self.settle(failures, &outputs)?;
        Ok(outputs)
    }
}

//! Panels and orchestrators: children at once, each as soon as those that it waits for are done.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use handoff_graph::NodeId;
use serde_json::{Map, Value};

use super::Branch;
use super::branch::{Finished, Start};
use super::schedule::{Schedule, after_their_needs};
use crate::base::content::Part;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::conversation::state::{Revision, State};
use crate::conversation::transcript::{Body, Entry};
use crate::effects::Siblings;
use crate::team::topology::{Fan, GraphEdge, Member, OnError, members};

/// Runs the children of a parallel, each of which sees what the parallel was `given`.
pub(super) async fn fan_out(
    branch: &mut Branch<'_>,
    id: NodeId,
    fan: Fan,
    given: &[Entry],
) -> Result<Option<Output>, Stop> {
    let children: Vec<_> = members(branch.plan.graph(), id).collect();
    let mut fan_out = FanOut {
        siblings: Siblings::begin(&mut branch.effects),
        schedule: Schedule::of(&children),
        finished: children.iter().map(|_| None).collect(),
        running: FuturesUnordered::new(),
        waiting: BTreeMap::new(),
        fatal: None,
        has_changed_state: false,
        branch,
        id,
        fan,
        given,
        children,
    };

    fan_out.run_children().await;
    let outputs = fan_out.join_children()?;
    if fan.is_orchestrator {
        fan_out.last_step_of(outputs)
    } else {
        Ok(Some(fan_out.map_of(outputs)))
    }
}

/// One visit to a parallel. Children are known by their position in `children`.
struct FanOut<'a, 'p> {
    branch: &'a mut Branch<'p>,
    id: NodeId,
    fan: Fan,
    given: &'a [Entry],
    children: Vec<(&'p GraphEdge, &'p Member)>,
    siblings: Siblings,
    schedule: Schedule,
    running: FuturesUnordered<BoxFuture<'static, (usize, Finished)>>,
    finished: Vec<Option<Finished>>,
    /// The children that await a person. Their siblings go on, but for those that need them.
    waiting: BTreeMap<usize, Stop>,
    /// The first stop that the parallel cannot carry on past.
    fatal: Option<Stop>,
    has_changed_state: bool,
}

impl<'p> FanOut<'_, 'p> {
    async fn run_children(&mut self) {
        let concurrency = self.fan.concurrency.unwrap_or(usize::MAX);
        loop {
            while self.running.len() < concurrency
                && let Some(position) = self.schedule.ready.pop_first()
            {
                self.start(position).await;
            }

            // Where a budget has run out that the others will meet too, the calls that are paid for may finish.
            if let Some(stop) = &self.fatal
                && !(is_budget(stop) && self.ends_everything(stop))
            {
                self.siblings.cancel();
            }

            match self.running.next().await {
                Some((position, finished)) => self.note_end(position, finished),
                None => return,
            }
        }
    }

    async fn start(&mut self, position: usize) {
        // What an earlier drive paid for is in the report however this one ends.
        if self.fatal.is_some() && !self.siblings.was_entered(&self.branch.effects, position) {
            return;
        }
        let mut child = self.fork_child(position);
        let prepared = match self.state_after(self.children[position].1.needs.iter().copied()) {
            Ok(state) => {
                child.begin_with(state);
                prepare(&mut child, self.children[position].1).await
            }
            Err(stop) => Err(stop),
        };
        if let Ok(Prepared::Runs) = prepared {
            return self.spawn(position, child);
        }

        // The skills of its templates may have cost money, and changed the state.
        self.keep(position, child.finish(Ok(None)));
        match prepared {
            Ok(_) => self.skip(position),
            Err(stop) if stop.waits() => _ = self.waiting.insert(position, stop),
            Err(stop) => _ = self.fatal.get_or_insert(stop),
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
        if !self.has_changed_state {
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

    fn spawn(&mut self, position: usize, mut child: Branch<'_>) {
        let parent = &self.branch.effects;
        let recorded_failure = self.siblings.add(parent, position, &mut child.effects);

        let (edge, _) = self.children[position];
        let running = child.spawn(Start::At(edge.to)).map(move |mut finished| {
            if let Some(failure) = recorded_failure {
                finished.result = Err(failure);
            }
            (position, finished)
        });
        self.running.push(running.boxed());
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

    fn note_end(&mut self, position: usize, mut finished: Finished) {
        finished.label(self.children[position].1.label.as_ref());
        match &finished.result {
            Err(stop) if stop.waits() => {
                self.waiting.insert(position, stop.clone());
            }
            Err(stop) if self.fan.on_error == OnError::Fail || self.ends_everything(stop) => {
                self.fatal.get_or_insert_with(|| stop.clone());
            }
            Ok(_) | Err(_) => self.schedule.done(position),
        }
        self.keep(position, finished);
    }

    /// Whether a child's stop is one that its siblings would meet too.
    fn ends_everything(&self, stop: &Stop) -> bool {
        match stop.kind() {
            StopKind::Cancelled | StopKind::Store | StopKind::Diverged => true,
            kind if is_budget(stop) || kind == StopKind::Time => {
                self.branch.effects.is_under(stop.scope())
            }
            _ => false,
        }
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

        let mut stop = self.fatal.take();
        for waiting in std::mem::take(&mut self.waiting).into_values() {
            Stop::join(&mut stop, waiting);
        }
        if let Some(stop) = stop {
            return Err(stop);
        }
        if let Some((_, first)) = failures.first()
            && failures.len() == outputs.len()
        {
            return Err(first.clone());
        }

        for (position, failure) in failures {
            self.siblings
                .abandon(&self.branch.effects, position, &failure);
            self.branch.tally.degrade(failure.kind());
            self.branch.tally.errors.push(failure);
        }
        Ok(outputs)
    }

    /// An orchestrator's output: that of its last step which ran and which no other that ran has built on.
    fn last_step_of(&self, mut outputs: Vec<Option<Output>>) -> Result<Option<Output>, Stop> {
        let has_run = |position: &usize| outputs[*position].is_some();
        let is_final = |position: &usize| !self.schedule.needed_by[*position].iter().any(has_run);
        if let Some(last) = (0..outputs.len()).filter(has_run).rfind(is_final) {
            return Ok(outputs.swap_remove(last));
        }

        let node = self.branch.plan.graph().node(self.id);
        if node.data.output.is_some() {
            return Ok(Some(Output::text(node.name.clone(), "")));
        }
        if self.branch.position.exits_loop {
            return Ok(None);
        }
        let message = format!(
            "every step of `{}` was skipped, so it has no output; give it an `output` template, or a step without `when`",
            node.name
        );
        Err(Stop::new(StopKind::NoProgress, message))
    }

    /// A panel's output: a JSON object with each child's, under its name.
    fn map_of(&self, outputs: Vec<Option<Output>>) -> Output {
        let graph = self.branch.plan.graph();
        let mut map = Map::new();
        for ((edge, _), output) in self.children.iter().zip(outputs) {
            let value = match output {
                Some(Output {
                    data: Some(data), ..
                }) => Arc::unwrap_or_clone(data),
                Some(Output { text, .. }) => Value::from(&*text),
                None => Value::Null,
            };
            map.insert(graph.node(edge.to).name.to_string(), value);
        }

        let map = Value::Object(map);
        Output {
            agent: self.branch.agent().clone(),
            text: format!("{map:#}").into(),
            data: Some(Arc::new(map)),
        }
    }
}

enum Prepared {
    Runs,
    IsSkipped,
}

/// Works out a step's `when`, and makes its `input` the request on its branch.
async fn prepare(child: &mut Branch<'_>, member: &Member) -> Result<Prepared, Stop> {
    if let Some(when) = &member.when
        && !child.evaluator().holds(when, "when").await?
    {
        return Ok(Prepared::IsSkipped);
    }
    let Some(template) = &member.input else {
        return Ok(Prepared::Runs);
    };

    let input: Arc<str> = child.evaluator().render(template, "input").await?.into();
    let mut parts = attachments_in(&child.conversation.entries);
    if input.trim().is_empty() && parts.is_empty() {
        let message = format!(
            "the `input` of step `{}` in `{}` came out empty; skip the step with `when`, or add a default",
            member.label.as_deref().unwrap_or_default(),
            child.agent()
        );
        return Err(Stop::new(StopKind::Topology, message));
    }

    parts.insert(0, Part::Text(input.clone()));
    child.conversation.entries = vec![Entry::new(Body::User { parts })];
    child.conversation.input = input;
    Ok(Prepared::Runs)
}

/// The images and documents of the latest request.
fn attachments_in(entries: &[Entry]) -> Vec<Part> {
    let request = entries.iter().rfind(|entry| entry.is_user());
    let Some(Body::User { parts }) = request.map(Entry::body) else {
        return Vec::new();
    };
    let attachments = parts.iter().filter(|part| part.as_text().is_none());
    attachments.cloned().collect()
}

fn is_budget(stop: &Stop) -> bool {
    matches!(
        stop.kind(),
        StopKind::Cost | StopKind::Tokens | StopKind::Calls
    )
}

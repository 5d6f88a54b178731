//! Panels and orchestrators: children at once, each as soon as those that it waits for are done.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use handoff_graph::NodeId;
use serde_json::Value;

use super::branch::{Branch, Finished, Start};
use crate::base::content::Part;
use crate::base::key::Key;
use crate::base::stop::{Scope, Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::conversation::transcript::{Body, Entry};
use crate::journal::{Record, RecordKind};
use crate::team::topology::{Fan, Member, OnError, members};

/// Which children may start.
struct Schedule {
    ready: BTreeSet<usize>,
    waiting_for: Vec<usize>,
    needed_by: Vec<Vec<usize>>,
}

impl Schedule {
    fn new<'a>(members: impl ExactSizeIterator<Item = &'a Member>) -> Self {
        let mut schedule = Self {
            ready: BTreeSet::new(),
            waiting_for: Vec::new(),
            needed_by: vec![Vec::new(); members.len()],
        };
        for (position, member) in members.enumerate() {
            schedule.waiting_for.push(member.needs.len());
            member
                .needs
                .iter()
                .for_each(|&needed| schedule.needed_by[needed].push(position));
            schedule
                .ready
                .extend(member.needs.is_empty().then_some(position));
        }
        schedule
    }

    fn done(&mut self, position: usize) {
        for &next in &self.needed_by[position] {
            self.waiting_for[next] -= 1;
            self.ready
                .extend((self.waiting_for[next] == 0).then_some(next));
        }
    }
}

impl Branch {
    pub(super) async fn fan_out(
        &mut self,
        id: NodeId,
        fan: Fan,
        given: &[Entry],
    ) -> Result<Option<Output>, Stop> {
        let plan = self.run.plan.clone();
        let children: Vec<_> = members(plan.graph(), id).collect();
        let (key, cancel) = (self.keys.take(), self.cancel.child_token());
        let mut schedule = Schedule::new(children.iter().map(|(_, member)| *member));
        let mut finished: Vec<Option<Finished>> = children.iter().map(|_| None).collect();
        let (mut running, mut fatal, mut waiting) =
            (FuturesUnordered::new(), None, BTreeMap::new());
        loop {
            while running.len() < fan.concurrency.unwrap_or(usize::MAX)
                && let Some(position) = schedule.ready.pop_first()
            {
                let ((edge, member), keys) = (children[position], key.branch(position, 0));
                // What an earlier drive paid for is in the report however this one ends.
                if fatal.is_some()
                    && !self
                        .journal()
                        .is_some_and(|journal| journal.has_entered(&keys))
                {
                    continue;
                }
                match self.prepare(id, member, keys, given, &finished).await {
                    Ok(Some(mut child)) => {
                        let failure = match self
                            .recall(|| key.branch(position, 0).to_string(), RecordKind::Failure)
                        {
                            Ok(Some(Record::Abandoned(stop))) => Some(stop.clone()),
                            _ => None,
                        };
                        (child.cancel, child.is_dry) =
                            (cancel.clone(), child.is_dry || failure.is_some());
                        running.push(child.spawn(Start::At(edge.to)).map(move |mut finished| {
                            finished.result = failure.map_or(finished.result, Err);
                            (position, finished)
                        }));
                    }
                    Ok(None) => {
                        // What it gave in an earlier pass of a loop no longer stands.
                        if let Some(label) = member
                            .label
                            .as_ref()
                            .filter(|label| self.outputs.get(label).is_some())
                        {
                            self.keep_output(
                                label.clone(),
                                Output {
                                    agent: label.clone(),
                                    text: Arc::default(),
                                    data: None,
                                },
                            );
                        }
                        schedule.done(position);
                    }
                    Err(stop) if stop.waits() => drop(waiting.insert(position, stop)),
                    Err(stop) => drop(fatal.get_or_insert(stop)),
                }
            }
            // Calls that are paid for may finish where a budget has run out that the others will meet too.
            if fatal
                .as_ref()
                .is_some_and(|stop: &Stop| !(is_budget(stop) && self.ends_everything(stop)))
            {
                cancel.cancel();
            }
            let Some((position, mut child)) = running.next().await else {
                break;
            };
            child.label(children[position].1.label.as_ref());
            match &child.result {
                // Its siblings go on, and those that wait for it do not start.
                Err(stop) if stop.waits() => drop(waiting.insert(position, stop.clone())),
                Err(stop) if fan.on_error == OnError::Fail || self.ends_everything(stop) => {
                    fatal.get_or_insert_with(|| stop.clone());
                }
                _ => schedule.done(position),
            }
            finished[position] = Some(child);
        }

        self.exits_loop |= finished.iter().flatten().any(|child| child.exits_loop);
        let results: Vec<_> = finished
            .into_iter()
            .map(|child| child.map_or(Ok(None), |child| self.join(child)))
            .collect();
        let failures = results
            .iter()
            .enumerate()
            .filter_map(|(position, result)| Some((position, result.as_ref().err()?)));
        waiting
            .into_values()
            .for_each(|stop| Stop::join(&mut fatal, stop));
        let all_failed = || {
            failures
                .clone()
                .next()
                .filter(|_| results.iter().all(Result::is_err))
        };
        if let Some(stop) = fatal.or_else(|| all_failed().map(|(_, stop)| stop.clone())) {
            return Err(stop);
        }
        for (position, failure) in failures {
            if let Some(journal) = self.journal().filter(|_| !self.is_dry) {
                let row = key.branch(position, 0).to_string();
                journal.note(
                    row,
                    &self.visit.agent,
                    Duration::ZERO,
                    Record::Abandoned(failure.clone()),
                );
            }
            self.log.degrade(failure.kind());
            self.log.errors.push(failure.clone());
        }
        let outputs: Vec<Option<Output>> = results
            .into_iter()
            .map(|result| result.ok().flatten())
            .collect();
        let (node, agent) = (plan.graph().node(id), self.visit.agent.clone());
        if fan.is_orchestrator {
            let has_run = |position: &usize| outputs[*position].is_some();
            let is_final = |position: &usize| !schedule.needed_by[*position].iter().any(has_run);
            return match (0..outputs.len())
                .filter(has_run)
                .rfind(is_final)
                .and_then(|last| outputs[last].clone())
            {
                None if node.data.output.is_some() => Ok(Some(Output {
                    agent,
                    text: Arc::default(),
                    data: None,
                })),
                None if !self.exits_loop => Err(Stop::new(
                    StopKind::NoProgress,
                    format!(
                        "every step of `{agent}` was skipped, so it has no output; give it an `output` template, or a step without `when`"
                    ),
                )),
                last => Ok(last),
            };
        }
        let as_json = |output: Output| {
            output
                .data
                .map_or_else(|| Value::from(&*output.text), Arc::unwrap_or_clone)
        };
        let names = children
            .iter()
            .map(|(edge, _)| plan.graph().node(edge.to).name.to_string());
        let map = Value::Object(
            names
                .zip(
                    outputs
                        .into_iter()
                        .map(|output| output.map_or(Value::Null, as_json)),
                )
                .collect(),
        );
        Ok(Some(Output {
            agent,
            text: format!("{map:#}").into(),
            data: Some(Arc::new(map)),
        }))
    }

    /// A child's branch, which knows the outputs of the siblings that it waited for and of no other. Nothing if it is skipped.
    async fn prepare(
        &self,
        id: NodeId,
        member: &Member,
        keys: Key,
        given: &[Entry],
        finished: &[Option<Finished>],
    ) -> Result<Option<Branch>, Stop> {
        let mut child = self.fork(keys, given.to_vec());
        child.calls_owed = self.calls_owed_after(id);
        child.visit.payload.clone_from(&self.visit.payload);
        if !member.needs.is_empty() {
            child.know(
                member
                    .needs
                    .iter()
                    .filter_map(|&needed| finished[needed].as_ref()),
            );
        }
        if let Some(when) = &member.when {
            let context = child.context();
            if !child.holds(when, context, "when").await? {
                return Ok(None);
            }
        }
        if let Some(template) = &member.input {
            let context = child.context();
            child.input = child.render(template, context, "input").await?.into();
            let attached = match given.iter().rfind(|entry| entry.is_user()).map(Entry::body) {
                Some(Body::User { parts }) => parts
                    .iter()
                    .filter(|part| part.as_text().is_none())
                    .cloned()
                    .collect(),
                _ => Vec::new(),
            };
            if child.input.trim().is_empty() && attached.is_empty() {
                let (step, graph) = (
                    member.label.as_deref().unwrap_or_default(),
                    &self.visit.agent,
                );
                let fault = format!("the `input` of step `{step}` in `{graph}` came out empty");
                return Err(Stop::new(
                    StopKind::Topology,
                    format!("{fault}; skip the step with `when`, or add a default"),
                ));
            }
            child.entries = vec![Entry::new(Body::User {
                parts: [vec![Part::Text(child.input.clone())], attached].concat(),
            })];
        }
        Ok(Some(child))
    }

    /// Whether a child's stop is one that its siblings would meet too.
    fn ends_everything(&self, stop: &Stop) -> bool {
        let is_ours = match stop.scope() {
            Scope::Agent(name) => self.bounds.agents.contains(name),
            _ => true,
        };
        matches!(
            stop.kind(),
            StopKind::Cancelled | StopKind::Store | StopKind::Diverged
        ) || (is_ours && (is_budget(stop) || stop.kind() == StopKind::Time))
    }
}

fn is_budget(stop: &Stop) -> bool {
    matches!(
        stop.kind(),
        StopKind::Cost | StopKind::Tokens | StopKind::Calls
    )
}

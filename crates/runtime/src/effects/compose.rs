//! Sequences and loops: children one after another, each on a branch of its own.

use handoff_graph::NodeId;

use super::branch::{Branch, LoopExit, Start};
use crate::base::Name;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::conversation::transcript::Entry;
use crate::team::topology::transfer::{EXIT_LOOP, SIGN_OFF};
use crate::team::topology::{LoopRules, Member, OnMax, Sees, fixed, members, offered};

/// A child's output, as later children are shown it.
struct Contribution {
    position: usize,
    output: Output,
    entry: Entry,
}

/// What the children of one composite have produced so far, over all passes.
struct Round<'a> {
    id: NodeId,
    /// What the composite itself was shown. Every child sees it.
    given: &'a [Entry],
    made: Vec<Contribution>,
}

impl Round<'_> {
    /// `pass_start` is where the previous pass's contributions begin.
    fn shown_to(&self, position: usize, member: &Member, pass_start: usize) -> Vec<Entry> {
        let made = self.made.iter();
        let seen: Vec<&Contribution> = match &member.sees {
            Sees::All => made.collect(),
            Sees::Artefacts(read) => made.filter(|made| read.contains(&made.position)).collect(),
            // The first child of a new pass needs both its own last draft and what was said of it.
            Sees::Previous if position == 0 => made.skip(pass_start).collect(),
            Sees::Previous => self.made.last().into_iter().collect(),
        };
        self.given
            .iter()
            .chain(&member.note)
            .chain(seen.into_iter().map(|made| &made.entry))
            .cloned()
            .collect()
    }

    fn last(&self) -> Option<Output> {
        self.made.last().map(|made| made.output.clone())
    }
}

impl Branch {
    pub(super) async fn sequence(
        &mut self,
        id: NodeId,
        given: &[Entry],
    ) -> Result<Option<Output>, Stop> {
        let mut round = Round {
            id,
            given,
            made: Vec::new(),
        };
        self.exits_loop |= self.pass(&mut round, None, 0).await?;
        Ok(round.last())
    }

    pub(super) async fn repeat(
        &mut self,
        id: NodeId,
        passes: &LoopRules,
        given: &[Entry],
    ) -> Result<Option<Output>, Stop> {
        let mut round = Round {
            id,
            given,
            made: Vec::new(),
        };
        let (mut pass_start, mut is_done) = (0, false);
        for pass in 1..=passes.max {
            let start = round.made.len();
            is_done = self
                .pass(&mut round, Some((passes, pass)), pass_start)
                .await?;
            pass_start = start;
            if let Some(until) = passes.until.as_ref().filter(|_| !is_done) {
                let mut context = self.context();
                context.iteration = pass;
                is_done = self
                    .holds(
                        until,
                        context,
                        if passes.is_phase { "done" } else { "until" },
                    )
                    .await?;
            }
            if is_done {
                break;
            }
        }
        if !is_done && (passes.until.is_some() || passes.is_phase) {
            if passes.on_max == OnMax::Stop {
                return Err(out_of_passes(&self.visit.agent, passes));
            }
            self.log.degrade(StopKind::Iterations);
        }
        round
            .made
            .retain(|made| !passes.is_phase || made.position == 1);
        Ok(round.last())
    }

    /// Runs each child once, and says whether one of them asked to leave the loop.
    async fn pass(
        &mut self,
        round: &mut Round<'_>,
        looping: Option<(&LoopRules, u32)>,
        pass_start: usize,
    ) -> Result<bool, Stop> {
        let plan = self.run.plan.clone();
        let (graph, key) = (plan.graph(), self.keys.take());
        let children = members(graph, round.id);
        let count = children.clone().count();
        let mut owed = children
            .clone()
            .fold(self.calls_owed_after(round.id), |owed, (edge, _)| {
                owed.saturating_add(plan.nodes[edge.to.index()].forced_calls)
            });
        let settings = &graph.node(round.id).data;
        let ends_the_run = self.is_last
            && looping.is_none()
            && settings.output.is_none()
            && settings.output_guards.is_empty();
        let ends_the_run = ends_the_run
            && fixed(graph, round.id).is_none()
            && offered(graph, round.id).next().is_none();
        for (position, (edge, member)) in children.enumerate() {
            let mut child = self.fork(
                key.branch(position, looping.map_or(0, |(_, pass)| pass)),
                round.shown_to(position, member, pass_start),
            );
            owed = owed.saturating_sub(plan.nodes[edge.to.index()].forced_calls);
            (child.calls_owed, child.is_last) = (owed, ends_the_run && position + 1 == count);
            child.visit.payload.clone_from(&self.visit.payload);
            let has_output = !round.made.is_empty();
            match looping {
                Some((passes, pass)) => {
                    let may_sign_off = passes.until.is_none() && position == 0 && pass > 1;
                    let tool = if passes.is_phase {
                        may_sign_off.then_some(&*SIGN_OFF)
                    } else {
                        Some(&*EXIT_LOOP)
                    };
                    (child.iteration, child.loop_exit) = (
                        pass,
                        tool.map(|tool| LoopExit {
                            tool: tool.clone(),
                            has_output,
                        }),
                    );
                }
                None => child
                    .loop_exit
                    .iter_mut()
                    .for_each(|exit| exit.has_output |= has_output),
            }
            let mut finished = child.spawn(Start::At(edge.to)).await;
            finished.label(member.label.as_ref());
            let exits = finished.exits_loop;
            if let Some(output) = self.join(finished)? {
                let child = graph.node(edge.to);
                let author: Name = match &member.label {
                    Some(artefact) => format!("artefact: {artefact}").into(),
                    None if child.data.is_agent() => output.agent.clone(),
                    None => child.name.clone(),
                };
                round.made.push(Contribution {
                    position,
                    entry: Entry::said(author, output.text.clone()),
                    output,
                });
            }
            if exits {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The calls that cannot be avoided once this node has answered.
    pub(super) fn calls_owed_after(&self, id: NodeId) -> u64 {
        let plan = &self.run.plan;
        fixed(plan.graph(), id)
            .map_or(0, |(_, edge)| plan.nodes[edge.to.index()].forced_calls)
            .saturating_add(self.calls_owed)
    }
}

fn out_of_passes(name: &str, passes: &LoopRules) -> Stop {
    let message = if passes.is_phase {
        format!(
            "phase `{name}` was not signed off within {} exchanges; raise `max_turns`, or say more clearly when it is done",
            passes.max
        )
    } else {
        format!(
            "loop `{name}` made {} passes and its `until` never held; raise `max_iterations`, or set `on_max: continue`",
            passes.max
        )
    };
    Stop::new(StopKind::Iterations, message).of(crate::Scope::Agent(name.into()))
}

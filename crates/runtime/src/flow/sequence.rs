//! Sequences and loops: children one after another, each on a branch of its own.

use handoff_graph::NodeId;

use super::Branch;
use super::branch::Start;
use super::position::LoopExit;
use crate::base::Name;
use crate::base::stop::{Scope, Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::conversation::transcript::Entry;
use crate::effects::Children;
use crate::model::ToolSpec;
use crate::team::topology::transfer::{EXIT_LOOP, SIGN_OFF};
use crate::team::topology::{LoopRules, Member, Node, OnMax, Sees, fixed, members, offered};

/// The positions of the two children of a chat chain's phase.
const INSTRUCTOR: usize = 0;
const ASSISTANT: usize = 1;

/// One visit to a sequence or a loop.
pub(super) struct Sequence<'a, 'p> {
    branch: &'a mut Branch<'p>,
    id: NodeId,
    /// What the composite itself was shown. Every child sees it.
    given: &'a [Entry],
    /// What its children have made, over all passes.
    made: Vec<Contribution>,
    /// Where in `made` the previous pass begins.
    previous_pass: usize,
}

/// A child's output, and the entry that later children are shown for it.
struct Contribution {
    position: usize,
    output: Output,
    entry: Entry,
}

#[derive(Clone, Copy)]
enum Pass<'r> {
    /// The one pass of a sequence.
    Only,
    /// A pass of a loop, from 1.
    OfLoop(&'r LoopRules, u32),
}

#[derive(PartialEq)]
enum PassEnd {
    AllRan,
    /// A child took the exit of the nearest loop.
    Exited,
}

impl<'a, 'p> Sequence<'a, 'p> {
    pub(super) fn new(branch: &'a mut Branch<'p>, id: NodeId, given: &'a [Entry]) -> Self {
        Self {
            branch,
            id,
            given,
            made: Vec::new(),
            previous_pass: 0,
        }
    }

    /// Runs it as a sequence, and gives the last output.
    pub(super) async fn once(mut self) -> Result<Option<Output>, Stop> {
        if self.run_pass(Pass::Only).await? == PassEnd::Exited {
            self.branch.position.exits_loop = true;
        }
        Ok(self.made.pop().map(|made| made.output))
    }

    /// Runs it as a loop, and gives the last output.
    pub(super) async fn repeat(mut self, rules: &LoopRules) -> Result<Option<Output>, Stop> {
        let mut is_done = false;
        for number in 1..=rules.max {
            let this_pass = self.made.len();
            let end = self.run_pass(Pass::OfLoop(rules, number)).await?;
            self.previous_pass = this_pass;

            if self.branch.effects.has_later_pass() {
                continue;
            }
            is_done = end == PassEnd::Exited || self.until_holds(rules, number).await?;
            if is_done {
                break;
            }
        }

        // A loop with no condition is meant to make all its passes.
        if !is_done && (rules.until.is_some() || rules.is_phase) {
            if rules.on_max == OnMax::Stop {
                return Err(out_of_passes(self.branch.agent(), rules));
            }
            self.branch.tally.degrade(StopKind::Iterations);
        }

        if rules.is_phase {
            self.made.retain(|made| made.position == ASSISTANT);
        }
        Ok(self.made.pop().map(|made| made.output))
    }

    async fn until_holds(&mut self, rules: &LoopRules, pass: u32) -> Result<bool, Stop> {
        let Some(until) = &rules.until else {
            return Ok(false);
        };
        let setting = if rules.is_phase { "done" } else { "until" };
        let mut evaluator = self.branch.evaluator();
        evaluator.iteration = pass;
        evaluator.holds(until, setting).await
    }

    /// Runs each child once.
    async fn run_pass(&mut self, pass: Pass<'_>) -> Result<PassEnd, Stop> {
        let plan = self.branch.plan;
        let children: Vec<_> = members(plan.graph(), self.id).collect();
        let keys = Children::begin(&mut self.branch.effects);

        let forced_calls = |child: NodeId| plan.nodes[child.index()].forced_calls;
        let mut calls_owed = self.branch.calls_owed_after(self.id);
        for (edge, _) in &children {
            calls_owed = calls_owed.saturating_add(forced_calls(edge.to));
        }

        for (position, &(edge, member)) in children.iter().enumerate() {
            calls_owed = calls_owed.saturating_sub(forced_calls(edge.to));
            let mut child = self.fork_child(&keys, pass, position, member);
            child.position.calls_owed = calls_owed;
            child.position.is_last = position + 1 == children.len() && self.ends_the_run(pass);

            let mut finished = child.spawn(Start::At(edge.to)).await;

            finished.label(member.label.as_ref());
            let exits_loop = finished.exits_loop;
            if let Some(output) = self.branch.join(finished)? {
                self.keep(position, member, plan.graph().node(edge.to), output);
            }
            if exits_loop {
                return Ok(PassEnd::Exited);
            }
        }
        Ok(PassEnd::AllRan)
    }

    fn fork_child(
        &self,
        keys: &Children,
        pass: Pass<'_>,
        position: usize,
        member: &Member,
    ) -> Branch<'p> {
        let shown = self.shown_to(position, member);
        let has_output = !self.made.is_empty();
        match pass {
            Pass::Only => {
                let mut child = self.branch.fork(keys.key_of(position, 0), shown);
                if let Some(exit) = &mut child.position.loop_exit {
                    exit.has_output |= has_output;
                }
                child
            }
            Pass::OfLoop(rules, number) => {
                let mut child = self.branch.fork(keys.key_of(position, number), shown);
                let tool = exit_tool(rules, number, position);
                child.position.iteration = number;
                child.position.loop_exit = tool.map(|tool| LoopExit { tool, has_output });
                child
            }
        }
    }

    fn shown_to(&self, position: usize, member: &Member) -> Vec<Entry> {
        let made = self.made.iter();
        let seen: Vec<&Contribution> = match &member.sees {
            Sees::All => made.collect(),
            Sees::Artefacts(read) => made.filter(|made| read.contains(&made.position)).collect(),
            // The first child of a new pass needs both its own last draft and what was said of it.
            Sees::Previous if position == 0 => made.skip(self.previous_pass).collect(),
            Sees::Previous => self.made.last().into_iter().collect(),
        };

        let mut shown = self.given.to_vec();
        shown.extend(member.note.clone());
        shown.extend(seen.into_iter().map(|made| made.entry.clone()));
        shown
    }

    /// Whether the last child's answer will be the run's, unchanged.
    fn ends_the_run(&self, pass: Pass<'_>) -> bool {
        let graph = self.branch.plan.graph();
        let settings = &graph.node(self.id).data;
        matches!(pass, Pass::Only)
            && self.branch.position.is_last
            && settings.output.is_none()
            && settings.output_guards.is_empty()
            && fixed(graph, self.id).is_none()
            && offered(graph, self.id).next().is_none()
    }

    fn keep(&mut self, position: usize, member: &Member, child: &Node, output: Output) {
        let author: Name = match &member.label {
            Some(artefact) => format!("artefact: {artefact}").into(),
            None if child.data.is_agent() => output.agent.clone(),
            None => child.name.clone(),
        };
        self.made.push(Contribution {
            position,
            entry: Entry::said(author, output.text.clone()),
            output,
        });
    }
}

/// The tool with which a child may end the loop. In a phase only the instructor has one, once there is work to sign off.
fn exit_tool(rules: &LoopRules, pass: u32, position: usize) -> Option<ToolSpec> {
    if !rules.is_phase {
        Some(EXIT_LOOP.clone())
    } else if rules.until.is_none() && position == INSTRUCTOR && pass > 1 {
        Some(SIGN_OFF.clone())
    } else {
        None
    }
}

fn out_of_passes(name: &Name, rules: &LoopRules) -> Stop {
    let max = rules.max;
    let message = if rules.is_phase {
        format!(
            "phase `{name}` was not signed off within {max} exchanges; raise `max_turns`, or say more clearly when it is done"
        )
    } else {
        format!(
            "loop `{name}` made {max} passes and its `until` never held; raise `max_iterations`, or set `on_max: continue`"
        )
    };
    Stop::new(StopKind::Iterations, message).of(Scope::Agent(name.clone()))
}

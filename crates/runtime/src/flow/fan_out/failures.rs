//! What the stop of one child does to the others.
//!
//! A resume tries a failed child again, until it is on record that the run has carried on past it. That is written as
//! late as can be, so that an outage stays mendable, and before anything builds on the child's absence.

use super::FanOut;
use crate::base::stop::{Stop, StopDetail, StopKind};
use crate::conversation::outputs::Output;
use crate::team::topology::{FanShape, Member, OnError};

impl FanOut<'_, '_> {
    pub(super) fn name_item(&self, position: usize, stop: &mut Stop) {
        if self.fan.shape == FanShape::Map && !stop.waits() && !self.ends_everything(stop) {
            stop.locate_in_map(self.branch.agent(), position);
        }
    }

    pub(super) fn note_stop(&mut self, position: usize, stop: &Stop) {
        if stop.waits() {
            self.waiting.insert(position, stop.clone());
        } else if self.fan.on_error == OnError::Fail || self.ends_everything(stop) {
            self.fatal.get_or_insert_with(|| stop.clone());
        } else {
            if !self.schedule.needed_by[position].is_empty() {
                self.unrecorded_failures.push((position, stop.clone()));
            }
            self.lost.insert(position);
            self.skip(position);
        }
    }

    /// Whether the children that are running may end in spite of a fatal stop.
    pub(super) fn lets_running_end(&self, fatal: &Stop) -> bool {
        // Their calls are paid for, and they will meet the same cap.
        let is_out_of_budget = is_budget(fatal) && self.ends_everything(fatal);
        // Each is one call, and nobody would know what had come of it.
        let are_actions = self.fan.shape == FanShape::Map && self.is_action(0);
        is_out_of_budget || are_actions
    }

    /// Whether it is an action that would get empty arguments from a failed step, and has no `when` to decide that.
    pub(super) fn would_act_on_nothing(&self, position: usize) -> bool {
        let (_, step) = self.children[position];
        step.when.is_none()
            && step.needs.iter().any(|needed| self.lost.contains(needed))
            && self.is_action(position)
    }

    pub(super) fn record_failures_before(&mut self, step: &Member) {
        if step.needs.is_empty() {
            return;
        }
        for (position, failure) in std::mem::take(&mut self.unrecorded_failures) {
            self.siblings
                .abandon(&self.branch.effects, position, &failure);
        }
    }

    /// Once all have ended: fails with the stop of the whole, or else carries on past these.
    pub(super) fn settle(
        &mut self,
        mut failures: Vec<(usize, Stop)>,
        outputs: &[Option<Output>],
    ) -> Result<(), Stop> {
        failures.retain(|(_, failure)| !failure.waits());
        let mut stop = self.fatal.take();
        for waiting in std::mem::take(&mut self.waiting).into_values() {
            Stop::join(&mut stop, waiting);
        }
        if stop.is_none() && self.has_only_failed(&failures, outputs) {
            stop = failures.first().map(|(_, first)| first.clone());
        }

        // A person who decides on one child must not set off those that have failed.
        let carries_on = stop
            .as_ref()
            .is_none_or(|stop| stop.waits() && self.fan.shape != FanShape::Panel);
        for (position, failure) in failures {
            if carries_on {
                self.siblings
                    .abandon(&self.branch.effects, position, &failure);
            }
            if stop.is_none() || self.siblings.is_abandoned(position) {
                self.branch.tally.degrade(failure.kind());
                self.branch.tally.errors.push(failure);
            }
        }
        stop.map_or(Ok(()), Err)
    }

    /// Then the cause is most likely not the children's own, as in an outage, and a resume should try them again.
    fn has_only_failed(&self, failures: &[(usize, Stop)], outputs: &[Option<Output>]) -> bool {
        let is_declined =
            |(_, failure): &(usize, Stop)| failure.detail() == Some(StopDetail::Declined);
        let have_all_failed = failures.len() == outputs.len() && !failures.iter().all(is_declined);
        match self.fan.shape {
            FanShape::Panel => have_all_failed,
            FanShape::Map => have_all_failed && outputs.len() > 1,
            FanShape::Orchestrator => outputs.iter().all(Option::is_none),
        }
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

    fn is_action(&self, position: usize) -> bool {
        let (edge, _) = self.children[position];
        self.branch
            .plan
            .graph()
            .node(edge.to)
            .data
            .action()
            .is_some()
    }
}

fn is_budget(stop: &Stop) -> bool {
    matches!(
        stop.kind(),
        StopKind::Cost | StopKind::Tokens | StopKind::Calls
    )
}

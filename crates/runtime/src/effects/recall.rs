//! Taking a model call's attempts from the journal instead of making them.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::branch::Branch;
use super::call::Call;
use crate::base::key::Key;
use crate::base::stop::{Stop, StopKind};
use crate::base::usage::Usage;
use crate::journal::{Layout, Record, RecordKind};
use crate::model::Reply;

impl Branch {
    /// How the next call was laid out, if its reply is on record.
    pub(super) fn recorded_layout(&self) -> Option<Layout> {
        let call = self.journal()?.answered(&self.keys.clone().take())?;
        Some(call.layout)
    }

    /// Books the recorded attempts after the `made`th, up to the first with a reply, and gives that reply.
    ///
    /// A failure is not recalled, so that a resume tries again. An overflow that made room is, since later calls rest on it.
    pub(super) fn recall_reply(
        &mut self,
        key: &Key,
        made: &mut u32,
        call: &mut Call,
        paused: &mut Option<Box<Reply>>,
    ) -> Result<Option<Box<Reply>>, Stop> {
        let Some(journal) = self.run.journal.clone() else {
            return Ok(None);
        };
        let mut overflow = None;
        let has_gone_on = !journal.attempts(&self.keys.clone().take()).is_empty();
        for number in journal.attempts(key) {
            if number <= *made {
                continue;
            }
            let Some(Record::Call(row)) =
                journal.recall(&key.attempt(number), &self.visit.agent, RecordKind::Call)?
            else {
                break;
            };
            if matches!(journal.peek(&key.attempt(*made)), Some(Record::Call(before)) if before.model != row.model)
            {
                *paused = None;
            }
            *made = number;
            if self.is_recharging() {
                self.bounds.budgets.recall(row.usage.amount(Duration::ZERO));
            }
            self.charge(row.usage);
            overflow = row.error.as_ref().filter(|_| row.overflowed && has_gone_on);
            let Some(mut reply) = row.reply.clone() else {
                continue;
            };
            let recorded = (&*key.attempt(*made), &*self.visit.agent, &row.print);
            journal.compare(recorded, &call.system, &call.tools, call.view.shown())?;
            call.is_foreign = row.model != self.run.plan.models[call.model].config.info.label();
            if call.is_foreign {
                reply.reasoning = None;
                call.prefix_changed();
            }
            if call.streams && !reply.text.is_empty() {
                self.draft(&reply.text);
            }
            return Ok(Some(Box::new(reply)));
        }
        call.is_foreign = false;
        overflow.map_or(Ok(None), |words| {
            Err(Stop::new(StopKind::ContextOverflow, words))
        })
    }

    /// Puts a call's usage in the report.
    pub(super) fn charge(&mut self, usage: Usage) {
        if usage.calls() > 0 {
            self.run.calls.fetch_add(1, Ordering::Relaxed);
            self.visit.usage += usage;
            self.log.charge(&self.visit.agent, usage);
        }
    }
}

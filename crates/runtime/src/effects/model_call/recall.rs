//! Taking a model call's attempts from the journal instead of making them.

use std::time::Duration;

use super::{ModelCall, Prompt, charge};
use crate::base::key::Key;
use crate::base::spend::Charge;
use crate::base::stop::{Stop, StopKind};
use crate::effects::Effects;
use crate::journal::code::{HOOKS, ROOM};
use crate::journal::{CallRow, Journal, Record, RecordKind};
use crate::model::Reply;
use crate::report::Tally;

impl ModelCall<'_> {
    /// Books the recorded attempts that come next, up to the first with a reply, and gives that reply.
    ///
    /// A failure is not recalled, so that a resume tries again. One for which the agent made room is, since the later
    /// calls rest on that.
    pub(super) fn recall_reply(&mut self, prompt: &mut Prompt) -> Result<Option<Box<Reply>>, Stop> {
        prompt.is_reply_foreign = false;
        let Some(journal) = self.effects.run.journal.clone() else {
            return Ok(None);
        };

        let mut numbers = journal.rows().attempts(&self.key);
        numbers.retain(|&number| number > self.attempts);

        let mut overflow = None;
        for number in numbers {
            let recalled = recall_attempt(&journal, &self.key, number, self.effects, self.tally)?;
            let Some(row) = recalled else {
                break;
            };
            if let Some(Record::Call(before)) =
                journal.rows().record(&self.key.attempt(self.attempts))
                && before.model != row.model
            {
                // A fallback began its reply anew.
                self.paused = None;
            }
            self.attempts = number;

            if let Some(reply) = row.answer() {
                let key = self.key.attempt(number);
                journal.compare(&key, &self.effects.agent, &row.digest, prompt.asked())?;
                return Ok(Some(self.as_if_new(
                    reply,
                    row,
                    journal.is_past(&key),
                    prompt,
                )));
            }
            overflow = if row.overflowed {
                row.error.as_ref()
            } else {
                None
            };
        }

        if self
            .effects
            .is_recorded(|| self.key.after(ROOM).to_string())
        {
            return Err(Stop::new(StopKind::ContextOverflow, "the call did not fit"));
        }
        // Release 93af803 did not record that it made room, and nor does a summary that is too long.
        let has_gone_on = || {
            let next = self.key.following();
            !journal.rows().attempts(&next).is_empty()
                || journal.rows().has_entered(&next.before(HOOKS))
        };
        match overflow {
            Some(words) if has_gone_on() => Err(Stop::new(StopKind::ContextOverflow, words)),
            _ => Ok(None),
        }
    }

    /// Shows a recorded reply, and leaves out of it what holds only for the model and the request that it had.
    fn as_if_new(
        &mut self,
        recorded: &Reply,
        row: &CallRow,
        is_past: bool,
        prompt: &mut Prompt,
    ) -> Box<Reply> {
        let mut reply = Box::new(recorded.clone());
        prompt.is_reply_foreign =
            is_past || row.model != self.plan.models[prompt.model].config.info.label();
        if prompt.is_reply_foreign {
            reply.reasoning = None;
            prompt.forget_prefix();
        }
        if prompt.streams && !reply.text.is_empty() {
            // Whoever followed the earlier drive has had it.
            self.effects.telemetry.may_write_answer = false;
            self.effects.telemetry.draft(&reply.text);
        }
        reply
    }
}

/// Books all the calls that earlier drives made from a branch's next step on, and moves past their keys.
pub(in crate::effects) fn skip_recorded_calls(
    effects: &mut Effects,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let Some(journal) = effects.run.journal.clone() else {
        return Ok(());
    };
    loop {
        let numbers = journal.rows().attempts(&effects.latest_key.following());
        if numbers.is_empty() {
            return Ok(());
        }
        let key = effects.take_key();
        for number in numbers {
            recall_attempt(&journal, &key, number, effects, tally)?;
        }
    }
}

/// The row of one attempt, whose usage it puts in the report and, once, back on the books.
fn recall_attempt<'j>(
    journal: &'j Journal,
    key: &Key,
    number: u32,
    effects: &Effects,
    tally: &mut Tally,
) -> Result<Option<&'j CallRow>, Stop> {
    let key = key.attempt(number);
    let recorded = journal.recall(&key, &effects.agent, RecordKind::Call)?;
    let Some(Record::Call(row)) = recorded else {
        return Ok(None);
    };
    // The past is on the books from the start.
    if effects.mode.restores_books() && !journal.is_past(&key) {
        effects.limits.budgets.recall(&charge_of_call(row));
    }
    // A comparison reports what it spends itself.
    if !effects.is_comparing() {
        charge(effects, tally, row.usage);
    }
    Ok(Some(row))
}

pub(in crate::effects) fn charge_of_call(row: &CallRow) -> Charge {
    let used = row.usage.amount(Duration::ZERO);
    if row.usage.estimated() && row.fault.is_none() {
        return Charge::cut_off(used);
    }
    let fault = row.fault.clone();
    Charge { used, fault }
}

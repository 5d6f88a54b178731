//! What an attempt has found out about its endpoint.

use super::attempt::{Answer, Attempt, Attempted, Purpose};
use super::clearance::Terms;
use crate::base::Name;
use crate::base::spend::Charge;
use crate::base::stop::Stop;
use crate::journal::backend::Finding;
use crate::model::breaker::Era;

/// Opens or closes the breaker by how a call went, and gives what other processes should hear of the endpoint.
///
/// After a probe, the breaker is left to whoever has the turn to probe.
pub(super) fn tell_breaker(
    attempt: &Attempt<'_>,
    outcome: &Result<Attempted<impl Answer>, Stop>,
    charge: &Charge,
    sent_in: Era,
    terms: &Terms<'_>,
) -> Option<(Name, Finding)> {
    let finding = match attempt.purpose {
        Purpose::Probe => of_probe(attempt, outcome, charge),
        Purpose::Answer { .. } => of_call(attempt, outcome.as_ref().ok()?, charge, sent_in, terms)?,
    };
    Some((attempt.model.breaker.endpoint.clone()?, finding))
}

fn of_probe(
    attempt: &Attempt<'_>,
    outcome: &Result<Attempted<impl Answer>, Stop>,
    charge: &Charge,
) -> Finding {
    match outcome {
        Ok(Attempted::Failed(failure)) if failure.shows_outage() => Finding::StillDown {
            share: attempt.effects.limits.budgets.share_of_pools(charge.used),
        },
        Ok(Attempted::Failed(failure)) if failure.is_about_key() => Finding::Nothing,
        Ok(Attempted::Answered(_) | Attempted::Failed(_)) => Finding::Up,
        Ok(Attempted::Unsent(_)) | Err(_) => Finding::Nothing,
    }
}

fn of_call(
    attempt: &Attempt<'_>,
    attempted: &Attempted<impl Answer>,
    charge: &Charge,
    sent_in: Era,
    terms: &Terms<'_>,
) -> Option<Finding> {
    let hold = attempt.hold.as_deref()?;
    let sent = hold.sent?;
    let breaker = &attempt.model.breaker;

    match attempted {
        Attempted::Answered(_) => {
            breaker.note_heard(sent);
            breaker.close(sent_in);
            None
        }
        Attempted::Failed(failure) if !failure.is_loss() => {
            breaker.note_heard(sent);
            None
        }
        Attempted::Failed(failure) if !attempt.was_out_of_time(hold, failure) => {
            breaker.open(sent_in, charge.fault.clone()?);
            let heeds_breaker = terms.heeds_breaker(&attempt.effects.limits.budgets);
            heeds_breaker.then_some(Finding::Down)
        }
        Attempted::Failed(_) | Attempted::Unsent(_) => None,
    }
}

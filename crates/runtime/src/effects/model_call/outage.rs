//! A call whose endpoint is down. It waits at the breaker, and makes the probe itself when one is due.

use std::time::Duration;

use futures::FutureExt;
use tracing::Span;

use super::ModelCall;
use super::attempt::{Answer, Attempt, Attempted, Exchange, Purpose, Subject};
use super::clearance::{Obstacle, Terms};
use super::retry::{Failure, RetryPolicy, Setback};
use super::worst_case::probe_needs;
use crate::base::content::Part;
use crate::base::stop::Stop;
use crate::base::tokens::Tokens;
use crate::budget::Hold;
use crate::model::breaker::{Breaker, PROBE_TEXT, Passage, ProbeTurn, WhenDown};
use crate::model::{
    Draft, Endpoint, Message, ModelError, ModelErrorKind, ModelRequest, Reply, Reuse,
};
use crate::observe;
use crate::plan::PlannedModel;

/// Who speaks in a probe. No agent can have this name.
const PROBE_AGENT: &str = "(probe)";
/// The first probe gets this long, and each later one this much more, in case the endpoint is only slow.
const PROBE_TIME: Duration = Duration::from_secs(10);

/// Waits for the endpoint of the model at `index` to be back. Gives the failure if it is not.
pub(super) async fn wait_out_outage(
    call: &mut ModelCall<'_>,
    index: usize,
    subject: Subject<'_>,
    policy: &mut RetryPolicy<'_>,
) -> Result<Option<Failure>, Stop> {
    let model = &call.plan.models[index];
    let when_down = if policy.has_fallback_for_outage() {
        WhenDown::Leave
    } else {
        WhenDown::WaitForNextProbe
    };
    let _span = observe::outage_span(&call.effects.telemetry, &model.config.info);

    let give_up_at = Breaker::patience();
    loop {
        let approaching = model.breaker.approach(when_down, give_up_at);
        let turn = match call.effects.interruptible(approaching.map(Ok)).await? {
            Passage::Clear => return Ok(None),
            Passage::Down(fault) => return Ok(Some(down(&fault))),
            Passage::Probe(turn) if policy.has_probed => return Ok(Some(down(&turn.fault))),
            Passage::Probe(turn) => turn,
        };
        if let Some(failure) = probe(call, model, turn, subject, policy).await? {
            return Ok(Some(failure));
        }
    }
}

/// Gives the failure that keeps the call from this endpoint, if the probe shows one.
async fn probe(
    call: &mut ModelCall<'_>,
    model: &PlannedModel,
    turn: ProbeTurn<'_>,
    subject: Subject<'_>,
    policy: &mut RetryPolicy<'_>,
) -> Result<Option<Failure>, Stop> {
    let time = PROBE_TIME * turn.failed_probes.saturating_add(1);
    let mut needs = probe_needs(time, &model.config, &call.effects.run);
    needs.lost_before_fallback = policy.lost_before_fallback();
    let budgets = &call.effects.limits.budgets;
    if policy.has_fallback_for_outage() && !budgets.can_afford(&needs) {
        return Ok(Some(down(&turn.fault)));
    }

    let terms = Terms {
        needs: &needs,
        policy,
        is_countable: false,
    };
    let subject = Subject {
        purpose: Purpose::Probe,
        ..subject
    };
    let mut attempt = Attempt::new(call.effects, model, &call.key, call.attempts + 1, subject);
    let attempted = attempt
        .make(&mut Probe(&model.config.endpoint), &terms, call.tally)
        .await?;
    policy.note_loss(attempt.lost);

    let failure = match attempted {
        Attempted::Unsent(Obstacle::Outage { failed_probes }) => {
            turn.deferred(failed_probes);
            return Ok(None);
        }
        Attempted::Failed(failure) if failure.shows_outage() => {
            turn.failed(budgets.share_of_pools(attempt.lost));
            Some(Failure {
                setback: Setback::Outage,
                ..failure
            })
        }
        Attempted::Failed(failure) if failure.is_about_key() => {
            turn.deferred(0);
            Some(failure)
        }
        // A model that rejects the probe's request is up, and may well take the call's.
        _ => {
            turn.answered();
            None
        }
    };
    call.attempts += 1;
    policy.has_probed = true;
    Ok(failure)
}

fn down(fault: &str) -> Failure {
    let message =
        format!("{fault} took its endpoint out of use until a probe is answered; try later");
    Failure {
        error: ModelError::new(ModelErrorKind::Unreachable, message),
        setback: Setback::Outage,
    }
}

struct Probe<'a>(&'a Endpoint);

/// What the provider metered. The words of the reply are of no account.
struct ProbeAnswer(Option<Tokens>);

impl Exchange for Probe<'_> {
    type Answer = ProbeAnswer;

    async fn send(&mut self, hold: &Hold, _: &Span) -> Result<ProbeAnswer, ModelError> {
        if let Endpoint::Embeddings(embedder) = self.0 {
            let embeddings = embedder.embed(&[PROBE_TEXT.into()]).await?;
            return Ok(ProbeAnswer(embeddings.tokens()));
        }
        let request = ModelRequest {
            agent: PROBE_AGENT.into(),
            system: PROBE_TEXT.into(),
            messages: vec![Message::User(vec![Part::text(PROBE_TEXT)])],
            tools: Vec::new(),
            hosted: Vec::new(),
            tool_required: false,
            output_schema: None,
            max_output_tokens: hold.output,
            sampling: Default::default(),
            reuse: Reuse::Nothing,
        };
        let reply = self.0.chat(&request, &mut Draft::new(&mut |_| ())).await?;
        Ok(ProbeAnswer(reply.usage))
    }
}

impl Answer for ProbeAnswer {
    fn tokens(&self) -> Option<Tokens> {
        self.0.clone()
    }

    fn as_reply(&self) -> Option<&Reply> {
        None
    }
}

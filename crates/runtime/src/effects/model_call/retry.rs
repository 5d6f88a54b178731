//! What follows a failed attempt. The policy is pure: it is told the time, and does none of what it names.

use std::time::Duration;

use tokio::time::Instant;

use crate::base::amount::Amount;
use crate::budget::OUTPUT_FLOOR;
use crate::model::rate_limiter::backoff;
use crate::model::{FallbackOn, ModelConfig, ModelError, ModelErrorKind};

/// The longest that a call waits on a provider that asks it to.
const MAX_WAIT: Duration = Duration::from_secs(120);

/// An attempt that gave nothing to use.
pub(super) struct Failure {
    pub error: ModelError,
    pub setback: Setback,
}

/// What a failure means for the next attempt, beyond its error.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setback {
    Fault,
    /// The rate limiter has paused the key for this long.
    Throttle(Duration),
    /// A probe has found the endpoint down, and the breaker says when the next is due.
    Outage,
}

impl Failure {
    /// A reply in which the model refuses, in these words.
    pub(super) fn refusal(words: &str) -> Self {
        ModelError::new(ModelErrorKind::Refusal, words).into()
    }

    /// Whether the endpoint failed at an unknown cost. What is wrong with one request says nothing of the next.
    pub(super) fn is_loss(&self) -> bool {
        let is_endpoints = self.is_unavailable() || self.error.kind() == ModelErrorKind::Other;
        is_endpoints && self.error.is_of_unknown_cost()
    }

    /// Whether a probe that fails so has found its endpoint down.
    pub(super) fn shows_outage(&self) -> bool {
        self.is_unavailable() || self.is_loss()
    }

    /// Whether it is about the key that was used, and so says nothing of the endpoint.
    pub(super) fn is_about_key(&self) -> bool {
        use ModelErrorKind as Kind;

        matches!(
            self.error.kind(),
            Kind::Auth | Kind::Quota | Kind::RateLimit
        )
    }

    fn is_unavailable(&self) -> bool {
        trigger_of(self.error.kind()) == Some(FallbackOn::Unavailable)
    }
}

impl From<ModelError> for Failure {
    fn from(error: ModelError) -> Self {
        Self {
            error,
            setback: Setback::Fault,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Remedy {
    /// Send the same again, after this long.
    Wait(Duration),
    /// Send the same again, through the rate limiter, which will take about this long.
    WaitAtLimiter(Duration),
    /// Ask for the output for which the window has room beside this request.
    FitWindow(u64),
    /// Ask for the most output that this model ever writes.
    LowerOutputCap(u64),
    DropForcedChoice,
    DropReasoning,
    /// Turn to the plan's model at this position.
    Fallback(usize),
    GiveUp,
}

/// What the policy must know besides the failure.
#[derive(Clone, Copy)]
pub(super) struct Circumstances {
    pub time: Instant,
    /// A random number from 0 to 1.
    pub jitter: f64,
    /// The request forced a tool call.
    pub was_forced: bool,
    /// The request held reasoning state.
    pub has_reasoning: bool,
    /// The budgets can risk the whole call again, and still leave its fallback room.
    pub can_afford_retry: bool,
}

impl Circumstances {
    /// Those of a request with nothing that could be left out.
    pub(super) fn now() -> Self {
        Self {
            time: Instant::now(),
            jitter: fastrand::f64(),
            was_forced: false,
            has_reasoning: false,
            can_afford_retry: true,
        }
    }
}

/// The policy for one call to one model. A fallback starts with a new one.
pub(super) struct RetryPolicy<'a> {
    config: &'a ModelConfig,
    fallback: Option<usize>,
    pub first_asked: Instant,
    retries_used: u32,
    throttled_since: Option<Instant>,
    /// What its attempts have been charged at their holds.
    lost: Amount,
    /// It has made a probe since its last failure. Another takes a retry, so that there is an end to them.
    pub has_probed: bool,
}

impl<'a> RetryPolicy<'a> {
    pub(super) fn new(config: &'a ModelConfig, fallback: Option<usize>, now: Instant) -> Self {
        Self {
            config,
            fallback,
            first_asked: now,
            retries_used: 0,
            throttled_since: None,
            lost: Amount::default(),
            has_probed: false,
        }
    }

    pub(super) fn has_fallback_for_outage(&self) -> bool {
        self.fallback_on(FallbackOn::Unavailable).is_some()
    }

    pub(super) fn note_loss(&mut self, lost: Amount) {
        self.lost = self.lost.plus(lost);
    }

    /// What has been lost so far, if room must be kept for a fallback.
    pub(super) fn lost_before_fallback(&self) -> Option<Amount> {
        self.has_fallback_for_outage().then_some(self.lost)
    }

    /// How long the call waits out a rate limit.
    pub(super) fn patience(&self) -> Duration {
        match self.fallback_on(FallbackOn::RateLimit) {
            Some(_) => Duration::ZERO,
            None => MAX_WAIT,
        }
    }

    pub(super) fn remedy(&mut self, failure: &Failure, circumstances: Circumstances) -> Remedy {
        self.has_probed = false;
        if let Some(fallback) = self.fallback_on(FallbackOn::Unavailable) {
            let is_too_dear =
                failure.is_loss() && failure.is_unavailable() && !circumstances.can_afford_retry;
            if is_too_dear || failure.setback == Setback::Outage {
                return Remedy::Fallback(fallback);
            }
        }

        let on_this_model = match failure.setback {
            Setback::Fault => self.try_again(&failure.error, circumstances),
            Setback::Throttle(pause) => {
                self.wait_out_throttle(&failure.error, pause, circumstances.time)
            }
            Setback::Outage => self.use_retry().then_some(Remedy::Wait(Duration::ZERO)),
        };
        if let Some(remedy) = on_this_model {
            return remedy;
        }
        match trigger_of(failure.error.kind()).and_then(|trigger| self.fallback_on(trigger)) {
            Some(fallback) => Remedy::Fallback(fallback),
            None => Remedy::GiveUp,
        }
    }

    /// A throttled attempt uses no retry, unless it was paid for.
    fn wait_out_throttle(
        &mut self,
        error: &ModelError,
        pause: Duration,
        now: Instant,
    ) -> Option<Remedy> {
        if error.billed && !self.use_retry() {
            return None;
        }
        let waited = now - *self.throttled_since.get_or_insert(now);
        (waited + pause <= self.patience()).then_some(Remedy::WaitAtLimiter(pause))
    }

    fn try_again(&mut self, error: &ModelError, circumstances: Circumstances) -> Option<Remedy> {
        use ModelErrorKind as Kind;

        let room = error.output_room.filter(|&room| room >= OUTPUT_FLOOR);
        match (error.kind(), room) {
            // A rate limit that comes here is one that the limiter would not wait out.
            (Kind::Refusal | Kind::RateLimit, _) => None,
            (Kind::ContextOverflow, Some(room)) => {
                self.use_retry().then_some(Remedy::FitWindow(room))
            }
            (_, Some(room)) => self.use_retry().then_some(Remedy::LowerOutputCap(room)),
            (Kind::ForcedChoice, _) if circumstances.was_forced => Some(Remedy::DropForcedChoice),
            (Kind::StaleReasoning, _) if circumstances.has_reasoning => Some(Remedy::DropReasoning),
            (kind, _) if kind.is_retryable() && self.use_retry() => {
                let usual = backoff(self.retries_used, circumstances.jitter);
                let wait = error.retry_after.unwrap_or(usual);
                (wait <= MAX_WAIT).then_some(Remedy::Wait(wait))
            }
            _ => None,
        }
    }

    /// Says whether one was left.
    fn use_retry(&mut self) -> bool {
        let is_left = self.retries_used < self.config.retries;
        self.retries_used += u32::from(is_left);
        is_left
    }

    fn fallback_on(&self, trigger: FallbackOn) -> Option<usize> {
        if self.config.fallback_on.contains(&trigger) {
            self.fallback
        } else {
            None
        }
    }
}

fn trigger_of(kind: ModelErrorKind) -> Option<FallbackOn> {
    use ModelErrorKind as Kind;

    match kind {
        Kind::Refusal => Some(FallbackOn::Refusal),
        Kind::Unreachable | Kind::Server | Kind::Timeout | Kind::Cut => {
            Some(FallbackOn::Unavailable)
        }
        Kind::RateLimit => Some(FallbackOn::RateLimit),
        Kind::Quota => Some(FallbackOn::Quota),
        Kind::ContextOverflow => Some(FallbackOn::ContextOverflow),
        Kind::Auth | Kind::ForcedChoice | Kind::StaleReasoning | Kind::Rejected | Kind::Other => {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::absent_model;

    const SECOND: Duration = Duration::from_secs(1);

    fn at(time: Instant) -> Circumstances {
        Circumstances {
            time,
            jitter: 0.0,
            was_forced: false,
            has_reasoning: false,
            can_afford_retry: true,
        }
    }

    fn failure(kind: ModelErrorKind) -> Failure {
        ModelError::new(kind, "it failed").into()
    }

    #[test]
    fn an_outage_is_retried_with_doubling_waits_and_then_goes_to_the_fallback() {
        let config = absent_model();
        let now = Instant::now();
        let mut policy = RetryPolicy::new(&config, Some(7), now);

        let remedies = [(); 3].map(|()| policy.remedy(&failure(ModelErrorKind::Server), at(now)));

        let expected = [
            Remedy::Wait(SECOND / 2),
            Remedy::Wait(SECOND),
            Remedy::Fallback(7),
        ];
        assert_eq!(remedies, expected);
    }

    #[test]
    fn a_rate_limit_uses_no_retry_and_is_waited_out_for_two_minutes() {
        let config = absent_model().retries(0);
        let start = Instant::now();
        let mut policy = RetryPolicy::new(&config, Some(7), start);
        let throttled = Failure {
            setback: Setback::Throttle(10 * SECOND),
            ..failure(ModelErrorKind::RateLimit)
        };

        let remedies =
            [0, 110, 111].map(|time| policy.remedy(&throttled, at(start + time * SECOND)));

        let wait = Remedy::WaitAtLimiter(10 * SECOND);
        assert_eq!(remedies, [wait, wait, Remedy::GiveUp]);
    }

    #[test]
    fn only_what_the_request_held_is_left_out() {
        let config = absent_model();
        let now = Instant::now();
        let mut policy = RetryPolicy::new(&config, None, now);
        let stale = failure(ModelErrorKind::StaleReasoning);
        let with_reasoning = Circumstances {
            has_reasoning: true,
            ..at(now)
        };

        assert_eq!(policy.remedy(&stale, with_reasoning), Remedy::DropReasoning);
        assert_eq!(policy.remedy(&stale, at(now)), Remedy::GiveUp);
    }
}

//! One limiter for each provider key: it limits concurrency and rate, and a 429 closes it for every run.

use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::ModelConfig;

/// After a pause one call goes alone, and the rest follow when it has drawn no 429 for this long.
const PROBE: Duration = Duration::from_secs(1);

static LIMITERS: LazyLock<DashMap<u64, Weak<RateLimiter>>> = LazyLock::new(DashMap::new);

#[derive(Debug, Default)]
pub(crate) struct RateLimiter {
    /// Callers take this in order of arrival, so only the first of them ever waits on the state.
    line: tokio::sync::Mutex<()>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Debug, Default)]
struct State {
    in_flight: u32,
    concurrency: Option<u32>,
    spacing: Duration,
    next_start: Option<Instant>,
    throttle: Throttle,
    /// Pauses in a row, for the backoff where the provider names no time.
    pauses: u32,
    throttled_since: Option<Instant>,
}

#[derive(Debug, Default, Clone, Copy)]
enum Throttle {
    #[default]
    Open,
    Paused(Instant),
    Probing(Instant),
}

/// A place among the calls in flight.
#[derive(Debug)]
pub(crate) struct Permit<'a> {
    limiter: &'a RateLimiter,
    is_probe: bool,
}

/// The limiter stays paused for longer than the caller will wait.
#[derive(Debug)]
pub(crate) struct Throttled(pub Duration);

impl RateLimiter {
    /// The limiter of this model's key, tightened to the model's settings.
    pub(crate) fn of(model: &ModelConfig) -> Arc<Self> {
        let limiter = model.info.account.map_or_else(Arc::default, |account| {
            LIMITERS.retain(|_, limiter| limiter.strong_count() > 0);
            let mut known = LIMITERS.entry(account).or_default();
            let limiter: Arc<Self> = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&limiter);
            limiter
        });
        let mut state = limiter.state.lock();
        state.concurrency = state.concurrency.into_iter().chain(model.concurrency).min();
        let spacing = model
            .requests_per_minute
            .and_then(|calls| Duration::from_secs(60).checked_div(calls));
        state.spacing = state.spacing.max(spacing.unwrap_or_default());
        drop(state);
        limiter
    }

    /// Waits for a turn, unless the key will have been throttled for longer than `patience` on end since `arrived`.
    pub(crate) async fn enter(
        &self,
        arrived: Instant,
        patience: Duration,
    ) -> Result<Permit<'_>, Throttled> {
        self.check(arrived, patience)?;
        let _first = self.line.lock().await;
        loop {
            self.check(arrived, patience)?;
            match self.try_enter(Instant::now()) {
                Ok(permit) => return Ok(permit),
                Err(Some(until)) => drop(timeout_at(until, self.changed.notified()).await),
                Err(None) => self.changed.notified().await,
            }
        }
    }

    fn check(&self, arrived: Instant, patience: Duration) -> Result<(), Throttled> {
        let state = self.state.lock();
        match (state.throttle, state.throttled_since) {
            (Throttle::Paused(until), Some(since))
                if until > (since.max(arrived) + patience).max(Instant::now()) =>
            {
                Err(Throttled(until - Instant::now()))
            }
            _ => Ok(()),
        }
    }

    /// A permit, or the time at which to ask again if nothing changes sooner.
    fn try_enter(&self, now: Instant) -> Result<Permit<'_>, Option<Instant>> {
        let mut state = self.state.lock();
        if let Throttle::Paused(until) | Throttle::Probing(until) = state.throttle
            && until > now
        {
            return Err(Some(until));
        }
        if state.next_start.is_some_and(|start| start > now) {
            return Err(state.next_start);
        }
        if state
            .concurrency
            .is_some_and(|most| state.in_flight >= most)
        {
            return Err(None);
        }
        let is_probe = matches!(state.throttle, Throttle::Paused(_));
        state.throttle = if is_probe {
            Throttle::Probing(now + PROBE)
        } else {
            Throttle::Open
        };
        state.in_flight += 1;
        state.next_start = Some(now + state.spacing);
        Ok(Permit {
            limiter: self,
            is_probe,
        })
    }
}

impl Permit<'_> {
    /// The call drew a 429: pauses the limiter, and says for how long.
    pub(crate) fn throttled(self, retry_after: Option<Duration>) -> Duration {
        let now = Instant::now();
        let mut state = self.limiter.state.lock();

        // Calls that were in flight together are one pause, not a longer one each.
        let least_until = match state.throttle {
            Throttle::Paused(until) => until,
            Throttle::Open | Throttle::Probing(_) => {
                state.pauses += 1;
                state.throttled_since.get_or_insert(now);
                let pause = backoff(state.pauses, fastrand::f64());
                match retry_after {
                    Some(_) => now + pause.min(BACKOFF_START),
                    None => now + pause,
                }
            }
        };
        let asked_until = now + retry_after.unwrap_or_default().min(MAX_PAUSE);

        let until = least_until.max(asked_until);
        state.throttle = Throttle::Paused(until);
        until - now
    }

    /// The call drew no 429.
    pub(crate) fn accepted(self) {
        let mut state = self.limiter.state.lock();
        if self.is_probe && matches!(state.throttle, Throttle::Probing(_)) {
            state.throttle = Throttle::Open;
        }
        if matches!(state.throttle, Throttle::Open) {
            state.pauses = 0;
            state.throttled_since = None;
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.limiter.state.lock().in_flight -= 1;
        self.limiter.changed.notify_one();
    }
}

const BACKOFF_START: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(86_400);

/// The wait before the given retry, from 1: half a second, doubling to eight. `jitter`, from 0 to 1, takes off up to a
/// quarter.
pub(crate) fn backoff(retry: u32, jitter: f64) -> Duration {
    let doublings = retry.saturating_sub(1).min(4);
    (BACKOFF_START * (1 << doublings)).mul_f64(1.0 - jitter / 4.0)
}

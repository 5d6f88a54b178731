//! Telling an endpoint that has fallen silent from one that is only slow.
//!
//! A call to it fails only at its timeout, and by then a whole pool could be held by others that are as lost.

use std::time::Duration;

use tokio::time::Instant;

use crate::base::amount::Amount;

/// Fewer calls than this may just be slow ones.
const MIN_CALLS: u32 = 3;
/// A silence is odd once it is twice as long as those before it, and at least this long.
const MIN_ODD_SILENCE: Duration = Duration::from_secs(2);
/// What is taken as usual until the endpoint has been heard from.
const FIRST_USUAL: Duration = Duration::from_secs(5);
/// The usual length shrinks by this factor with each shorter silence.
const FORGETTING: f64 = 0.9;

/// The calls that have been sent since an endpoint was last heard from.
#[derive(Debug, Default)]
pub(super) struct Silence {
    since: Option<Instant>,
    calls: u32,
    held: Amount,
    /// The longest of late.
    usual: Option<Duration>,
}

impl Silence {
    pub(super) fn note_sent(&mut self, hold: Amount, now: Instant) {
        self.since.get_or_insert(now);
        self.calls = self.calls.saturating_add(1);
        self.held = self.held.plus(hold);
    }

    /// The endpoint has been heard from, by a call that was sent then.
    pub(super) fn end(&mut self, sent: Instant, now: Instant) {
        if let Some(since) = self.since {
            // Calls that were cut off long ago say nothing of how long it takes.
            let length = now - since.max(sent);
            let remembered = self.usual.unwrap_or_default().mul_f64(FORGETTING);
            self.usual = Some(length.max(remembered));
        }
        self.forget_calls();
    }

    pub(super) fn forget_calls(&mut self) {
        *self = Self {
            usual: self.usual,
            ..Self::default()
        };
    }

    /// What its calls hold, if it has lasted longer than slowness would explain.
    pub(super) fn held_if_odd(&self, now: Instant) -> Option<Amount> {
        let odd_from = MIN_ODD_SILENCE.max(2 * self.usual.unwrap_or(FIRST_USUAL));
        (self.calls >= MIN_CALLS && now - self.since? >= odd_from).then_some(self.held)
    }
}

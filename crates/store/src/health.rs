//! What this process has seen of the database lately, and so whether another's silence means that it is dead.
//!
//! A lease runs out on the database's clock, also while the database is locked or down. Its owner then had no chance to
//! beat. So a process takes a lapsed lease only once its own heartbeats have gone through for a while.

use std::time::Duration;

use handoff_runtime::StoreError;
use tokio::time::Instant;

use crate::database::MAX_WAIT;

/// For how long the database must have worked before a lapsed lease is taken.
const GRACE: Duration = Duration::from_secs(3);
/// Heartbeats that are further apart than this were held up.
const MAX_GAP: Duration = Duration::from_millis(2500);
/// A process that has been silent for this long is dead, whatever the database has been doing.
pub(crate) const FORGOTTEN: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(crate) struct Health {
    /// The first and the last of the latest heartbeats that came with no gap and no trouble between them.
    steady: Option<(Instant, Instant)>,
    trouble: Option<(Instant, StoreError)>,
    last_warning: Option<Instant>,
}

impl Health {
    pub(crate) fn note_beat(&mut self) {
        let now = Instant::now();
        self.steady = match self.steady {
            Some((first, last)) if now - last <= MAX_GAP => Some((first, now)),
            _ => Some((now, now)),
        };
    }

    pub(crate) fn note_trouble(&mut self, error: StoreError) {
        self.steady = None;
        self.trouble = Some((Instant::now(), error));
    }

    /// True at most once in [`MAX_WAIT`], however many writes are waiting.
    pub(crate) fn is_time_to_warn(&mut self) -> bool {
        let is_due = self
            .last_warning
            .is_none_or(|last| last.elapsed() >= MAX_WAIT);
        if is_due {
            self.last_warning = Some(Instant::now());
        }
        is_due
    }

    pub(crate) fn recent_trouble(&self) -> Option<StoreError> {
        let (time, error) = self.trouble.as_ref()?;
        (time.elapsed() <= MAX_WAIT).then(|| error.clone())
    }

    /// How long ago a lease must have run out for its owner to count as dead.
    pub(crate) fn lapse_needed(&self) -> Duration {
        match self.steady {
            Some((first, last)) if last - first >= GRACE && last.elapsed() <= MAX_GAP => {
                Duration::ZERO
            }
            _ if self.recent_trouble().is_some() => FORGOTTEN,
            // This process has only just looked. An outage that it missed is taken to be no longer than a caller waits.
            _ => MAX_WAIT,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::fault::Fault;

    async fn beat(health: &mut Health, times: u32) {
        for _ in 0..times {
            advance(Duration::from_secs(1)).await;
            health.note_beat();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn after_a_gap_or_an_error_owners_get_time_to_beat_again() {
        let mut health = Health::default();
        beat(&mut health, 4).await;
        assert_eq!(health.lapse_needed(), Duration::ZERO);

        advance(Duration::from_secs(4)).await;
        assert_eq!(health.lapse_needed(), MAX_WAIT);

        health.note_trouble(Fault::Silence.explain("here"));
        beat(&mut health, 3).await;
        assert_eq!(health.lapse_needed(), FORGOTTEN);

        beat(&mut health, 1).await;
        assert_eq!(health.lapse_needed(), Duration::ZERO);
    }
}

//! One breaker for each endpoint. A call of unknown cost or an odd silence opens it, and a small probe finds out when
//! to close it.
//!
//! Such a call is charged at its hold, so an outage would otherwise take a whole hold from a pool for every request.

use std::pin::pin;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::ModelInfo;
use super::rate_limiter::backoff;
use super::silence::Silence;
use crate::base::Name;
use crate::base::amount::Amount;
use crate::base::content::ENVELOPE_BYTES;
use crate::base::digest::digest;

/// A probe's instructions, and its one message. It holds nothing of any run's conversation.
pub(crate) const PROBE_TEXT: &str = "Say OK.";
pub(crate) const PROBE_BYTES: u64 = 2 * (PROBE_TEXT.len() as u64 + ENVELOPE_BYTES);
/// The lowest output cap that every provider takes.
pub(crate) const PROBE_OUTPUT_TOKENS: u64 = 16;

/// The longest that one attempt waits for the outcome of a probe.
const MAX_WAIT: Duration = Duration::from_secs(15);
/// The pause after a turn to probe that has found nothing out.
const DEFERRAL: Duration = Duration::from_millis(250);

/// Probes follow the usual back-off until so many have failed, and then grow rarer, by a step each, up to a limit.
const PROMPT_PROBES: u32 = 16;
const PAUSE_STEP: Duration = Duration::from_secs(8);
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// The share of a pool that probes may lose at once, and after that in each minute.
const PROBES_SHARE: f64 = 0.01;
const MINUTE: Duration = Duration::from_secs(60);
/// All pools wait for the same probe, so a very small one may not put it off for longer than this.
const MAX_PAUSE_FOR_SHARE: Duration = Duration::from_secs(30);

static BREAKERS: LazyLock<DashMap<Name, Weak<Breaker>>> = LazyLock::new(DashMap::new);

#[derive(Debug, Default)]
pub(crate) struct Breaker {
    /// How other processes know the endpoint, if it has an address.
    pub endpoint: Option<Name>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Debug, Default)]
struct State {
    era: Era,
    outage: Option<Outage>,
    silence: Silence,
}

/// It changes when the breaker opens or closes. A call from an earlier era says nothing of this one.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Era(u64);

#[derive(Debug)]
struct Outage {
    /// Nothing if no call has failed, and the endpoint is only silent.
    fault: Option<Name>,
    failed_probes: u32,
    /// Nothing while one is under way.
    next_probe: Option<Instant>,
}

/// What a call does once a probe has found the endpoint down.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenDown {
    WaitForNextProbe,
    /// It has a fallback.
    Leave,
}

pub(crate) enum Passage<'a> {
    Clear,
    /// A probe is due, and this caller is to make it.
    Probe(ProbeTurn<'a>),
    /// The endpoint is down, with this fault.
    Down(Name),
}

/// The sole right to probe. If it is dropped unused, the next caller gets it.
pub(crate) struct ProbeTurn<'a> {
    breaker: &'a Breaker,
    era: Era,
    /// What opened the breaker.
    pub fault: Name,
    pub failed_probes: u32,
    /// How long after it the next is due.
    pause: Duration,
}

impl State {
    fn change_to(&mut self, outage: Option<Outage>) {
        self.era.0 += 1;
        self.outage = outage;
        self.silence.forget_calls();
    }
}

impl Outage {
    fn new(fault: Option<Name>) -> Self {
        Self {
            fault,
            failed_probes: 0,
            next_probe: Some(Instant::now()),
        }
    }

    fn cause(&self) -> Name {
        let silence = || "several calls with no answer".into();
        self.fault.clone().unwrap_or_else(silence)
    }
}

impl Breaker {
    /// Models of one name at one address share a breaker, whatever their keys.
    pub(crate) fn of(info: &ModelInfo) -> Arc<Self> {
        let Some((host, port)) = &info.server else {
            return Arc::default();
        };
        let endpoint: Name = digest(&[host, &port.to_string(), &info.label()]).into();

        BREAKERS.retain(|_, breaker| breaker.strong_count() > 0);
        let mut known = BREAKERS.entry(endpoint.clone()).or_default();
        let breaker = known.upgrade().unwrap_or_else(|| {
            Arc::new(Self {
                endpoint: Some(endpoint),
                ..Self::default()
            })
        });
        *known = Arc::downgrade(&breaker);
        breaker
    }

    pub(crate) fn is_open(&self) -> bool {
        self.state.lock().outage.is_some()
    }

    pub(crate) fn era(&self) -> Era {
        self.state.lock().era
    }

    /// A call that was sent in this era has failed at an unknown cost. One is enough, since the next would lose as much.
    pub(crate) fn open(&self, sent_in: Era, fault: Name) {
        let mut state = self.state.lock();
        if state.era == sent_in && state.outage.is_none() {
            state.change_to(Some(Outage::new(Some(fault))));
        }
    }

    /// A call with this hold is on its way.
    pub(crate) fn note_sent(&self, hold: Amount) {
        self.state.lock().silence.note_sent(hold, Instant::now());
    }

    /// The endpoint has begun to answer, or has turned away, a call that was sent then. So it is not silent.
    pub(crate) fn note_heard(&self, sent: Instant) {
        let mut state = self.state.lock();
        state.silence.end(sent, Instant::now());
        let was_only_silent = state
            .outage
            .as_ref()
            .is_some_and(|outage| outage.fault.is_none());
        if was_only_silent {
            state.change_to(None);
            self.changed.notify_waiters();
        }
    }

    /// Opens if the endpoint is oddly silent, and what its calls hold `is_much`. Says whether it did.
    pub(crate) fn open_if_silent(&self, is_much: impl FnOnce(Amount) -> bool) -> bool {
        let mut state = self.state.lock();
        let opens = state.outage.is_none()
            && state
                .silence
                .held_if_odd(Instant::now())
                .is_some_and(is_much);
        if opens {
            state.change_to(Some(Outage::new(None)));
        }
        opens
    }

    /// The endpoint has answered a call that was sent in this era.
    pub(crate) fn close(&self, sent_in: Era) {
        let mut state = self.state.lock();
        if state.era == sent_in && state.outage.is_some() {
            state.change_to(None);
            self.changed.notify_waiters();
        }
    }

    /// Waits until the breaker closes, a probe is due or a probe has failed.
    pub(crate) async fn approach(&self, when_down: WhenDown, give_up_at: Instant) -> Passage<'_> {
        let mut failed_before = match when_down {
            WhenDown::WaitForNextProbe => None,
            WhenDown::Leave => Some(0),
        };
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();

            let look_again_at = {
                let now = Instant::now();
                let State { era, outage, .. } = &mut *self.state.lock();
                let Some(outage) = outage else {
                    return Passage::Clear;
                };
                if outage.next_probe.take_if(|due| *due <= now).is_some() {
                    return Passage::Probe(ProbeTurn {
                        breaker: self,
                        era: *era,
                        fault: outage.cause(),
                        failed_probes: outage.failed_probes,
                        pause: Duration::ZERO,
                    });
                }
                let has_failed_since =
                    outage.failed_probes > *failed_before.get_or_insert(outage.failed_probes);
                if has_failed_since || now >= give_up_at {
                    return Passage::Down(outage.cause());
                }
                outage
                    .next_probe
                    .map_or(give_up_at, |due| due.min(give_up_at))
            };
            let _ = timeout_at(look_again_at, changed).await;
        }
    }

    /// Until when an attempt that begins now waits.
    pub(crate) fn patience() -> Instant {
        Instant::now() + MAX_WAIT
    }
}

impl ProbeTurn<'_> {
    pub(crate) fn answered(self) {
        self.breaker.close(self.era);
    }

    /// `share` is the part of a pool's cap that the probe has lost.
    pub(crate) fn failed(mut self, share: f64) {
        self.failed_probes += 1;
        self.pause = probe_pause(self.failed_probes, share);
    }

    /// Nothing was found out: it is another process's turn, or the probe's own key or budget was in the way.
    /// So many probes are known to have failed.
    pub(crate) fn deferred(mut self, failed_probes: u32) {
        self.failed_probes = self.failed_probes.max(failed_probes);
        self.pause = DEFERRAL;
    }
}

impl Drop for ProbeTurn<'_> {
    fn drop(&mut self) {
        let mut state = self.breaker.state.lock();
        if state.era == self.era
            && let Some(outage) = &mut state.outage
        {
            outage.failed_probes = self.failed_probes;
            outage.next_probe = Some(Instant::now() + self.pause);
            self.breaker.changed.notify_waiters();
        }
    }
}

/// The time until the next probe, after so many have failed and each has lost this share of a pool's cap.
pub fn probe_pause(failed_probes: u32, share: f64) -> Duration {
    let usual =
        backoff(failed_probes, 0.0) + PAUSE_STEP * failed_probes.saturating_sub(PROMPT_PROBES);

    let lost_with_next = share * f64::from(failed_probes.saturating_add(1));
    let affordable = if lost_with_next > PROBES_SHARE {
        MINUTE
            .mul_f64(share.min(1.0) / PROBES_SHARE)
            .min(MAX_PAUSE_FOR_SHARE)
    } else {
        Duration::ZERO
    };
    usual.max(affordable).min(MAX_PAUSE)
}

//! Telling from audits that a router agrees with its model less often than it should.

/// So many of a router's decisions have one among them that goes to the model instead.
pub const AUDIT_ONE_IN: u32 = 32;
/// How many of the latest audits count.
pub const WATCHED_AUDITS: usize = 200;

/// Misses are too many if bad luck would bring them less often than this.
const TOO_UNLIKELY: f64 = 1e-3;
const BEYOND_DOUBT: f64 = 1e-6;

/// A stretch of the latest audits with too many misses.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fall {
    /// Its length.
    pub audits: usize,
    chance: f64,
}

impl Fall {
    /// The worst such stretch. `audits` say whether the model agreed, newest first.
    pub fn among(audits: impl IntoIterator<Item = bool>, agreement: f64) -> Option<Self> {
        let mut misses = 0;
        let latest = (1..=WATCHED_AUDITS).zip(audits);
        let stretches = latest.map(|(audits, has_agreed)| {
            misses += usize::from(!has_agreed);
            let chance = chance_of(misses, audits, agreement);
            Self { audits, chance }
        });
        let worst = stretches.min_by(|a, b| a.chance.total_cmp(&b.chance));
        worst.filter(|worst| worst.chance < TOO_UNLIKELY)
    }

    /// Whether the model has surely changed its ways, so that its earlier decisions mislead.
    pub fn is_beyond_doubt(self) -> bool {
        self.chance < BEYOND_DOUBT
    }
}

pub(crate) fn is_too_many(misses: usize, trials: usize, agreement: f64) -> bool {
    chance_of(misses, trials, agreement) < TOO_UNLIKELY
}

/// Chernoff's bound on the chance of so many misses or more, if `agreement` holds.
fn chance_of(misses: usize, trials: usize, agreement: f64) -> f64 {
    let hits = (trials - misses) as f64;
    let misses = misses as f64;
    let trials = trials as f64;
    if hits >= agreement * trials {
        return 1.0;
    }
    let surprise = |seen: f64, rate: f64| match seen > 0.0 {
        true => seen * (seen / (rate * trials)).ln(),
        false => 0.0,
    };
    (-surprise(misses, 1.0 - agreement) - surprise(hits, agreement)).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_good_ones(latest: &[bool]) -> Option<Fall> {
        Fall::among(latest.iter().copied().chain([true; 500]), 0.98)
    }

    #[test]
    fn the_misses_that_were_allowed_for_are_no_fall() {
        assert_eq!(after_good_ones(&[false]), None);
        assert_eq!(Fall::among((0..200).map(|at| at % 50 != 0), 0.98), None);
        assert_eq!(Fall::among([false; 200], 0.0), None);
    }

    #[test]
    fn a_sudden_fall_is_not_hidden_by_a_good_past_and_a_slow_one_is_seen_too() {
        let sudden = after_good_ones(&[false, false]).unwrap();
        assert_eq!((sudden.audits, sudden.is_beyond_doubt()), (2, false));

        let grave = after_good_ones(&[false, true, false, false, true, false, false]).unwrap();
        assert_eq!((grave.audits, grave.is_beyond_doubt()), (7, true));

        assert!(Fall::among((0..200).map(|at| at % 10 != 9), 0.98).is_some());
    }
}

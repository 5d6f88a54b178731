//! How much of an evaluation a learned router decided alone, and how its accuracy falls as it is let decide more.

use std::fmt;

use handoff_runtime::internal::inspect::{Guess, Ruling};
use serde::Serialize;

use crate::cases::Case;
use crate::score::share;

const STEPS: usize = 10;

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Coverage {
    version: u32,
    /// The share of cases that it decided.
    coverage: f64,
    /// Over those.
    accuracy: Option<f64>,
    /// The share of the cases that expect no agent which it left to the model.
    out_of_scope_to_model: Option<f64>,
    curve: Vec<Point>,
    /// How many of the cases it has learned from.
    seen: usize,
    /// Its commonest ground for leaving a case to the model.
    #[serde(skip)]
    commonest: Option<Ruling>,
}

/// If it decided so many of the cases, those of which it is surest.
#[derive(Debug, Clone, Serialize)]
struct Point {
    coverage: f64,
    accuracy: f64,
    /// That of the last of them.
    confidence: f32,
}

type Guessed<'a> = (&'a Case, &'a Guess);

fn is_decided((_, guess): &Guessed<'_>) -> bool {
    guess.ruling == Ruling::Decided
}

fn is_right((case, guess): &Guessed<'_>) -> bool {
    case.expect.as_deref() == guess.to.as_deref()
}

impl Coverage {
    /// Nothing if no case came to a learned router.
    pub(crate) fn of(guessed: &[Guessed<'_>]) -> Option<Self> {
        let decided = guessed.iter().filter(|one| is_decided(one));
        let out_of_scope = guessed.iter().filter(|(case, _)| case.expect.is_none());
        Some(Self {
            version: guessed.iter().map(|(_, guess)| guess.version).max()?,
            coverage: share(guessed.iter().map(is_decided))?,
            accuracy: share(decided.map(is_right)),
            out_of_scope_to_model: share(out_of_scope.map(|one| !is_decided(one))),
            curve: curve_of(guessed),
            seen: guessed.iter().filter(|(_, guess)| guess.is_repeat).count(),
            commonest: commonest_abstention(guessed),
        })
    }

    pub(crate) fn headline(&self) -> String {
        let mut line = format!(
            "the learned router decided {:.1}% alone",
            100.0 * self.coverage
        );
        if let Some(accuracy) = self.accuracy {
            line += &format!(", {:.1}% of them rightly", 100.0 * accuracy);
        }
        if let Some(ruling) = self.commonest {
            line += &format!("; otherwise it mostly {ruling}");
        }
        if self.seen > 0 {
            line += &format!(
                "; it has learned from {} of these cases, which flatters it",
                self.seen
            );
        }
        line
    }
}

fn curve_of(guessed: &[Guessed<'_>]) -> Vec<Point> {
    let scored = |one: &Guessed<'_>| Some((one.1.confidence?, is_right(one)));
    let mut surest_first: Vec<(f32, bool)> = guessed.iter().filter_map(scored).collect();
    surest_first.sort_by(|(a, _), (b, _)| b.total_cmp(a));

    let mut counts = Vec::from_iter((1..=STEPS).map(|step| surest_first.len() * step / STEPS));
    counts.dedup();
    let point = |count: usize| {
        let taken = &surest_first[..count];
        Some(Point {
            coverage: count as f64 / guessed.len() as f64,
            accuracy: share(taken.iter().map(|(_, is_right)| *is_right))?,
            confidence: taken.last()?.0,
        })
    };
    counts.into_iter().filter_map(point).collect()
}

fn commonest_abstention(guessed: &[Guessed<'_>]) -> Option<Ruling> {
    let abstentions = guessed.iter().filter(|one| !is_decided(one));
    let mut rulings: Vec<Ruling> = abstentions.map(|(_, guess)| guess.ruling).collect();
    rulings.sort_by_key(|ruling| ruling.as_str());
    let commonest = rulings
        .chunk_by(|a, b| a == b)
        .max_by_key(|same| same.len());
    commonest.map(|same| same[0])
}

/// The curve, as a table after an empty line. It is empty if nothing was scored.
impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.curve.is_empty() {
            f.write_str("\n\ncoverage  accuracy  least confidence")?;
        }
        for point in &self.curve {
            let coverage = 100.0 * point.coverage;
            let accuracy = 100.0 * point.accuracy;
            write!(
                f,
                "\n{coverage:7.0}%  {accuracy:7.1}%  {:.2}",
                point.confidence
            )?;
        }
        Ok(())
    }
}

//! How sure a classifier must be, and how like its examples a request, for it to agree with its teacher as often as asked.

use foldhash::HashMap;

use crate::classifier::{Classifier, Reading};
use crate::lesson::{Lesson, Situation, Teacher};
use crate::watch::{AUDIT_ONE_IN, is_too_many};

/// The fewest trials that earn any trust, however little is asked.
const MIN_TRIALS: usize = 20;
/// The share of the requests that it got right which count as too unlike the rest.
const UNLIKE_SHARE: f64 = 0.05;
/// No request that is this like an example is too unlike, however uniform the traffic has been.
const LIKE_ENOUGH: f32 = 0.6;
const FOLDS: usize = 10;

/// The bars that a reading must clear, in each situation that has earned any trust.
pub struct Gates {
    /// From the trials of texts that were new. They hold for any request.
    of_new: HashMap<Situation, Gate>,
    /// From those of texts that had been seen, which are easy, and so say nothing of new ones.
    of_repeats: HashMap<Situation, Gate>,
}

/// Why a reading is not to be trusted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Refusal {
    /// Too few trials were in this situation, or too many of them were wrong.
    NoEvidence,
    /// The request is unlike the examples.
    Unlike,
    /// Its margin is too small, or a correction or the lesser owners say otherwise of such requests.
    Unsure,
}

#[derive(Clone, Copy)]
struct Gate {
    least_margin: f32,
    least_likeness: f32,
}

/// One trial, with all that is needed to count it.
#[derive(Clone, Copy)]
struct Point<'a> {
    situation: &'a Situation,
    margin: f32,
    likeness: Option<f32>,
    /// Its best class is an edge that was open.
    is_decidable: bool,
    is_right: bool,
    /// How many requests it stands for.
    weight: f64,
    is_of_main_owner: bool,
}

impl Gates {
    /// `agreement` is from 0 to 1.
    pub fn of(classifier: &Classifier, agreement: f64) -> Self {
        Self::from_points(points_of(classifier), agreement)
    }

    fn from_points<'a>(points: impl IntoIterator<Item = Point<'a>>, agreement: f64) -> Self {
        let decidable = points.into_iter().filter(|point| point.is_decidable);
        let (new, repeats) = decidable.partition(|point| point.likeness.is_some());
        Self {
            of_new: by_situation(new, agreement),
            of_repeats: by_situation(repeats, agreement),
        }
    }

    /// The gate that lets such a request through. `likeness` is nothing for a text that has been seen.
    fn passed_by(
        &self,
        situation: &Situation,
        margin: f32,
        likeness: Option<f32>,
    ) -> Result<Gate, Refusal> {
        let through = |gates: &HashMap<Situation, Gate>| {
            let gate = *gates.get(situation).ok_or(Refusal::NoEvidence)?;
            gate.admit(margin, likeness).map(|()| gate)
        };
        match through(&self.of_new) {
            Err(_) if likeness.is_none() && self.of_repeats.contains_key(situation) => {
                through(&self.of_repeats)
            }
            outcome => outcome,
        }
    }

    /// Whether a reading may be acted on.
    pub fn admit(&self, reading: &Reading<'_>, situation: &Situation) -> Result<(), Refusal> {
        if reading.is_corrected {
            return Ok(());
        }
        let likeness = (!reading.is_repeat).then_some(reading.likeness);
        let gate = self.passed_by(situation, reading.margin, likeness)?;

        let agrees = |lesson: &Lesson| lesson.to.as_deref() == reading.to;
        let like = reading
            .of_others
            .iter()
            .filter(|(_, likeness)| *likeness >= gate.least_likeness);
        let of_others: Vec<&Lesson> = like.map(|(lesson, _)| *lesson).collect();
        let do_others_object = !of_others.is_empty() && !of_others.into_iter().any(agrees);
        if do_others_object || !reading.corrections().all(agrees) {
            return Err(Refusal::Unsure);
        }
        Ok(())
    }
}

fn by_situation(points: Vec<Point>, agreement: f64) -> HashMap<Situation, Gate> {
    let mut grouped = HashMap::<&Situation, Vec<Point>>::default();
    for point in points {
        grouped.entry(point.situation).or_default().push(point);
    }
    let gate_of = |(situation, points): (&Situation, _)| {
        Some((situation.clone(), Gate::of(points, agreement)?))
    };
    grouped.into_iter().filter_map(gate_of).collect()
}

impl Gate {
    fn of(mut points: Vec<Point>, agreement: f64) -> Option<Self> {
        let least_likeness = least_likeness(&points);
        points.retain(|point| is_like(point.likeness, least_likeness));
        points.sort_by(|a, b| b.margin.total_cmp(&a.margin));
        Some(Self {
            least_margin: least_margin(&points, agreement)?,
            least_likeness,
        })
    }

    fn admit(self, margin: f32, likeness: Option<f32>) -> Result<(), Refusal> {
        if !is_like(likeness, self.least_likeness) {
            Err(Refusal::Unlike)
        } else if margin < self.least_margin {
            Err(Refusal::Unsure)
        } else {
            Ok(())
        }
    }
}

fn is_like(likeness: Option<f32>, least: f32) -> bool {
    likeness.is_none_or(|likeness| likeness >= least)
}

fn least_likeness(points: &[Point]) -> f32 {
    let right = points.iter().filter(|point| point.is_right);
    let mut novel: Vec<(f32, f64)> = right
        .filter_map(|point| Some((point.likeness?, point.weight)))
        .collect();
    novel.sort_by(|(a, _), (b, _)| a.total_cmp(b));

    let mut to_pass = UNLIKE_SHARE * novel.iter().map(|(_, weight)| weight).sum::<f64>();
    for (likeness, weight) in novel {
        to_pass -= weight;
        if to_pass <= 0.0 {
            return likeness.min(LIKE_ENOUGH);
        }
    }
    LIKE_ENOUGH
}

/// The lowest at which those above it agree often enough. `points` are by falling margin.
fn least_margin(points: &[Point], agreement: f64) -> Option<f32> {
    let mut least = None;
    let mut requests = 0.0;
    let mut expected_misses = 0.0;
    let mut of_others = 0;
    let mut misses_of_others = 0;

    for (at, (point, risk)) in points.iter().zip(risks(points)).enumerate() {
        requests += point.weight;
        expected_misses += point.weight * risk;
        if !point.is_of_main_owner {
            of_others += 1;
            misses_of_others += usize::from(!point.is_right);
        }
        let is_tied = (points.get(at + 1)).is_some_and(|next| next.margin == point.margin);
        if is_tied || at + 1 < MIN_TRIALS {
            continue;
        }

        // The next request is counted as a miss, so that little evidence earns little trust.
        let trials = (at + 1) as f64;
        let rate = (trials * expected_misses / requests + 1.0) / (trials + 1.0);
        // One owner's many requests must not hide that it is wrong for everybody else.
        if rate <= 1.0 - agreement && !is_too_many(misses_of_others, of_others, agreement) {
            least = Some(point.margin);
        }
    }
    least
}

/// The chance of a miss at each point, which can only rise as the margin falls: an isotonic regression.
///
/// An audit stands for many requests, so to count its own miss that often would make the gate jump.
fn risks(points: &[Point]) -> Vec<f64> {
    struct Stretch {
        misses: usize,
        points: usize,
    }

    let mut stretches: Vec<Stretch> = Vec::new();
    for point in points {
        let mut own = Stretch {
            misses: usize::from(!point.is_right),
            points: 1,
        };
        while let Some(riskier) =
            stretches.pop_if(|last| last.misses * own.points >= own.misses * last.points)
        {
            own.misses += riskier.misses;
            own.points += riskier.points;
        }
        stretches.push(own);
    }
    let risks = |of: Stretch| std::iter::repeat_n(of.misses as f64 / of.points as f64, of.points);
    stretches.into_iter().flat_map(risks).collect()
}

fn points_of(classifier: &Classifier) -> Vec<Point<'_>> {
    let points = classifier.trials.iter().map(|trial| {
        let lesson = &classifier.lessons[trial.lesson];
        let to = classifier.targets.get(trial.class);
        Point {
            situation: &lesson.situation,
            margin: trial.margin,
            likeness: trial.likeness,
            is_decidable: to.is_some_and(|to| !lesson.situation.closed.contains(to)),
            is_right: to == lesson.to.as_ref(),
            weight: match lesson.teacher {
                Teacher::Audit => AUDIT_ONE_IN.into(),
                _ => 1.0,
            },
            is_of_main_owner: classifier.main_owner.has_taught(lesson),
        }
    });
    points.collect()
}

/// The share of requests that it would decide, and the share of those on which it would agree.
///
/// Each trial is put to gates that were set without it. With an `agreement` of 0 there are none.
pub(crate) fn measure(classifier: &Classifier, agreement: f64) -> (f64, Option<f64>) {
    let points = points_of(classifier);
    let in_use = Gates::from_points(points.iter().copied(), agreement);
    if agreement > 0.0 && in_use.of_new.is_empty() && in_use.of_repeats.is_empty() {
        return (0.0, None);
    }

    let mut decided = Vec::new();
    for fold in 0..FOLDS {
        let (held_out, rest): (Vec<_>, Vec<_>) =
            (points.iter().enumerate()).partition(|(at, _)| at % FOLDS == fold);
        let gates = Gates::from_points(rest.into_iter().map(|(_, point)| *point), agreement);
        let is_admitted = |point: &Point| {
            let passed = gates.passed_by(point.situation, point.margin, point.likeness);
            point.is_decidable && passed.is_ok()
        };
        let held_out = held_out.into_iter().map(|(_, point)| *point);
        decided.extend(held_out.filter(|point| agreement == 0.0 || is_admitted(point)));
    }

    let requests = |points: &[Point]| points.iter().fold(0.0, |sum, point| sum + point.weight);
    if decided.is_empty() {
        return (f64::from(agreement == 0.0), None);
    }
    let all_decided = requests(&decided);
    decided.retain(|point| point.is_right && point.is_decidable);
    let agreed = requests(&decided) / all_decided;
    (all_decided / requests(&points), Some(agreed))
}

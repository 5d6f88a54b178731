//! What an evaluation found, as figures, a table and a page.

use std::collections::BTreeMap;
use std::fmt;

use handoff_runtime::Usage;
use minijinja::context;
use minijinja::value::Serde;
use serde::Serialize;

use crate::cases::Case;
use crate::coverage::Coverage;
use crate::eval::Trial;
use crate::words::{self, brief};

const NONE: &str = "(no agent)";
const MAX_PAIRS: usize = 10;
const MAX_INPUTS: usize = 3;
const MAX_ROWS: usize = 20;

/// How well some cases were routed. It prints as a table, and serialises to what `handoff eval --json` prints.
#[derive(Debug, Clone, Serialize)]
pub struct Evaluation {
    /// Those that came to a choice, or to none. The rest are `errors`.
    cases: usize,
    correct: usize,
    accuracy: f64,
    /// Wilson's, at 95%.
    interval: Interval,
    /// Over the cases that expect an agent.
    accuracy_in_scope: Option<f64>,
    shortlist_recall: Option<f64>,
    /// Nothing unless a case came to a learned router.
    #[serde(skip_serializing_if = "Option::is_none")]
    learned: Option<Coverage>,
    recall: Vec<Recall>,
    confusion: Vec<Cell>,
    confused: Vec<Confused>,
    usage: Usage,
    latency_ms: Latency,
    errors: Vec<Unheard>,
    #[serde(skip)]
    is_stopped: bool,
}

#[derive(Debug, Clone, Serialize)]
struct Interval {
    low: f64,
    high: f64,
}

#[derive(Debug, Clone, Serialize)]
struct Recall {
    agent: Option<String>,
    recall: Option<f64>,
    cases: usize,
    correct: usize,
}

#[derive(Debug, Clone, Serialize)]
struct Cell {
    expect: Option<String>,
    got: Option<String>,
    count: usize,
}

#[derive(Debug, Clone, Serialize)]
struct Confused {
    #[serde(flatten)]
    cell: Cell,
    expect_description: Option<String>,
    got_description: Option<String>,
    inputs: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
struct Latency {
    median: f64,
    p95: f64,
}

#[derive(Debug, Clone, Serialize)]
struct Unheard {
    line: u64,
    message: String,
}

pub(crate) fn share(outcomes: impl Iterator<Item = bool>) -> Option<f64> {
    let (right, all) = outcomes.fold((0_u32, 0_u32), |(right, all), is_right| {
        (right + u32::from(is_right), all + 1)
    });
    (all > 0).then(|| f64::from(right) / f64::from(all))
}

fn wilson(share: f64, cases: f64) -> Interval {
    let z2 = 1.96_f64.powi(2);
    let (middle, half) = (
        share * cases + z2 / 2.0,
        (z2 * (share * (1.0 - share) * cases + z2 / 4.0)).sqrt(),
    );
    Interval {
        low: ((middle - half) / (cases + z2)).max(0.0),
        high: ((middle + half) / (cases + z2)).min(1.0),
    }
}

impl Evaluation {
    /// `targets` are the agents that can be chosen, with their descriptions.
    pub(crate) fn of<'a>(
        targets: &[(&str, &str)],
        tried: impl Iterator<Item = (&'a Case, &'a Trial)> + Clone,
    ) -> Self {
        let heard = tried
            .clone()
            .filter_map(|(case, trial)| Some((case, trial.got.as_ref().ok()?)));
        let mut cells = BTreeMap::<_, Vec<&str>>::new();
        heard.clone().for_each(|(case, got)| {
            cells
                .entry((&case.expect, got))
                .or_default()
                .push(&case.input)
        });
        let cell =
            |((expect, got), inputs): (&(&Option<String>, &Option<String>), &Vec<&str>)| Cell {
                expect: (*expect).clone(),
                got: (*got).clone(),
                count: inputs.len(),
            };
        let described = |name: &Option<String>| {
            targets
                .iter()
                .find(|(known, _)| Some(*known) == name.as_deref())
                .map(|(_, text)| (*text).into())
        };
        let mut confused: Vec<_> = cells
            .iter()
            .filter(|((expect, got), _)| expect != got)
            .collect();
        confused.sort_by_key(|(_, inputs)| std::cmp::Reverse(inputs.len()));
        let confused = confused
            .into_iter()
            .take(MAX_PAIRS)
            .map(|(pair, inputs)| Confused {
                cell: cell((pair, inputs)),
                expect_description: described(pair.0),
                got_description: described(pair.1),
                inputs: inputs
                    .iter()
                    .take(MAX_INPUTS)
                    .map(|input| brief(input, 300))
                    .collect(),
            });
        let confusion: Vec<Cell> = cells.iter().map(cell).collect();
        let recall = targets
            .iter()
            .map(|(name, _)| Some(name.to_string()))
            .chain([None])
            .map(|agent| {
                let row = confusion.iter().filter(|cell| cell.expect == agent);
                let correct = row
                    .clone()
                    .filter(|cell| cell.got == agent)
                    .map(|cell| cell.count)
                    .sum();
                let cases: usize = row.map(|cell| cell.count).sum();
                Recall {
                    recall: (cases > 0).then(|| correct as f64 / cases as f64),
                    cases,
                    correct,
                    agent: agent.clone(),
                }
            });
        let mut times: Vec<f64> = tried
            .clone()
            .filter(|(_, trial)| trial.got.is_ok())
            .map(|(_, trial)| trial.time.as_micros() as f64 / 1000.0)
            .collect();
        times.sort_by(f64::total_cmp);
        let within = |percent: usize| {
            times
                .get(times.len() * percent / 100)
                .copied()
                .unwrap_or(0.0)
        };
        let is_right = |(case, got): (&Case, &Option<String>)| case.expect == *got;
        let accuracy = share(heard.clone().map(is_right)).unwrap_or(0.0);
        let guessed = tried.clone();
        let guessed = guessed.filter_map(|(case, trial)| Some((case, trial.guess.as_ref()?)));
        Self {
            cases: times.len(),
            correct: heard.clone().filter(|&heard| is_right(heard)).count(),
            accuracy,
            interval: wilson(accuracy, times.len() as f64),
            accuracy_in_scope: share(
                heard
                    .filter(|(case, _)| case.expect.is_some())
                    .map(is_right),
            ),
            shortlist_recall: share(tried.clone().filter_map(|(_, trial)| trial.was_offered)),
            learned: Coverage::of(&Vec::from_iter(guessed)),
            recall: recall.collect(),
            confused: confused.collect(),
            usage: tried.clone().map(|(_, trial)| trial.usage).sum(),
            latency_ms: Latency {
                median: within(50),
                p95: within(95),
            },
            is_stopped: tried
                .clone()
                .any(|(_, trial)| trial.is_stopped && trial.got.is_err()),
            errors: tried
                .filter_map(|(case, trial)| {
                    Some(Unheard {
                        line: case.line,
                        message: trial.got.clone().err()?,
                    })
                })
                .collect(),
            confusion,
        }
    }

    /// The share of cases that went where they should, from 0 to 1. Those with an error are left out.
    pub fn accuracy(&self) -> f64 {
        self.accuracy
    }

    /// How many cases came to no verdict, because of a failure or a limit.
    pub fn errors(&self) -> usize {
        self.errors.len()
    }

    /// Whether a limit was among those causes.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// A self-contained page with the confusion matrix.
    pub fn to_html(&self) -> String {
        let used = |recall: &&Recall| {
            recall.cases > 0 || self.confusion.iter().any(|cell| cell.got == recall.agent)
        };
        let agents: Vec<&Recall> = self.recall.iter().filter(used).collect();
        let counts: BTreeMap<_, _> = self
            .confusion
            .iter()
            .map(|cell| ((&cell.expect, &cell.got), cell.count))
            .collect();
        let row = |row: &&Recall| {
            agents
                .iter()
                .map(|column| {
                    counts
                        .get(&(&row.agent, &column.agent))
                        .copied()
                        .unwrap_or(0)
                })
                .collect::<Vec<_>>()
        };
        let matrix: Vec<_> = agents.iter().map(row).collect();
        let values = context! { eval => Serde(self), agents => Serde(&agents), matrix => Serde(&matrix), headline => self.headline(), nobody => NONE };
        crate::page::render(include_str!("eval.html"), values)
    }

    fn headline(&self) -> Vec<String> {
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        let Interval { low, high } = self.interval;
        let lines = [
            Some(format!(
                "accuracy {} ({} of {}; 95% interval {} to {})",
                percent(self.accuracy),
                self.correct,
                self.cases,
                percent(low),
                percent(high)
            )),
            self.accuracy_in_scope
                .filter(|&share| share != self.accuracy)
                .map(|share| format!("{} of the cases that expect an agent", percent(share))),
            self.shortlist_recall
                .map(|share| format!("the expected agent was on {} of shortlists", percent(share))),
            self.learned.as_ref().map(Coverage::headline),
            Some(format!(
                "{}; median {:.0} ms, 95% within {:.0} ms",
                words::usage(&self.usage),
                self.latency_ms.median,
                self.latency_ms.p95
            )),
            self.errors.first().map(|first| {
                format!(
                    "{} came to no verdict, first at line {}: {}",
                    self.errors.len(),
                    first.line,
                    first.message
                )
            }),
        ];
        lines.into_iter().flatten().collect()
    }
}

impl fmt::Display for Evaluation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |agent: &Option<String>| brief(agent.as_deref().unwrap_or(NONE), 60);
        let mut rows: Vec<&Recall> = self
            .recall
            .iter()
            .filter(|recall| recall.cases > 0)
            .collect();
        rows.sort_by(|a, b| (a.correct * b.cases).cmp(&(b.correct * a.cases)));
        f.write_str(&self.headline().join("\n"))?;
        if let Some(learned) = &self.learned {
            learned.fmt(f)?;
        }
        f.write_str("\n\nrecall  cases  agent")?;
        for Recall {
            agent,
            recall,
            cases,
            ..
        } in rows.iter().take(MAX_ROWS)
        {
            write!(
                f,
                "\n{:5.0}%  {cases:5}  {}",
                100.0 * recall.unwrap_or(0.0),
                name(agent)
            )?;
        }
        if rows.len() > MAX_ROWS {
            write!(
                f,
                "\nand {} that did as well or better",
                rows.len() - MAX_ROWS
            )?;
        }
        for Confused {
            cell,
            expect_description,
            got_description,
            inputs,
        } in self.confused.iter().take(MAX_PAIRS / 2)
        {
            write!(
                f,
                "\n\n{} for {} went to {}",
                cell.count,
                name(&cell.expect),
                name(&cell.got)
            )?;
            for (agent, description) in [
                (&cell.expect, expect_description),
                (&cell.got, got_description),
            ] {
                description.iter().try_for_each(|description| {
                    write!(f, "\n  {}: {}", name(agent), brief(description, 200))
                })?;
            }
            inputs
                .iter()
                .try_for_each(|input| write!(f, "\n  > {}", brief(input, 110)))?;
        }
        Ok(())
    }
}

//! What a change would have done to stored runs, as text, JSON or a page.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use handoff_runtime::internal::inspect::{Compared, InputSize, Route, Verdict};
use handoff_runtime::{RunSummary, Stop, StopKind, Usage, Usd};
use minijinja::context;
use minijinja::value::Serde;
use serde::{Serialize, Serializer};

use crate::page::render;
use crate::words::{self, brief};

/// The most runs that are named of those with no verdict, and of each move on a terminal and on a page.
const MAX_NAMED: usize = 100;
const MAX_PRINTED: usize = 10;
const MAX_ON_PAGE: usize = 200;

/// Which stored runs would go another way. It prints as `handoff compare` does, and serialises to its JSON.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Comparison {
    run_count: u64,
    changed: Vec<ChangedRun>,
    undecided: Unsettled,
    failed: Unsettled,
    skipped_count: u64,
    input: InputChange,
    usage: Usage,
    #[serde(skip)]
    is_stopped: bool,
}

/// A stored run that would go another way.
#[derive(Debug, Clone, Serialize)]
pub struct ChangedRun {
    run_id: String,
    input_preview: String,
    before: Vec<Arc<str>>,
    after: Vec<Arc<str>>,
    reason_before: Option<Arc<str>>,
    reason_after: Option<Arc<str>>,
    stop_before: Option<StopKind>,
    stop_after: Option<StopKind>,
    /// The two routes in words, from where they part.
    #[serde(skip)]
    parting: (String, String),
    input: InputChange,
}

impl ChangedRun {
    /// Its id.
    pub fn run_id(&self) -> &str {
        &self.run_id
    }

    /// The agents that it came to.
    pub fn before(&self) -> &[Arc<str>] {
        &self.before
    }

    /// Those that it would come to now, as far as it could be followed.
    pub fn after(&self) -> &[Arc<str>] {
        &self.after
    }
}

/// Runs with no verdict.
#[derive(Debug, Clone, Default, Serialize)]
struct Unsettled {
    count: u64,
    runs: Vec<UnsettledRun>,
}

#[derive(Debug, Clone, Serialize)]
struct UnsettledRun {
    run_id: String,
    why: String,
}

/// Of the calls whose requests have changed.
#[derive(Debug, Clone, Copy, Default)]
struct InputChange {
    before: InputSize,
    after: InputSize,
}

impl InputChange {
    fn add(&mut self, more: Self) {
        for (sum, more) in [
            (&mut self.before, more.before),
            (&mut self.after, more.after),
        ] {
            sum.tokens = sum.tokens.saturating_add(more.tokens);
            sum.cost += more.cost;
        }
    }

    fn tokens(self) -> i128 {
        i128::from(self.after.tokens) - i128::from(self.before.tokens)
    }

    /// Its sign, and its size.
    fn cost(self) -> (&'static str, Usd) {
        match self.after.cost >= self.before.cost {
            true => ("+", self.after.cost - self.before.cost),
            false => ("-", self.before.cost - self.after.cost),
        }
    }
}

impl fmt::Display for InputChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, cost) = self.cost();
        write!(f, "{:+} tokens, {sign}{cost}", self.tokens())
    }
}

impl Serialize for InputChange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (sign, cost) = self.cost();
        let cost = serde_json::json!(cost);
        let fields = serde_json::json!({
            "tokens_before": self.before.tokens,
            "tokens_after": self.after.tokens,
            "cost_change_usd": format!("{}{}", sign.trim_start_matches('+'), cost.as_str().unwrap_or_default()),
        });
        fields.serialize(serializer)
    }
}

impl Unsettled {
    fn add(&mut self, run: &RunSummary, why: &Stop) {
        self.count += 1;
        if self.runs.len() < MAX_NAMED {
            self.runs.push(UnsettledRun {
                run_id: run.run_id().into(),
                why: why.message().into(),
            });
        }
    }
}

/// The runs that part from their record in the same way.
struct Move<'a> {
    parting: &'a (String, String),
    runs: Vec<&'a ChangedRun>,
}

impl Comparison {
    pub(crate) fn skip(&mut self) {
        self.skipped_count += 1;
    }

    pub(crate) fn add(&mut self, run: &RunSummary, found: Result<Compared, Stop>) {
        self.run_count += 1;
        let found = match found {
            Ok(found) => found,
            Err(stop) => return self.failed.add(run, &stop),
        };
        let input = InputChange {
            before: found.input_before,
            after: found.input_after,
        };
        self.input.add(input);
        self.usage += found.usage;

        match found.verdict {
            Verdict::Same => {}
            Verdict::Undecided(why) => self.undecided.add(run, &why),
            Verdict::Failed(why) => {
                self.is_stopped |= why.kind().is_limit();
                self.failed.add(run, &why);
            }
            Verdict::Moved => self.changed.push(ChangedRun {
                run_id: run.run_id().into(),
                input_preview: run.input_preview().into(),
                parting: parting(&found.before, &found.after),
                before: found.before.path,
                after: found.after.path,
                reason_before: found.before.reason,
                reason_after: found.after.reason,
                stop_before: found.before.stop,
                stop_after: found.after.stop,
                input,
            }),
        }
    }

    /// How many runs were compared. Forks, and runs that are erased or under way, are not.
    pub fn run_count(&self) -> u64 {
        self.run_count
    }

    /// The runs that would go another way.
    pub fn changed(&self) -> &[ChangedRun] {
        &self.changed
    }

    /// How many left their record before their route could be told, as for a tool that would have had to run.
    pub fn undecided(&self) -> u64 {
        self.undecided.count
    }

    /// How many could not be read, or needed a call that failed or that the caps refused.
    pub fn errors(&self) -> u64 {
        self.failed.count
    }

    /// Whether a cap was among the causes.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// What was spent on asking anew.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// A self-contained page.
    pub fn to_html(&self) -> String {
        let as_json = |group: Move<'_>| {
            let runs = group.runs.iter().take(MAX_ON_PAGE);
            let runs =
                runs.map(|run| serde_json::json!({"run": run, "input": run.input.to_string()}));
            serde_json::json!({"parting": group.parting, "count": group.runs.len(), "runs": Vec::from_iter(runs)})
        };
        let moves: Vec<_> = self.moves().into_iter().map(as_json).collect();
        let unsettled = self
            .unsettled()
            .map(|(words, runs)| serde_json::json!([words, runs]));
        render(
            include_str!("compare.html"),
            context! { headline => self.headline(), moves => Serde(&moves), unsettled => Serde(&unsettled) },
        )
    }

    /// The most common first.
    fn moves(&self) -> Vec<Move<'_>> {
        let mut by_parting: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for run in &self.changed {
            by_parting.entry(&run.parting).or_default().push(run);
        }
        let moves = by_parting
            .into_iter()
            .map(|(parting, runs)| Move { parting, runs });
        let mut moves: Vec<Move<'_>> = moves.collect();
        moves.sort_by_key(|group| std::cmp::Reverse(group.runs.len()));
        moves
    }

    fn unsettled(&self) -> [(&'static str, &Unsettled); 2] {
        [
            (
                "left the record before the route could be told",
                &self.undecided,
            ),
            ("could not be compared", &self.failed),
        ]
    }

    fn headline(&self) -> Vec<String> {
        let mut lines = vec![
            format!(
                "{} of {} would go another way",
                self.changed.len(),
                runs(self.run_count)
            ),
            format!(
                "the input of the changed requests, over all runs: {}",
                self.input
            ),
            format!("asked anew: {}", words::usage(&self.usage)),
        ];
        if self.skipped_count > 0 {
            lines.push(format!(
                "left out as forks, erased or under way: {}",
                runs(self.skipped_count)
            ));
        }
        lines
    }
}

fn runs(count: u64) -> String {
    format!("{count} {}", if count == 1 { "run" } else { "runs" })
}

/// Each route from the last agent that they share, to the first step that they do not.
fn parting(before: &Route, after: &Route) -> (String, String) {
    let shared = before
        .path
        .iter()
        .zip(&after.path)
        .take_while(|(then, now)| then == now)
        .count();
    let words = |route: &Route| {
        let from = shared
            .checked_sub(1)
            .map_or("(start)", |last| &route.path[last]);
        let to = match (route.path.get(shared), route.stop) {
            (Some(agent), _) => agent.to_string(),
            (None, Some(kind)) => format!("({kind} stop)"),
            (None, None) => "(no further)".into(),
        };
        format!("{from} -> {to}")
    };
    (words(before), words(after))
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline().join("\n"))?;
        let more = |count: usize| count.checked_sub(MAX_PRINTED).filter(|&more| more > 0);

        for Move {
            parting: (before, after),
            runs: moved,
        } in self.moves()
        {
            write!(
                f,
                "\n\n{}: was {}, now {}",
                runs(moved.len() as u64),
                brief(before, 200),
                brief(after, 200)
            )?;
            for run in moved.iter().take(MAX_PRINTED) {
                write!(
                    f,
                    "\n  {}  {}  [input {}]",
                    run.run_id,
                    brief(&run.input_preview, 60),
                    run.input
                )?;
                for (when, reason) in [("was", &run.reason_before), ("now", &run.reason_after)] {
                    if let Some(reason) = reason {
                        write!(f, "\n    {when}: {}", brief(reason, 100))?;
                    }
                }
            }
            if let Some(more) = more(moved.len()) {
                write!(f, "\n  and {more} more, which --json lists")?;
            }
        }

        for (words, unsettled) in self
            .unsettled()
            .into_iter()
            .filter(|(_, runs)| runs.count > 0)
        {
            write!(f, "\n\n{} {words}", runs(unsettled.count))?;
            for run in unsettled.runs.iter().take(MAX_PRINTED) {
                write!(f, "\n  {}  {}", run.run_id, brief(&run.why, 300))?;
            }
            if let Some(more) = more(unsettled.count as usize) {
                write!(f, "\n  and {more} more")?;
            }
        }
        Ok(())
    }
}

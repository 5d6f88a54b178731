//! Putting labelled requests to a topology.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::StreamExt;
use handoff_runtime::internal::inspect::{
    Guess, as_trial, choices_of, guesses_in, outline_of, probe,
};
use handoff_runtime::{
    ChosenBy, Handoff, Report, Request, Runtime, Scope, SetupError, StopKind, Usage,
};

use crate::cases::{Case, Cases};
use crate::score::Evaluation;

/// A measurement of how well a runtime routes. By default only the entry's first choice is asked for, and no tool runs.
#[derive(Debug, Clone)]
pub struct Eval {
    runtime: Runtime,
    concurrency: usize,
    is_whole_path: bool,
    request: Request,
}

/// What came of one case.
pub(crate) struct Trial {
    /// The agent that was chosen, if any. The error says why no choice was heard.
    pub got: Result<Option<String>, String>,
    /// Whether the expected agent was on offer, where a shortlist was made.
    pub was_offered: Option<bool>,
    /// That of the learned router which had the expected agent among its best, or else of the first.
    pub guess: Option<Guess>,
    pub is_stopped: bool,
    pub usage: Usage,
    pub time: Duration,
}

impl Eval {
    /// Eight cases at a time.
    pub fn new(runtime: &Runtime) -> Self {
        Self {
            runtime: runtime.clone(),
            concurrency: 8,
            is_whole_path: false,
            request: Request::default(),
        }
    }

    /// The most cases at a time.
    pub fn concurrency(self, cases: usize) -> Self {
        Self {
            concurrency: cases.max(1),
            ..self
        }
    }

    /// Runs each case to its end, tools included. It is right if a choice anywhere on its path is the expected agent.
    pub fn whole_path(self) -> Self {
        Self {
            is_whole_path: true,
            ..self
        }
    }

    /// What each case's text is added to, such as variables, or limits with a pool that caps all cases together.
    pub fn request(self, request: Request) -> Self {
        Self { request, ..self }
    }

    /// Calls `on_case` as each ends. It fails before any call if a case expects an agent that could never be chosen.
    pub async fn run(
        self,
        mut cases: Cases,
        mut on_case: impl FnMut(),
    ) -> Result<Evaluation, SetupError> {
        let (outline, choices) = (
            outline_of(self.runtime.topology()),
            choices_of(self.runtime.topology()),
        );
        let entry = &outline.nodes[outline.entry].name;
        let mut targets: Vec<(&str, &str)> = choices
            .iter()
            .filter(|(source, _)| self.is_whole_path || source == entry)
            .flat_map(|(_, targets)| targets.clone())
            .collect();
        let mut seen = std::collections::HashSet::new();
        targets.retain(|(name, _)| seen.insert(*name));
        if targets.is_empty() {
            return Err(SetupError::new(
                format!("`{entry}` has no handoff to choose"),
                "give it `handoffs`, or follow whole paths",
            ));
        }
        let among = if self.is_whole_path {
            "the target of any handoff".into()
        } else {
            format!("a handoff of `{entry}`")
        };
        cases.resolve(
            &Vec::from_iter(targets.iter().map(|(name, _)| *name)),
            &among,
        )?;
        let (is_spent, this) = (&AtomicBool::new(false), &self);
        let trying = futures::stream::iter(0..cases.list.len()).map(|at| {
            let case = &cases.list[at];
            async move { (at, this.trial(case, is_spent).await) }
        });
        let mut trials: Vec<_> = trying
            .buffer_unordered(self.concurrency)
            .inspect(|_| on_case())
            .collect()
            .await;
        trials.sort_by_key(|(at, _)| *at);
        Ok(Evaluation::of(
            &targets,
            cases.list.iter().zip(trials.iter().map(|(_, trial)| trial)),
        ))
    }

    async fn trial(&self, case: &Case, is_spent: &AtomicBool) -> Trial {
        if is_spent.load(Ordering::Relaxed) {
            let got = Err("not tried, since the budget was spent".into());
            return Trial {
                got,
                was_offered: None,
                guess: None,
                is_stopped: true,
                usage: Usage::default(),
                time: Duration::ZERO,
            };
        }
        let (request, started) = (
            as_trial(self.request.clone()).part(handoff_runtime::Part::text(&case.input)),
            Instant::now(),
        );
        let run = self.runtime.run(if self.is_whole_path {
            request
        } else {
            probe(request)
        });
        let report: Report = run.await.unwrap_or_else(|error| error.report().clone());
        let (chosen, expect) = (
            report
                .handoffs()
                .iter()
                .filter(|handoff| !matches!(handoff.chosen_by(), ChosenBy::Fixed | ChosenBy::Code)),
            case.expect.as_deref(),
        );
        // Going to the edge for when it is unsure is a router's way of choosing no agent.
        let target = |handoff: &Handoff| {
            (handoff.chosen_by() != ChosenBy::Unsure || Some(handoff.to()) == expect)
                .then(|| handoff.to().to_owned())
        };
        let choice = chosen
            .clone()
            .find(|handoff| Some(handoff.to()) == expect)
            .or(chosen.clone().next_back());
        let stop = report.stop().filter(|stop| {
            stop.kind() != StopKind::NoProgress && (self.is_whole_path || choice.is_none())
        });
        let is_right = choice.is_some_and(|handoff| Some(handoff.to()) == expect);
        is_spent.fetch_or(
            stop.is_some_and(|stop| matches!(stop.scope(), Scope::Pool(_))),
            Ordering::Relaxed,
        );
        let shortlisted = chosen
            .clone()
            .next()
            .filter(|handoff| handoff.chosen_by() == ChosenBy::Shortlist);
        let guesses = guesses_in(&report);
        let is_about_expected = |guess: &&Guess| {
            let mut targets = guess.scores.iter().map(|(target, _)| &**target);
            expect.is_some_and(|expect| targets.any(|target| target == expect))
        };
        let guess = guesses.iter().find(is_about_expected).or(guesses.first());
        Trial {
            got: stop.filter(|_| !is_right).map_or_else(
                || Ok(choice.and_then(target)),
                |stop| Err(stop.message().into()),
            ),
            was_offered: shortlisted
                .zip(expect)
                .map(|(handoff, expect)| handoff.candidates().any(|name| name == expect)),
            guess: guess.cloned(),
            is_stopped: stop.is_some_and(|stop| stop.kind().is_limit()),
            usage: report.usage(),
            time: started.elapsed(),
        }
    }
}

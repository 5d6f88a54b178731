//! A run as it goes, on stderr. One draft streams at a time, and whatever happens meanwhile waits for its end.

use std::collections::{HashMap, HashSet};

use anstyle::Style;
use handoff::{ChosenBy, DraftOutcome, Event, Handoff, Scope};
use handoff_inspect::brief;

use crate::terminal::{BOLD, DIM, say};

const MAX_CHARACTERS: usize = 100;

#[derive(Default)]
pub struct Live {
    /// The visit whose draft is on the screen.
    streaming: Option<u32>,
    others: HashMap<u32, String>,
    waiting: Vec<(Style, String)>,
    has_started: bool,
    /// The run's answer is the last draft that was shown.
    pub shown_final: bool,
    /// The lines and drafts that this drive has come to, and those of them that the one before has shown.
    seen: Vec<String>,
    stale: Vec<String>,
    drafts: HashMap<u32, String>,
    /// The visits whose draft was shown by the drive before.
    muted: HashSet<u32>,
}

impl Live {
    /// For the same run after a pause, which goes over what has been shown on its way to what is new.
    pub fn going_on(self) -> Self {
        Self {
            stale: self.seen,
            ..Self::default()
        }
    }

    fn is_stale(&mut self, text: &str) -> bool {
        self.stale
            .iter()
            .position(|stale| stale == text)
            .map(|at| self.stale.swap_remove(at))
            .is_some()
    }

    /// Keeps track of drafts, and says whether this event is of one that has been shown.
    fn is_muted(&mut self, event: &Event) -> bool {
        match event {
            Event::Text { visit, text, .. } => {
                self.drafts.entry(*visit).or_default().push_str(text);
                if self.is_stale(text) {
                    self.muted.insert(*visit);
                }
                self.muted.contains(visit)
            }
            Event::DraftEnded { visit, .. } => {
                self.seen.extend(self.drafts.remove(visit));
                self.muted.remove(visit)
            }
            _ => false,
        }
    }

    pub fn show(&mut self, event: &Event) {
        if self.is_muted(event) {
            return;
        }
        match event {
            Event::AgentStarted { agent, .. }
                if !std::mem::replace(&mut self.has_started, true) =>
            {
                self.line(format!("> {agent}"))
            }
            Event::Handoff(handoff) => self.line(format!(
                "> {} -> {}{}",
                handoff.from(),
                handoff.to(),
                why(handoff)
            )),
            Event::Text {
                visit, agent, text, ..
            } => {
                if self.streaming.is_none() {
                    self.streaming = Some(*visit);
                    say(BOLD, &format!("{agent}: "));
                    say(Style::new(), &self.others.remove(visit).unwrap_or_default());
                }
                if self.streaming == Some(*visit) {
                    say(Style::new(), text);
                } else {
                    self.others.entry(*visit).or_default().push_str(text);
                }
            }
            Event::DraftEnded {
                visit,
                agent,
                outcome,
                ..
            } => {
                let mark = if *outcome == DraftOutcome::Discarded {
                    " [discarded]\n"
                } else {
                    "\n"
                };
                self.shown_final = *outcome == DraftOutcome::Final;
                if self
                    .streaming
                    .take_if(|streaming| streaming == visit)
                    .is_some()
                {
                    say(DIM, mark);
                } else {
                    let text = self.others.remove(visit).unwrap_or_default();
                    self.waiting.extend([
                        (BOLD, format!("{agent}: ")),
                        (Style::new(), text),
                        (DIM, mark.into()),
                    ]);
                }
            }
            Event::ToolStarted {
                agent,
                tool,
                arguments,
                ..
            } => self.line(format!(
                "  {agent} calls {tool} {}",
                brief(arguments, MAX_CHARACTERS)
            )),
            Event::ToolFinished { tool, result, .. } => {
                self.line(format!("  {tool} gave {}", brief(result, MAX_CHARACTERS)))
            }
            Event::Retry {
                model, error, wait, ..
            } => self.line(format!(
                "  trying {model} in {:.1} s, after: {}",
                wait.as_secs_f64(),
                brief(error, MAX_CHARACTERS)
            )),
            Event::BudgetWarning {
                scope, kind, share, ..
            } => {
                let owner = match scope {
                    Scope::Agent(name) => format!("agent {name}"),
                    Scope::Pool(name) => format!("pool {name}"),
                    _ => "the run".into(),
                };
                self.line(format!(
                    "warning: {owner} has used {:.0}% of its {kind} cap",
                    share * 100.0
                ));
            }
            _ => {}
        }
        if self.streaming.is_none() {
            self.waiting
                .drain(..)
                .for_each(|(style, text)| say(style, &text));
        }
    }

    fn line(&mut self, text: String) {
        if !self.is_stale(&text) {
            self.waiting.push((DIM, format!("{text}\n")));
        }
        self.seen.push(text);
    }
}

fn why(handoff: &Handoff) -> String {
    let kind = if handoff.returns() { "delegated" } else { "" };
    let cause = match handoff.chosen_by() {
        ChosenBy::Fixed => "then".into(),
        ChosenBy::Code => "sub-call".into(),
        ChosenBy::Unsure => "unsure".into(),
        ChosenBy::Embedding => handoff
            .scores()
            .take(3)
            .map(|(name, score)| format!("{name} {score:.2}"))
            .collect::<Vec<_>>()
            .join(", "),
        ChosenBy::Learned => "learned".into(),
        _ => brief(handoff.reason().unwrap_or_default(), MAX_CHARACTERS),
    };
    let words = [kind, &cause]
        .into_iter()
        .filter(|words| !words.is_empty())
        .collect::<Vec<_>>()
        .join(": ");
    if words.is_empty() {
        words
    } else {
        format!(" ({words})")
    }
}

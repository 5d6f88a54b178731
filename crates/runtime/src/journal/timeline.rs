//! A stored run, read back as visits and what was done in each. It needs no topology, and works for a run that never ended.

#![allow(missing_docs, reason = "the types' docs cover their fields")]

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use handoff_graph::Outline;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::backend::{RunData, StoreError};
use super::content_store::ContentStore;
use super::format::run::{StoredEnding, StoredHistory, StoredRequest};
use super::format::source::{Descriptions, StoredSource};
use super::{CallRow, Record, Row, add_by_model, code};
use super::{Correction, RunStatus, RunSummary};
use crate::base::approval::{Decision, Pending, PendingKind};
use crate::base::json::{MAX_LEVELS, is_within};
use crate::base::key::{branch_of, in_order, is_in_guardrail};
use crate::base::schema::Schema;
use crate::base::stop::StopKind;
use crate::base::usage::Usage;
use crate::conversation::history::History;
use crate::conversation::state::Changes;
use crate::conversation::transcript::Entry;
use crate::report::{ChosenBy, Guess, Handoff, Path, Report, ReportFields};

#[derive(Debug, Clone, Serialize)]
pub struct Timeline {
    #[serde(flatten)]
    pub summary: RunSummary,
    #[serde(skip)]
    pub outline: Outline,
    #[serde(skip)]
    pub origin: Option<Value>,
    pub input: String,
    /// What its caller knows its request by.
    #[serde(skip)]
    pub message_id: Option<String>,
    pub report: Option<Report>,
    /// It is no first turn of a conversation, or it was told where to start.
    #[serde(skip)]
    pub has_context: bool,
    /// What was done outside any visit: the summary of earlier turns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prelude: Vec<Act>,
    pub visits: Vec<TimelineVisit>,
    /// The versions of the topologies that it had before, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_versions: Vec<Option<String>>,
    /// The ids of the runs that were forked from it.
    pub forks: Vec<String>,
    /// Where people say that it should have gone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub corrections: Vec<Correction>,
    /// Each item that has awaited a decision, with that decision.
    pub approvals: Vec<ApprovalItem>,
}

#[derive(Debug, Clone, Serialize)]
pub struct ApprovalItem {
    #[serde(flatten)]
    pub item: Pending,
    pub decision: Option<Decision>,
    #[serde(skip)]
    schema: Option<Arc<Value>>,
}

impl ApprovalItem {
    /// Fails, saying why, unless the item can take the arguments that this decision gives.
    pub fn check_arguments(&self, decision: &Decision) -> Result<(), String> {
        let Some(arguments) = decision.arguments() else {
            return Ok(());
        };
        if !decision.is_approved() || decision.text().is_some() {
            return Err("only an approval can give other arguments".into());
        }
        if !arguments.is_object() || !is_within(arguments, MAX_LEVELS) {
            return Err(format!(
                "they must be a JSON object of at most {MAX_LEVELS} levels"
            ));
        }
        match (&self.schema, self.item.kind()) {
            (Some(schema), _) => Schema::new(Value::clone(schema)).check(arguments),
            // Release 93af803 stored no schema. The resume checks them.
            (None, PendingKind::Tool) => Ok(()),
            (None, _) => Err("it has none that can be changed".into()),
        }
    }
}

/// One time that a node had control.
#[derive(Debug, Clone, Serialize)]
pub struct TimelineVisit {
    pub agent: Arc<str>,
    /// How many delegations and composites it is inside.
    pub level: usize,
    pub iteration: u32,
    pub handoff: Option<Handoff>,
    /// The description of each target that was on offer for that handoff.
    pub offered: IndexMap<Arc<str>, Arc<str>>,
    /// What its own learned router made of the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learned: Option<Guess>,
    #[serde(skip)]
    pub is_in_guardrail: bool,
    pub at_ms: u64,
    /// With the visits inside it.
    pub time_ms: u64,
    /// Of its own calls.
    pub usage: Usage,
    pub instructions: Option<String>,
    /// Its first call was shown all that the visit at this position was, and then `shown`.
    pub shown_after: Option<usize>,
    pub shown: Vec<ShownEntry>,
    pub acts: Vec<Act>,
}

#[derive(Debug, Clone, Serialize)]
pub struct ShownEntry {
    pub author: String,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ActKind {
    Call,
    Tool,
    Approval,
    /// A question, or a tool that the caller runs.
    Question,
    /// Hooks that changed or answered something, or a `set`.
    Change,
}

/// A model call, a tool call, something that was put to a person, or a change that code made.
#[derive(Debug, Clone, Serialize)]
pub struct Act {
    pub kind: ActKind,
    /// The model's, the tool's or the target's.
    pub name: String,
    /// A tool's arguments, or the calls in a reply.
    pub detail: String,
    pub text: String,
    pub is_error: bool,
    /// It has begun, and a live process is waiting for its end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_running: bool,
    pub time_ms: u64,
    pub usage: Option<Usage>,
    /// What it changed of the state.
    #[serde(skip_serializing_if = "Changes::is_empty")]
    pub state: Changes,
}

/// The conversation as this run has left it.
pub fn history_after(data: RunData) -> Result<History, StoreError> {
    let contents = ContentStore::new(data.summary.owner(), data.content);
    let mut history = StoredHistory::unpack(&data.history, &contents)?;
    if let Some(ending) = data.ending {
        history.append(StoredEnding::unpack(&ending, &contents)?.turn());
    }
    Ok(history)
}

impl Timeline {
    pub fn of(data: RunData) -> Result<Self, StoreError> {
        let source = StoredSource::parse(&data.source)?;
        let descriptions = source.descriptions();
        let contents = ContentStore::new(None, data.content);
        let report = data
            .ending
            .map(|ending| StoredEnding::unpack(&ending, &contents))
            .transpose()?;
        let mut input = String::new();
        let mut has_context = false;
        let mut message_id = None;
        if !data.summary.is_erased() {
            let request: StoredRequest = contents.unpack(&data.request)?;
            input.extend(contents.list(&request.input)?.iter().map(Entry::in_words));
            has_context = request.start_at.is_some() || StoredHistory::has_turns(&data.history)?;
            message_id = request.message_id;
        }
        let mut reader = Reader {
            timeline: Self {
                summary: data.summary,
                outline: source.outline,
                origin: source.origin,
                input,
                message_id,
                report,
                has_context,
                prelude: Vec::new(),
                visits: Vec::new(),
                earlier_versions: Vec::new(),
                forks: Vec::new(),
                corrections: Vec::new(),
                approvals: Vec::new(),
            },
            decisions: contents.unpack_each(data.decisions)?,
            open: Vec::new(),
            lists: HashMap::new(),
            in_flight: HashSet::new(),
            descriptions: BTreeMap::from([(u32::MAX, descriptions)]),
            generation_of_choice: HashMap::new(),
        };
        let mut rows: Vec<(String, Row)> = contents.unpack_each(data.rows)?;
        rows.sort_by_cached_key(|(key, _)| (in_order(key), key.clone()));
        if reader.timeline.summary.status() == RunStatus::Running {
            reader.in_flight = latest_attempts(rows.iter().map(|(key, _)| &**key));
        }
        if !reader.timeline.summary.is_erased() {
            let by_model = &mut reader.timeline.summary.0.usage_by_model;
            by_model.clear();
            for (_, row) in &rows {
                add_by_model(by_model, &row.event);
            }
        }
        for (key, row) in rows {
            reader.read(&key, row, &contents)?;
        }

        let mut timeline = reader.timeline;
        if !timeline.summary.status().has_ended() && !timeline.summary.is_erased() {
            timeline.sum_up();
        }
        Ok(timeline)
    }

    /// What a report can say of a run that has no ending.
    pub(crate) fn partial_report(&self) -> ReportFields {
        let summary = &self.summary.0;
        let said = |visit: &TimelineVisit| {
            // A hook may have changed the reply, and then the call is not the last.
            let last = visit
                .acts
                .iter()
                .rfind(|act| act.name != code::SET)
                .filter(|act| {
                    act.kind == ActKind::Call
                        && !act.is_error
                        && !act.is_running
                        && act.detail.is_empty()
                })?;
            Some((visit.agent.clone(), last.text.as_str().into()))
        };
        let by_agent = summary.usage_by_agent.iter();
        let acts = self.visits.iter().flat_map(|visit| &visit.acts);
        ReportFields {
            agent: summary.path.last().cloned(),
            path: summary.path.clone(),
            handoffs: self
                .visits
                .iter()
                .filter_map(|visit| visit.handoff.clone())
                .collect(),
            outputs: self.visits.iter().filter_map(said).collect(),
            state: Changes::from_iter(acts.flat_map(|act| act.state.clone())).into(),
            usage: summary.usage,
            usage_by_agent: by_agent
                .map(|(agent, usage)| (agent.as_str().into(), *usage))
                .collect(),
            priced: summary.usage.cost().unwrap_or_default(),
            ..ReportFields::of(self.summary.run_id())
        }
    }

    /// The totals of a run that has no ending to give them.
    fn sum_up(&mut self) {
        let fields = &mut self.summary.0;
        fields.path = Path(
            self.visits
                .iter()
                .map(|visit| visit.agent.clone())
                .collect(),
        );
        fields.time_ms = self
            .visits
            .iter()
            .map(|visit| visit.at_ms.saturating_add(visit.time_ms))
            .max()
            .unwrap_or(0);
        (fields.usage, fields.usage_by_agent, fields.stop_kind) = Default::default();
        for visit in self.visits.iter().filter(|visit| !visit.usage.is_nothing()) {
            fields.usage += visit.usage;
            *fields
                .usage_by_agent
                .entry(visit.agent.to_string())
                .or_default() += visit.usage;
        }
        for usage in self.prelude.iter().filter_map(|act| act.usage) {
            fields.usage += usage;
        }
        fields.count_edges(
            self.visits
                .iter()
                .filter_map(|visit| visit.handoff.as_ref()),
        );
    }
}

struct Reader {
    timeline: Timeline,
    decisions: HashMap<String, Decision>,
    /// The latest visit of each branch around the row, outermost first.
    open: Vec<(String, usize)>,
    /// The visit that each list was first shown to.
    lists: HashMap<String, usize>,
    /// The rows that are under way if they have no outcome. Any other such row was cut off in an earlier drive.
    in_flight: HashSet<String>,
    /// By the last generation that had them.
    descriptions: BTreeMap<u32, Descriptions>,
    /// That in which each agent's latest reply was given.
    generation_of_choice: HashMap<Arc<str>, u32>,
}

/// Of keys in order, those of attempts that no other attempt and no question has followed.
fn latest_attempts<'a>(keys: impl Iterator<Item = &'a str>) -> HashSet<String> {
    let by_step: HashMap<&str, &str> = keys
        .filter_map(|key| Some((key.split_once('#')?.0, key)))
        .collect();
    by_step.into_values().map(String::from).collect()
}

/// What hooks did, in words. It is empty if they did nothing, or if the outcome is no hook's.
fn deed_of_hooks(setting: &str, outcome: &Value) -> String {
    let answer = &outcome["answered"]["answer"];
    let text = |of: &Value| of["text"].as_str().unwrap_or_default().to_owned();
    match setting {
        code::BEFORE_MODEL | code::BEFORE_TOOL if !answer.is_null() => {
            format!("answered: {}", text(answer))
        }
        code::BEFORE_MODEL if !outcome["changed"].is_null() => "changed the request".into(),
        code::BEFORE_TOOL if !outcome["changed"].is_null() => {
            format!("changed the arguments to {}", outcome["changed"])
        }
        code::AFTER_MODEL if !outcome.is_null() => format!("changed the reply: {}", text(outcome)),
        code::AFTER_TOOL if !outcome.is_null() => format!("changed the result: {}", text(outcome)),
        _ => String::new(),
    }
}

impl Reader {
    fn read(&mut self, key: &str, row: Row, contents: &ContentStore) -> Result<(), StoreError> {
        if let Record::Changed {
            version,
            descriptions,
        } = row.event
        {
            self.timeline.earlier_versions.push(version);
            let before = row.generation.saturating_sub(1);
            self.descriptions
                .insert(before, contents.get(&descriptions)?);
            return Ok(());
        }
        let branch = branch_of(key);
        self.open
            .retain(|(outer, _)| branch.starts_with(outer.as_str()));
        if let Record::Visit {
            handoff, iteration, ..
        } = &row.event
        {
            self.open.pop_if(|(outer, _)| outer == branch);
            let offered = handoff
                .as_deref()
                .map(|handoff| self.offered(handoff, row.generation));
            self.timeline.visits.push(TimelineVisit {
                offered: offered.unwrap_or_default(),
                learned: None,
                is_in_guardrail: is_in_guardrail(key),
                agent: row.agent.clone(),
                level: self.open.len(),
                iteration: *iteration,
                handoff: handoff.as_deref().map(|handoff| Handoff {
                    usage: Usage::default(),
                    ..handoff.clone()
                }),
                at_ms: row.at,
                time_ms: 0,
                usage: Usage::default(),
                instructions: None,
                shown_after: None,
                shown: Vec::new(),
                acts: Vec::new(),
            });
            self.open
                .push((branch.into(), self.timeline.visits.len() - 1));
        }
        for (_, open) in &self.open {
            let visit = &mut self.timeline.visits[*open];
            visit.time_ms = visit
                .time_ms
                .max(row.at.saturating_add(row.took).saturating_sub(visit.at_ms));
        }
        let at = self.open.last().map(|&(_, at)| at);
        let act = |kind, name: &str, detail: String, outcome: Result<String, String>| Act {
            kind,
            name: name.into(),
            detail,
            is_error: outcome.is_err(),
            text: outcome.unwrap_or_else(|words| words),
            is_running: false,
            time_ms: row.took,
            usage: None,
            state: Changes::new(),
        };
        let has_no_outcome = match &row.event {
            Record::Call(call) => call.reply.is_none() && call.error.is_none(),
            Record::Tool(tool) => tool.output.is_none(),
            _ => false,
        };
        let mut act = match row.event {
            Record::Call(call) => {
                self.generation_of_choice.insert(row.agent, row.generation);
                if let Some(at) = at {
                    self.called(at, key, &call, contents)?;
                }
                let calls = call.reply.iter().flat_map(|reply| reply.calls());
                let calls: Vec<String> = calls
                    .map(|call| format!("{} {}", call.name(), call.arguments()))
                    .collect();
                let error = || {
                    call.error
                        .clone()
                        .unwrap_or("No reply came before the run was cut off.".into())
                };
                let outcome = match &call.reply {
                    Some(_) if call.is_probe => Ok("A probe was answered.".into()),
                    None if call.is_probe => Err(format!("a probe: {}", error())),
                    Some(reply) => Ok(reply.text().into()),
                    None => Err(error()),
                };
                let detail = calls.join("\n");
                Act {
                    usage: Some(call.usage),
                    ..act(ActKind::Call, &call.model, detail, outcome)
                }
            }
            Record::Tool(tool) => {
                if let Some(at) = at {
                    self.charge(at, tool.usage.unwrap_or_default());
                }
                let outcome = match tool.output {
                    Some(output) if output.is_error => Err(output.text.to_string()),
                    Some(output) => Ok(output.text.to_string()),
                    None => Err("Nobody knows whether it took effect.".into()),
                };
                Act {
                    usage: tool.usage,
                    state: tool.state,
                    ..act(ActKind::Tool, &tool.name, tool.arguments, outcome)
                }
            }
            Record::Asked(asked) => {
                let pending = asked.pending;
                let (kind, awaited) = if pending.kind().wants_answer() {
                    (ActKind::Question, "an answer")
                } else {
                    (ActKind::Approval, "a decision")
                };
                let decision = self.decisions.remove(pending.id());
                let outcome = match &decision {
                    Some(decision) if decision.is_approved() => Ok(decision.to_string()),
                    Some(decision) => Err(decision.to_string()),
                    None if self.timeline.summary.stop_kind() == Some(StopKind::Cancelled) => {
                        Ok("was not decided before the run was cancelled".into())
                    }
                    None if self.has_ended_without(&pending) => Ok("is void".into()),
                    None => Ok(format!("awaits {awaited}, as item {}", pending.id())),
                };
                let act = act(
                    kind,
                    pending.name(),
                    pending.arguments().to_string(),
                    outcome,
                );
                self.timeline.approvals.push(ApprovalItem {
                    item: pending,
                    decision,
                    schema: asked.schema,
                });
                act
            }
            Record::Decided {
                setting,
                outcome,
                state,
            } => {
                if let Some(at) = at.filter(|_| setting == code::LEARNED) {
                    self.timeline.visits[at].learned = Guess::deserialize(&outcome).ok();
                }
                let deed = deed_of_hooks(&setting, &outcome);
                if deed.is_empty() && state.is_empty() {
                    return Ok(());
                }
                Act {
                    state,
                    ..act(ActKind::Change, &setting, String::new(), Ok(deed))
                }
            }
            Record::Visit { .. }
            | Record::Abandoned(_)
            | Record::RoundOver(_)
            | Record::BranchOver(_)
            | Record::Changed { .. } => return Ok(()),
        };
        if has_no_outcome && self.in_flight.contains(key) {
            act.is_running = true;
            act.is_error = false;
            act.text.clear();
        }
        match at {
            Some(at) => self.timeline.visits[at].acts.push(act),
            None => self.timeline.prelude.push(act),
        }
        Ok(())
    }

    /// Whether the run has changed its topology, and no longer awaits this.
    fn has_ended_without(&self, item: &Pending) -> bool {
        let awaits_others =
            |report: &Report| report.pending().iter().all(|open| open.id() != item.id());
        !self.timeline.earlier_versions.is_empty()
            && self.timeline.report.as_ref().is_some_and(awaits_others)
    }

    /// The descriptions as they were when the handoff was chosen, which may be before the generation that took it.
    fn offered(&self, handoff: &Handoff, taken_in: u32) -> IndexMap<Arc<str>, Arc<str>> {
        let generation = match handoff.chosen_by {
            ChosenBy::Fixed | ChosenBy::Code => return IndexMap::new(),
            ChosenBy::Model | ChosenBy::Shortlist => {
                self.generation_of_choice.get(&handoff.from).copied()
            }
            ChosenBy::Embedding | ChosenBy::Unsure | ChosenBy::Learned => None,
        };
        let then = self
            .descriptions
            .range(generation.unwrap_or(taken_in)..)
            .next();
        let described =
            |to: &Arc<str>| Some((to.clone(), then?.1.of_edge(&handoff.from, to)?.clone()));
        handoff.candidates.iter().filter_map(described).collect()
    }

    /// Puts usage down to the visit at this position, and to the handoff that led there.
    fn charge(&mut self, at: usize, usage: Usage) {
        let visits = &mut self.timeline.visits;
        let leg = self
            .open
            .iter()
            .rfind(|(_, open)| visits[*open].handoff.is_some());
        if let Some(handoff) = leg.and_then(|(_, open)| visits[*open].handoff.as_mut()) {
            handoff.usage += usage;
        }
        visits[at].usage += usage;
    }

    fn called(
        &mut self,
        at: usize,
        key: &str,
        call: &CallRow,
        contents: &ContentStore,
    ) -> Result<(), StoreError> {
        self.charge(at, call.usage);
        let visit = &mut self.timeline.visits[at];
        let is_aside = key.contains(code::HISTORY) || key.contains(code::LEARNED);
        if visit.instructions.is_none() && !is_aside {
            visit.instructions = Some(contents.get(&call.digest.instructions)?);
            let (link, entries) =
                contents.tail(&call.digest.shown, |link| self.lists.contains_key(link))?;
            visit.shown_after = self.lists.get(&link).copied();
            let author = |entry: &Entry| {
                entry
                    .author()
                    .unwrap_or(if entry.is_user() { "user" } else { "runtime" })
                    .into()
            };
            visit.shown = entries
                .iter()
                .map(|entry| ShownEntry {
                    author: author(entry),
                    text: entry.in_words(),
                })
                .collect();
            self.lists.entry(call.digest.shown.clone()).or_insert(at);
        }
        Ok(())
    }
}

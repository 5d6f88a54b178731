//! Taking a branch's finished work from its marks, where the topology that did it is gone.

use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::marks::{BRANCH_OVER, ROUND_OVER};
use super::{Effects, Evaluator, Mode, change};
use crate::base::Name;
use crate::base::key::{Key, OF_REQUEST, branch_of};
use crate::base::stop::Stop;
use crate::base::usage::Usage;
use crate::conversation::outputs::Output;
use crate::conversation::transcript::Entry;
use crate::journal::{Journal, Mark, Record, Row};
use crate::report::{ChosenBy, Handoff, Tally};

/// Where a branch stood when its topology changed.
pub(crate) struct Restored {
    pub standing: RestoredTo,
    /// Nothing if it had not handed off.
    pub depth: Option<u32>,
    /// The last agent that a chosen handoff reached.
    pub reached: Option<Name>,
}

pub(crate) enum RestoredTo {
    /// Its first visit, to this agent, was under way.
    FirstVisit(Name),
    LaterVisit {
        agent: Name,
        shown: Option<Vec<Entry>>,
        payload: Option<Arc<Value>>,
    },
    End {
        answer: Option<Output>,
        exits_loop: bool,
    },
}

/// A visit of the branch itself.
struct Visit<'j> {
    key: &'j str,
    step: u32,
    agent: &'j Name,
    handoff: Option<&'j Handoff>,
    mark: Option<&'j Mark>,
}

/// The past of one branch.
struct Past<'j> {
    journal: &'j Journal,
    start: Key,
    rows: Vec<(&'j String, &'j Row)>,
}

impl<'j> Past<'j> {
    /// Nothing in a comparison, which goes through the past again.
    fn of(journal: Option<&'j Journal>, effects: &Effects) -> Option<Self> {
        let journal =
            journal.filter(|_| effects.past.is_some() && effects.run.mode != Mode::Comparing)?;
        let start = effects.latest_key.at_step(0);
        let rows = journal.past_in(&start);
        Some(Self {
            journal,
            start,
            rows,
        })
    }

    fn step_of(&self, row: &str) -> u32 {
        self.start.step_of(row).map_or(0, |key| key.step())
    }

    fn visits(&self) -> Vec<Visit<'j>> {
        let own = self
            .rows
            .iter()
            .filter(|(key, _)| branch_of(key) == &*self.start.branch);
        let visit = |&(key, row): &(&'j String, &'j Row)| match &row.event {
            Record::Visit { handoff, mark, .. } => Some(Visit {
                key,
                step: self.step_of(key),
                agent: &row.agent,
                handoff: handoff.as_deref(),
                mark: mark.as_deref(),
            }),
            _ => None,
        };
        own.filter_map(visit).collect()
    }

    /// The mark in a row, if that is the branch's own and not of one under it.
    fn own_mark(&self, key: &str, row: &'j Row) -> Option<&'j Mark> {
        let hangs_as = |name| {
            self.start
                .at_step(self.step_of(key))
                .after(name)
                .to_string()
                == key
        };
        match &row.event {
            Record::Visit { mark, .. } if branch_of(key) == &*self.start.branch => mark.as_deref(),
            Record::RoundOver(mark) if hangs_as(ROUND_OVER) => Some(mark),
            Record::BranchOver(mark) if hangs_as(BRANCH_OVER) => Some(mark),
            _ => None,
        }
    }

    fn last_mark(&self) -> Option<(u32, &'j Row, &'j Mark)> {
        let marked = |&(key, row): &(&String, &'j Row)| {
            Some((self.step_of(key), row, self.own_mark(key, row)?))
        };
        self.rows.iter().rev().find_map(marked)
    }

    /// Puts these rows in the report, and their marks in the conversation.
    fn restore(
        &self,
        at: &mut Evaluator<'_>,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(), Stop> {
        let first_visit = self.visits().first().map(|visit| visit.key);
        // One for each branch that the row is in, outermost first.
        let mut open: Vec<(&str, Tally)> = Vec::new();
        for &(key, row) in self.rows.iter().filter(|(key, _)| is_wanted(key)) {
            self.journal.mark_read(key);
            if let Some(mark) = self.own_mark(key, row) {
                at.conversation.regain(self.journal.read_mark(mark)?.0);
            }

            let branch = branch_of(key);
            while let Some((_, ended)) = open.pop_if(|(outer, _)| !branch.starts_with(*outer)) {
                innermost(&mut open, at.tally).absorb(ended);
            }
            if branch != open.last().map_or(&*self.start.branch, |(outer, _)| outer) {
                open.push((branch, Tally::default()));
            }
            let tally = innermost(&mut open, at.tally);
            if let Record::Visit { handoff: Some(handoff), .. } = &row.event
                // A delegate's branch has crossed its edge already.
                && Some(&**key) != first_visit
            {
                cross(at.effects, tally, key, handoff);
            }
            count(row, tally);
        }
        while let Some((_, ended)) = open.pop() {
            innermost(&mut open, at.tally).absorb(ended);
        }
        Ok(())
    }

    fn restore_steps(
        &self,
        at: &mut Evaluator<'_>,
        steps: Range<u32>,
        except: &str,
    ) -> Result<(), Stop> {
        self.restore(at, |row| {
            steps.contains(&self.step_of(row)) && row != except
        })?;
        if let Some(past) = &mut at.effects.past {
            past.forget(|step| steps.contains(&step));
        }
        Ok(())
    }
}

fn innermost<'t>(open: &'t mut [(&str, Tally)], own: &'t mut Tally) -> &'t mut Tally {
    open.last_mut().map_or(own, |(_, tally)| tally)
}

fn cross(effects: &Effects, tally: &mut Tally, row: &str, handoff: &Handoff) {
    change::count_use(effects, row, handoff);
    tally.handed_off(Handoff {
        usage: Usage::default(),
        ..handoff.clone()
    });
}

fn count(row: &Row, tally: &mut Tally) {
    if let Some(usage) = change::usage_of(row) {
        tally.charge(&row.agent, usage);
    }
    match &row.event {
        Record::Visit { .. } => tally.begin_visit(row.agent.clone()),
        Record::Call(call) => {
            let citations = call.answer().into_iter().flat_map(|reply| &reply.citations);
            citations.for_each(|citation| tally.cite(citation));
        }
        Record::Abandoned(failure) => {
            tally.degrade(failure.kind());
            tally.errors.push(failure.clone());
        }
        _ => {}
    }
}

/// If the request has passed its guardrails under an earlier topology, puts them in the report and says so.
pub(crate) fn restore_guardrails(mut at: Evaluator<'_>) -> Result<bool, Stop> {
    let journal = at.effects.run.journal.clone();
    let Some(past) = Past::of(journal.as_deref(), at.effects) else {
        return Ok(false);
    };
    let keys = past.start.after(OF_REQUEST);
    past.restore(&mut at, |row| row.starts_with(&*keys.branch))?;
    Ok(true)
}

/// Restores a branch that is about to visit `first`, up to the start of its last visit or to its end.
pub(crate) fn restore_visits(
    mut at: Evaluator<'_>,
    first: &Name,
) -> Result<Option<Restored>, Stop> {
    let journal = at.effects.run.journal.clone();
    let Some(past) = Past::of(journal.as_deref(), at.effects) else {
        return Ok(None);
    };
    let mut visits = past.visits();
    let Some(begun) = visits.first() else {
        return Ok(None);
    };
    if !past.start.branch.is_empty() {
        check_is_same_child(&past, begun, first, at.effects)?;
    }
    let first_step = begun.step;

    let standing = if let Some((step, row, mark)) = past.last_mark()
        && matches!(row.event, Record::BranchOver(_))
    {
        past.restore_steps(&mut at, first_step..step + 1, "")?;
        at.effects.agent = row.agent.clone();
        RestoredTo::End {
            answer: past.journal.read_mark(mark)?.1,
            exits_loop: mark.exits_loop,
        }
    } else {
        let last_marked = visits.iter().rposition(|visit| visit.mark.is_some());
        visits.truncate(last_marked.unwrap_or(0) + 1);
        arrive(&past, &mut at, first_step, &visits[visits.len() - 1])?
    };

    let mut handoffs = visits.iter().skip(1).filter_map(|visit| visit.handoff);
    Ok(Some(Restored {
        standing,
        depth: handoffs.clone().next_back().map(|handoff| handoff.depth),
        reached: handoffs
            .rfind(|handoff| handoff.chosen_by != ChosenBy::Fixed)
            .map(|handoff| handoff.to.clone()),
    }))
}

/// Restores all that came before this visit.
fn arrive(
    past: &Past<'_>,
    at: &mut Evaluator<'_>,
    first_step: u32,
    visit: &Visit<'_>,
) -> Result<RestoredTo, Stop> {
    let agent = visit.agent.clone();
    if at.effects.run.plan.graph().find(&agent).is_none() {
        let difference = format!("it stands at `{agent}`, which is gone");
        return Err(past.journal.diverge(visit.key, &difference));
    }

    past.restore_steps(at, first_step..visit.step, "")?;
    if let Some(mark) = visit.mark {
        at.conversation.regain(past.journal.read_mark(mark)?.0);
    }
    let Some(handoff) = visit.handoff.filter(|_| visit.step != first_step) else {
        return Ok(RestoredTo::FirstVisit(agent));
    };
    cross(at.effects, at.tally, visit.key, handoff);

    let shown = visit.mark.and_then(|mark| mark.shown.as_deref());
    Ok(RestoredTo::LaterVisit {
        agent,
        shown: shown.map(|list| past.journal.list(list)).transpose()?,
        payload: handoff.payload.clone(),
    })
}

/// Children are known by their position, so another in this place would take over work that is not its own.
fn check_is_same_child(
    past: &Past<'_>,
    begun: &Visit<'_>,
    first: &Name,
    effects: &Effects,
) -> Result<(), Stop> {
    let difference = if begun.agent != first {
        format!(
            "`{}` now has `{first}` where it has run `{}`",
            effects.agent, begun.agent
        )
    } else if begun
        .mark
        .is_some_and(|mark| mark.task.as_deref() != effects.task.as_deref())
    {
        format!(
            "`{}` now has another step or item where it has run `{first}`",
            effects.agent
        )
    } else {
        return Ok(());
    };
    Err(past.journal.diverge(begun.key, &difference))
}

/// Restores the finished rounds of the visit that has just begun. If it has any, says whether one left the nearest loop.
pub(crate) fn restore_rounds(mut at: Evaluator<'_>, is_agent: bool) -> Result<Option<bool>, Stop> {
    let journal = at.effects.run.journal.clone();
    let visit = at.effects.latest_key.clone();
    let row = visit.to_string();
    let is_past = journal
        .as_ref()
        .is_some_and(|journal| journal.is_past(&row));
    if !is_past || !at.effects.is_visit_marked {
        return Ok(None);
    }
    let Some(past) = Past::of(journal.as_deref(), at.effects) else {
        return Ok(None);
    };
    let Some((step, _, mark)) = past.last_mark().filter(|(step, ..)| *step > visit.step()) else {
        return Ok(None);
    };
    if !is_agent {
        let difference = format!(
            "`{}` is in the middle of its turn, and is now of another kind",
            at.effects.agent
        );
        return Err(past.journal.diverge(&row, &difference));
    }

    past.restore_steps(&mut at, visit.step()..step + 1, &row)?;
    if let Some(past) = &mut at.effects.past {
        past.is_mid_turn = true;
    }
    Ok(Some(mark.exits_loop))
}

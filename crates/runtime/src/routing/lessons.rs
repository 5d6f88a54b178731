//! What a stored run teaches one router.

use handoff_learn::{Lesson, Situation, Teacher};

use super::menu::Menu;
use super::request::ShortRequest;
use crate::journal::StoredSource;
use crate::journal::backend::{RunData, StoreError};
use crate::journal::choices::{AskedToChoose, Choices, Choosing};
use crate::model::Reply;
use crate::report::Ruling;

/// So that a run with a long map counts for no more than a few others.
const MAX_LESSONS_A_RUN: usize = 10;

/// The model's decisions. The run must be of a topology that had the menu's edges.
pub(crate) fn decisions_in(data: RunData, menu: &Menu) -> Result<Vec<Lesson>, StoreError> {
    let summary = data.summary.clone();
    let choices = Choices::of(data, &menu.agent)?;
    if choices.is_experiment {
        return Ok(Vec::new());
    }
    let decisions = choices
        .visits
        .iter()
        .filter_map(|visit| decision(visit, menu));
    let of_run = |lesson| Lesson {
        run: Some(summary.run_id().into()),
        owner: summary.owner().map(Into::into),
        ..lesson
    };
    Ok(decisions.take(MAX_LESSONS_A_RUN).map(of_run).collect())
}

/// The request of the agent's first visit, as one that belongs to `to`.
///
/// Nothing if a router could not go by it, or if the agent has since got an edge where it might belong instead.
pub(crate) fn correction_of(
    data: RunData,
    to: &str,
    menu: &Menu,
) -> Result<Option<Lesson>, StoreError> {
    let is_gone = to != &*menu.agent && !menu.leads_to(to);
    if is_gone || menu.has_grown_since(&StoredSource::parse(&data.source)?) {
        return Ok(None);
    }
    let summary = data.summary.clone();
    let choices = Choices::of(data, &menu.agent)?;
    let first = choices.visits.first();
    let request = first.and_then(|visit| ShortRequest::shown_to(&menu.agent, &visit.shown));
    Ok(request.map(|request| Lesson {
        run: Some(summary.run_id().into()),
        owner: summary.owner().map(Into::into),
        ..Lesson::new(&request.text, menu.class_of(Some(to)), Teacher::Person)
    }))
}

fn decision(visit: &Choosing, menu: &Menu) -> Option<Lesson> {
    let asked = visit.asked.as_ref()?;
    let request = ShortRequest::shown_to(&menu.agent, &visit.shown)?;
    let teacher = match &visit.guessed {
        Some(guessed) if guessed.menu != menu.digest => return None,
        // The router's choice was turned down, and the model was asked in its place.
        Some(guessed) if guessed.guess.ruling == Ruling::Decided => return None,
        Some(guessed) if guessed.guess.ruling == Ruling::Audited => Teacher::Audit,
        _ => Teacher::Model,
    };
    if !is_as_now(asked, menu) {
        return None;
    }

    let mut closed = menu.closable.clone();
    if menu.has_hooks {
        closed.extend_from_slice(&menu.targets);
        closed.sort();
        closed.dedup();
    }
    closed.retain(|target| !asked.offers(target));
    let mut choices = asked
        .replies
        .iter()
        .filter_map(|reply| choice_in(reply, asked, menu));
    let to = match choices.next()? {
        Chosen::Transfer(target) => Some(target),
        Chosen::OwnWork => None,
    };
    Some(Lesson {
        situation: Situation {
            after: request.after,
            closed,
        },
        ..Lesson::new(&request.text, to, teacher)
    })
}

/// Whether the model had today's instructions and tools, and any edge to choose.
fn is_as_now(asked: &AskedToChoose, menu: &Menu) -> bool {
    let had_tool = |name: &String| asked.tools.iter().any(|(offered, _)| offered == name);
    let had_system = |system: &str| system == asked.instructions;
    menu.system.as_deref().is_none_or(had_system)
        && menu.tools.iter().all(had_tool)
        && menu.targets.iter().any(|target| asked.offers(target))
}

enum Chosen<'a> {
    Transfer(&'a str),
    /// An answer, a tool, a delegate or a payload.
    OwnWork,
}

/// Nothing for a reply that the model was told to make again.
fn choice_in<'a>(reply: &Reply, asked: &'a AskedToChoose, menu: &Menu) -> Option<Chosen<'a>> {
    if reply.calls.is_empty() {
        let is_answer = !menu.must_handoff && !reply.text.trim().is_empty();
        return is_answer.then_some(Chosen::OwnWork);
    }

    let mut first = None;
    for call in &reply.calls {
        let Some((_, target)) = asked.tools.iter().find(|(name, _)| name == call.name()) else {
            continue;
        };
        match menu.class_of(target.as_deref()) {
            Some(target) => _ = first.get_or_insert(target),
            None => return Some(Chosen::OwnWork),
        }
    }
    first.map(Chosen::Transfer)
}

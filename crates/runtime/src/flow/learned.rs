//! Letting a learned router choose an edge, and holding its guess against the model's choice.

use handoff_graph::NodeId;

use super::Branch;
use super::edges::{Choice, Offer};
use super::walk::Next;
use crate::base::money::Usd;
use crate::base::stop::Stop;
use crate::conversation::transcript::Entry;
use crate::effects::{ModelChoice, Question, guess, note_outcome};
use crate::report::{ChosenBy, Guess, Ruling};
use crate::routing::learned::LearnedRouter;
use crate::routing::request::ShortRequest;
use crate::team::topology::needs_no_model;

pub(super) enum Guessed<'p> {
    Chosen(Box<Choice>),
    /// With the edges as they stand.
    ToModel(Offer, Option<Box<Watch<'p>>>),
}

/// A guess that waits to hear what the model chooses.
pub(super) struct Watch<'p> {
    router: &'p LearnedRouter,
    guess: Guess,
    /// What the visit had cost before the model was asked.
    spent: Option<Usd>,
}

/// `shown` stands in for the branch's transcript.
pub(super) async fn route<'p>(
    branch: &mut Branch<'p>,
    id: NodeId,
    router: &'p LearnedRouter,
    shown: Option<&[Entry]>,
) -> Result<Guessed<'p>, Stop> {
    let plan = branch.plan;
    let graph = plan.graph();
    let offer = branch.offer(id).await?;
    if !offer.open(graph).any(|(_, edge)| needs_no_model(edge)) {
        return Ok(Guessed::ToModel(offer, None));
    }

    let is_open = |target: &String| {
        let mut open = offer.open(graph);
        open.any(|(_, edge)| *graph.node(edge.to).name == **target)
    };
    let mut closed = router.menu.closable.clone();
    closed.retain(|target| !is_open(target));
    let entries = shown.unwrap_or(&branch.conversation.entries);
    let question = Question {
        id,
        router,
        request: ShortRequest::shown_to(&router.menu.agent, entries),
        closed,
    };
    let Some(guess) = guess(branch.evaluator(), plan, question).await? else {
        return Ok(Guessed::ToModel(offer, None));
    };

    if guess.ruling != Ruling::Decided {
        let spent = branch.tally.visit_usage.cost();
        let watch = Watch {
            router,
            guess,
            spent,
        };
        return Ok(Guessed::ToModel(offer, Some(Box::new(watch))));
    }
    match take_best(branch, router, &guess, &offer).await? {
        Some(choice) => {
            note_outcome(&branch.effects, router, &guess, None);
            Ok(Guessed::Chosen(choice))
        }
        None => Ok(Guessed::ToModel(branch.offer(id).await?, None)),
    }
}

/// Nothing if a person turns the edge down, or another branch has had its last use.
///
/// A router that never asks its model then tries the next best.
async fn take_best(
    branch: &mut Branch<'_>,
    router: &LearnedRouter,
    guess: &Guess,
    offer: &Offer,
) -> Result<Option<Box<Choice>>, Stop> {
    let graph = branch.plan.graph();
    let tries = if router.agreement > 0.0 {
        1
    } else {
        usize::MAX
    };

    for (target, _) in guess.scores.iter().take(tries) {
        // A guess from before a change of topology may name an edge that has gone.
        let mut open = offer.open(graph).filter(|(_, edge)| needs_no_model(edge));
        let Some((id, _)) = open.find(|(_, edge)| graph.node(edge.to).name == *target) else {
            continue;
        };
        let choice = Choice::new(id, ChosenBy::Learned, offer.clone());
        let scores = guess.scores.iter().cloned().collect();
        if let Some(choice) = branch.use_edge_by_router(choice, scores).await? {
            return Ok(Some(choice));
        }
    }
    Ok(None)
}

impl Watch<'_> {
    /// `next` is how the model's first sound reply ended the turn, if it did.
    pub(super) fn end(&self, branch: &Branch<'_>, next: Option<&Next>) {
        let graph = branch.plan.graph();
        let to = match next {
            Some(Next::Handoff(choice)) => Some(&*graph.node(graph.edge(choice.edge).to).name),
            _ => None,
        };
        let spent = branch.tally.visit_usage.cost();
        let cost = spent.zip(self.spent).map(|(now, before)| now - before);
        note_outcome(
            &branch.effects,
            self.router,
            &self.guess,
            Some(ModelChoice { to, cost }),
        );
    }

    /// A budget or a person has had a say, so what follows tells nothing of the guess.
    pub(super) fn call_off(&self, branch: &Branch<'_>) {
        note_outcome(&branch.effects, self.router, &self.guess, None);
    }
}

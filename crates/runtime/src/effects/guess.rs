//! Putting a request to a learned router, and noting what came of it.
//!
//! A guess hangs on the key of its visit, so a run in which the router abstains has the keys that it would have without.

use std::sync::Arc;

use handoff_graph::NodeId;
use handoff_learn::{AUDIT_ONE_IN, Situation, WATCHED_AUDITS, plain};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::learned::{Standing, id_of_router, standing_of};
use super::model_call::skip_recorded_calls;
use super::vectors::{Embedding, off_thread};
use super::{BranchKey, Effects, Evaluator, recorded_as};
use crate::base::TARGET;
use crate::base::amount::narrow;
use crate::base::key::Key;
use crate::base::money::Usd;
use crate::base::stop::{Stop, StopKind};
use crate::journal::backend::{Routing, RoutingOutcome};
use crate::journal::code::{Guessed, LEARNED};
use crate::journal::{Record, RecordKind};
use crate::observe::{self, Measurement};
use crate::plan::{EMBEDDER_ALIAS, Plan};
use crate::report::{Guess, Ruling, Tally};
use crate::routing::learned::{LearnedRouter, WhenSure};
use crate::routing::request::ShortRequest;

/// What a router is asked.
pub(crate) struct Question<'a> {
    pub id: NodeId,
    pub router: &'a LearnedRouter,
    /// Nothing if the conversation is more than that.
    pub request: Option<ShortRequest>,
    /// The targets whose edges are closed, in the order of their names.
    pub closed: Vec<String>,
}

/// What the model did with a request that was left to it.
pub(crate) struct ModelChoice<'a> {
    /// Nothing if it made no handoff.
    pub to: Option<&'a str>,
    pub cost: Option<Usd>,
}

/// Where a guess is to come from.
enum Source {
    Record(Guess),
    Router,
    /// The model is asked as if there were no router.
    Nowhere,
}

/// Nothing if the visit must go as it would with no router.
pub(crate) async fn guess(
    mut at: Evaluator<'_>,
    plan: &Plan,
    question: Question<'_>,
) -> Result<Option<Guess>, Stop> {
    let router = question.router;
    let key = at.effects.visit_key.after(LEARNED);
    let recalled = match source_of(at.effects, &key, &question)? {
        Source::Record(guess) => Some(guess),
        Source::Router => None,
        Source::Nowhere => return Ok(None),
    };

    let text = match &question.request {
        Some(request) => Some(Arc::from(&*request.text)),
        None => (router.agreement == 0.0).then(|| at.conversation.input.clone()),
    };
    let text = match text {
        Some(text) => Some(plain(&at.again().text_for_embedder(plan, text).await?)),
        None => None,
    };

    let span = observe::guess_span(&at.effects.telemetry, &router.menu.agent);
    // How many calls it takes depends on what is cached, so they are on a branch of their own.
    let mut calls = at.effects.fork(BranchKey(key.only_branch()));
    calls.telemetry.replace_span(span.clone());
    skip_recorded_calls(&mut calls, at.tally)?;

    let guess = match recalled {
        Some(guess) => guess,
        None => guess_anew(at.effects, &mut calls, at.tally, &key, question, text).await?,
    };
    observe::record_guess(&span, &guess);
    at.tally.guesses.push(guess.clone());
    Ok(Some(guess))
}

fn source_of(effects: &Effects, key: &Key, question: &Question<'_>) -> Result<Source, Stop> {
    let router = question.router;
    let kind = RecordKind::Setting(LEARNED);
    let recorded: Option<Guessed> = match effects.recall(|| key.to_string(), kind)? {
        Some(Record::Decided { outcome, .. }) => Some(recorded_as(outcome)?),
        _ => None,
    };
    let has_model = router.agreement > 0.0;

    let Some(comparison) = &effects.run.comparison else {
        // An earlier drive may have had no such router.
        let record = effects.record();
        let has_gone_on =
            || record.is_some_and(|journal| journal.rows().has_gone_past(&effects.latest_key));
        return Ok(match recorded {
            Some(then) => Source::Record(then.guess),
            None if has_model && has_gone_on() => Source::Nowhere,
            None => Source::Router,
        });
    };

    let is_edited = comparison.original.is_of_other_version;
    let model = model_of(effects.plan(), question.id);
    Ok(match recorded {
        // The router would come to follow the new model.
        Some(then) if has_model && then.model != model && !comparison.original.had_own_models => {
            Source::Nowhere
        }
        Some(then) if then.menu != router.menu.digest => Source::Router,
        // It goes by the examples too, which are no part of its menu.
        Some(_) if is_edited && !has_model => Source::Router,
        Some(then) => Source::Record(then.guess),
        None if is_edited => Source::Router,
        None if has_model => Source::Nowhere,
        None => return Err(Stop::unrecorded(&kind.words(&router.menu.agent))),
    })
}

fn model_of(plan: &Plan, id: NodeId) -> Option<String> {
    let model = plan.nodes[id.index()].model?;
    Some(plan.models[model].config.info.label())
}

/// Whether it is on record that a learned router decided in the visit under way.
pub(super) fn was_decided(effects: &Effects) -> bool {
    let key = effects.visit_key.after(LEARNED);
    let outcome = effects
        .record()
        .and_then(|journal| journal.rows().outcome(&key));
    outcome.is_some_and(|outcome| outcome["ruling"] == Ruling::Decided.as_str())
}

async fn guess_anew(
    effects: &Effects,
    calls: &mut Effects,
    tally: &mut Tally,
    key: &Key,
    question: Question<'_>,
    text: Option<String>,
) -> Result<Guess, Stop> {
    let plan = effects.plan();
    let Question {
        id,
        router,
        request,
        closed,
    } = question;
    let is_paid = plan.alias(EMBEDDER_ALIAS).is_some();
    // A pass that only places the past must not settle what the live one will.
    effects.check_may_act(RecordKind::Setting(LEARNED))?;

    let started = Instant::now();
    let is_short = request.is_some();
    let situation = Situation {
        after: request.map_or(Vec::new(), |request| request.after),
        closed,
    };
    let embedding = Embedding::paid_by(plan, id, calls, tally);
    let work = rule(effects, key, router, embedding, text.clone(), situation);
    let outcome = match is_paid {
        // A call that is dropped could not settle, so it meets an interruption by itself.
        true => work.await,
        false => effects.interruptible(work).await,
    };
    let guess = match outcome {
        Err(stop) if stop.kind() == StopKind::Provider && router.agreement > 0.0 => {
            tracing::warn!(target: TARGET, "{}; its model chooses", stop.message());
            Guess::blank(Ruling::Failed, 0)
        }
        outcome => outcome?,
    };

    effects.note(started.elapsed(), || {
        let guessed = Guessed {
            request: text.filter(|_| is_short && guess.ruling == Ruling::Decided),
            menu: router.menu.digest.clone(),
            model: model_of(plan, id),
            guess: guess.clone(),
        };
        (key.to_string(), Record::decided(LEARNED, &guessed))
    });
    if !effects.is_comparing() {
        observe::measure(|take| {
            take(Measurement::Ruling {
                agent: &router.menu.agent,
                ruling: guess.ruling.as_str(),
            });
        });
    }
    Ok(guess)
}

async fn rule(
    effects: &Effects,
    key: &Key,
    router: &LearnedRouter,
    mut embedding: Embedding<'_>,
    text: Option<String>,
    situation: Situation,
) -> Result<Guess, Stop> {
    let Some(text) = text else {
        return Ok(Guess::blank(Ruling::OtherConversation, 0));
    };
    let (judge, has_fallen) = match standing_of(router, &mut embedding).await? {
        Standing::Ready { judge, has_fallen } => (judge, has_fallen),
        Standing::Idle { why, version } => return Ok(Guess::blank(why, version)),
    };
    let when_sure = if !is_traffic(effects) {
        WhenSure::Decide
    } else if has_fallen {
        WhenSure::StepBack
    } else if is_drawn_for_audit(&effects.facts().id, key) {
        WhenSure::Audit
    } else {
        WhenSure::Decide
    };

    let vector = embedding.of_request(&text).await?;
    let guess = off_thread(move || judge.guess(&text, &vector, &situation, when_sure)).await?;
    guess.ok_or_else(|| {
        embedding.failed("its vectors differ in length from those that were learned")
    })
}

fn is_traffic(effects: &Effects) -> bool {
    let is_fork = effects
        .journal()
        .is_some_and(|journal| journal.summary().forked_from().is_some());
    !(effects.facts().is_trial || effects.is_comparing() || is_fork)
}

/// By the run's id, so that a test which gives its runs ids comes out the same each time.
fn is_drawn_for_audit(run: &str, key: &Key) -> bool {
    let hash = Sha256::digest(format!("{run} {key}"));
    u32::from(hash[0]) % AUDIT_ONE_IN == 0
}

/// Counts a request once its route is chosen. There is no `choice` unless the model had a free one.
pub(crate) fn note_outcome(
    effects: &Effects,
    router: &LearnedRouter,
    guess: &Guess,
    choice: Option<ModelChoice<'_>>,
) {
    let Some(journal) = effects.journal_to_write().filter(|_| is_traffic(effects)) else {
        return;
    };
    let outcome = match (guess.ruling, &choice) {
        (Ruling::Decided, _) => RoutingOutcome::Decided,
        (Ruling::OtherConversation, _) => RoutingOutcome::Unsuited,
        (Ruling::Audited | Ruling::SteppedBack, Some(choice)) => {
            match guess.to.as_deref() == choice.to {
                true => RoutingOutcome::Agreed,
                false => RoutingOutcome::Disagreed,
            }
        }
        _ => RoutingOutcome::Abstained,
    };
    // Only a call that merely chose, on a request that the router could go by, is one that it might have saved.
    let savable =
        choice.filter(|choice| choice.to.is_some() && outcome != RoutingOutcome::Unsuited);
    let cost = savable.and_then(|choice| choice.cost);
    journal.note_routing(Routing {
        step: effects.visit_key.to_string(),
        router: id_of_router(effects.plan(), router),
        version: guess.version,
        outcome,
        nanodollars: cost.map(|cost| narrow(cost.0 / 1000)),
    });

    // This process need not wait to hear of its own audit from the store.
    let is_audit = matches!(outcome, RoutingOutcome::Agreed | RoutingOutcome::Disagreed);
    if is_audit && journal.has_caught_up() {
        let mut known = router.known.lock();
        if known.version == guess.version {
            known.audits.push_front(outcome == RoutingOutcome::Agreed);
            known.audits.truncate(WATCHED_AUDITS);
        }
    }
}

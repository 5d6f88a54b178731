//! One learned router of a runtime, as it is taught: which lessons count, and fitting them.

use std::collections::HashSet;
use std::sync::Arc;

use handoff_graph::NodeId;
use handoff_learn::{Classifier, Lesson, Sample, Trained, Vectors};
use serde_json::json;
use tracing::Span;

use super::request::Request;
use super::runtime::Runtime;
use super::start::{Pass, Start};
use crate::base::amount::Caps;
use crate::base::canceller::Canceller;
use crate::base::digest::digest;
use crate::base::money::Usd;
use crate::base::stop::Stop;
use crate::base::usage::Usage;
use crate::budget::Pool;
use crate::budget::limits::Limits;
use crate::effects::{Embedding, Mode, id_of_router, off_thread};
use crate::journal::StoredSource;
use crate::journal::backend::{RouterId, RunData, StoreError};
use crate::observe::{self, Telemetry};
use crate::plan::Plan;
use crate::routing::learned::LearnedRouter;
use crate::routing::lessons::{correction_of, decisions_in};

/// A learned router that can be taught.
pub struct Learner<'a> {
    plan: &'a Arc<Plan>,
    id: NodeId,
    router: &'a LearnedRouter,
}

/// What a fit starts from.
pub struct Syllabus {
    /// The lessons.
    pub sample: Sample,
    /// The latest version, whose vectors are used again.
    pub earlier: Option<Trained>,
    /// As in [`Trained`].
    pub since: i64,
}

/// What came of a fit.
pub enum Fit {
    /// It would be the earlier version again.
    AsBefore,
    /// Only the lessons are others.
    Refined(Trained),
    /// There is no earlier version, or that had another menu, embedder, agreement or `since`.
    OnNewTerms(Trained),
}

/// The cap on what one of its runs may cost.
pub fn cost_cap_of(runtime: &Runtime) -> Option<Usd> {
    runtime.plan.limits.caps.cost
}

/// In the order of their agents.
pub fn learners(runtime: &Runtime) -> Vec<Learner<'_>> {
    let plan = &runtime.plan;
    let learners = plan.graph().nodes().filter_map(|(id, _)| {
        let router = plan.nodes[id.index()].learned.as_deref()?;
        Some(Learner { plan, id, router })
    });
    learners.collect()
}

impl Learner<'_> {
    /// What a store knows it by.
    pub fn id(&self) -> RouterId {
        id_of_router(self.plan, self.router)
    }

    /// The agreement that it must keep.
    pub fn agreement(&self) -> f64 {
        self.router.agreement
    }

    /// Whether its agent has an edge to this one.
    pub fn leads_to(&self, target: &str) -> bool {
        self.router.menu.leads_to(target)
    }

    /// The class of a request that belongs there.
    pub fn class_of<'t>(&self, target: Option<&'t str>) -> Option<&'t str> {
        self.router.menu.class_of(target)
    }

    /// Its descriptions and examples.
    pub fn declared_lessons(&self) -> Vec<Lesson> {
        (self.router.menu).declared_lessons(self.plan.graph(), self.id)
    }

    /// Whether runs of this stored topology chose among the edges that it has now.
    pub fn learns_from(&self, source: &str) -> bool {
        StoredSource::parse(source).is_ok_and(|source| self.router.menu.was_offered_in(&source))
    }

    /// The model's decisions in such a run.
    pub fn decisions_in(&self, run: RunData) -> Result<Vec<Lesson>, StoreError> {
        decisions_in(run, &self.router.menu)
    }

    /// What it teaches that any run should have gone to this agent.
    pub fn correction_of(&self, run: RunData, to: &str) -> Result<Option<Lesson>, StoreError> {
        correction_of(run, to, &self.router.menu)
    }

    /// Whether the model chooses by the same as when this version was fitted.
    pub fn has_menu_of(&self, trained: &Trained) -> bool {
        trained.menu == self.router.menu.digest
    }

    /// The store has the latest version, so this runtime asks for it before its next decision.
    pub fn finish(&self) {
        self.router.known.lock().answered_at = None;
        *self.router.spare_vectors.lock() = Vectors::new();
    }

    /// Embeds the texts that are new, and fits. An embedder that is a service draws on `pool` alone, and its usage is given.
    pub async fn fit(&self, syllabus: Syllabus, pool: &Pool) -> Result<(Fit, Usage), Stop> {
        let pass = Pass {
            id: format!("learning of {}", self.router.menu.agent).into(),
            limits: Limits {
                caps: Caps::new(),
                pools: vec![pool.clone()],
                ..Limits::new()
            },
            request: Request::default(),
            mode: Mode::Live,
            stored: None,
            canceller: Canceller::default(),
            comparison: None,
        };
        let agent = &self.router.menu.agent;
        let span = observe::learning_span(&Span::current(), self.plan.topology.name(), agent);
        let Start { mut branch, .. } = Start::of(self.plan, pass, |_| Telemetry::new(span, None));
        let _guard = branch.effects.run_guard();
        branch.effects.act_for(agent);

        let embedding =
            Embedding::paid_by(self.plan, self.id, &mut branch.effects, &mut branch.tally);
        let fit = self.fit_with(embedding, syllabus).await?;
        let usage = branch.tally.by_agent.values().copied().sum();
        Ok((fit, usage))
    }

    async fn fit_with(
        &self,
        mut embedding: Embedding<'_>,
        syllabus: Syllabus,
    ) -> Result<Fit, Stop> {
        let Syllabus {
            sample,
            earlier,
            since,
        } = syllabus;
        let menu = &self.router.menu;
        let mut texts = sample.texts();
        let lessons = sample.into_lessons();
        let sample = digest(&[&json!(lessons).to_string()]);

        let mut vectors = self.router.spare_vectors.lock().clone();
        let mut is_on_same_terms = false;
        if let Some(earlier) = earlier
            && embedding.has_made(&earlier).await?
        {
            is_on_same_terms = self.has_menu_of(&earlier)
                && earlier.agreement == self.agreement()
                && earlier.since == since;
            if is_on_same_terms && earlier.sample == sample {
                return Ok(Fit::AsBefore);
            }
            vectors.extend(earlier.classifier.vectors());
        }
        let wanted: HashSet<&String> = texts.iter().collect();
        vectors.retain(|text, _| wanted.contains(text));
        texts.retain(|text| !vectors.contains_key(text));
        let embedded = embedding.embed_all(&texts, &mut vectors).await;
        self.router.spare_vectors.lock().clone_from(&vectors);
        embedded?;

        let targets = menu.targets.clone();
        let fitting = off_thread(move || Classifier::fit(targets, lessons, &vectors));
        let Some(classifier) = fitting.await? else {
            return Err(embedding.failed("its vectors are not all of one length"));
        };
        let trained = Trained {
            sample,
            menu: menu.digest.clone(),
            embedder: embedding.name_of_service(),
            since,
            agreement: self.agreement(),
            classifier,
        };
        Ok(match is_on_same_terms {
            true => Fit::Refined(trained),
            false => Fit::OnNewTerms(trained),
        })
    }
}

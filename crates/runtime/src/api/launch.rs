//! A run that has not begun: what it starts from, what is wrong with its request, and its record in the store.

use std::sync::Arc;

use handoff_graph::{Place, Problem, Severity, nearest, suggest};
use tokio::sync::mpsc::UnboundedSender;
use tracing::Span;

use super::dispatch::Dispatcher;
use super::request::Request;
use super::versions::Versions;
use crate::base::canceller::Canceller;
use crate::base::content::Part;
use crate::base::error::SetupError;
use crate::base::stop::{Stop, StopDetail, StopKind, cancelled};
use crate::base::{Name, TARGET};
use crate::conversation::state::State;
use crate::effects::StoredRun;
use crate::journal::{Intent, OnChange};
use crate::model::Endpoint;
use crate::plan::Plan;
use crate::report::event::Event;
use crate::team::answer::answer_schema_fault;
use crate::team::vars::faults_of;

/// The longest id, owner, session or label of a stored run.
const MAX_NAME_BYTES: usize = 512;

pub(super) struct Launch {
    pub plan: Arc<Plan>,
    pub dispatcher: Option<Arc<dyn Dispatcher>>,
    pub versions: Arc<Versions>,
    pub request: Request,
    /// It is a stored run that has done something.
    pub has_begun: bool,
    pub intent: Intent,
    pub id: Name,
    pub cancel: Canceller,
    pub events: Option<UnboundedSender<Event>>,
    /// The span in which the run was made, for when it is polled in none.
    pub caller: Span,
}

impl Launch {
    pub(super) fn parent_span(&self) -> Span {
        let current = Span::current();
        if current.is_none() {
            self.caller.clone()
        } else {
            current
        }
    }

    pub(super) fn on_change(&self) -> OnChange {
        self.request
            .submission
            .on_change
            .unwrap_or(self.plan.on_change)
    }

    /// Opens the run in the store, and makes the request what the store has for it.
    pub(super) async fn open(&mut self) -> Result<StoredRun, Stop> {
        let Some(storage) = &self.plan.storage else {
            let message = "the runtime has no store to find the run in; give it one";
            return Err(Stop::new(StopKind::Invalid, message));
        };
        let submission = &mut self.request.submission;
        submission.version = Some(self.plan.fingerprint().into());
        let opening = StoredRun::open(
            storage,
            &self.id,
            submission,
            self.intent,
            self.cancel.clone(),
        );
        // A run that is cancelled while it opens ends as cancelled in the store too, when its lease is dropped.
        let stored = tokio::select! {
            biased;
            opened = opening => opened?,
            () = self.cancel.ending.cancelled() => return Err(cancelled()),
        };
        if self.cancel.is_cancelled() && stored.final_ending().is_none() {
            return Err(cancelled());
        }
        Ok(stored)
    }

    /// Makes the plan one with the request's own models, if it brings any.
    pub(super) fn bind_models(&mut self) -> Result<(), Stop> {
        if self.request.models.is_empty() {
            return Ok(());
        }
        let mut problems = Vec::new();
        let plan = self.plan.with_models(&self.request.models, &mut problems);
        if let Err(error) = SetupError::unless_sound(problems) {
            let errors = error
                .problems()
                .iter()
                .filter(|problem| problem.severity() == Severity::Error);
            return Err(invalid(errors));
        }
        self.plan = Arc::new(plan);
        Ok(())
    }

    /// Fails if a model must come with the request and has not. Going on would spend on somebody else's key.
    pub(super) fn check_has_models(&self) -> Result<(), Stop> {
        let earlier = &self.request.submission.own_models;
        let message = if let Some(alias) = earlier
            .iter()
            .find(|alias| !self.request.models.contains_key(*alias))
        {
            format!(
                "run `{}` began on its request's own model for the alias `{alias}`, and may not go on with the runtime's; \
                 give it again, from Rust, with `Resume::model` or `Resume::alias`",
                self.id
            )
        } else if let Some(model) = self
            .plan
            .models
            .iter()
            .find(|model| model.is_used && matches!(model.config.endpoint, Endpoint::Absent))
        {
            let alias = &model.alias;
            if model.config.is_borrowed() {
                format!(
                    "the model `{alias}` is borrowed from an MCP client, and this request comes from none; \
                     call the team through `handoff serve`, with a client that allows sampling, or give it another model"
                )
            } else {
                format!(
                    "the alias `{alias}` takes its model from each request, and this one brings none; give it one with \
                     `Request::model` or `Request::alias`"
                )
            }
        } else {
            return Ok(());
        };
        Err(Stop::new(StopKind::Invalid, message).with_detail(StopDetail::ModelMissing))
    }

    /// Fails with all that is wrong with the request itself.
    pub(super) fn check_request(&self) -> Result<(), Stop> {
        self.warn_of_misspelt_vars();
        match &*self.problems() {
            [] => Ok(()),
            problems => Err(invalid(problems.iter())),
        }
    }

    /// All else of a fork's request is its original's, and is checked once that is read.
    pub(super) fn check_id_of_fork(&self) -> Result<(), Stop> {
        if self.intent != Intent::Fork || can_be_stored(&self.id) {
            return Ok(());
        }
        let message = format!(
            "the fork's id cannot be stored; give it 1 to {MAX_NAME_BYTES} bytes with no control character"
        );
        Err(Stop::new(StopKind::Invalid, message))
    }

    /// Its default would stand in for the variable that was meant, unnoticed.
    fn warn_of_misspelt_vars(&self) {
        let declared = self.plan.topology.vars();
        for name in self.request.submission.vars.keys() {
            if !declared.contains_key(name)
                && let Some(meant) = nearest(name, declared.keys().map(String::as_str))
            {
                tracing::warn!(target: TARGET, "the variable `{name}` is not declared; did you mean `{meant}`?");
            }
        }
    }

    fn problems(&self) -> Vec<Problem> {
        let plan = &self.plan;
        let request = &self.request.submission;
        let here = Place::default();
        let mut problems = Vec::new();

        let is_blank = |part: &Part| part.as_text().is_some_and(|text| text.trim().is_empty());
        if request.parts.iter().all(is_blank) {
            problems.push(here.error("the request is empty", "give it some text or an attachment"));
        }

        if let Some(name) = &request.start_at
            && !self.has_begun
            && plan.graph().find(name).is_none()
        {
            let message = format!("the request starts at `{name}`, which is not an agent");
            problems.push(here.error(message, suggest(name, plan.graph().names())));
        }

        if !request.history.state.is_empty()
            && let Err(fault) = State::default().try_with(&request.history.state.values())
        {
            problems.push(here.error(fault, "give a history as a run has left it"));
        }

        problems.extend(
            faults_of(plan.topology.vars(), &request.vars)
                .map(|fault| here.error(fault, "give it the type of its default")),
        );

        if let Some(fault) = request.answer.schema.as_ref().and_then(answer_schema_fault) {
            let message = format!("the request's `output_schema` cannot be used: {fault}");
            problems.push(here.error(message, "give a JSON Schema"));
        }

        if request.session.is_some() {
            if plan.storage.is_none() {
                let message = "the request names a session, and there is no store to keep it in";
                problems.push(here.error(message, "add a store"));
            } else if self.intent == Intent::Run
                && !request.history.entries.is_empty()
                && !request.seeds_session
            {
                let message = "the request has both a session and a history";
                problems.push(here.error(message, "give one of them"));
            }
        }

        if plan.storage.is_some() && !self.stored_names().all(can_be_stored) {
            let message = "the run's id, owner, session or a label cannot be stored";
            let help = format!("give each 1 to {MAX_NAME_BYTES} bytes with no control character");
            problems.push(here.error(message, help));
        }

        request.limits.problems(&here, &mut problems);
        plan.check_landing(&request.limits, &here, &mut problems);
        if request.limits.caps_cost() || plan.limits.caps_cost() {
            let used = (0..plan.models.len()).filter(|&model| plan.models[model].is_used);
            plan.unpriced(used, &mut problems);
        }
        problems
    }

    /// The texts by which a store finds the run. A label's may be empty.
    fn stored_names(&self) -> impl Iterator<Item = &str> {
        let request = &self.request.submission;
        let labels = request.labels.iter();
        let label_texts = labels.flat_map(|(name, value)| [name.as_str(), value]);
        std::iter::once(&*self.id)
            .chain(request.owner.as_deref())
            .chain(request.session.as_deref())
            .chain(label_texts.filter(|text| !text.is_empty()))
    }
}

fn invalid<'a>(problems: impl Iterator<Item = &'a Problem>) -> Stop {
    let sentences: Vec<String> = problems.map(Problem::to_string).collect();
    Stop::new(StopKind::Invalid, sentences.join(". "))
}

fn can_be_stored(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}

//! Going on from an earlier response.

use axum::http::StatusCode;
use handoff_runtime::internal::server::{Backend, history_after};
use handoff_runtime::{History, Pending, RunStatus};
use handoff_store::StoredRun;

use crate::conversation::Call;
use crate::failure::Failure;
use crate::openai::drive::{Asked, Drive, Session};
use crate::openai::recognise::answers_in;
use crate::pause::{Ask, answer_to};

/// A response is known by how its run stood when it began, since a stream names it before its end is known.
#[derive(PartialEq)]
pub(super) struct ResponseId {
    pub run: String,
    /// How many answers the run had been given.
    pub answers: usize,
}

impl ResponseId {
    /// `kind` is `resp`, or that of one of its items.
    pub(super) fn write(&self, kind: &str) -> String {
        format!("{kind}_{}_{}", self.run, self.answers)
    }

    /// From its own id, or that of one of its items.
    pub(super) fn read(id: &str) -> Option<Self> {
        let mut pieces = id.split('_').skip(1);
        Some(Self {
            run: pieces.next()?.into(),
            answers: pieces.next()?.parse().ok()?,
        })
    }

    /// What the response ended by asking, if that has been answered since.
    pub(super) fn answered_in<'a>(&self, run: &'a StoredRun) -> Option<&'a Pending> {
        answers_in(run).nth(self.answers).map(|(item, _)| item)
    }
}

pub(super) async fn go_on_from(id: &str, asked: &Asked) -> Result<Drive, Failure> {
    let unknown = || {
        let message = "there is no response of that `previous_response_id`, or it has been pruned; send the whole conversation";
        Failure::new(
            StatusCode::BAD_REQUEST,
            "previous_response_not_found",
            message,
        )
    };
    let id = ResponseId::read(id).ok_or_else(unknown)?;
    let run = asked.team.find(&asked.caller, &id.run).await?;
    let run = run
        .filter(|run| !run.summary().is_erased())
        .ok_or_else(unknown)?;

    let is_stopped = matches!(
        run.summary().status(),
        RunStatus::Stopped | RunStatus::Failed
    );
    if let Some(item) = id.answered_in(&run)
        && !is_stopped
    {
        return answer(asked, &run, item).await;
    }
    match run.report() {
        Some(report) if run.summary().status() == RunStatus::Paused => {
            match asked.team.server.next_ask(run.pending()) {
                Ask::Question(item) => answer(asked, &run, item).await,
                Ask::Calls(items) => Err(lacks_output(&run, items[0])),
                Ask::Approvals(_) | Ask::Operator => Err(Failure::of(report)),
            }
        }
        _ => next_turn(asked, &run).await,
    }
}

async fn answer(asked: &Asked, run: &StoredRun, item: &Pending) -> Result<Drive, Failure> {
    let not_awaited = || Failure::not_awaited(run.summary().run_id());
    if item.question().is_none() {
        return Err(not_awaited());
    }
    let words = asked
        .conversation
        .latest_words()
        .filter(|words| !words.is_empty());
    let words = words.ok_or_else(|| {
        Failure::invalid("that response asks a question; answer it in text alone")
    })?;
    let reply = answer_to(item, &asked.caller.name, &words);
    asked
        .answer(run, vec![reply])
        .await?
        .ok_or_else(not_awaited)
}

fn lacks_output(run: &StoredRun, item: &Pending) -> Failure {
    let call = Call::of(run.summary().run_id(), item);
    Failure::invalid(format!(
        "that response awaits the output of `{}`; send a `function_call_output`, as text, with the `call_id` {}",
        call.name, call.id
    ))
}

/// The next turn of the run's session. If that has gone on since, a new session branches off after the run.
async fn next_turn(asked: &Asked, run: &StoredRun) -> Result<Drive, Failure> {
    let store = &asked.team.server.store;
    let run_id = run.summary().run_id();
    let beginnings = asked.beginnings(Some(run_id));
    if let Some(session) = run.summary().session() {
        let latest = handoff_store::latest_turn(store, &asked.caller.name, session).await?;
        if latest.as_deref() == Some(run_id) {
            return asked
                .begin(&beginnings, History::new(), Session::Named(session))
                .await;
        }
    }

    let history = history_after(store.read(run_id.into(), None).await?)?;
    asked.begin(&beginnings, history, Session::New).await
}

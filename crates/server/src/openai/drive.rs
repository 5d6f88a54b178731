//! What a request comes to: a new run, or more of one that has paused.

use std::sync::Arc;

use handoff_runtime::internal::server::seeding_session;
use handoff_runtime::{History, Request, Usage};
use handoff_store::StoredRun;
use serde_json::{Map, Value, json};

use super::recognise::{Beginning, answers_in, awaiting_approval, questioner};
use super::terms::Terms;
use crate::conversation::Conversation;
use crate::failure::Failure;
use crate::job::Follower;
use crate::metadata::with_user;
use crate::team::{Caller, Team};
use crate::turns::Reply;

/// The job that one response comes from.
pub(super) struct Drive {
    pub follower: Follower,
    /// How many answers the run had been given when this began.
    pub answers: usize,
    /// What earlier responses of the run have reported.
    pub earlier_usage: Usage,
}

/// The session that a new run is a turn of.
pub(super) enum Session<'a> {
    None,
    /// One that begins with the request's history, and is named after the run.
    New,
    Named(&'a str),
}

/// A request in either dialect.
pub(super) struct Asked {
    pub team: Arc<Team>,
    pub caller: Caller,
    pub conversation: Conversation,
    pub terms: Terms,
    pub asker: Asker,
}

/// What a request says of whom it is for.
pub(super) struct Asker {
    pub metadata: Map<String, Value>,
    /// The later one wins.
    names: [Value; 2],
}

impl Asker {
    pub(super) fn of(body: &Value) -> Self {
        Self {
            metadata: body["metadata"].as_object().cloned().unwrap_or_default(),
            names: ["safety_identifier", "user"].map(|key| body[key].clone()),
        }
    }
}

impl Asked {
    /// Gives a run the results of its calls, if the conversation ends in those and the run awaits them.
    pub(super) async fn give_results(&self) -> Result<Option<Drive>, Failure> {
        match self.conversation.results(&self.team, &self.caller).await? {
            Some((run, replies)) => self.answer(&run, replies).await,
            None => Ok(None),
        }
    }

    /// Takes a whole conversation. If it answers a run's question, that run goes on.
    pub(super) async fn take_whole(&self, session: Session<'_>) -> Result<Drive, Failure> {
        let beginnings = self.beginnings(None);
        let asking = questioner(&self.team, &self.caller, &self.conversation, &beginnings).await?;
        if let Some((run, reply)) = asking
            && let Some(drive) = self.answer(&run, vec![reply]).await?
        {
            return Ok(drive);
        }
        self.begin(
            &beginnings,
            self.conversation.history(&self.team.entry),
            session,
        )
        .await
    }

    /// `previous` is the run that the conversation goes on from.
    pub(super) fn beginnings(&self, previous: Option<&str>) -> Vec<Beginning> {
        let asker = json!([self.asker.metadata, self.asker.names, previous]).to_string();
        Beginning::all_of(&self.conversation, &asker)
    }

    /// The conversation's latest items, with all else that is asked.
    fn request(&self) -> Result<Request, Failure> {
        let request = self.terms.set_on(self.conversation.request());
        let request = self
            .team
            .server
            .with_metadata(request, &self.asker.metadata)?;
        let names = self.asker.names.iter();
        Ok(names.fold(request, |request, name| with_user(request, Some(name))))
    }

    /// Begins a run, unless the same request has begun one that awaits an approval.
    pub(super) async fn begin(
        &self,
        beginnings: &[Beginning],
        history: History,
        session: Session<'_>,
    ) -> Result<Drive, Failure> {
        let whole = beginnings
            .last()
            .ok_or_else(|| Failure::invalid("there is no message"))?;
        if let Some(run) = awaiting_approval(&self.team, &self.caller, whole).await?
            && let Some(drive) = self.answer(&run, Vec::new()).await?
        {
            return Ok(drive);
        }

        let (request, id) = whole.mark(self.request()?.history(history));
        let request = match session {
            Session::None => request,
            Session::New => seeding_session(request, &id),
            Session::Named(name) => request.session(name),
        };
        Ok(Drive {
            follower: Follower::attending(self.team.begin(&self.caller, request)?),
            answers: 0,
            earlier_usage: Usage::default(),
        })
    }

    pub(super) async fn answer(
        &self,
        run: &StoredRun,
        replies: Vec<Reply>,
    ) -> Result<Option<Drive>, Failure> {
        let is_new = |reply: &&Reply| run.pending().any(|item| item.id() == reply.item);
        let answers = answers_in(run).count() + replies.iter().filter(is_new).count();
        let job = self.team.answer(&self.caller, run, replies).await?;
        Ok(job.map(|job| Drive {
            follower: Follower::attending(job),
            answers,
            earlier_usage: run.summary().usage(),
        }))
    }
}

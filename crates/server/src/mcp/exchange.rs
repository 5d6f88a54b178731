//! One call of the team's tool: its run is followed, and the client is asked for whatever that needs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use handoff_runtime::Report;
use handoff_runtime::internal::server::lent_models;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use uuid::Uuid;

use super::borrowed::{Borrowed, Sample};
use super::client::Client;
use super::person;
use super::progress::Progress;
use crate::failure::Failure;
use crate::job::{Follower, Job, JobEnd, News, Outcome};
use crate::pause::{Ask, Ticket, in_words};
use crate::team::{Caller, Team};

/// How long a run waits for a client to call again with its model's reply.
const PARKING_TIME: Duration = Duration::from_secs(600);

/// How a call ends.
pub(super) enum Ending {
    Text(String),
    /// The client is to call again, with the result of `request` and with `state`.
    Needs {
        request: Value,
        state: String,
    },
}

/// The way from a caller's borrowed models to whichever of its calls is open.
pub(super) struct Loan(mpsc::UnboundedReceiver<Sample>);

impl Loan {
    /// Gives the caller the models that its client lends.
    pub(super) fn of(team: &Team, caller: &mut Caller, client: &Client) -> Self {
        let (samples, receiver) = mpsc::unbounded_channel();
        if client.abilities.samples {
            // One client's refusals must not open a breaker for another.
            caller.models = lent_models(&team.server.runtime, Uuid::now_v7(), |hint| Borrowed {
                hint: hint.into(),
                samples: samples.clone(),
            });
        }
        Self(receiver)
    }
}

pub(super) struct Exchange {
    team: Arc<Team>,
    caller: Caller,
    follower: Follower,
    loan: Loan,
}

/// Where following a drive has come to.
enum Reached {
    End(JobEnd),
    /// The client has no line on which to ask for it.
    Sample(Sample),
}

impl Exchange {
    pub(super) fn new(team: Arc<Team>, caller: Caller, loan: Loan, job: Job) -> Self {
        Self {
            team,
            caller,
            follower: Follower::attending(job),
            loan,
        }
    }

    pub(super) async fn finish(
        mut self,
        client: &Client,
        progress: &Progress,
        parked: &Parked,
    ) -> Result<Ending, Failure> {
        loop {
            let end = match self.follow(client, progress).await {
                Reached::End(end) => end,
                Reached::Sample(sample) => return Ok(parked.keep(self, sample)),
            };
            let report = match self.follower.job.outcome(end) {
                Outcome::Answered(report) => return Ok(Ending::Text(report.output().into())),
                Outcome::Failed(failure) => return Err(failure),
                Outcome::Paused(report) => report,
            };

            let item = match self.team.server.next_ask(report.pending()) {
                Ask::Question(item) if client.abilities.fills_forms => item,
                Ask::Approvals(items) if client.abilities.fills_forms => items[0],
                _ => return in_text(&self.team, &report),
            };
            let request = person::elicitation(item);
            let Some(line) = &client.line else {
                let state = Ticket::write("pause", report.run_id(), item.id());
                return Ok(Ending::Needs { request, state });
            };
            let result = self
                .team
                .draining
                .run_until_cancelled(line.ask(request))
                .await;
            let result = result.and_then(Result::ok).unwrap_or_default();
            let Some(reply) = person::reply_in(&result, item, &self.caller.name) else {
                return in_text(&self.team, &report);
            };

            let run = self.team.find(&self.caller, report.run_id()).await?;
            let run = run.ok_or_else(|| Failure::not_awaited(report.run_id()))?;
            let job = self
                .team
                .answer_or_refuse(&self.caller, &run, vec![reply])
                .await?;
            self.follower = Follower::attending(job);
        }
    }

    async fn follow(&mut self, client: &Client, progress: &Progress) -> Reached {
        let mut sampling = FuturesUnordered::new();
        loop {
            tokio::select! {
                news = self.follower.next() => match news {
                    News::End(end) => return Reached::End(end),
                    News::Step(step) => progress.tell(step).await,
                    News::Text(_) | News::Break => {}
                },
                Some(sample) = self.loan.0.recv() => match &client.line {
                    Some(line) => sampling.push(async move { sample.result.send(line.ask(sample.request).await) }),
                    None => return Reached::Sample(sample),
                },
                Some(_) = sampling.next() => {}
            }
        }
    }
}

/// A pause, for the model at the client to read. It may pass a question on, but no approval is left to it.
pub(super) fn in_text(team: &Team, paused: &Report) -> Result<Ending, Failure> {
    let again = format!("call this tool again with \"run\": \"{}\"", paused.run_id());
    let item = match team.server.next_ask(paused.pending()) {
        Ask::Question(item) => item,
        Ask::Calls(items) => items[0],
        Ask::Approvals(_) | Ask::Operator => {
            let mut failure = Failure::of(paused);
            failure.message += &format!("; once that is decided, {again}");
            return Err(failure);
        }
    };
    let words = in_words(item);
    Ok(Ending::Text(format!(
        "{words}\n\n(To go on, {again}, and the reply as \"request\".)"
    )))
}

/// The exchanges that wait between two calls for the reply of a borrowed model, by their state.
#[derive(Clone, Default)]
pub(super) struct Parked(Arc<Mutex<HashMap<String, Waiting>>>);

struct Waiting {
    exchange: Exchange,
    result: oneshot::Sender<Result<Value, String>>,
}

impl Parked {
    fn keep(&self, exchange: Exchange, Sample { request, result }: Sample) -> Ending {
        let state = Uuid::now_v7().to_string();
        self.0
            .lock()
            .insert(state.clone(), Waiting { exchange, result });

        let parked = self.clone();
        let expired = state.clone();
        tokio::spawn(async move {
            sleep(PARKING_TIME).await;
            parked.0.lock().remove(&expired);
        });
        Ending::Needs { request, state }
    }

    /// Gives the caller's exchange of this state the result that it waits for.
    pub(super) fn take(&self, caller: &Caller, state: &str, result: &Value) -> Option<Exchange> {
        let mut parked = self.0.lock();
        if parked.get(state)?.exchange.caller.name != caller.name {
            return None;
        }
        let waiting = parked.remove(state)?;
        let result = Some(result.clone()).filter(Value::is_object);
        // It fails for a model call that has timed out, and the run has gone on from that.
        let _ = waiting
            .result
            .send(result.ok_or_else(|| "it gave no result".into()));
        Some(waiting.exchange)
    }
}

//! One response, as the pieces that either dialect writes out.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures::stream::{self, BoxStream, StreamExt};
use handoff_runtime::{Pending, Report, StopKind, Usage};
use tokio::time::timeout;

use super::drive::{Asked, Drive};
use super::terms::Terms;
use crate::conversation::Call;
use crate::failure::Failure;
use crate::job::{JobEnd, News, Outcome, Rest};
use crate::pause::{Ask, Ticket, in_words};
use crate::team::Team;

/// How long a stream's headers wait for the first word, so that an early failure has its own status.
const HEADERS_WAIT: Duration = Duration::from_secs(5);

pub(super) enum Piece {
    Text(String),
    /// The text so far was said on the way, and another begins.
    Break,
    /// It comes last.
    End(Result<Ending, Failure>),
}

pub(super) struct Ending {
    pub calls: Vec<Call>,
    /// The text ends at the request's output cap.
    pub is_cut: bool,
    pub tokens: Tokens,
}

pub(super) struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cached: u64,
    pub reasoning: u64,
}

impl Tokens {
    fn between(earlier: Usage, now: Usage) -> Self {
        let added = |count: fn(&Usage) -> u64| count(&now).saturating_sub(count(&earlier));
        Self {
            input: added(Usage::input_tokens),
            output: added(Usage::output_tokens),
            cached: added(Usage::cache_read_tokens),
            reasoning: added(Usage::reasoning_tokens),
        }
    }

    pub(super) fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

pub(super) struct Turn {
    team: Arc<Team>,
    terms: Terms,
    drive: Drive,
}

impl Turn {
    /// It lets go of the conversation, which may be large.
    pub(super) fn new(asked: Asked, drive: Drive) -> Self {
        Self {
            team: asked.team,
            terms: asked.terms,
            drive,
        }
    }

    /// The final text alone, which is empty beside calls.
    pub(super) async fn whole(mut self) -> Result<(String, Ending), Failure> {
        let end = self.drive.follower.job.end().await;
        self.conclude(end)
    }

    /// It fails if the run does so at once.
    pub(super) async fn streamed(self) -> Result<BoxStream<'static, Piece>, Failure> {
        let batches = stream::unfold(Some(self), async |turn| {
            let mut turn = turn?;
            let pieces = turn.next_pieces().await;
            let goes_on = !matches!(pieces.last(), Some(Piece::End(_)));
            Some((pieces, goes_on.then_some(turn)))
        });
        let mut pieces = batches.flat_map(stream::iter).boxed().peekable();
        if let Ok(Some(Piece::End(Err(failure)))) =
            timeout(HEADERS_WAIT, Pin::new(&mut pieces).peek()).await
        {
            return Err(failure.clone());
        }
        Ok(pieces.boxed())
    }

    async fn next_pieces(&mut self) -> Vec<Piece> {
        let follower = &mut self.drive.follower;
        let news = match self.terms.may_answer_in_call() {
            true => News::End(follower.job.end().await),
            false => follower.next().await,
        };
        match news {
            News::Text(text) => vec![Piece::Text(text)],
            News::Break => vec![Piece::Break],
            News::Step(_) => Vec::new(),
            News::End(end) => self
                .last_pieces(end)
                .unwrap_or_else(|failure| vec![Piece::End(Err(failure))]),
        }
    }

    fn last_pieces(&self, end: JobEnd) -> Result<Vec<Piece>, Failure> {
        let (text, ending) = self.conclude(end)?;
        let mut pieces = match self.drive.follower.rest(&text) {
            Rest::More("") | Rest::Apart("") => Vec::new(),
            Rest::More(more) => vec![Piece::Text(more.into())],
            Rest::Apart(text) => vec![Piece::Break, Piece::Text(text.into())],
            Rest::Instead(_) => {
                let message = "the answer broke off, and what was sent of it is void";
                return Err(Failure::new(StatusCode::BAD_GATEWAY, "provider", message));
            }
        };
        pieces.push(Piece::End(Ok(ending)));
        Ok(pieces)
    }

    fn conclude(&self, end: JobEnd) -> Result<(String, Ending), Failure> {
        match self.drive.follower.job.outcome(end) {
            Outcome::Answered(report) => self.answer_in(&report),
            Outcome::Paused(report) => self.pause_in(&report),
            Outcome::Failed(failure) => Err(failure),
        }
    }

    fn answer_in(&self, report: &Report) -> Result<(String, Ending), Failure> {
        // A run that has been given results has made the call that was required.
        if self.drive.answers == 0 {
            self.terms.check_calls(&[], report.run_id())?;
        }
        if let Some(tool) = self.terms.tool_for(report.output()) {
            let call = Call {
                id: Ticket::write("call", report.run_id(), "answer"),
                name: tool.into(),
                arguments: report.output().into(),
            };
            return Ok((String::new(), self.ending(report, vec![call])));
        }
        let ending = Ending {
            is_cut: report.degraded().contains(&StopKind::Length),
            ..self.ending(report, Vec::new())
        };
        Ok((report.output().into(), ending))
    }

    /// The protocol has no approvals, and the model of an agent framework is not the one to give them.
    fn pause_in(&self, report: &Report) -> Result<(String, Ending), Failure> {
        match self.team.server.next_ask(report.pending()) {
            Ask::Calls(mut items) => {
                if self.terms.takes_one_call {
                    items.truncate(1);
                }
                let call = |item: &Pending| Call::of(report.run_id(), item);
                let calls = Vec::from_iter(items.into_iter().map(call));
                self.terms.check_calls(&calls, report.run_id())?;
                Ok((String::new(), self.ending(report, calls)))
            }
            Ask::Question(item) => Ok((in_words(item), self.ending(report, Vec::new()))),
            Ask::Approvals(_) | Ask::Operator => Err(Failure::of(report)),
        }
    }

    fn ending(&self, report: &Report, calls: Vec<Call>) -> Ending {
        Ending {
            calls,
            is_cut: false,
            tokens: Tokens::between(self.drive.earlier_usage, report.usage()),
        }
    }
}

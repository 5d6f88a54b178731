//! The AG-UI front, for web front ends. A thread is a session, and a pause is an interrupt or a call of a front-end tool.

mod input;
mod writer;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use futures::{StreamExt, stream};
use handoff_runtime::internal::server::seeding_session;
use handoff_runtime::{Decision, Pending};
use handoff_store::StoredRun;

use self::input::{Input, Resumption};
use self::writer::{OPERATOR, Writer};
use crate::conversation::Call;
use crate::failure::Failure;
use crate::http::{data_event, event_stream};
use crate::job::{Follower, Job};
use crate::pause::{Ask, Ticket, answer_to, as_text, decision_in, in_words};
use crate::team::{Caller, Front, Team};
use crate::turns::Reply;

/// What an input comes to.
enum Course {
    New(Job),
    /// The run as it stood before.
    Resumed(Job, StoredRun),
    /// The thread awaits something that the input does not give, so that is asked again.
    StillPaused(StoredRun),
}

pub(crate) async fn run(
    State(team): State<Arc<Team>>,
    headers: HeaderMap,
    bytes: Bytes,
) -> Result<Response, Failure> {
    let input = Input::read(&bytes)?;
    drop(bytes);
    let caller = team.server.caller_of(Front::AgUi, &headers);
    let course = course(&team, &caller, &input).await?;

    let mut writer = Writer::start(team, input);
    let job = match course {
        Course::New(job) => job,
        Course::Resumed(job, run) => {
            writer.leave_out_past_of(&run);
            job
        }
        Course::StillPaused(run) => {
            writer.pause(run.summary().run_id(), run.pending());
            return Ok(event_stream(stream::iter(writer.take()).map(data_event)));
        }
    };

    let opening = stream::iter(writer.take());
    let rest = stream::unfold(
        (writer, Follower::attending(job)),
        async |(mut writer, mut follower)| {
            if writer.is_done() {
                return None;
            }
            let news = follower.next().await;
            writer.tell(news, &follower);
            Some((stream::iter(writer.take()), (writer, follower)))
        },
    );
    Ok(event_stream(opening.chain(rest.flatten()).map(data_event)))
}

async fn course(team: &Arc<Team>, caller: &Caller, input: &Input) -> Result<Course, Failure> {
    if let Some((run, replies)) = resumptions(team, caller, input).await? {
        let job = team.answer_or_refuse(caller, &run, replies).await?;
        return Ok(Course::Resumed(job, run));
    }
    let conversation = input.conversation()?;
    if let Some((run, replies)) = conversation.results(team, caller).await?
        && let Some(job) = team.answer(caller, &run, replies).await?
    {
        return Ok(Course::Resumed(job, run));
    }

    if let Some(run) = team.paused_in(caller, &input.thread_id).await? {
        let words = conversation
            .latest_words()
            .filter(|words| !words.is_empty());
        let replies = match (team.server.next_ask(run.pending()), words) {
            (Ask::Question(item), Some(words)) if input.has_been_asked(&in_words(item)) => {
                vec![answer_to(item, &caller.name, &words)]
            }
            // The user has written in place of the results.
            (Ask::Calls(items), Some(words))
                if input.has_call(&Call::of(run.summary().run_id(), items[0]).id) =>
            {
                let rejection = |item: &&Pending| Reply {
                    item: item.id().into(),
                    decision: Decision::reject(&caller.name).because(&words),
                };
                items.iter().map(rejection).collect()
            }
            _ => return Ok(Course::StillPaused(run)),
        };
        let job = team.answer_or_refuse(caller, &run, replies).await?;
        return Ok(Course::Resumed(job, run));
    }

    if !conversation.awaits_team() {
        return Err(Failure::invalid(
            "`messages` must end with a user's message",
        ));
    }
    let request = conversation
        .request()
        .history(conversation.history(&team.entry));
    let request = team.server.with_metadata(request, &input.metadata())?;
    let job = team.begin(caller, seeding_session(request, &input.thread_id))?;
    Ok(Course::New(job))
}

/// The run whose interrupts the input resolves, and the replies to it.
async fn resumptions(
    team: &Team,
    caller: &Caller,
    input: &Input,
) -> Result<Option<(StoredRun, Vec<Reply>)>, Failure> {
    let resumptions = input.resume.as_deref().unwrap_or_default();
    let Some(first) = resumptions.first() else {
        return Ok(None);
    };
    let unknown = || Failure::invalid("`resume` names an interrupt that this thread does not have");
    let ticket = Ticket::read(&first.interrupt_id).ok_or_else(unknown)?;
    let run = team.find(caller, &ticket.run).await?;
    let run = run.filter(|run| run.summary().session() == Some(&input.thread_id));
    let run = run.ok_or_else(unknown)?;

    let operators = Ticket::write("interrupt", &ticket.run, OPERATOR);
    let mut replies = Vec::new();
    for resumption in resumptions
        .iter()
        .filter(|given| given.interrupt_id != operators)
    {
        let item = Ticket::read(&resumption.interrupt_id).and_then(|ticket| ticket.item_in(&run));
        let item = item.ok_or_else(unknown)?;
        replies.push(Reply {
            item: item.id().into(),
            decision: decision(resumption, item.kind().wants_answer(), &caller.name)?,
        });
    }
    Ok(Some((run, replies)))
}

fn decision(
    resumption: &Resumption,
    wants_answer: bool,
    caller: &str,
) -> Result<Decision, Failure> {
    let payload = &resumption.payload;
    if resumption.is_cancelled() {
        Ok(Decision::reject(caller))
    } else if !wants_answer {
        let help =
            r#"the `payload` for an approval must be {"approved": true} or {"approved": false}"#;
        decision_in(payload, caller).ok_or_else(|| Failure::invalid(help))
    } else if payload.is_null() {
        Err(Failure::invalid(
            "give the answer to a question as `payload`",
        ))
    } else {
        Ok(Decision::answer(caller, as_text(payload)))
    }
}

//! `/v1/responses`. A response is one drive of a run, and a chain of them by `previous_response_id` is a session.

mod input;
mod previous;
mod writer;

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde_json::Value;

use self::previous::ResponseId;
use self::writer::Writer;
use super::drive::{Asked, Asker, Drive, Session};
use super::terms::{Strictness, Terms};
use super::turn::Turn;
use crate::failure::Failure;
use crate::http::event_stream;
use crate::team::{Front, Team};

pub(crate) async fn respond(
    State(team): State<Arc<Team>>,
    headers: HeaderMap,
    bytes: Bytes,
) -> Result<Response, Failure> {
    let body: Value = serde_json::from_slice(&bytes).map_err(Failure::not_json)?;
    drop(bytes);
    let caller = team.server.caller_of(Front::Responses, &headers);
    let asked = Asked {
        terms: Terms::of(&body, &team, Strictness::Strict)?,
        conversation: input::conversation(&body, &team, &caller).await?,
        asker: Asker::of(&body),
        caller,
        team,
    };

    let drive = drive(&asked, &body).await?;
    let id = ResponseId {
        run: drive.follower.job.id.clone(),
        answers: drive.answers,
    };
    let mut writer = Writer::new(id, asked.team.name(), &body);
    let streams = body["stream"] == true;
    drop(body);

    let turn = Turn::new(asked, drive);
    if !streams {
        let (text, ending) = turn.whole().await?;
        return Ok(Json(writer.whole(text, ending)).into_response());
    }
    let opening = writer.opening();
    let rest = turn
        .streamed()
        .await?
        .flat_map(move |piece| stream::iter(writer.events(piece)));
    let named = |event: Value| {
        let name = event["type"].as_str().unwrap_or_default();
        Event::default().event(name).data(event.to_string())
    };
    Ok(event_stream(stream::iter(opening).chain(rest).map(named)))
}

async fn drive(asked: &Asked, body: &Value) -> Result<Drive, Failure> {
    if let Some(drive) = asked.give_results().await? {
        return Ok(drive);
    }
    match &body["previous_response_id"] {
        Value::Null if body["store"] == false => asked.take_whole(Session::None).await,
        Value::Null => asked.take_whole(Session::New).await,
        id => previous::go_on_from(id.as_str().unwrap_or_default(), asked).await,
    }
}

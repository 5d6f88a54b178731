//! The methods of A2A 0.3. Their names have a slash, and none of version 1.0 does.

use std::sync::Arc;

use a2a::{A2AError, SendMessageConfiguration, SendMessageRequest, StreamResponse, Task};
use axum::Json;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use handoff_tools::a2a_v03::{CANCEL, GET, SEND, STREAM, event_json, read_message};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Answer;
use super::follow::{Followed, Until};
use super::service::Service;
use crate::http::{admitted_bytes, data_event, event_stream};
use crate::team::{Caller, Front};

const RESUBSCRIBE: &str = "tasks/resubscribe";
const EXTENDED_CARD: &str = "agent/getAuthenticatedExtendedCard";
const PUSH_CONFIGS: &str = "tasks/pushNotificationConfig/";

#[derive(Deserialize)]
struct Named {
    method: String,
}

enum Answered {
    Task(Box<Task>),
    Events(Box<Followed>),
}

/// Answers a call of this version, and passes on any other.
pub(super) async fn take_own(
    State(service): State<Arc<Service>>,
    request: Request,
    next: Next,
) -> Response {
    let (head, body) = request.into_parts();
    let bytes = admitted_bytes(body).await;
    let named = serde_json::from_slice::<Named>(&bytes).ok();
    let Some(Named { method }) = named.filter(|named| named.method.contains('/')) else {
        return next.run(Request::from_parts(head, bytes.into())).await;
    };

    let mut call: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    drop(bytes);
    if call["jsonrpc"] != "2.0" {
        return response(
            &call["id"],
            Err(A2AError::invalid_request("`jsonrpc` must be 2.0")),
        );
    }
    let id = call["id"].take();
    let caller = service.team.server.caller_of(Front::A2a, &head.headers);
    match answer(&service, caller, &method, call["params"].take()).await {
        Ok(Answered::Task(task)) => response(&id, Ok(StreamResponse::Task(*task))),
        Ok(Answered::Events(followed)) => {
            let events = followed.into_events(Until::Rest);
            event_stream(events.map(move |event| data_event(envelope(&id, Ok(event)))))
        }
        Err(error) => response(&id, Err(error)),
    }
}

async fn answer(
    service: &Arc<Service>,
    caller: Caller,
    method: &str,
    params: Value,
) -> Answer<Answered> {
    let id = || {
        params["id"]
            .as_str()
            .ok_or_else(|| A2AError::invalid_params("give the task's `id`"))
    };
    Ok(match method {
        SEND => Answered::Task(service.send(caller, sending(params)?).await?.into()),
        STREAM => Answered::Events(service.stream(caller, sending(params)?).await?.into()),
        GET => Answered::Task(
            service
                .get(caller, id()?, history_length(&params))
                .await?
                .into(),
        ),
        CANCEL => Answered::Task(service.cancel(caller, id()?).await?.into()),
        RESUBSCRIBE => Answered::Events(service.subscribe(caller, id()?).await?.into()),
        EXTENDED_CARD => return Err(A2AError::extended_card_not_configured()),
        _ if method.starts_with(PUSH_CONFIGS) => {
            return Err(A2AError::push_notification_not_supported());
        }
        _ => return Err(A2AError::method_not_found(method)),
    })
}

fn history_length(settings: &Value) -> Option<i32> {
    settings["historyLength"].as_i64()?.try_into().ok()
}

fn sending(mut params: Value) -> Answer<SendMessageRequest> {
    let message = params
        .get_mut("message")
        .map(Value::take)
        .unwrap_or_default();
    let message = read_message(message)
        .map_err(|error| A2AError::invalid_params(format!("`message` cannot be read: {error}")))?;
    let settings = &params["configuration"];
    if !settings["pushNotificationConfig"].is_null() {
        return Err(A2AError::push_notification_not_supported());
    }

    Ok(SendMessageRequest {
        message,
        configuration: Some(SendMessageConfiguration {
            accepted_output_modes: None,
            task_push_notification_config: None,
            history_length: history_length(settings),
            return_immediately: Some(settings["blocking"] == false),
        }),
        metadata: Deserialize::deserialize(&params["metadata"]).ok(),
        tenant: None,
    })
}

fn envelope(id: &Value, outcome: Answer<StreamResponse>) -> Value {
    match outcome {
        Ok(event) => json!({"jsonrpc": "2.0", "id": id, "result": event_json(&event)}),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error.to_jsonrpc_error()}),
    }
}

/// An error is the same in both versions.
pub(super) fn response(id: &Value, outcome: Answer<StreamResponse>) -> Response {
    Json(envelope(id, outcome)).into_response()
}

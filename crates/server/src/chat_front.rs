//! The OpenAI-compatible front: `/v1/chat/completions` and `/v1/models`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use handoff_runtime::Report;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::chat_request;
use crate::failure::Failure;
use crate::metadata::with_user;
use crate::team::{Attended, JobNews, Team};

/// How long a stream's headers wait for the first word, so that an early failure has its own status.
const HEADERS_WAIT: Duration = Duration::from_secs(5);

fn listed(team: &Team) -> Value {
    json!({"id": team.name(), "object": "model", "created": 0, "owned_by": "handoff"})
}

pub(crate) async fn models(State(team): State<Arc<Team>>) -> Json<Value> {
    Json(json!({"object": "list", "data": [listed(&team)]}))
}

pub(crate) async fn model(
    State(team): State<Arc<Team>>,
    Path(name): Path<String>,
) -> Result<Json<Value>, Failure> {
    let unknown = || {
        Failure::new(
            StatusCode::NOT_FOUND,
            "model_not_found",
            format!("the only model is `{}`", team.name()),
        )
    };
    (name == team.name())
        .then(|| Json(listed(&team)))
        .ok_or_else(unknown)
}

fn usage(report: &Report) -> Value {
    let usage = report.usage();
    json!({
        "prompt_tokens": usage.input_tokens(),
        "completion_tokens": usage.output_tokens(),
        "total_tokens": usage.input_tokens().saturating_add(usage.output_tokens()),
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens()},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens()},
    })
}

/// What every object of one completion has.
struct Completion {
    id: String,
    created: u64,
    team: Arc<Team>,
}

impl Completion {
    fn object(&self, kind: &str, choices: Value, usage: Value) -> Value {
        json!({"id": self.id, "object": kind, "created": self.created, "model": self.team.name(), "choices": choices, "usage": usage})
    }

    fn chunk(&self, delta: Value, finish: Option<&str>) -> String {
        self.object(
            "chat.completion.chunk",
            json!([{"index": 0, "delta": delta, "finish_reason": finish}]),
            Value::Null,
        )
        .to_string()
    }

    /// The last events of a stream that has sent `sent` so far.
    fn ending(
        &self,
        report: &Report,
        sent: &str,
        with_usage: bool,
    ) -> Result<Vec<String>, Failure> {
        let withdrawn = || {
            Failure::new(
                StatusCode::BAD_GATEWAY,
                "provider",
                "the answer broke off, and what was sent of it is void",
            )
        };
        let rest = report.output().strip_prefix(sent).ok_or_else(withdrawn)?;
        let events = [
            (!rest.is_empty()).then(|| self.chunk(json!({"content": rest}), None)),
            Some(self.chunk(json!({}), Some("stop"))),
            with_usage.then(|| {
                self.object("chat.completion.chunk", json!([]), usage(report))
                    .to_string()
            }),
            Some("[DONE]".into()),
        ];
        Ok(events.into_iter().flatten().collect())
    }
}

/// The server has one model, so it answers under any name that is asked for.
pub(crate) async fn complete(
    State(team): State<Arc<Team>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Failure> {
    let (request, streams, with_usage) = {
        let asked: Value = serde_json::from_slice(&body)
            .map_err(|error| Failure::invalid(format!("the body is not JSON: {error}")))?;
        let request = chat_request::request(&asked, &team.entry)?;
        let metadata = asked["metadata"].as_object().cloned().unwrap_or_default();
        let request = team.server.with_metadata(request, &metadata)?;
        (
            with_user(
                with_user(request, asked.get("safety_identifier")),
                asked.get("user"),
            ),
            asked["stream"] == true,
            asked["stream_options"]["include_usage"] == true,
        )
    };
    drop(body);
    let caller = team.server.caller_of(&headers);
    let run = team.server.runtime.run(caller.own(request, "chat"));
    let mut run = Attended(team.launch(run, &caller.name)?);

    let created = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs();
    let completion = Completion {
        id: format!("chatcmpl-{}", run.0.id),
        created,
        team,
    };
    if !streams {
        let end = run.0.end().await;
        let report = run.0.answer_in(end)?;
        let choice = json!({"index": 0, "message": {"role": "assistant", "content": report.output(), "refusal": null}, "finish_reason": "stop"});
        return Ok(
            Json(completion.object("chat.completion", json!([choice]), usage(&report)))
                .into_response(),
        );
    }
    if let Ok(JobNews::End(end)) = timeout(HEADERS_WAIT, run.0.next(0)).await {
        run.0.answer_in(end)?;
    }
    let opening = completion.chunk(json!({"role": "assistant", "content": ""}), None);
    let events = stream::unfold(
        Some((run, completion, String::new())),
        move |state| async move {
            let (mut run, completion, sent) = state?;
            Some(match run.0.next(sent.len()).await {
                JobNews::Text(more) => (
                    vec![completion.chunk(json!({"content": more}), None)],
                    Some((run, completion, sent + &more)),
                ),
                JobNews::End(end) => {
                    let report = run.0.answer_in(end);
                    let ending =
                        report.and_then(|report| completion.ending(&report, &sent, with_usage));
                    (
                        ending.unwrap_or_else(|failure| vec![failure.as_openai().to_string()]),
                        None,
                    )
                }
            })
        },
    );
    let events = stream::iter([opening]).chain(events.flat_map(stream::iter));
    Ok(
        Sse::new(events.map(|data| Ok::<_, Infallible>(Event::default().data(data))))
            .keep_alive(KeepAlive::default())
            .into_response(),
    )
}

//! The one provider that every side calls. The model's name says how it behaves.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures::StreamExt;
use serde_json::{Value, json};

const PIECES: usize = 20;
/// So that each piece is read by itself, as a real provider's are.
const BETWEEN_PIECES: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Bill {
    calls: usize,
    tokens: usize,
    bytes: usize,
    held: usize,
    /// The bytes of traces that it was sent.
    traced: usize,
    recorded: Vec<Value>,
}

type Shared = State<Arc<Mutex<Bill>>>;

/// It calls the first tool on offer unless it has before, and otherwise answers.
async fn complete(State(bill): Shared, body: Bytes) -> Response {
    let asked: Value = serde_json::from_slice(&body).unwrap();
    let (mode, tool) = (
        asked["model"].as_str().unwrap(),
        &asked["tools"][0]["function"],
    );
    let has_called = asked["messages"]
        .as_array()
        .unwrap()
        .iter()
        .any(|said| said["tool_calls"][0]["function"]["name"] == tool["name"]);
    let (input, output) = if mode == "dear" {
        (900, 100)
    } else {
        (body.len() / 4, 5)
    };
    let number = {
        let mut bill = bill.lock().unwrap();
        (bill.calls, bill.tokens, bill.bytes) = (
            bill.calls + 1,
            bill.tokens + input + output,
            bill.bytes + body.len(),
        );
        bill.recorded
            .extend((mode == "record").then(|| asked.clone()));
        bill.calls
    };
    if mode == "cut" {
        let choice = json!({"index": 0, "delta": {"role": "assistant", "content": "Half an ans"}, "finish_reason": null});
        let chunk = json!({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": mode, "choices": [choice]});
        return (
            [("content-type", "text/event-stream")],
            format!("data: {chunk}\n\n"),
        )
            .into_response();
    }
    let (message, finish) = if tool.is_object() && (mode == "endless" || !has_called) {
        let names = tool["parameters"]["properties"]
            .as_object()
            .into_iter()
            .flat_map(|properties| properties.keys());
        let function = json!({"name": tool["name"], "arguments": Value::from_iter(names.map(|name| (name, "It fits."))).to_string()});
        (
            json!({"role": "assistant", "content": null, "tool_calls": [{"id": format!("call_{number}"), "type": "function", "function": function}]}),
            "tool_calls",
        )
    } else {
        // `hold N` keeps answers back until N runs are waiting for one.
        let crowd = mode
            .strip_prefix("hold ")
            .map_or(0, |runs| runs.parse().unwrap());
        bill.lock().unwrap().held += 1;
        let since = std::time::Instant::now();
        while bill.lock().unwrap().held < crowd {
            if since.elapsed() > Duration::from_secs(300) {
                return (
                    axum::http::StatusCode::BAD_REQUEST,
                    "the other runs never came",
                )
                    .into_response();
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        if mode == "dear" {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        (
            json!({"role": "assistant", "content": if mode == "wordy" { "Some words. ".repeat(100) } else { "Done.".into() }}),
            "stop",
        )
    };
    let usage = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
    if asked["stream"] == true {
        return in_pieces(&format!("c{number}"), &message, finish, usage);
    }
    let choice = json!({"index": 0, "message": message, "finish_reason": finish});
    Json(json!({"id": format!("c{number}"), "object": "chat.completion", "created": 1, "model": mode, "choices": [choice], "usage": usage})).into_response()
}

/// Streams a message's text, or its call's arguments, made up with spaces to a whole number of characters a piece.
fn in_pieces(id: &str, message: &Value, finish: &str, usage: Value) -> Response {
    let call = &message["tool_calls"][0];
    let text = call["function"]["arguments"]
        .as_str()
        .or(message["content"].as_str())
        .unwrap();
    let text = format!("{text:0$}", text.len().next_multiple_of(PIECES));
    let chunk = |delta: Value, finish: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
        json!({"id": id, "object": "chat.completion.chunk", "created": 1, "model": "work", "choices": [choice]})
    };

    let mut events = Vec::new();
    for piece in text.as_bytes().chunks(text.len() / PIECES) {
        let piece = str::from_utf8(piece).unwrap();
        let mut delta = match (call.is_object(), events.is_empty()) {
            (false, _) => json!({"content": piece}),
            (true, false) => {
                json!({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
            }
            (true, true) => {
                let function = json!({"name": call["function"]["name"], "arguments": piece});
                json!({"tool_calls": [{"index": 0, "id": call["id"], "type": "function", "function": function}]})
            }
        };
        if events.is_empty() {
            delta["role"] = "assistant".into();
        }
        events.push(format!("data: {}\n\n", chunk(delta, None)));
    }
    let mut bill = chunk(Value::Null, None);
    bill["choices"] = json!([]);
    bill["usage"] = usage;
    let end = chunk(json!({}), Some(finish));
    events[PIECES - 1] += &format!("data: {end}\n\ndata: {bill}\n\ndata: [DONE]\n\n");

    let paced = futures::stream::iter(events).then(async |event| {
        tokio::time::sleep(BETWEEN_PIECES).await;
        std::io::Result::Ok(event)
    });
    (
        [("content-type", "text/event-stream")],
        Body::from_stream(paced),
    )
        .into_response()
}

/// Takes any side's traces, in any format.
async fn collect(State(bill): Shared, uri: axum::http::Uri, body: Bytes) -> &'static str {
    bill.lock().unwrap().traced += body.len();
    // An empty body is a valid answer in OTLP, and the others want JSON.
    if uri.path().starts_with("/v1/") {
        ""
    } else {
        "{}"
    }
}

/// What has been billed since it was last asked.
async fn settle(State(bill): Shared) -> Json<Value> {
    let Bill {
        calls,
        tokens,
        bytes,
        recorded,
        traced,
        ..
    } = std::mem::take(&mut *bill.lock().unwrap());
    Json(
        json!({"calls": calls, "tokens": tokens, "bytes": bytes, "recorded": recorded, "traced": traced}),
    )
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    println!("http://{}", socket.local_addr()?);
    let routes = Router::new()
        .route("/v1/chat/completions", post(complete))
        .route("/bill", get(settle))
        .fallback(collect);
    let listener = socket
        .listen(4096)?
        .tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(
        listener,
        routes
            .layer(DefaultBodyLimit::disable())
            .with_state(Arc::default()),
    )
    .await
}

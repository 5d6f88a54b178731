//! Another service as its card describes it, and the requests to it in the version that it speaks.

use a2a::{
    CancelTaskRequest, GetTaskRequest, Message, SendMessageRequest, SendMessageResponse,
    StreamResponse,
};
use a2a_client::jsonrpc::JsonRpcTransport;
use a2a_client::transport::{ServiceParams, Transport};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use handoff_http::root_cause;
use handoff_runtime::BoxError;
use handoff_runtime::internal::shared::without_half_characters;
use reqwest::{Client, StatusCode, Url};
use serde_json::{Value, json};

use super::{CARD, MAX_BYTES, RemoteAgent, v03};
use crate::http;

const MAX_CARD_BYTES: usize = 1024 * 1024;
/// Files come as base64, and a stream may repeat them.
const MAX_BODY_BYTES: usize = 3 * MAX_BYTES;

pub(super) type Events = BoxStream<'static, Result<StreamResponse, BoxError>>;

pub(super) struct Service {
    version: Version,
    tenant: Option<String>,
    pub streams: bool,
}

enum Version {
    V1(JsonRpcTransport),
    V03(Client, Url),
}

impl Service {
    /// Requests go to the host that the card came from, whatever the card says.
    pub(super) async fn find(client: &Client, agent: &RemoteAgent) -> Result<Self, BoxError> {
        let card = read_card(client, agent).await.map_err(|fault| {
            format!(
                "its card at {} cannot be read: {fault}; check the address",
                agent.card
            )
        })?;
        let interfaces = interfaces_of(&card);
        let of_version = |major: &str| {
            interfaces.iter().find(|interface| {
                let version = interface["protocolVersion"].as_str().unwrap_or_default();
                version.starts_with(major) && interface["protocolBinding"] == "JSONRPC"
            })
        };
        let current = of_version("1");
        let interface = current
            .or_else(|| of_version("0"))
            .ok_or("its card offers neither A2A 1.0 nor 0.3 over JSON-RPC")?;

        let given = agent
            .card
            .join(interface["url"].as_str().ok_or("its card has no `url`")?)?;
        let mut endpoint = agent.card.clone();
        endpoint.set_path(given.path());
        Ok(Self {
            version: match current {
                Some(_) => Version::V1(JsonRpcTransport::new(client.clone(), endpoint.into())),
                None => Version::V03(client.clone(), endpoint),
            },
            tenant: interface["tenant"]
                .as_str()
                .filter(|tenant| !tenant.is_empty())
                .map(String::from),
            streams: card["capabilities"]["streaming"] == true,
        })
    }

    /// A service that does not stream gives one event.
    pub(super) async fn send(
        &self,
        headers: &ServiceParams,
        message: Message,
    ) -> Result<Events, BoxError> {
        let transport = match &self.version {
            Version::V1(transport) => transport,
            Version::V03(client, url) => {
                let method = if self.streams { v03::STREAM } else { v03::SEND };
                let params = json!({"message": v03::message_json(&message), "configuration": {"blocking": true}});
                return call_v03(client, url, headers, method, params).await;
            }
        };
        let request = SendMessageRequest {
            message,
            configuration: None,
            metadata: None,
            tenant: self.tenant.clone(),
        };
        if self.streams {
            let events = transport
                .send_streaming_message(&of_v1(headers), &request)
                .await?;
            return Ok(events.err_into().boxed());
        }
        let event = match transport.send_message(&of_v1(headers), &request).await? {
            SendMessageResponse::Task(task) => StreamResponse::Task(task),
            SendMessageResponse::Message(message) => StreamResponse::Message(message),
        };
        Ok(stream::iter([Ok(event)]).boxed())
    }

    pub(super) async fn get(
        &self,
        headers: &ServiceParams,
        id: String,
    ) -> Result<StreamResponse, BoxError> {
        match &self.version {
            Version::V1(transport) => {
                let request = GetTaskRequest {
                    id,
                    history_length: Some(0),
                    tenant: self.tenant.clone(),
                };
                Ok(StreamResponse::Task(
                    transport.get_task(&of_v1(headers), &request).await?,
                ))
            }
            Version::V03(client, url) => {
                let mut events =
                    call_v03(client, url, headers, v03::GET, json!({"id": id})).await?;
                events
                    .next()
                    .await
                    .ok_or("it did not say how its task stands")?
            }
        }
    }

    pub(super) async fn cancel(&self, headers: &ServiceParams, id: String) -> Result<(), BoxError> {
        match &self.version {
            Version::V1(transport) => {
                let request = CancelTaskRequest {
                    id,
                    metadata: None,
                    tenant: self.tenant.clone(),
                };
                transport.cancel_task(&of_v1(headers), &request).await?;
            }
            Version::V03(client, url) => {
                _ = call_v03(client, url, headers, v03::CANCEL, json!({"id": id})).await?
            }
        }
        Ok(())
    }
}

/// A card that is not at its usual path is looked for at the older one.
async fn read_card(client: &Client, agent: &RemoteAgent) -> Result<Value, BoxError> {
    let get = async |url: Url| {
        let mut request = client.get(url);
        if let Some(token) = &agent.token {
            request = request.bearer_auth(token);
        }
        request.send().await.map_err(root_cause)
    };
    let mut response = get(agent.card.clone()).await?;
    if response.status() == StatusCode::NOT_FOUND
        && let Some(base) = agent.card.path().strip_suffix(CARD)
    {
        let mut older = agent.card.clone();
        older.set_path(&format!("{base}{}", v03::OLDER_CARD_PATH));
        response = get(older).await?;
    }
    let response = response.error_for_status().map_err(root_cause)?;
    Ok(serde_json::from_slice(
        &http::body(response, MAX_CARD_BYTES).await?.0,
    )?)
}

/// Each in the form of version 1.0. An older card has its first at the top, and calls the binding a transport.
fn interfaces_of(card: &Value) -> Vec<Value> {
    let listed = |key: &str| card[key].as_array().cloned().unwrap_or_default();
    let older = |url: &Value, transport: &Value| {
        let binding = transport.as_str().unwrap_or("JSONRPC").to_uppercase();
        json!({"url": url, "protocolBinding": binding, "protocolVersion": "0.3"})
    };
    let mut interfaces = listed("supportedInterfaces");
    interfaces.extend(
        card.get("url")
            .map(|url| older(url, &card["preferredTransport"])),
    );
    for other in listed("additionalInterfaces") {
        interfaces.push(older(&other["url"], &other["transport"]));
    }
    interfaces
}

fn of_v1(headers: &ServiceParams) -> ServiceParams {
    let mut headers = headers.clone();
    headers.insert("a2a-version".into(), vec!["1.0".into()]);
    headers
}

async fn call_v03(
    client: &Client,
    url: &Url,
    headers: &ServiceParams,
    method: &str,
    params: Value,
) -> Result<Events, BoxError> {
    let mut request = client.post(url.clone());
    for (name, values) in headers {
        request = request.header(name, values.join(","));
    }
    let body =
        json!({"jsonrpc": "2.0", "id": a2a::new_task_id(), "method": method, "params": params});
    let response = request.json(&body).send().await.map_err(root_cause)?;

    if http::is_event_stream(&response) {
        let events = http::events(response, MAX_BODY_BYTES).err_into::<BoxError>();
        let read = async |event: sse_stream::Sse| event.data.as_deref().map(event_in).transpose();
        return Ok(events.try_filter_map(read).boxed());
    }
    let status = response.status();
    let (bytes, _) = http::body(response, MAX_BODY_BYTES).await?;
    match event_in(&String::from_utf8_lossy(&bytes)) {
        Err(fault) if !status.is_success() => Err(format!("it answered {status}: {fault}").into()),
        event => Ok(stream::iter([event]).boxed()),
    }
}

fn event_in(response: &str) -> Result<StreamResponse, BoxError> {
    let mut response: Value = serde_json::from_str(&without_half_characters(response))?;
    if let Some(error) = response.get("error").filter(|error| !error.is_null()) {
        return Err(error["message"]
            .as_str()
            .unwrap_or("it gave an error")
            .into());
    }
    let result = response
        .get_mut("result")
        .ok_or("its answer has no result")?;
    Ok(v03::read_event(result.take())?)
}

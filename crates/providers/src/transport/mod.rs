//! The one place where bytes go over the network. It makes one attempt, and no secret leaves it in an error.

mod files;
mod wording;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use handoff_http::{LazyClient, innermost, root_cause};
use handoff_runtime::internal::providers::{after_work, with_output_room};
use handoff_runtime::internal::shared::{Recipient, trace_headers};
use handoff_runtime::{Finish, ModelError, ModelErrorKind, Reply};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, SERVER};
use reqwest::{Client, Method, Proxy, Request, Response, StatusCode, Url};
use tokio::time::timeout;

use crate::address::extend;
use crate::body::Body;
use crate::codec::{Codec, Gathered};
use crate::credentials::{Hook, Sending};
use crate::failure;
use crate::target::Target;

const MAX_ERROR_BYTES: usize = 256 * 1024;
const MAX_WHOLE_BYTES: usize = 64 * 1024 * 1024;
/// How long to wait, after a stream's end marker, for the end of the body, which lets the connection be used again.
const DRAIN: Duration = Duration::from_millis(100);
/// How long to wait for an end marker, when all else has come.
const MARKER_WAIT: Duration = Duration::from_secs(5);
/// Servers that people run themselves commonly close a connection after five idle seconds.
const PLAIN_IDLE: Duration = Duration::from_secs(4);

/// A header that depends on the request, unless the user has set it.
type Header = Option<(&'static str, &'static str)>;

/// One request, as a codec has made it.
pub(crate) struct Outgoing {
    pub url: Url,
    pub header: Header,
    pub body: String,
}

/// How to reach a model.
pub(crate) struct Connection {
    pub target: Arc<Target>,
    /// The base URL, with its version.
    pub url: Url,
    /// The user has set it, so it may be wrong.
    pub is_url_given: bool,
    pub headers: HeaderMap,
    pub hook: Option<Hook>,
    pub proxy: Option<Url>,
    pub connect_timeout: Duration,
    pub idle_timeout: Duration,
    pub secrets: Vec<String>,
    pub key_help: String,
}

pub(crate) struct Transport {
    connection: Connection,
    /// One that reuses connections and one that does not.
    clients: [LazyClient; 2],
    /// llama.cpp promises to keep a connection alive and closes it after a stream, so the next call on it would be lost.
    hangs_up: AtomicBool,
}

/// What one exchange leaves behind for the wording of its error.
#[derive(Default)]
struct Trail {
    /// What the credentials added to its requests.
    secrets: Vec<String>,
    /// Nothing if the server gave no answer.
    status: Option<StatusCode>,
    lacks_credentials: bool,
}

impl Transport {
    pub(crate) fn new(connection: Connection) -> Self {
        Self {
            connection,
            clients: Default::default(),
            hangs_up: AtomicBool::new(false),
        }
    }

    /// The address of these path segments under the base URL.
    pub(crate) fn at(&self, path: &[String]) -> Url {
        let mut url = self.connection.url.clone();
        extend(&mut url, path);
        if path
            .last()
            .is_some_and(|last| last.ends_with(":streamGenerateContent"))
        {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        url
    }

    /// The address of a server's own endpoint, which is not under the `/v1` of the API that it imitates.
    pub(crate) fn beside_version(&self, name: &str) -> Url {
        let mut url = self.connection.url.clone();
        let path = url.path().trim_end_matches('/').to_owned();
        url.set_path(path.strip_suffix("/v1").unwrap_or(&path));
        extend(&mut url, [name]);
        url
    }

    pub(crate) async fn send(
        &self,
        codec: &dyn Codec,
        outgoing: Outgoing,
        gathered: Gathered<'_, '_>,
    ) -> Result<Reply, ModelError> {
        let output_cap = gathered.asked.output_cap;
        let mut trail = Trail::default();
        match self.exchange(codec, outgoing, gathered, &mut trail).await {
            Ok(reply) => Ok(match reply.finish() {
                Finish::Refusal(words) => {
                    let words = self.connection.redacted(words, &trail);
                    reply.with_finish(Finish::Refusal(words))
                }
                _ => reply,
            }),
            Err(error) => {
                let is_about_size = matches!(
                    error.kind(),
                    ModelErrorKind::ContextOverflow | ModelErrorKind::Rejected
                );
                let room = is_about_size
                    .then(|| failure::output_room(&error.to_string(), output_cap))
                    .flatten();
                Err(self.explained(with_output_room(error, room), &trail))
            }
        }
    }

    /// The whole body of the reply to one request that is no chat.
    pub(crate) async fn post(&self, outgoing: Outgoing) -> Result<Vec<u8>, ModelError> {
        let mut trail = Trail::default();
        let exchange = async {
            let response = self.begin(Method::POST, outgoing, &mut trail).await?;
            self.read_whole(response, MAX_WHOLE_BYTES).await
        };
        exchange
            .await
            .map_err(|error| self.explained(error, &trail))
    }

    fn explained(&self, error: ModelError, trail: &Trail) -> ModelError {
        let error = self.connection.advised(error, trail);
        match trail.status {
            // A gateway fails with no response, or with a status of 500 or more.
            Some(status) if !status.is_server_error() => after_work(error),
            _ => error,
        }
    }

    async fn exchange(
        &self,
        codec: &dyn Codec,
        outgoing: Outgoing,
        gathered: Gathered<'_, '_>,
        trail: &mut Trail,
    ) -> Result<Reply, ModelError> {
        let header = outgoing.header;
        let mut response = self.begin(Method::POST, outgoing, trail).await?;
        let content_type = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok());
        let is_stream = content_type.is_some_and(|value| value.starts_with("text/event-stream"));

        // Boxed, so that a call that still waits for its response keeps no room for it.
        let mut body = Box::new(Body::new(codec, is_stream, gathered));
        while !body.has_ended() {
            let is_whole = body.lacks_only_its_marker();
            let idle = self.connection.idle_timeout;
            match self
                .within(
                    if is_whole {
                        idle.min(MARKER_WAIT)
                    } else {
                        idle
                    },
                    response.chunk(),
                )
                .await
            {
                Ok(Some(piece)) => body.feed(&piece)?,
                Ok(None) => break,
                Err(_) if is_whole => break,
                Err(error) => return Err(error),
            }
        }
        if body.has_ended() {
            let _ = timeout(DRAIN, response.chunk()).await;
        }

        let (reply, files) = body.finish()?;
        Ok(if files.is_empty() {
            reply
        } else {
            Box::pin(self.with_files(reply, files, header)).await
        })
    }

    /// A successful response.
    async fn begin(
        &self,
        method: Method,
        outgoing: Outgoing,
        trail: &mut Trail,
    ) -> Result<Response, ModelError> {
        match &self.connection.hook {
            Some(hook) => {
                Box::pin(self.begin_authorized(hook, self.request(method, outgoing)?, trail)).await
            }
            None => {
                // Sent at once, so that a waiting call holds nothing but what is in flight.
                let sent = self.client()?.execute(self.request(method, outgoing)?);
                self.successful(sent, trail).await
            }
        }
    }

    /// A token can be revoked, or expire early by the provider's clock. The refusal is free, so a fresh one is tried.
    async fn begin_authorized(
        &self,
        hook: &Hook,
        request: Request,
        trail: &mut Trail,
    ) -> Result<Response, ModelError> {
        let again = request.try_clone();
        let mut send = async |mut request: Request, sending| {
            let authorized = hook
                .authorize(&mut request, sending, &mut trail.secrets)
                .await;
            trail.lacks_credentials = authorized.is_err();
            authorized?;
            let response = self
                .successful(self.client()?.execute(request), trail)
                .await;
            Ok::<_, ModelError>(response)
        };
        match (send(request, Sending::First).await?, again) {
            (Err(error), Some(again)) if error.kind() == ModelErrorKind::Auth => {
                send(again, Sending::AfterRefusal).await?
            }
            (response, _) => response,
        }
    }

    fn request(
        &self,
        method: Method,
        Outgoing { url, header, body }: Outgoing,
    ) -> Result<Request, ModelError> {
        let mut headers = self.connection.headers.clone();
        let mut add = |name: &str, value: String| {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), value.try_into()) {
                headers.entry(name).or_insert(value);
            }
        };
        if let Some((name, value)) = header {
            add(name, value.into());
        }
        trace_headers(Recipient::Outsider, add);

        // The builder turns a user and a password in the address into a header. It would copy ours one by one.
        let mut request = self
            .client()?
            .request(method, url)
            .build()
            .map_err(|error| {
                let fault = root_cause(error);
                ModelError::new(
                    ModelErrorKind::Rejected,
                    format!("the request could not be made: {fault}"),
                )
            })?;
        if let Some(login) = request.headers_mut().remove(AUTHORIZATION) {
            headers.entry(AUTHORIZATION).or_insert(login);
        }
        *request.headers_mut() = headers;
        if !body.is_empty() {
            *request.body_mut() = Some(body.into());
        }
        Ok(request)
    }

    async fn successful(
        &self,
        sent: impl Future<Output = reqwest::Result<Response>>,
        trail: &mut Trail,
    ) -> Result<Response, ModelError> {
        let mut response = self.within(self.connection.idle_timeout, sent).await?;
        trail.status = Some(response.status());
        if response
            .headers()
            .get(SERVER)
            .is_some_and(|server| server == "llama.cpp")
        {
            self.hangs_up.store(true, Ordering::Relaxed);
        }
        if !response.status().is_success() {
            let text = self.error_body(&mut response).await;
            return Err(failure::of_status(
                response.status().as_u16(),
                response.headers(),
                &text,
            ));
        }
        Ok(response)
    }

    async fn read_whole(
        &self,
        mut response: Response,
        max_bytes: usize,
    ) -> Result<Vec<u8>, ModelError> {
        let mut bytes = Vec::new();
        while let Some(piece) = self
            .within(self.connection.idle_timeout, response.chunk())
            .await?
        {
            bytes.extend_from_slice(&piece);
            if bytes.len() > max_bytes {
                return Err(ModelError::new(
                    ModelErrorKind::Other,
                    format!("the reply is over {} MiB", max_bytes >> 20),
                ));
            }
        }
        Ok(bytes)
    }

    async fn error_body(&self, response: &mut Response) -> Vec<u8> {
        let mut text = Vec::new();
        let reading = async {
            while let Ok(Some(piece)) = response.chunk().await
                && text.len() < MAX_ERROR_BYTES
            {
                text.extend_from_slice(&piece);
            }
        };
        let _ = timeout(
            self.connection
                .idle_timeout
                .min(self.connection.connect_timeout),
            reading,
        )
        .await;
        text
    }

    async fn within<T>(
        &self,
        time: Duration,
        work: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, ModelError> {
        let server = || self.connection.url.origin().ascii_serialization();
        let silent = |_| {
            ModelError::new(
                ModelErrorKind::Timeout,
                format!("{} sent nothing for {time:?}", server()),
            )
        };
        timeout(time, work).await.map_err(silent)?.map_err(|error| {
            let (kind, lead) = if error.is_connect() {
                (ModelErrorKind::Unreachable, "cannot connect to")
            } else {
                (ModelErrorKind::Cut, "lost the connection to")
            };
            // The address may hold a password.
            let error = error.without_url();
            let message = format!("{lead} {}: {}", server(), innermost(&error));
            ModelError::new(kind, message).caused_by(error)
        })
    }

    fn client(&self) -> Result<&Client, ModelError> {
        let hangs_up = self.hangs_up.load(Ordering::Relaxed);
        let Connection {
            url,
            proxy,
            connect_timeout,
            ..
        } = &self.connection;
        let client = self.clients[usize::from(hangs_up)].get(|builder| {
            // A retry here would not be paid for.
            let builder = builder
                .retry(reqwest::retry::never())
                .pool_max_idle_per_host(if hangs_up { 0 } else { usize::MAX })
                .connect_timeout(*connect_timeout);
            Ok(match proxy {
                Some(proxy) => builder.proxy(Proxy::all(proxy.clone())?),
                None if url.scheme() == "http" => {
                    builder.tls_certs_only([]).pool_idle_timeout(PLAIN_IDLE)
                }
                None => builder,
            })
        });
        client.map_err(|fault| {
            ModelError::new(
                ModelErrorKind::Rejected,
                format!("the HTTP client could not be set up: {fault}"),
            )
        })
    }
}

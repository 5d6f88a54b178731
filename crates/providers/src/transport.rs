//! The one place where bytes go over the network. It makes one attempt, and no secret leaves it in an error.

use std::error::Error;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use handoff_runtime::internal::{TARGET, cut, reworded, trace_headers};
use handoff_runtime::{BoxError, Draft, Finish, ModelError, ModelErrorKind, Reply};
use reqwest::header::{CONTENT_TYPE, HeaderMap, SERVER};
use reqwest::{Client, Proxy, Response, Url, redirect};
use tokio::time::timeout;

use crate::body::Body;
use crate::codec::{Codec, RemoteFile};
use crate::failure;

const MOST_ERROR_BYTES: usize = 256 * 1024;
const MOST_MESSAGE_BYTES: usize = 700;
/// How long to wait, after a stream's end marker, for the end of the body, which lets the connection be used again.
const DRAIN: Duration = Duration::from_millis(100);

/// Servers that people run themselves commonly close a connection after five idle seconds.
const PLAIN_IDLE: Duration = Duration::from_secs(4);

const MOST_FILES: usize = 20;
const MOST_FILE_BYTES: usize = 32 * 1024 * 1024;
const FILE_TIMEOUT: Duration = Duration::from_secs(30);

/// One request, as a codec has made it.
pub(crate) struct Outgoing<'a> {
    pub url: Url,
    pub header: Option<(&'a str, &'a str)>,
    pub body: String,
}

pub(crate) struct Transport {
    /// The base URL, with its version.
    url: Url,
    headers: HeaderMap,
    proxy: Option<Url>,
    connect_timeout: Duration,
    idle_timeout: Duration,
    secrets: Vec<String>,
    key_help: String,
    /// One that reuses connections and one that does not, each made on first use, since reading certificates takes time.
    clients: [OnceLock<Result<Client, String>>; 2],
    /// llama.cpp promises to keep a connection alive and closes it after a stream, so the next call on it would be lost.
    hangs_up: AtomicBool,
}

impl Transport {
    pub(crate) fn new(
        url: Url,
        headers: HeaderMap,
        proxy: Option<Url>,
        timeouts: (Duration, Duration),
        mut secrets: Vec<String>,
        key_help: String,
    ) -> Self {
        secrets.retain(|secret| secret.len() >= 4);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self {
            url,
            headers,
            proxy,
            connect_timeout: timeouts.0,
            idle_timeout: timeouts.1,
            secrets,
            key_help,
            clients: Default::default(),
            hangs_up: AtomicBool::new(false),
        }
    }

    pub(crate) async fn send(
        &self,
        codec: &dyn Codec,
        request: Outgoing<'_>,
        draft: &mut Draft<'_>,
    ) -> Result<Reply, ModelError> {
        match self.exchange(codec, request, draft).await {
            Ok(reply) => Ok(match reply.finish() {
                Finish::Refusal(words) => {
                    let words = self.redacted(words);
                    reply.with_finish(Finish::Refusal(words))
                }
                _ => reply,
            }),
            Err(error) => Err(self.advised(error)),
        }
    }

    fn advised(&self, error: ModelError) -> ModelError {
        let message =
            format!("{}; {}", self.redacted(&error.to_string()).trim_end_matches('.'), self.advice(error.kind()));
        reworded(error, message.trim_end_matches("; "))
    }

    /// The whole body of the reply to one request that is no chat.
    pub(crate) async fn post(&self, request: Outgoing<'_>) -> Result<Vec<u8>, ModelError> {
        let exchange = async {
            let (mut response, mut bytes) = (self.begin(request).await?, Vec::new());
            while let Some(piece) = self.within_idle(response.chunk()).await? {
                bytes.extend_from_slice(&piece);
                if bytes.len() > 2 * MOST_FILE_BYTES {
                    return Err(ModelError::new(ModelErrorKind::Other, "the reply is over 64 MiB"));
                }
            }
            Ok(bytes)
        };
        exchange.await.map_err(|error| self.advised(error))
    }

    fn headers(&self, header: Option<(&str, &str)>) -> HeaderMap {
        let mut headers = self.headers.clone();
        let mut add = |name: &str, value: String| {
            if let (Ok(name), Ok(value)) = (reqwest::header::HeaderName::try_from(name), value.try_into()) {
                headers.entry(name).or_insert(value);
            }
        };
        header.into_iter().for_each(|(name, value)| add(name, value.into()));
        trace_headers(add);
        headers
    }

    /// Not an async function, so that a waiting call holds nothing but what is in flight.
    fn dispatch(
        &self,
        Outgoing { url, header, body }: Outgoing<'_>,
    ) -> Result<impl Future<Output = reqwest::Result<Response>> + use<>, ModelError> {
        Ok(self.client()?.post(url).headers(self.headers(header)).body(body).send())
    }

    /// A successful response.
    async fn begin(&self, request: Outgoing<'_>) -> Result<Response, ModelError> {
        let mut response = self.within_idle(self.dispatch(request)?).await?;
        if response.headers().get(SERVER).is_some_and(|server| server == "llama.cpp") {
            self.hangs_up.store(true, Ordering::Relaxed);
        }
        if !response.status().is_success() {
            let text = self.error_body(&mut response).await;
            return Err(failure::of_status(response.status().as_u16(), response.headers(), &text));
        }
        Ok(response)
    }

    async fn exchange(
        &self,
        codec: &dyn Codec,
        request: Outgoing<'_>,
        draft: &mut Draft<'_>,
    ) -> Result<Reply, ModelError> {
        let (header, mut response) = (request.header, self.begin(request).await?);
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let mut body = Body::new(codec, content_type.is_some_and(|value| value.starts_with("text/event-stream")));
        while let Some(piece) = self.within_idle(response.chunk()).await? {
            body.feed(&piece, draft)?;
            if body.has_ended() {
                let _ = timeout(DRAIN, response.chunk()).await;
                break;
            }
        }
        let (reply, files) = body.finish(draft)?;
        Ok(if files.is_empty() { reply } else { Box::pin(self.with_files(reply, files, header)).await })
    }

    async fn with_files(&self, mut reply: Reply, mut files: Vec<RemoteFile>, header: Option<(&str, &str)>) -> Reply {
        files.dedup_by(|a, b| a.path == b.path);
        for file in files.iter().take(MOST_FILES) {
            // The reply is paid for, and is not given up for the sake of a file.
            match timeout(FILE_TIMEOUT, self.fetch(file, &self.headers(header)))
                .await
                .unwrap_or_else(|_| Err("it took too long".into()))
            {
                Ok((name, bytes)) => reply = reply.with_artefact(&name, bytes),
                Err(fault) => {
                    let fault = self.redacted(&fault.to_string());
                    tracing::warn!(target: TARGET, file = ?file.path.last(), fault, "a hosted tool's file could not be fetched");
                }
            }
        }
        reply
    }

    /// The address of these path segments under the base URL.
    pub(crate) fn at(&self, path: &[String]) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if path.last().is_some_and(|last| last.ends_with(":streamGenerateContent")) {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        url
    }

    /// A file's name and bytes.
    async fn fetch(&self, file: &RemoteFile, headers: &HeaderMap) -> Result<(String, Vec<u8>), BoxError> {
        let get = async |path: &[String]| {
            let mut response =
                self.within_idle(self.client()?.get(self.at(path)).headers(headers.clone()).send()).await?;
            if !response.status().is_success() {
                return Err(BoxError::from(response.status().to_string()));
            }
            let mut bytes = Vec::new();
            while let Some(piece) = self.within_idle(response.chunk()).await? {
                bytes.extend_from_slice(&piece);
                if bytes.len() > MOST_FILE_BYTES {
                    return Err("it is over 32 MiB".into());
                }
            }
            Ok(bytes)
        };
        let name = match &file.name {
            Some(name) => name.clone(),
            None => {
                let record: serde_json::Value = serde_json::from_slice(&get(&file.path).await?)?;
                record["filename"].as_str().ok_or("it has no name")?.into()
            }
        };
        Ok((name, get(&[&file.path[..], &["content".into()]].concat()).await?))
    }

    async fn error_body(&self, response: &mut Response) -> Vec<u8> {
        let mut text = Vec::new();
        let reading = async {
            while let Ok(Some(piece)) = response.chunk().await
                && text.len() < MOST_ERROR_BYTES
            {
                text.extend_from_slice(&piece);
            }
        };
        let _ = timeout(self.idle_timeout.min(self.connect_timeout), reading).await;
        text
    }

    async fn within_idle<T>(&self, work: impl Future<Output = reqwest::Result<T>>) -> Result<T, ModelError> {
        let server = || self.url.origin().ascii_serialization();
        let silent = |_| {
            ModelError::new(ModelErrorKind::Timeout, format!("{} sent nothing for {:?}", server(), self.idle_timeout))
        };
        timeout(self.idle_timeout, work).await.map_err(silent)?.map_err(|error| {
            let (kind, lead) = if error.is_connect() {
                (ModelErrorKind::Unreachable, "cannot connect to")
            } else {
                (ModelErrorKind::Cut, "lost the connection to")
            };
            ModelError::new(kind, format!("{lead} {}: {}", server(), root_cause(&error.without_url())))
        })
    }

    fn client(&self) -> Result<&Client, ModelError> {
        let hangs_up = self.hangs_up.load(Ordering::Relaxed);
        let client = self.clients[usize::from(hangs_up)].get_or_init(|| {
            // A redirect would carry the key to another host, and a retry here would not be paid for.
            let mut builder = Client::builder()
                .redirect(redirect::Policy::none())
                .retry(reqwest::retry::never())
                .pool_max_idle_per_host(if hangs_up { 0 } else { usize::MAX })
                .connect_timeout(self.connect_timeout);
            match &self.proxy {
                Some(proxy) => builder = builder.proxy(Proxy::all(proxy.clone()).map_err(|error| root_cause(&error))?),
                None if self.url.scheme() == "http" => {
                    builder = builder.tls_certs_only([]).pool_idle_timeout(PLAIN_IDLE)
                }
                None => {}
            }
            builder.build().map_err(|error| root_cause(&error))
        });
        client.as_ref().map_err(|fault| {
            ModelError::new(ModelErrorKind::Rejected, format!("the HTTP client could not be set up: {fault}"))
        })
    }

    /// Secrets go before the text is cut, so that none is left in part.
    fn redacted(&self, text: &str) -> String {
        let text = self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"));
        cut(&text, MOST_MESSAGE_BYTES).into_owned()
    }

    fn advice(&self, kind: ModelErrorKind) -> &str {
        match kind {
            ModelErrorKind::Auth => &self.key_help,
            ModelErrorKind::Unreachable => "check `base_url`, and that the server is running",
            ModelErrorKind::Server | ModelErrorKind::Cut => "try again, or set a `fallback`",
            ModelErrorKind::Timeout => "try again, or raise `idle_timeout`",
            ModelErrorKind::RateLimit => "try later, or set `requests_per_minute`",
            ModelErrorKind::Quota => "add credit or raise the account's limit, or set a `fallback`",
            ModelErrorKind::ContextOverflow => "",
            _ => "check the model's name, its settings and `base_url`, which usually ends in /v1",
        }
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

//! Downloads from the Hugging Face hub into its cache, under the variables that the hub's own clients read.

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::time::Duration;

use handoff_http::root_cause;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::RANGE;
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode};

use crate::cache::Cache;

/// Smaller files arrive before a progress bar could be read.
const WORTH_A_BAR: u64 = 8 * 1024 * 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A mirror may fetch a whole file before it sends the first byte.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_REDIRECTS: usize = 10;
const MAX_RETRIES: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_millis(200);

pub(crate) struct Hub {
    endpoint: String,
    token: Option<String>,
    cache: PathBuf,
    is_offline: bool,
    /// The wait before the first retry, which then doubles.
    first_wait: Duration,
}

/// What the hub says of a file.
enum Listing {
    Present(Version),
    Absent { commit: Option<String> },
}

struct Version {
    commit: String,
    etag: String,
    bytes: Option<u64>,
}

enum Fault {
    /// The network or the hub failed, and may not the next time.
    Retryable(String),
    Final(String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Final(format!("the cache cannot be written ({error})"))
    }
}

impl Hub {
    pub(crate) fn from_environment() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(read: impl Fn(&str) -> Option<String>) -> Self {
        let text = |name: &str| read(name).filter(|value| !value.trim().is_empty());
        let path = |name: &str| text(name).map(PathBuf::from);
        let is_on = |name: &str| {
            text(name).is_some_and(|value| {
                !matches!(&*value.to_lowercase(), "0" | "false" | "no" | "off")
            })
        };

        let home = path("HF_HOME").unwrap_or_else(|| {
            let user = path("HOME").or_else(dirs::home_dir);
            let user = user.unwrap_or_else(std::env::temp_dir);
            let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| user.join(".cache"));
            caches.join("huggingface")
        });

        let token_in = |file: PathBuf| {
            let token = std::fs::read_to_string(file).ok()?;
            (!token.trim().is_empty()).then_some(token)
        };
        let token = if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
            None
        } else {
            text("HF_TOKEN")
                .or_else(|| token_in(path("HF_TOKEN_PATH")?))
                .or_else(|| token_in(home.join("token")))
        };

        Self {
            endpoint: text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: token.map(|token| token.trim().into()),
            cache: path("HF_HUB_CACHE")
                .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or_else(|| home.join("hub")),
            is_offline: is_on("HF_HUB_OFFLINE"),
            first_wait: FIRST_WAIT,
        }
    }

    /// A file of `owner/name`, or nothing if the model has no such file. One that is in the cache needs no network.
    pub(crate) fn find(&self, model: &str, file: &str) -> Result<Option<PathBuf>, String> {
        let cache = Cache::new(&self.cache, model);
        if let Some(path) = cache.find(file) {
            return Ok(Some(path));
        }

        match self.fetch(&cache, model, file) {
            Ok(path) => Ok(path),
            Err(Fault::Retryable(_)) if cache.is_absent(file) => Ok(None),
            Err(Fault::Retryable(fault) | Fault::Final(fault)) => Err(fault),
        }
    }

    fn fetch(&self, cache: &Cache, model: &str, file: &str) -> Result<Option<PathBuf>, Fault> {
        if self.is_offline {
            let fault = "it is not in the cache, and HF_HUB_OFFLINE is set";
            return Err(Fault::Retryable(fault.into()));
        }

        let endpoint = self.endpoint.trim_end_matches('/');
        let url = format!("{endpoint}/{model}/resolve/main/{file}");
        let version = match self.with_retries(|| self.look_up(&url))? {
            Listing::Present(version) => version,
            Listing::Absent { commit } => {
                if let Some(commit) = commit {
                    // The mark only serves a later run with no network, so this one does without it.
                    let _ = cache.mark_absent(&commit, file);
                }
                return Ok(None);
            }
        };

        let path = cache.add(&version.commit, file, &version.etag, |blob| {
            let bar = progress_bar(&format!("{model}/{file}"), version.bytes);
            let outcome = self.with_retries(|| self.download(&url, version.bytes, blob, &bar));
            bar.finish_and_clear();
            outcome
        })?;
        Ok(Some(path))
    }

    fn look_up(&self, url: &str) -> Result<Listing, Fault> {
        // The hub describes a large file in its redirect to the host that stores it, so that one is not followed.
        let within_the_hub = Policy::custom(|attempt| {
            let is_same_host = attempt.url().origin() == attempt.previous()[0].origin();
            if is_same_host && attempt.previous().len() <= MAX_REDIRECTS {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        let response = send(self.request(Method::HEAD, url, within_the_hub)?)?;

        let header = |name: &str| response.headers().get(name)?.to_str().ok();
        let commit = header("x-repo-commit").and_then(as_file_name);
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(Listing::Absent { commit });
        }
        check(response.status())?;

        let etag = header("x-linked-etag").or_else(|| header("etag"));
        let (Some(commit), Some(etag)) = (commit, etag.and_then(as_file_name)) else {
            let fault = "the server does not say which version of the file it has";
            return Err(Fault::Final(fault.into()));
        };
        let bytes = if response.status().is_redirection() {
            header("x-linked-size")
        } else {
            header("content-length")
        };
        Ok(Listing::Present(Version {
            commit,
            etag,
            bytes: bytes.and_then(|bytes| bytes.parse().ok()),
        }))
    }

    /// Fills `blob`, going on from where an earlier attempt was cut off.
    fn download(
        &self,
        url: &str,
        expected_bytes: Option<u64>,
        blob: &mut File,
        bar: &ProgressBar,
    ) -> Result<(), Fault> {
        // reqwest leaves the token out when it is sent on to another host.
        let mut request = self.request(Method::GET, url, Policy::limited(MAX_REDIRECTS))?;
        let mut written = blob.stream_position()?;
        if written > 0 {
            request = request.header(RANGE, format!("bytes={written}-"));
        }

        let mut response = send(request)?;
        check(response.status())?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            blob.set_len(0)?;
            blob.rewind()?;
            written = 0;
        }

        let mut buffer = vec![0; 64 * 1024];
        loop {
            let read = response
                .read(&mut buffer)
                .map_err(|_| Fault::Retryable("the connection was lost".into()))?;
            if read == 0 {
                break;
            }
            blob.write_all(&buffer[..read])?;
            written += read as u64;
            bar.set_position(written);
        }

        match expected_bytes {
            Some(expected) if written != expected => Err(Fault::Final(format!(
                "the server sent {written} bytes in place of {expected}"
            ))),
            _ => Ok(()),
        }
    }

    fn request(
        &self,
        method: Method,
        url: &str,
        redirects: Policy,
    ) -> Result<RequestBuilder, Fault> {
        let client = Client::builder()
            .user_agent(concat!("handoff/", env!("CARGO_PKG_VERSION")))
            .redirect(redirects)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(IDLE_TIMEOUT)
            // Another crate may turn compression on, under which sizes and ranges would not be the file's.
            .no_gzip()
            .no_brotli()
            .no_zstd()
            .no_deflate()
            .build()
            .map_err(|error| Fault::Final(root_cause(error)))?;

        let request = client.request(method, url);
        Ok(match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        })
    }

    fn with_retries<T>(&self, mut attempt: impl FnMut() -> Result<T, Fault>) -> Result<T, Fault> {
        for retry in 0..MAX_RETRIES {
            match attempt() {
                Err(Fault::Retryable(_)) => std::thread::sleep(self.first_wait * 2u32.pow(retry)),
                outcome => return outcome,
            }
        }
        attempt()
    }
}

fn send(request: RequestBuilder) -> Result<Response, Fault> {
    request.send().map_err(|error| {
        if error.is_builder() || error.is_redirect() {
            Fault::Final(root_cause(error))
        } else {
            Fault::Retryable(root_cause(error))
        }
    })
}

fn check(status: StatusCode) -> Result<(), Fault> {
    let answer = format!("the hub answered {status}");
    match status.as_u16() {
        ..=399 => Ok(()),
        401 | 403 => Err(Fault::Final(format!(
            "{answer} (a private or gated model needs HF_TOKEN)"
        ))),
        408 | 429 | 500.. => Err(Fault::Retryable(answer)),
        _ => Err(Fault::Final(answer)),
    }
}

/// A commit or an ETag, unless it could lead out of the cache.
fn as_file_name(header: &str) -> Option<String> {
    let name = header.trim_start_matches("W/").trim_matches('"');
    let is_plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    (is_plain && !name.is_empty()).then(|| name.into())
}

/// A line on stderr for a large download, and on a terminal a bar under it.
fn progress_bar(label: &str, bytes: Option<u64>) -> ProgressBar {
    let Some(bytes) = bytes.filter(|&bytes| bytes >= WORTH_A_BAR) else {
        return ProgressBar::hidden();
    };
    let size = HumanBytes(bytes);
    let _ = writeln!(io::stderr(), "Downloading {label} ({size}), once");

    let bar = ProgressBar::new(bytes);
    if let Ok(style) = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")
    {
        bar.set_style(style);
    }
    bar
}

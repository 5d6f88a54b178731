//! The hook that signs a request or gives it a fresh token, and each cloud's own use of it.

#[cfg(feature = "bedrock")]
mod aws;
#[cfg(feature = "azure")]
mod azure;
#[cfg(feature = "vertex")]
mod google;
#[cfg(any(feature = "azure", feature = "bedrock"))]
mod program;

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use handoff_runtime::{BoxError, ModelError, ModelErrorKind};
use reqwest::header::{HeaderName, HeaderValue};

use crate::address::Address;
use crate::provider::Provider;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Signs each request, or gives it a token that is still good.
pub trait Credentials: Send + Sync + 'static {
    /// Adds the headers that show who sends `request`. It is called for every request, so it should cache a token.
    ///
    /// An error ends the call as a bad key does, and its words are shown. To have the call retried instead, return a
    /// `ModelError` of the kind `Unreachable`, as taking over 30 seconds also does.
    fn authorize(
        &self,
        request: &mut UnsignedRequest<'_>,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;
}

/// A request that is about to be sent.
pub struct UnsignedRequest<'a> {
    request: &'a mut reqwest::Request,
    secrets: &'a mut Vec<String>,
    was_refused: bool,
}

impl UnsignedRequest<'_> {
    /// Its method, such as `POST`.
    pub fn method(&self) -> &str {
        self.request.method().as_str()
    }

    /// Its whole address.
    pub fn url(&self) -> &str {
        self.request.url().as_str()
    }

    /// Its body.
    pub fn body(&self) -> &[u8] {
        self.request
            .body()
            .and_then(reqwest::Body::as_bytes)
            .unwrap_or_default()
    }

    /// Whether the provider has just refused this request's credentials, so that a cached token is no good.
    ///
    /// A refused request is sent again once.
    pub fn was_refused(&self) -> bool {
        self.was_refused
    }

    /// Sets a header. Its value is kept out of errors, as a key is. Fails on a character that HTTP does not allow.
    pub fn set_header(&mut self, name: &str, value: &str) -> Result<(), BoxError> {
        let refuse = || format!("the header `{name}` has a character that HTTP does not allow");
        let mut header = HeaderValue::from_str(value.trim()).map_err(|_| refuse())?;
        header.set_sensitive(true);
        self.request
            .headers_mut()
            .insert(HeaderName::try_from(name).map_err(|_| refuse())?, header);
        self.secrets
            .extend(value.split_whitespace().last().map(Into::into));
        Ok(())
    }
}

impl fmt::Debug for UnsignedRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnsignedRequest")
            .field("method", &self.method())
            .finish_non_exhaustive()
    }
}

impl<C: Credentials> Credentials for Arc<C> {
    async fn authorize(&self, request: &mut UnsignedRequest<'_>) -> Result<(), BoxError> {
        C::authorize(self, request).await
    }
}

/// [`Credentials`] with a boxed future.
trait DynCredentials: Send + Sync {
    fn authorize_boxed<'a>(
        &'a self,
        request: &'a mut UnsignedRequest<'_>,
    ) -> BoxFuture<'a, Result<(), BoxError>>;
}

impl<C: Credentials> DynCredentials for C {
    fn authorize_boxed<'a>(
        &'a self,
        request: &'a mut UnsignedRequest<'_>,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(self.authorize(request))
    }
}

/// Anyone's credentials. The builder that holds them was released as safe to unwind past, and stays so.
pub(crate) struct Hook(AssertUnwindSafe<Arc<dyn DynCredentials>>);

/// Which time a request is sent.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sending {
    First,
    AfterRefusal,
}

impl Hook {
    pub(crate) fn new(credentials: impl Credentials) -> Self {
        Self(AssertUnwindSafe(Arc::new(credentials)))
    }

    /// What its clones share with it, and no other hook does.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Adds its headers to `request`, and their values to `secrets`. Nothing has been sent, so an error is free.
    pub(crate) async fn authorize(
        &self,
        request: &mut reqwest::Request,
        sending: Sending,
        secrets: &mut Vec<String>,
    ) -> Result<(), ModelError> {
        let mut unsigned = UnsignedRequest {
            request,
            secrets,
            was_refused: sending == Sending::AfterRefusal,
        };
        let (kind, fault) =
            match tokio::time::timeout(TIMEOUT, self.0.authorize_boxed(&mut unsigned)).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => match error.downcast_ref::<ModelError>().map(ModelError::kind) {
                    Some(ModelErrorKind::Unreachable) => {
                        (ModelErrorKind::Unreachable, error.to_string())
                    }
                    _ => (ModelErrorKind::Auth, error.to_string()),
                },
                Err(_) => (
                    ModelErrorKind::Unreachable,
                    format!("none came within {TIMEOUT:?}"),
                ),
            };
        Err(ModelError::new(
            kind,
            format!("no credentials could be had: {fault}"),
        ))
    }
}

impl Clone for Hook {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(self.0.clone()))
    }
}

/// A cloud's own credentials, if this build has them, and what to try when they are missing or refused.
#[cfg_attr(
    not(any(feature = "azure", feature = "bedrock")),
    expect(unused_variables)
)]
pub(crate) fn of_cloud(provider: Provider, address: &Address) -> Option<(Hook, &'static str)> {
    match provider {
        #[cfg(feature = "azure")]
        Provider::Azure => Some((Hook::new(azure::Entra::new(address.dialect)), azure::HELP)),
        #[cfg(feature = "bedrock")]
        Provider::Bedrock => Some((Hook::new(aws::Signature::new(address)), aws::HELP)),
        #[cfg(feature = "vertex")]
        Provider::Vertex => Some((
            Hook::new(google::ApplicationDefault::default()),
            google::HELP,
        )),
        _ => None,
    }
}

/// A library's error with its causes, as one that is retried if it may pass.
#[cfg(any(feature = "azure", feature = "bedrock", feature = "vertex"))]
fn failure(error: &(dyn std::error::Error + 'static), may_pass: bool) -> BoxError {
    let mut words = error.to_string();
    let root = std::iter::successors(error.source(), |cause| cause.source())
        .last()
        .map(ToString::to_string);
    if let Some(root) = root.filter(|root| !words.contains(root)) {
        words = format!("{words}: {root}");
    }
    let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
    if may_pass {
        ModelError::new(ModelErrorKind::Unreachable, words).into()
    } else {
        words.into()
    }
}

//! Google's Application Default Credentials: a key file, `gcloud`'s login, or the machine's service account.

use google_cloud_auth::credentials::{self, Builder, CacheableResource};
use handoff_runtime::BoxError;
use parking_lot::Mutex;

use super::{Credentials, UnsignedRequest, failure};

pub(super) const HELP: &str = "set GOOGLE_APPLICATION_CREDENTIALS or run `gcloud auth application-default login`, and \
    check that the account may use Vertex AI in this project";

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

/// The library's credentials keep a token, and fetch a new one before it expires. They need a running executor.
#[derive(Default)]
pub(super) struct ApplicationDefault(Mutex<Option<credentials::Credentials>>);

impl ApplicationDefault {
    fn source(&self, was_refused: bool) -> Result<credentials::Credentials, BoxError> {
        let mut kept = self.0.lock();
        if let Some(source) = kept.as_ref().filter(|_| !was_refused) {
            return Ok(source.clone());
        }
        let source = Builder::default()
            .with_scopes([SCOPE])
            .build()
            .map_err(|error| failure(&error, false))?;
        Ok(kept.insert(source).clone())
    }
}

impl Credentials for ApplicationDefault {
    async fn authorize(&self, request: &mut UnsignedRequest<'_>) -> Result<(), BoxError> {
        let source = self.source(request.was_refused())?;
        let headers = source
            .headers(http::Extensions::new())
            .await
            .map_err(|error| {
                // After a failure the library waits before it asks again, or never does.
                *self.0.lock() = None;
                failure(&error, error.is_transient())
            })?;
        if let CacheableResource::New { data, .. } = headers {
            for (name, value) in &data {
                request.set_header(name.as_str(), value.to_str()?)?;
            }
        }
        Ok(())
    }
}

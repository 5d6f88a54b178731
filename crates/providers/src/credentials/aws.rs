//! AWS Signature Version 4, with credentials from the variables, a profile, SSO, or the container's or machine's role.

use handoff_runtime::BoxError;
use parking_lot::Mutex;
use reqsign::aws::{DefaultSigner, default_signer};
use reqsign::{CommandExecute, CommandOutput};

use super::{Credentials, UnsignedRequest, failure, program};
use crate::address::Address;
use crate::catalogue::Host;

pub(super) const HELP: &str = "check the AWS credentials (AWS_PROFILE, AWS_ACCESS_KEY_ID or the machine's role) and \
    that they may invoke this model, or set AWS_BEARER_TOKEN_BEDROCK";

pub(super) struct Signature {
    service: &'static str,
    region: String,
    /// It keeps the credentials, and fetches new ones before they expire.
    signer: Mutex<Option<DefaultSigner>>,
}

impl Signature {
    pub(super) fn new(address: &Address) -> Self {
        Self {
            service: if address.host == Some(Host::BedrockMantle) {
                "bedrock-mantle"
            } else {
                "bedrock"
            },
            region: address.region.clone().unwrap_or_default(),
            signer: Mutex::default(),
        }
    }

    fn signer(&self, was_refused: bool) -> DefaultSigner {
        let mut signer = self.signer.lock();
        if was_refused {
            *signer = None;
        }
        let new = || {
            let context = reqsign::default_context().with_command_execute(WithoutKeys);
            default_signer(self.service, &self.region).with_context(context)
        };
        signer.get_or_insert_with(new).clone()
    }
}

impl Credentials for Signature {
    async fn authorize(&self, request: &mut UnsignedRequest<'_>) -> Result<(), BoxError> {
        let (mut head, ()) = http::Request::builder()
            .method(request.method())
            .uri(request.url())
            .header(
                "x-amz-content-sha256",
                reqsign::hash::hex_sha256(request.body()),
            )
            .body(())?
            .into_parts();
        let signer = self.signer(request.was_refused());
        signer
            .sign(&mut head, None)
            .await
            .map_err(|error| match error.kind() {
                reqsign::ErrorKind::CredentialInvalid => "none was found that is still good".into(),
                _ => failure(&error, error.is_retryable()),
            })?;

        for (name, value) in head
            .headers
            .iter()
            .filter(|(name, _)| *name != http::header::HOST)
        {
            request.set_header(name.as_str(), value.to_str()?)?;
        }
        Ok(())
    }
}

/// Runs a profile's `credential_process`.
#[derive(Debug)]
struct WithoutKeys;

impl CommandExecute for WithoutKeys {
    async fn command_execute(
        &self,
        name: &str,
        arguments: &[&str],
    ) -> reqsign::Result<CommandOutput> {
        let failed = |error| {
            reqsign::Error::unexpected(format!("`{name}` could not be run")).with_source(error)
        };
        let output = program::run(name, arguments).await.map_err(failed)?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}

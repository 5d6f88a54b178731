//! Tokens from Microsoft Entra: for a service principal, a workload or managed identity, or the Azure CLI's login.

use std::ffi::OsStr;
use std::process::Output;
use std::sync::Arc;

use azure_core::credentials::{AccessToken, TokenCredential};
use azure_core::error::ErrorKind;
use azure_core::time::{Duration, OffsetDateTime};
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientSecretCredential, Executor,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
    WorkloadIdentityCredential,
};
use handoff_runtime::BoxError;
use tokio::sync::Mutex;

use super::{Credentials, UnsignedRequest, failure, program};
use crate::address::env;
use crate::codec::Dialect;

pub(super) const HELP: &str = "set AZURE_OPENAI_API_KEY or run `az login`, and check that the identity has a role on the resource";

/// A token is replaced when it has less than this to live.
const MARGIN: Duration = Duration::minutes(2);

pub(super) struct Entra {
    scope: &'static str,
    /// Locked while a token is fetched, so that a crowd of calls fetches one.
    token: Mutex<Option<AccessToken>>,
}

impl Entra {
    pub(super) fn new(dialect: Dialect) -> Self {
        let scope = match dialect {
            Dialect::Anthropic => "https://ai.azure.com/.default",
            _ => "https://cognitiveservices.azure.com/.default",
        };
        Self {
            scope,
            token: Mutex::default(),
        }
    }

    /// A token from the identity that the variables name, or else from the CLI's login, or else from the machine's.
    async fn fetch(&self) -> azure_core::Result<AccessToken> {
        let scopes = [self.scope];
        if let Some(source) = named_source()? {
            return source.get_token(&scopes, None).await;
        }
        let options = AzureCliCredentialOptions {
            executor: Some(Arc::new(WithoutKeys)),
            ..Default::default()
        };
        match AzureCliCredential::new(Some(options))?
            .get_token(&scopes, None)
            .await
        {
            Ok(token) => Ok(token),
            Err(_) => managed_identity()?.get_token(&scopes, None).await,
        }
    }
}

fn named_source() -> azure_core::Result<Option<Arc<dyn TokenCredential>>> {
    if let (Some(tenant), Some(client), Some(secret)) = (
        env("AZURE_TENANT_ID"),
        env("AZURE_CLIENT_ID"),
        env("AZURE_CLIENT_SECRET"),
    ) {
        return Ok(Some(ClientSecretCredential::new(
            &tenant,
            client,
            secret.into(),
            None,
        )?));
    }
    if env("AZURE_FEDERATED_TOKEN_FILE").is_some() {
        return Ok(Some(WorkloadIdentityCredential::new(None)?));
    }
    if env("IDENTITY_ENDPOINT").is_some() {
        return Ok(Some(managed_identity()?));
    }
    Ok(None)
}

fn managed_identity() -> azure_core::Result<Arc<ManagedIdentityCredential>> {
    let user_assigned_id = env("AZURE_CLIENT_ID").map(UserAssignedId::ClientId);
    ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions {
        user_assigned_id,
        ..Default::default()
    }))
}

impl Credentials for Entra {
    async fn authorize(&self, request: &mut UnsignedRequest<'_>) -> Result<(), BoxError> {
        let mut kept = self.token.lock().await;
        let is_good = |token: &AccessToken| {
            !request.was_refused() && token.expires_on > OffsetDateTime::now_utc() + MARGIN
        };
        let token = match kept.take().filter(is_good) {
            Some(token) => token,
            None => self
                .fetch()
                .await
                .map_err(|error| failure(&error, may_pass(&error)))?,
        };
        request.set_header(
            "authorization",
            &format!("Bearer {}", kept.insert(token).token.secret()),
        )
    }
}

fn may_pass(error: &azure_core::Error) -> bool {
    matches!(error.kind(), ErrorKind::Io | ErrorKind::Connection)
        || error
            .http_status()
            .is_some_and(|status| status.is_server_error())
}

/// Runs the Azure CLI.
#[derive(Debug)]
struct WithoutKeys;

#[async_trait::async_trait]
impl Executor for WithoutKeys {
    async fn run(&self, name: &OsStr, arguments: &[&OsStr]) -> std::io::Result<Output> {
        program::run(name, arguments).await
    }
}

//! Fetching the files that a hosted tool left with its provider.

use std::time::Duration;

use handoff_runtime::internal::shared::TARGET;
use handoff_runtime::{BoxError, Reply};
use reqwest::Method;
use tokio::time::timeout;

use super::{Header, Outgoing, Trail, Transport};
use crate::codec::RemoteFile;

const MAX_FILES: usize = 20;
const MAX_FILE_BYTES: usize = 32 * 1024 * 1024;
const FILE_TIMEOUT: Duration = Duration::from_secs(30);

impl Transport {
    pub(super) async fn with_files(
        &self,
        mut reply: Reply,
        mut files: Vec<RemoteFile>,
        header: Header,
    ) -> Reply {
        files.dedup_by(|a, b| a.path == b.path);
        for file in files.iter().take(MAX_FILES) {
            let mut trail = Trail::default();
            let fetched = timeout(FILE_TIMEOUT, self.fetch(file, header, &mut trail)).await;
            // The reply is paid for, and is not given up for the sake of a file.
            match fetched.unwrap_or_else(|_| Err("it took too long".into())) {
                Ok((name, bytes)) => reply = reply.with_artefact(&name, bytes),
                Err(fault) => {
                    let fault = self.connection.redacted(&fault.to_string(), &trail);
                    tracing::warn!(target: TARGET, file = ?file.path.last(), fault, "a hosted tool's file could not be fetched");
                }
            }
        }
        reply
    }

    /// A file's name and bytes.
    async fn fetch(
        &self,
        file: &RemoteFile,
        header: Header,
        trail: &mut Trail,
    ) -> Result<(String, Vec<u8>), BoxError> {
        let name = match &file.name {
            Some(name) => name.clone(),
            None => {
                let record: serde_json::Value =
                    serde_json::from_slice(&self.get(&file.path, header, trail).await?)?;
                record["filename"].as_str().ok_or("it has no name")?.into()
            }
        };
        let content = [&file.path[..], &["content".into()]].concat();
        Ok((name, self.get(&content, header, trail).await?))
    }

    async fn get(
        &self,
        path: &[String],
        header: Header,
        trail: &mut Trail,
    ) -> Result<Vec<u8>, BoxError> {
        let outgoing = Outgoing {
            url: self.at(path),
            header,
            body: String::new(),
        };
        let response = self.begin(Method::GET, outgoing, trail).await?;
        Ok(self.read_whole(response, MAX_FILE_BYTES).await?)
    }
}

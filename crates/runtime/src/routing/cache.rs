//! Vectors of descriptions and examples on disk, so that a process embeds only the texts that are new.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::base::TARGET;
use crate::base::digest::digest;

/// One file for one router on one embedder. It holds a digest of each text, and never the text.
pub(crate) struct Cache(PathBuf);

impl Cache {
    pub(crate) fn new(folder: &Path, embedder: &str, topology: &str, agent: &str) -> Self {
        Self(folder.join(format!("v1-{}.json", digest(&[embedder, topology, agent]))))
    }

    /// Those of `texts` that it has. A file that cannot be read has none.
    pub(crate) fn read(&self, texts: &[String]) -> HashMap<String, Vec<f32>> {
        let stored = std::fs::read(&self.0)
            .ok()
            .and_then(|bytes| serde_json::from_slice::<HashMap<String, String>>(&bytes).ok());
        let vector = |text: &String| {
            let bytes = STANDARD
                .decode(stored.as_ref()?.get(&digest(&[text]))?)
                .ok()?;
            Some((
                text.clone(),
                bytes
                    .as_chunks()
                    .0
                    .iter()
                    .copied()
                    .map(f32::from_le_bytes)
                    .collect(),
            ))
        };
        texts.iter().filter_map(vector).collect()
    }

    pub(crate) fn write(&self, vectors: &HashMap<String, Vec<f32>>) {
        let encoded = |vector: &[f32]| {
            STANDARD.encode(Vec::from_iter(
                vector.iter().flat_map(|number| number.to_le_bytes()),
            ))
        };
        let stored: HashMap<_, _> = vectors
            .iter()
            .map(|(text, vector)| (digest(&[text]), encoded(vector)))
            .collect();
        let draft = self.0.with_extension(fastrand::u64(..).to_string());
        let written = self
            .0
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| {
                std::fs::write(&draft, serde_json::to_vec(&stored)?)?;
                std::fs::rename(&draft, &self.0)
            });
        if let Err(error) = written {
            tracing::warn!(target: TARGET, "the router's vectors could not be cached in {}: {error}", self.0.display());
            let _ = std::fs::remove_file(draft);
        }
    }
}

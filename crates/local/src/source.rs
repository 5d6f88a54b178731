//! Where a model's files are: in a folder, or on the Hugging Face hub and then in its cache.

use std::fmt;
use std::path::{Path, PathBuf};

use handoff_runtime::{BoxError, SetupError};
use serde_json::Value;

use crate::hub::Hub;

#[derive(Debug, Clone)]
pub(crate) enum Source {
    Folder(PathBuf),
    /// `owner/name`.
    Hub(String),
}

impl Source {
    pub(crate) fn new(model: &str) -> Result<Self, SetupError> {
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        match model.split_once('/') {
            _ if Path::new(model).is_dir() => Ok(Self::Folder(model.into())),
            Some((owner, name)) if is_word(owner) && is_word(name) => Ok(Self::Hub(model.into())),
            _ => Err(SetupError::new(
                format!(
                    "the local model `{model}` is neither a folder nor a name on the Hugging Face hub"
                ),
                "give a folder with config.json and safetensors weights, or a name like HuggingFaceTB/SmolLM2-360M-Instruct",
            )),
        }
    }

    /// A file that the model may not have. One that is in the cache needs no network.
    pub(crate) fn find(&self, file: &str) -> Result<Option<PathBuf>, BoxError> {
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(file)).filter(|path| path.is_file())),
            Self::Hub(model) => Hub::from_environment().find(model, file).map_err(|fault| {
                let help = "check the name and the network, or give a folder that holds the model";
                format!("cannot download {file} of `{model}`: {fault}; {help}").into()
            }),
        }
    }

    pub(crate) fn file(&self, file: &str) -> Result<PathBuf, BoxError> {
        self.find(file)?.ok_or_else(|| {
            format!("`{self}` has no {file}; use a model in the Hugging Face format, with safetensors weights").into()
        })
    }

    pub(crate) fn json(&self, file: &str) -> Result<Value, BoxError> {
        serde_json::from_slice(&std::fs::read(self.file(file)?)?)
            .map_err(|error| format!("{file} of `{self}` is not JSON: {error}").into())
    }

    /// The weights: one file, or the shards that an index lists.
    pub(crate) fn weights(&self) -> Result<Vec<PathBuf>, BoxError> {
        const WHOLE: &str = "model.safetensors";
        const INDEX: &str = "model.safetensors.index.json";
        if self.find(WHOLE)?.is_some() || self.find(INDEX)?.is_none() {
            return Ok(vec![self.file(WHOLE)?]);
        }
        let index = self.json(INDEX)?;
        let shards = index["weight_map"]
            .as_object()
            .into_iter()
            .flat_map(|map| map.values())
            .filter_map(Value::as_str);
        shards
            .filter(|shard| !shard.contains(['/', '\\']))
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .map(|shard| self.file(shard))
            .collect()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Hub(model) => model.fmt(f),
        }
    }
}

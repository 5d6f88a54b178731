//! Where a model's files are: in a folder, or on the Hugging Face hub and then in its cache.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};

use handoff_runtime::{BoxError, SetupError};
use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde_json::Value;

/// Smaller files arrive before a progress bar could be read.
const WORTH_A_BAR: u64 = 8 * 1024 * 1024;

#[derive(Debug, Clone)]
pub(crate) enum Source {
    Folder(PathBuf),
    Hub { owner: String, name: String },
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
            Some((owner, name)) if is_word(owner) && is_word(name) => Ok(Self::Hub {
                owner: owner.into(),
                name: name.into(),
            }),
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
        let (owner, name) = match self {
            Self::Folder(folder) => {
                return Ok(Some(folder.join(file)).filter(|path| path.is_file()));
            }
            Self::Hub { owner, name } => (owner, name),
        };
        let repository = HFClientSync::new()?.model(owner, name);
        if let Ok(cached) = repository
            .download_file()
            .filename(file)
            .local_files_only(true)
            .send()
        {
            return Ok(Some(cached));
        }
        let bar = Bar {
            bar: ProgressBar::hidden(),
            label: format!("{self}/{file}"),
        };
        match repository.download_file().filename(file).progress(Progress::new(bar)).send() {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(error) => Err(format!("cannot download {file} of `{self}`: {error}; check the name and the network, or give a folder that holds the model").into()),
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
            Self::Hub { owner, name } => write!(f, "{owner}/{name}"),
        }
    }
}

/// A line on stderr for each large download, and on a terminal a bar under it.
struct Bar {
    bar: ProgressBar,
    label: String,
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else {
            return;
        };
        match event {
            DownloadEvent::Start { total_bytes, .. } if *total_bytes >= WORTH_A_BAR => {
                let _ = writeln!(
                    std::io::stderr(),
                    "Downloading {} ({}), once",
                    self.label,
                    HumanBytes(*total_bytes)
                );
                if let Ok(style) =
                    ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")
                {
                    self.bar.set_style(style);
                }
                self.bar.set_length(*total_bytes);
                self.bar
                    .set_draw_target(indicatif::ProgressDrawTarget::stderr());
            }
            DownloadEvent::Start { .. } => {}
            DownloadEvent::Progress { files } => files
                .iter()
                .for_each(|file| self.bar.set_position(file.bytes_completed)),
            DownloadEvent::AggregateProgress {
                bytes_completed, ..
            } => self.bar.set_position(*bytes_completed),
            DownloadEvent::Complete => self.bar.finish_and_clear(),
        }
    }
}

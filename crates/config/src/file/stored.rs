//! The file of a stored run: as it is now, or as the run has kept it.

use std::path::Path;
use std::sync::Arc;

use futures::FutureExt;
use handoff_graph::Severity;
use handoff_runtime::internal::config::rebuild_with;
use handoff_runtime::{Runtime, RuntimeBuilder};
use handoff_store::{StoredRun, timeline_of};
use serde::Deserialize;
use serde_json::Value;

use super::{TopologyFile, whole_file};
use crate::diagnostic::{Diagnostic, FileError};
use crate::origin::Origin;

impl TopologyFile {
    /// The file that a stored run started from, with whatever replaced its settings then.
    ///
    /// It is read as it is now, from `path` if one is given. If it is gone, or a file of its
    /// instructions is, the run's own copy stands in.
    pub fn of_run(run: &StoredRun, path: Option<&Path>) -> Result<Self, FileError> {
        let Some(origin) = origin_of(run) else {
            return Self::read(path.ok_or_else(|| has_no_file(run))?);
        };
        if path.is_none() && !origin.path.exists() {
            return Self::of_copy(origin);
        }
        let mut file = Self::read(path.unwrap_or(&origin.path))?;
        file.prompts.recover_from(&origin.copy);
        Ok(Self {
            overrides: origin.overrides,
            listings: origin.listings,
            ..file
        })
    }

    pub(super) fn of_copy(origin: Origin) -> Result<Self, FileError> {
        Ok(Self {
            overrides: origin.overrides,
            listings: origin.listings,
            ..Self::parse(origin.path, &format!("{:#}", origin.copy))?
        })
    }

    /// Lets the runtime build the file of a run that is pinned to another version.
    pub(super) fn with_earlier_versions(&self, builder: RuntimeBuilder) -> RuntimeBuilder {
        if self.store.is_none() {
            return builder;
        }
        let current = Arc::new(self.clone());
        let rebuild = move |origin: Value| current.clone().build_earlier(origin).boxed();
        rebuild_with(builder, Arc::new(rebuild))
    }

    /// A run's copy, with all that this file was given from outside.
    async fn build_earlier(self: Arc<Self>, origin: Value) -> Result<Runtime, String> {
        let mut origin = Origin::deserialize(origin).map_err(|error| error.to_string())?;
        // The run may have been submitted on another machine, or from a folder that has gone with its release.
        if !origin.path.parent().is_some_and(Path::is_dir) {
            origin.path.clone_from(&self.path);
        }
        let mut overrides = self.overrides.clone();
        overrides.take_caps_of(&origin.overrides);
        overrides.model = overrides.model.or(origin.overrides.model.take());

        let earlier = Self {
            tools: self.tools.clone(),
            models: self.models.clone(),
            store: self.store.clone(),
            overrides,
            ..Self::of_copy(origin).map_err(in_brief)?
        };
        Ok(earlier.build().await.map_err(in_brief)?.into_inner())
    }
}

fn in_brief(error: FileError) -> String {
    let problems = error.diagnostics().iter().map(Diagnostic::problem);
    let errors = problems.filter(|found| found.severity() == Severity::Error);
    let sentences = errors.map(|found| format!("{}: {}", found.message(), found.help()));
    Vec::from_iter(sentences).join(". ")
}

pub(super) fn has_no_file(run: &StoredRun) -> FileError {
    let message = format!(
        "run `{}` was built in Rust, and has no file",
        run.summary().run_id()
    );
    whole_file(
        Path::new(""),
        message,
        "resume or replay it from that program",
    )
}

/// Nothing for a run that was built in Rust.
pub(super) fn origin_of(run: &StoredRun) -> Option<Origin> {
    Origin::deserialize(timeline_of(run).origin.as_ref()?).ok()
}

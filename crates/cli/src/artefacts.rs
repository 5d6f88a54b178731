//! Saving the files that a run made.

use std::path::{Path, PathBuf};

use handoff::Report;

use crate::terminal::{self, note};

/// Where each artefact was saved, or nothing for one that could not be, which has been reported.
pub fn save(report: &Report, folder: Option<&Path>) -> Vec<Option<PathBuf>> {
    let run = report
        .run_id()
        .replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
    let folder = folder.map_or_else(|| Path::new("artefacts").join(run), Into::into);
    let saved = report.artefacts().iter().map(|file| {
        let path = folder.join(file.name());
        let written = path
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| std::fs::write(&path, file.bytes()));
        match &written {
            Ok(()) => note(&format!("saved {}", path.display())),
            Err(error) => terminal::error(&format!(
                "cannot save {}: {error}; name another folder with --artefacts",
                path.display()
            )),
        }
        written.ok().map(|()| path)
    });
    saved.collect()
}

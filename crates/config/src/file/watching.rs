//! What a process needs that keeps a file loaded while someone edits it.

use std::path::Path;

use handoff_store::StoredRun;

use super::TopologyFile;
use super::stored::origin_of;
use crate::diagnostic::FileError;

/// Where the file was read from.
pub fn path_of(file: &TopologyFile) -> &Path {
    &file.path
}

/// The file as it is now, with all that it was given from outside.
pub fn read_again(file: &TopologyFile) -> Result<TopologyFile, FileError> {
    let now = TopologyFile::read(&file.path)?;
    Ok(TopologyFile {
        text: now.text,
        tree: now.tree,
        prompts: now.prompts,
        ..file.clone()
    })
}

/// Whether two readings have the same text, and the same files of instructions.
pub fn reads_the_same(file: &TopologyFile, other: &TopologyFile) -> bool {
    file.text == other.text && file.prompts == other.prompts
}

/// The file with the model and the caps that flags gave this run. Nothing if it has them already.
pub fn with_flags_of(file: &TopologyFile, run: &StoredRun) -> Option<TopologyFile> {
    let mut overrides = origin_of(run)?.overrides;
    overrides.take_caps_of(&file.overrides);
    overrides.model = overrides.model.or(file.overrides.model.clone());

    (overrides != file.overrides).then(|| TopologyFile {
        overrides,
        ..file.clone()
    })
}

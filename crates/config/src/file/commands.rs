//! What the command line and the console need of a file: reading it again, and the flags that a stored run had.

use std::path::Path;

use handoff_store::StoredRun;

use super::TopologyFile;
use super::stored::{has_no_file, origin_of};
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

/// The file with the caps that flags gave this run, where it has been given none itself.
pub fn with_caps_of(mut file: TopologyFile, run: &StoredRun) -> TopologyFile {
    if let Some(origin) = origin_of(run) {
        file.overrides.take_caps_of(&origin.overrides);
    }
    file
}

/// The run's own copy of its file, with its flags.
///
/// A secret that was typed into the file is not in the copy, and an error names the variable that must supply it.
pub fn copy_in(run: &StoredRun) -> Result<TopologyFile, FileError> {
    TopologyFile::of_copy(origin_of(run).ok_or_else(|| has_no_file(run))?)
}

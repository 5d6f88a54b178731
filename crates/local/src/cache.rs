//! One model's folder in the Hugging Face cache, laid out as the hub's own clients do, so that downloads are shared.
//!
//! `blobs/ETAG` holds a file's bytes, `snapshots/COMMIT/FILE` links to them, and `refs/main` names the commit.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub(crate) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub(crate) fn new(root: &Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self {
            folder: root.join(&name),
            locks: root.join(".locks").join(name),
        }
    }

    /// The file, if it has been downloaded.
    pub(crate) fn find(&self, file: &str) -> Option<PathBuf> {
        self.in_current_commit("snapshots", file)
    }

    /// Whether the hub has said that the model has no such file.
    pub(crate) fn is_absent(&self, file: &str) -> bool {
        self.in_current_commit(".no_exist", file).is_some()
    }

    fn in_current_commit(&self, section: &str, file: &str) -> Option<PathBuf> {
        let commit = fs::read_to_string(self.folder.join("refs/main")).ok()?;
        let path = self.folder.join(section).join(commit.trim()).join(file);
        path.exists().then_some(path)
    }

    pub(crate) fn mark_absent(&self, commit: &str, file: &str) -> io::Result<()> {
        File::create(self.section(".no_exist", commit)?.join(file))?;
        self.set_current_commit(commit)
    }

    /// Adds a file. Unless its bytes are here already, `fill` writes them, and they count only if it succeeds.
    pub(crate) fn add<E: From<io::Error>>(
        &self,
        commit: &str,
        file: &str,
        etag: &str,
        fill: impl FnOnce(&mut File) -> Result<(), E>,
    ) -> Result<PathBuf, E> {
        // A second process waits here, and then finds the bytes.
        fs::create_dir_all(&self.locks)?;
        let lock = File::create(self.locks.join(format!("{etag}.lock")))?;
        lock.lock()?;

        let blobs = self.folder.join("blobs");
        let blob = blobs.join(etag);
        if !blob.exists() {
            fs::create_dir_all(&blobs)?;
            let incomplete = blobs.join(format!("{etag}.incomplete"));
            let mut bytes = File::create(&incomplete)?;
            fill(&mut bytes)?;
            bytes.sync_all()?;
            fs::rename(incomplete, &blob)?;
        }

        let path = self.section("snapshots", commit)?.join(file);
        if !path.exists() {
            link(etag, &path)?;
        }
        self.set_current_commit(commit)?;
        Ok(path)
    }

    fn section(&self, section: &str, commit: &str) -> io::Result<PathBuf> {
        let folder = self.folder.join(section).join(commit);
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    fn set_current_commit(&self, commit: &str) -> io::Result<()> {
        let refs = self.folder.join("refs");
        fs::create_dir_all(&refs)?;

        // A temporary file is otherwise for its owner alone, and a cache may be shared.
        let create = |path: &Path| File::create_new(path);
        let mut draft: NamedTempFile = tempfile::Builder::new().make_in(&self.folder, create)?;
        draft.write_all(commit.as_bytes())?;
        draft.persist(refs.join("main"))?;
        Ok(())
    }
}

/// Makes `path`, in a snapshot, stand for a blob.
fn link(etag: &str, path: &Path) -> io::Result<()> {
    // A link whose blob was deleted may be in the way.
    if let Err(error) = fs::remove_file(path)
        && error.kind() != ErrorKind::NotFound
    {
        return Err(error);
    }

    let blob = Path::new("../../blobs").join(etag);
    #[cfg(unix)]
    return std::os::unix::fs::symlink(blob, path);
    // A symbolic link needs privileges on Windows.
    #[cfg(not(unix))]
    return fs::hard_link(path.with_file_name("").join(blob), path);
}

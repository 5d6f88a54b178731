//! Files under one folder. The system resolves each path beneath it, so no `..`, link or race leads out.

use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::Dir;
use handoff_runtime::internal::tools::MAX_ACTION_BYTES;
use handoff_runtime::{BoxError, Context, SetupError, Tool, ToolConfig, ToolOutput, ToolSpec};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::Extent;
use crate::media::{is_shown, part_of};
use crate::secrets::Secrets;

const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;
const PAGE_BYTES: usize = 64 * 1024;
const MAX_LISTED: usize = 1000;

/// Tools that read and list the files under one folder, and, if allowed, write and edit them.
#[derive(Debug, Clone)]
pub struct Files {
    name: String,
    root: PathBuf,
    is_writable: bool,
}

#[derive(Clone, Copy)]
enum Verb {
    Read,
    List,
    Write,
    Edit,
}

struct Folder {
    settings: Files,
    secrets: Secrets,
    /// Two edits of one file at once must both take effect.
    writing: Mutex<()>,
}

struct FileTool(Arc<Folder>, Verb);

impl Files {
    /// The files under `root`, read-only.
    pub fn new(name: impl Into<String>, root: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            root: root.into(),
            is_writable: false,
        }
    }

    /// Whether files may be written and edited.
    pub fn write(self, is_writable: bool) -> Self {
        Self {
            is_writable,
            ..self
        }
    }

    /// The tools `<name>_read` and `<name>_list`, and if writable `<name>_write` and `<name>_edit`.
    pub fn build(self) -> Vec<ToolConfig> {
        let verbs = [Verb::Read, Verb::List, Verb::Write, Verb::Edit]
            .into_iter()
            .take(if self.is_writable { 4 } else { 2 });
        let folder = Arc::new(Folder {
            settings: self,
            secrets: Secrets::new([]),
            writing: Mutex::new(()),
        });
        verbs
            .map(|verb| {
                ToolConfig::new(FileTool(folder.clone(), verb))
                    .ordered(matches!(verb, Verb::Write | Verb::Edit))
                    .repeatable(!matches!(verb, Verb::Edit))
            })
            .collect()
    }
}

pub(crate) fn require_folder(tool: &str, folder: &Path) -> Result<(), SetupError> {
    let missing = || {
        SetupError::new(
            format!(
                "the folder of `{tool}`, {}, does not exist",
                folder.display()
            ),
            "create it, or mend the path",
        )
    };
    folder.is_dir().then_some(()).ok_or_else(missing)
}

impl Tool for FileTool {
    fn spec(&self) -> ToolSpec {
        let text = |description: &str| json!({"type": "string", "description": description});
        let path = text("Relative to the folder.");
        let (verb, description, properties, required): (_, _, _, &[&str]) = match self.1 {
            Verb::Read => {
                let line = json!({"type": "integer", "minimum": 1, "description": "The first line to give."});
                (
                    "read",
                    "Reads a text file.",
                    json!({"path": path, "line": line}),
                    &["path"],
                )
            }
            Verb::List => (
                "list",
                "Lists a folder. With no path, the top one.",
                json!({"path": path}),
                &[],
            ),
            Verb::Write => (
                "write",
                "Creates or replaces a text file.",
                json!({"path": path, "content": text("All of the file.")}),
                &["path", "content"],
            ),
            Verb::Edit => {
                let properties = json!({"path": path, "old": text("Text that occurs exactly once."), "new": text("What replaces it.")});
                (
                    "edit",
                    "Replaces one passage of a text file.",
                    properties,
                    &["path", "old", "new"],
                )
            }
        };
        let schema =
            json!({"properties": properties, "required": required, "additionalProperties": false});
        ToolSpec::new(
            format!("{}_{verb}", self.0.settings.name),
            description,
            schema,
        )
    }

    fn ready(&self) -> Result<(), SetupError> {
        require_folder(&self.0.settings.name, &self.0.settings.root)
    }

    async fn call(&self, context: Context, arguments: Value) -> Result<ToolOutput, BoxError> {
        let folder = self.0.clone();
        let verb = self.1;
        let extent = Extent::of(&context);
        tokio::task::spawn_blocking(move || {
            let path = arguments["path"]
                .as_str()
                .filter(|path| !path.is_empty())
                .unwrap_or(".");
            let result = folder
                .perform(verb, Path::new(path), &arguments, extent)
                .map_err(|error| {
                    // The system's own refusals carry a code, and that of a path that leads out does not.
                    let leads_out = error.kind() == ErrorKind::PermissionDenied
                        && error.raw_os_error().is_none();
                    if leads_out {
                        format!("{path} is outside the folder; give a relative path inside it")
                    } else {
                        format!("{path}: {error}")
                    }
                });
            Ok(result?)
        })
        .await?
    }
}

impl Folder {
    fn perform(
        &self,
        verb: Verb,
        path: &Path,
        arguments: &Value,
        extent: Extent,
    ) -> std::io::Result<ToolOutput> {
        let root = Dir::open_ambient_dir(&self.settings.root, cap_std::ambient_authority())?;
        let text = |key: &str| arguments[key].as_str().unwrap_or_default();
        let words = match verb {
            Verb::Read => {
                let name = path.to_string_lossy();
                if let Some(media_type) = mime_guess::from_path(path)
                    .first_raw()
                    .filter(|kind| is_shown(kind))
                {
                    let part = part_of(&name, media_type, &read(&root, path)?);
                    return Ok(ToolOutput::text(format!("{name} is {media_type}.")).with_part(part));
                }
                let first = arguments["line"]
                    .as_u64()
                    .and_then(|line| line.try_into().ok())
                    .unwrap_or(1);
                let bytes = read(&root, path)?;
                let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
                if extent == Extent::Whole && (is_malformed || text.contains('\0')) {
                    return Err(std::io::Error::other(
                        "it is not UTF-8 text; save it as UTF-8",
                    ));
                }
                Ok(page(&self.secrets.hide(&text), first, extent))
            }
            Verb::List => list(&root, path, extent),
            Verb::Write => {
                let _writing = self.writing.lock();
                write(&root, path, text("content"))
            }
            Verb::Edit => {
                let _writing = self.writing.lock();
                let before = String::from_utf8(read(&root, path)?)
                    .map_err(|_| std::io::Error::other("it is not UTF-8 text"))?;
                write(&root, path, &edited(&before, text("old"), text("new"))?)
            }
        };
        words.map(ToolOutput::text)
    }
}

fn read(root: &Dir, path: &Path) -> std::io::Result<Vec<u8>> {
    // Opening a pipe would block for ever.
    let facts = root.metadata(path)?;
    if !facts.is_file() || facts.len() > MAX_FILE_BYTES {
        return Err(std::io::Error::other(
            "it is not a plain file of at most 16 MiB",
        ));
    }
    let mut bytes = Vec::new();
    root.open(path)?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whole lines from `first` on, and where to go on if there are more.
fn page(text: &str, first: usize, extent: Extent) -> String {
    if text.contains('\0') {
        return "[This is not a text file.]".into();
    }
    let mut page = String::new();
    for (line, number) in text
        .split_inclusive('\n')
        .zip(1_usize..)
        .skip(first.saturating_sub(1))
    {
        if extent == Extent::Page && page.len() >= PAGE_BYTES {
            return format!("{page}[cut: there is more from line {number}]");
        }
        page.push_str(line);
    }
    page
}

fn list(root: &Dir, path: &Path, extent: Extent) -> std::io::Result<String> {
    let named = root.read_dir(path)?.map(|entry| {
        let entry = entry?;
        Ok(format!(
            "{}{}",
            entry.file_name().to_string_lossy(),
            if entry.file_type()?.is_dir() { "/" } else { "" }
        ))
    });
    let most = match extent {
        Extent::Page => MAX_LISTED,
        // More would pass an action's limit, even at a byte each.
        Extent::Whole => MAX_ACTION_BYTES / 2,
    };
    let mut names = named.take(most + 1).collect::<std::io::Result<Vec<_>>>()?;
    let more = names
        .split_off(names.len().min(most))
        .pop()
        .map(|_| "[cut: there are more]".to_owned());
    names.sort();
    names.extend(more);
    Ok(names.join("\n"))
}

/// A reader sees the old file or the new one, and never a part.
fn write(root: &Dir, path: &Path, content: &str) -> std::io::Result<String> {
    // Through a link, the file that it leads to is replaced.
    let target = match root.canonicalize(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => path.into(),
        found => found?,
    };
    let (parent, name) = target
        .parent()
        .zip(target.file_name())
        .ok_or_else(|| std::io::Error::other("it names no file"))?;
    let parent = Path::new(".").join(parent);
    root.create_dir_all(&parent)?;
    let parent = root.open_dir(parent)?;
    let mut file = cap_tempfile::TempFile::new(&parent)?;
    if let Ok(old) = parent.metadata(name) {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(content.as_bytes())?;
    file.as_file().sync_all()?;
    file.replace(name)?;
    Ok(format!(
        "Wrote {} bytes to {}.",
        content.len(),
        path.display()
    ))
}

fn edited(text: &str, old: &str, new: &str) -> std::io::Result<String> {
    // Models write bare line feeds, whatever the file has.
    let as_in_file = |part: &str| {
        if text.contains("\r\n") {
            part.replace("\r\n", "\n").replace('\n', "\r\n")
        } else {
            part.into()
        }
    };
    let old = if text.contains(old) {
        old.into()
    } else {
        as_in_file(old)
    };
    match text.matches(&old).count() {
        1 => Ok(text.replacen(&old, &as_in_file(new), 1)),
        0 => Err(std::io::Error::other(
            "`old` does not occur in it; read the file, and copy the passage exactly",
        )),
        times => Err(std::io::Error::other(format!(
            "`old` occurs {times} times; give more of the text around it"
        ))),
    }
}

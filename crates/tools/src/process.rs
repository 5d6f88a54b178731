//! Child processes: a clean environment, a group that dies with its handle, and output of bounded size.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

/// How much of the start of an output is kept, and how much of its end.
const KEPT_BYTES: usize = 32 * 1024;

/// A command with piped streams, whose environment holds only `PATH` and the variables named in `inherited`.
pub(crate) fn command(program: impl AsRef<OsStr>, inherited: &[&str]) -> Command {
    let mut command = Command::new(program);
    let kept = ["PATH", "SYSTEMROOT"]
        .iter()
        .chain(inherited)
        .filter_map(|name| Some((name, std::env::var_os(name)?)));
    command
        .env_clear()
        .envs(kept)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    #[cfg(unix)]
    command.process_group(0);
    command
}

/// A program as it is named from inside `folder`.
pub(crate) fn program_in(folder: &Path, program: &str) -> PathBuf {
    if program.contains('/') {
        std::path::absolute(folder.join(program)).unwrap_or_default()
    } else {
        program.into()
    }
}

/// A child and all that it starts. Dropping it kills them, and so does the death of this process.
pub(crate) struct Group {
    pub child: Child,
    id: Option<u32>,
    _watchdog: Option<Child>,
}

impl Group {
    pub(crate) fn start(command: &mut Command) -> std::io::Result<Self> {
        let child = command.spawn()?;
        Ok(Self {
            id: child.id(),
            _watchdog: child.id().and_then(watchdog),
            child,
        })
    }

    /// Asks them to end.
    #[cfg(feature = "mcp")]
    pub(crate) fn terminate(&self) {
        signal(self.id, false);
    }

    pub(crate) fn kill(&mut self) {
        signal(self.id.take(), true);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A shell in the group that kills the group when its input closes, as that does however this process ends.
///
/// Linux's own signal for a parent's death would miss grandchildren, and would come when a thread ends. Where there is
/// no shell, the group goes without.
#[cfg(unix)]
fn watchdog(group: u32) -> Option<Child> {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", "trap '' TERM INT HUP; read _; kill -s KILL 0"])
        .env_clear()
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(group.try_into().ok()?)
        .kill_on_drop(true);
    shell.spawn().ok()
}

#[cfg(not(unix))]
fn watchdog(_: u32) -> Option<Child> {
    None
}

#[cfg(unix)]
fn signal(group: Option<u32>, is_kill: bool) {
    use rustix::process::{Pid, Signal, kill_process_group};
    if let Some(group) = group.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        // It fails only if they have all ended.
        let _ = kill_process_group(group, if is_kill { Signal::KILL } else { Signal::TERM });
    }
}

/// Without process groups, only the child itself is killed, on drop.
#[cfg(not(unix))]
fn signal(_: Option<u32>, _: bool) {}

/// The start and the end of an output, where errors and summaries are.
pub(crate) struct Capture {
    kept: Mutex<Kept>,
    /// How much of each it keeps.
    bytes: usize,
}

impl Default for Capture {
    fn default() -> Self {
        Self::keeping(KEPT_BYTES)
    }
}

#[derive(Default)]
struct Kept {
    start: Vec<u8>,
    end: VecDeque<u8>,
    left_out: usize,
}

impl Capture {
    pub(crate) fn keeping(bytes: usize) -> Self {
        Self {
            kept: Mutex::default(),
            bytes,
        }
    }

    pub(crate) async fn read(&self, stream: Option<impl AsyncRead + Unpin>) {
        let (Some(mut stream), mut buffer) = (stream, vec![0; 64 * 1024]) else {
            return;
        };
        while let Ok(count @ 1..) = stream.read(&mut buffer).await {
            let mut kept = self.kept.lock();
            let (first, rest) = buffer[..count].split_at(count.min(self.bytes - kept.start.len()));
            kept.start.extend_from_slice(first);
            kept.end.extend(rest);
            let excess = kept.end.len().saturating_sub(self.bytes);
            kept.end.drain(..excess);
            kept.left_out += excess;
        }
    }

    pub(crate) fn text(&self) -> String {
        let Kept {
            start,
            end,
            left_out,
        } = &mut *self.kept.lock();
        let mark = if *left_out > 0 {
            format!("\n…[cut: {left_out} bytes are left out]…\n")
        } else {
            String::new()
        };
        String::from_utf8_lossy(&[start, mark.as_bytes(), end.make_contiguous()].concat())
            .trim_end()
            .into()
    }
}

//! `code_interpreter`: Python in bubblewrap.
//!
//! The working folder is memory inside the sandbox, filled from the run's artefacts before each call and read back after
//! it. So no folder of this machine is writable, its size is capped, and it outlives a restart as the run does.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use handoff_runtime::internal::shared::cut;
use handoff_runtime::{BoxError, Context, SetupError, Tool, ToolConfig, ToolOutput, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::process::{Capture, Group, command};

const RUNNER: &str = include_str!("sandbox.py");
const FOLDER_BYTES: u64 = 32 * 1024 * 1024;
const ISOLATION: &str = "--unshare-all --unshare-user --disable-userns --die-with-parent --new-session --cap-drop ALL \
    --hostname sandbox --clearenv --proc /proc --dev /dev --setenv HOME /tmp --setenv LANG C.UTF-8 --setenv MPLBACKEND Agg \
    --setenv OPENBLAS_NUM_THREADS 1 --setenv OMP_NUM_THREADS 1 --setenv PATH /usr/bin:/bin";
/// Programs, libraries and what they need to find each other. Nothing else of `/etc` is there.
const SYSTEM: &str = "/usr /bin /lib /lib64 /etc/alternatives /etc/fonts /etc/ld.so.cache /etc/matplotlibrc /var/cache/fontconfig";

/// The tool `code_interpreter`: the provider's own where it has one, and else Python in a bubblewrap sandbox.
#[derive(Debug, Clone)]
pub struct CodeInterpreter {
    python: PathBuf,
    timeout: Duration,
    memory_mib: u32,
}

struct Sandbox {
    settings: CodeInterpreter,
    /// The arguments of `bwrap`, up to Python's own.
    arguments: OnceLock<Result<Vec<OsString>, SetupError>>,
}

/// The runner shares a sandbox with the code, so none of this is trusted.
#[derive(Deserialize)]
struct Outcome {
    status: i32,
    changed: BTreeMap<String, String>,
    removed: Vec<String>,
}

impl Default for CodeInterpreter {
    fn default() -> Self {
        Self {
            python: "python3".into(),
            timeout: Duration::from_secs(60),
            memory_mib: 1024,
        }
    }
}

impl CodeInterpreter {
    /// The `python3` on `PATH`, with 60 seconds for each call and 1 GiB for each process.
    pub fn new() -> Self {
        Self::default()
    }

    /// Another Python, such as a virtual environment's. The code can read its installation, and import what that holds.
    pub fn python(self, python: impl Into<PathBuf>) -> Self {
        Self {
            python: python.into(),
            ..self
        }
    }

    /// When a call is killed.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The most memory that each of its processes may map.
    pub fn memory_mib(self, memory_mib: u32) -> Self {
        Self { memory_mib, ..self }
    }

    /// The tool. A missing sandbox is reported when a runtime is built, if one of its models needs it.
    pub fn build(self) -> ToolConfig {
        let timeout = self.timeout.saturating_add(Duration::from_secs(2));
        let sandbox = ToolConfig::new(Sandbox {
            settings: self,
            arguments: OnceLock::new(),
        });
        sandbox
            .timeout(timeout)
            .repeatable(true)
            .hosted(Some(crate::HOSTED_USES))
    }
}

/// What a quick command prints, or why it failed.
fn probe(command: &mut Command) -> Result<Vec<u8>, String> {
    let output = command
        .as_std_mut()
        .output()
        .map_err(|error| error.to_string())?;
    output
        .status
        .success()
        .then_some(output.stdout)
        .ok_or_else(|| cut(String::from_utf8_lossy(&output.stderr).trim(), 300).into())
}

fn arguments(python: &Path) -> Result<Vec<OsString>, SetupError> {
    let ask = "import json, sys; print(json.dumps([sys.executable, sys.prefix, sys.base_prefix]))";
    let found = probe(command(python, &["HOME", "PYENV_VERSION"]).args(["-c", ask]));
    let [program, prefixes @ ..]: [PathBuf; 3] = found
        .and_then(|json| serde_json::from_slice(&json).map_err(|error| error.to_string()))
        .map_err(|fault| {
            SetupError::new(
                format!(
                    "`code_interpreter` cannot run {}: {fault}",
                    python.display()
                ),
                "install Python 3, or set `python` to one",
            )
        })?;
    if let Some(prefix) = prefixes
        .iter()
        .find(|prefix| std::env::home_dir().is_some_and(|home| home.starts_with(prefix)))
    {
        let message = format!(
            "`code_interpreter` would show all of {} to the code, since Python is installed there",
            prefix.display()
        );
        return Err(SetupError::new(
            message,
            "set `python` to that of a virtual environment in a folder of its own",
        ));
    }
    let mut words: Vec<OsString> = ISOLATION.split_whitespace().map(Into::into).collect();
    for folder in ["/sandbox", "/tmp", "/dev/shm"] {
        words.extend(["--size", &FOLDER_BYTES.to_string(), "--tmpfs", folder].map(Into::into));
    }
    for path in SYSTEM.split(' ').map(PathBuf::from).chain(prefixes) {
        words.extend(["--ro-bind-try".into(), path.clone().into(), path.into()]);
    }
    words.extend(
        "--remount-ro /dev --remount-ro /proc --remount-ro / --chdir /sandbox --"
            .split(' ')
            .map(Into::into),
    );
    words.push(program.into());
    probe(command("bwrap", &[]).args(&words).args(["-c", ""])).map_err(|fault| {
        SetupError::new(
            format!("`code_interpreter` has no sandbox on this model, since bubblewrap does not run: {fault}"),
            "on Linux, install bubblewrap 0.8 or later (`apt install bubblewrap`) and allow user namespaces; or use openai, \
             anthropic, gemini or mistral, which host a sandbox",
        )
    })?;
    Ok(words)
}

impl Sandbox {
    fn arguments(&self) -> Result<&Vec<OsString>, SetupError> {
        self.arguments
            .get_or_init(|| arguments(&self.settings.python))
            .as_ref()
            .map_err(Clone::clone)
    }
}

impl Tool for Sandbox {
    fn spec(&self) -> ToolSpec {
        let description = "Runs Python, with no network, and gives what it prints. Variables do not last between calls. \
            Files in the working folder do: your colleagues can open them, and the user gets them.";
        ToolSpec::new(
            "code_interpreter",
            description,
            json!({"properties": {"code": {"type": "string"}}, "required": ["code"]}),
        )
    }

    fn ready(&self) -> Result<(), SetupError> {
        self.arguments().map(drop)
    }

    async fn call(&self, context: Context, arguments: Value) -> Result<ToolOutput, BoxError> {
        let CodeInterpreter {
            timeout,
            memory_mib,
            ..
        } = self.settings;
        let files: Value = context
            .artefacts()
            .iter()
            .map(|file| (file.name(), file.base64()))
            .collect();
        let job = json!({"code": arguments["code"], "files": files, "memory": u64::from(memory_mib) << 20}).to_string();
        let mut group = Group::start(
            command("bwrap", &[])
                .args(self.arguments()?)
                .args(["-I", "-c", RUNNER]),
        )?;
        let (Some(mut stdin), Some(stdout)) = (group.child.stdin.take(), group.child.stdout.take())
        else {
            return Err("the sandbox has no pipes".into());
        };
        let (printed, mut report, mut stdout) = (
            Capture::default(),
            Vec::new(),
            stdout.take(FOLDER_BYTES * 3 / 2),
        );
        let writing = async move { stdin.write_all(job.as_bytes()).await };
        let work = async {
            tokio::join!(
                writing,
                stdout.read_to_end(&mut report),
                printed.read(group.child.stderr.take())
            )
        };
        let is_late = tokio::time::timeout(timeout, work).await.is_err();
        let failed = |ending: String| {
            ToolOutput::text(format!("{}\n[{ending}]", printed.text()).trim_start()).failed(true)
        };
        let Outcome {
            status,
            changed,
            removed,
        } = match serde_json::from_slice(&report) {
            _ if is_late => {
                return Ok(failed(format!(
                    "timed out after {}; no file was kept",
                    humantime::format_duration(timeout)
                )));
            }
            Err(_) => return Ok(failed("the sandbox ended early; no file was kept".into())),
            Ok(outcome) => outcome,
        };
        let mut output = if status == 0 {
            ToolOutput::text(printed.text())
        } else {
            failed(format!("exit status: {status}"))
        };
        for (name, content) in changed {
            output = output.with_artefact(&name, STANDARD.decode(content)?);
        }
        Ok(removed
            .iter()
            .fold(output, |output, name| output.without_artefact(name)))
    }
}

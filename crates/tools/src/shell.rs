//! A fixed command whose typed arguments each become whole words of its argv.

use std::fmt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use handoff_runtime::internal::tools::MAX_ACTION_BYTES;
use handoff_runtime::{BoxError, Context, SetupError, Tool, ToolConfig, ToolOutput, ToolSpec};
use serde_json::{Map, Value};
use tokio::time::{sleep, timeout};

use crate::Extent;
use crate::arguments::parameters;
use crate::process::{Capture, Group, command, program_in};
use crate::secrets::Secrets;

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "fish"];
/// How long the pipes may stay open after the group is dead, held by a process that left it.
const DRAIN: Duration = Duration::from_secs(1);

/// A tool that runs one fixed command. It has the rights of this process, and of its environment only `PATH`.
#[derive(Clone)]
pub struct Shell {
    name: String,
    description: Option<String>,
    words: Vec<String>,
    arguments: Map<String, Value>,
    folder: PathBuf,
    env: Vec<(String, String)>,
    timeout: Duration,
}

enum Word {
    Fixed(String),
    Argument {
        prefix: String,
        name: String,
        may_be_option: bool,
    },
}

struct Ready {
    settings: Shell,
    words: Vec<Word>,
    secrets: Secrets,
}

impl Shell {
    /// A program and its words. A word `{name}` or `--option={name}` stands for an argument.
    pub fn new(
        name: impl Into<String>,
        command: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            name: name.into(),
            description: None,
            words: command.into_iter().map(Into::into).collect(),
            arguments: Map::new(),
            folder: ".".into(),
            env: Vec::new(),
            timeout: Duration::from_secs(300),
        }
    }

    /// What the model is told that it is for.
    pub fn description(self, description: impl Into<String>) -> Self {
        Self {
            description: Some(description.into()),
            ..self
        }
    }

    /// Declares an argument by its JSON Schema. It is required unless that has a `default`. A list becomes several words.
    pub fn argument(mut self, name: impl Into<String>, schema: Value) -> Self {
        self.arguments.insert(name.into(), schema);
        self
    }

    /// The folder that it runs in.
    pub fn cwd(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            ..self
        }
    }

    /// Adds a variable to its environment.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// When its whole process group is killed: after five minutes by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Fails if an argument is unused, or stands where it could be read as a program or as shell code.
    pub fn build(self) -> Result<ToolConfig, SetupError> {
        let refuse = |fault: String, help: &str| {
            SetupError::new(format!("the command of `{}` {fault}", self.name), help)
        };
        match &*self.words {
            [] => {
                return Err(refuse(
                    "is empty".into(),
                    "write it as a list, as in [cargo, test]",
                ));
            }
            [only] if only.contains(' ') && !self.folder.join(only).exists() => {
                return Err(refuse(
                    "is one word with spaces in it, and no shell splits it".into(),
                    "write it as a list, as in [cargo, test]",
                ));
            }
            _ => {}
        }
        let (mut words, mut has_shell, mut script_at, mut options_ended) =
            (Vec::new(), false, None, false);
        for (at, word) in self.words.iter().enumerate() {
            let found = self
                .arguments
                .iter()
                .find_map(|(name, schema)| Some((placeholder(word, name)?, name, schema)));
            let Some(((prefix, suffix), name, schema)) = found else {
                has_shell |= SHELLS.contains(&word.rsplit('/').next().unwrap_or_default());
                if has_shell
                    && word.starts_with('-')
                    && word.contains('c')
                    && !word.starts_with("--")
                {
                    script_at.get_or_insert(at + 1);
                }
                options_ended |= word == "--" || script_at == Some(at);
                words.push(Word::Fixed(word.clone()));
                continue;
            };
            let is_whole = suffix.is_empty()
                && (prefix.is_empty() || (prefix.ends_with('=') && !prefix.contains([' ', '{'])));
            if at == 0 || script_at == Some(at) || !is_whole {
                let help = "give it a word of its own, as in [sh, -c, 'grep -- \"$1\" notes', sh, '{pattern}']";
                return Err(refuse(
                    format!("has `{name}` as its program, in shell code, or inside another word"),
                    help,
                ));
            }
            let may_be_option = options_ended || !prefix.is_empty() || schema.get("enum").is_some();
            words.push(Word::Argument {
                prefix: prefix.into(),
                name: name.clone(),
                may_be_option,
            });
        }
        let is_used = |wanted: &&String| {
            words
                .iter()
                .any(|word| matches!(word, Word::Argument { name, .. } if name == *wanted))
        };
        if let Some(unused) = self.arguments.keys().find(|name| !is_used(name)) {
            return Err(refuse(
                format!("does not use its argument `{unused}`"),
                &format!("add the word '{{{unused}}}'"),
            ));
        }
        let timeout = self.timeout.saturating_add(DRAIN * 2);
        Ok(ToolConfig::new(Ready {
            secrets: Secrets::new(self.env.clone()),
            settings: self,
            words,
        })
        .timeout(timeout))
    }
}

/// What stands before and after the argument in a word.
fn placeholder<'w>(word: &'w str, name: &str) -> Option<(&'w str, &'w str)> {
    [
        format!("{{{{ {name} }}}}"),
        format!("{{{{{name}}}}}"),
        format!("{{{name}}}"),
    ]
    .iter()
    .find_map(|form| word.split_once(form))
}

impl Ready {
    fn argv(&self, arguments: &Value) -> Result<Vec<String>, BoxError> {
        let mut argv = Vec::new();
        for word in &self.words {
            let (prefix, name, may_be_option) = match word {
                Word::Fixed(word) => {
                    argv.push(word.clone());
                    continue;
                }
                Word::Argument {
                    prefix,
                    name,
                    may_be_option,
                } => (prefix, name, may_be_option),
            };
            let given = arguments
                .get(name)
                .unwrap_or(&self.settings.arguments[name]["default"]);
            for value in given
                .as_array()
                .map_or(std::slice::from_ref(given), Vec::as_slice)
            {
                match value {
                    Value::Null => {}
                    Value::String(text) if text.starts_with('-') && !may_be_option => {
                        return Err(format!(
                            "`{name}` may not start with `-`, which the program would take as an option"
                        )
                        .into());
                    }
                    Value::String(text) => argv.push(format!("{prefix}{text}")),
                    other => argv.push(format!("{prefix}{other}")),
                }
            }
        }
        Ok(argv)
    }
}

impl Tool for Ready {
    fn spec(&self) -> ToolSpec {
        let Shell {
            name,
            description,
            words,
            arguments,
            ..
        } = &self.settings;
        // The other words may hold a key.
        let plain = || format!("Runs a fixed `{}` command, and gives its output.", words[0]);
        ToolSpec::new(
            name,
            description.clone().unwrap_or_else(plain),
            parameters(arguments),
        )
    }

    fn ready(&self) -> Result<(), SetupError> {
        crate::files::require_folder(&self.settings.name, &self.settings.folder)
    }

    async fn call(&self, context: Context, arguments: Value) -> Result<ToolOutput, BoxError> {
        let (
            argv,
            Shell {
                folder,
                env,
                timeout: limit,
                ..
            },
        ) = (self.argv(&arguments)?, &self.settings);
        let mut command = command(program_in(folder, &argv[0]), &[]);
        command
            .args(&argv[1..])
            .envs(env.clone())
            .current_dir(folder)
            .stdin(Stdio::null());
        let mut group = Group::start(&mut command)
            .map_err(|error| format!("cannot start `{}`: {error}", argv[0]))?;
        let stdout = group.child.stdout.take();
        let stderr = group.child.stderr.take();
        let output = Capture::default();
        // An action's result is data, so it has all of stdout and none of stderr.
        let data =
            (Extent::of(&context) == Extent::Whole).then(|| Capture::keeping(MAX_ACTION_BYTES));
        let (mut status, (ended, has_ended)) = (None, tokio::sync::oneshot::channel());
        let waiting = async {
            status = timeout(*limit, group.child.wait()).await.ok();
            group.kill();
            let _ = ended.send(());
        };
        let reading = async {
            tokio::select! {
                _ = async { tokio::join!(data.as_ref().unwrap_or(&output).read(stdout), output.read(stderr)) } => {}
                () = async { if has_ended.await.is_ok() { sleep(DRAIN).await } } => {}
            }
        };
        tokio::join!(reading, waiting);
        let ending = match status.transpose()? {
            Some(status) if status.success() => None,
            Some(status) => Some(status.to_string()),
            None => Some(format!(
                "timed out after {}, and was killed",
                humantime::format_duration(*limit)
            )),
        };
        let text = match (data, &ending) {
            (None, _) => output.text(),
            (Some(data), None) => data.text(),
            (Some(data), Some(_)) => format!("{}\n{}", output.text(), data.text()),
        };
        let text = self.secrets.hide(&text);
        Ok(ending.map_or_else(
            || ToolOutput::text(&text),
            |ending| ToolOutput::text(format!("{text}\n[{ending}]").trim_start()).failed(true),
        ))
    }
}

impl fmt::Debug for Shell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shell({})", self.name)
    }
}

//! The files that `instructions_file` and `instructions_template_file` name. Each is read once, with the topology's own.

use std::io::Read;
use std::path::Path;

use handoff_graph::{Place, Problem, Severity};
use handoff_runtime::internal::shared::with_plain_lines;
use indexmap::IndexMap;
use serde_json::Value;

use crate::format::Node;
use crate::tree::Tree;

const MAX_BYTES: u64 = 1024 * 1024;
/// Each key that names a file, with the key that its text stands for.
pub(crate) const FILE_KEYS: [(&str, &str); 2] = [
    ("instructions_file", "instructions"),
    ("instructions_template_file", "instructions_template"),
];

/// By the agent's name.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Prompts(IndexMap<String, Prompt>);

#[derive(Clone, PartialEq)]
struct Prompt {
    /// One of [`FILE_KEYS`].
    keys: (&'static str, &'static str),
    text: Result<String, Unread>,
}

#[derive(Clone, PartialEq)]
struct Unread {
    fault: String,
    help: &'static str,
    is_gone: bool,
}

impl Prompts {
    pub(crate) fn read(file: &Tree, folder: &Path) -> Self {
        let mut prompts = IndexMap::new();
        for agent in file.get("agents").map_or(&[][..], Tree::pairs) {
            for keys in FILE_KEYS {
                if let Some(path) = agent.value.get(keys.0).and_then(Tree::as_text) {
                    let text = read(&folder.join(&*path), &path);
                    prompts.insert(agent.key.clone(), Prompt { keys, text });
                }
            }
        }
        Self(prompts)
    }

    /// Takes the text of each file that is gone from a run's copy of the topology.
    pub(crate) fn recover_from(&mut self, copy: &Value) {
        for (agent, prompt) in &mut self.0 {
            if prompt.text.as_ref().is_err_and(|unread| unread.is_gone)
                && let Some(text) = copy["agents"][agent][prompt.keys.1].as_str()
            {
                prompt.text = Ok(text.into());
            }
        }
    }

    /// Puts each text in the place of its file's name.
    pub(crate) fn put_into(&self, copy: &mut Value) {
        for (agent, prompt) in &self.0 {
            let node = copy
                .get_mut("agents")
                .and_then(|agents| agents.get_mut(agent));
            if let (Some(Value::Object(node)), Ok(text)) = (node, &prompt.text) {
                node.shift_remove(prompt.keys.0);
                node.insert(prompt.keys.1.into(), text.as_str().into());
            }
        }
    }

    pub(crate) fn fill_in(&self, agent: &str, node: &mut Node, problems: &mut Vec<Problem>) {
        let Some(Prompt { keys, text }) = self.0.get(agent) else {
            return warn_of_file_name(agent, node, problems);
        };
        match text {
            Ok(text) if *keys == FILE_KEYS[0] => node.instructions = Some(text.clone()),
            Ok(text) => node.instructions_template = Some(text.clone()),
            Err(Unread { fault, help, .. }) => {
                let message = format!("the `{}` of `{agent}`, {fault}", keys.0);
                problems.push(Place::agent(agent).at(keys.0).error(message, *help));
            }
        }
    }
}

fn warn_of_file_name(agent: &str, node: &Node, problems: &mut Vec<Problem>) {
    for ((file_key, key), text) in FILE_KEYS
        .into_iter()
        .zip([&node.instructions, &node.instructions_template])
    {
        let is_name = |text: &&str| {
            !text.contains(char::is_whitespace) && (text.ends_with(".md") || text.ends_with(".txt"))
        };
        if let Some(name) = text.as_deref().filter(is_name) {
            let message = format!("the `{key}` of `{agent}` are the very words `{name}`");
            problems.push(Place::agent(agent).at(key).problem(
                Severity::Warning,
                message,
                format!("to read that file, use `{file_key}`"),
            ));
        }
    }
}

fn read(path: &Path, shown: &str) -> Result<String, Unread> {
    let unread = |fault: &str, help| Unread {
        fault: format!("{shown}, {fault}"),
        help,
        is_gone: !path.exists(),
    };
    // Opening a pipe would block for ever.
    if !path.is_file() {
        return Err(unread(
            "is not a file",
            "give its path from the topology file's folder",
        ));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unread(&format!("cannot be read: {error}"), "check its permissions"))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(unread(
            "is over the limit of 1 MiB",
            "check that it is the right file",
        ));
    }

    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(unread("is not UTF-8 text", "save it as UTF-8"));
    }
    match with_plain_lines(&text).trim() {
        "" => Err(unread("is empty", "write the instructions in it")),
        text => Ok(text.into()),
    }
}

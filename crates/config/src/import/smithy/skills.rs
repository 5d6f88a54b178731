//! The `skills` of a block. None comes out able to do more, unasked, than it could before.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::catalogue::entries;
use crate::conform::folded;
use crate::import::draft::{Draft, Keys, put};
use crate::import::source::Field;

#[derive(Clone, Default)]
pub(super) struct Skills {
    /// As an agent's `skills` names them.
    pub entries: Vec<Value>,
    /// By its name in the file.
    pub commands: HashMap<String, Command>,
    pub requires_tool_call: bool,
}

/// A shell skill, as a template calls it.
#[derive(Clone)]
pub(super) struct Command {
    pub skill: String,
    /// In the order in which a template gives them.
    pub arguments: Vec<String>,
}

impl Skills {
    pub(super) fn read(field: &Field<'_>, draft: &mut Draft) -> Self {
        let mut skills = Self::default();
        for guard in field.list("guards") {
            match guard.text().map(|word| folded(&word)).as_deref() {
                Some("requiretoolcall") => skills.requires_tool_call = true,
                _ => guard.lose(
                    "Handoff has no such guard",
                    "write an agent for it under `guardrails`",
                ),
            }
        }
        for (name, shell) in entries(field.get("shell")) {
            skills.add_command(name, &shell, draft);
        }
        if let Some(file) = field.get("file") {
            skills.add_folder(&file, draft);
        }
        if let Some(web) = field.get("web") {
            skills.add_web(&web, draft);
        }
        skills
    }

    fn add_command(&mut self, name: &str, shell: &Field<'_>, draft: &mut Draft) {
        let words = shell
            .require("command")
            .map(|command| command.items())
            .unwrap_or_default();
        let mut words: Vec<String> = words.iter().filter_map(Field::text).collect();
        let mut declared = Keys::new();
        let mut arguments = Vec::new();
        let mut needs_approval = false;

        for argument in shell.list("args") {
            let Some(name) = argument.require("name").and_then(|name| name.text()) else {
                continue;
            };
            let mut places = words
                .iter_mut()
                .filter(|word| argument_in(word) == Some(&name))
                .peekable();
            if places.peek().is_some() {
                places.for_each(|word| *word = format!("{{{name}}}"));
                needs_approval |= argument
                    .text_of("type")
                    .is_some_and(|kind| folded(&kind) == "projectfilepath");
                declared.insert(name.clone(), schema_of(&argument).into());
            } else {
                argument.lose("the command does not use it", "nothing needs doing");
            }
            arguments.push(name);
        }
        if words.iter().any(|word| word.contains("{{")) {
            return shell.lose(
                "a word of its command is a template that is not one argument",
                "write it as a `shell` skill yourself",
            );
        }

        let mut skill = Keys::new();
        put(&mut skill, "shell", words);
        put(&mut skill, "args", declared);
        put(
            &mut skill,
            "cwd",
            shell.text_of("workingDir").filter(|folder| folder != "."),
        );
        put(&mut skill, "approval", needs_approval.then_some(true));
        let skill = draft.add_skill(name, skill);
        self.entries.push(json!(skill));
        self.commands
            .insert(name.into(), Command { skill, arguments });
    }

    fn add_folder(&mut self, file: &Field<'_>, draft: &mut Draft) {
        let folder = file.text_of("workingDir").unwrap_or_else(|| ".".into());
        let operations = [("read", ["read", "list"]), ("write", ["write", "edit"])];
        let allowed: Vec<_> = operations
            .into_iter()
            .filter_map(|(key, verbs)| Some((key, verbs, file.get(key)?)))
            .filter(|(.., operation)| {
                let is_on = operation.is_on("enabled");
                if !is_on {
                    operation.take();
                }
                is_on
            })
            .collect();
        if allowed.is_empty() {
            return;
        }

        let mut skill = Keys::new();
        put(&mut skill, "file", folder);
        put(
            &mut skill,
            "write",
            allowed
                .iter()
                .any(|(key, ..)| *key == "write")
                .then_some(true),
        );
        let name = draft.add_skill("file", skill);
        for (key, verbs, operation) in allowed {
            if key == "read" {
                operation.warn(
                    "no longer gives `file_glob`",
                    "an agent lists folders instead",
                );
            }
            let paths = operation.get("paths");
            if let Some(paths) = &paths {
                paths.lose(
                    "a `file` skill covers its whole folder; each call needs approval instead",
                    "narrow the folder, and take `approval` off",
                );
            }
            self.entries.extend(verbs.map(|verb| match paths {
                Some(_) => json!({"name": format!("{name}_{verb}"), "approval": true}),
                None => json!(format!("{name}_{verb}")),
            }));
        }
    }

    fn add_web(&mut self, web: &Field<'_>, draft: &mut Draft) {
        let settings = web
            .get("get")
            .inspect(|old| old.warn("is read as `web`", "nothing needs doing"));
        let settings = settings.as_ref().unwrap_or(web);
        if !settings.is_on("enabled") {
            return web.take();
        }
        let urls = settings
            .require("urls")
            .map(|urls| urls.items())
            .unwrap_or_default();
        let host_of = |url: String| {
            let place = url.split_once("://").map_or(&*url, |(_, place)| place);
            place.split('/').next().unwrap_or_default().to_owned()
        };
        web.warn("now takes either scheme, follows redirects among its hosts, and refuses private addresses", "add `allow_private: true` if it needs those");

        let mut skill = Keys::new();
        put(
            &mut skill,
            "web",
            Vec::from_iter(urls.iter().filter_map(Field::text).map(host_of)),
        );
        self.entries
            .push(json!(draft.add_skill("web_scrape", skill)));
    }
}

/// The name in a word `{{ .name }}`.
fn argument_in(word: &str) -> Option<&str> {
    let inside = word.trim().strip_prefix("{{")?.strip_suffix("}}")?;
    inside.trim_matches(['-', ' ']).strip_prefix('.')
}

fn schema_of(argument: &Field<'_>) -> Keys {
    let mut schema = Keys::new();
    let kind = argument.text_of("type").map(|kind| folded(&kind));
    let (ours, zero) = match kind.as_deref() {
        Some("number") => ("number", json!(0)),
        Some("bool") => ("boolean", json!(false)),
        Some("array") => ("array", json!([])),
        _ => ("string", json!("")),
    };
    if kind.as_deref() == Some("projectfilepath") {
        argument.warn("is a `project_file_path`, and nothing keeps it inside the project now, so each call needs approval", "use a `file` skill, or take `approval` off");
    }

    put(&mut schema, "type", ours);
    put(
        &mut schema,
        "items",
        (ours == "array").then(|| json!({"type": "string"})),
    );
    put(&mut schema, "description", argument.text_of("description"));
    if let Some(constraints) = argument.get("constraints") {
        for (theirs, ours) in [("enum", "enum"), ("min", "minimum"), ("max", "maximum")] {
            put(
                &mut schema,
                ours,
                constraints.get(theirs).map(|value| value.json()),
            );
        }
    }
    if !argument.is_on("required") {
        schema.insert(
            "default".into(),
            argument.get("default").map_or(zero, |value| value.json()),
        );
    }
    schema
}

//! The `skills` section, as tools.

use std::path::Path;

use handoff_graph::{Place, Problem, place};
use handoff_runtime::internal::shared::legal_name;
use handoff_runtime::{
    BoxError, Context, SetupError, Tool, ToolConfig, ToolOutput, ToolSpec, caller_tool,
};
use handoff_tools::{Files, Http, Shell, Web, nullable, parameters};
use serde_json::{Map, Value, json};

use crate::calls::CallSettings;
use crate::format;
use crate::limits::{Maybe, amount, duration, placed};

/// What a skill does.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Shell,
    File,
    Web,
    Http,
    Caller,
    /// It only sets the state.
    Set,
}

impl Kind {
    /// Nothing unless it is of exactly one.
    fn of(entry: &format::Skill) -> Option<Self> {
        let kinds = [
            (entry.shell.is_some(), Self::Shell),
            (entry.file.is_some(), Self::File),
            (entry.web.is_some(), Self::Web),
            (entry.http.is_some(), Self::Http),
            (entry.caller == Some(true), Self::Caller),
        ];
        let mut given = kinds.into_iter().filter(|(is_given, _)| *is_given);
        match (given.next(), given.next()) {
            (Some((_, kind)), None) => Some(kind),
            (None, _) if !entry.set.is_empty() => Some(Self::Set),
            _ => None,
        }
    }
}

/// The tools of one skill, unless it has a fault.
pub(crate) fn skill(
    name: &str,
    mut entry: format::Skill,
    folder: &Path,
    problems: &mut Vec<Problem>,
) -> Option<Vec<ToolConfig>> {
    let here = place(["skills", name]);
    if legal_name("", name, false) != name {
        let help = "use up to 58 letters, digits, `_` and `-`, starting with a letter";
        problems.push(here.error(format!("`{name}` cannot be the name of a tool"), help));
        return None;
    }
    let Some(kind) = Kind::of(&entry) else {
        let message = format!(
            "the skill `{name}` must have exactly one of `shell`, `file`, `web`, `http` and `caller`, or only a `set`"
        );
        let help = "write it like `{shell: [cargo, test]}`, `{file: ./notes}`, `{web: [example.com]}` or `{caller: true}`";
        problems.push(here.error(message, help));
        return None;
    };
    refuse_foreign_keys(name, kind, &entry, &here, problems);

    let timeout = duration(entry.timeout.as_ref(), here.at("timeout"), problems);
    let tools = match kind {
        Kind::Shell => {
            let shell = shell(name, &mut entry, folder).maybe(timeout, Shell::timeout);
            vec![placed(shell.build(), &here.at("shell"), problems)?]
        }
        Kind::File => Files::new(name, folder.join(entry.file.take()?))
            .maybe(entry.write, Files::write)
            .build(),
        Kind::Web => {
            let web =
                Web::new(name, entry.web.take()?).maybe(entry.allow_private, Web::allow_private);
            vec![placed(web.build(), &here.at("web"), problems)?]
        }
        Kind::Http => vec![placed(
            http(name, entry.http.take()?, &mut entry),
            &here.at("http"),
            problems,
        )?],
        Kind::Caller => vec![caller_tool(spec(name, &mut entry))],
        Kind::Set => vec![ToolConfig::new(Setter(spec(name, &mut entry))).repeatable(true)],
    };

    let settings = CallSettings {
        approval: entry.approval.as_ref(),
        cost: amount(entry.cost.as_ref(), here.at("cost"), problems),
        ordered: entry.ordered,
        bind: Some(&entry.bind),
    };
    let with_own_keys = |tool: ToolConfig| {
        let tool = entry
            .set
            .iter()
            .fold(tool, |tool, (name, value)| tool.set(name, value.clone()));
        tool.maybe(entry.repeatable, ToolConfig::repeatable)
            .maybe(timeout.filter(|_| kind != Kind::Shell), ToolConfig::timeout)
    };
    Some(settings.on(tools.into_iter().map(with_own_keys).collect()))
}

fn shell(name: &str, entry: &mut format::Skill, folder: &Path) -> Shell {
    let mut shell = Shell::new(name, entry.shell.take().unwrap_or_default())
        .cwd(folder.join(entry.cwd.take().unwrap_or_default()))
        .maybe(entry.description.take(), Shell::description);
    for (name, value) in entry.env.take().unwrap_or_default() {
        shell = shell.env(name, value);
    }
    for (name, kind) in entry.args.take().unwrap_or_default() {
        shell = shell.argument(name, schema(kind));
    }
    shell
}

fn http(
    name: &str,
    request: format::Http,
    entry: &mut format::Skill,
) -> Result<ToolConfig, SetupError> {
    let mut http = Http::new(
        name,
        request.method.as_deref().unwrap_or("GET"),
        request.url,
    )
    .maybe(request.body, Http::body)
    .maybe(entry.description.take(), Http::description)
    .maybe(entry.allow_private, Http::allow_private);
    for (name, value) in request.query {
        http = http.query(name, value);
    }
    for (name, value) in request.headers {
        http = http.header(name, value);
    }
    for (name, kind) in entry.args.take().unwrap_or_default() {
        http = http.argument(name, schema(kind));
    }
    http.build()
}

fn spec(name: &str, entry: &mut format::Skill) -> ToolSpec {
    let description = entry.description.take().unwrap_or_default();
    let arguments = entry.args.take().into_iter().flatten();
    let declared: Map<String, Value> = arguments
        .map(|(name, kind)| (name, nullable(schema(kind))))
        .collect();
    ToolSpec::new(name, description, parameters(&declared))
}

/// The tool of a skill whose `set` is all that it does.
struct Setter(ToolSpec);

impl Tool for Setter {
    fn spec(&self) -> ToolSpec {
        self.0.clone()
    }

    async fn call(&self, _: Context, _: Value) -> Result<ToolOutput, BoxError> {
        Ok(ToolOutput::text("Saved."))
    }
}

/// An argument's schema, from that or from its type alone.
fn schema(kind: Value) -> Value {
    match kind {
        Value::Null => json!({"type": "string"}),
        Value::String(word) if word == "array" => {
            json!({"type": "array", "items": {"type": "string"}})
        }
        Value::String(word) => json!({"type": word}),
        schema => schema,
    }
}

/// Keys that belong to another kind of skill would otherwise do nothing, unnoticed.
fn refuse_foreign_keys(
    name: &str,
    kind: Kind,
    entry: &format::Skill,
    here: &Place,
    problems: &mut Vec<Problem>,
) {
    let has_arguments = !matches!(kind, Kind::File | Kind::Web);
    let keys = [
        (
            "description",
            entry.description.is_some() && !has_arguments,
            "`shell`, `http` or `caller`",
        ),
        (
            "args",
            entry.args.is_some() && !has_arguments,
            "`shell`, `http` or `caller`",
        ),
        ("env", entry.env.is_some() && kind != Kind::Shell, "`shell`"),
        ("cwd", entry.cwd.is_some() && kind != Kind::Shell, "`shell`"),
        (
            "write",
            entry.write.is_some() && kind != Kind::File,
            "`file`",
        ),
        (
            "allow_private",
            entry.allow_private.is_some() && !matches!(kind, Kind::Web | Kind::Http),
            "`web` or `http`",
        ),
    ];
    for (key, _, kinds) in keys.into_iter().filter(|(_, is_foreign, _)| *is_foreign) {
        let message = format!("the skill `{name}` has `{key}`, which is for a {kinds} skill");
        problems.push(here.at(key).error(message, "remove the key"));
    }
}

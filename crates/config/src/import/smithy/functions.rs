//! Expressions of our templates, and the pure functions of AgentSmithy's as such.

use serde_json::json;

#[derive(Clone)]
pub(super) enum Operand {
    /// `.` outside any `range` or `with`, with the fields that follow it.
    Root(Vec<String>),
    Quoted(String),
    Map(Vec<(String, Operand)>),
    /// It binds tighter than any operator.
    Simple(String),
    Compound(String),
    /// One of those two that is known to give text.
    Text(Box<Operand>),
    /// The same, for true or false.
    Truth(Box<Operand>),
}

impl Operand {
    /// For one that is not [`Self::Root`].
    pub(super) fn code(&self) -> String {
        match self {
            Self::Root(_) => "none".into(),
            Self::Quoted(text) => json!(text).to_string(),
            Self::Map(pairs) => {
                let pairs = pairs
                    .iter()
                    .map(|(key, value)| format!("{}: {}", json!(key), value.code()));
                format!("{{ {} }}", Vec::from_iter(pairs).join(", "))
            }
            Self::Simple(code) | Self::Compound(code) => code.clone(),
            Self::Text(inner) | Self::Truth(inner) => inner.code(),
        }
    }

    /// Its code, as it must stand beside an operator.
    pub(super) fn wrapped(&self) -> String {
        match self {
            Self::Compound(code) => format!("({code})"),
            Self::Text(inner) | Self::Truth(inner) => inner.wrapped(),
            other => other.code(),
        }
    }

    pub(super) fn text(self) -> Self {
        Self::Text(Box::new(self))
    }

    /// As Go prints it, where ours would write `True`. A list or a map becomes JSON.
    pub(super) fn printed(&self) -> Self {
        match self {
            Self::Text(_) | Self::Quoted(_) => self.clone(),
            Self::Truth(inner) => Self::Compound(format!("{} | tojson", inner.wrapped())).text(),
            other => Self::Compound(format!(
                "{0} if {0} is string else {0} | tojson",
                other.wrapped()
            ))
            .text(),
        }
    }

    /// A template that gives it.
    pub(super) fn template(&self) -> String {
        match self {
            Self::Quoted(text) if !text.contains('{') => text.clone(),
            other => format!("{{{{ {} }}}}", other.code()),
        }
    }

    pub(super) fn field(self, name: &str) -> Self {
        match self {
            Self::Root(path) => Self::Root([path, vec![name.into()]].concat()),
            other if is_identifier(name) => Self::Simple(format!("{}.{name}", other.wrapped())),
            other => Self::Simple(format!("{}[{}]", other.wrapped(), json!(name))),
        }
    }
}

/// Whether it can stand as a name in our templates.
pub(super) fn is_identifier(name: &str) -> bool {
    let keywords = "and or not in is if else true false none True False None loop self super caller range dict debug";
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !keywords.split(' ').any(|keyword| keyword == name)
}

pub(super) fn apply(function: &str, arguments: &[Operand]) -> Result<Operand, String> {
    let wrapped: Vec<String> = arguments.iter().map(Operand::wrapped).collect();
    let printed: Vec<String> = arguments
        .iter()
        .map(|argument| argument.printed().wrapped())
        .collect();
    let code = match (function, &*wrapped) {
        ("eq", [a, b]) => format!("{a} == {b}"),
        ("eq", [a, others @ ..]) => format!("{a} in [{}]", others.join(", ")),
        ("ne", [a, b]) => format!("{a} != {b}"),
        ("lt", [a, b]) => format!("{a} < {b}"),
        ("le", [a, b]) => format!("{a} <= {b}"),
        ("gt", [a, b]) => format!("{a} > {b}"),
        ("ge", [a, b]) => format!("{a} >= {b}"),
        ("and" | "or", [_, ..]) => wrapped.join(&format!(" {function} ")),
        ("not", [a]) => format!("not {a}"),
        ("len", [a]) => format!("{a} | length"),
        ("trim" | "lower" | "upper", [a]) => format!("{a} | {function}"),
        ("fromJSON", [a]) => format!("{a} | fromjson"),
        ("contains", [text, part]) => format!("{part} in {text}"),
        ("replace", [old, new, text]) => format!("{text} | replace({old}, {new})"),
        ("split", [separator, text]) => format!("{text} | split({separator}) | list"),
        ("join", [separator, list]) => format!("{list} | join({separator})"),
        ("coalesce", [_, ..]) => {
            Vec::from_iter(wrapped.iter().map(|a| format!("{a} | trim"))).join(" or ")
        }
        ("print", [_, ..]) => printed.join(" ~ "),
        ("printf", [_, ..]) => printf(&arguments[0], &printed[1..])?,
        ("index", [of, keys @ ..]) => {
            return Ok(Operand::Simple(
                keys.iter()
                    .fold(of.clone(), |code, key| format!("{code}[{key}]")),
            ));
        }
        ("list", _) => return Ok(Operand::Simple(format!("[{}]", wrapped.join(", ")))),
        ("dict", _) => return dict(arguments),
        _ => {
            return Err(format!(
                "it calls `{function}` in a way that has no counterpart"
            ));
        }
    };
    let result = Operand::Compound(code);
    Ok(match function {
        "trim" | "lower" | "upper" | "replace" | "join" | "coalesce" | "print" | "printf" => {
            result.text()
        }
        "eq" | "ne" | "lt" | "le" | "gt" | "ge" | "not" | "contains" => {
            Operand::Truth(Box::new(result))
        }
        _ => result,
    })
}

fn dict(arguments: &[Operand]) -> Result<Operand, String> {
    let pairs = arguments.chunks(2).map(|pair| match pair {
        [Operand::Quoted(key), value] => Ok((key.clone(), value.clone())),
        _ => Err("the keys of a `dict` in it are not all in quotes".into()),
    });
    pairs.collect::<Result<_, _>>().map(Operand::Map)
}

fn printf(format: &Operand, values: &[String]) -> Result<String, String> {
    let unknown =
        || "its `printf` has a format other than text with `%s`, `%v` and `%d`".to_owned();
    let Operand::Quoted(format) = format else {
        return Err(unknown());
    };
    let mut values = values.iter();
    let mut terms = Vec::new();
    let mut text = String::new();
    let mut characters = format.chars();
    while let Some(character) = characters.next() {
        if character != '%' {
            text.push(character);
            continue;
        }
        match characters.next() {
            Some('%') => text.push('%'),
            Some('s' | 'v' | 'd') => {
                terms.push(json!(std::mem::take(&mut text)).to_string());
                terms.push(values.next().ok_or_else(unknown)?.clone());
            }
            _ => return Err(unknown()),
        }
    }
    if !text.is_empty() || terms.is_empty() {
        terms.push(json!(text).to_string());
    }
    Ok(terms.join(" ~ "))
}

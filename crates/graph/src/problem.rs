//! What validation finds, and where.

use std::fmt;

use serde::Serialize;

/// How much a [`Problem`] matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// The topology cannot run.
    Error,
    /// The topology runs, but probably not as meant.
    Warning,
    /// Worth knowing.
    Note,
}

/// The keys that lead to a setting in a topology file, such as `agents`, `triage`, `then`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Place(Vec<String>);

/// The place that `keys` lead to.
pub fn place<K: fmt::Display>(keys: impl IntoIterator<Item = K>) -> Place {
    Place(keys.into_iter().map(|key| key.to_string()).collect())
}

impl Place {
    /// The place of an agent.
    pub fn agent(name: &str) -> Self {
        place(["agents", name])
    }

    /// The place one key further in.
    pub fn at(&self, key: impl fmt::Display) -> Self {
        let mut keys = self.0.clone();
        keys.push(key.to_string());
        Self(keys)
    }

    /// The keys, outermost first.
    pub fn keys(&self) -> &[String] {
        &self.0
    }

    /// An error here.
    pub fn error(&self, message: impl Into<String>, help: impl Into<String>) -> Problem {
        self.problem(Severity::Error, message, help)
    }

    /// A problem of any severity here.
    pub fn problem(
        &self,
        severity: Severity,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Problem {
        Problem {
            severity,
            message: message.into(),
            help: help.into(),
            place: self.clone(),
        }
    }
}

/// One thing wrong with, or notable about, a topology.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    severity: Severity,
    message: String,
    help: String,
    #[serde(skip)]
    place: Place,
}

impl Problem {
    /// How much it matters.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to try.
    pub fn help(&self) -> &str {
        &self.help
    }
}

/// Where a problem is. A function and not a method, so that it stays out of the public surface.
pub fn problem_place(problem: &Problem) -> &Place {
    &problem.place
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.message, self.help)
    }
}

/// The known name that `wrong` most likely misspells, if any is close.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |name: &str| {
        name.chars()
            .take(64)
            .flat_map(char::to_lowercase)
            .collect::<String>()
    };
    let wrong = fold(wrong);
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&wrong, &fold(name)), name))
        .filter(|(likeness, _)| *likeness >= 0.78)
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .map(|(_, name)| name)
}

/// Advice for an unknown name: the nearest known one, or else the first few.
pub fn suggest<'a>(
    wrong: &str,
    known: impl IntoIterator<Item = &'a str, IntoIter: Clone>,
) -> String {
    const LISTED: usize = 24;
    let known = known.into_iter();
    if let Some(name) = nearest(wrong, known.clone()) {
        return format!("did you mean `{name}`?");
    }
    let mut names: Vec<String> = known
        .take(LISTED + 1)
        .map(|name| format!("`{name}`"))
        .collect();
    if names.is_empty() {
        return "none is defined, so define it first".into();
    }
    if let Some(last) = names.get_mut(LISTED) {
        *last = "…".into();
    }
    format!("use one of {}", names.join(", "))
}

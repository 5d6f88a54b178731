//! Problems with the file, line and text that they are about.

use std::fmt;

use handoff_graph::{Problem, Severity, problem_place};
use serde::Serialize;

use crate::tree::{Span, Tree};

/// A file of nothing but mistakes gets this many.
const MAX_SHOWN: usize = 100;
/// How many characters of a long line are shown before the fault, and in all.
const EXCERPT: (usize, usize) = (60, 160);

/// A problem whose place in the text may be known already.
pub(crate) struct Finding {
    span: Option<Span>,
    problem: Problem,
}

impl Finding {
    pub(crate) fn at(span: Option<Span>, problem: Problem) -> Self {
        Self { span, problem }
    }

    pub(crate) fn is_error(&self) -> bool {
        self.problem.severity() == Severity::Error
    }
}

impl From<Problem> for Finding {
    fn from(problem: Problem) -> Self {
        Self::at(None, problem)
    }
}

/// A problem in a topology file. It prints with the file, the line and an excerpt.
#[derive(Debug, Clone, Serialize)]
pub struct Diagnostic {
    #[serde(flatten)]
    problem: Problem,
    file: String,
    line: Option<usize>,
    column: Option<usize>,
    /// The text, and the offset and length of the fault in it, in characters.
    #[serde(skip)]
    excerpt: Option<(String, usize, usize)>,
}

/// The findings with their lines, errors first.
pub(crate) fn locate(
    mut findings: Vec<Finding>,
    file: &str,
    text: &str,
    tree: Option<&Tree>,
) -> Vec<Diagnostic> {
    findings.sort_by_key(|finding| finding.problem.severity());
    let left_out = findings.split_off(findings.len().min(MAX_SHOWN)).len();
    let located = findings.into_iter().map(|Finding { span, problem }| {
        let span = span.or_else(|| tree?.locate(problem_place(&problem)));
        Diagnostic::new(problem, file, text, span)
    });
    let mut diagnostics: Vec<_> = located.collect();
    diagnostics.sort_by_key(|diagnostic| {
        (
            diagnostic.problem.severity(),
            diagnostic.line.unwrap_or(usize::MAX),
        )
    });
    let more = || {
        handoff_graph::Place::default().problem(
            Severity::Note,
            format!("{left_out} more problems are not shown"),
            "mend these first",
        )
    };
    diagnostics.extend((left_out > 0).then(|| Diagnostic::new(more(), file, text, None)));
    diagnostics
}

impl Diagnostic {
    fn new(problem: Problem, file: &str, text: &str, span: Option<Span>) -> Self {
        let Some(span) = span else {
            return Self {
                problem,
                file: file.into(),
                line: None,
                column: None,
                excerpt: None,
            };
        };
        let (before, rest) = text.split_at(text.floor_char_boundary(span.start));
        let (lead, rest) = (
            before.rsplit(['\n', '\r']).next().unwrap_or_default(),
            rest.split(['\n', '\r']).next().unwrap_or_default(),
        );
        let line = 1 + before
            .matches('\n')
            .count()
            .max(before.matches('\r').count());
        let column = lead.chars().count();
        let skipped = column.saturating_sub(EXCERPT.0);
        let shown: String = lead
            .chars()
            .chain(rest.chars())
            .skip(skipped)
            .take(EXCERPT.1)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        let length = rest[..rest.floor_char_boundary(span.len())]
            .chars()
            .take(EXCERPT.1 - EXCERPT.0)
            .count()
            .max(1);
        // A key that was pasted into the file must not be copied into a log.
        let is_sensitive = |text: &str| {
            [
                "key:",
                "key\":",
                "key=",
                "_key",
                "-key",
                "token:",
                "token\":",
                "token=",
                "secret",
                "password",
                "authorization",
                "bearer ",
                "headers",
                "env:",
                "env\":",
                "proxy",
                "://",
            ]
            .iter()
            .any(|word| text.to_lowercase().contains(word))
        };
        let may_hold_key = is_sensitive(&shown)
            || problem_place(&problem)
                .keys()
                .iter()
                .any(|key| key == "headers" || key == "env");
        let excerpt = (!may_hold_key).then(|| (shown, column - skipped, length));
        Self {
            problem,
            file: file.into(),
            line: Some(line),
            column: Some(column + 1),
            excerpt,
        }
    }

    /// What is wrong, and what to try.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// The line, from 1, unless the problem is with the file as a whole.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.problem.severity() {
            Severity::Error => "error",
            Severity::Warning => "warning",
            _ => "note",
        };
        write!(
            f,
            "{severity}: {}\n  --> {}",
            self.problem.message(),
            self.file
        )?;
        if let (Some(line), Some(column)) = (self.line, self.column) {
            write!(f, ":{line}:{column}")?;
            if let Some((text, offset, length)) = &self.excerpt {
                write!(
                    f,
                    "\n{line:>4} | {text}\n{:width$} | {:offset$}{}",
                    "",
                    "",
                    "^".repeat(*length),
                    width = line.to_string().len().max(4)
                )?;
            }
        }
        write!(f, "\n  help: {}", self.problem.help())
    }
}

/// A topology file cannot be used. It lists every problem found, warnings too.
#[derive(Clone)]
pub struct FileError(pub(crate) Vec<Diagnostic>);

impl FileError {
    /// The problems, errors first.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .0
                .iter()
                .map(Diagnostic::to_string)
                .collect::<Vec<_>>()
                .join("\n\n"),
        )
    }
}

// `main` prints a returned error with `Debug`.
impl fmt::Debug for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for FileError {}

//! Other tools' files, as topology files. Whatever an importer does not take is reported.

mod draft;
mod mistral;
mod smithy;
mod source;

use handoff_graph::{Place, Problem, Severity};

use self::draft::Draft;
use self::source::Source;
use crate::check_draft;
use crate::diagnostic::{Diagnostic, Finding};
use crate::tree::{Shape, Tree};

/// The formats that can be imported.
#[derive(Clone, Copy)]
pub(crate) enum Foreign {
    AgentSmithy,
    Mistral,
}

impl Foreign {
    pub(crate) fn of(file: &Tree) -> Option<Self> {
        let has = |tree: &Tree, key: &str| {
            tree.pairs()
                .iter()
                .any(|pair| pair.key.eq_ignore_ascii_case(key))
        };
        let is_agent = |tree: &Tree| has(tree, "model") && (has(tree, "id") || has(tree, "object"));
        let first = match &file.get("data").unwrap_or(file).shape {
            Shape::List(items) => items.first()?,
            _ => file,
        };
        if has(file, "agents") {
            None
        } else if has(file, "project") || has(file, "pipeline") {
            Some(Self::AgentSmithy)
        } else {
            is_agent(first).then_some(Self::Mistral)
        }
    }

    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::AgentSmithy => "an AgentSmithy file",
            Self::Mistral => "a list of Mistral agents",
        }
    }
}

/// The text of a topology file that passes its check. Nothing if `findings` has come to hold an error.
pub(crate) fn import(file: &Tree, findings: &mut Vec<Finding>) -> Option<String> {
    let Some(format) = Foreign::of(file) else {
        let problem = Place::default().error(
            "this is neither an AgentSmithy file nor a list of Mistral agents",
            "give a file with `project` and `pipeline`, or what `GET /v1/agents` answers",
        );
        findings.push(problem.into());
        return None;
    };

    let source = Source::new(file);
    let draft = match format {
        Foreign::AgentSmithy => smithy::import(&source.root()),
        Foreign::Mistral => mistral::import(&source.root()),
    };
    let problems = source.finish();
    let is_sound = problems
        .iter()
        .all(|(_, problem)| problem.severity() != Severity::Error);
    let head = head(format, problems.iter().map(|(_, problem)| problem));
    findings.extend(
        problems
            .into_iter()
            .map(|(span, problem)| Finding::at(Some(span), problem)),
    );
    if !is_sound {
        return None;
    }
    checked(&head, draft)
        .map_err(|faults| findings.extend(faults.into_iter().map(Finding::from)))
        .ok()
}

/// Comments that name all that did not carry over.
fn head<'a>(format: Foreign, problems: impl Iterator<Item = &'a Problem>) -> String {
    let mut head = format!(
        "# Imported from {}. Paths are relative to this file.\n",
        format.words()
    );
    for problem in problems {
        let is_break = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
        head += &format!("# - {}\n", problem.to_string().replace(is_break, " "));
    }
    head
}

fn checked(head: &str, draft: Draft) -> Result<String, Vec<Problem>> {
    let refusal = |message: &str, help: &str| {
        Place::default().error(
            format!("it would not make a valid topology: {message}"),
            help,
        )
    };
    let yaml = draft
        .into_yaml()
        .map_err(|fault| vec![refusal(&fault, "check that it is the right file")])?;
    let text = format!("{head}{yaml}");
    match check_draft(&text) {
        Ok(_) => Ok(text),
        Err(error) => {
            let errors = error
                .diagnostics()
                .iter()
                .map(Diagnostic::problem)
                .filter(|found| found.severity() == Severity::Error);
            Err(errors
                .map(|found| refusal(found.message(), found.help()))
                .collect())
        }
    }
}

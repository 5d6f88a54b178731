//! Templates that cannot work: those that do not compile, and those that name what is not there.

use handoff_graph::{Place, Severity, nearest, suggest};

use super::Node;
use super::check::Checker;
use crate::team::approval::Approval;
use crate::team::state::Assignments;
use crate::team::template::{ARGUMENTS, BUILT_IN, Computed, RESULT, Reference, STATE, Template};

/// When some names of the state are set.
#[derive(Clone, Copy)]
pub(super) enum Sets {
    AfterAnswer,
    AfterTool,
}

impl Checker<'_> {
    pub(super) fn approval(
        &mut self,
        approval: Option<&Approval>,
        node: &Node,
        here: impl FnOnce() -> Place,
    ) {
        if let Some(Approval::Template(template)) = approval {
            self.computed::<bool>(
                Some(&Computed::Template(template.clone())),
                node,
                "approval",
                here,
            );
        }
    }

    pub(super) fn computed<T>(
        &mut self,
        computed: Option<&Computed<T>>,
        node: &Node,
        setting: &str,
        here: impl FnOnce() -> Place,
    ) {
        if let Some(template) = computed.and_then(Computed::template) {
            let here = here();
            if template.is_constant()
                && matches!(setting, "when" | "until" | "done" | "approval" | "block")
            {
                let message = format!(
                    "the `{setting}` template of `{}` has no `{{{{ }}}}`, so it is plain text and never changes",
                    node.name
                );
                self.problems.push(here.problem(
                    Severity::Warning,
                    message,
                    "put the condition between `{{` and `}}`",
                ));
            }
            self.template(template, &node.name, setting, here);
        }
    }

    /// `owner` is the agent or the tool that has them.
    pub(super) fn assignments(
        &mut self,
        assignments: &Assignments,
        owner: &str,
        when: Sets,
        here: &Place,
    ) {
        for (name, value) in &assignments.0 {
            let here = here.at(name.as_str());
            if !self.state.declares(name) {
                let message = format!("`{owner}` sets the state `{name}`, which is not declared");
                self.problems
                    .push(here.error(message, self.help_for_state(name)));
            }
            let locals: &[&str] = match when {
                Sets::AfterAnswer => &[],
                Sets::AfterTool => &[ARGUMENTS, RESULT],
            };
            for template in value.templates() {
                if template.reads("skill") {
                    let message = format!(
                        "the `set` of `{owner}` calls a skill, which only other templates can"
                    );
                    self.problems
                        .push(here.error(message, "give that skill a `set` of its own"));
                }
                if lacks_braces(template) {
                    let message = format!(
                        "the `set` of `{owner}` has no `{{{{ }}}}`, so `{name}` becomes that very text"
                    );
                    let help = "put the expression between `{{` and `}}`";
                    self.problems
                        .push(here.problem(Severity::Warning, message, help));
                }
                self.template_with(template, owner, "set", locals, here.clone());
            }
        }
    }

    fn help_for_state(&self, name: &str) -> String {
        match nearest(name, self.state.first.values().keys().map(String::as_str)) {
            Some(known) => format!("did you mean `{known}`?"),
            None => "add it under `state`, with its first value".into(),
        }
    }

    pub(super) fn template(
        &mut self,
        template: &Template,
        owner: &str,
        setting: &str,
        here: Place,
    ) {
        let locals: &[&str] = if setting == "approval" {
            &[ARGUMENTS]
        } else {
            &[]
        };
        self.template_with(template, owner, setting, locals, here);
    }

    /// `locals` are the names that this setting's templates see and others do not.
    fn template_with(
        &mut self,
        template: &Template,
        owner: &str,
        setting: &str,
        locals: &[&str],
        here: Place,
    ) {
        let lead = format!("the `{setting}` template of `{owner}`");
        let references = match template.references() {
            Ok(references) => references,
            Err(fault) => {
                return self.problems.push(here.error(
                    format!("{lead} does not compile: {fault}"),
                    "templates are Jinja, as in `{{ writer.output }}`",
                ));
            }
        };
        let skills = self.skills.iter().map(|skill| skill.spec.name());
        for name in template
            .skills()
            .iter()
            .filter(|name| !skills.clone().any(|known| known == *name))
        {
            let message = format!("{lead} calls the skill `{name}`, which is not defined");
            self.problems
                .push(here.error(message, suggest(name, skills.clone())));
        }
        let (graph, labels) = (self.graph, self.labels);
        let outputs = graph.names().chain(labels.iter().map(|label| &**label));
        for reference in references {
            let name = reference.name();
            let (fault, help) = match reference {
                Reference::Bare(..) if BUILT_IN.contains(&name) || locals.contains(&name) => {
                    continue;
                }
                Reference::Bare(_, field)
                    if name == STATE && graph.find(name).is_none() && !labels.contains(name) =>
                {
                    // A tool in Rust may set a name that is not declared.
                    if let Some(field) = field.as_ref().filter(|field| !self.state.declares(field))
                    {
                        let message =
                            format!("{lead} reads the state `{field}`, which is not declared");
                        self.problems.push(here.problem(
                            Severity::Warning,
                            message,
                            self.help_for_state(field),
                        ));
                    }
                    continue;
                }
                _ if graph.find(name).is_none() && !labels.contains(name) => {
                    let dashed = outputs.clone().find(|known| {
                        known.contains('-') && known.split('-').any(|word| word == name)
                    });
                    let help = dashed.map(|known| {
                        format!("for a name with a dash, write `outputs[\"{known}\"]`")
                    });
                    (
                        format!("names `{name}`, which is no agent or step"),
                        help.unwrap_or_else(|| {
                            suggest(name, outputs.clone().chain(BUILT_IN).chain([STATE]))
                        }),
                    )
                }
                Reference::Bare(_, Some(field)) if field != "output" => (
                    format!("reads `{name}.{field}`"),
                    format!("write `{name}.output`"),
                ),
                _ => continue,
            };
            self.problems
                .push(here.error(format!("{lead} {fault}"), help));
        }
    }
}

/// Whether it is plain text that was most likely meant as an expression.
fn lacks_braces(template: &Template) -> bool {
    let first_word = template.source().trim().split(['.', '[', ' ']).next();
    template.is_constant()
        && first_word.is_some_and(|word| [STATE, ARGUMENTS, RESULT, "output"].contains(&word))
}

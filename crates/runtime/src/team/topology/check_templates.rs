//! Templates that cannot work: those that do not compile, and those that name what is not there.

use handoff_graph::{Place, Severity, nearest, suggest};

use super::Node;
use super::check::Checker;
use crate::team::approval::Approval;
use crate::team::state::Assignments;
use crate::team::template::{
    ARGUMENTS, BUILT_IN, Computed, IN_A_MAP, NOW, RESULT, Reference, Release, STATE, Template,
    UNLESS_TAKEN, ValueTemplate,
};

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
            self.value_without_skills(value, owner, "set", locals, &here);
        }
    }

    /// Warns where the items of a map each add to one name, of which only the last would count.
    pub(super) fn assignments_in_map(
        &mut self,
        assignments: &Assignments,
        node: &Node,
        here: &Place,
    ) {
        if !self.may_have_item(&node.name) {
            return;
        }
        for (name, value) in assignments
            .0
            .iter()
            .filter(|(name, _)| !self.state.has_merge(name))
        {
            let own = Reference::Bare(STATE.into(), Some(name.clone()));
            if value
                .templates()
                .iter()
                .any(|template| template.names_in(Release::This).any(|read| *read == own))
            {
                let message = format!(
                    "`{}` adds to the state `{name}` inside a map, where only the last item's change is kept",
                    node.name
                );
                let help =
                    "give the map a `set` that reads its `output`, or in Rust use `merge_state`";
                self.problems
                    .push(here.problem(Severity::Warning, message, help));
            }
        }
    }

    pub(super) fn value_without_skills(
        &mut self,
        value: &ValueTemplate,
        owner: &str,
        setting: &str,
        locals: &[&str],
        here: &Place,
    ) {
        if value.reads("skill") {
            let message = format!(
                "the `{setting}` of `{owner}` calls a skill, which only other templates can"
            );
            self.problems
                .push(here.error(message, "give that skill a `set` of its own"));
        }
        self.value(value, owner, setting, locals, here);
    }

    pub(super) fn value(
        &mut self,
        value: &ValueTemplate,
        owner: &str,
        setting: &str,
        locals: &[&str],
        here: &Place,
    ) {
        for template in value.templates() {
            if lacks_braces(template) {
                let message = format!(
                    "the `{setting}` of `{owner}` has no `{{{{ }}}}`, so it becomes that very text"
                );
                let help = "put the expression between `{{` and `}}`";
                self.problems
                    .push(here.problem(Severity::Warning, message, help));
            }
            self.template_with(template, owner, setting, locals, here.clone());
        }
    }

    /// Warns of one that was most likely meant as a template.
    pub(super) fn plain_instructions(&mut self, text: &str, node: &Node) {
        let tags = text.match_indices("{{").chain(text.match_indices("{%"));
        let mut words = tags.filter_map(|(at, _)| {
            let tag = text[at + 2..].trim_start_matches(['-', ' ']);
            let expression = tag.trim_start_matches("if ").trim_start_matches("not ");
            expression
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()
        });
        let is_known = |word: &&str| {
            BUILT_IN.contains(word)
                || UNLESS_TAKEN.contains(word)
                || IN_A_MAP.contains(word)
                || self.is_output(word)
        };
        if let Some(word) = words.find(is_known) {
            let message = format!(
                "the `instructions` of `{}` name `{word}` as a template would, and the model gets that very text",
                node.name
            );
            let help =
                "to have it filled in, use `instructions_template` or `instructions_template_file`";
            self.problems
                .push(Place::agent(&node.name).at("instructions").problem(
                    Severity::Warning,
                    message,
                    help,
                ));
        }
    }

    /// Whether an agent, a step or an artefact has this name.
    fn is_output(&self, name: &str) -> bool {
        self.graph.find(name).is_some() || self.labels.contains(name)
    }

    /// `owner` is a node or a tool. A tool may be called from anywhere.
    fn may_have_item(&self, owner: &str) -> bool {
        match self.graph.find(owner) {
            Some(id) => self.inside_maps.contains(&id),
            None => !self.inside_maps.is_empty(),
        }
    }

    fn help_for_state(&self, name: &str) -> String {
        match nearest(name, self.state.first.names()) {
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
    pub(super) fn template_with(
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
        self.calls_skills |= template.reads("skill");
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
        for reference in references {
            self.reads_now |= reference.name() == NOW && !self.is_output(NOW);
            if let Some((mut severity, fault, help)) = self.fault_of(reference, owner, locals) {
                // That release let it pass, and it may well work, as in `set a = a | default(1)`.
                if template
                    .names_in(Release::First)
                    .all(|found| found != reference)
                {
                    severity = Severity::Warning;
                }
                self.problems
                    .push(here.problem(severity, format!("{lead} {fault}"), help));
            }
        }
    }

    fn fault_of(
        &self,
        reference: &Reference,
        owner: &str,
        locals: &[&str],
    ) -> Option<(Severity, String, String)> {
        let name = reference.name();
        let Reference::Bare(_, field) = reference else {
            return (!self.is_output(name)).then(|| self.unknown(name));
        };
        match (name, field.as_deref()) {
            // A team that declares none takes any.
            ("vars", Some(var)) if !self.vars.is_empty() && !self.vars.contains_key(var) => {
                let meant = nearest(var, self.vars.keys().map(String::as_str));
                let help = meant.map_or_else(
                    || "add it under `vars`".into(),
                    |meant| format!("did you mean `{meant}`?"),
                );
                Some((
                    Severity::Warning,
                    format!("reads the variable `{var}`, which is not declared"),
                    help,
                ))
            }
            _ if BUILT_IN.contains(&name)
                || (locals.contains(&name) && !IN_A_MAP.contains(&name)) =>
            {
                None
            }
            (_, None | Some("output" | "outputs" | "text")) if self.is_output(name) => None,
            (_, Some(field)) if self.is_output(name) => Some((
                Severity::Error,
                format!("reads `{name}.{field}`"),
                format!("write `{name}.output`"),
            )),
            // A tool in Rust may set a name that is not declared.
            (STATE, Some(field)) if !self.state.declares(field) => Some((
                Severity::Warning,
                format!("reads the state `{field}`, which is not declared"),
                self.help_for_state(field),
            )),
            _ if UNLESS_TAKEN.contains(&name) || locals.contains(&name) => None,
            _ if IN_A_MAP.contains(&name) && self.may_have_item(owner) => None,
            _ if IN_A_MAP.contains(&name) => Some((
                Severity::Error,
                format!("names `{name}`, and is not inside a map"),
                "only a map's `input`, and what the map runs, can read it".into(),
            )),
            _ => Some(self.unknown(name)),
        }
    }

    fn unknown(&self, name: &str) -> (Severity, String, String) {
        let outputs = self
            .graph
            .names()
            .chain(self.labels.iter().map(|label| &**label));
        let dashed = outputs
            .clone()
            .find(|known| known.contains('-') && known.split('-').any(|word| word == name));
        let help = match dashed {
            Some(known) => format!("for a name with a dash, write `outputs[\"{known}\"]`"),
            None => suggest(name, outputs.chain(BUILT_IN).chain(UNLESS_TAKEN)),
        };
        (
            Severity::Error,
            format!("names `{name}`, which is no agent or step"),
            help,
        )
    }
}

/// Whether it is plain text that was most likely meant as an expression.
fn lacks_braces(template: &Template) -> bool {
    let first_word = template.source().trim().split(['.', '[', ' ']).next();
    let names = [STATE, ARGUMENTS, RESULT, "output", "owner", "vars", "item"];
    let in_one_brace = template
        .source()
        .trim()
        .strip_prefix('{')
        .and_then(|rest| rest.split(['.', '}']).next());
    let is_in_one_brace = in_one_brace.is_some_and(|word| word == "input" || names.contains(&word));
    template.is_constant()
        && (is_in_one_brace || first_word.is_some_and(|word| names.contains(&word)))
}

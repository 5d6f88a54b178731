//! What goes to the tools that a provider runs itself, and the citations and files that come of them.

use std::fmt::Write;

use super::Branch;
use crate::conversation::quote::quote;
use crate::effects::Prompt;
use crate::model::Reply;

const CODE_TOOL: &str = "code_interpreter";

/// How much of the run's text files a hosted code tool is given in its prompt.
const MAX_SHOWN_BYTES: usize = 64 * 1024;

/// A provider's sandbox does not hold the run's artefacts, so the model is given those that are text.
pub(super) fn show_artefacts(branch: &Branch<'_>, prompt: &mut Prompt) {
    let info = &branch.plan.models[prompt.model()].config.info;
    let has_code_tool = prompt
        .hostable
        .iter()
        .any(|(spec, _)| spec.name() == CODE_TOOL);
    if !has_code_tool || info.hosted_fee(CODE_TOOL).is_none() {
        return;
    }

    let mut room = MAX_SHOWN_BYTES;
    let mut shown = String::new();
    for file in branch.conversation.outputs.artefacts() {
        let text = if file.size() <= room
            && let Ok(text) = String::from_utf8(file.bytes())
        {
            room -= text.len();
            text
        } else {
            "(not text, or too large to show)".into()
        };
        let quoted = quote(&format!("file: {}", file.name()), &text);
        let _ = write!(shown, "\n{}", quoted.unwrap_or_default());
    }

    if !shown.is_empty() {
        prompt.view.tell(format!(
            "Earlier steps made these files. They are not in your sandbox: write out any that you need.{shown}"
        ));
    }
}

/// Keeps a reply's files and citations. Sources go into its text too, so that the next agent has them.
pub(super) fn keep_findings(branch: &mut Branch<'_>, prompt: &Prompt, reply: &mut Reply) {
    let files = reply.files.drain(..);
    let named = files.map(|file| (file.name().into(), Some(file)));
    branch.conversation.keep_files(named.collect());

    let mut sources = String::new();
    for citation in &reply.citations {
        branch.tally.cite(citation);
        if !reply.text.contains(citation.url()) {
            let source = format!("{} {}", citation.title(), citation.url());
            let _ = write!(sources, "\n- {}", source.trim());
        }
    }
    if sources.is_empty() || prompt.output_schema.is_some() {
        return;
    }

    let sources = format!("\n\nSources:{sources}");
    if prompt.streams {
        branch.effects.telemetry.draft(&sources);
    }
    reply.text = format!("{}{sources}", reply.text).into();
}

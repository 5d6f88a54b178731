//! Keeping a tool's output to what a model can be shown.

use std::fmt::Write;

use crate::base::amount::{Amount, Resource};
use crate::base::content::{Part, cut};
use crate::budget::Stake;
use crate::effects::Effects;
use crate::model::ModelInfo;
use crate::team::tool::{CalledBy, ToolConfig, ToolOutput};

/// The most artefacts that a result names, and the most images and documents that it shows.
const MAX_FILES: usize = 20;
const MAX_SHOWN_BYTES: usize = 20_000_000;

/// The output with its text cut to size, and a note in place of each image or document that cannot be shown.
pub(super) fn bounded(mut output: ToolOutput, tool: &ToolConfig, effects: &Effects) -> ToolOutput {
    if output.parts.is_empty() && output.text.len() <= tool.max_result_bytes {
        return output;
    }
    // No model would read the mark of a cut.
    if tool.called_by == CalledBy::Action && output.text.len() > tool.max_result_bytes {
        let words = format!(
            "its result has {} bytes, and the limit is {}",
            output.text.len(),
            tool.max_result_bytes
        );
        return ToolOutput::text(words).failed(true);
    }
    let mut text = cut(&output.text, tool.max_result_bytes).into_owned();
    let mut room = MAX_SHOWN_BYTES;

    let mut given = std::mem::take(&mut output.parts).into_iter();
    for part in given.by_ref().take(MAX_FILES) {
        let (Part::Image(file) | Part::Document(file)) = &part else {
            continue;
        };
        if file.size() <= room && can_be_shown(&part, effects) {
            room -= file.size();
            output.parts.push(part);
        } else {
            let _ = write!(
                text,
                "\n[The result holds {}, which cannot be shown to you.]",
                file.media_type()
            );
        }
    }
    if given.len() > 0 {
        let _ = write!(
            text,
            "\n[The result holds {} more files, which are too many to show.]",
            given.len()
        );
    }
    if text.is_empty() && !output.parts.is_empty() {
        text = "[The result follows.]".into();
    }
    let text = if output.text.is_empty() {
        text.trim_start()
    } else {
        &text
    };
    output.text = text.into();
    output
}

/// The output with the names of the artefacts that come with it.
pub(super) fn with_files_named(mut output: ToolOutput, tool: &ToolConfig) -> ToolOutput {
    // An action's result is data, which they would spoil.
    if tool.called_by == CalledBy::Action {
        return output;
    }
    let made = output.files.iter().filter_map(|(_, file)| file.as_ref());
    let mut names = String::new();
    for file in made.take(MAX_FILES) {
        let _ = write!(names, "\n[saved {}, {} bytes]", file.name(), file.size());
    }
    if !names.is_empty() {
        output.text = format!("{}{names}", output.text).into();
    }
    output
}

/// Whether the agent's model and its fallbacks read it, at a number of tokens that is bounded wherever a cap needs that.
fn can_be_shown(part: &Part, effects: &Effects) -> bool {
    let metered = Amount::only(Resource::Cost, 1).plus(Amount::only(Resource::Tokens, 1));
    let needs_bound = effects.limits.budgets.stake_in(metered) != Stake::Nobody;
    let reads = |info: &ModelInfo| match part {
        Part::Image(_) => info.images && (!needs_bound || info.image_bound().is_some()),
        Part::Document(file) => {
            info.documents && (!needs_bound || info.document_bound(file).is_some())
        }
        Part::Text(_) => true,
    };

    let plan = effects.plan();
    let own = plan
        .graph()
        .find(&effects.agent)
        .and_then(|id| plan.nodes[id.index()].model);
    plan.with_fallbacks(own)
        .all(|model| reads(&plan.models[model].config.info))
}

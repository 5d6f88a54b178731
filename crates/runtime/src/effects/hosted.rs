//! Tools that a provider runs itself: which they are for a call, and the citations and files that come of them.

use std::fmt::Write;

use super::branch::Branch;
use super::call::Call;
use crate::conversation::quote::quote;
use crate::model::ToolSpec;
use crate::model::{ModelInfo, Reply};

/// How much of the run's text files a hosted code tool is given in its prompt.
const MAX_SHOWN_BYTES: usize = 64 * 1024;

impl Call {
    /// The tools on offer that this model's provider runs, each with its most uses: `max_uses` where it can be told so.
    pub(super) fn hosted(&self, info: &ModelInfo, max_uses: u32) -> Vec<(ToolSpec, u32)> {
        let is_hosted = |spec: &ToolSpec| {
            info.hosted_fee(spec.name()).is_some() && self.tools.iter().any(|tool| tool.is(spec))
        };
        let limited = |(spec, uses): &(ToolSpec, u32)| {
            let is_unlimited = info.details.unlimited_tools.contains(&spec.name());
            (
                spec.clone(),
                if is_unlimited {
                    *uses
                } else {
                    max_uses.min(*uses)
                },
            )
        };
        self.hostable
            .iter()
            .filter(|(spec, _)| is_hosted(spec))
            .map(limited)
            .collect()
    }
}

impl Branch {
    /// A provider's sandbox does not hold the run's artefacts, so the model is given those that are text.
    pub(super) fn show_artefacts(&self, call: &mut Call) {
        let info = &self.run.plan.models[call.model].config.info;
        let runs_code = |(spec, _): &(ToolSpec, u32)| {
            spec.name() == "code_interpreter" && info.hosted_fee(spec.name()).is_some()
        };
        if !call.hostable.iter().any(runs_code) {
            return;
        }
        let (mut room, mut shown) = (MAX_SHOWN_BYTES, String::new());
        for file in self.outputs.artefacts() {
            let text = Some(&file)
                .filter(|file| file.size() <= room)
                .and_then(|file| String::from_utf8(file.bytes()).ok());
            room -= text.as_ref().map_or(0, String::len);
            let quoted = quote(
                &format!("file: {}", file.name()),
                text.as_deref()
                    .unwrap_or("(not text, or too large to show)"),
            );
            let _ = write!(shown, "\n{}", quoted.unwrap_or_default());
        }
        if !shown.is_empty() {
            call.view.tell(format!(
                "Earlier steps made these files. They are not in your sandbox: write out any that you need.{shown}"
            ));
        }
    }

    /// Keeps a reply's files and citations. Sources go into its text too, so that the next agent has them.
    pub(super) fn keep_findings(&mut self, call: &Call, reply: &mut Reply) {
        self.keep_files(
            reply
                .files
                .drain(..)
                .map(|file| (file.name().into(), Some(file)))
                .collect(),
        );
        let mut sources = String::new();
        for citation in &reply.citations {
            self.log.cite(citation);
            if !reply.text.contains(citation.url()) {
                let _ = write!(
                    sources,
                    "\n- {}",
                    format!("{} {}", citation.title(), citation.url()).trim()
                );
            }
        }
        if !sources.is_empty() && call.output_schema.is_none() {
            let sources = format!("\n\nSources:{sources}");
            if call.streams {
                self.draft(&sources);
            }
            reply.text = format!("{}{sources}", reply.text).into();
        }
    }
}

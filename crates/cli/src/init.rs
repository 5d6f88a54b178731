//! `handoff init` and `handoff import`: a first topology file.

use std::io::Write;
use std::path::Path;

use clap::ValueEnum;
use handoff::SetupError;
use handoff::config::TopologyFile;
use serde_json::json;

use crate::Refusal;
use crate::arguments::Global;
use crate::terminal::{note, out, show_diagnostics};

#[derive(Clone, Copy, ValueEnum)]
pub enum Starter {
    /// A hub that sends each request to one desk
    #[value(alias = "support")]
    Star,
    /// Fixed stages that share the conversation
    #[value(alias = "chain")]
    Linear,
    /// Chosen and fixed edges together
    Hybrid,
    /// Stages that each see only the one before
    #[value(alias = "sequence")]
    Sequential,
    /// Independent views, at once
    #[value(alias = "panel")]
    Parallel,
    /// Revision until a test holds
    Loop,
    /// Steps with dependencies, one of which calls a tool with no model
    Orchestrator,
    /// One agent for each item of a list
    Map,
}

impl Starter {
    /// The file, and a request that suits it.
    fn parts(self) -> (&'static str, &'static str) {
        match self {
            Self::Star => (include_str!("starters/star.yaml"), "I was charged twice"),
            Self::Linear => (
                include_str!("starters/linear.yaml"),
                "A lamp that charges by sunlight",
            ),
            Self::Hybrid => (
                include_str!("starters/hybrid.yaml"),
                "The app crashes when I log in",
            ),
            Self::Sequential => (include_str!("starters/sequential.yaml"), "Why bees matter"),
            Self::Parallel => (
                include_str!("starters/parallel.yaml"),
                "We will open a bakery online",
            ),
            Self::Loop => (
                include_str!("starters/loop.yaml"),
                "A lamp that charges by sunlight",
            ),
            Self::Orchestrator => (
                include_str!("starters/orchestrator.yaml"),
                "A lamp that charges by sunlight",
            ),
            Self::Map => (include_str!("starters/map.yaml"), "Mars, Venus, Jupiter"),
        }
    }
}

pub fn init(path: &Path, starter: Starter, global: &Global) -> Result<(), SetupError> {
    let (text, request) = starter.parts();
    let name = path.display();
    std::fs::File::create_new(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|error| {
            SetupError::new(
                format!("cannot create {name}: {error}"),
                "name a file that does not exist yet, in a folder that does",
            )
        })?;

    note(&format!(
        "Wrote {name}. Try: handoff run {name} \"{request}\""
    ));
    if global.json {
        out(&json!({"file": name.to_string()}).to_string());
    }
    Ok(())
}

pub fn import(path: &Path, global: &Global) -> Result<(), Refusal> {
    let imported = TopologyFile::read(path)?.import()?;
    show_diagnostics(imported.warnings());
    let problems = json!(imported.warnings());
    let text = imported.into_inner();
    if global.json {
        out(&json!({"file": text, "problems": problems}).to_string());
    } else {
        out(text.trim_end());
    }
    Ok(())
}

//! `handoff graph`.

use std::path::Path;

use handoff::config::TopologyFile;
use handoff::store::Filter;
use handoff::{SetupError, Severity};

use crate::Refusal;
use crate::arguments::{Format, Global};
use crate::terminal::{counted, note, out, show_diagnostics};

pub async fn graph(
    file: &Path,
    format: Format,
    traffic: bool,
    global: &Global,
) -> Result<(), Refusal> {
    let loaded = TopologyFile::read(file)?.topology()?;
    show_diagnostics(
        loaded
            .warnings()
            .iter()
            .filter(|warning| warning.problem().severity() == Severity::Warning),
    );
    let topology = loaded.into_inner();
    let drawing = match format {
        Format::Svg if traffic => {
            let costs = global
                .lasting_store()
                .await?
                .costs(&Filter::new().topology(topology.name()))
                .await?;
            note(&format!(
                "weighted by {} of {}",
                counted(costs.run_count(), "stored run"),
                topology.name()
            ));
            handoff::inspect::topology_svg(&topology, Some(&costs))
        }
        _ if traffic => {
            return Err(SetupError::new("only SVG can show traffic", "add `--format svg`").into());
        }
        Format::Svg => handoff::inspect::topology_svg(&topology, None),
        Format::Dot => topology.to_dot(),
        Format::Mermaid => topology.to_mermaid(),
    };
    out(&if global.json {
        serde_json::json!({"drawing": drawing}).to_string()
    } else {
        drawing.trim_end().into()
    });
    Ok(())
}

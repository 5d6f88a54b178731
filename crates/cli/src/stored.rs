//! `handoff show` and `cancel`: one stored run.

use std::path::Path;

use handoff::SetupError;
use handoff::inspect::{run_html, run_tree};
use serde_json::json;

use crate::arguments::Global;
use crate::terminal::{inert, money, note, out};
use crate::{Refusal, input};

pub async fn show(run: &str, html: Option<&Path>, global: &Global) -> Result<(), Refusal> {
    let run = global.lasting_store().await?.run(run, None).await?;
    if let Some(path) = html {
        input::write_privately(path, &run_html(&run))?;
        note(&format!("wrote {}", path.display()));
    }
    if global.json {
        out(&json!(run).to_string());
    } else if html.is_none() {
        out(&inert(&run_tree(&run)));
    }
    Ok(())
}

pub async fn cancel(run: &str, global: &Global) -> Result<(), Refusal> {
    let store = global.lasting_store().await?;
    let cancelled = store.cancel(run).await;
    store.close().await;

    let report = cancelled?;
    if report.stop().is_none() {
        let message = format!("run `{run}` has completed, so there is nothing to cancel");
        return Err(
            SetupError::new(message, format!("`handoff show {run}` gives its answer")).into(),
        );
    }
    if global.json {
        out(&json!(report).to_string());
    } else {
        out(&inert(&format!(
            "cancelled {run}, which has cost {}",
            money(report.usage())
        )));
    }
    Ok(())
}

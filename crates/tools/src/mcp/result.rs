//! From an MCP result to words, images and documents for the model, and files for the run.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use handoff_runtime::ToolOutput;
use serde_json::Value;

use crate::Extent;
use crate::media::{is_shown, part_of};
use crate::secrets::Secrets;

/// `stem` starts the names of files, and is unique to the call.
pub(super) fn output(result: &Value, stem: &str, secrets: &Secrets, extent: Extent) -> ToolOutput {
    let mut lines = Vec::<String>::new();
    let mut files = Vec::new();
    let mut parts = Vec::new();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    for item in result["content"].as_array().into_iter().flatten() {
        let inner = item.get("resource").unwrap_or(item);
        let bytes = inner["data"]
            .as_str()
            .or(inner["blob"].as_str())
            .and_then(|data| STANDARD.decode(data).ok());
        match (inner["text"].as_str(), bytes) {
            (Some(words), _) => lines.push(words.into()),
            (None, Some(bytes)) => {
                let kind = inner["mimeType"].as_str().unwrap_or("application/bin");
                let ending = kind
                    .rsplit('/')
                    .next()
                    .and_then(|rest| rest.split(['+', ';']).next())
                    .unwrap_or_default();
                let name = format!("{}-{}.{ending}", stem.replace('/', "-"), files.len() + 1);
                if is_shown(kind) {
                    parts.push(part_of(&name, kind, &bytes));
                } else {
                    lines.push(format!(
                        "[The result holds {kind}, which cannot be shown to you.]"
                    ));
                }
                files.push((name, bytes));
            }
            (None, None) => lines.push(format!(
                "[{}: {} {}]",
                text(&item["type"]),
                text(&item["name"]),
                text(&inner["uri"])
            )),
        }
    }
    // An action needs one value, where a server may give each item of a list as a text of its own.
    if extent == Extent::Whole
        && lines.len() > 1
        && let Some(whole) = result.get("structuredContent")
    {
        lines = vec![whole.to_string()];
    } else if lines.len() + parts.len() == files.len() {
        lines.extend(result.get("structuredContent").map(Value::to_string));
    }
    let output =
        ToolOutput::text(secrets.hide(&lines.join("\n"))).failed(result["isError"] == true);
    let output = parts.into_iter().fold(output, ToolOutput::with_part);
    files.into_iter().fold(output, |output, (name, bytes)| {
        output.with_artefact(&name, bytes)
    })
}

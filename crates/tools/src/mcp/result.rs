//! From an MCP result to words for the model and files for the run.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use handoff_runtime::ToolOutput;
use serde_json::Value;

use crate::secrets::Secrets;

/// `stem` starts the names of files, and is unique to the call.
pub(super) fn output(result: &Value, stem: &str, secrets: &Secrets) -> ToolOutput {
    let (mut lines, mut files) = (Vec::<String>::new(), Vec::new());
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
                lines.push(format!(
                    "[The result holds {kind}, which cannot be shown to you.]"
                ));
                files.push((
                    format!("{}-{}.{ending}", stem.replace('/', "-"), files.len() + 1),
                    bytes,
                ));
            }
            (None, None) => lines.push(format!(
                "[{}: {} {}]",
                text(&item["type"]),
                text(&item["name"]),
                text(&inner["uri"])
            )),
        }
    }
    if lines.len() == files.len() {
        lines.extend(result.get("structuredContent").map(Value::to_string));
    }
    let output =
        ToolOutput::text(secrets.hide(&lines.join("\n"))).failed(result["isError"] == true);
    files.into_iter().fold(output, |output, (name, bytes)| {
        output.with_artefact(&name, bytes)
    })
}

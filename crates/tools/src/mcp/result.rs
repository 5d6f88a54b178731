//! From an MCP result to words, images and documents for the model, and files for the run.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use handoff_runtime::{Part, ToolOutput};
use serde_json::Value;

use crate::Extent;
use crate::media::{is_shown, part_of};
use crate::secrets::Secrets;

/// What the items of a result have given so far.
#[derive(Default)]
struct Gathered<'a> {
    lines: Vec<String>,
    /// The lines that were given as text.
    texts: Vec<&'a str>,
    parts: Vec<Part>,
    files: Vec<(String, Vec<u8>)>,
    /// The files as they were given, in base64.
    encoded: Vec<&'a str>,
}

/// `stem` starts the names of files, and is unique to the call.
pub(super) fn output(result: &Value, stem: &str, secrets: &Secrets, extent: Extent) -> ToolOutput {
    let mut gathered = Gathered::default();
    for item in result["content"].as_array().into_iter().flatten() {
        gathered.add(item, stem);
    }
    if let Some(data) = result
        .get("structuredContent")
        .filter(|data| !data.is_null())
    {
        gathered.add_data(data, extent);
    }

    let text = secrets.hide(&gathered.lines.join("\n"));
    let mut output = ToolOutput::text(text).failed(result["isError"] == true);
    for part in gathered.parts {
        output = output.with_part(part);
    }
    for (name, bytes) in gathered.files {
        output = output.with_artefact(&name, bytes);
    }
    output
}

impl<'a> Gathered<'a> {
    fn add(&mut self, item: &'a Value, stem: &str) {
        let inner = item.get("resource").unwrap_or(item);
        let field = |name: &str| inner[name].as_str();
        if item["type"] == "linked" {
            self.lines
                .push(format!("[{} holds:]", field("uri").unwrap_or_default()));
        }

        if let Some(text) = field("text") {
            self.texts.push(text);
            self.lines.push(text.into());
        } else if let Some(encoded) = field("data").or(field("blob"))
            && let Ok(bytes) = STANDARD.decode(encoded)
        {
            self.encoded
                .extend(Some(encoded).filter(|encoded| !encoded.is_empty()));
            self.add_file(bytes, field("mimeType").unwrap_or("application/bin"), stem);
        } else {
            let known = ["name", "uri", "mimeType", "description"]
                .into_iter()
                .filter_map(field);
            let kind = item["type"].as_str().unwrap_or_default();
            self.lines
                .push(format!("[{kind}: {}]", Vec::from_iter(known).join(" ")));
        }
    }

    fn add_file(&mut self, bytes: Vec<u8>, kind: &str, stem: &str) {
        let subtype = kind.rsplit('/').next().unwrap_or_default();
        let ending = subtype.split(['+', ';']).next().unwrap_or_default();
        let name = format!(
            "{}-{}.{ending}",
            stem.replace('/', "-"),
            self.files.len() + 1
        );

        if is_shown(kind) {
            self.parts.push(part_of(&name, kind, &bytes));
        } else if kind.starts_with("text/") || ending == "json" {
            self.lines
                .push(String::from_utf8_lossy(&bytes).into_owned());
        } else {
            self.lines.push(format!(
                "[The result holds {kind}, which cannot be shown to you.]"
            ));
        }
        self.files.push((name, bytes));
    }

    /// Adds `structuredContent`, unless the texts say the same.
    fn add_data(&mut self, data: &Value, extent: Extent) {
        let is_said = self.says(data);
        let mut data = data.clone();
        self.take_files_out(&mut data);

        match extent {
            // An action needs one value, where a server may give each item of a list as a text of its own.
            Extent::Whole if !is_said || self.lines.len() > 1 => {
                self.lines = vec![data.to_string()]
            }
            Extent::Page if !is_said => self.lines.push(data.to_string()),
            Extent::Whole | Extent::Page => {}
        }
    }

    /// The SDKs put a value that is no object under a key, and give it as text too.
    fn says(&self, data: &Value) -> bool {
        let is = |text: &str, value: &Value| {
            value == text || text.parse::<Value>().is_ok_and(|parsed| parsed == *value)
        };
        let is_in_a_text = |value: &Value| self.texts.iter().any(|text| is(text, value));
        let wrapped = data
            .as_object()
            .filter(|keys| keys.len() == 1)
            .and_then(|keys| keys.values().next());
        match wrapped {
            _ if is_in_a_text(data) => true,
            Some(Value::Array(items)) if !items.is_empty() && items.len() == self.texts.len() => {
                self.texts
                    .iter()
                    .zip(items)
                    .all(|(text, item)| is(text, item))
            }
            Some(value) => is_in_a_text(value),
            None => false,
        }
    }

    /// Some servers repeat a file in the data, where its base64 would only cost tokens.
    fn take_files_out(&self, data: &mut Value) {
        match data {
            Value::String(text) if self.encoded.iter().any(|encoded| text.ends_with(encoded)) => {
                *text = "[a file of this result]".into();
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.take_files_out(item)),
            Value::Object(keys) => keys
                .values_mut()
                .for_each(|value| self.take_files_out(value)),
            _ => {}
        }
    }
}

//! Between the parts of A2A and ours.

use std::collections::HashSet;

use a2a::PartContent;
use handoff_runtime::{BoxError, Part, ToolOutput};

use crate::secrets::Secrets;

pub(super) fn sent(part: Part) -> a2a::Part {
    match part {
        Part::Image(file) | Part::Document(file) => a2a::Part::raw(file.bytes())
            .with_media_type(file.media_type())
            .with_filename(file.name()),
        other => a2a::Part::text(other.as_text().unwrap_or_default()),
    }
}

pub(super) fn size_of(part: &a2a::Part) -> usize {
    match &part.content {
        PartContent::Text(text) | PartContent::Url(text) => text.len(),
        PartContent::Data(data) => data.to_string().len(),
        PartContent::Raw(bytes) => bytes.len(),
    }
}

/// Adds a chunk to the last of the parts if it continues that, and else as a part of its own.
pub(super) fn append(parts: &mut Vec<a2a::Part>, chunk: a2a::Part) {
    let Some(last) = parts.last_mut() else {
        return parts.push(chunk);
    };
    let is_same_file = chunk.filename.is_none() || chunk.filename == last.filename;
    match (&mut last.content, &chunk.content) {
        (PartContent::Text(text), PartContent::Text(more)) => *text += more,
        (PartContent::Raw(bytes), PartContent::Raw(more)) if is_same_file => bytes.extend(more),
        _ => parts.push(chunk),
    }
}

/// All but the files, each on a line of its own unless white space parts them already.
pub(super) fn words_of(parts: &[a2a::Part]) -> String {
    let mut words = String::new();
    for part in parts {
        let more = match &part.content {
            PartContent::Text(text) | PartContent::Url(text) => text.clone(),
            PartContent::Data(data) => data.to_string(),
            PartContent::Raw(_) => continue,
        };
        let is_apart =
            words.ends_with(char::is_whitespace) || more.starts_with(char::is_whitespace);
        if !is_apart && !words.is_empty() && !more.is_empty() {
            words.push('\n');
        }
        words += &more;
    }
    words
}

/// The answer that these artifacts give, with each file under a name of its own.
pub(super) fn output(
    artifacts: &[Vec<a2a::Part>],
    secrets: &Secrets,
) -> Result<ToolOutput, BoxError> {
    let texts = artifacts.iter().map(|parts| words_of(parts));
    let text = Vec::from_iter(texts.filter(|text| !text.trim().is_empty())).join("\n\n");
    let mut output = ToolOutput::text(secrets.hide(&text));

    let mut names = HashSet::new();
    for (at, part) in artifacts.iter().flatten().enumerate() {
        if let PartContent::Raw(bytes) = &part.content {
            let mut name = part.filename.clone().unwrap_or_else(|| name_for(part, at));
            while !names.insert(name.clone()) {
                name = format!("{at}-{name}");
            }
            output = output.with_artefact(&name, bytes);
        }
    }
    if text.is_empty() && names.is_empty() {
        return Err("its answer is empty".into());
    }
    Ok(output)
}

fn name_for(file: &a2a::Part, at: usize) -> String {
    let media_type = file.media_type.as_deref().unwrap_or_default();
    let endings = mime_guess::get_mime_extensions_str(media_type).unwrap_or_default();
    let is_usual = |ending: &&&str| media_type.ends_with(**ending) || **ending == "txt";
    match endings.iter().find(is_usual) {
        Some(ending) => format!("file-{at}.{ending}"),
        None => format!("file-{at}"),
    }
}

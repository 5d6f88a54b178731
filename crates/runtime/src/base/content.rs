//! What a request is made of: text, images and documents.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

/// One piece of a user's message.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// Plain text.
    Text(Arc<str>),
    /// A picture.
    Image(Media),
    /// A document, such as a PDF.
    Document(Media),
}

impl Part {
    /// Plain text.
    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Text(text.as_ref().into())
    }

    /// A picture of a media type such as `image/png`.
    pub fn image(media_type: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self::Image(Media::new("image", media_type, bytes.as_ref()))
    }

    /// A named document of a media type such as `application/pdf`.
    pub fn document(name: &str, media_type: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self::Document(Media::new(name, media_type, bytes.as_ref()))
    }

    /// The text, if this is text.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

/// The bytes of an image, a document or an artefact. Cloning shares them.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Media(Arc<File>);

#[derive(PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename = "Media", expecting = "struct Media")]
struct File {
    name: Box<str>,
    media_type: Box<str>,
    // Encoded once, since every provider and the stored form want it so.
    base64: Box<str>,
}

impl Media {
    fn new(name: &str, media_type: &str, bytes: &[u8]) -> Self {
        Self(Arc::new(File {
            name: name.into(),
            media_type: media_type.into(),
            base64: STANDARD.encode(bytes).into(),
        }))
    }

    /// A file under a safe name, with the type that its name suggests.
    pub(crate) fn file(name: &str, bytes: &[u8]) -> Self {
        let media_type = mime_guess::from_path(name)
            .first_raw()
            .unwrap_or("application/octet-stream");
        Self::new(&file_name(name), media_type, bytes)
    }

    /// The bytes.
    pub fn bytes(&self) -> Vec<u8> {
        STANDARD.decode(&*self.0.base64).unwrap_or_default()
    }

    /// How many bytes there are.
    pub fn size(&self) -> usize {
        self.0.base64.trim_end_matches('=').len() * 3 / 4
    }

    /// The file name that the model is told. An artefact's is a relative path that stays inside its folder.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The media type.
    pub fn media_type(&self) -> &str {
        &self.0.media_type
    }

    /// The bytes in standard base64.
    pub fn base64(&self) -> &str {
        &self.0.base64
    }
}

impl fmt::Debug for Media {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Media({:?}, {:?}, {} bytes encoded)",
            self.0.name,
            self.0.media_type,
            self.0.base64.len()
        )
    }
}

/// `name` as a relative path that cannot leave a folder, on any system.
pub(crate) fn file_name(name: &str) -> String {
    let steps = name
        .split(['/', '\\'])
        .filter(|step| !step.trim_matches(['.', ' ']).is_empty());
    let path = steps
        .collect::<Vec<_>>()
        .join("/")
        .replace(|c: char| c.is_control() || c == ':', "_");
    if path.is_empty() { "file".into() } else { path }
}

/// The text parts, a blank line apart.
pub(crate) fn joined(parts: &[Part]) -> Arc<str> {
    match parts {
        [Part::Text(only)] => only.clone(),
        _ => parts
            .iter()
            .filter_map(Part::as_text)
            .collect::<Vec<_>>()
            .join("\n\n")
            .into(),
    }
}

/// `text` cut to at most `bytes`, on a character boundary, with a mark that says how much is missing.
pub fn cut(text: &str, bytes: usize) -> std::borrow::Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let mark = format!("…[cut from {} bytes]", text.len());
    let mark = if mark.len() <= bytes { &mark } else { "" };
    format!(
        "{}{mark}",
        &text[..text.floor_char_boundary(bytes - mark.len())]
    )
    .into()
}

/// `text` as one word of a command that a person is told to type.
pub fn shell_word(text: &str) -> std::borrow::Cow<'_, str> {
    shlex::try_quote(text).unwrap_or(text.into())
}

/// The bytes that `text` takes inside a JSON string. A token is at least one of them.
pub(crate) fn weight(text: &str) -> u64 {
    let escapes = text.bytes().map(|byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 1,
        0..0x20 => 5,
        _ => 0,
    });
    text.len() as u64 + escapes.sum::<u64>()
}

/// What a wire format may put around one message, part, call or result.
pub(crate) const ENVELOPE_BYTES: u64 = 96;

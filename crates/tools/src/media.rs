//! The files that a model is shown as they are.

use handoff_runtime::Part;

const PDF: &str = "application/pdf";

/// Whether it is a type that the providers which read images and documents all take.
pub(crate) fn is_shown(media_type: &str) -> bool {
    matches!(media_type, "image/png" | "image/jpeg" | "image/webp" | PDF)
}

pub(crate) fn part_of(name: &str, media_type: &str, bytes: &[u8]) -> Part {
    if media_type == PDF {
        Part::document(name, media_type, bytes)
    } else {
        Part::image(media_type, bytes)
    }
}

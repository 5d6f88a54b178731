//! The most tokens that a document can cost.

use handoff_runtime::Media;

/// Allowed for the text and the picture of one page, where the catalogue does not say.
pub(crate) const PAGE_TOKENS: u64 = 8000;

/// A file whose pages cannot be counted is taken to have one for this many bytes, which is less than a blank one takes.
const PAGE_BYTES: usize = 100;

/// Text is held at a token a byte, and anything else by its pages.
pub(crate) fn most_tokens(document: &Media, page_tokens: u64) -> u64 {
    if document.media_type().starts_with("text/") {
        return document.size() as u64;
    }
    let pages = pdf_pages(document).unwrap_or(document.size().div_ceil(PAGE_BYTES) as u64);
    pages.saturating_mul(page_tokens)
}

fn pdf_pages(document: &Media) -> Option<u64> {
    let bytes = document.bytes();
    // The file comes from outside, and a panic in its parser must not end the run.
    let metadata = std::panic::catch_unwind(|| lopdf::Document::load_metadata_mem(&bytes))
        .ok()?
        .ok()?;
    // An encrypted file reports none.
    Some(metadata.page_count.into()).filter(|&pages| pages > 0)
}

//! The most tokens that a document can cost.

use handoff_runtime::Media;
use lopdf::{Dictionary, Document, Object};

/// Allowed for the text and the picture of one page, where the catalogue does not say.
pub(crate) const PAGE_TOKENS: u64 = 8000;

/// A file whose pages cannot be counted is taken to have one for this many bytes, which is less than a blank one takes.
const PAGE_BYTES: usize = 100;

/// A page tree with more nodes than this has a cycle, or more pages than any window holds.
const MAX_NODES: u64 = 100_000;

/// Text is held at a token a byte, and anything else by its pages.
pub(crate) fn most_tokens(document: &Media, page_tokens: u64) -> u64 {
    if document.media_type().starts_with("text/") {
        return document.size() as u64;
    }
    let pages = pdf_pages(document).unwrap_or(document.size().div_ceil(PAGE_BYTES) as u64);
    pages.saturating_mul(page_tokens)
}

/// The count that the file states or the pages that it has, whichever is more, since readers go by either.
fn pdf_pages(document: &Media) -> Option<u64> {
    let bytes = document.bytes();
    // The file comes from outside, and a panic in its parser must not end the run.
    let pdf = std::panic::catch_unwind(|| Document::load_mem(&bytes))
        .ok()?
        .ok()?;
    let tree = pdf.catalog().ok()?.get_deref(b"Pages", &pdf).ok()?;
    let tree = tree.as_dict().ok()?;

    let stated = tree.get_deref(b"Count", &pdf).and_then(Object::as_i64);
    let stated = u64::try_from(stated.unwrap_or(0)).unwrap_or(0);
    Some(stated.max(leaves(&pdf, tree)?)).filter(|&pages| pages > 0)
}

/// A page counts as often as the tree names it. Nothing if a node cannot be read, since it could hold any number.
fn leaves(pdf: &Document, tree: &Dictionary) -> Option<u64> {
    let mut pending = vec![tree];
    let mut nodes = 0;
    let mut leaves = 0;
    while let Some(node) = pending.pop() {
        if !node.has(b"Kids") {
            leaves += 1;
            continue;
        }
        for kid in node.get_deref(b"Kids", pdf).ok()?.as_array().ok()? {
            nodes += 1;
            if nodes > MAX_NODES {
                return Some(MAX_NODES);
            }
            let (_, kid) = pdf.dereference(kid).ok()?;
            pending.push(kid.as_dict().ok()?);
        }
    }
    Some(leaves)
}

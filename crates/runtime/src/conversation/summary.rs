//! What a model is asked when it summarises a conversation.

use super::transcript::Entry;
use super::view::View;

pub(crate) const SUMMARISE: &str = "Summarise this conversation for a colleague who takes it over and sees nothing else. Keep the \
    facts, figures, identifiers, decisions and open questions. Do not answer the user, and add nothing.";
const NOW: &str = "Write the summary now.";
pub(crate) const SUMMARY_BYTES: u64 = (SUMMARISE.len() + NOW.len()) as u64;

pub(crate) fn view_of(entries: &[Entry]) -> View {
    let as_text = |entry: &Entry| {
        if entry.is_user() {
            Entry::user(entry.text())
        } else {
            entry.clone()
        }
    };
    let entries: Vec<Entry> = entries
        .iter()
        .map(as_text)
        .chain([Entry::note(NOW)])
        .collect();
    // No agent has the empty name, so every turn is quoted.
    View::of(&"".into(), &entries)
}

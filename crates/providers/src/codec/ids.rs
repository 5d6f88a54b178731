//! Call ids that a provider accepts, whichever provider or server made the call.

use std::collections::HashSet;

/// Maps the ids of one request, in order. An id depends only on those before it, so a retry or a longer history keeps it.
pub(super) struct Ids {
    is_legal: fn(&str) -> bool,
    used: HashSet<String>,
}

impl Ids {
    /// Ids that every provider but Mistral accepts.
    pub(super) fn common() -> Self {
        let is_legal = |id: &str| {
            (1..=40).contains(&id.len())
                && id
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
        };
        Self {
            is_legal,
            used: HashSet::new(),
        }
    }

    /// Exactly nine letters and digits.
    pub(super) fn mistral() -> Self {
        Self {
            is_legal: |id| id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
            used: HashSet::new(),
        }
    }

    pub(super) fn next(&mut self, id: &str) -> String {
        let made_up = (self.used.len()..).map(|number| format!("c{number:08}"));
        let mut candidates = (self.is_legal)(id)
            .then(|| id.to_owned())
            .into_iter()
            .chain(made_up);
        candidates
            .find(|candidate| self.used.insert(candidate.clone()))
            .unwrap_or_default()
    }
}

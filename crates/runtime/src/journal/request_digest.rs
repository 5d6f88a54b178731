//! The digest of a model call, by which a recorded reply is known to answer the same question.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::content_store::id_of;
use super::{Journal, RequestDigest};
use crate::base::content::cut;
use crate::base::stop::Stop;
use crate::conversation::summary::SUMMARISE;
use crate::conversation::transcript::Entry;
use crate::model::ToolSpec;

/// Each tool's name, with its target if it is a transfer, and a digest of what the model is told of it.
pub(super) type Tools = BTreeMap<String, (Option<String>, String)>;

fn listed(tools: &[ToolSpec]) -> Tools {
    tools
        .iter()
        .map(|tool| {
            (
                tool.name().into(),
                (tool.target().map(Into::into), tool.digest().into()),
            )
        })
        .collect()
}

/// What a model is asked, as far as a resume compares it.
#[derive(Clone, Copy)]
pub(crate) struct Asked<'a> {
    pub instructions: &'a str,
    pub tools: &'a [ToolSpec],
    pub shown: &'a [Entry],
    /// Its size, which is not compared.
    pub bytes: u64,
}

impl RequestDigest {
    pub(crate) fn asks_for_summary(&self) -> bool {
        static OF_SUMMARY: LazyLock<String> = LazyLock::new(|| id_of(&SUMMARISE));
        self.instructions == *OF_SUMMARY
    }
}

impl Journal {
    pub(crate) fn digest(&self, asked: Asked<'_>) -> RequestDigest {
        let contents = &mut self.state.lock().contents;
        RequestDigest {
            instructions: contents.keep(&asked.instructions),
            tools: contents.keep(&listed(asked.tools)),
            shown: contents.keep_list(asked.shown),
        }
    }

    /// The instructions, the names of the tools and the entries of a digest that an earlier drive made.
    pub(crate) fn asked_in(
        &self,
        digest: &RequestDigest,
    ) -> Result<(String, Vec<String>, Vec<Entry>), Stop> {
        let contents = &self.state.lock().contents;
        let tools: Tools = contents.get(&digest.tools)?;
        Ok((
            contents.get(&digest.instructions)?,
            tools.into_keys().collect(),
            contents.list(&digest.shown)?,
        ))
    }

    /// Fails, naming the difference, unless the call of row `key` asked the same, or is past.
    pub(crate) fn compare(
        &self,
        key: &str,
        agent: &str,
        then: &RequestDigest,
        asked: Asked<'_>,
    ) -> Result<(), Stop> {
        if self.is_past(key) {
            return Ok(());
        }
        let now = self.digest(asked);
        let difference = if now.tools != then.tools {
            let tools_then = self.state.lock().contents.get(&then.tools)?;
            tool_difference(agent, &tools_then, &listed(asked.tools))
        } else if now.instructions != then.instructions {
            format!("the instructions of `{agent}` have changed")
        } else if now.shown != then.shown {
            shown_difference(agent, &self.list(&then.shown)?, asked.shown)
        } else {
            return Ok(());
        };
        Err(self.diverge(key, &difference))
    }
}

fn tool_difference(agent: &str, then: &Tools, now: &Tools) -> String {
    let words = |(name, (target, _)): (&String, &(Option<String>, String))| match target {
        Some(target) => format!("the handoff to `{target}`"),
        None => format!("the tool `{name}`"),
    };
    match then
        .iter()
        .find(|(name, tool)| now.get(*name) != Some(tool))
    {
        Some(old) if now.contains_key(old.0) => {
            format!(
                "the description or the arguments of {} have changed for `{agent}`",
                words(old)
            )
        }
        Some(old) => format!("`{agent}` is no longer offered {}", words(old)),
        None => {
            let new = now.iter().find(|(name, _)| !then.contains_key(*name));
            format!(
                "`{agent}` is now offered {}",
                new.map(words).unwrap_or_default()
            )
        }
    }
}

fn shown_difference(agent: &str, then: &[Entry], now: &[Entry]) -> String {
    let at = then
        .iter()
        .zip(now)
        .take_while(|(old, new)| old == new)
        .count();
    let words = |entries: &[Entry]| {
        entries.get(at).map_or("nothing".into(), |entry| {
            format!("`{}`", cut(&entry.in_words(), 120))
        })
    };
    format!(
        "`{agent}` is now shown {} as entry {}, where it was shown {}",
        words(now),
        at + 1,
        words(then)
    )
}

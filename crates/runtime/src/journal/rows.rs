//! The rows that earlier drives wrote, and what can be read from them alone.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::code::{BeforeModel, HOOKS};
use super::{CallRow, Record, Row};
use crate::base::key::{Key, in_order};
use crate::model::{Finish, Reply};

#[derive(Default)]
pub(crate) struct Rows(BTreeMap<String, Row>);

impl FromIterator<(String, Row)> for Rows {
    fn from_iter<I: IntoIterator<Item = (String, Row)>>(rows: I) -> Self {
        Self(rows.into_iter().collect())
    }
}

impl Rows {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Row> {
        self.0.get(key)
    }

    pub(crate) fn record(&self, key: &str) -> Option<&Record> {
        self.get(key).map(|row| &row.event)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &Row)> {
        self.0.iter()
    }

    /// Those of this key's branch, and of the branches under it.
    pub(crate) fn in_branch(&self, key: &Key) -> impl Iterator<Item = (&String, &Row)> + use<'_> {
        let branch = key.branch.clone();
        let rest = self.0.range(branch.to_string()..);
        rest.take_while(move |(row, _)| row.starts_with(&*branch))
    }

    /// The same, as a run with no concurrency would have written them.
    pub(crate) fn in_order(&self, key: &Key) -> Vec<(&String, &Row)> {
        let mut rows: Vec<_> = self.in_branch(key).collect();
        rows.sort_by_cached_key(|(row, _)| in_order(row));
        rows
    }

    /// The numbers of the attempts at a model call, in order. One that the rate limiter turned away has no row.
    pub(crate) fn attempts(&self, key: &Key) -> Vec<u32> {
        let prefix = format!("{key}#");
        let rows = self.0.range(prefix.clone()..);
        let suffixes = rows.map_while(|(row, _)| row.strip_prefix(&prefix));
        let mut numbers: Vec<u32> = suffixes.filter_map(|number| number.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    fn calls(&self, key: &Key) -> impl Iterator<Item = &CallRow> {
        let numbers = self.attempts(key).into_iter();
        numbers.filter_map(|number| match self.record(&key.attempt(number))? {
            Record::Call(call) => Some(&**call),
            _ => None,
        })
    }

    /// The attempt at a model call that first drew a reply.
    pub(crate) fn answered(&self, key: &Key) -> Option<&CallRow> {
        self.calls(key).find(|call| call.answer().is_some())
    }

    /// What the hooks of this key came to, if they have run.
    pub(crate) fn outcome(&self, hooks: &Key) -> Option<&Value> {
        match self.record(&hooks.to_string())? {
            Record::Decided { outcome, .. } => Some(outcome),
            _ => None,
        }
    }

    /// The complete reply to the call at this step, from its model or from a hook, as it stood before this generation.
    pub(crate) fn reply(&self, key: &Key, generation: u32) -> Option<Reply> {
        let changed = || {
            let hooks = key.after(HOOKS);
            self.get(&hooks.to_string())
                .filter(|row| row.generation < generation)?;
            Reply::deserialize(self.outcome(&hooks)?).ok()
        };
        let of_model = || {
            let mut replies = self.calls(key).filter_map(CallRow::answer);
            replies
                .find(|reply| reply.finish == Finish::Complete)
                .cloned()
        };
        let of_hook = || {
            let before = BeforeModel::deserialize(self.outcome(&key.before(HOOKS))?).ok()?;
            Some(before.answered?.answer)
        };
        changed().or_else(of_model).or_else(of_hook)
    }

    /// Whether any is in the branch of these keys.
    pub(crate) fn has_entered(&self, keys: &Key) -> bool {
        self.in_branch(keys).next().is_some()
    }

    /// Whether any is at a later step of this key's branch.
    pub(crate) fn has_gone_past(&self, key: &Key) -> bool {
        self.in_branch(key).any(|(row, _)| key.is_passed_by(row))
    }
}

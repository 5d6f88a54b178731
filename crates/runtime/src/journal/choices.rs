//! An agent's visits in a stored run, read back for what they could teach a router.

use serde::Deserialize;

use super::backend::{RunData, StoreError};
use super::code::{AFTER_MODEL, BEFORE_EMBEDDER, Guessed, LEARNED, ROUTER};
use super::content_store::ContentStore;
use super::format::run::{StoredHistory, StoredRequest};
use super::request_digest::Tools;
use super::{CallRow, Record, Row};
use crate::base::key::{branch_of, in_order};
use crate::conversation::transcript::Entry;
use crate::model::{Finish, Reply};

/// One visit.
#[derive(Default)]
pub(crate) struct Choosing {
    /// What its model was first shown, or else the request that a router went by. It is empty if neither is known.
    pub shown: Vec<Entry>,
    pub guessed: Option<Guessed>,
    /// Nothing unless its model was asked in the ordinary way, under the run's latest topology.
    pub asked: Option<AskedToChoose>,
}

pub(crate) struct AskedToChoose {
    pub instructions: String,
    /// The name of each tool on offer, with its target if it is a transfer.
    pub tools: Vec<(String, Option<String>)>,
    /// Its complete replies, in order, as hooks left them.
    pub replies: Vec<Reply>,
}

impl AskedToChoose {
    pub(crate) fn offers(&self, target: &str) -> bool {
        self.tools
            .iter()
            .any(|(_, to)| to.as_deref() == Some(target))
    }
}

/// What a run has to say of one agent.
pub(crate) struct Choices {
    pub visits: Vec<Choosing>,
    /// It is a fork, or a case of an evaluation, and so no request of a user.
    pub is_experiment: bool,
}

impl Choices {
    pub(crate) fn of(data: RunData, agent: &str) -> Result<Self, StoreError> {
        let contents = ContentStore::new(None, data.content);
        let request: StoredRequest = contents.unpack(&data.request)?;
        let mut rows: Vec<(String, Row)> = contents.unpack_each(data.rows)?;
        rows.retain(|(_, row)| *row.agent == *agent);
        rows.sort_by_cached_key(|(key, _)| in_order(key));

        let is_visit = |row: &Row| matches!(row.event, Record::Visit { .. });
        let mut visits = Vec::new();
        for rows in rows.chunk_by(|_, (_, row)| !is_visit(row)) {
            let (key, first) = &rows[0];
            if !is_visit(first) {
                continue;
            }
            let mut visit = Choosing::of(rows, request.generation, &contents)?;
            let is_scored = |(_, row): &(String, Row)| match &row.event {
                Record::Decided { setting, .. } => setting == ROUTER,
                _ => false,
            };
            let went_by_request = rows.iter().any(is_scored)
                && branch_of(key).is_empty()
                && !StoredHistory::has_turns(&data.history)?;
            if visit.shown.is_empty() && went_by_request {
                visit.shown = contents.list(&request.input)?;
            }
            visits.push(visit);
        }
        Ok(Self {
            visits,
            is_experiment: request.is_trial || data.summary.forked_from().is_some(),
        })
    }
}

impl Choosing {
    /// `rows` begin with that of the visit.
    fn of(
        rows: &[(String, Row)],
        generation: u32,
        contents: &ContentStore,
    ) -> Result<Self, StoreError> {
        let (key_of_visit, visit) = &rows[0];
        let is_own = |key: &str| branch_of(key) == branch_of(key_of_visit);
        let mut choosing = Self::default();
        let mut calls: Vec<&CallRow> = Vec::new();
        let mut replies: Vec<Reply> = Vec::new();

        for (key, row) in rows {
            match &row.event {
                Record::Call(call) if is_own(key) && !call.digest.asks_for_summary() => {
                    calls.push(call);
                    let reply = call
                        .answer()
                        .filter(|reply| reply.finish == Finish::Complete);
                    replies.extend(reply.cloned());
                }
                Record::Decided {
                    setting, outcome, ..
                } if setting == AFTER_MODEL => {
                    if let (Some(last), Ok(changed)) =
                        (replies.last_mut(), Reply::deserialize(outcome))
                    {
                        *last = changed;
                    }
                }
                Record::Decided {
                    setting, outcome, ..
                } if setting == LEARNED => {
                    choosing.guessed = Guessed::deserialize(outcome).ok();
                }
                Record::Decided {
                    setting, outcome, ..
                } if setting == BEFORE_EMBEDDER => {
                    choosing.shown = Vec::from_iter(outcome.as_str().map(Entry::user));
                }
                _ => {}
            }
        }
        if let Some(guessed) = &choosing.guessed {
            choosing.shown = Vec::from_iter(guessed.request.as_deref().map(Entry::user));
        }

        let Some(first) = calls.first() else {
            return Ok(choosing);
        };
        choosing.shown = contents.list(&first.digest.shown)?;
        if first.layout.is_ordinary() && visit.generation == generation {
            let tools: Tools = contents.get(&first.digest.tools)?;
            choosing.asked = Some(AskedToChoose {
                instructions: contents.get(&first.digest.instructions)?,
                tools: Vec::from_iter(tools.into_iter().map(|(name, (to, _))| (name, to))),
                replies,
            });
        }
        Ok(choosing)
    }
}

//! Finding a paused run by its conversation, which is all that some clients send: with an answer, or just again.
//!
//! A run keeps the digest of the conversation that began it, and its id ends in 32 bits of that, by which it is found.

use handoff_runtime::internal::server::with_message_id;
use handoff_runtime::internal::shared::digest;
use handoff_runtime::{Decision, Part, Pending, Request};
use handoff_store::{StoredRun, timeline_of};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::conversation::{Conversation, Item, text_of};
use crate::failure::Failure;
use crate::pause::{Ask, answer_to};
use crate::team::{Caller, Team};
use crate::turns::Reply;

/// A run is looked for among those that began at the user's latest messages.
const MAX_BEGINNINGS: usize = 64;

/// The digest of a conversation up to some point.
pub(super) struct Beginning {
    digest: String,
    /// How many items it has.
    length: usize,
}

impl Beginning {
    /// One for each time that the team was to speak, oldest first. `asker` is whatever else tells conversations apart.
    pub(super) fn all_of(conversation: &Conversation, asker: &str) -> Vec<Self> {
        let items = &conversation.items;
        let mut so_far = digest(&[asker]);
        let mut beginnings = Vec::new();
        for (at, item) in items.iter().enumerate() {
            so_far = digest(&[vec![&*so_far], contents(item)].concat());
            if !item.is_teams() && items.get(at + 1).is_none_or(Item::is_teams) {
                beginnings.push(Self {
                    digest: so_far.clone(),
                    length: at + 1,
                });
            }
        }
        beginnings
    }

    fn ending(&self) -> u32 {
        let hash = Sha256::digest(&self.digest);
        u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])
    }

    /// The request as one that can be found by this, and its id.
    pub(super) fn mark(&self, request: Request) -> (Request, String) {
        // The last 32 bits of such a UUID are random, and its counter lies before them.
        let unique = Uuid::now_v7().as_u128() >> 32 << 32;
        let id = Uuid::from_u128(unique | u128::from(self.ending())).to_string();
        (with_message_id(request.run_id(&id), &self.digest), id)
    }
}

fn contents(item: &Item) -> Vec<&str> {
    fn content(part: &Part) -> &str {
        match part {
            Part::Image(file) | Part::Document(file) => file.base64(),
            _ => part.as_text().unwrap_or_default(),
        }
    }
    match item {
        Item::Instructions(parts) | Item::User(parts) | Item::Result { parts, .. } => {
            parts.iter().map(content).collect()
        }
        Item::Assistant(text) => vec![text],
        Item::Call(call) => vec![&call.id],
    }
}

/// The questions and calls of a run that have had their reply, oldest first.
pub(super) fn answers_in(run: &StoredRun) -> impl Iterator<Item = (&Pending, &Decision)> {
    run.decisions()
        .filter(|(item, _)| item.kind().wants_answer())
}

/// The paused run whose question the conversation ends by answering, and that answer.
pub(super) async fn questioner(
    team: &Team,
    caller: &Caller,
    conversation: &Conversation,
    beginnings: &[Beginning],
) -> Result<Option<(StoredRun, Reply)>, Failure> {
    let before = conversation.earlier();
    let (Some(Item::Assistant(said)), Some(words)) = (before.last(), conversation.latest_words())
    else {
        return Ok(None);
    };
    let earlier = beginnings
        .iter()
        .filter(|beginning| beginning.length < before.len());
    let earlier = Vec::from_iter(earlier.rev().take(MAX_BEGINNINGS));
    if earlier.is_empty() {
        return Ok(None);
    }

    let endings = Vec::from_iter(earlier.iter().map(|beginning| beginning.ending()));
    for id in
        handoff_store::paused_ending_in(&team.server.store, team.runs_of(caller), &endings).await?
    {
        let Some(run) = team.find(caller, &id).await? else {
            continue;
        };
        let Ask::Question(item) = team.server.next_ask(run.pending()) else {
            continue;
        };
        let digest = timeline_of(&run).message_id.as_ref();
        let is_this_one = earlier.iter().any(|beginning| {
            digest == Some(&beginning.digest) && has_had(&run, &before[beginning.length..])
        });
        let question = item.question().unwrap_or_default();
        if is_this_one && said.trim_end().ends_with(question.trim_end()) {
            let reply = answer_to(item, &caller.name, &words);
            return Ok(Some((run, reply)));
        }
    }
    Ok(None)
}

/// The run that this very request began, if it has paused for an approval.
///
/// Some clients send a request again on a 409, and each try would leave one more thing to approve.
pub(super) async fn awaiting_approval(
    team: &Team,
    caller: &Caller,
    whole: &Beginning,
) -> Result<Option<StoredRun>, Failure> {
    if !team.has_approvals {
        return Ok(None);
    }
    for id in
        handoff_store::paused_ending_in(&team.server.store, team.runs_of(caller), &[whole.ending()])
            .await?
    {
        let is_this_one = |run: &StoredRun| {
            let mut asked = timeline_of(run).approvals.iter();
            timeline_of(run).message_id.as_ref() == Some(&whole.digest)
                && asked.all(|asked| !asked.item.kind().wants_answer())
        };
        if let Some(run) = team.find(caller, &id).await?.filter(is_this_one) {
            return Ok(Some(run));
        }
    }
    Ok(None)
}

/// Whether the replies that a run has had are those among these items.
fn has_had(run: &StoredRun, since: &[Item]) -> bool {
    let given = since.iter().filter_map(|item| match item {
        Item::User(parts) | Item::Result { parts, .. } => Some(text_of(parts)),
        _ => None,
    });
    let mut given = Vec::from_iter(given);
    let mut had = Vec::from_iter(answers_in(run).map(|(_, reply)| reply.text().map(String::from)));
    given.sort();
    had.sort();
    given == had
}

//! What a paused run asks of its caller, and the names under which replies come back.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use handoff_runtime::internal::shared::digest;
use handoff_runtime::{Decision, Pending, PendingKind};
use handoff_store::{StoredRun, timeline_of};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::Server;
use crate::turns::Reply;

/// How much of an item's digest a ticket has.
const TICKET_DIGITS: usize = 12;

/// What comes next of all that a run awaits.
pub(crate) enum Ask<'a> {
    Calls(Vec<&'a Pending>),
    Question(&'a Pending),
    Approvals(Vec<&'a Pending>),
    /// Nothing is the caller's to give.
    Operator,
}

impl Server {
    /// Whether a caller may reply to this item. A question or a call is always the caller's.
    pub(crate) fn asks_caller(&self, item: &Pending) -> bool {
        self.callers_approve || item.kind().wants_answer()
    }

    pub(crate) fn next_ask<'a>(&self, pending: impl IntoIterator<Item = &'a Pending>) -> Ask<'a> {
        let own = pending.into_iter().filter(|item| self.asks_caller(item));
        let (calls, others): (Vec<_>, Vec<_>) =
            own.partition(|item| item.kind() == PendingKind::Call);
        if !calls.is_empty() {
            return Ask::Calls(calls);
        }
        match others.iter().find(|item| item.kind().wants_answer()) {
            Some(question) => Ask::Question(question),
            None if others.is_empty() => Ask::Operator,
            None => Ask::Approvals(others),
        }
    }
}

/// A call or a handoff, without the agent that asks for it.
pub(crate) fn described(item: &Pending) -> String {
    format!("{} {}", item.name(), item.arguments())
}

/// One item as a person reads it.
pub(crate) fn in_words(item: &Pending) -> String {
    match item.question() {
        Some(question) => question.into(),
        None if item.kind().wants_answer() => {
            format!(
                "This needs the result of {}. Reply with it.",
                described(item)
            )
        }
        None => format!("This needs approval: {}.", described(item)),
    }
}

/// The fields of a reply to an approval, for a front end that draws forms.
pub(crate) fn approval_form() -> Value {
    let fields = json!({
        "approved": {"type": "boolean", "title": "Approve"},
        "reason": {"type": "string", "title": "Reason"},
    });
    json!({"type": "object", "properties": fields, "required": ["approved"]})
}

/// Nothing if the form says neither yes nor no.
pub(crate) fn decision_in(form: &Value, caller: &str) -> Option<Decision> {
    let reason = form["reason"].as_str().unwrap_or_default();
    Some(decided(caller, form["approved"].as_bool()?, reason))
}

/// An empty reason is none.
pub(crate) fn decided(caller: &str, is_approved: bool, reason: &str) -> Decision {
    let decision = if is_approved {
        Decision::approve(caller)
    } else {
        Decision::reject(caller)
    };
    if reason.is_empty() {
        decision
    } else {
        decision.because(reason)
    }
}

/// Text as it is, and any other value as its JSON.
pub(crate) fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Names one item of one run, in an id that any client and provider takes: OpenAI's has 40 characters at most.
///
/// It grants nothing.
pub(crate) struct Ticket {
    pub run: String,
    token: String,
}

impl Ticket {
    /// `kind` is the word that the protocol begins such an id with. `run` is a UUID, as on every front that has tickets.
    pub(crate) fn write(kind: &str, run: &str, item: &str) -> String {
        let run = URL_SAFE_NO_PAD.encode(Uuid::parse_str(run).unwrap_or_default());
        format!("{kind}_{run}{}", token_of(item))
    }

    pub(crate) fn read(id: &str) -> Option<Self> {
        let (_kind, rest) = id.split_once('_')?;
        let (run, token) = rest.split_at_checked(rest.len().checked_sub(TICKET_DIGITS)?)?;
        let run = Uuid::from_slice(&URL_SAFE_NO_PAD.decode(run).ok()?).ok()?;
        Some(Self {
            run: run.to_string(),
            token: token.into(),
        })
    }

    /// Its item, whether that is still pending or not.
    pub(crate) fn item_in<'r>(&self, run: &'r StoredRun) -> Option<&'r Pending> {
        let mut items = timeline_of(run).approvals.iter().map(|asked| &asked.item);
        let item = items.find(|item| token_of(item.id()) == self.token);
        item.filter(|_| run.summary().run_id() == self.run)
    }
}

fn token_of(item: &str) -> String {
    digest(&[item])[..TICKET_DIGITS].into()
}

pub(crate) fn answer_to(item: &Pending, caller: &str, text: &str) -> Reply {
    Reply {
        item: item.id().into(),
        decision: Decision::answer(caller, text),
    }
}

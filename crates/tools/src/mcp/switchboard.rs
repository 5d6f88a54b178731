//! Finding the call that a server's question belongs to, in the protocol's versions before 2026.
//!
//! Such a question names no call, and runs of different people share a connection. But the call that asks cannot end
//! until it is answered, so the question waits until the others have. Where that cannot tell, nobody is asked.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::internal::shared::TARGET;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use super::form::Form;

/// A server need not heed a cancel, so a call that is given up is taken to go on there for this long.
const LINGERING: Duration = Duration::from_secs(300);

/// A question, and the way back for the protocol's response to it.
pub(super) struct Elicitation {
    pub form: Form,
    pub respond: oneshot::Sender<Value>,
}

#[derive(Default)]
pub(super) struct Switchboard(watch::Sender<Board>);

#[derive(Default)]
struct Board {
    next_number: u64,
    calls: BTreeMap<u64, Line>,
    /// The questions that have yet to find their call.
    unplaced: usize,
    /// When each conversation last gave up a call, which may be the one that asks.
    given_up: BTreeMap<String, Instant>,
}

impl Board {
    fn may_be_of_another(&self, conversation: &str) -> bool {
        let mut given_up = self.given_up.iter();
        given_up.any(|(other, at)| other != conversation && at.elapsed() < LINGERING)
    }
}

struct Line {
    conversation: String,
    questions: mpsc::UnboundedSender<Elicitation>,
    /// It has a question that awaits its answer.
    is_busy: bool,
}

/// A call in flight. Dropped before it is [`answered`](Self::answered), it counts as given up.
pub(super) struct InFlight {
    switchboard: Arc<Switchboard>,
    number: u64,
    is_answered: bool,
}

/// Changes the board when it is dropped, however the wait for a call or a person ends.
struct Undo<'a, F: Fn(&mut Board)>(&'a Switchboard, F);

impl Switchboard {
    /// Calls of one `conversation` are the same person's.
    pub(super) fn connect(
        self: &Arc<Self>,
        conversation: String,
    ) -> (InFlight, mpsc::UnboundedReceiver<Elicitation>) {
        let (questions, receiver) = mpsc::unbounded_channel();
        let mut number = 0;
        self.0.send_modify(|board| {
            number = board.next_number;
            board.next_number += 1;
            board.calls.insert(
                number,
                Line {
                    conversation,
                    questions,
                    is_busy: false,
                },
            );
        });
        let call = InFlight {
            switchboard: self.clone(),
            number,
            is_answered: false,
        };
        (call, receiver)
    }

    /// The response of whoever made the call. Nothing if there is none, or the call cannot be told.
    pub(super) async fn put_through(&self, form: Form) -> Option<Value> {
        let Some(number) = self.asker().await else {
            tracing::warn!(target: TARGET, "an MCP server's question is dismissed, since it cannot be told which call asks it");
            return None;
        };
        let (respond, response) = oneshot::channel();
        self.0.send_modify(|board| {
            if let Some(line) = board.calls.get_mut(&number) {
                line.is_busy = true;
                let _ = line.questions.send(Elicitation { form, respond });
            }
        });
        let _undo = Undo(self, |board: &mut Board| {
            if let Some(line) = board.calls.get_mut(&number) {
                line.is_busy = false;
            }
        });
        response.await.ok()
    }

    async fn asker(&self) -> Option<u64> {
        self.0.send_modify(|board| board.unplaced += 1);
        let _undo = Undo(self, |board: &mut Board| board.unplaced -= 1);

        let mut changes = self.0.subscribe();
        let first_later_call = changes.borrow().next_number;
        loop {
            {
                let board = changes.borrow_and_update();
                let earlier = board.calls.range(..first_later_call);
                let suspects = Vec::from_iter(earlier.filter(|(_, line)| !line.is_busy));
                match suspects[..] {
                    [(_, line)] if board.may_be_of_another(&line.conversation) => return None,
                    [(&only, _)] => return Some(only),
                    // They may all be waiting for answers.
                    _ if suspects.len() <= board.unplaced => return None,
                    _ => {}
                }
            }
            changes.changed().await.ok()?;
        }
    }
}

impl InFlight {
    pub(super) fn answered(mut self) {
        self.is_answered = true;
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.switchboard.0.send_modify(|board| {
            if let Some(line) = board.calls.remove(&self.number)
                && !self.is_answered
            {
                board.given_up.retain(|_, at| at.elapsed() < LINGERING);
                board.given_up.insert(line.conversation, Instant::now());
            }
        });
    }
}

impl<F: Fn(&mut Board)> Drop for Undo<'_, F> {
    fn drop(&mut self) {
        self.0.0.send_modify(&self.1);
    }
}

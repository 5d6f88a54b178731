//! Putting tool calls together from a stream's fragments.
//!
//! By the standard, a call's first fragment has its index, id and name, and later ones have the index and more of the
//! arguments. Servers and proxies leave out, reuse or change the index and the id, split or repeat the name, and send
//! the arguments so far, or the whole call again.

use handoff_runtime::{ToolCall, ToolSpec};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::codec::{Seen, argument_text, kept, string};

pub(super) struct Fragment<'a> {
    index: Option<u64>,
    id: &'a str,
    name: &'a str,
    arguments: String,
    extra_content: Option<Value>,
}

impl<'a> Fragment<'a> {
    /// `function` is inside `call`, or in the oldest form of the API, the same.
    pub(super) fn of(call: &'a Seen<'a>, function: &'a Seen<'a>) -> Self {
        Self {
            index: call.get("index").as_u64(),
            id: string(call.get("id")),
            name: string(function.get("name")),
            arguments: argument_text(function.get("arguments")),
            extra_content: kept(call.get("extra_content")),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.name.is_empty() && self.arguments.is_empty()
    }
}

#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    /// Every piece of the arguments, one after another.
    joined: String,
    /// Where the last piece starts in that.
    last_piece: usize,
    /// Where the one before it starts.
    piece_before: usize,
    extra_content: Option<Value>,
}

#[derive(Default)]
pub(super) struct Calls(Vec<Call>);

fn is_json(text: &str) -> bool {
    text.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

impl Call {
    fn add(&mut self, fragment: Fragment<'_>) {
        self.index = self.index.or(fragment.index);
        if self.id.is_empty() {
            self.id.push_str(fragment.id);
        }
        if fragment.name.starts_with(&self.name) {
            fragment.name.clone_into(&mut self.name);
        } else {
            self.name.push_str(fragment.name);
        }
        if !fragment.arguments.is_empty() {
            self.piece_before = std::mem::replace(&mut self.last_piece, self.joined.len());
            self.joined.push_str(&fragment.arguments);
        }
        self.extra_content = fragment.extra_content.or(self.extra_content.take());
    }

    /// The pieces joined, unless only another reading of them is JSON.
    fn arguments(&self) -> &str {
        match self.other_reading() {
            Some(other) if !is_json(&self.joined) => other,
            _ => &self.joined,
        }
    }

    /// A part of the pieces that is JSON by itself, and may be all that was meant.
    fn other_reading(&self) -> Option<&str> {
        let joined = self.joined.as_str();
        let (earlier, last) = joined.split_at(self.last_piece);
        let is_cumulative = last.starts_with(&earlier[self.piece_before..]);
        let is_repeat = || is_json(earlier) && same_arguments(earlier, last);
        if !earlier.is_empty() && is_json(last) && (is_cumulative || is_repeat()) {
            return Some(last);
        }
        // An empty object may stand in for the arguments before or after them.
        let bare = [joined.strip_prefix("{}"), joined.strip_suffix("{}")];
        bare.into_iter().flatten().find(|text| is_json(text))
    }

    fn is_whole(&self) -> bool {
        is_json(self.arguments())
    }

    /// Whether a fragment that seems to belong here starts another call.
    fn ends_before(&self, fragment: &Fragment<'_>, tools: &[ToolSpec]) -> bool {
        if fragment.name.is_empty() || self.name.is_empty() {
            return false;
        }
        let has_ids = !self.id.is_empty() && !fragment.id.is_empty();
        let has_other_id = has_ids && self.id != fragment.id;

        if fragment.name != self.name {
            let whole_name = format!("{}{}", self.name, fragment.name);
            let goes_on = fragment.name.starts_with(&self.name)
                || tools
                    .iter()
                    .any(|tool| tool.name().starts_with(&whole_name));
            let is_named = tools.iter().any(|tool| tool.name() == self.name);
            // A whole name may still be the start of another, but only a server that gives ids splits names.
            let is_finished = is_named && (!goes_on || self.id.is_empty());
            return has_other_id || !self.joined.is_empty() || is_finished;
        }
        if self.joined.is_empty() {
            return has_other_id;
        }
        // With no index, only its id tells a second call to a tool from the first one's next piece.
        let could_start = fragment.arguments.is_empty() || fragment.arguments.starts_with('{');
        if has_other_id && fragment.index.is_none() && could_start {
            return true;
        }
        let is_stand_in = has_ids && !has_other_id && self.joined == "{}";
        self.is_whole() && !is_stand_in
    }

    /// Whether this is only `earlier` sent again. Calls with ids or places of their own are meant, however alike.
    fn repeats(&self, earlier: &Self) -> bool {
        let is_same_call = if self.id.is_empty() || earlier.id.is_empty() {
            self.index.is_some() && self.index == earlier.index
        } else {
            self.id == earlier.id
        };
        let says_nothing_new =
            self.joined.is_empty() || same_arguments(self.arguments(), earlier.arguments());
        is_same_call && self.name == earlier.name && says_nothing_new
    }
}

fn same_arguments(one: &str, other: &str) -> bool {
    let parsed = |text| serde_json::from_str::<Value>(text).ok();
    one == other || parsed(one).is_some_and(|one| Some(one) == parsed(other))
}

impl Calls {
    /// A call of a reply that was not streamed.
    pub(super) fn add_whole(&mut self, fragment: Fragment<'_>) {
        let mut call = Call::default();
        call.add(Fragment {
            index: None,
            ..fragment
        });
        self.0.push(call);
    }

    pub(super) fn add_fragment(&mut self, fragment: Fragment<'_>, tools: &[ToolSpec]) {
        let at = self
            .place_of(&fragment)
            .filter(|&at| !self.0[at].ends_before(&fragment, tools));
        match at {
            Some(at) => self.0[at].add(fragment),
            None if fragment.is_empty() && fragment.id.is_empty() => {}
            None => {
                let mut call = Call::default();
                call.add(fragment);
                self.0.push(call);
            }
        }
    }

    /// The call that a fragment seems to belong to.
    fn place_of(&self, fragment: &Fragment<'_>) -> Option<usize> {
        let latest = |fits: &dyn Fn(&Call) -> bool| self.0.iter().rposition(fits);
        let has_id = |call: &Call| !fragment.id.is_empty() && call.id == fragment.id;
        let has_index = |call: &Call| fragment.index.is_some() && call.index == fragment.index;

        let known = latest(&|call| has_id(call) && has_index(call)).or_else(|| latest(&has_index));
        if known.is_some() {
            return known;
        }
        match fragment.index {
            None => latest(&has_id).or(self.0.len().checked_sub(1)),
            Some(_) if !fragment.name.is_empty() => None,
            // A new index with no name goes on with an unfinished call, or else starts one whose name comes later.
            Some(_) => latest(&has_id).or_else(|| {
                let last = self.0.len().checked_sub(1)?;
                (fragment.id.is_empty() && !self.0[last].is_whole()).then_some(last)
            }),
        }
    }

    /// Each call once, with the state that came with it.
    pub(super) fn finish(self) -> Vec<(ToolCall, Option<Value>)> {
        let mut distinct: Vec<Call> = Vec::with_capacity(self.0.len());
        for call in self.0 {
            let is_blank = call.name.is_empty() && call.joined.is_empty();
            if !is_blank
                && !distinct
                    .iter()
                    .take(MAX_COMPARED)
                    .any(|earlier| call.repeats(earlier))
            {
                distinct.push(call);
            }
        }
        let finished = |call: Call| {
            (
                ToolCall::new(&call.id, &call.name, call.arguments()),
                call.extra_content,
            )
        };
        distinct.into_iter().map(finished).collect()
    }
}

/// The runtime runs no more calls of one reply than this.
const MAX_COMPARED: usize = 128;

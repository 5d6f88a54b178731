//! What every decoder gathers of a reply, and the rules for what it cost that all dialects share.

use handoff_runtime::{
    Draft, Finish, ModelError, ModelErrorKind, Reply, Tokens, ToolCall, ToolSpec,
};
use serde_json::Value;

use super::ending::StatedEnd;
use super::json::{Json, Seen, string};
use crate::failure::{self, Progress};
use crate::tariff::{Served, Tariff};

/// What a reply is read against.
#[derive(Clone, Copy)]
pub(crate) struct Asked<'a> {
    pub tariff: Option<&'a Tariff>,
    pub tools: &'a [ToolSpec],
    pub output_cap: u64,
}

pub(crate) struct Gathered<'a, 'draft> {
    pub asked: Asked<'a>,
    pub(super) text: String,
    pub(super) served: Served,
    draft: &'a mut Draft<'draft>,
    progress: Progress,
    has_written: bool,
    usage: Option<Tokens>,
    is_usage_of_this_event: bool,
    /// Addresses with their titles.
    citations: Vec<(String, String)>,
    id: Option<String>,
}

impl<'a, 'draft> Gathered<'a, 'draft> {
    pub(crate) fn new(draft: &'a mut Draft<'draft>, asked: Asked<'a>) -> Self {
        Self {
            asked,
            text: String::new(),
            served: Served::default(),
            draft,
            progress: Progress::NotBegun,
            has_written: false,
            usage: None,
            is_usage_of_this_event: false,
            citations: Vec::new(),
            id: None,
        }
    }

    pub(crate) fn next_event(&mut self) {
        self.is_usage_of_this_event = false;
    }

    /// The provider has taken the request.
    pub(super) fn accepted(&mut self) {
        if self.progress == Progress::NotBegun {
            self.progress = Progress::Accepted;
        }
    }

    /// The model has read the request.
    pub(super) fn began(&mut self) {
        self.progress = Progress::Working;
    }

    /// The model has written more, so any usage that came before was a running total.
    pub(super) fn wrote(&mut self) {
        self.began();
        self.has_written = true;
        self.usage = None;
    }

    pub(super) fn say(&mut self, text: &Seen<'_>) {
        let text = string(text);
        if !text.is_empty() {
            self.wrote();
            self.text.push_str(text);
            self.draft.push(text);
        }
    }

    pub(super) fn origin(&mut self, id: &Seen<'_>, model: &Seen<'_>) {
        for (known, given) in [(&mut self.id, id), (&mut self.served.model, model)] {
            if known.is_none() {
                *known = given
                    .as_str()
                    .filter(|given| (1..=256).contains(&given.len()))
                    .map(Into::into);
            }
        }
    }

    pub(super) fn served_at(&mut self, tier: &impl Json) {
        if let Some(tier) = tier
            .text()
            .filter(|tier| self.served.tier.as_deref() != Some(tier))
        {
            self.served.tier = Some(tier.into());
        }
    }

    pub(super) fn cite(&mut self, url: &impl Json, title: &impl Json) {
        self.citations
            .extend(url.text().map(|url| (url.into(), string(title).into())));
    }

    /// A report of no input, or of no output for something written, is a server's way of reporting nothing.
    pub(super) fn meter(&mut self, tokens: Tokens) {
        let lacks_output = self.has_written && tokens.output() == 0;
        if tokens.input() > 0 && !lacks_output {
            self.began();
            self.usage = Some(tokens);
            self.is_usage_of_this_event = true;
        }
    }

    pub(super) fn is_metered(&self) -> bool {
        self.usage.is_some()
    }

    /// The usage, with what it cost if the model is listed.
    fn priced_usage(&mut self) -> Option<Tokens> {
        let tokens = self.usage.take()?;
        let Some(tariff) = self.asked.tariff else {
            return Some(tokens);
        };
        let cost = tariff.cost(&tokens, &self.served);
        Some(tokens.with_cost(cost))
    }

    /// Whether the text has the look of a call, which the runtime then runs or has corrected.
    fn text_may_be_a_call(&self) -> bool {
        let text = self.text.trim_start();
        let is_code = text.starts_with(['{', '[', '<', '`']);
        let mut names = self.asked.tools.iter().map(ToolSpec::name);
        names.any(|name| text.starts_with(name) || (is_code && text.contains(name)))
    }

    /// The error that this event or body holds. Only usage that came with it is known to be the whole.
    pub(crate) fn failure(&mut self, body: &Seen<'_>) -> ModelError {
        let error = failure::in_reply(&body.into(), self.progress);
        match self.priced_usage().filter(|_| self.is_usage_of_this_event) {
            Some(usage) => error.billed(Some(usage)),
            None => error,
        }
    }

    /// The reply, or the error of one that was paid for and cannot be used.
    pub(super) fn reply(
        mut self,
        ending: StatedEnd,
        calls: Vec<ToolCall>,
        reasoning: Option<Value>,
    ) -> Result<Reply, ModelError> {
        let usage = self.priced_usage();
        let has_filled_its_cap = usage
            .as_ref()
            .is_some_and(|usage| usage.output() >= self.asked.output_cap);
        let finish = match ending {
            StatedEnd::Finished(finish) => finish,
            StatedEnd::Calls if calls.is_empty() && !self.text_may_be_a_call() => {
                let message = "the reply ended to call a tool, and has no call";
                return Err(ModelError::new(ModelErrorKind::Cut, message).billed(usage));
            }
            StatedEnd::Calls => Finish::Complete,
            StatedEnd::Unstated if has_filled_its_cap => Finish::Length,
            StatedEnd::Unstated => Finish::Complete,
            StatedEnd::Failed(kind, message) => {
                return Err(ModelError::new(kind, message).billed(usage));
            }
        };
        let cited = self.citations.iter();
        Ok(cited
            .fold(Reply::new(self.text), |reply, (url, title)| {
                reply.with_citation(url, title)
            })
            .with_calls(calls)
            .with_finish(finish)
            .with_usage(usage)
            .with_reasoning(reasoning)
            .with_origin(self.id, self.served.model))
    }
}

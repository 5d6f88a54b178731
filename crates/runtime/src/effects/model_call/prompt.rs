//! The request that an agent's next call will make. It lasts for a turn, and grows with each round.

use std::sync::Arc;

use super::metered::MeteredPrefix;
use crate::base::Name;
use crate::base::amount::narrow;
use crate::base::content::{ENVELOPE_BYTES, weight};
use crate::base::schema::Schema;
use crate::base::tokens::Tokens;
use crate::budget::HOSTED_TOKENS;
use crate::conversation::view::View;
use crate::effects::StepKind;
use crate::journal::{Asked, Layout};
use crate::model::{Finish, ModelConfig, ModelInfo, ModelRequest, Reply, Reuse, ToolSpec};
use crate::plan::Plan;

pub(crate) struct Prompt {
    pub view: View,
    /// The agent's tools that a provider may run instead, each with its most uses.
    pub hostable: Vec<(ToolSpec, u32)>,
    pub tool_required: bool,
    pub output_schema: Option<Schema>,
    /// The request's cap on a reply that may be its answer.
    pub answer_cap: Option<u64>,
    /// Its reply may be shown as it is written.
    pub streams: bool,
    pub reuse: Reuse,
    /// It asks for a summary, and so says nothing of the history that the agent was handed.
    pub is_aside: bool,
    pub layout: Layout,

    /// Its position among the plan's models.
    pub(super) model: usize,
    abandoned_models: Vec<usize>,
    system: Arc<str>,
    system_bytes: u64,
    tools: Vec<ToolSpec>,
    /// Those of them that a hook took out of the latest request.
    pub(super) hidden_tools: Vec<ToolSpec>,

    pub(super) metered: Option<MeteredPrefix>,
    /// The size in bytes at which the provider was last asked to count it.
    pub(super) count_asked_at: Option<u64>,
    /// That count, until the request has been answered.
    pub(super) counted: Option<u64>,
    /// The latest reply was recalled, and is another model's, so its counts are not this one's.
    pub(super) is_reply_foreign: bool,
    /// The output for which the provider has said that its window has room beside this request.
    pub(super) window_room: Option<u64>,
    /// The longest reply that the provider has said that this model writes.
    pub(super) output_limit: Option<u64>,
}

impl Prompt {
    pub(crate) fn new(model: usize, system: Arc<str>, view: View) -> Self {
        Self {
            view,
            hostable: Vec::new(),
            tool_required: false,
            output_schema: None,
            answer_cap: None,
            streams: false,
            reuse: Reuse::Nothing,
            is_aside: false,
            layout: Layout::default(),
            model,
            abandoned_models: Vec::new(),
            system_bytes: weight(&system) + ENVELOPE_BYTES,
            system,
            tools: Vec::new(),
            hidden_tools: Vec::new(),
            metered: None,
            count_asked_at: None,
            counted: None,
            is_reply_foreign: false,
            window_room: None,
            output_limit: None,
        }
    }

    pub(crate) fn model(&self) -> usize {
        self.model
    }

    pub(crate) fn system(&self) -> &str {
        &self.system
    }

    pub(crate) fn tools(&self) -> &[ToolSpec] {
        &self.tools
    }

    pub(crate) fn offers(&self, spec: &ToolSpec) -> bool {
        let is_it = |tool: &ToolSpec| tool.is(spec);
        self.tools.iter().any(is_it) && !self.hidden_tools.iter().any(is_it)
    }

    pub(crate) fn set_tools(&mut self, tools: Vec<ToolSpec>) {
        let are_the_same = tools.len() == self.tools.len()
            && tools.iter().zip(&self.tools).all(|(new, old)| new.is(old));
        if !are_the_same {
            self.tools = tools;
            self.forget_prefix();
        }
    }

    /// A turn never goes back to a model that it has left.
    pub(super) fn may_switch_to(&self, model: usize) -> bool {
        model != self.model && !self.abandoned_models.contains(&model)
    }

    pub(crate) fn switch_to(&mut self, model: usize) {
        if self.may_switch_to(model) {
            self.abandoned_models.push(self.model);
            self.model = model;
            self.window_room = None;
            self.output_limit = None;
            self.forget_prefix();
        }
    }

    /// A prompt like it, with another view.
    pub(crate) fn with_view(&self, view: View) -> Box<Self> {
        self.with(self.system.clone(), view, |_| true)
    }

    pub(in crate::effects) fn step_kind(&self) -> StepKind {
        if self.is_aside {
            StepKind::Summary
        } else {
            StepKind::Reply
        }
    }

    /// Whether a reply that has filled its cap is the answer all the same, since the request asked for no more.
    pub(super) fn takes_when_cut(&self, reply: &Reply) -> bool {
        self.answer_cap.is_some()
            && self.output_schema.is_none()
            && reply.calls.is_empty()
            && !reply.text.trim().is_empty()
    }

    pub(crate) fn replace_view(&mut self, view: View) {
        self.view = view;
        self.forget_size();
        self.window_room = None;
    }

    /// Drops what holds only while the request begins as it did: its count, and the model's reasoning state.
    pub(super) fn forget_prefix(&mut self) {
        self.forget_size();
        self.view.forget_reasoning();
    }

    fn forget_size(&mut self) {
        self.metered = None;
        self.count_asked_at = None;
        self.counted = None;
    }

    pub(super) fn bytes(&self) -> u64 {
        self.setup_bytes() + self.view.size.bytes
    }

    /// Those of its instructions, tools and output schema.
    pub(super) fn setup_bytes(&self) -> u64 {
        let tools: u64 = self.tools.iter().map(ToolSpec::weight).sum();
        let schema = self.output_schema.as_ref().map_or(0, |schema| schema.bytes);
        self.system_bytes + tools + schema
    }

    pub(super) fn asked(&self) -> Asked<'_> {
        Asked {
            instructions: &self.system,
            tools: &self.tools,
            shown: self.view.shown(),
            bytes: self.bytes(),
        }
    }

    /// The tools on offer that this model's provider runs, each with its most uses, and none with over `max_uses`.
    pub(super) fn hosted(&self, info: &ModelInfo, max_uses: u32) -> Vec<(ToolSpec, u32)> {
        self.hostable
            .iter()
            .filter(|(spec, _)| info.hosted_fee(spec.name()).is_some() && self.offers(spec))
            .map(|(spec, uses)| (spec.clone(), info.uses_of(spec, *uses, max_uses)))
            .collect()
    }

    /// The request, which has the messages until [`Self::take_back`], so that they need not be copied.
    pub(super) fn lend_request(&mut self, agent: &Name, config: &ModelConfig) -> ModelRequest {
        let hosted = self.hosted(&config.info, u32::MAX);
        let mut tools = self.tools.clone();
        tools.retain(|tool| !hosted.iter().any(|(spec, _)| spec.is(tool)));

        ModelRequest {
            agent: agent.clone(),
            system: self.system.clone(),
            messages: std::mem::take(&mut self.view.messages),
            tools,
            // A forced choice is among functions, and would keep the model from a hosted tool.
            tool_required: self.tool_required && hosted.is_empty(),
            hosted,
            output_schema: self
                .output_schema
                .as_ref()
                .map(|schema| schema.json.clone()),
            max_output_tokens: self.output_cap(config),
            reuse: self.reuse,
            sampling: config.sampling.clone(),
        }
    }

    pub(super) fn take_back(&mut self, request: ModelRequest) {
        self.view.messages = request.messages;
    }

    /// A copy of the request, with the tools that a provider may run among the others.
    pub(super) fn request_for_hooks(&self, agent: &Name, plan: &Plan) -> ModelRequest {
        let config = &plan.models[self.model].config;
        ModelRequest {
            agent: agent.clone(),
            system: self.system.clone(),
            messages: self.view.messages.clone(),
            tools: self.tools.clone(),
            tool_required: self.tool_required,
            hosted: Vec::new(),
            output_schema: self
                .output_schema
                .as_ref()
                .map(|schema| schema.json.clone()),
            max_output_tokens: self.output_cap(config),
            reuse: self.reuse,
            sampling: config.sampling.clone(),
        }
    }

    /// The prompt of such a copy, if hooks have changed it.
    pub(super) fn changed_to(&self, request: ModelRequest) -> Option<Box<Self>> {
        let is_kept = |name: &str| request.tools.iter().any(|tool| tool.name() == name);
        let has_all_tools = self.tools.iter().all(|tool| is_kept(tool.name()));
        if has_all_tools && request.system == self.system && request.messages == self.view.messages
        {
            return None;
        }
        let view = View::of_messages(self.view.agent(), request.messages);
        Some(self.with(request.system, view, is_kept))
    }

    /// A prompt with its settings, and other words. Nothing is known of its tokens.
    pub(super) fn with(
        &self,
        system: Arc<str>,
        view: View,
        is_kept: impl Fn(&str) -> bool,
    ) -> Box<Self> {
        let mut tools = self.tools.clone();
        tools.retain(|tool| is_kept(tool.name()));
        Box::new(Self {
            hostable: self.hostable.clone(),
            tool_required: self.tool_required && !tools.is_empty(),
            output_schema: self.output_schema.clone(),
            answer_cap: self.answer_cap,
            streams: self.streams,
            reuse: self.reuse,
            is_aside: self.is_aside,
            layout: self.layout,
            abandoned_models: self.abandoned_models.clone(),
            output_limit: self.output_limit,
            tools,
            ..Self::new(self.model, system, view)
        })
    }

    /// Takes over what the call of a changed prompt has come to: its model, and the tools that it was not offered.
    pub(super) fn go_on_from(&mut self, changed: Self) {
        self.switch_to(changed.model);
        self.output_limit = changed.output_limit;
        self.hidden_tools = self.tools.clone();
        self.hidden_tools.retain(|tool| !changed.offers(tool));
        self.abandoned_models = changed.abandoned_models;
    }

    /// The share of a reply's input tokens that the conversation accounts for.
    pub(super) fn history_tokens(&self, reply: &Reply) -> Option<u64> {
        if self.is_aside {
            return None;
        }
        let usage = counted_usage(reply)?;
        let request_tokens = u128::from(usage.input() / passes_of(usage));
        let share = request_tokens * u128::from(self.view.size.bytes) / u128::from(self.bytes());
        Some(narrow(share))
    }

    /// Learns the size of the request from its reply. A paused reply is added, for the provider to go on from.
    pub(super) fn take_in(&mut self, reply: &Reply, info: &ModelInfo) {
        let usage = counted_usage(reply);
        self.counted = None;

        if let Some(usage) = usage_of_one_pass(reply) {
            // Echoed reasoning is billed as input again, and may be more tokens than its encrypted bytes.
            let echoed = match reply.reasoning {
                Some(_) => usage.output(),
                None => 0,
            };
            self.meter(usage.input().saturating_add(echoed));
        }

        if reply.finish == Finish::Paused {
            let request_tokens = self.input_bound(info).tokens;
            let (text, state) = (reply.text.clone(), reply.reasoning.clone());
            self.view.push_paused(text, state);
            if let Some(usage) = usage.filter(|usage| passes_of(usage) > 1) {
                // The results go back encrypted, at many times their tokens, so the last pass is the better measure.
                self.meter(last_pass(usage, request_tokens).saturating_add(usage.output()));
            }
        }

        if self.is_reply_foreign {
            self.metered = None;
        }
    }
}

fn counted_usage(reply: &Reply) -> Option<&Tokens> {
    reply.usage.as_ref().filter(|usage| usage.input() > 0)
}

/// After hosted tools the usage is a sum over the model's passes, and so not the size of the request.
pub(super) fn usage_of_one_pass(reply: &Reply) -> Option<&Tokens> {
    counted_usage(reply).filter(|usage| passes_of(usage) == 1)
}

/// How often the model read its input: once, and again after each use of a hosted tool.
fn passes_of(usage: &Tokens) -> u64 {
    usage.all_uses().saturating_add(1)
}

/// The most input tokens in the last pass. It was within its allowance, or else, as passes only grow, about twice their
/// average.
fn last_pass(usage: &Tokens, request_tokens: u64) -> u64 {
    let passes = passes_of(usage);
    let allowed = request_tokens.saturating_add(HOSTED_TOKENS.saturating_mul(passes - 1));
    allowed.max(usage.input() / passes * 2).min(usage.input())
}

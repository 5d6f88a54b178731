//! The most that a call could use, which is what is held before it is sent.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Prompt;
use crate::base::content::{ENVELOPE_BYTES, Media, Part, weight};
use crate::base::money::Usd;
use crate::budget::{FRAMING_TOKENS, Need, Needs, Passes};
use crate::conversation::view::Size;
use crate::effects::run::RunState;
use crate::model::breaker::{PROBE_BYTES, PROBE_OUTPUT_TOKENS};
use crate::model::{CacheWrites, Message, ModelConfig, ModelInfo, Reuse, ToolSpec};

/// Up to this many uses of a hosted tool are given up one at a time, and more than that by halves.
const FEW_USES: u32 = 16;

const LIKELY_BYTES_PER_TOKEN: u64 = 4;

/// The most tokens in a request. No token is shorter than a byte, so bytes bound what has not been metered.
#[derive(Clone, Copy)]
pub(super) struct InputBound {
    pub tokens: u64,
    /// It also holds an image or a document that nothing bounds.
    has_unbounded_part: bool,
    /// The most of them that can be billed as written to a prompt cache.
    cacheable: u64,
}

impl Prompt {
    /// The worst case of the call as it stands, and with fewer and fewer uses of its hosted tools.
    pub(in crate::effects) fn needs(&self, run: &RunState) -> Needs {
        let config = &run.plan.models[self.model].config;
        let info = &config.info;
        let input = self.input_bound(info);
        let output = self.output_cap(config).min(self.room_in_window(info));

        let with_uses = |max_uses: u32| Need {
            max_uses,
            ..need_of(input, output, &self.hosted(info, max_uses), config, run)
        };
        let uses = self
            .hosted(info, u32::MAX)
            .into_iter()
            .map(|(_, uses)| uses);
        let most = uses.max().unwrap_or(0);
        let fewer_and_fewer = std::iter::successors(fewer(most), |&uses| fewer(uses));
        Needs {
            whole: with_uses(most),
            reduced: fewer_and_fewer.map(with_uses).collect(),
            lost_before_fallback: None,
        }
    }

    pub(super) fn input_bound(&self, info: &ModelInfo) -> InputBound {
        let size = self.view.size;
        let (tokens, metered) = match self.metered {
            Some(prefix) => {
                let new_bytes = size.bytes - prefix.size.bytes;
                (prefix.tokens.saturating_add(new_bytes), prefix.size)
            }
            None => (FRAMING_TOKENS + self.bytes(), Size::default()),
        };
        let mut bound = InputBound {
            tokens,
            has_unbounded_part: false,
            cacheable: self.cacheable(info),
        };

        for _ in metered.images..size.images {
            bound.add(info.image_bound());
        }
        if size.documents > metered.documents {
            for document in self.documents().skip(metered.documents as usize) {
                bound.add(info.document_bound(document));
            }
        }
        bound
    }

    /// A bound from bytes is loose anyway, so only a metered one is spared the price of cache writes.
    fn cacheable(&self, info: &ModelInfo) -> u64 {
        match (info.details.cache_writes, self.reuse) {
            _ if self.metered.is_none() => u64::MAX,
            (CacheWrites::Any, _) | (CacheWrites::AsAsked, Reuse::Conversation) => u64::MAX,
            (CacheWrites::AsAsked, Reuse::Instructions) => FRAMING_TOKENS + self.setup_bytes(),
            (CacheWrites::AsAsked, Reuse::Nothing) | (CacheWrites::Off, _) => 0,
        }
    }

    fn documents(&self) -> impl Iterator<Item = &Media> {
        let parts = self.view.messages.iter().flat_map(|message| match message {
            Message::User(parts) => &parts[..],
            Message::Assistant(_) => &[],
        });
        parts.filter_map(|part| match part {
            Part::Document(document) => Some(document),
            _ => None,
        })
    }

    /// The output cap that the model's settings, its provider and the request allow.
    pub(super) fn output_cap(&self, config: &ModelConfig) -> u64 {
        let limits = self.output_limit.into_iter().chain(self.answer_cap);
        limits.fold(config.max_output_tokens, u64::min)
    }

    /// What the window leaves for output.
    ///
    /// No money rests on this, so it goes by the request's likely size. A provider that finds too little room says so.
    fn room_in_window(&self, info: &ModelInfo) -> u64 {
        let (known_tokens, other_bytes) = match self.metered {
            Some(prefix) => (prefix.tokens, self.view.size.bytes - prefix.size.bytes),
            None => (FRAMING_TOKENS, self.bytes()),
        };
        let input = known_tokens.saturating_add(other_bytes / LIKELY_BYTES_PER_TOKEN);

        let likely_room = match info.details.context_window {
            Some(window) => window.saturating_sub(input).max(window.div_ceil(4)),
            None => u64::MAX,
        };
        likely_room.min(self.window_room.unwrap_or(u64::MAX))
    }
}

impl InputBound {
    fn of_text(bytes: u64) -> Self {
        Self {
            tokens: FRAMING_TOKENS + bytes,
            has_unbounded_part: false,
            cacheable: u64::MAX,
        }
    }

    fn add(&mut self, part_tokens: Option<u64>) {
        match part_tokens {
            Some(tokens) => self.tokens = self.tokens.saturating_add(tokens),
            None => self.has_unbounded_part = true,
        }
    }
}

pub(super) fn embedding_needs(texts: &[String], config: &ModelConfig, run: &RunState) -> Needs {
    let bytes: u64 = texts.iter().map(|text| weight(text) + ENVELOPE_BYTES).sum();
    need_of(
        InputBound::of_text(ENVELOPE_BYTES + bytes),
        config.max_output_tokens,
        &[],
        config,
        run,
    )
    .into()
}

/// That of a probe which gets up to `time`.
pub(super) fn probe_needs(time: Duration, config: &ModelConfig, run: &RunState) -> Needs {
    let input = InputBound::of_text(PROBE_BYTES);
    let output = config.max_output_tokens.min(PROBE_OUTPUT_TOKENS);
    let need = Need {
        time: time.min(config.timeout),
        ..need_of(input, output, &[], config, run)
    };
    need.into()
}

fn need_of(
    input: InputBound,
    output: u64,
    hosted: &[(ToolSpec, u32)],
    config: &ModelConfig,
    run: &RunState,
) -> Need {
    let info = &config.info;
    let uses = hosted.iter().map(|(_, uses)| u64::from(*uses)).sum();
    let passes = Passes::of(info.details.hosted_billing, uses);
    let mut rates = info.dearest_rates(passes.billed(input.tokens, output).input());
    if passes == Passes::ONE {
        rates = rates.map(|rates| rates.caching_only(input.cacheable, input.tokens));
    }

    let fee_of = |(tool, uses): &(ToolSpec, u32)| {
        let fee = info.hosted_fee(tool.name())?;
        Some(fee.times(u64::from(*uses)))
    };
    let fees = match rates {
        Some(_) => hosted.iter().filter_map(fee_of).sum(),
        None => Usd::ZERO,
    };

    let calls_made = run.calls.load(Ordering::Relaxed);
    Need {
        input: input.tokens,
        unbounded: input.has_unbounded_part,
        output,
        rates,
        max_uses: 0,
        passes,
        fees,
        time: config.timeout,
        calls: 1,
        ahead: run.implied_calls.saturating_sub(calls_made + 1),
        is_first: calls_made == 0,
    }
}

/// The next smaller allowance of uses, unless this is the last.
fn fewer(uses: u32) -> Option<u32> {
    match uses {
        0 | 1 => None,
        2..=FEW_USES => Some(uses - 1),
        _ => Some(uses / 2),
    }
}

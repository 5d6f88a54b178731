//! What the call that an agent is about to make could use at most.

use std::sync::atomic::Ordering;

use super::branch::Branch;
use super::call::Call;
use crate::base::content::Part;
use crate::base::money::Usd;
use crate::budget::{FRAMING_TOKENS, Need, Needs, Passes};
use crate::conversation::view::Size;
use crate::model::{Message, ModelConfig, ModelInfo};

/// Up to this many uses of a hosted tool are given up one at a time, and more than that by halves.
const FEW_USES: u32 = 16;

const LIKELY_BYTES_PER_TOKEN: u64 = 4;

impl Call {
    /// The most tokens in the request, and whether it also has an image or a document that nothing bounds.
    pub(super) fn input_bound(&self, info: &ModelInfo) -> (u64, bool) {
        let size = self.view.size;
        let (mut tokens, metered) = match self.metered {
            Some((tokens, then)) => (tokens.saturating_add(size.bytes - then.bytes), then),
            None => (FRAMING_TOKENS + self.bytes(), Size::default()),
        };
        if (size.images, size.documents) == (metered.images, metered.documents) {
            return (tokens, false);
        }

        let parts = self.view.messages.iter().flat_map(|message| match message {
            Message::User(parts) => &parts[..],
            Message::Assistant(_) => &[],
        });
        let documents = parts.filter_map(|part| match part {
            Part::Document(document) => Some(document),
            _ => None,
        });
        let documents = documents
            .skip(metered.documents as usize)
            .map(|document| info.document_bound(document));
        let images = (metered.images..size.images).map(|_| info.image_bound());

        let mut is_unbounded = false;
        for bound in images.chain(documents) {
            is_unbounded |= bound.is_none();
            tokens = tokens.saturating_add(bound.unwrap_or(0));
        }
        (tokens, is_unbounded)
    }

    /// The output cap that the model's settings and its provider allow.
    pub(super) fn output_cap(&self, config: &ModelConfig) -> u64 {
        config
            .max_output_tokens
            .min(self.output_limit.unwrap_or(u64::MAX))
    }

    /// What the window leaves for output.
    ///
    /// No money rests on this, so it goes by the request's likely size. A provider that finds too little room says so.
    fn room_in_window(&self, info: &ModelInfo) -> u64 {
        let input = match self.metered {
            Some((tokens, then)) => {
                tokens.saturating_add((self.view.size.bytes - then.bytes) / LIKELY_BYTES_PER_TOKEN)
            }
            None => FRAMING_TOKENS + self.bytes() / LIKELY_BYTES_PER_TOKEN,
        };
        let room = |window: u64| window.saturating_sub(input).max(window.div_ceil(4));
        info.details
            .context_window
            .map(room)
            .into_iter()
            .chain(self.window_room)
            .min()
            .unwrap_or(u64::MAX)
    }
}

impl Branch {
    /// The worst case of the call as it stands, and with fewer uses of its hosted tools.
    pub(super) fn needs(&self, call: &Call) -> Needs {
        let config = &self.run.plan.models[call.model].config;
        let info = &config.info;
        let (input, unbounded) = call.input_bound(info);
        let output = call.output_cap(config).min(call.room_in_window(info));
        let calls_made = self.run.calls.load(Ordering::Relaxed);

        let with_uses = |max_uses: u32| {
            let hosted = call.hosted(info, max_uses);
            let uses = hosted.iter().map(|(_, uses)| u64::from(*uses)).sum();
            let passes = Passes::of(info.details.hosted_billing, uses);
            let rates = info.dearest_rates(passes.billed(input, output).input());
            let fees = hosted.iter().filter_map(|(tool, uses)| {
                Some(info.hosted_fee(tool.name())?.times((*uses).into()))
            });
            Need {
                input,
                unbounded,
                output,
                rates,
                max_uses,
                passes,
                fees: if rates.is_some() {
                    fees.sum()
                } else {
                    Usd::ZERO
                },
                time: config.timeout,
                ahead: self.run.implied_calls.saturating_sub(calls_made + 1),
                is_first: calls_made == 0,
            }
        };

        let most = call
            .hosted(info, u32::MAX)
            .iter()
            .map(|(_, uses)| *uses)
            .max()
            .unwrap_or(0);
        let fewer =
            |&uses: &u32| (uses > 1).then(|| if uses > FEW_USES { uses / 2 } else { uses - 1 });
        let reduced = std::iter::successors(fewer(&most), fewer)
            .map(with_uses)
            .collect();
        Needs {
            whole: with_uses(most),
            reduced,
        }
    }
}

//! What is known of a request's tokens beyond its bytes: from the turn's last reply, from a count, or from a call of
//! another visit or turn that was shown the same.

use std::cell::LazyCell;

use super::Prompt;
use crate::base::Name;
use crate::base::digest::digest;
use crate::budget::FRAMING_TOKENS;
use crate::conversation::meter::{Meter, Meters};
use crate::conversation::view::Size;
use crate::model::ModelInfo;

/// A smaller request gains too little from a meter to be worth the keeping.
const MIN_METERED_BYTES: u64 = 4096;

/// A bound on the request's instructions and tools, and on as much of its view as `size` says.
#[derive(Clone, Copy)]
pub(super) struct MeteredPrefix {
    pub tokens: u64,
    pub size: Size,
}

impl MeteredPrefix {
    /// How many fewer tokens it comes to than a token for each byte of that part of the view.
    fn saving(&self) -> i128 {
        i128::from(self.size.bytes) - i128::from(self.tokens)
    }
}

impl Prompt {
    /// The part of the request that only its bytes bound.
    pub(super) fn unmetered(&self) -> Size {
        let size = self.view.size;
        match self.metered {
            Some(prefix) => Size {
                bytes: size.bytes - prefix.size.bytes,
                images: size.images - prefix.size.images,
                documents: size.documents - prefix.size.documents,
            },
            None => Size {
                bytes: self.bytes(),
                ..size
            },
        }
    }

    /// `tokens` bounds the whole request as it stands.
    pub(super) fn meter(&mut self, tokens: u64) {
        let size = self.view.size;
        self.metered = Some(MeteredPrefix { tokens, size });
    }

    /// The provider has counted `tokens`, which with a margin are `bound`.
    pub(super) fn take_count(&mut self, tokens: u64, bound: u64, info: &ModelInfo) {
        let unmetered = self.unmetered();
        let so_far = self.input_bound(info).tokens;
        let is_text_within_bytes =
            unmetered.images == 0 && unmetered.documents == 0 && tokens <= so_far;
        self.meter(if is_text_within_bytes {
            bound.min(so_far)
        } else {
            bound
        });
        self.counted = Some(tokens);
    }

    pub(super) fn is_worth_a_meter(&self) -> bool {
        self.bytes() >= MIN_METERED_BYTES
    }

    /// The request as it stands, which its provider has metered at `tokens`.
    pub(super) fn as_meter(&self, agent: &Name, info: &ModelInfo, tokens: u64) -> Meter {
        Meter {
            model: info.label(),
            agent: agent.clone(),
            setup: self.setup_digest(),
            shown: self.view.shown().to_vec(),
            tokens,
        }
    }

    pub(in crate::effects) fn wants_meter(&self) -> bool {
        self.metered.is_none() && self.is_worth_a_meter()
    }

    /// Takes the tightest bound that the likeliest of these meters give.
    pub(in crate::effects) fn consult(&mut self, agent: &str, meters: &Meters, info: &ModelInfo) {
        if meters.is_empty() {
            return;
        }
        let model = info.label();
        let setup = LazyCell::new(|| self.setup_digest());
        let prefix_by = |meter: &Meter| {
            let new_setup = if *meter.agent == *agent && meter.setup == *setup {
                0
            } else {
                self.setup_bytes()
            };
            MeteredPrefix {
                tokens: meter.tokens.saturating_add(FRAMING_TOKENS + new_setup),
                size: self
                    .view
                    .size_shared_with(&meter.agent, meter.shares(self.view.shown())),
            }
        };
        let by_bytes = MeteredPrefix {
            tokens: FRAMING_TOKENS + self.setup_bytes(),
            size: Size::default(),
        };
        let is_tighter = |prefix: &MeteredPrefix| {
            prefix.saving() > by_bytes.saving()
                || prefix.size.images > 0
                || prefix.size.documents > 0
        };

        let prefixes = meters.likeliest_for(agent, &model).map(prefix_by);
        self.metered = prefixes
            .filter(is_tighter)
            .max_by_key(MeteredPrefix::saving);
    }

    fn setup_digest(&self) -> String {
        let schema = self
            .output_schema
            .as_ref()
            .map(|schema| schema.json.to_string());
        let tools = self
            .tools()
            .iter()
            .flat_map(|tool| [tool.name(), tool.digest()]);
        let parts: Vec<&str> = [self.system()]
            .into_iter()
            .chain(tools)
            .chain(schema.as_deref())
            .collect();
        digest(&parts)
    }
}

//! Usage as servers report it. Counts that do not add up are never read the cheap way.

use handoff_runtime::{Tokens, Usd};

use super::Seen;
use super::json::count;

/// xAI gives a cost in these.
const TICKS_IN_A_DOLLAR_EXPONENT: u32 = 10;

/// The counts of one report. Each of the first three is nothing if the report lacks it.
#[derive(Default)]
pub(super) struct Counts {
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub total: Option<u64>,
    pub cache_read: u64,
    pub cache_write: u64,
    /// The cache is under Anthropic's keys, which count it beside the input unless a gateway has added it in.
    pub cache_may_be_beside: bool,
    pub reasoning: u64,
    /// The report says what the call cost.
    pub has_cost: bool,
}

/// A count that is there and makes sense.
pub(super) fn stated(value: &Seen<'_>) -> Option<u64> {
    value
        .as_f64()
        .filter(|number| *number >= 0.0)
        .map(|_| count(value))
}

impl Counts {
    /// The counts in the two shapes that OpenAI has, and in the keys that other servers add to them.
    fn of_openai(usage: &Seen<'_>) -> Self {
        let either = |chat: &'static str, responses: &'static str| {
            let value = usage.get(chat);
            if value.is_null() {
                usage.get(responses)
            } else {
                value
            }
        };
        let most =
            |counts: &[&Seen<'_>]| counts.iter().map(|value| count(*value)).max().unwrap_or(0);
        let cache = either("prompt_tokens_details", "input_tokens_details");
        let output_details = either("completion_tokens_details", "output_tokens_details");
        Self {
            input: stated(either("prompt_tokens", "input_tokens")),
            output: stated(either("completion_tokens", "output_tokens")),
            total: stated(usage.get("total_tokens")),
            cache_read: most(&[
                cache.get("cached_tokens"),
                usage.get("prompt_cache_hit_tokens"),
                usage.get("cache_read_input_tokens"),
            ]),
            cache_write: most(&[
                cache.get("cache_write_tokens"),
                usage.get("cache_creation_input_tokens"),
            ]),
            cache_may_be_beside: most(&[
                usage.get("cache_read_input_tokens"),
                usage.get("cache_creation_input_tokens"),
            ]) > 0,
            reasoning: most(&[
                output_details.get("reasoning_tokens"),
                usage.get("reasoning_tokens"),
            ]),
            has_cost: false,
        }
    }

    /// Nothing for half a report, since the other half would pass for zero.
    pub(super) fn tokens(&self) -> Option<Tokens> {
        let mut input = self.input?;
        let stated_output = self.output.or(self.total.map(|_| 0))?;

        // Some count the cache beside the input, and not in it.
        let cached = self.cache_read.saturating_add(self.cache_write);
        let beside = input.saturating_add(cached).saturating_add(stated_output);
        let adds_up_beside =
            self.cache_may_be_beside && self.total == Some(beside) && self.reasoning == 0;
        if cached > input || adds_up_beside {
            input = input.saturating_add(cached);
        }

        // OpenRouter's count of reasoning can pass the output that it is part of. Where a total and a cost vouch for
        // the output, no part of the bill can be hidden.
        let is_vouched_for =
            self.has_cost && self.total == Some(input.saturating_add(stated_output));

        // Some count reasoning beside the output, or only in the total. It is billed as output all the same.
        let by_parts = if self.reasoning > stated_output && !is_vouched_for {
            stated_output.saturating_add(self.reasoning)
        } else {
            stated_output
        };
        let by_total = self.total.unwrap_or(0).saturating_sub(input);
        let output = by_parts.max(by_total);
        let reasoning = self.reasoning.max(if self.output.is_some() {
            output.saturating_sub(stated_output)
        } else {
            0
        });
        Some(
            Tokens::new(input, output)
                .with_cache(self.cache_read, self.cache_write)
                .with_reasoning(reasoning),
        )
    }
}

/// Usage in either of OpenAI's shapes, with the cost if the server gives one.
pub(super) fn openai_usage(usage: &Seen<'_>) -> Option<Tokens> {
    if !usage.is_object() {
        return None;
    }
    let cost = reported_cost(usage);
    let counts = Counts {
        has_cost: cost.is_some(),
        ..Counts::of_openai(usage)
    };
    let tokens = counts.tokens()?;
    Some(match cost {
        Some(cost) => tokens.with_cost(cost),
        None => tokens,
    })
}

/// What xAI, Perplexity or OpenRouter says that the call cost.
fn reported_cost(usage: &Seen<'_>) -> Option<Usd> {
    if let Some(ticks) = usage.get("cost_in_usd_ticks").as_u64() {
        return format!("{ticks}e-{TICKS_IN_A_DOLLAR_EXPONENT}")
            .parse()
            .ok();
    }
    let cost =
        dollars(usage.get("cost")).or_else(|| dollars(usage.get("cost").get("total_cost")))?;
    // With the user's own key that is only OpenRouter's fee, and the model's provider bills the rest.
    if usage.get("is_byok").as_bool() == Some(true) {
        return Some(cost + dollars(usage.get("cost_details").get("upstream_inference_cost"))?);
    }
    Some(cost)
}

/// The number as it was written, to the twelve places that money has.
fn dollars(number: &Seen<'_>) -> Option<Usd> {
    let number = number.as_f64()?;
    number
        .to_string()
        .parse()
        .or_else(|_| format!("{number:.12}").parse())
        .ok()
}

//! List prices in US dollars, at the standard tier.

use handoff_runtime::internal::price_changing;
use handoff_runtime::{Price, Usd};
use jiff::Timestamp;

use crate::codec::{CODE, SEARCH};
use crate::provider::Provider;

/// The day on which the built-in prices were read.
pub const PRICES_AS_OF: &str = "2026-12-25";

/// Thousandths of a dollar for a million tokens: input, cache read, cache write, output.
fn rates([input, read, write, output]: [u64; 4]) -> Price {
    let usd = |thousandths: u64| Usd::micros(thousandths * 1000);
    Price::new(usd(input), usd(output)).cache_read(usd(read)).cache_write(usd(write))
}

/// The tools that a provider runs itself, each with its fee for one use.
pub(crate) fn hosted_fees(provider: Provider) -> Vec<(&'static str, Usd)> {
    let (search, code) = match provider {
        Provider::OpenAi => (10_000, 30_000),
        Provider::Anthropic => (10_000, 0),
        Provider::Gemini => (14_000, 0),
        Provider::Mistral => (30_000, 30_000),
        Provider::OpenAiChat | Provider::Ollama => return Vec::new(),
    };
    vec![(SEARCH, Usd::micros(search)), (CODE, Usd::micros(code))]
}

fn gpt(base: [u64; 4]) -> Price {
    let [input, read, write, output] = base;
    rates(base).above(272_000, rates([input * 2, read * 2, write * 2, output * 3 / 2]))
}

fn gemini(input: u64, read: u64, output: u64) -> Price {
    rates([input, read, input, output])
}

fn mistral(input: u64, output: u64) -> Price {
    rates([input, input / 10, input, output])
}

/// The price of a model by its exact name. A guess from a like name could be too low, so there is none.
pub(crate) fn list_price(model: &str) -> Option<Price> {
    Some(match model {
        "gpt-6.3-astra" | "gpt-6.2-astra" => gpt([8000, 400, 10_000, 40_000]),
        "gpt-6.2-sol" | "gpt-6.1-sol" => gpt([2000, 100, 2500, 10_000]),
        "gpt-6.1-terra" => gpt([1000, 50, 1250, 5000]),
        "gpt-6-luna" => gpt([100, 10, 125, 500]),
        "gpt-5.6-sol" => gpt([5000, 500, 6250, 30_000]),
        "gpt-5.6-terra" => gpt([2000, 200, 2500, 12_000]),
        "gpt-5.6-luna" => gpt([200, 20, 250, 1200]),
        "gpt-4o" => rates([2500, 1250, 2500, 10_000]),
        "gpt-4o-mini" => rates([150, 75, 150, 600]),
        "claude-fable-5-2" => rates([8000, 200, 10_000, 40_000]),
        "claude-opus-5-6" | "claude-opus-5-5" => rates([4000, 200, 5000, 20_000]),
        "claude-sonnet-5-6" | "claude-sonnet-5-5" => rates([2000, 100, 2500, 10_000]),
        "claude-haiku-5-5" => rates([100, 10, 125, 500]).above(100_000, rates([500, 50, 625, 2500])),
        "gemini-4-carbon" => gemini(4000, 200, 20_000),
        "gemini-4-neon" => gemini(3000, 150, 15_000),
        "gemini-4-hydrogen" => gemini(1500, 75, 7500),
        "gemini-3.8-flash" => {
            let new_year: Timestamp = "2027-01-01T00:00:00Z".parse().ok()?;
            price_changing(gemini(750, 75, 3750), new_year, gemini(1500, 150, 7500))
        }
        "gemini-3.5-flash-lite" => gemini(300, 30, 2500),
        "gemini-3.1-pro-preview" => gemini(2000, 200, 12_000).above(200_000, rates([4000, 400, 4000, 18_000])),
        "mistral-large-4" | "mistral-large-latest" => mistral(700, 2100),
        "mistral-medium-3-5" | "mistral-medium-latest" => mistral(1500, 7500),
        "mistral-small-2603" | "mistral-small-latest" => mistral(150, 600),
        // The peak rates: off-peak calls are billed at half.
        "deepseek-flash" => rates([300, 6, 300, 1200]),
        "deepseek-v4-pro" => rates([1320, 44, 1320, 3960]),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use handoff_runtime::Tokens;

    use super::*;

    #[test]
    fn list_prices_cover_caches_and_long_contexts() {
        for (model, tokens, cost) in [
            ("mistral-large-latest", Tokens::new(1_000_000, 1_000_000), "2.80"),
            ("claude-sonnet-5-6", Tokens::new(1532, 33).with_cache(1111, 418), "0.0014921"),
            ("claude-haiku-5-5", Tokens::new(100_000, 1000), "0.0105"),
            ("claude-haiku-5-5", Tokens::new(100_001, 1000), "0.0525005"),
            ("gpt-6.2-sol", Tokens::new(300_000, 1000).with_cache(100_000, 0), "0.835"),
        ] {
            assert_eq!(list_price(model).unwrap().cost(&tokens), cost.parse().unwrap(), "{model}");
        }
        assert_eq!(list_price("gpt-6.2-sol-pro"), None);
    }
}

//! What a listed model's calls are held at and what they come to, by service tier and region.

use handoff_runtime::internal::{dearer_price, price_in_percent};
use handoff_runtime::{Price, Tokens, Usd};

use crate::catalogue::Host;
use crate::codec::{CODE, Dialect, SEARCH};
use crate::provider::Provider;
use crate::target::Target;

/// What a faster tier is taken to cost where the catalogue does not say, as a percentage of the standard one.
const UNLISTED_TIERS: [(&str, u64); 2] = [("priority", 200), ("ultrafast", 600)];

/// How a reply says that it was served.
#[derive(Debug, Default)]
pub(crate) struct Served {
    pub tier: Option<String>,
    /// In one part of the world, and not wherever there was room.
    pub is_regional: bool,
}

#[derive(Debug)]
pub(crate) struct Tariff {
    standard: Price,
    tiers: Vec<(String, Price)>,
    /// The tier that a request is served at, unless its reply names another.
    usual_tier: String,
    /// The dearest tier at which it can be served.
    dearest_tier: String,
    regional_percent: u64,
    regional: Regional,
    /// Nothing but the fees of hosted tools.
    fees: Price,
    search_fee_is_per_call: bool,
}

/// When the price for keeping a call in one part of the world applies.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Regional {
    Never,
    /// The account decides, and the reply tells.
    IfReported,
    Always,
}

/// The tools that a provider runs itself, each with its fee for one use.
pub(crate) fn hosted_fees(target: &Target) -> Vec<(&'static str, Usd)> {
    let (search, code) = match target.provider {
        Provider::OpenAi => (Usd::cents(1), Usd::cents(3)),
        Provider::Anthropic => (Usd::cents(1), Usd::ZERO),
        Provider::Gemini => {
            let listed = target
                .listing
                .as_ref()
                .and_then(|listing| listing.entry.search);
            (listed.unwrap_or(Usd::micros(14_000)), Usd::ZERO)
        }
        Provider::Mistral => (Usd::cents(3), Usd::cents(3)),
        _ => return Vec::new(),
    };
    vec![(SEARCH, search), (CODE, code)]
}

/// The catalogue's word for a tier that a request or a reply names.
fn tier_name(tier: &str) -> String {
    match tier.to_lowercase().trim_start_matches("on_demand_") {
        "fast" => "priority".into(),
        other => other.into(),
    }
}

impl Tariff {
    /// Nothing for a model that is not listed.
    pub(crate) fn new(target: &Target, is_regional: bool) -> Option<Self> {
        let listing = target.listing.as_ref()?;
        let entry = &listing.entry;
        let standard = entry.price.to_price();

        let mut tiers: Vec<_> = entry
            .tiers
            .iter()
            .map(|(tier, price)| (tier.clone(), price.to_price()))
            .collect();
        // Anthropic's priority is capacity that was paid for ahead.
        if target.dialect != Dialect::Anthropic {
            tiers.extend(
                UNLISTED_TIERS
                    .map(|(tier, percent)| (tier.into(), price_in_percent(&standard, percent))),
            );
        }

        let named = target.service_tier.as_deref().map(tier_name);
        let account_decides = match named.as_deref() {
            Some(tier) => tier == "auto",
            None => target.is_openai_model(),
        };
        // A request for the cheap tier is not taken at its word.
        let usual_tier = named.filter(|tier| tier != "flex").unwrap_or_default();

        let regional = match listing.listed_by {
            _ if is_regional => Regional::Always,
            Host::Anthropic if target.dialect == Dialect::Anthropic => Regional::IfReported,
            _ => Regional::Never,
        };
        Some(Self {
            standard,
            tiers,
            dearest_tier: if account_decides {
                "priority".into()
            } else {
                usual_tier.clone()
            },
            usual_tier,
            regional_percent: entry.regional_percent.unwrap_or(100),
            regional,
            fees: hosted_fees(target)
                .into_iter()
                .fold(Price::free(), |fees, (tool, fee)| fees.fee(tool, fee)),
            search_fee_is_per_call: entry.search_fee_is_per_call,
        })
    }

    fn at_tier(&self, tier: &str) -> &Price {
        self.tiers
            .iter()
            .find(|(name, _)| name == tier)
            .map_or(&self.standard, |(_, price)| price)
    }

    fn in_region(&self, price: &Price, is_regional: bool) -> Price {
        price_in_percent(
            price,
            if is_regional {
                self.regional_percent
            } else {
                100
            },
        )
    }

    /// What a call costs unless its reply says otherwise.
    pub(crate) fn usual_price(&self) -> Price {
        self.in_region(
            self.at_tier(&self.usual_tier),
            self.regional == Regional::Always,
        )
    }

    /// What a call can cost at most.
    pub(crate) fn dearest_price(&self) -> Price {
        let dearest = dearer_price(
            self.at_tier(&self.dearest_tier).clone(),
            self.standard.clone(),
        );
        self.in_region(&dearest, self.regional != Regional::Never)
    }

    /// What a call came to, fees included.
    pub(crate) fn cost(&self, tokens: &Tokens, served: &Served) -> Usd {
        let reported = served
            .tier
            .as_deref()
            .map(tier_name)
            .filter(|tier| tier != "auto");
        let price = self.at_tier(reported.as_deref().unwrap_or(&self.usual_tier));
        let for_tokens = if served.is_regional || self.regional == Regional::Always {
            self.in_region(price, true).cost(tokens)
        } else {
            price.cost(tokens)
        };

        let most_searches = if self.search_fee_is_per_call {
            1
        } else {
            u64::MAX
        };
        let uses = Tokens::default()
            .with_uses(SEARCH, tokens.uses(SEARCH).min(most_searches))
            .with_uses(CODE, tokens.uses(CODE));
        for_tokens + self.fees.cost(&uses)
    }
}

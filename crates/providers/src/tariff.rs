//! What a listed model's calls are held at and what they come to, by service tier and region.

use std::sync::Arc;

use handoff_runtime::internal::providers::{dearer_price, price_in_percent};
use handoff_runtime::{Price, Tokens, Usd};

use crate::catalogue::{self, Host, Listing};
use crate::codec::{CODE, Dialect, SEARCH};
use crate::provider::Provider;
use crate::target::Target;

/// What a faster tier is taken to cost where the catalogue does not say, as a percentage of the standard one.
const UNLISTED_TIERS: [(Tier, u64); 2] = [(Tier::Priority, 200), (Tier::Ultrafast, 600)];

/// A service tier, by what it means for the price.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Tier {
    /// Left to the account.
    Auto,
    Flex,
    Standard,
    Priority,
    Ultrafast,
    Unknown,
}

impl Tier {
    /// The tier that a request, a reply or the catalogue names.
    pub(crate) fn named(name: &str) -> Self {
        let name = name.to_lowercase();
        let word = ["on_demand_", "service_tier_", "traffic_type_"]
            .iter()
            .find_map(|prefix| name.strip_prefix(prefix));
        match word.unwrap_or(&name) {
            "" | "auto" | "unspecified" => Self::Auto,
            "flex" => Self::Flex,
            "default" | "standard" | "standard_only" | "on_demand" => Self::Standard,
            // Capacity that was paid for ahead has no price for a token.
            "scale" | "reserved" | "provisioned_throughput" => Self::Standard,
            "priority" | "fast" => Self::Priority,
            "ultrafast" => Self::Ultrafast,
            _ => Self::Unknown,
        }
    }
}

/// What a data zone of Azure's is taken to cost where the catalogue does not say, as a percentage of the global price.
pub(crate) fn azure_zone_percent(zone: &str) -> Option<u64> {
    match zone {
        "global" => Some(100),
        "us" | "eu" | "apac" => Some(120),
        "us-gov" => Some(140),
        _ => None,
    }
}

/// How a reply says that it was served.
#[derive(Debug, Default)]
pub(crate) struct Served {
    pub model: Option<String>,
    pub tier: Option<String>,
    /// In one part of the world, and not wherever there was room.
    pub is_regional: bool,
}

#[derive(Debug)]
pub(crate) struct Tariff {
    target: Arc<Target>,
    standard: Price,
    tiers: Vec<(Tier, Price)>,
    /// The tier that a request is served at, unless its reply names another.
    usual_tier: Tier,
    /// The dearest tier at which it can be served.
    dearest_tier: Tier,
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

impl Tariff {
    /// Nothing for a model that is not listed.
    pub(crate) fn new(target: &Arc<Target>, is_regional: bool) -> Option<Self> {
        Some(Self::of(target, target.listing.as_ref()?, is_regional))
    }

    fn of(target: &Arc<Target>, listing: &Listing, is_regional: bool) -> Self {
        let entry = &listing.entry;
        let standard = entry.price.to_price();

        let mut tiers: Vec<_> = entry
            .tiers
            .iter()
            .map(|(tier, price)| (Tier::named(tier), price.to_price()))
            .collect();
        // Anthropic's priority is capacity that was paid for ahead.
        if target.dialect != Dialect::Anthropic {
            tiers.extend(
                UNLISTED_TIERS.map(|(tier, percent)| (tier, price_in_percent(&standard, percent))),
            );
        }

        let named = target.service_tier.as_deref().map(Tier::named);
        let usual_tier = match named {
            Some(Tier::Priority) => Tier::Priority,
            Some(Tier::Ultrafast | Tier::Unknown) => Tier::Ultrafast,
            // A request for the cheap tier is not taken at its word.
            None | Some(Tier::Auto | Tier::Flex | Tier::Standard) => Tier::Standard,
        };
        let dearest_tier = match named {
            Some(Tier::Auto) => Tier::Priority,
            None if target.is_openai_model() => Tier::Priority,
            _ => usual_tier,
        };

        let zone_percent = match (target.provider, &target.region) {
            (Provider::Azure, Some(zone)) if !listing.is_for_region => azure_zone_percent(zone),
            _ => None,
        };
        let regional = match listing.listed_by {
            _ if is_regional || zone_percent.is_some() => Regional::Always,
            Host::Anthropic if target.dialect == Dialect::Anthropic => Regional::IfReported,
            _ => Regional::Never,
        };
        Self {
            target: target.clone(),
            standard,
            tiers,
            dearest_tier,
            usual_tier,
            regional_percent: zone_percent.or(entry.regional_percent).unwrap_or(100),
            regional,
            fees: hosted_fees(target)
                .into_iter()
                .fold(Price::free(), |fees, (tool, fee)| fees.fee(tool, fee)),
            search_fee_is_per_call: entry.search_fee_is_per_call,
        }
    }

    fn at_tier(&self, tier: Tier) -> &Price {
        self.tiers
            .iter()
            .find(|(name, _)| *name == tier)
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
            self.at_tier(self.usual_tier),
            self.regional == Regional::Always,
        )
    }

    /// What a call can cost at most.
    pub(crate) fn dearest_price(&self) -> Price {
        let dearest = dearer_price(
            self.at_tier(self.dearest_tier).clone(),
            self.standard.clone(),
        );
        self.in_region(&dearest, self.regional != Regional::Never)
    }

    /// What a call came to. Only a host that is known to report its bill may report less than the list price.
    pub(crate) fn cost(&self, tokens: &Tokens, served: &Served) -> Usd {
        let reported = tokens.cost().unwrap_or(Usd::ZERO);
        let reports_its_bill = matches!(self.target.host, Some(Host::OpenRouter | Host::XAi));
        if reports_its_bill && reported > Usd::ZERO {
            return reported;
        }

        let as_named = self.list_cost(tokens, served);
        let as_deployed = self
            .of_deployed_model(served)
            .map_or(Usd::ZERO, |tariff| tariff.list_cost(tokens, served));
        reported.max(as_named).max(as_deployed)
    }

    /// A deployment on Azure can have any name, even another model's. Its reply names the one that is billed.
    fn of_deployed_model(&self, served: &Served) -> Option<Self> {
        let target = &self.target;
        if target.host != Some(Host::Azure) {
            return None;
        }
        let listing = catalogue::find(
            target.host,
            target.region.as_deref(),
            served.model.as_ref()?,
        )?;
        Some(Self::of(target, &listing, false))
    }

    /// What a call comes to by the catalogue, fees included.
    fn list_cost(&self, tokens: &Tokens, served: &Served) -> Usd {
        let price = self.at_tier(match served.tier.as_deref().map(Tier::named) {
            None | Some(Tier::Auto) => self.usual_tier,
            Some(Tier::Unknown) => self.dearest_tier,
            Some(tier) => tier,
        });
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

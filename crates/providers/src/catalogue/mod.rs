//! The prices, limits and rules of models, by host and name. `scripts/catalogue.py` writes the table.

mod host;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use handoff_runtime::internal::providers::price_changing;
use handoff_runtime::{Price, Usd};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Deserialize;

pub(crate) use self::host::Host;

/// The day on which the built-in prices were read.
pub const PRICES_AS_OF: &str = include_str!("date.txt");

/// A host, a name in lower case, and the rest as JSON. They are sorted, and only a row that is asked for is parsed.
static ROWS: LazyLock<Vec<(&str, &str, &str)>> = LazyLock::new(|| {
    let row = |line: &'static str| {
        let (host, rest) = line.split_once('\t')?;
        let (name, entry) = rest.split_once('\t')?;
        Some((host, name, entry))
    };
    include_str!("models.tsv").lines().filter_map(row).collect()
});

/// A model as one host lists it.
#[derive(Debug)]
pub(crate) struct Listing {
    /// The host that serves it, or else its maker.
    pub listed_by: Host,
    /// The price is listed for the region that was asked for.
    pub is_for_region: bool,
    pub entry: Entry,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    pub price: ListedPrice,
    /// The prices of service tiers other than the standard one.
    #[serde(default)]
    pub tiers: BTreeMap<String, ListedPrice>,
    /// The price of a call that is kept in one part of the world, as a percentage of the usual one.
    pub regional_percent: Option<u64>,
    /// The fee for a search, where that depends on the model.
    pub search: Option<Usd>,
    #[serde(default)]
    pub search_fee_is_per_call: bool,
    pub window: Option<u64>,
    pub output: Option<u64>,
    /// The most tokens for an image.
    pub image: Option<u64>,
    /// The most tokens for a page of a PDF.
    pub page: Option<u64>,
    pub reasons: Option<Reasons>,
    #[serde(default)]
    pub refuses_sampling: bool,
    #[serde(default)]
    pub refuses_forced_tool: bool,
    #[serde(default)]
    pub responses_only: bool,
    pub retires: Option<Date>,
}

/// When a model reasons.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reasons {
    Always,
    ByDefault,
    OnRequest,
}

/// The prices of a million tokens of input, cache read, cache write and output.
type Rates = [Usd; 4];

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ListedPrice {
    rates: Rates,
    /// The rates of a call whose input is over this many tokens.
    long: Option<(u64, Rates)>,
    /// The price from this day on.
    change: Option<(Date, Box<ListedPrice>)>,
}

impl ListedPrice {
    pub(crate) fn to_price(&self) -> Price {
        let of_rates = |[input, read, write, output]: Rates| {
            Price::new(input, output)
                .cache_read(read)
                .cache_write(write)
        };
        let mut price = of_rates(self.rates);
        if let Some((above, rates)) = self.long {
            price = price.above(above, of_rates(rates));
        }
        if let Some((day, next)) = &self.change
            && let Ok(midnight) = day.to_zoned_datetime(TimeZone::UTC)
        {
            price = price_changing(price, midnight.timestamp(), next.to_price());
        }
        price
    }

    fn is_free(&self) -> bool {
        self.rates == [Usd::ZERO; 4]
    }
}

/// The model as its host lists it, or else as its maker does. A like name could be a dearer model, and never counts.
pub(crate) fn find(host: Option<Host>, region: Option<&str>, model: &str) -> Option<Listing> {
    let model = model.to_lowercase();
    let name = listed_form(host, &model);
    let names = spellings(name);
    let listed_by = |host: Host| {
        let in_region = region.and_then(|region| {
            names
                .iter()
                .find_map(|name| entry(host, &format!("{region}/{name}")))
        });
        let is_for_region = in_region.is_some();
        let entry = in_region.or_else(|| names.iter().find_map(|name| entry(host, name)))?;
        Some(Listing {
            listed_by: host,
            is_for_region,
            entry,
        })
    };

    let own = host.and_then(listed_by).or_else(|| match host {
        Some(Host::BedrockMantle) => listed_by(Host::Bedrock),
        _ => None,
    });
    // What a maker gives away, another host may charge for.
    own.or_else(|| {
        Host::MAKERS
            .into_iter()
            .filter_map(listed_by)
            .find(|listing| !listing.entry.price.is_free())
    })
}

fn entry(host: Host, name: &str) -> Option<Entry> {
    let at = ROWS
        .binary_search_by(|row| (row.0, row.1).cmp(&(host.name(), name)))
        .ok()?;
    serde_json::from_str(ROWS[at].2).ok()
}

/// A name without what tells one account's copy of a model from another's.
fn listed_form(host: Option<Host>, name: &str) -> &str {
    if let Some(rest) = name.strip_prefix("ft:") {
        return &name[.."ft:".len() + rest.find(':').unwrap_or(rest.len())];
    }
    if name.starts_with("arn:") {
        return name.rsplit('/').next().unwrap_or(name);
    }
    // Vertex's Chat Completions endpoint puts the publisher before Gemini's names.
    let prefix = if host == Some(Host::Vertex) {
        "google/gemini"
    } else {
        "models/"
    };
    match name.split_once('/') {
        Some((_, rest)) if name.starts_with(prefix) => rest,
        _ => name,
    }
}

/// The names to look for, in order. A snapshot may cost more than its family, however its date is written.
fn spellings(name: &str) -> Vec<String> {
    let family = without_date(name);
    let date = name[family.len()..].replace(['-', '@'], "");
    let mut names = vec![name.to_owned()];
    if date.starts_with("20") {
        names.extend([
            format!("{family}-{}-{}-{}", &date[..4], &date[4..6], &date[6..]),
            format!("{family}-{date}"),
            format!("{family}@{date}"),
        ]);
    }
    names.push(family.into());
    names
}

/// `gpt-6-luna-2026-10-01`, `claude-opus-5-20260901` or `claude-opus-5@20260901` without its date.
fn without_date(name: &str) -> &str {
    let ends_in = |pattern: &str| {
        let (stem, end) = name.split_at_checked(name.len().checked_sub(pattern.len())?)?;
        let fits = |(wanted, found): (char, char)| {
            if wanted == '#' {
                found.is_ascii_digit()
            } else {
                wanted == found
            }
        };
        pattern.chars().zip(end.chars()).all(fits).then_some(stem)
    };
    [
        "-20##-##-##",
        "-20######",
        "@20######",
        "@default",
        "@latest",
    ]
    .into_iter()
    .find_map(ends_in)
    .unwrap_or(name)
}

/// The name that `model` most likely misspells, among its host's names or else the makers'.
pub(crate) fn like_name(host: Option<Host>, model: &str) -> Option<&'static str> {
    let model = model.to_lowercase();
    let hosts = host
        .as_ref()
        .map_or(&Host::MAKERS[..], std::slice::from_ref);
    let most_edits = (model.len() / 5).min(4);
    let names = ROWS
        .iter()
        .filter(|row| hosts.iter().any(|host| host.name() == row.0))
        .map(|row| row.1);
    let close = names.filter(|name| name.len().abs_diff(model.len()) <= most_edits);
    // Of names that are equally close, the one that shares more of its start is the better guess.
    let shared_start = |name: &str| {
        name.bytes()
            .zip(model.bytes())
            .take_while(|(one, other)| one == other)
            .count()
    };
    close
        .map(|name| {
            (
                strsim::osa_distance(&model, name),
                std::cmp::Reverse(shared_start(name)),
                name,
            )
        })
        .filter(|(edits, ..)| *edits <= most_edits)
        .min()
        .map(|(.., name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_parses_and_they_are_sorted() {
        for (host, name, entry) in ROWS.iter() {
            serde_json::from_str::<Entry>(entry)
                .unwrap_or_else(|error| panic!("{host} {name}: {error}"));
        }
        assert!(ROWS.len() > 3000 && ROWS.is_sorted_by_key(|row| (row.0, row.1)));
        assert!(PRICES_AS_OF.parse::<Date>().is_ok());
    }
}

//! What is known against a model's settings before any call is made.

use handoff_runtime::Media;
use handoff_runtime::internal::providers::{Adviser, IntendedUse, ModelWarning};
use jiff::tz::TimeZone;

use crate::catalogue::{self, Entry, Host, Listing, Reasons};
use crate::codec::Dialect;
use crate::documents::{self, PAGE_TOKENS};
use crate::provider::Provider;
use crate::target::Target;
use crate::tariff::Tier;

/// On Chat Completions these refuse function tools while they reason.
const NO_TOOLS_WITH_REASONING: [&str; 3] = ["gpt-5.4", "gpt-5.6", "gpt-6"];

/// The words for an effort that some provider takes.
const EFFORTS: [&str; 8] = [
    "none", "minimal", "low", "medium", "high", "xhigh", "max", "default",
];

fn warning(
    key: &'static str,
    fault: impl Into<String>,
    help: impl Into<String>,
) -> Option<ModelWarning> {
    Some(ModelWarning {
        key,
        fault: fault.into(),
        help: help.into(),
    })
}

impl Adviser for Target {
    fn document_tokens(&self, document: &Media) -> u64 {
        let page = self.listing.as_ref().and_then(|listing| listing.entry.page);
        self.within_window(documents::most_tokens(
            document,
            page.unwrap_or(PAGE_TOKENS),
        ))
    }

    fn like_name(&self) -> Option<String> {
        if self.listing.is_some() || self.provider == Provider::Ollama {
            return None;
        }
        catalogue::like_name(self.host, &self.model).map(Into::into)
    }

    fn warnings(&self, intended: &IntendedUse<'_>) -> Vec<ModelWarning> {
        let Some(listing) = &self.listing else {
            return self.misspelt(intended).into_iter().collect();
        };
        let entry = &listing.entry;
        let warnings = [
            self.borrowed_price(listing, intended),
            self.retired(listing),
            self.wrong_api(entry, intended),
            self.refused_sampling(entry, intended),
            self.refused_effort(entry, intended),
            unknown_effort(intended),
            self.unknown_tier(intended),
            too_much_output(entry, intended),
        ];
        warnings.into_iter().flatten().collect()
    }
}

impl Target {
    fn misspelt(&self, intended: &IntendedUse<'_>) -> Option<ModelWarning> {
        // Whoever sets a price knows that the name is not listed, and a server of one's own has names of its own.
        if intended.has_own_price || self.host.is_none() {
            return None;
        }
        warning(
            "model",
            "is not in the catalogue",
            format!("did you mean `{}`?", self.like_name()?),
        )
    }

    fn borrowed_price(
        &self,
        listing: &Listing,
        intended: &IntendedUse<'_>,
    ) -> Option<ModelWarning> {
        let is_own = self.host == Some(listing.listed_by) || listing.listed_by == Host::Bedrock;
        if is_own || intended.has_own_price {
            return None;
        }
        let host = self.host.map_or(self.server.as_str(), |host| host.name());
        let fault = format!(
            "is counted at the list price of `{}`, since what `{host}` charges for it is not known",
            listing.listed_by.name()
        );
        warning("model", fault, "set its `price`")
    }

    fn unknown_tier(&self, intended: &IntendedUse<'_>) -> Option<ModelWarning> {
        let tier = self.service_tier.as_deref()?;
        if Tier::named(tier) != Tier::Unknown || intended.has_own_price {
            return None;
        }
        warning(
            "service_tier",
            format!("has no tier `{tier}` that is known, so it is held at the dearest price"),
            "write `default`, `auto`, `flex` or `priority`, or set its `price`",
        )
    }

    fn retired(&self, listing: &Listing) -> Option<ModelWarning> {
        let today = jiff::Timestamp::now()
            .to_zoned_datetime(TimeZone::UTC)
            .date();
        let day = listing
            .entry
            .retires
            .filter(|day| *day <= today && self.host == Some(listing.listed_by))?;
        warning(
            "model",
            format!("was due to be shut down on {day}"),
            "move to a current model",
        )
    }

    fn wrong_api(&self, entry: &Entry, intended: &IntendedUse<'_>) -> Option<ModelWarning> {
        if self.dialect != Dialect::Chat || !self.is_openai_model() {
            return None;
        }
        let responses = match self.provider {
            Provider::Azure => {
                "take /chat/completions off `base_url`, so that the Responses API is used"
            }
            _ => "use the provider `openai`, which speaks the Responses API",
        };
        if entry.responses_only {
            return warning("model", "is not served on Chat Completions", responses);
        }

        let is_restricted = NO_TOOLS_WITH_REASONING
            .iter()
            .any(|family| self.model.starts_with(family));
        if !(intended.has_tools && is_restricted && reasons(entry, intended)) {
            return None;
        }
        let fault = "refuses tools and handoffs on Chat Completions while it reasons";
        warning("model", fault, or_stop_reasoning(responses, entry))
    }

    fn refused_sampling(&self, entry: &Entry, intended: &IntendedUse<'_>) -> Option<ModelWarning> {
        let key = intended.sampling_key?;
        if self.dialect == Dialect::Anthropic && entry.refuses_sampling {
            return warning(key, format!("refuses `{key}`"), "leave it out");
        }
        if self.is_openai_model() && reasons(entry, intended) {
            return warning(
                key,
                format!("refuses `{key}` while it reasons"),
                or_stop_reasoning("leave it out", entry),
            );
        }
        None
    }

    fn refused_effort(&self, entry: &Entry, intended: &IntendedUse<'_>) -> Option<ModelWarning> {
        if !self.is_openai_model() {
            return None;
        }
        match (intended.effort?, entry.reasons) {
            ("none", Some(Reasons::Always)) => {
                warning("effort", "always reasons, and refuses `none`", "use `low`")
            }
            (_, None) if self.model.starts_with("gpt-4") => warning(
                "effort",
                "does not reason, and refuses `effort`",
                "leave it out",
            ),
            _ => None,
        }
    }
}

fn reasons(entry: &Entry, intended: &IntendedUse<'_>) -> bool {
    match (entry.reasons, intended.effort) {
        (Some(Reasons::Always), _) => true,
        (None, _) | (_, Some("none")) | (Some(Reasons::OnRequest), None) => false,
        _ => true,
    }
}

fn or_stop_reasoning(help: &str, entry: &Entry) -> String {
    if entry.reasons == Some(Reasons::Always) {
        help.into()
    } else {
        format!("{help}, or set `effort: none`")
    }
}

fn unknown_effort(intended: &IntendedUse<'_>) -> Option<ModelWarning> {
    let effort = intended.effort?;
    if EFFORTS.contains(&effort.to_lowercase().as_str()) {
        return None;
    }
    warning(
        "effort",
        format!("has no effort `{effort}` that is known"),
        "write one that it takes, such as `low`, `medium` or `high`",
    )
}

fn too_much_output(entry: &Entry, intended: &IntendedUse<'_>) -> Option<ModelWarning> {
    let limit = entry
        .output
        .filter(|&limit| limit < intended.max_output_tokens)?;
    warning(
        "max_output_tokens",
        format!("writes at most {limit} tokens"),
        "lower `max_output_tokens`, or leave it out",
    )
}

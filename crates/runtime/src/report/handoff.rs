//! The record of one edge taken: what chose it, among what, and what followed.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::base::Name;
use crate::base::usage::Usage;

/// What chose an edge.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChosenBy {
    /// The source's model.
    Model,
    /// The embedding router.
    Embedding,
    /// The source's model, among the few edges that scored best.
    Shortlist,
    /// The embedding router was unsure, and this is its edge for that.
    Unsure,
    /// Nothing did: it is the source's fixed edge.
    Fixed,
    /// A tool or a hook of the source, as a sub-call.
    Code,
    /// The learned router.
    Learned,
}

impl ChosenBy {
    /// Its name in reports and spans.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Embedding => "embedding",
            Self::Shortlist => "shortlist",
            Self::Unsure => "unsure",
            Self::Fixed => "fixed",
            Self::Code => "code",
            Self::Learned => "learned",
        }
    }
}

/// Why an edge was not on offer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Withheld {
    /// Its `when` did not hold.
    When,
    /// Its `max` was used up.
    Max,
    /// The depth cap was reached.
    Depth,
    /// The run was landing softly.
    SoftLanding,
    /// Only a tool or a hook takes it.
    ForCode,
}

impl Withheld {
    /// Its name in reports and spans.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::When => "when",
            Self::Max => "max",
            Self::Depth => "depth",
            Self::SoftLanding => "soft_landing",
            Self::ForCode => "for_code",
        }
    }
}

/// A map that is only ever listed. It is mostly empty, and then takes a quarter of the room of an `IndexMap`.
#[derive(Debug, Clone)]
pub(crate) struct ByName<T>(Box<[(Name, T)]>);

impl<T> ByName<T> {
    pub(crate) fn iter(&self) -> std::slice::Iter<'_, (Name, T)> {
        self.0.iter()
    }
}

impl<T> Default for ByName<T> {
    fn default() -> Self {
        Self(Box::default())
    }
}

impl<T> From<IndexMap<Name, T>> for ByName<T> {
    fn from(map: IndexMap<Name, T>) -> Self {
        Self(map.into_iter().collect())
    }
}

impl<T: Serialize> Serialize for ByName<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ByName<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IndexMap::deserialize(deserializer).map(Self::from)
    }
}

/// The record of one edge taken.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Handoff {
    pub(crate) from: Name,
    pub(crate) to: Name,
    pub(crate) depth: u32,
    pub(crate) reason: Option<Arc<str>>,
    pub(crate) candidates: Box<[Name]>,
    pub(crate) chosen_by: ChosenBy,
    #[serde(default)]
    pub(crate) returns: bool,
    #[serde(default)]
    pub(crate) withheld: ByName<Withheld>,
    #[serde(default)]
    pub(crate) scores: ByName<f32>,
    pub(crate) payload: Option<Arc<Value>>,
    pub(crate) history_tokens: Option<u64>,
    #[serde(default)]
    pub(crate) usage: Usage,
}

impl Handoff {
    /// The source.
    pub fn from(&self) -> &str {
        &self.from
    }

    /// The target.
    pub fn to(&self) -> &str {
        &self.to
    }

    /// The depth on arrival.
    pub fn depth(&self) -> u32 {
        self.depth
    }

    /// The reason that the model gave, if any.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// The targets that were on offer.
    pub fn candidates(&self) -> impl Iterator<Item = &str> {
        self.candidates.iter().map(|name| &**name)
    }

    /// What chose it.
    pub fn chosen_by(&self) -> ChosenBy {
        self.chosen_by
    }

    /// Whether it was a delegation.
    pub fn returns(&self) -> bool {
        self.returns
    }

    /// The targets that were not on offer, and why.
    pub fn withheld(&self) -> impl Iterator<Item = (&str, Withheld)> {
        self.withheld.iter().map(|(name, why)| (&**name, *why))
    }

    /// The router's twenty best scores, best first. A model alone gives none.
    pub fn scores(&self) -> impl Iterator<Item = (&str, f32)> {
        self.scores.iter().map(|(name, score)| (&**name, *score))
    }

    /// The transfer's typed arguments.
    pub fn payload(&self) -> Option<&Value> {
        self.payload.as_deref()
    }

    /// The tokens of history that the target was handed: its first call's input, times the history's share of the bytes.
    pub fn history_tokens(&self) -> Option<u64> {
        self.history_tokens
    }

    /// What was used from this handoff up to the next on the same path.
    pub fn usage(&self) -> Usage {
        self.usage
    }
}

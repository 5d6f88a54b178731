//! What a learned router made of one request. It is stored, as the outcome of a `Decided` row.

#![allow(missing_docs, reason = "the types' docs cover their fields")]

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::Name;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Guess {
    pub ruling: Ruling,
    /// Of the stored router. It is 0 where there is none.
    pub version: u32,
    /// The best target, unless the model's own work scored better or nothing was scored.
    pub to: Option<Name>,
    /// The lead of the best score over the second, up to 1.
    pub confidence: Option<f32>,
    /// The best among the open edges, best first.
    pub scores: Vec<(Name, f32)>,
    /// The runs of the examples that are most like the request.
    pub nearest: Vec<String>,
    /// It has learned from this very text.
    pub is_repeat: bool,
}

/// Whether a learned router decides, or else why the model does.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    Decided,
    Audited,
    SteppedBack,
    Untrained,
    Outdated,
    OtherConversation,
    NoEvidence,
    Unlike,
    Unsure,
    ModelsWork,
    Closed,
    Failed,
}

impl Guess {
    /// One for which nothing was scored.
    pub(crate) fn blank(ruling: Ruling, version: u32) -> Self {
        Self {
            ruling,
            version,
            to: None,
            confidence: None,
            scores: Vec::new(),
            nearest: Vec::new(),
            is_repeat: false,
        }
    }
}

impl Ruling {
    /// Its name in records, spans and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Decided => "decided",
            Self::Audited => "audited",
            Self::SteppedBack => "stepped_back",
            Self::Untrained => "untrained",
            Self::Outdated => "outdated",
            Self::OtherConversation => "other_conversation",
            Self::NoEvidence => "no_evidence",
            Self::Unlike => "unlike",
            Self::Unsure => "unsure",
            Self::ModelsWork => "models_work",
            Self::Closed => "closed",
            Self::Failed => "failed",
        }
    }
}

impl fmt::Display for Ruling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self {
            Self::Decided => return f.write_str("decided"),
            Self::Audited => "to check itself",
            Self::SteppedBack => "having agreed too seldom of late",
            Self::Untrained => "having learned nothing yet",
            Self::Outdated => "since the agent, its edges or the embedder have changed",
            Self::OtherConversation => "since there is more to go by than one short text",
            Self::NoEvidence => "having too little evidence",
            Self::Unlike => "since the request is unlike those it knows",
            Self::Unsure => "being unsure",
            Self::ModelsWork => "which has more to do than choose",
            Self::Closed => "since its best edge is closed",
            Self::Failed => "since the embedder failed",
        };
        write!(f, "left it to the model, {cause}")
    }
}

impl fmt::Display for Guess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.version {
            0 => write!(f, "the learned router {}", self.ruling)?,
            version => write!(f, "version {version} of the learned router {}", self.ruling)?,
        }
        if let (Some(to), Some(confidence)) = (&self.to, self.confidence) {
            write!(f, ": {to} is best, with confidence {confidence:.2}")?;
        }
        Ok(())
    }
}

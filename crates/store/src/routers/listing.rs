//! How each learned router stands.

use std::fmt;
use std::time::SystemTime;

use handoff_learn::{Fall, Summary};
use handoff_runtime::Usd;
use handoff_runtime::internal::store::RouterId;
use jiff::Timestamp;
use serde::Serialize;

use super::routings::audits;
use crate::fault::Fault;
use crate::parse;
use crate::sql::{Sql, statement};

/// A learned router's latest version, and what the router has done in the runs that are stored.
///
/// It serialises to what `handoff routers --json` prints of it.
#[derive(Debug, Clone, Serialize)]
pub struct LearnedRouter {
    topology: String,
    agent: String,
    version: u32,
    learned: Timestamp,
    #[serde(flatten)]
    summary: Summary,
    requests: u64,
    calls_saved: u64,
    saved_usd: Option<Usd>,
    audits: u64,
    audit_agreement: Option<f64>,
    stepped_back: bool,
}

impl LearnedRouter {
    /// Its topology's name.
    pub fn topology(&self) -> &str {
        &self.topology
    }

    /// The agent that it chooses for.
    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// Counted from 1.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// When it last learned.
    pub fn learned_at(&self) -> SystemTime {
        self.learned.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// How many distinct texts it was fitted to, descriptions included.
    pub fn examples(&self) -> usize {
        self.summary.examples
    }

    /// The share of requests that it is expected to decide, from ones that it was not fitted to.
    pub fn coverage(&self) -> f64 {
        self.summary.coverage
    }

    /// The share of those on which it agreed with its teacher. Nothing if it decided none.
    pub fn agreement(&self) -> Option<f64> {
        self.summary.agreement
    }

    /// How many requests have come to it, under any version.
    pub fn requests(&self) -> u64 {
        self.requests
    }

    /// How many of those it has decided alone.
    pub fn calls_saved(&self) -> u64 {
        self.calls_saved
    }

    /// Those calls, at the mean cost of the choices that its model did make. Nothing until one has had a price.
    pub fn cost_saved(&self) -> Option<Usd> {
        self.saved_usd
    }

    /// How many of its choices have been checked against the model's, up to the latest 200.
    pub fn audits(&self) -> u64 {
        self.audits
    }

    /// The share of those that were the same.
    pub fn audit_agreement(&self) -> Option<f64> {
        self.audit_agreement
    }

    /// Whether too few of them were, so that it leaves its requests to the model for now.
    pub fn has_stepped_back(&self) -> bool {
        self.stepped_back
    }
}

/// What its latest version has learned, in two lines.
impl fmt::Display for LearnedRouter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Summary {
            examples,
            decisions,
            corrections,
            cases,
            ..
        } = self.summary;
        writeln!(
            f,
            "{}, version {}: {examples} texts, from the topology and from decisions: {decisions}, corrections: {corrections}, cases: {cases}",
            self.agent, self.version
        )?;

        let coverage = 100.0 * self.summary.coverage;
        let asked = 100.0 * self.summary.agreement_asked;
        match self.summary.agreement {
            Some(agreement) => write!(
                f,
                "  of requests that it was not fitted to, it decides {coverage:.1}%, and agrees on {:.2}% of those, for {asked:.1}% asked",
                100.0 * agreement
            ),
            None if asked == 0.0 => {
                f.write_str("  it decides every request; give it cases to measure it by")
            }
            None => write!(
                f,
                "  it has too little evidence of {asked:.1}% agreement, so the model goes on choosing"
            ),
        }
    }
}

pub(crate) async fn list(sql: &mut Sql) -> Result<Vec<LearnedRouter>, Fault> {
    let latest = statement(
        "SELECT topology, agent, version, learned, summary FROM handoff_routers r WHERE version = \
         (SELECT MAX(version) FROM handoff_routers WHERE topology = r.topology AND agent = r.agent) \
         ORDER BY topology, agent",
    );
    let latest: Vec<(String, String, i64, i64, String)> = latest.all(sql).await?;

    let mut routers = Vec::new();
    for (topology, agent, version, learned, summary) in latest {
        let id = RouterId { topology, agent };
        let summary: Summary = parse(&summary)?;
        let traffic = Traffic::of(sql, &id).await?;
        let audits = audits(sql, &id).await?;
        let agreed = audits.iter().filter(|has_agreed| **has_agreed).count();

        routers.push(LearnedRouter {
            topology: id.topology,
            agent: id.agent,
            version: version.try_into().unwrap_or(u32::MAX),
            learned: Timestamp::from_millisecond(learned).unwrap_or_default(),
            requests: traffic.requests,
            calls_saved: traffic.decided,
            saved_usd: traffic.saved(),
            audits: audits.len() as u64,
            audit_agreement: (!audits.is_empty()).then(|| agreed as f64 / audits.len() as f64),
            stepped_back: Fall::among(audits, summary.agreement_asked).is_some(),
            summary,
        });
    }
    Ok(routers)
}

#[derive(Default)]
struct Traffic {
    requests: u64,
    decided: u64,
    /// The model's choices that had a price, and what they cost together.
    priced: u64,
    nanodollars: u64,
}

impl Traffic {
    async fn of(sql: &mut Sql, router: &RouterId) -> Result<Self, Fault> {
        let select = statement(
            "SELECT outcome, COUNT(*), COUNT(cost), CAST(COALESCE(SUM(cost), 0) AS BIGINT) FROM handoff_routings \
             WHERE topology = $1 AND agent = $2 GROUP BY outcome",
        );
        let select = select.text(&router.topology).text(&router.agent);
        let rows: Vec<(String, i64, i64, i64)> = select.all(sql).await?;

        let mut traffic = Self::default();
        for (outcome, requests, priced, nanodollars) in rows {
            traffic.requests += requests.unsigned_abs();
            traffic.priced += priced.unsigned_abs();
            traffic.nanodollars += nanodollars.unsigned_abs();
            if outcome == "decided" {
                traffic.decided = requests.unsigned_abs();
            }
        }
        Ok(traffic)
    }

    fn saved(&self) -> Option<Usd> {
        let mean = self.nanodollars.checked_div(self.priced)?;
        Some(Usd::micros(mean.saturating_mul(self.decided) / 1000))
    }
}

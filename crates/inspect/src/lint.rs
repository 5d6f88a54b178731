//! Descriptions that cannot tell an agent's targets apart.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use handoff_learn::Lexicon;
use handoff_runtime::internal::inspect::{
    choices_of, cosine, embed_locally, in_words, topology_of,
};
use handoff_runtime::{RuntimeBuilder, SetupError, Topology};
use serde::Serialize;

const ALIKE_IN_SPELLING: f32 = 0.5;
const ALIKE_IN_MEANING: f32 = 0.75;
/// Comparing takes the square of the count, so a hub with more targets is left out.
const MAX_TARGETS: usize = 2000;

/// English words that say nothing of what an agent is for.
const FILLER: &str = "a about agent all an and another answer any anything are as assist assistant at be by can customer deal do doe \
    else etc everything expert for from general good handle help helper helpful in is issue it job kind matter misc \
    miscellaneou more need of on or other problem querie query question request respond specialist stuff support take task \
    that the thi thing to topic use useful user variou what when with work you your";

/// A description that a router will have trouble with. It prints as a warning and what to try.
#[derive(Debug, Clone, Serialize)]
pub struct Doubt {
    kind: &'static str,
    source: String,
    agents: Vec<String>,
    message: String,
}

impl Doubt {
    /// The agent that has to choose.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The target whose description is vague, or the two whose descriptions are alike.
    pub fn agents(&self) -> &[String] {
        &self.agents
    }

    fn new(kind: &'static str, source: &str, agents: &[&str], message: String) -> Self {
        Self {
            kind,
            source: source.into(),
            agents: agents.iter().map(|&agent| agent.into()).collect(),
            message,
        }
    }

    fn alike(source: &str, pair: [&str; 2], how: &str) -> Self {
        let [a, b] = pair;
        Self::new(
            "alike",
            source,
            &pair,
            format!(
                "`{source}` chooses between `{a}` and `{b}`, {how}; say what only each of them does"
            ),
        )
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

fn telling_words(description: &str, filler: &HashSet<&str>) -> BTreeSet<String> {
    let lower = description.to_lowercase();
    let words = lower
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !filler.contains(word));
    words
        .map(|word| word.strip_suffix('s').unwrap_or(word))
        .filter(|word| !word.is_empty() && !filler.contains(word))
        .map(Into::into)
        .collect()
}

fn compared(topology: &Topology) -> impl Iterator<Item = (&str, Vec<(&str, &str)>)> {
    choices_of(topology)
        .into_iter()
        .filter(|(_, targets)| (2..=MAX_TARGETS).contains(&targets.len()))
}

fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(move |a| (a + 1..count).map(move |b| (a, b)))
}

/// Descriptions that say nothing, that are nearly a sibling's, or that a sibling's holds whole. It needs no model.
pub fn doubts(topology: &Topology) -> Vec<Doubt> {
    let (filler, mut doubts): (HashSet<&str>, _) =
        (FILLER.split_whitespace().collect(), Vec::new());
    for (source, targets) in compared(topology) {
        let words: Vec<_> = targets
            .iter()
            .map(|(_, description)| telling_words(description, &filler))
            .collect();
        for ((name, _), _) in targets
            .iter()
            .zip(&words)
            .filter(|(_, words)| words.is_empty())
        {
            let message = format!(
                "the description of `{name}` is too vague for `{source}` to choose by; name the requests that belong to it"
            );
            doubts.push(Doubt::new("vague", source, &[name], message));
        }
        let texts: Vec<String> = words
            .iter()
            .map(|words| Vec::from_iter(words.iter().map(String::as_str)).join(" "))
            .collect();
        let lexicon = Lexicon::new(&texts);
        let likeness: Vec<_> = texts.iter().map(|text| lexicon.likeness(text)).collect();
        for (a, b) in
            pairs(targets.len()).filter(|&(a, b)| !words[a].is_empty() && !words[b].is_empty())
        {
            let how = match words[a] != words[b]
                && (words[a].is_subset(&words[b]) || words[b].is_subset(&words[a]))
            {
                true => "and the description of one says all that the other's does",
                false if likeness[a][b] >= ALIKE_IN_SPELLING => {
                    "whose descriptions are nearly the same"
                }
                false => continue,
            };
            doubts.push(Doubt::alike(source, [targets[a].0, targets[b].0], how));
        }
    }
    doubts
}

/// [`doubts`], and pairs that the builder's embedder finds alike in meaning. It fails unless that runs in this process.
pub async fn doubts_by_meaning(builder: &RuntimeBuilder) -> Result<Vec<Doubt>, SetupError> {
    let mut doubts = doubts(topology_of(builder));
    let known: HashSet<_> = doubts
        .iter()
        .map(|doubt| (doubt.source.clone(), doubt.agents.clone()))
        .collect();
    for (source, targets) in compared(topology_of(builder)) {
        let texts: Vec<String> = targets
            .iter()
            .map(|(name, description)| format!("{}: {description}", in_words(name)))
            .collect();
        let none = || {
            SetupError::new(
                "there is no embedder in this process",
                "use a build with the feature `local`, and no endpoint",
            )
        };
        let embedded = embed_locally(builder, &texts).await.ok_or_else(none)?;
        let embedded = embedded.map_err(|error| {
            SetupError::new(format!("the embedder failed: {error}"), "check `embedder`")
        })?;
        let vectors = embedded.vectors();
        let alike = pairs(vectors.len().min(targets.len()))
            .filter(|&(a, b)| cosine(&vectors[a], &vectors[b]) >= ALIKE_IN_MEANING);
        let found = alike.map(|(a, b)| {
            Doubt::alike(
                source,
                [targets[a].0, targets[b].0],
                "whose descriptions mean nearly the same",
            )
        });
        doubts.extend(
            found.filter(|doubt| !known.contains(&(doubt.source.clone(), doubt.agents.clone()))),
        );
    }
    Ok(doubts)
}

//! A stored run as an indented tree.

use std::sync::Arc;

use handoff_runtime::ChosenBy;
use handoff_runtime::timeline::{Act, ActKind, TimelineVisit};
use handoff_store::{StoredRun, timeline_of};

use crate::words::{self, brief};

const MAX_CHARACTERS: usize = 100;
const MAX_OFFERS: usize = 8;

/// A run as lines of text: each agent that had control, how it came to, and what it did. Long texts are cut.
pub fn run_tree(run: &StoredRun) -> String {
    let (timeline, summary) = (timeline_of(run), run.summary());
    let time = words::time(summary.time().as_millis().try_into().unwrap_or(u64::MAX));
    let mut lines = vec![
        format!(
            "run {} of {}: {}",
            summary.run_id(),
            summary.topology(),
            summary.status()
        ),
        format!("{}, {time}", words::usage(&summary.usage())),
    ];
    lines.extend(lineage(run));
    if summary.is_erased() {
        lines.push(format!(
            "path: {}\nIts content has been erased.",
            summary.path()
        ));
        return lines.join("\n");
    }
    lines.push(format!(
        "request: {}\n",
        brief(&timeline.input, 2 * MAX_CHARACTERS)
    ));
    let prelude = timeline.prelude.iter();
    lines.extend(prelude.map(|act| format!("earlier turns, summarised: {}", line(act))));
    for (number, visit) in (1..).zip(&timeline.visits) {
        let indent = "│  ".repeat(visit.level);
        lines.push(format!("{indent}{number}. {}", heading(visit)));
        lines.extend(
            on_offer(visit)
                .into_iter()
                .map(|offer| format!("{indent}│  {offer}")),
        );
        if let Some(guess) = &visit.learned {
            lines.push(format!(
                "{indent}│  {}",
                brief(&guess.to_string(), 3 * MAX_CHARACTERS)
            ));
            if !guess.nearest.is_empty() {
                lines.push(format!(
                    "{indent}│  most like the runs {}",
                    guess.nearest.join(", ")
                ));
            }
        }
        lines.extend(
            visit
                .acts
                .iter()
                .map(|act| format!("{indent}│  {}", line(act))),
        );
    }
    lines.push(String::new());
    let errors = run.report().map_or(&[][..], |report| report.errors());
    lines.extend(errors.iter().map(|error| {
        format!(
            "carried on past: {}",
            brief(error.message(), 2 * MAX_CHARACTERS)
        )
    }));
    lines.extend(run.report().map(|report| match report.stop() {
        Some(stop) => format!("{}: {}", stop.kind(), stop.message()),
        None => format!("answer: {}", report.output()),
    }));
    lines.extend(
        run.pending()
            .map(|item| format!("pending {}: {item}", item.id())),
    );
    let corrected = |correction| format!("corrected: {correction}");
    lines.extend(run.corrections().iter().map(corrected));
    lines.join("\n").trim_end().into()
}

/// The versions of its topology, and its links to other runs.
fn lineage(run: &StoredRun) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(version) = run.summary().topology_version() {
        let earlier = timeline_of(run).earlier_versions.iter().flatten();
        let earlier: Vec<&str> = earlier
            .map(String::as_str)
            .filter(|earlier| *earlier != version)
            .collect();
        lines.push(match &*earlier {
            [] => format!("version {version}"),
            earlier => format!("version {version}, after {}", earlier.join(", ")),
        });
    }
    if let Some((original, at)) = run.summary().forked_from() {
        lines.push(format!("forked from run {original} at visit {at}"));
    }
    if !run.forks().is_empty() {
        lines.push(format!("forks: {}", run.forks().join(", ")));
    }
    lines
}

/// The descriptions among which the visit's agent was chosen, with its own first.
fn on_offer(visit: &TimelineVisit) -> Vec<String> {
    let mut offered: Vec<_> = visit.offered.iter().collect();
    offered.sort_by_key(|(agent, _)| **agent != visit.agent);

    let described = |(agent, description): &(&Arc<str>, &Arc<str>)| {
        format!(
            "on offer: {}: {}",
            brief(agent, MAX_CHARACTERS),
            brief(description, 2 * MAX_CHARACTERS)
        )
    };
    let mut lines: Vec<String> = offered.iter().take(MAX_OFFERS).map(described).collect();
    if offered.len() > MAX_OFFERS {
        lines.push(format!(
            "on offer: {} more, which --html and --json give",
            offered.len() - MAX_OFFERS
        ));
    }
    lines
}

fn heading(visit: &TimelineVisit) -> String {
    let mut heading = brief(&visit.agent, MAX_CHARACTERS);
    if let Some(handoff) = &visit.handoff {
        let how = match (handoff.chosen_by(), handoff.returns()) {
            (ChosenBy::Fixed, _) => "after",
            (ChosenBy::Code, _) => "a sub-call of",
            (_, true) => "delegated by",
            (ChosenBy::Learned, _) => "chosen by the learned router of",
            _ => "chosen by",
        };
        let (rivals, reason) = (handoff.candidates().count(), handoff.reason());
        let among = if rivals > 1 {
            format!(" among {rivals}")
        } else {
            String::new()
        };
        let reason = reason
            .map(|reason| format!(": {}", brief(reason, MAX_CHARACTERS)))
            .unwrap_or_default();
        heading += &format!(
            " ({how} {}{among}{reason})",
            brief(handoff.from(), MAX_CHARACTERS)
        );
    }
    let pass = (visit.iteration > 0).then(|| format!("pass {}", visit.iteration));
    let usage = (visit.usage.calls() > 0).then(|| words::usage(&visit.usage));
    let facts: Vec<String> = [pass, usage, Some(words::time(visit.time_ms))]
        .into_iter()
        .flatten()
        .collect();
    format!("{heading}  [{}]", facts.join(", "))
}

fn line(act: &Act) -> String {
    let [detail, text] = [&act.detail, &act.text].map(|text| brief(text, MAX_CHARACTERS));
    let words = match act.kind {
        _ if act.is_running => format!("{} is running", act.name),
        ActKind::Call if act.is_error => format!("{} failed: {text}", act.name),
        ActKind::Call if detail.is_empty() => format!("says: {text}"),
        ActKind::Call => format!("calls: {detail}"),
        ActKind::Tool => format!(
            "{} {}: {text}",
            act.name,
            if act.is_error { "failed" } else { "gave" }
        ),
        ActKind::Approval | ActKind::Change => format!("{}: {text}", act.name),
        ActKind::Question => format!("{} {detail}: {text}", act.name),
    };
    if act.state.is_empty() {
        return words;
    }
    let changes = act
        .state
        .iter()
        .map(|(name, value)| format!("{name} = {value}"));
    let changes = brief(&Vec::from_iter(changes).join(", "), MAX_CHARACTERS);
    format!("{} [state: {changes}]", words.trim_end_matches([':', ' ']))
}

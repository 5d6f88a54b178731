//! How a run's ending is printed, and the exit status that it gives.

use std::io::IsTerminal;
use std::path::PathBuf;

use handoff::{Pending, Report, Scope, Status, Stop, StopDetail, StopKind};
use handoff_inspect::shell_word;
use serde_json::Value;

use crate::arguments::{Global, OutputFlags};
use crate::terminal::{self, arrows, counted, grouped, note, out};
use crate::{Exit, artefacts};

const MAX_WARNINGS: usize = 10;

/// `shown_final` says that the answer has just been streamed to stderr.
pub fn print(report: &Report, shown_final: bool, flags: &OutputFlags, global: &Global) -> Exit {
    let is_on_screen =
        shown_final && std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
    let saved = artefacts::save(report, flags.artefacts.as_deref());
    if global.json {
        out(&as_json(report, &saved).to_string());
    } else if report.status() == Status::Completed && !is_on_screen {
        out(report.output());
    }
    for failure in report.errors().iter().take(MAX_WARNINGS) {
        terminal::labelled("warning", failure.message());
    }
    if let Some(more @ 1..) = report.errors().len().checked_sub(MAX_WARNINGS) {
        terminal::labelled(
            "warning",
            &format!("and {more} more, which --json lists under `errors`"),
        );
    }
    for item in report.pending() {
        terminal::labelled("pending", &format!("{item} (item {})", item.id()));
    }
    if let Some(stop) = report.stop().filter(|_| report.status() != Status::Paused) {
        let label = if report.status() == Status::Failed {
            "error"
        } else {
            "stopped"
        };
        terminal::labelled(label, &format!("{} ({})", stop.message(), stop.kind()));
        let finished: Vec<&str> = report.outputs().map(|(name, _)| name).take(20).collect();
        if !finished.is_empty() && !global.json {
            note(&format!(
                "finished: {} (--json gives their outputs)",
                finished.join(", ")
            ));
        }
    }
    if !report.path().is_empty() {
        note(&summary(report));
    }
    if let Some(trace) = report.trace_id() {
        note(&match &flags.jaeger_url {
            Some(jaeger) => format!("trace: {}/trace/{trace}", jaeger.trim_end_matches('/')),
            None => format!("trace: {trace}"),
        });
    }
    if report.stop().is_none() && saved.contains(&None) {
        Exit::Failed
    } else {
        exit_of(report)
    }
}

/// Names the run, and how to go on with it.
pub fn advise(report: &Report, global: &Global) {
    let run = format!(
        "{}{}",
        shell_word(report.run_id()),
        if global.cluster && report.stop().is_some() {
            " --cluster"
        } else {
            ""
        }
    );
    match report.status() {
        Status::Paused if global.is_store_off() => {
            note("the store is off, so this run cannot be resumed")
        }
        _ if global.is_store_off() || report.path().is_empty() => {}
        Status::Completed => note(&format!("run: {run}")),
        Status::Paused => {
            let (answers, decisions): (Vec<&Pending>, Vec<&Pending>) = report
                .pending()
                .iter()
                .partition(|item| item.kind().wants_answer());
            if let [first, others @ ..] = &*answers {
                let id = others
                    .first()
                    .map_or(String::new(), |_| format!(" --id {}", first.id()));
                note(&format!("paused: `handoff answer {run} TEXT{id} --resume`"));
            }
            if !decisions.is_empty() {
                let all = if decisions.len() > 1 {
                    " all of them; `--id` names one"
                } else {
                    ""
                };
                note(&format!(
                    "paused: `handoff approve {run} --resume`, or `reject`{all}"
                ));
            }
        }
        // The verdict is on record, so a resume would only repeat it.
        _ if matches!(
            report.stop().and_then(Stop::detail),
            Some(StopDetail::InputBlocked | StopDetail::OutputBlocked | StopDetail::Declined)
        ) =>
        {
            note(&format!("run: {run}"))
        }
        _ => {
            let flag = report.stop().and_then(flag_to_raise).unwrap_or_default();
            note(&format!("to go on from here: handoff resume {run}{flag}"));
        }
    }
}

/// A run that its own cap has stopped would only stop again without it.
fn flag_to_raise(stop: &Stop) -> Option<&'static str> {
    match (stop.scope(), stop.kind()) {
        (Scope::Run, StopKind::Cost) => Some(" --max-cost USD"),
        (Scope::Run, StopKind::Tokens) => Some(" --max-tokens N"),
        (Scope::Run, StopKind::Calls) => Some(" --max-calls N"),
        _ => None,
    }
}

pub fn as_json(report: &Report, saved: &[Option<PathBuf>]) -> Value {
    let mut json = serde_json::json!(report);
    for (listed, path) in json["artefacts"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .zip(saved)
    {
        listed["path"] = path.as_ref().map(|path| path.to_string_lossy()).into();
    }
    json
}

pub fn exit_of(report: &Report) -> Exit {
    match report.stop().map(|stop| stop.kind()) {
        None => Exit::Completed,
        Some(StopKind::Cancelled) => Exit::Cancelled,
        Some(StopKind::Approval) => Exit::Paused,
        Some(StopKind::Invalid | StopKind::Diverged) if report.usage().calls() == 0 => {
            Exit::BadInput
        }
        Some(kind) if kind.is_limit() => Exit::Stopped,
        Some(_) => Exit::Failed,
    }
}

fn summary(report: &Report) -> String {
    let usage = report.usage();
    let mut facts = vec![
        arrows(report.path()),
        counted(usage.calls(), "call"),
        format!(
            "{} tokens in, {} out",
            grouped(usage.input_tokens()),
            grouped(usage.output_tokens())
        ),
        usage
            .cost()
            .map_or("cost unknown".into(), |cost| cost.to_string()),
    ];
    facts.extend(usage.estimated().then(|| "estimated".into()));
    let mut overruns = Vec::new();
    if usage.overrun_tokens() > 0 {
        overruns.push(counted(usage.overrun_tokens(), "token"));
    }
    if usage.overrun_cost() > handoff::Usd::ZERO {
        overruns.push(usage.overrun_cost().to_string());
    }
    if !overruns.is_empty() {
        facts.push(format!("{} over what was held", overruns.join(" and ")));
    }
    facts.extend(
        report
            .degraded()
            .iter()
            .map(|kind| format!("degraded by {kind}")),
    );
    facts.retain(|fact| !fact.is_empty());
    facts.join(" | ")
}

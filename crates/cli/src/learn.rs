//! `handoff learn`, `correct` and `routers`.

use handoff::inspect::{Cases, Learn, LearnError};
use handoff::store::{Correction, LearnedRouter};
use handoff::{Caps, SetupError};
use handoff_inspect::login;
use serde_json::json;

use crate::arguments::{CorrectArguments, Global, LearnArguments, OutputFlags};
use crate::runner::Runner;
use crate::terminal::{self, counted, grouped, inert, local_time, money, note, out, table};
use crate::{Exit, Refusal, input};

pub async fn learn(arguments: LearnArguments, global: &Global) -> Result<Exit, Refusal> {
    if global.cluster {
        return Err(SetupError::new("`learn` works in this process", "leave out --cluster").into());
    }
    let (file, caps) = arguments.setup.read_for_many()?;
    let cases = match &arguments.cases {
        Some(path) => Some(Cases::parse(
            &path.display().to_string(),
            &input::file(path)?,
        )?),
        None => None,
    };
    let store = global.lasting_store().await?;
    let before = store.routers().await?;
    let mut runner = Runner::start(file, store, OutputFlags::default(), global).await?;

    let mut learn = Learn::new(&runner.runtime);
    if let Some(cases) = cases {
        learn = learn.cases(cases);
    }
    if caps != Caps::new() {
        learn = learn.caps(caps);
    }
    let outcome = tokio::select! {
        outcome = learn.run() => Some(outcome),
        _ = runner.signals.recv() => None,
    };
    runner.finish(Exit::Completed).await;

    let learning = match outcome.ok_or(Refusal::Cancelled)? {
        Ok(learning) => learning,
        Err(LearnError::Setup(error)) => return Err(error.into()),
        Err(LearnError::Store(error)) => return Err(error.into()),
        Err(error) => return Ok(stopped(&error, global)),
    };
    if global.json {
        out(&json!(learning).to_string());
        return Ok(Exit::Completed);
    }
    for router in learning.routers() {
        out(&inert(&router.to_string()));
        let is_same = |then: &LearnedRouter| {
            then.topology() == router.topology()
                && then.agent() == router.agent()
                && then.version() == router.version()
        };
        if before.iter().any(is_same) {
            note("  there was nothing new to learn");
        }
    }
    let usage = learning.usage();
    if usage.calls() > 0 {
        note(&format!(
            "{} to the embedder, {}",
            counted(usage.calls(), "call"),
            money(usage)
        ));
    }
    Ok(Exit::Completed)
}

fn stopped(error: &LearnError, global: &Global) -> Exit {
    let (exit, help) = match error {
        LearnError::Stopped(stop) if stop.kind().is_limit() => (
            Exit::Stopped,
            "set --max-cost, --max-tokens or --max-calls higher",
        ),
        _ => (Exit::Failed, "learn again once that is mended"),
    };
    let error = SetupError::new(error.to_string(), help);
    terminal::error(&error.to_string());
    if global.json {
        out(&json!({"problems": error.problems()}).to_string());
    }
    exit
}

pub async fn correct(arguments: CorrectArguments, global: &Global) -> Result<(), Refusal> {
    let mut correction = Correction::new(arguments.to, arguments.by.unwrap_or_else(login));
    if let Some(agent) = arguments.from {
        correction = correction.with_from(agent);
    }
    if let Some(reason) = arguments.reason {
        correction = correction.because(reason);
    }

    let store = global.lasting_store().await?;
    let stored = store.correct(&arguments.run, correction).await;
    store.close().await;

    let correction = stored?;
    if global.json {
        out(&json!({"run_id": arguments.run, "correction": correction}).to_string());
    } else {
        out(&inert(&correction.to_string()));
        note(
            "if the request was a short text in a first turn, a learned router takes this in at the next `handoff learn`",
        );
    }
    Ok(())
}

pub async fn routers(global: &Global) -> Result<(), Refusal> {
    let store = global.lasting_store().await?;
    let routers = store.routers().await;
    store.close().await;

    let routers = routers?;
    if global.json {
        out(&json!({"routers": routers}).to_string());
    } else if routers.is_empty() {
        note(
            "no router has learned anything yet; `handoff learn FILE` trains those of agents with `router: learned`",
        );
    } else {
        let header = [
            "TOPOLOGY",
            "AGENT",
            "VERSION",
            "LEARNED",
            "COVERAGE",
            "AGREEMENT",
            "REQUESTS",
            "CALLS SAVED",
            "SAVED",
            "AUDITS",
        ];
        let mut rows = vec![header.map(String::from).to_vec()];
        rows.extend(routers.iter().map(row));
        out(&table(&rows, &[2, 4, 5, 6, 7, 8]));
    }
    Ok(())
}

fn row(router: &LearnedRouter) -> Vec<String> {
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    let mut audits = match router.audit_agreement() {
        Some(share) => format!("{} of {} agree", percent(share), router.audits()),
        None => "-".into(),
    };
    if router.has_stepped_back() {
        audits += "; it has stepped back";
    }
    vec![
        router.topology().into(),
        router.agent().into(),
        router.version().to_string(),
        local_time(router.learned_at()),
        percent(router.coverage()),
        router.agreement().map_or("-".into(), percent),
        grouped(router.requests()),
        grouped(router.calls_saved()),
        router
            .cost_saved()
            .map_or("-".into(), |saved| saved.to_string()),
        audits,
    ]
}

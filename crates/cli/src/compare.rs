//! `handoff compare`.

use handoff::inspect::{Compare, Comparison};
use handoff::{Caps, SetupError};

use crate::arguments::{CompareArguments, Global, OutputFlags};
use crate::batch::progress_bar;
use crate::runner::Runner;
use crate::terminal::{self, counted, inert, note, out};
use crate::values::Tolerance;
use crate::{Exit, Refusal, input};

pub async fn compare(arguments: CompareArguments, global: &Global) -> Result<Exit, Refusal> {
    if global.cluster {
        return Err(
            SetupError::new("`compare` works in this process", "leave out --cluster").into(),
        );
    }
    let (file, caps) = arguments.setup.read_for_many()?;
    let store = global.lasting_store().await?;
    let mut runner = Runner::start(file, store, OutputFlags::default(), global).await?;

    let name = runner.runtime.topology().name().to_owned();
    let mut flags = arguments.filter;
    let topology = flags.topology.get_or_insert(name).clone();
    let mut compare = Compare::new(&runner.runtime)
        .filter(flags.filter())
        .limit(arguments.limit.unwrap_or(u32::MAX))
        .concurrency(arguments.concurrency.into());
    if caps != Caps::new() {
        compare = compare.caps(caps);
    }

    let bar = progress_bar(0);
    let comparing = compare.run(|done, total| {
        bar.set_length(total);
        bar.set_position(done);
    });
    let found = tokio::select! {
        found = comparing => found.map_err(Refusal::from),
        _ = runner.signals.recv() => Err(Refusal::Cancelled),
    };
    bar.finish_and_clear();
    runner.finish(Exit::Completed).await;

    let found = found?;
    if global.json {
        out(&serde_json::json!(found).to_string());
    } else {
        out(&inert(&found.to_string()));
    }
    if found.run_count() == 0 {
        let words = format!(
            "no stored run of the topology `{topology}` matches; see `handoff runs`, and --topology"
        );
        terminal::labelled("warning", &words);
    }
    if let Some(path) = arguments.html {
        input::write_privately(&path, &found.to_html())?;
        note(&format!("wrote {}", path.display()));
    }
    Ok(exit_of(&found, arguments.max_changed))
}

fn exit_of(found: &Comparison, max_changed: Option<Tolerance>) -> Exit {
    let changed = found.changed().len() as u64;
    if max_changed.is_some_and(|most| !most.allows(changed, found.run_count())) {
        terminal::error(&format!(
            "{} would move, which is over --max-changed",
            counted(changed, "run")
        ));
        Exit::Failed
    } else if max_changed.is_some() && found.run_count() == 0 {
        terminal::error("--max-changed has no run to go by");
        Exit::Failed
    } else if found.is_stopped() {
        note("to compare the rest, raise --max-calls or --max-cost, or narrow the filters");
        Exit::Stopped
    } else if found.errors() > 0 {
        Exit::Failed
    } else {
        Exit::Completed
    }
}

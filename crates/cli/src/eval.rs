//! `handoff eval`.

use handoff::inspect::{Cases, Eval};
use handoff::store::{Store, StoreError, StoreErrorKind};
use handoff::{Limits, Pool, Request, SetupError};
use handoff_inspect::has_learned_router;
use handoff_store::teaching::copy_routers;

use crate::arguments::{EvalArguments, Global, OutputFlags};
use crate::batch::progress_bar;
use crate::runner::Runner;
use crate::terminal::{self, inert, note, out};
use crate::{Exit, Refusal, input};

pub async fn eval(arguments: EvalArguments, global: &Global) -> Result<Exit, Refusal> {
    let EvalArguments {
        setup,
        cases,
        whole_path,
        min_accuracy,
        html,
        concurrency,
        vars,
    } = arguments;
    let ((file, caps), cases) = (
        setup.read_for_many()?,
        Cases::parse(&cases.display().to_string(), &input::file(&cases)?)?,
    );
    if global.cluster {
        return Err(SetupError::new(
            "`eval` runs its cases in this process",
            "leave out --cluster",
        )
        .into());
    }
    // Trials are no runs to keep, so they stay out of the user's store and its pools.
    let mut runner = Runner::start(
        file,
        Store::in_memory().await?,
        OutputFlags::default(),
        global,
    )
    .await?;
    if has_learned_router(&runner.runtime)
        && let Some(store) = store_of_routers(global).await?
    {
        copy_routers(&store, &runner.store, runner.runtime.topology().name()).await?;
        store.close().await;
    }
    if let Err(exit) = runner.warm_up().await {
        return Ok(runner.finish(exit).await);
    }
    let request = vars
        .set_on(Request::default(), Request::var)
        .owner("eval")
        .limits(Limits::new().pool(&Pool::new("eval", caps)));
    let eval = Eval::new(&runner.runtime)
        .concurrency(concurrency.into())
        .request(request);
    let (eval, bar) = (
        if whole_path { eval.whole_path() } else { eval },
        progress_bar(cases.count()),
    );
    let found = tokio::select! {
        found = eval.run(cases, || bar.inc(1)) => found.map_err(Refusal::from),
        _ = runner.signals.recv() => Err(Refusal::Cancelled),
    };
    bar.finish_and_clear();
    runner.finish(Exit::Completed).await;
    let found = found?;
    out(&if global.json {
        serde_json::json!(found).to_string()
    } else {
        inert(&found.to_string())
    });
    if let Some(path) = html {
        input::write_privately(&path, &found.to_html())?;
        note(&format!("wrote {}", path.display()));
    }
    Ok(
        match min_accuracy.filter(|&least| found.accuracy() < least) {
            _ if found.is_stopped() => Exit::Stopped,
            _ if found.errors() > 0 => Exit::Failed,
            Some(least) => {
                terminal::error(&format!(
                    "the accuracy of {:.3} is under --min-accuracy {least}",
                    found.accuracy()
                ));
                Exit::Failed
            }
            None => Exit::Completed,
        },
    )
}

/// A store that is refused for its earlier format has no routers.
async fn store_of_routers(global: &Global) -> Result<Option<Store>, StoreError> {
    match global.existing_store().await {
        Err(error) if error.kind() == StoreErrorKind::Refused => Ok(None),
        opened => opened,
    }
}

//! `handoff worker`, and `--cluster`.

use handoff::cluster::Cluster;
use handoff::config::TopologyFile;
use handoff::{Runtime, SetupError};

use crate::arguments::{Global, OutputFlags, WorkerArguments};
use crate::runner::Runner;
use crate::terminal::note;
use crate::{Exit, Refusal};

async fn connect(global: &Global) -> Result<Cluster, Refusal> {
    if !global
        .store
        .as_deref()
        .is_some_and(|place| place.to_lowercase().starts_with("postgres"))
    {
        let help = "give --store or HANDOFF_STORE a postgres:// URL";
        return Err(SetupError::new(
            "a cluster needs PostgreSQL as its store, since machines cannot share SQLite",
            help,
        )
        .into());
    }
    Cluster::connect().await.map_err(Refusal::Unreachable)
}

pub async fn submitter(file: &TopologyFile, global: &Global) -> Result<Runtime, Refusal> {
    let builder = file.builder()?.into_inner();
    Ok(connect(global).await?.submitter(builder)?)
}

pub async fn wake(run: &str, global: &Global) -> Result<(), Refusal> {
    connect(global)
        .await?
        .wake(run)
        .await
        .map_err(Refusal::Unreachable)
}

pub async fn worker(arguments: WorkerArguments, global: &Global) -> Result<Exit, Refusal> {
    let (file, cluster) = (arguments.setup.read()?, connect(global).await?);
    let global = Global {
        cluster: false,
        ..global.clone()
    };
    let mut runner = Runner::start(
        file,
        global.lasting_store().await?,
        OutputFlags::default(),
        &global,
    )
    .await?;
    let worker = cluster
        .worker(runner.runtime.clone())?
        .concurrency(arguments.concurrency)
        .drain(arguments.drain);
    if let Err(exit) = runner.warm_up().await {
        return Ok(runner.finish(exit).await);
    }
    note(&format!(
        "taking runs of {} from the task queue {}",
        runner.runtime.topology().name(),
        worker.task_queue()
    ));
    let worked = worker.run(async { _ = runner.signals.recv().await }).await;
    let exit = runner.finish(Exit::Completed).await;
    worked.map(|()| exit).map_err(Refusal::Unreachable)
}

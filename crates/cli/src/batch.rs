//! `handoff batch`. A run's id is made of its line, so the same command finds what an earlier one did.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use futures::StreamExt;
use handoff::config::TopologyFile;
use handoff::store::{Filter, PoolBalance, PoolChange, Store};
use handoff::{Canceller, Caps, Limits, Pool, Report, Request, Scope, SetupError, StopKind};
use handoff_inspect::login;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::arguments::{BatchArguments, Global};
use crate::batch_file::{self, Line};
use crate::run::with_earlier_caps;
use crate::runner::Runner;
use crate::terminal::{self, counted, note, out};
use crate::{Exit, Refusal, artefacts, ending};

/// The first of these that any run had is the batch's.
const EXITS: [Exit; 5] = [
    Exit::Cancelled,
    Exit::BadInput,
    Exit::Failed,
    Exit::Stopped,
    Exit::Paused,
];

fn short_hash(value: &Value) -> String {
    Sha256::digest(value.to_string())[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

pub fn progress_bar(total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}");
    ProgressBar::new(total as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// Whether later runs would only meet the same end.
fn halts(report: &Report, pool: &Pool) -> bool {
    report.stop().is_some_and(|stop| {
        stop.kind() == StopKind::Store || *stop.scope() == Scope::Pool(pool.name().into())
    })
}

/// A batch's caps are stored under its name, where they would replace those of a pool that others draw on.
async fn refuse_name_of_a_pool(
    name: &str,
    file: &TopologyFile,
    store: &Store,
) -> Result<(), Refusal> {
    let is_no_batchs =
        |pool: &PoolBalance| pool.owner().is_some() || pool.balance().resets_at().is_some();
    let is_in_store = store
        .pools()
        .await?
        .iter()
        .any(|pool| pool.name() == name && is_no_batchs(pool));
    if is_in_store || file.topology()?.pool(name).is_some() {
        let message =
            format!("`{name}` is the name of a pool, whose caps the batch's would replace");
        return Err(SetupError::new(message, "give another --run-id").into());
    }
    Ok(())
}

pub async fn batch(arguments: BatchArguments, global: &Global) -> Result<Exit, Refusal> {
    let BatchArguments {
        setup,
        inputs,
        concurrency,
        request: flags,
        output,
    } = arguments;
    let ((file, caps), lines, attachments) = (
        setup.read_for_many()?,
        batch_file::read(&inputs)?,
        flags.attachments()?,
    );
    let place = |path: &Path| {
        path.canonicalize()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let name = flags.run_id.clone().unwrap_or_else(|| {
        format!(
            "batch-{}",
            &short_hash(&json!([place(&setup.file), place(&inputs)]))[..8]
        )
    });
    let (pool, shared) = (
        Pool::new(&name, caps),
        short_hash(&json!([flags.vars.vars, flags.owner, attachments])),
    );
    let mut twins = HashMap::<String, u32>::new();
    let requests = lines.iter().map(|line| {
        let twin = twins
            .entry(json!(line.fields).to_string())
            .and_modify(|count| *count += 1)
            .or_default();
        let id = format!("{name}-{}", short_hash(&json!([shared, line.fields, twin])));
        let request = line
            .complete(flags.request(line.input(), &attachments))
            .label("batch", &name);
        (request.run_id(&id).limits(Limits::new().pool(&pool)), id)
    });

    let store = global.any_store().await?;
    let file = match store
        .runs(&Filter::new().label("batch", &name), 1)
        .await?
        .first()
    {
        Some(latest) => with_earlier_caps(file, &store, latest.run_id()).await?,
        None => file,
    };
    if caps != Caps::new() {
        refuse_name_of_a_pool(&name, &file, &store).await?;
    }
    let mut runner = Runner::start(file, store, output.clone(), global).await?;
    if caps != Caps::new() {
        // Stored, so that they hold for a rerun without the flags, and for a resume of one of its runs.
        let change = PoolChange::set_caps(caps, login()).because("the flags of `handoff batch`");
        runner.store.change_pool(&name, change).await?;
    }
    if let Err(exit) = runner.warm_up().await {
        return Ok(runner.finish(exit).await);
    }
    let (runtime, store) = (runner.runtime.clone(), runner.store.clone());
    let (is_halted, running) = (
        Cell::new(false),
        RefCell::new(HashMap::<usize, Canceller>::new()),
    );
    let one = async |(at, (request, id)): (usize, (Request, String))| {
        let earlier = store
            .run(&id, None)
            .await
            .ok()
            .and_then(|run| run.report().cloned());
        if is_halted.get()
            || earlier
                .as_ref()
                .is_some_and(|report| report.stop().is_none())
        {
            return (at, earlier, true);
        }
        let run = runtime.run(request);
        running.borrow_mut().insert(at, run.canceller());
        let report = run
            .detach()
            .await
            .unwrap_or_else(|error| error.report().clone());
        running.borrow_mut().remove(&at);
        is_halted.set(is_halted.get() || halts(&report, &pool));
        (at, Some(report), false)
    };
    let mut ended = futures::stream::iter(requests.enumerate())
        .map(one)
        .buffer_unordered(concurrency.into());
    let (bar, mut tally, mut early) =
        (progress_bar(lines.len()), Tally::default(), BTreeMap::new());
    loop {
        tokio::select! {
            _ = runner.signals.recv() => {
                is_halted.set(true);
                tally.exits.push(Exit::Cancelled);
                running.borrow().values().for_each(Canceller::cancel);
            }
            next = ended.next() => {
                let Some((at, report, is_old)) = next else { break };
                early.insert(at, (report, is_old));
                while let Some((report, is_old)) = early.remove(&tally.printed) {
                    let folder = output.artefacts.as_deref().zip(report.as_ref()).map(|(folder, report)| folder.join(report.run_id()));
                    bar.suspend(|| tally.print(&lines[tally.printed], report.as_ref(), is_old, folder.as_deref(), global));
                }
                bar.set_message(pool.balance().spent().cost().to_string());
                bar.inc(1);
            }
        }
    }
    bar.finish_and_clear();
    let spent = store
        .balance(&pool)
        .await
        .unwrap_or_else(|_| pool.balance())
        .spent();
    let counts: Vec<String> = tally
        .statuses
        .iter()
        .map(|(status, count)| format!("{count} {status}"))
        .collect();
    note(&format!(
        "{name}: {} | {} and {} in all",
        counts.join(", "),
        counted(spent.calls(), "call"),
        spent.cost()
    ));
    let exit = EXITS
        .into_iter()
        .find(|exit| tally.exits.contains(exit))
        .unwrap_or(Exit::Completed);
    if exit != Exit::Completed && !global.is_store_off() {
        note("the same command skips what is done and goes on with the rest");
    }
    Ok(runner.finish(exit).await)
}

#[derive(Default)]
struct Tally {
    printed: usize,
    statuses: BTreeMap<&'static str, u64>,
    exits: Vec<Exit>,
}

impl Tally {
    /// One line on stdout for each line of the file, in its order. The first stop of each kind is explained on stderr.
    fn print(
        &mut self,
        line: &Line,
        report: Option<&Report>,
        is_old: bool,
        folder: Option<&Path>,
        global: &Global,
    ) {
        let status = report.map_or("not_started", |report| report.status().as_str());
        let mut result = json!({"line": line.number, "id": line.fields.get("id"), "status": status, "output": null});
        if let Some(report) = report {
            let Value::Object(mut fields) =
                ending::as_json(report, &artefacts::save(report, folder))
            else {
                return;
            };
            fields.retain(|key, _| global.json || matches!(key.as_str(), "run_id" | "output"));
            result
                .as_object_mut()
                .into_iter()
                .for_each(|result| result.append(&mut fields));
            let exit = ending::exit_of(report);
            if let Some(stop) = report.stop().filter(|_| !self.exits.contains(&exit)) {
                terminal::labelled(
                    status,
                    &format!(
                        "line {}, run {}: {}",
                        line.number,
                        report.run_id(),
                        stop.message()
                    ),
                );
                self.exits.push(exit);
            }
        }
        out(&result.to_string());
        *self
            .statuses
            .entry(if is_old && status == "completed" {
                "done before"
            } else {
                status
            })
            .or_default() += 1;
        self.printed += 1;
    }
}

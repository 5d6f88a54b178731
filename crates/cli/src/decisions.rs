//! `handoff pending`, `approve`, `reject` and `answer`: what paused runs await, and a person's reply.

use handoff::store::{Filter, RunSummary};
use handoff::{Decision, Pending, SetupError};
use handoff_inspect::{login, shell_word};
use serde_json::{Value, json};

use crate::arguments::{
    AnswerArguments, DecisionArguments, Global, GoOnArguments, Overrides, ReplyFlags, StoredFile,
    VarFlags,
};
use crate::terminal::{inert, local_time, note, out, table};
use crate::{Exit, Refusal, input, run};

pub async fn pending(owner: Option<&str>, global: &Global) -> Result<(), Refusal> {
    let filter = owner.into_iter().fold(Filter::new(), Filter::owner);
    let store = global.lasting_store().await?;
    let items = store.pending(&filter).await;
    store.close().await;

    let items = items?;
    if global.json {
        out(&json!({"pending": Vec::from_iter(items.iter().map(as_json))}).to_string());
    } else if items.is_empty() {
        out("nothing is pending");
    } else {
        let head = ["run", "item", "started", "owner", "what"]
            .map(Into::into)
            .into();
        out(&table(
            &Vec::from_iter(std::iter::once(head).chain(items.iter().map(row))),
            &[],
        ));
    }
    Ok(())
}

fn as_json((run, item): &(RunSummary, Pending)) -> Value {
    let mut json = json!(item);
    json["run_id"] = run.run_id().into();
    json["topology"] = run.topology().into();
    json["owner"] = run.owner().into();
    json["session"] = run.session().into();
    json
}

fn row((run, item): &(RunSummary, Pending)) -> Vec<String> {
    vec![
        run.run_id().into(),
        item.id().into(),
        local_time(run.started()),
        run.owner().unwrap_or("-").into(),
        item.to_string(),
    ]
}

impl ReplyFlags {
    fn author(&self) -> String {
        self.by.clone().unwrap_or_else(login)
    }
}

pub async fn approve(
    flags: DecisionArguments,
    arguments: Option<Value>,
    global: &Global,
) -> Result<Exit, Refusal> {
    let approval = Decision::approve(flags.reply.author());
    decide(
        arguments
            .into_iter()
            .fold(approval, Decision::with_arguments),
        flags,
        global,
    )
    .await
}

pub async fn reject(flags: DecisionArguments, global: &Global) -> Result<Exit, Refusal> {
    decide(Decision::reject(flags.reply.author()), flags, global).await
}

pub async fn answer(flags: AnswerArguments, global: &Global) -> Result<Exit, Refusal> {
    let text = match &*flags.text {
        "-" => input::text(&input::read(std::io::stdin(), "stdin")?, "stdin")?,
        _ => flags.text,
    };
    if text.trim().is_empty() {
        return Err(SetupError::new(
            "the answer is empty",
            "give some text, or use `handoff reject`",
        )
        .into());
    }
    let answer = Decision::answer(flags.reply.author(), text);
    reply(flags.run, flags.id, answer, flags.reply, global).await
}

async fn decide(
    decision: Decision,
    flags: DecisionArguments,
    global: &Global,
) -> Result<Exit, Refusal> {
    let decision = flags.reason.into_iter().fold(decision, Decision::because);
    reply(
        flags.run,
        flags.item.or(flags.id),
        decision,
        flags.reply,
        global,
    )
    .await
}

async fn reply(
    run: String,
    item: Option<String>,
    decision: Decision,
    flags: ReplyFlags,
    global: &Global,
) -> Result<Exit, Refusal> {
    let store = global.lasting_store().await?;
    let items = store.decide(&run, item.as_deref(), decision.clone()).await;
    store.close().await;

    let items = items?;
    let lines = items
        .iter()
        .map(|item| inert(&format!("{item}\n  {decision}")));
    if flags.resume {
        lines.for_each(|line| note(&line));
        let arguments = GoOnArguments {
            stored: StoredFile { run, file: None },
            overrides: Overrides::default(),
            vars: VarFlags::default(),
            output: flags.output,
        };
        return run::resume(arguments, None, global).await;
    }

    if global.json {
        out(&json!({"run_id": run, "decision": decision, "items": items}).to_string());
    } else {
        lines.for_each(|line| out(&line));
    }
    if global.cluster {
        crate::cluster::wake(&run, global).await?;
    } else {
        note(&format!("to go on: handoff resume {}", shell_word(&run)));
    }
    Ok(Exit::Completed)
}

//! Reading a router's latest version, and making the next.

use std::collections::{BTreeSet, HashSet};

use handoff_learn::{Lesson, Trained};
use handoff_runtime::internal::store::{RouterId, StoredRouter, store_error};
use handoff_runtime::{StoreError, StoreErrorKind};

use super::routings::audits;
use crate::database::transact;
use crate::fault::Fault;
use crate::sql::{Sql, statement};
use crate::{Store, json};

/// A version as it is about to be stored.
pub struct Draft {
    summary: String,
    body: String,
}

/// Whether a version was stored. It is not if another came first, or there has been an erasure meanwhile.
#[derive(Clone, Copy, PartialEq)]
pub enum Published {
    /// It is the latest.
    Yes,
    /// It must be made again.
    Overtaken,
}

/// How a new version follows the one before.
#[derive(Clone, Copy)]
pub struct Succession {
    /// That one, or 0.
    pub earlier: u32,
    /// What [`erasures`] gave before its lessons were gathered.
    pub erasures: i64,
    /// What has changed.
    pub change: Change,
}

/// What sets a version apart from the one before.
#[derive(Clone, Copy)]
pub enum Change {
    /// What the earlier one held for, so that its audits no longer count.
    Terms,
    /// Only what it has learned from.
    Lessons,
    /// It has forgotten some, and learned nothing.
    Erasure,
}

impl Draft {
    /// This takes a while, and is no work for an async task.
    pub fn of(trained: &Trained) -> Self {
        Self {
            summary: json(&trained.summary()),
            body: trained.pack(),
        }
    }
}

/// A router's latest version. Its text is left out if it is the version `known`.
pub async fn latest_version(
    store: &Store,
    router: &RouterId,
    known: u32,
) -> Result<Option<StoredRouter>, StoreError> {
    transact!(store.0, Read, |sql| read_latest(sql, router, known))
}

async fn read_latest(
    sql: &mut Sql,
    router: &RouterId,
    known: u32,
) -> Result<Option<StoredRouter>, Fault> {
    let select = statement(
        "SELECT version, CASE WHEN version = $3 THEN NULL ELSE body END FROM handoff_routers \
         WHERE topology = $1 AND agent = $2 ORDER BY version DESC LIMIT 1",
    );
    let select = select.text(&router.topology).text(&router.agent);
    let found: Option<(i64, Option<String>)> = select.integer(known.into()).optional(sql).await?;
    let Some((version, text)) = found else {
        return Ok(None);
    };
    Ok(Some(StoredRouter {
        version: version.try_into().unwrap_or(u32::MAX),
        text,
        audits: audits(sql, router).await?,
    }))
}

/// How many erasures there have been.
pub async fn erasures(store: &Store) -> Result<i64, StoreError> {
    let select = || statement("SELECT number FROM handoff_erasures");
    let (number,) = transact!(store.0, Read, |sql| select().one(sql))?;
    Ok(number)
}

/// Stores the next version.
pub async fn publish(
    store: &Store,
    router: &RouterId,
    draft: &Draft,
    succession: Succession,
) -> Result<Published, StoreError> {
    transact!(store.0, Write, |sql| write(sql, router, draft, succession))
}

async fn write(
    sql: &mut Sql,
    router: &RouterId,
    draft: &Draft,
    succession: Succession,
) -> Result<Published, Fault> {
    // With the lock, an erasure either shows here or finds the new version.
    let lock = statement("SELECT number FROM handoff_erasures {for update}");
    let (erasures,): (i64,) = lock.one(sql).await?;
    if erasures != succession.erasures {
        return Ok(Published::Overtaken);
    }

    const EARLIER: &str = "topology = $1 AND agent = $2 AND version = $3";
    let as_before =
        |column: &str| format!("(SELECT {column} FROM handoff_routers WHERE {EARLIER})");
    let [watched_from, learned] = match succession.change {
        Change::Terms => ["$3 + 1".into(), "{now}".into()],
        Change::Lessons => [as_before("watched_from"), "{now}".into()],
        Change::Erasure => [as_before("watched_from"), as_before("learned")],
    };
    let of_earlier = |text: String| {
        let statement = statement(text).text(&router.topology).text(&router.agent);
        statement.integer(succession.earlier.into())
    };
    let insert = format!(
        "INSERT INTO handoff_routers VALUES ($1, $2, $3 + 1, {watched_from}, {learned}, $4, $5) ON CONFLICT DO NOTHING"
    );
    let insert = of_earlier(insert).text(&draft.summary).text(&draft.body);
    if insert.execute(sql).await? == 0 {
        return Ok(Published::Overtaken);
    }
    let blank = format!("UPDATE handoff_routers SET body = '' WHERE {EARLIER}");
    of_earlier(blank).execute(sql).await?;
    Ok(Published::Yes)
}

/// Fits every router anew without the lessons from this owner's runs that have been erased or pruned.
pub(crate) async fn forget(store: &Store, owner: &str) -> Result<(), StoreError> {
    let count = || statement("UPDATE handoff_erasures SET number = number + 1");
    transact!(store.0, Write, |sql| count().execute(sql))?;
    for router in transact!(store.0, Read, |sql| all_routers(sql))? {
        while forget_in(store, &router, owner).await? == Published::Overtaken {}
    }
    Ok(())
}

async fn all_routers(sql: &mut Sql) -> Result<Vec<RouterId>, Fault> {
    let select = statement("SELECT DISTINCT topology, agent FROM handoff_routers");
    let rows: Vec<(String, String)> = select.all(sql).await?;
    let id = |(topology, agent)| RouterId { topology, agent };
    Ok(rows.into_iter().map(id).collect())
}

async fn forget_in(store: &Store, router: &RouterId, owner: &str) -> Result<Published, StoreError> {
    let Some(StoredRouter {
        version,
        text: Some(text),
        ..
    }) = latest_version(store, router, 0).await?
    else {
        return Ok(Published::Yes);
    };
    let Some(trained) = off_thread(move || Trained::unpack(&text)).await? else {
        return Err(unreadable(router));
    };

    let lessons = trained.classifier.lessons().iter();
    let own = lessons.filter(|lesson| lesson.owner.as_deref() == Some(owner));
    let mut gone: BTreeSet<String> = own.filter_map(|lesson| lesson.run.clone()).collect();
    let kept = transact!(store.0, Read, |sql| with_content(sql, &gone))?;
    gone.retain(|run| !kept.contains(run));
    if gone.is_empty() {
        return Ok(Published::Yes);
    }

    let is_gone = move |lesson: &Lesson| lesson.run.as_ref().is_some_and(|run| gone.contains(run));
    let refit = move || trained.without(is_gone).as_ref().map(Draft::of);
    let draft = off_thread(refit).await?.ok_or_else(|| unreadable(router))?;
    // Another erasure will look into whichever version is the latest, so this one need not yield to it.
    let succession = Succession {
        earlier: version,
        erasures: erasures(store).await?,
        change: Change::Erasure,
    };
    publish(store, router, &draft, succession).await
}

async fn with_content(sql: &mut Sql, runs: &BTreeSet<String>) -> Result<HashSet<String>, Fault> {
    let select =
        "SELECT id FROM handoff_runs WHERE id IN (SELECT run FROM {given}) AND request <> ''";
    let select = statement(select).given(["run"], runs.iter().map(|run| [&**run]));
    Ok(select.texts(sql).await?.into_iter().collect())
}

fn unreadable(router: &RouterId) -> StoreError {
    let RouterId { topology, agent } = router;
    let message = format!(
        "the runs are erased, but the learned router of `{agent}` in `{topology}` cannot be read, and may hold their \
         words; replace it with `handoff learn`, and erase again"
    );
    store_error(StoreErrorKind::Unreadable, message)
}

/// Does work that takes too long for an async task.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| {
        let message = format!("work on a learned router was cut off ({error}); try again");
        store_error(StoreErrorKind::Unavailable, message)
    })
}

/// Gives another store the latest version of each router of a topology, without its audits.
pub async fn copy_routers(from: &Store, to: &Store, topology: &str) -> Result<(), StoreError> {
    type Version = (String, i64, String, String);

    let select = "SELECT agent, version, summary, body FROM handoff_routers WHERE topology = $1 AND body <> ''";
    let versions: Vec<Version> = transact!(from.0, Read, |sql| statement(select)
        .text(topology)
        .all(sql))?;
    for (agent, version, summary, body) in versions {
        let insert = || {
            statement("INSERT INTO handoff_routers VALUES ($1, $2, $3, $3, {now}, $4, $5)")
                .text(topology)
                .text(&agent)
                .integer(version)
                .text(&summary)
                .text(&body)
        };
        transact!(to.0, Write, |sql| insert().execute(sql))?;
    }
    Ok(())
}

//! What processes tell one another of endpoints that are down, so that only the first loses a whole hold to an outage,
//! and their probes take turns.

use std::collections::HashMap;
use std::time::Duration;

use handoff_runtime::internal::store::{Errand, Finding, Hold, probe_pause};

use crate::batch::Entry;
use crate::fault::Fault;
use crate::sql::{Sql, statement};

/// A turn to probe lapses after this at the latest, in case its process has died.
const MAX_TURN: Duration = Duration::from_secs(60);

/// The right to probe an endpoint, as it was given to the write at this position.
pub(crate) struct Turn<'a> {
    entry: usize,
    endpoint: &'a str,
}

/// Takes in what these writes have found, and then refuses each hold that would be sent to an endpoint which is down.
pub(crate) async fn apply<'a>(
    sql: &mut Sql,
    entries: &mut [Entry<'a>],
) -> Result<Vec<Turn<'a>>, Fault> {
    for entry in entries.iter() {
        if let Some((endpoint, finding)) = entry
            .settlement()
            .and_then(|settlement| settlement.finding.as_ref())
        {
            note(sql, endpoint, *finding).await?;
        }
    }

    let endpoints = entries
        .iter()
        .filter_map(Entry::errand)
        .map(|errand| [errand.endpoint()]);
    let down: Vec<(String, i64)> = statement("SELECT endpoint, failed_probes FROM handoff_outages WHERE endpoint IN (SELECT endpoint FROM {given})")
        .given(["endpoint"], endpoints)
        .all(sql)
        .await?;
    let down: HashMap<String, i64> = down.into_iter().collect();

    let mut turns = Vec::new();
    for (at, entry) in entries.iter_mut().enumerate() {
        let Some(errand) = entry.errand() else {
            continue;
        };
        let Some(&failed_probes) = down.get(errand.endpoint()) else {
            continue;
        };
        let may_go = match errand {
            Errand::Call { .. } => false,
            Errand::Probe { endpoint, time } => take_turn_to_probe(sql, endpoint, *time).await?,
        };
        if may_go {
            turns.push(Turn {
                entry: at,
                endpoint: errand.endpoint(),
            });
        } else if !has_begun(sql, entry).await? {
            let failed_probes = failed_probes.try_into().unwrap_or(u32::MAX);
            entry.written.hold = Hold::Outage { failed_probes };
        }
    }
    Ok(turns)
}

/// Frees the turns of the probes for which a pool has had no room.
pub(crate) async fn free_unused(
    sql: &mut Sql,
    turns: &[Turn<'_>],
    entries: &[Entry<'_>],
) -> Result<(), Fault> {
    for turn in turns {
        if entries[turn.entry].written.hold == Hold::NoRoom {
            note(sql, turn.endpoint, Finding::Nothing).await?;
        }
    }
    Ok(())
}

async fn note(sql: &mut Sql, endpoint: &str, finding: Finding) -> Result<(), Fault> {
    match finding {
        Finding::Down => {
            let insert = "INSERT INTO handoff_outages VALUES ($1, 0, 0) ON CONFLICT DO NOTHING";
            statement(insert).text(endpoint).execute(sql).await?;
        }
        Finding::StillDown { share } => {
            let count = "INSERT INTO handoff_outages VALUES ($1, 1, 0) ON CONFLICT (endpoint) \
                DO UPDATE SET failed_probes = handoff_outages.failed_probes + 1 RETURNING failed_probes";
            let (failed_probes,): (i64,) = statement(count).text(endpoint).one(sql).await?;
            let pause = probe_pause(failed_probes.try_into().unwrap_or(u32::MAX), share);
            statement("UPDATE handoff_outages SET next_probe = {now} + $2 WHERE endpoint = $1")
                .text(endpoint)
                .integer(milliseconds(pause))
                .execute(sql)
                .await?;
        }
        Finding::Nothing => {
            let make_due = "UPDATE handoff_outages SET next_probe = {now} WHERE endpoint = $1";
            statement(make_due).text(endpoint).execute(sql).await?;
        }
        Finding::Up => {
            let delete = "DELETE FROM handoff_outages WHERE endpoint = $1";
            statement(delete).text(endpoint).execute(sql).await?;
        }
    }
    Ok(())
}

/// Whether the hold is there already, from a commit that went through unseen.
async fn has_begun(sql: &mut Sql, entry: &Entry<'_>) -> Result<bool, Fault> {
    let step = entry.new_hold().map_or("", |hold| &hold.row.0);
    let row = statement("SELECT step FROM handoff_steps WHERE run = $1 AND step = $2");
    Ok(!row
        .text(entry.run())
        .text(step)
        .texts(sql)
        .await?
        .is_empty())
}

/// Says whether a probe is due. If so, no other is for this long.
async fn take_turn_to_probe(sql: &mut Sql, endpoint: &str, time: Duration) -> Result<bool, Fault> {
    let taken = statement("UPDATE handoff_outages SET next_probe = {now} + $2 WHERE endpoint = $1 AND next_probe <= {now}")
        .text(endpoint)
        .integer(milliseconds(time.min(MAX_TURN)))
        .execute(sql)
        .await?;
    Ok(taken > 0)
}

fn milliseconds(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

//! The tables, and the way from each version of the format to the next.

use handoff_runtime::internal::store::store_error;
use handoff_runtime::{StoreError, StoreErrorKind};

use crate::database::{Database, Patience, transact};
use crate::fault::{Fault, refuse};
use crate::pools;
use crate::sql::{Sql, statement};

/// The script at position `n` takes a store from version `n` to the next. A released script is never edited.
const MIGRATIONS: [&str; 2] = [
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
];
const VERSION: i64 = MIGRATIONS.len() as i64;

/// What becomes of a store of an earlier format, which a migration closes to its own release.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfOlder {
    Migrate,
    Refuse,
}

pub(crate) async fn bring_up_to_date(
    database: &Database,
    if_older: IfOlder,
) -> Result<(), StoreError> {
    // A read first, so that a store which is being written can still be opened.
    match transact!(database, Read, |sql| version(sql)) {
        Ok(VERSION) => Ok(()),
        Ok(found @ 1..VERSION) if if_older == IfOlder::Refuse => {
            let message = format!(
                "the store {} has format version {found}, and is left so; `handoff runs` migrates it",
                database.name
            );
            Err(store_error(StoreErrorKind::Refused, message))
        }
        Err(error) if error.kind() == StoreErrorKind::Unavailable => Err(error),
        _ => transact!(database, Write, Patience::Migration, |sql| migrate(
            sql, database
        )),
    }
}

async fn version(sql: &mut Sql) -> Result<i64, Fault> {
    let (version,) = statement("SELECT COALESCE(MAX(version), 0) FROM handoff_format")
        .one(sql)
        .await?;
    Ok(version)
}

async fn migrate(sql: &mut Sql, database: &Database) -> Result<(), Fault> {
    if sql.is_postgres() {
        let lock = "DO 'BEGIN PERFORM pg_advisory_xact_lock(hashtext(''handoff_format'')); END'";
        sql.run_script(lock).await?;
    }
    sql.run_script("CREATE TABLE IF NOT EXISTS handoff_format (version BIGINT PRIMARY KEY)")
        .await?;

    let found = version(sql).await?;
    if found > VERSION {
        let message = format!(
            "the store {} has format version {found}, and this release reads up to {VERSION}; upgrade Handoff",
            database.name
        );
        return refuse(StoreErrorKind::Unreadable, message);
    }

    for (version, script) in (1..).zip(MIGRATIONS) {
        if version > found {
            sql.run_script(script).await?;
            if version == 2 {
                pools::move_rows_of_version_1(sql).await?;
            }
            statement("INSERT INTO handoff_format VALUES ($1)")
                .integer(version)
                .execute(sql)
                .await?;
        }
    }
    Ok(())
}

//! The tables, and the way from each version of the format to the next.

use handoff_runtime::StoreErrorKind;
use sqlx::{AnyConnection, Executor};

use crate::database::{Database, Fault, refuse};

/// The script at position `n` takes a store from version `n` to the next. A released script is never edited.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];
const VERSION: i64 = MIGRATIONS.len() as i64;
const READ_VERSION: &str = "SELECT COALESCE(MAX(version), 0) FROM handoff_format";

/// Takes no lock, so that a store that is being written can still be read.
pub(crate) async fn is_current(database: &Database) -> bool {
    sqlx::query_scalar(READ_VERSION)
        .fetch_one(&database.reader)
        .await
        .is_ok_and(|version: i64| version == VERSION)
}

pub(crate) async fn migrate(sql: &mut AnyConnection, database: &Database) -> Result<(), Fault> {
    if database.is_postgres {
        sql.execute("DO 'BEGIN PERFORM pg_advisory_xact_lock(hashtext(''handoff_format'')); END'")
            .await?;
    }
    sql.execute("CREATE TABLE IF NOT EXISTS handoff_format (version BIGINT PRIMARY KEY)")
        .await?;
    let found: i64 = sqlx::query_scalar(READ_VERSION)
        .fetch_one(&mut *sql)
        .await?;
    if found > VERSION {
        let fault = format!("has format version {found}, and this release reads up to {VERSION}");
        return refuse(
            StoreErrorKind::Unreadable,
            format!("the store {} {fault}; upgrade Handoff", database.name),
        );
    }
    for (script, version) in MIGRATIONS
        .into_iter()
        .zip(1_i64..)
        .filter(|(_, version)| *version > found)
    {
        sql.execute(sqlx::raw_sql(script)).await?;
        sqlx::query("INSERT INTO handoff_format VALUES ($1)")
            .bind(version)
            .execute(&mut *sql)
            .await?;
    }
    Ok(())
}

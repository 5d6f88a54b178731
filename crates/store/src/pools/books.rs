//! The balances that one transaction has locked.

use std::collections::{BTreeMap, BTreeSet};

use handoff_runtime::Caps;
use handoff_runtime::internal::store::{StoredBalance, StoredCaps, balance_id};

use super::names_in;
use crate::fault::Fault;
use crate::sql::{Sql, statement};
use crate::{json, parse};

/// The columns of a [`BookRow`] of the table `handoff_pools`.
pub(super) const COLUMNS: &str = "id, balance, \
    (SELECT c.caps FROM handoff_caps c WHERE c.id = handoff_pools.pool), \
    (SELECT c.caps FROM handoff_caps c WHERE c.id = handoff_pools.id AND c.id <> handoff_pools.pool)";

pub(super) type BookRow = (String, String, Option<String>, Option<String>);

/// One balance, with the caps that are stored for it.
#[derive(Default)]
pub(super) struct Book {
    pub balance: StoredBalance,
    pub caps: StoredCaps,
}

impl Book {
    /// Also gives its id.
    pub(super) fn parse((id, balance, of_pool, of_key): BookRow) -> Result<(String, Self), Fault> {
        let book = Self {
            balance: parse(&balance)?,
            caps: StoredCaps {
                of_pool: parse_caps(of_pool)?,
                of_key: parse_caps(of_key)?,
            },
        };
        Ok((id, book))
    }
}

pub(super) fn parse_caps(text: Option<String>) -> Result<Caps, Fault> {
    text.as_deref().map_or(Ok(Caps::new()), parse)
}

pub(super) struct Books(BTreeMap<String, Book>);

impl Books {
    /// Every process locks balances in the order of their ids. One that is not there yet is made.
    pub(super) async fn lock(sql: &mut Sql, ids: BTreeSet<&str>) -> Result<Self, Fault> {
        if ids.is_empty() {
            return Ok(Self(BTreeMap::new()));
        }
        let mut pools = Vec::new();
        for id in &ids {
            pools.push(balance_id(&names_in(id)?.0, None));
        }
        let unused = json(&StoredBalance::default());
        let lock = format!(
            "INSERT INTO handoff_pools SELECT id, pool, $1, 0 FROM {{given}} WHERE true \
             ON CONFLICT (id) DO UPDATE SET ends = handoff_pools.ends RETURNING {COLUMNS}"
        );
        let rows: Vec<BookRow> = statement(lock)
            .text(&unused)
            .given(
                ["id", "pool"],
                ids.iter().zip(&pools).map(|(id, pool)| [*id, pool]),
            )
            .all(sql)
            .await?;

        let mut books = BTreeMap::new();
        for row in rows {
            let (id, mut book) = Book::parse(row)?;
            book.balance.touch();
            books.insert(id, book);
        }
        Ok(Self(books))
    }

    pub(super) fn of(&mut self, id: &str) -> &mut Book {
        self.0.entry(id.into()).or_default()
    }

    pub(super) async fn save(&self, sql: &mut Sql) -> Result<(), Fault> {
        let columns_of = |book: &Book| [json(&book.balance), book.balance.last_end().to_string()];
        let columns: Vec<_> = self.0.values().map(columns_of).collect();
        let rows = self
            .0
            .keys()
            .zip(&columns)
            .map(|(id, [balance, ends])| [&**id, balance, ends]);
        statement(
            "UPDATE handoff_pools SET balance = given.balance, ends = CAST(given.ends AS BIGINT) FROM {given} \
             WHERE handoff_pools.id = given.id",
        )
        .given(["id", "balance", "ends"], rows)
        .execute(sql)
        .await?;
        Ok(())
    }
}

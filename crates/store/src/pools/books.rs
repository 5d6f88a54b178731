//! The balances that one transaction has locked.

use std::collections::{BTreeMap, BTreeSet};

use handoff_runtime::Caps;
use handoff_runtime::internal::store::{StoredBalance, StoredCaps, balance_id};

use super::names_in;
use crate::fault::Fault;
use crate::sql::{Sql, statement};
use crate::{json, parse};

/// The columns of a [`BookRow`] of the table `handoff_pools`.
pub(super) const COLUMNS: &str = "id, balance, ends, \
    (SELECT c.caps FROM handoff_caps c WHERE c.id = handoff_pools.pool), \
    (SELECT c.caps FROM handoff_caps c WHERE c.id = handoff_pools.id AND c.id <> handoff_pools.pool)";

pub(super) type BookRow = (String, String, i64, Option<String>, Option<String>);

/// One balance, with the caps that are stored for it.
#[derive(Default)]
pub(super) struct Book {
    pub balance: StoredBalance,
    pub caps: StoredCaps,
    /// The end of its last window, as its row has it.
    stored_end: i64,
}

impl Book {
    /// Also gives its id.
    pub(super) fn parse(
        (id, balance, stored_end, of_pool, of_key): BookRow,
    ) -> Result<(String, Self), Fault> {
        let book = Self {
            balance: parse(&balance)?,
            stored_end,
            caps: StoredCaps {
                of_pool: parse_caps(of_pool)?,
                of_key: parse_caps(of_key)?,
            },
        };
        Ok((id, book))
    }

    fn has_turned(&self) -> bool {
        self.balance.last_end() != self.stored_end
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
        // It sets a column that has no index, so that the lock rewrites none.
        let lock = format!(
            "INSERT INTO handoff_pools SELECT id, pool, $1, 0 FROM {{given}} WHERE true \
             ON CONFLICT (id) DO UPDATE SET pool = handoff_pools.pool RETURNING {COLUMNS}"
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
        let rows = self.0.keys().zip(&columns);
        statement("UPDATE handoff_pools SET balance = given.balance FROM {given} WHERE handoff_pools.id = given.id")
            .given(["id", "balance"], rows.clone().map(|(id, [balance, _])| [&**id, balance]))
            .execute(sql)
            .await?;

        // Apart, since it changes once a window and has an index.
        let turned = rows.filter(|(id, _)| self.0[*id].has_turned());
        statement("UPDATE handoff_pools SET ends = CAST(given.ends AS BIGINT) FROM {given} WHERE handoff_pools.id = given.id")
            .given(["id", "ends"], turned.map(|(id, [_, ends])| [&**id, ends]))
            .execute(sql)
            .await?;
        Ok(())
    }
}

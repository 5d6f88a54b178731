//! Pools across processes: what each write does to them, and what an operator may see and change.

mod books;
mod change;
mod claims;
mod ledger;
mod listing;
mod version_1;

use handoff_runtime::internal::store::draw_of;
use handoff_runtime::{Balance, Pool, StoreError};

pub use self::change::{PoolChange, RecordedPoolChange};
use self::change::{make, read_changes};
pub(crate) use self::ledger::{apply, charge_holds};
pub use self::listing::PoolBalance;
use self::listing::{read_all, read_one};
pub(crate) use self::version_1::move_rows_of_version_1;
use crate::database::transact;
use crate::fault::Fault;
use crate::takeover::reap;
use crate::{Store, parse};

impl Store {
    /// A pool's balance in the current window, over all processes, with any stored caps in force.
    pub async fn balance(&self, pool: &Pool) -> Result<Balance, StoreError> {
        reap(&self.0).await?;
        let Some(draw) = draw_of(pool) else {
            return Ok(pool.balance());
        };
        let mut book = transact!(self.0, Read, |sql| read_one(
            sql,
            &draw.pool,
            draw.key.as_deref()
        ))?;
        book.balance.turn_to(&draw);
        Ok(book.balance.balance(book.caps))
    }

    /// Every balance that has been drawn on or has a stored cap, by pool and then by owner.
    pub async fn pools(&self) -> Result<Vec<PoolBalance>, StoreError> {
        reap(&self.0).await?;
        transact!(self.0, Read, |sql| read_all(sql))
    }

    /// Changes the pool of this name, and records that. Every process and every resumed run obeys from its next call on.
    ///
    /// A cap may be stored before the pool is first drawn on. It fails if there is no such balance to credit, or no
    /// stored cap to remove.
    pub async fn change_pool(
        &self,
        name: &str,
        change: PoolChange,
    ) -> Result<RecordedPoolChange, StoreError> {
        // The holds of a process that has died become estimates, which a credit should find.
        reap(&self.0).await?;
        let id = uuid::Uuid::now_v7().to_string();
        transact!(self.0, Write, |sql| make(sql, &id, name, &change))
    }

    /// Every change to a pool, oldest first.
    pub async fn pool_changes(&self) -> Result<Vec<RecordedPoolChange>, StoreError> {
        transact!(self.0, Read, |sql| read_changes(sql))
    }
}

/// The pool's name and the key in a balance's id.
fn names_in(id: &str) -> Result<(String, Option<String>), Fault> {
    parse(id)
}

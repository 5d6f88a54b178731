//! Reading balances.

use handoff_runtime::internal::store::balance_id;
use handoff_runtime::{Balance, Usd};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::books::{Book, BookRow, COLUMNS, parse_caps};
use super::names_in;
use crate::fault::Fault;
use crate::sql::{Sql, statement};

/// One balance in a store: a pool's, or one owner's in it. It serialises to an item of `handoff pools --json`.
#[derive(Debug, Clone)]
pub struct PoolBalance {
    name: String,
    owner: Option<String>,
    balance: Balance,
    has_stored_caps: bool,
}

impl PoolBalance {
    /// The pool's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The owner, or the key of `Pool::key`, whose balance it is.
    pub fn owner(&self) -> Option<&str> {
        self.owner.as_deref()
    }

    /// How it stands. A cap that is not stored is that of the process which last drew on it.
    pub fn balance(&self) -> Balance {
        self.balance
    }

    /// Whether a stored cap is in force.
    pub fn has_stored_caps(&self) -> bool {
        self.has_stored_caps
    }
}

impl Serialize for PoolBalance {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Listed<'a> {
            name: &'a str,
            owner: Option<&'a str>,
            cap_usd: Option<Usd>,
            spent_usd: Usd,
            estimated_usd: Usd,
            held_usd: Usd,
            left_usd: Option<Usd>,
            renews: Option<Timestamp>,
            stored_cap: bool,
            cap_tokens: Option<u64>,
            spent_tokens: u64,
            cap_calls: Option<u64>,
            spent_calls: u64,
            cap_time_s: Option<f64>,
            spent_time_s: f64,
        }

        let balance = self.balance;
        let caps = balance.caps();
        let listed = Listed {
            name: &self.name,
            owner: self.owner(),
            cap_usd: caps.cost_cap(),
            spent_usd: balance.spent().cost(),
            estimated_usd: balance.estimated().cost(),
            held_usd: balance.held().cost(),
            left_usd: caps.cost_cap().map(|_| balance.left().cost()),
            renews: balance.resets_at().and_then(|time| time.try_into().ok()),
            stored_cap: self.has_stored_caps,
            cap_tokens: caps.token_cap(),
            spent_tokens: balance.spent().tokens(),
            cap_calls: caps.call_cap(),
            spent_calls: balance.spent().calls(),
            cap_time_s: caps.time_cap().map(|time| time.as_secs_f64()),
            spent_time_s: balance.spent().time().as_secs_f64(),
        };
        listed.serialize(serializer)
    }
}

pub(super) async fn read_one(sql: &mut Sql, name: &str, key: Option<&str>) -> Result<Book, Fault> {
    let id = balance_id(name, key);
    let read = statement(format!("SELECT {COLUMNS} FROM handoff_pools WHERE id = $1")).text(&id);
    if let Some(row) = read.optional::<BookRow>(sql).await? {
        return Ok(Book::parse(row)?.1);
    }

    // A key with caps of its own always has a row.
    let pool = balance_id(name, None);
    let caps = statement("SELECT caps FROM handoff_caps WHERE id = $1").text(&pool);
    let mut unused = Book::default();
    unused.caps.of_pool = parse_caps(caps.texts(sql).await?.pop())?;
    Ok(unused)
}

pub(super) async fn read_all(sql: &mut Sql) -> Result<Vec<PoolBalance>, Fault> {
    let rows: Vec<BookRow> = statement(format!("SELECT {COLUMNS} FROM handoff_pools"))
        .all(sql)
        .await?;
    let mut balances = Vec::new();
    for row in rows {
        let (id, book) = Book::parse(row)?;
        let (name, owner) = names_in(&id)?;
        balances.push(PoolBalance {
            name,
            owner,
            balance: book.balance.balance(book.caps),
            has_stored_caps: book.balance.is_under(book.caps),
        });
    }
    balances.sort_by(|a, b| (&a.name, &a.owner).cmp(&(&b.name, &b.owner)));
    Ok(balances)
}

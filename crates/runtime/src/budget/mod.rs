//! Budgets that reserve a call's worst case before it is sent, and settle to what it really used.

mod account;
mod admission;
mod amount;
mod need;
mod pool;
mod window;

pub(crate) use account::Account;
pub(crate) use admission::{Hold, Purse};
pub(crate) use amount::{Amount, Resource, narrow};
pub use amount::{Caps, Totals};
pub(crate) use need::{FRAMING_TOKENS, Need};
pub use pool::{Balance, Pool, PoolBuilder};
pub use window::Window;

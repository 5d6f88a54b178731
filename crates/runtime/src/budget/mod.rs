//! Budgets that reserve a call's worst case before it is sent, and settle to what it really used.

mod account;
mod admission;
pub(crate) mod limits;
mod need;
mod pool;
mod window;

pub(crate) use account::Account;
pub use account::Draw;
pub(crate) use admission::{BudgetStack, Crossing, Hold};
pub(crate) use need::{FRAMING_TOKENS, HOSTED_TOKENS, Need, Needs, OUTPUT_FLOOR, Passes};
pub use pool::{Balance, Pool, PoolBuilder, stored_balance};
pub use window::Window;

//! Budgets that reserve a call's worst case before it is sent, and settle to what it really used.

mod account;
mod admission;
mod balance;
mod draw;
mod hold;
pub(crate) mod limits;
mod need;
mod pool;
mod stack;
mod window;

pub(crate) use account::Account;
pub(crate) use admission::Crowding;
pub use balance::Balance;
pub use draw::{Draw, Standing, balance_id};
pub(crate) use hold::{Crossing, Hold, InStore};
pub(crate) use need::{
    FRAMING_TOKENS, HOSTED_TOKENS, Need, Needs, OUTPUT_FLOOR, OUTPUT_FLOOR_BESIDE_FALLBACK, Passes,
};
pub use pool::{Pool, PoolBuilder, draw_of};
pub(crate) use stack::{BudgetStack, Stake};
pub(crate) use window::Calendar;
pub use window::Window;

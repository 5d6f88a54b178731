//! Budgets that reserve a call's worst case before it is sent, and settle to what it really used.

mod account;
mod admission;
mod amount;
mod need;
mod pool;
mod window;

pub(crate) use account::Account;
pub(crate) use admission::{Hold, Purse};
pub use amount::{Amount, Caps, Totals};
pub(crate) use amount::{Resource, narrow};
pub(crate) use need::{FRAMING_TOKENS, HOSTED_TOKENS, Need, Needs, OUTPUT_FLOOR, Passes};
pub(crate) use pool::KeptPool;
pub use pool::{Balance, Pool, PoolBuilder, stored_balance};
pub use window::Window;

/// Takes and settles `times` holds, as one run that draws on `pool` does. For benchmarks.
pub async fn reserve_and_settle(pool: &Pool, times: u32) -> Result<(), crate::Stop> {
    let purse = Purse::new([
        pool.account(None)?,
        Account::new(crate::Scope::Run, Caps::new()),
    ]);
    let (rates, time) = (Some(Default::default()), std::time::Duration::from_secs(1));
    let need = Needs::from(Need {
        input: 2000,
        unbounded: false,
        output: 500,
        rates,
        max_uses: 0,
        passes: Passes::ONE,
        fees: crate::Usd::ZERO,
        time,
        ahead: 1,
        is_first: false,
    });
    for _ in 0..times {
        let mut hold = purse.reserve(&need, String::new, |_| ()).await?;
        hold.settle(Amount::new(crate::Usd::ZERO, 100, 1, time), None);
    }
    purse.close();
    Ok(())
}

//! How a map's CPU time and memory grow with its list.

use std::time::Duration;

use cpu_time::ProcessTime;
use handoff::store::Store;
use handoff::{Agent, Limits, Map, Request, Runtime, Topology, Usd};

use crate::measure::{Obliging, report_with_heap, tokio};

pub fn run() {
    let tokio = tokio();
    for (setup, cap, is_stored) in [
        ("no store", 1000, false),
        ("a cap that few fit at once", 1, false),
        ("SQLite in memory", 1000, true),
    ] {
        for items in [100, 1000, 10_000] {
            let rows = Vec::from_iter((0..items).map(|row| format!("Row {row} of the table")));
            let map = Map::over_template("{{ vars.rows }}", Agent::new("scorer", ""))
                .input_template("Score {{ item }}.")
                .max_items(items);
            let topology = Topology::linear([Agent::new("each", "").runs(map)]).unwrap();
            let mut builder = Runtime::builder(topology).model(Obliging(Some(Duration::ZERO)));
            if is_stored {
                builder = builder.store(tokio.block_on(Store::in_memory()).unwrap());
            }
            // What the items spend must not count against the room for their holds.
            let cap = Usd::dollars(cap) + Usd::micros(120 * u64::from(items));
            let runtime = builder.limits(Limits::new().cost(cap)).build().unwrap();

            report_with_heap(&format!("CPU of {items} items, {setup}"), || {
                let started = ProcessTime::now();
                tokio
                    .block_on(runtime.run(Request::new("go").var("rows", rows.clone())))
                    .unwrap();
                started.elapsed()
            });
        }
    }
}

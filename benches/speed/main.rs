//! Speed and memory: `cargo bench --no-default-features --bench speed [-- GROUP…]`.
//!
//! Models are stand-ins that answer at once or after a set time, so the figures are Handoff's own cost.

mod budgets;
mod changes;
mod executor;
mod maps;
mod measure;
mod store;
mod telemetry;
mod tools;
mod wire;

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

fn main() {
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    if let [role, work] = &*wanted
        && role == "child"
    {
        return telemetry::child(work);
    }
    let groups: [(&str, fn()); 15] = [
        ("handoffs", executor::handoffs),
        ("calls", executor::tool_calls),
        ("validation", executor::validation),
        ("panels", executor::panels),
        ("maps", maps::run),
        ("budgets", budgets::run),
        ("decoding", wire::decoding),
        ("files", wire::files),
        ("telemetry", telemetry::run),
        ("tools", tools::run),
        ("store", store::run),
        ("shared", store::shared),
        ("stored", store::many),
        ("sessions", changes::sessions),
        ("comparisons", changes::comparisons),
    ];
    for (name, run) in groups
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|w| w == name))
    {
        println!("\n{name}");
        run();
    }
}

//! The learned router on the public data: `cargo bench --features local --bench learned [-- GROUP…]`.
//!
//! The embedder is real. No chat model is asked: each request's label stands in for the model's decision.

mod accuracy;
mod data;
mod speed;

use data::Embedded;

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let is_wanted = |group: &str| {
        let is_wanted = wanted.is_empty() || wanted.iter().any(|word| word == group);
        if is_wanted {
            println!("\n{group}");
        }
        is_wanted
    };

    let embedder = Embedded::default();
    if is_wanted("examples") {
        accuracy::examples(&embedder).await;
    }
    if is_wanted("stream") {
        accuracy::stream(&embedder).await;
    }
    if is_wanted("scope") {
        accuracy::scope(&embedder).await;
    }
    if is_wanted("speed") {
        speed::run(&embedder).await;
    }
}

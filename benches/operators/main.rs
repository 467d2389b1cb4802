//! Times the typed API's operators, and the claims of `docs/tuning.md`.
//!
//! `cargo bench --bench operators [-- growth | tuning]`. Jobs run in the test driver at a
//! parallelism of 2, so a figure is the processor time of all their parts, on one thread.

mod growth;
mod timing;
mod tuning;

fn main() {
    let chosen = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    for (name, run) in [("growth", growth::run as fn()), ("tuning", tuning::run)] {
        if chosen.as_deref().is_none_or(|chosen| chosen == name) {
            run();
        }
    }
}

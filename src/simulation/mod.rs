//! Runs the real operators, journal and sink protocol on one thread, among simulated disks, sources
//! and sinks that fail as a seed dictates.
//!
//! `SIMULATION_SEEDS=100000 cargo test --release --lib simulation` runs more seeds, and
//! `SIMULATION_FIRST_SEED=N SIMULATION_SEEDS=1` repeats one.

mod cluster;
mod disk;
mod fate;
mod folder;
mod input;
mod job;
mod reference;
mod run;
mod shuffle;
mod source;
mod table;
mod tests;
mod trial;

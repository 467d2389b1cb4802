//! What the seeds must show.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::sync::Arc;

use super::cluster::{Cluster, Event};
use super::fate::{Fate, Incident, Sabotage};
use super::input::Input;
use super::job::Results;
use super::reference;
use super::trial::{Ending, Trial};
use crate::state::Memory;

/// This many seeds in a row share an input, and with it an undisturbed run.
const SEEDS_PER_INPUT: u64 = 10;
/// The last of those has so few bytes of memory that nearly everything spills.
const CRAMPED_BYTES: usize = 16 << 10;

fn number_from_environment(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// Says how a trial's results differ from `expected`. One that was rightly refused may
/// lack the last of them.
fn check(ending: crate::Result<Ending>, expected: &Results) -> Result<(), String> {
    let (results, is_whole) = match ending {
        Ok(Ending::Drained(results)) => (results, true),
        Ok(Ending::Refused(results)) => (results, false),
        Err(error) => return Err(format!("the job stopped: {error}")),
    };
    for key in results.keys().chain(expected.keys()) {
        let [found, wanted] =
            [&results, expected].map(|all| all.get(key).map_or(&[][..], |rows| rows));
        if !wanted.starts_with(found) || (is_whole && found.len() < wanted.len()) {
            return Err(format!(
                "wrong output: {key:?} has {found:?}, not {wanted:?}"
            ));
        }
    }
    Ok(())
}

/// Checks the trial of `seed`, and returns what happened in it.
fn check_seed(seed: u64, sabotage: Option<Sabotage>) -> Result<BTreeSet<Incident>, String> {
    let input = Input::generate(seed / SEEDS_PER_INPUT);
    let expected = reference::results(&input);
    let folder = (seed + 1)
        .is_multiple_of(SEEDS_PER_INPUT)
        .then(|| tempfile::tempdir().unwrap());
    let memory = folder.as_ref().map_or_else(Memory::unlimited, |folder| {
        Memory::cramped(CRAMPED_BYTES, vec![folder.path().to_owned()])
    });
    if seed.is_multiple_of(SEEDS_PER_INPUT) {
        let fate = Arc::new(Fate::new(seed, false, None));
        let undisturbed = check(Trial::new(&fate, &input, &memory).play(), &expected);
        undisturbed.unwrap_or_else(|fault| panic!("seed {seed}, undisturbed: {fault}"));
    }
    let fate = Arc::new(Fate::new(seed, true, sabotage));
    check(Trial::new(&fate, &input, &memory).play(), &expected).map(|()| fate.incidents())
}

#[test]
fn output_equals_that_of_an_undisturbed_run() {
    let first = number_from_environment("SIMULATION_FIRST_SEED", 0);
    let count = number_from_environment("SIMULATION_SEEDS", 1000);
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
    let check_share = |thread: usize| {
        let seeds = (first..first + count).skip(thread).step_by(threads);
        let check =
            |seed| check_seed(seed, None).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        seeds.flat_map(check).collect::<BTreeSet<_>>()
    };
    let incidents: BTreeSet<_> = std::thread::scope(|scope| {
        let spawn = |thread| scope.spawn(move || check_share(thread));
        let shares: Vec<_> = (0..threads).map(spawn).collect();
        shares
            .into_iter()
            .flat_map(|share| share.join().unwrap())
            .collect()
    });
    if count >= 1000 {
        assert_eq!(
            incidents.len(),
            Incident::COUNT,
            "only {incidents:?} happened"
        );
    }
}

#[test]
fn shards_that_move_and_old_owners_that_wake_change_no_output() {
    let first = number_from_environment("SIMULATION_FIRST_SEED", 0);
    // A seed costs ten times what it does in one process.
    let count = number_from_environment("SIMULATION_SEEDS", 1000).div_ceil(10);
    let mut events = BTreeSet::new();
    for seed in first..first + count {
        let (input, fate) = (Input::generate(seed), Arc::new(Fate::new(seed, true, None)));
        let memory = Memory::unlimited();
        let ending =
            Cluster::start(Trial::new(&fate, &input, &memory), &mut events).and_then(Cluster::play);
        check(ending, &reference::results(&input))
            .unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
    if count >= 100 {
        assert_eq!(events.len(), Event::COUNT, "only {events:?} happened");
    }
}

#[track_caller]
fn assert_some_seed_gives_wrong_output(sabotage: Sabotage) {
    let mut faults = (0..1000).filter_map(|seed| check_seed(seed, Some(sabotage)).err());
    assert!(faults.any(|fault| fault.starts_with("wrong output")));
}

#[test]
fn a_disk_that_acknowledges_before_it_syncs_is_caught() {
    assert_some_seed_gives_wrong_output(Sabotage::DiskAcknowledgesBeforeSync);
}

#[test]
fn a_sink_without_the_id_check_is_caught() {
    assert_some_seed_gives_wrong_output(Sabotage::SinkSkipsIdCheck);
}

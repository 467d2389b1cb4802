//! How soon a job with a large window gives output again, beside the least that could take.

use std::collections::HashMap;
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use crate::events::{EVENTS_PER_SECOND, bids};
use crate::workload::Workload;
use crate::{Program, Setup, median};

const WINDOW_SECONDS: i64 = 600;

pub fn run(brokers: &str, runs: usize) {
    let workload = Workload::Hot(WINDOW_SECONDS);
    let events = WINDOW_SECONDS as u64 * EVENTS_PER_SECOND;
    let setup = Setup::new(brokers, &workload.topic(brokers, events), workload);
    let job = |mode: &str| {
        let mut command = setup.command(Program::JobFile, mode);
        command.args([
            "--set",
            "sinks.screen.type=console",
            "--set",
            "sinks.screen.from=top",
        ]);
        command
    };
    assert!(
        job("--until-end")
            .stdout(Stdio::null())
            .status()
            .unwrap()
            .success()
    );
    let journal = setup.folder.path().join(".panewise/job/journal");
    let saved = setup.folder.path().join("saved");
    std::fs::rename(&journal, &saved).unwrap();

    let (mut restores, mut floors, mut sizes) = (Vec::new(), Vec::new(), (0, 0, 0));
    for _ in 0..runs {
        std::fs::create_dir(&journal).unwrap();
        for file in saved.read_dir().unwrap().flatten() {
            std::fs::hard_link(file.path(), journal.join(file.file_name())).unwrap();
        }
        let began = Instant::now();
        let mut child = job("--drain").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(
            lines.any(|line| line.unwrap().starts_with("Time:")),
            "the restored job gave no output"
        );
        restores.push(began.elapsed().as_secs_f64());
        child.kill().unwrap();
        child.wait().unwrap();
        std::fs::remove_dir_all(&journal).unwrap();

        let keys = keys_of_each_pane(events);
        let began = Instant::now();
        let bytes = read_all(&saved);
        let mut slots = HashMap::with_hasher(foldhash::fast::RandomState::default());
        keys.iter()
            .for_each(|key| *slots.entry(*key).or_insert(0_u32) += 1);
        floors.push(began.elapsed().as_secs_f64());
        sizes = (bytes >> 20, keys.len(), black_box(slots).len());
    }
    let (mebibytes, stored, distinct) = sizes;
    println!("\nRestore: {distinct} keys, stored {stored} times in all panes, {mebibytes} MiB");
    let (restore, floor) = (median(restores), median(floors));
    println!(
        "to the first output: {restore:.2} s; reading the files and hashing the keys into a map: {floor:.2} s; ratio {:.1}",
        restore / floor
    );
}

fn read_all(folder: &Path) -> usize {
    folder
        .read_dir()
        .unwrap()
        .flatten()
        .map(|file| black_box(std::fs::read(file.path()).unwrap()).len())
        .sum()
}

/// The auctions among the first `events` bids, each once for every slide that has it.
fn keys_of_each_pane(events: u64) -> Vec<i64> {
    let mut last_slide = vec![u64::MAX; 1_000_001];
    let slides = (0..events).map(|event| event / (2 * EVENTS_PER_SECOND));
    let is_first = |(auction, slide): &(u64, u64)| {
        std::mem::replace(&mut last_slide[*auction as usize], *slide) != *slide
    };
    bids()
        .map(|bid| bid.auction)
        .zip(slides)
        .filter(is_first)
        .map(|(auction, _)| auction as i64)
        .collect()
}

//! What each of two processes needs for a job, against what one needs alone.

use std::fs::File;
use std::time::Instant;

use crate::usage::{measure, watch};
use crate::workload::Workload;
use crate::{Program, Setup, median};

/// Each process's CPU-seconds, and the bytes that all have shuffled.
fn shared(setup: &Setup, name: &str) -> ([f64; 2], f64) {
    let logs = ["a.log", "b.log"].map(|log| setup.folder.path().join(log));
    let began = Instant::now();
    let children = logs.each_ref().map(|log| {
        let mut job = setup.command(Program::JobFile, "--drain");
        job.args(["--set", "distributed=true", "--log-format", "json"]);
        job.env("PANEWISE_NAME", name).env("RUST_LOG", "info");
        job.stderr(File::create(log).unwrap()).spawn().unwrap()
    });
    let seconds = children.map(|child| watch(began, child).cpu_seconds);
    let shuffled = |log| {
        let log = std::fs::read_to_string(log).unwrap();
        let (_, last) = log.rsplit_once("\"shuffled_bytes\":").unwrap();
        let digits = last.split(|c: char| !c.is_ascii_digit()).next();
        digits.unwrap().parse::<f64>().unwrap()
    };
    (seconds, logs.into_iter().map(shuffled).sum())
}

pub fn run(brokers: &str, runs: usize) {
    println!(
        "\n| workload | M events | CPU-seconds alone | the busier of two | the other | busier against alone | bytes shuffled per event |"
    );
    println!("| --- | ---: | ---: | ---: | ---: | ---: | ---: |");
    for (name, events) in [("ads", 20_000_000), ("hot", 10_000_000)] {
        let workload = Workload::named(name);
        let (topic, expected) = (workload.topic(brokers, events), workload.expected(events));
        let measured = (0..runs).map(|run| {
            let [one, two] = [(); 2].map(|()| Setup::new(brokers, &topic, workload));
            let alone = measure(&mut one.command(Program::JobFile, "--drain")).cpu_seconds;
            let ([a, b], bytes) = shared(&two, &format!("{name}-{run}"));
            let is_right = |setup: &Setup| workload.digest(setup.results()) == expected;
            assert!(
                is_right(&one) && is_right(&two),
                "{name} gave a wrong result"
            );
            [alone, a.max(b), a.min(b), bytes / events as f64]
        });
        let measured: Vec<_> = measured.collect();
        let [alone, busier, other, bytes] =
            [0, 1, 2, 3].map(|at| median(measured.iter().map(|run| run[at]).collect()));
        let (millions, percent) = (events / 1_000_000, 100.0 * busier / alone);
        println!(
            "| `{name}` | {millions} | {alone:.1} | {busier:.1} | {other:.1} | {percent:.0}% | {bytes:.2} |"
        );
    }
}

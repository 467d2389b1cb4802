//! What each of two processes needs for a job, against what one needs alone.

use std::fs::File;
use std::time::Instant;

use crate::usage::{measure, watch};
use crate::workload::Workload;
use crate::{Program, SHORT_EVENTS, Setup, median};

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
        "\n| workload | M events | CPU-seconds alone | the busier of two | busier against alone \
         | with start-up | bytes shuffled per event |"
    );
    println!("| --- |{}", " ---: |".repeat(6));
    for (name, events) in [("ads", 20_000_000), ("hot", 10_000_000)] {
        let workload = Workload::named(name);
        let input = |events| (workload.topic(brokers, events), workload.expected(events));
        let inputs = [SHORT_EVENTS, events].map(input);
        let measured = (0..runs).map(|_| {
            let [short, long] = inputs.each_ref().map(|(topic, expected)| {
                let [one, two] = [(); 2].map(|()| Setup::new(brokers, topic, workload));
                let alone = measure(&mut one.command(Program::JobFile, "--drain")).cpu_seconds;
                let ([a, b], bytes) = shared(&two, &format!("{name}-{:x}", fastrand::u32(..)));
                let is_right = |setup: &Setup| workload.digest(setup.results()) == *expected;
                assert!(
                    is_right(&one) && is_right(&two),
                    "{name} gave a wrong result"
                );
                [alone, a.max(b), bytes / events as f64]
            });
            let [alone, busier] = [0, 1].map(|at| long[at] - short[at]);
            [
                alone,
                busier,
                100.0 * busier / alone,
                100.0 * long[1] / long[0],
                long[2],
            ]
        });
        let measured: Vec<_> = measured.collect();
        let column = |at: usize| measured.iter().map(move |run| run[at]);
        let [alone, busier, percent, whole, bytes] =
            [0, 1, 2, 3, 4].map(|at| median(column(at).collect()));
        let (least, most) = (
            column(2).fold(f64::MAX, f64::min),
            column(2).fold(0.0, f64::max),
        );
        println!(
            "| `{name}` | {} | {alone:.1} | {busier:.1} | {percent:.0}% ({least:.0}–{most:.0}) | {whole:.0}% | {bytes:.2} |",
            events / 1_000_000
        );
    }
}

//! How costs follow cores, the backlog and having nothing to do.

use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::events::EVENTS_PER_SECOND;
use crate::usage::{measure, stat_seconds};
use crate::workload::Workload;
use crate::{Program, Setup, median};

const EVENTS: u64 = 100 * EVENTS_PER_SECOND;

/// A job that reads the workload from so many files, each with its share of every second.
fn over_files(workload: Workload, files: usize) -> Setup {
    let setup = Setup::new("", "", workload);
    let (input, job) = (
        setup.folder.path().join("input"),
        setup.folder.path().join("job.toml"),
    );
    std::fs::create_dir(&input).unwrap();
    let create = |file: usize| std::fs::File::create(input.join(file.to_string())).unwrap();
    let mut writers: Vec<_> = (0..files).map(create).map(BufWriter::new).collect();
    for (event, record) in workload.records().take(EVENTS as usize).enumerate() {
        writeln!(writers[event % files], "{record}").unwrap();
    }
    let text = std::fs::read_to_string(&job).unwrap();
    let is_of_kafka = |line: &&str| {
        ["brokers", "topics", "start"]
            .iter()
            .any(|key| line.starts_with(key))
    };
    let lines: Vec<_> = text.lines().filter(|line| !is_of_kafka(line)).collect();
    let text = lines
        .join("\n")
        .replace("type = \"kafka\"", "type = \"file\"\npath = \"input\"");
    std::fs::write(job, text).unwrap();
    setup
}

fn seconds_on(cores: &str, setup: &Setup) -> f64 {
    for earlier in ["results", ".panewise"] {
        std::fs::remove_dir_all(setup.folder.path().join(earlier)).ok();
    }
    let mut job = Command::new("taskset");
    job.args([
        "--cpu-list",
        cores,
        env!("CARGO_BIN_EXE_panewise"),
        "run",
        "job.toml",
    ]);
    measure(setup.surround(&mut job)).seconds
}

fn cores(runs: usize) {
    println!("\n| workload | files | seconds on one core | on two | ratio |");
    println!("| --- | ---: | ---: | ---: | ---: |");
    for name in ["words", "ads", "hot"] {
        let workload = Workload::named(name);
        let expected = workload.expected(EVENTS);
        for files in [1, 4] {
            let setup = over_files(workload, files);
            let pair = |_| ["0", "0,1"].map(|cores| seconds_on(cores, &setup));
            let times: Vec<_> = (0..runs).map(pair).collect();
            assert!(
                workload.digest(setup.results()) == expected,
                "{name} gave a wrong result"
            );
            let [one, two] = [0, 1].map(|at| median(times.iter().map(|pair| pair[at]).collect()));
            println!(
                "| `{name}` | {files} | {one:.2} | {two:.2} | {:.2} |",
                one / two
            );
        }
    }
}

fn backlog(brokers: &str) {
    println!("\n| `hot` events waiting | seconds | CPU-seconds | peak MiB |");
    println!("| ---: | ---: | ---: | ---: |");
    let workload = Workload::named("hot");
    for events in [1, 2_000_000, 20_000_000] {
        let setup = Setup::new(brokers, &workload.topic(brokers, events), workload);
        let usage = measure(&mut setup.command(Program::JobFile, "--drain"));
        let (seconds, cpu, peak) = (usage.seconds, usage.cpu_seconds, usage.peak_mebibytes);
        println!("| {events} | {seconds:.2} | {cpu:.2} | {peak:.0} |");
    }
}

/// The user and system time of a running process.
fn cpu_seconds_of(process: u32) -> f64 {
    stat_seconds(&process.to_string(), 11)
}

fn idle(brokers: &str) {
    const WATCHED: Duration = Duration::from_secs(10);
    let workload = Workload::named("hot");
    let setup = Setup::new(brokers, &workload.topic(brokers, 1), workload);
    let mut job = setup.command(Program::JobFile, "--fresh").spawn().unwrap();
    let [before, after] = [Duration::from_secs(3), WATCHED].map(|pause| {
        std::thread::sleep(pause);
        cpu_seconds_of(job.id())
    });
    kill_process(Pid::from_child(&job), Signal::TERM).unwrap();
    assert!(job.wait().unwrap().success());
    let share = (after - before) / WATCHED.as_secs_f64();
    println!("\nAn idle job uses {:.1}% of a core.", 100.0 * share);
}

pub fn run(brokers: &str, runs: usize) {
    cores(runs);
    backlog(brokers);
    idle(brokers);
}

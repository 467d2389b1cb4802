//! Runs windows of ten times `memory_limit`, with the limit and without, and compares the two.
//!
//! `cargo bench --bench spill` runs all, and `cargo bench --bench spill -- typed` those so named.
//! `BENCH_LIMIT` is the limit in MiB, `BENCH_RUNS` the number of runs, and `BENCH_CHECKPOINT=false`
//! turns the checkpoint off.

mod input;
mod programs;
#[path = "../throughput/repeats.rs"]
mod repeats;
#[path = "../throughput/usage.rs"]
mod usage;

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::{Map, json};

use input::{Input, NARROW, SECONDS, WIDE};
use repeats::median;
use usage::Usage;

/// A name, its input and, unless it is a typed program, its slide in seconds and its SQL.
type Case = (&'static str, Input, Option<(u64, &'static str)>);

const SUMS: &str = "SELECT item, count(*) AS n, sum(amount) AS total FROM events \
    GROUP BY item ORDER BY total DESC, item LIMIT 3";
// Quarters add up exactly, so that the output can be compared.
const STACKS: &str = "SELECT item, max(amount) AS most, sum(CAST(amount AS DOUBLE) / 4) AS total \
    FROM events GROUP BY item ORDER BY total DESC, item LIMIT 3";
const ROWS: &str = "SELECT item, note FROM events ORDER BY amount DESC, item LIMIT 3";
const JOIN: &str = "SELECT e.note, r.amount FROM events e JOIN refunds r ON e.item = r.item";

const CASES: [Case; 7] = [
    ("sums", NARROW, Some((1, SUMS))),
    ("two-stacks", NARROW, Some((1, STACKS))),
    ("typed-reduce", NARROW, None),
    ("kept-rows", WIDE, Some((SECONDS / 2, ROWS))),
    ("join", WIDE, Some((SECONDS / 2, JOIN))),
    ("typed-window", WIDE, None),
    ("typed-group", WIDE, None),
];

fn job_file((.., query): Case, limit: Option<u64>) -> String {
    let checkpoint = std::env::var("BENCH_CHECKPOINT").unwrap_or("true".to_owned());
    let mut job = json!({"checkpoint": checkpoint, "listen": false});
    if let Some(limit) = limit {
        job["memory_limit"] = json!(format!("{limit}MiB"));
    }
    if let Some((slide, sql)) = query {
        let source = |name: &str| {
            let keys = json!({
                "type": "file", "path": format!("{name}.csv"), "format": "csv", "header": false,
                "columns": input::COLUMNS, "event_time": {"column": "ts"},
            });
            (name.to_owned(), keys)
        };
        let read = ["events", "refunds"]
            .into_iter()
            .filter(|name| sql.contains(name));
        job["sources"] = Map::from_iter(read.map(source)).into();
        let (window, slide) = (format!("{SECONDS}s"), format!("{slide}s"));
        job["streams"] = json!({"results": {"window": window, "slide": slide, "sql": sql}});
        job["sinks"] = json!({"screen": {"type": "console", "from": "results", "format": "json"}});
    }
    toml::to_string(&job).unwrap()
}

/// What the run costs, and the lines that it prints, sorted.
fn run(folder: &Path, case @ (name, _, query): Case, limit: Option<u64>) -> (Usage, Vec<String>) {
    let (job, output) = (folder.join("job.toml"), folder.join("output"));
    fs::write(&job, job_file(case, limit)).unwrap();
    let mut command;
    if query.is_some() {
        command = Command::new(env!("CARGO_BIN_EXE_panewise"));
        command.arg("run").arg(job);
    } else {
        command = Command::new(std::env::current_exe().unwrap());
        command.args(["--program", name]).arg(folder);
    }
    command.env("RUST_LOG", "warn");
    let usage = usage::measure(command.stdout(File::create(&output).unwrap()));
    fs::remove_dir_all(folder.join(".panewise")).ok();
    let printed = fs::read_to_string(output).unwrap();
    let mut lines: Vec<_> = printed.lines().map(str::to_owned).collect();
    lines.sort();
    (usage, lines)
}

/// Runs `case` without the limit and with it, in turns, and prints a row of the table.
fn compare(folder: &Path, case: Case, rows: u64, limit: u64) {
    let pair = |_| {
        let (free, expected) = run(folder, case, None);
        let (limited, printed) = run(folder, case, Some(limit));
        assert!(
            !expected.is_empty() && printed == expected,
            "the outputs differ"
        );
        [free, limited]
    };
    let pairs: Vec<_> = (0..repeats::runs()).map(pair).collect();
    let [(free, free_peak), (limited, peak)] = [0, 1].map(|at| {
        let runs = pairs.iter().map(|pair| pair[at]);
        let peak = runs.clone().map(|it| it.peak_mebibytes).fold(0.0, f64::max);
        (median(runs.map(|it| it.seconds).collect()), peak)
    });
    println!(
        "| {} | {:.1} | {free:.1} | {free_peak:.0} | {limited:.1} | {peak:.0} | {:.2} | {:.2} |",
        case.0,
        rows as f64 / 1e6,
        free / limited,
        peak / limit as f64,
    );
    let cpu = |at: usize| median(pairs.iter().map(|pair| pair[at].cpu_seconds).collect());
    eprintln!("  CPU-seconds: {:.1} and {:.1}", cpu(0), cpu(1));
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, name, folder] = &words[..]
        && flag == "--program"
    {
        return programs::run(name, Path::new(folder)).unwrap();
    }
    // Cargo passes `--bench`.
    let filter = words.iter().find(|word| !word.starts_with('-'));
    let is_chosen = |case: &Case| filter.is_none_or(|filter| case.0.contains(filter));
    let chosen: Vec<_> = CASES.into_iter().filter(is_chosen).collect();
    assert!(!chosen.is_empty(), "no case's name contains {filter:?}");
    let limit = std::env::var("BENCH_LIMIT").map_or(128, |limit| limit.parse().unwrap());

    println!("memory_limit = \"{limit}MiB\"\n");
    println!(
        "| window | M rows | no limit: seconds | peak MiB | with the limit: seconds | peak MiB \
         | speed | peak ÷ limit |"
    );
    println!("| --- |{}", " ---: |".repeat(7));
    for cases in chosen.chunk_by(|a, b| a.1 == b.1) {
        let folder = tempfile::tempdir().unwrap();
        let rows = cases[0]
            .1
            .generate(folder.path(), (10 * limit) << 20)
            .unwrap();
        for case in cases {
            compare(folder.path(), *case, rows, limit);
        }
    }
}

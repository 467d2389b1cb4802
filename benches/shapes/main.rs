//! Times each query shape over a short and a long window, on the same input.
//!
//! `cargo bench --bench shapes` runs all, and `cargo bench --bench shapes -- join` those so named.

mod input;
mod shapes;
#[path = "../throughput/usage.rs"]
mod usage;

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Map, json};

use shapes::{SHAPES, Shape};
use usage::Usage;

const KEYS: [u64; 2] = [100, 1_000_000];
const PANES: [u32; 2] = [5, 300];

fn job_file(shape: &Shape, panes: u32) -> String {
    let source = |name: &str| {
        let keys = json!({
            "type": "file", "path": format!("{name}.jsonl"), "format": "json",
            "columns": input::COLUMNS, "event_time": {"column": "ts"},
        });
        (name.to_owned(), keys)
    };
    let names = ["events", "refunds"].into_iter();
    let sources: Map<_, _> = names
        .filter(|name| shape.sql.contains(name))
        .map(source)
        .collect();
    let job = json!({
        "checkpoint": false,
        "sources": sources,
        "streams": {"results": {"window": format!("{panes}s"), "emit": shape.emit, "sql": shape.sql}},
        "sinks": {"screen": {"type": "console", "from": "results", "format": "json"}},
    });
    toml::to_string(&job).unwrap()
}

fn run(folder: &Path, shape: &Shape, panes: u32) -> Usage {
    let job = folder.join("job.toml");
    std::fs::write(&job, job_file(shape, panes)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_panewise"));
    command.arg("run").arg(job).env("RUST_LOG", "warn");
    usage::measure(command.stdout(Stdio::null()))
}

fn describe(usage: Usage) -> String {
    let Usage {
        cpu_seconds,
        seconds,
        peak_mebibytes,
    } = usage;
    format!("{cpu_seconds:.2} | {seconds:.2} | {peak_mebibytes:.0}")
}

fn main() {
    // Cargo passes `--bench`.
    let filter = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    let filter = filter.unwrap_or_default();
    let chosen: Vec<_> = SHAPES.iter().filter(|s| s.name.contains(&filter)).collect();
    assert!(!chosen.is_empty(), "no shape's name contains {filter:?}");

    let [short, long] = PANES.map(|panes| format!("{panes} panes: CPU s | wall s | MiB"));
    println!("{} rows in each run.\n", input::ROWS);
    println!("| shape | keys | {short} | {long} | CPU ratio |");
    println!("| --- |{}", " ---: |".repeat(8));
    for keys in KEYS {
        let folder = tempfile::tempdir().unwrap();
        input::generate(folder.path(), keys).unwrap();
        for shape in &chosen {
            let [short, long] = PANES.map(|panes| run(folder.path(), shape, panes));
            let ratio = long.cpu_seconds / short.cpu_seconds;
            let (name, short, long) = (shape.name, describe(short), describe(long));
            println!("| {name} | {keys} | {short} | {long} | {ratio:.2} |");
        }
    }
}

//! Times whole jobs that write to PostgreSQL and Redis, against each server's own bulk loader.
//!
//! A job reads a CSV file, writes its checkpoint, and commits. `psql` copies the same file, and
//! `redis-cli --pipe` sends the same rows as commands that were encoded beforehand.
//!
//! `cargo bench --bench stores` runs all, and `cargo bench --bench stores -- redis` those so named.
//! `STORES_ROUNDS=1` runs each once.

mod input;

use std::fs::File;
use std::num::NonZero;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/stores.sh");

/// Servers of the benchmark's own, with their data in `folder`.
struct Servers {
    folder: TempDir,
    postgres: String,
    redis: String,
}

fn rounds() -> usize {
    let rounds = std::env::var("STORES_ROUNDS").map(|text| text.parse::<NonZero<usize>>());
    rounds.map_or(3, |rounds| {
        rounds.expect("STORES_ROUNDS is a number above 0").get()
    })
}

fn output(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(
        output.status.success(),
        "{:?} failed",
        command.get_program()
    );
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn script(folder: &Path, arguments: &[&str]) -> String {
    let ports = [("POSTGRES_PORT", "15433"), ("REDIS_PORT", "16380")];
    output(
        Command::new(SCRIPT)
            .args(arguments)
            .env("STORES_STATE_DIR", folder)
            .envs(ports),
    )
}

impl Servers {
    fn start() -> Self {
        let folder = TempDir::new_in("/tmp").unwrap();
        let start = |server| {
            let line = script(folder.path(), &["start", server]);
            line.split_once('=').unwrap().1.to_owned()
        };
        let servers = Self {
            postgres: start("postgres"),
            redis: start("redis"),
            folder,
        };
        // With its log on, Redis would spend time that hides the difference between clients.
        output(
            servers
                .redis_cli()
                .args(["CONFIG", "SET", "appendonly", "no", "save", ""]),
        );
        servers
    }

    fn psql(&self, statement: &str) -> String {
        let mut psql = Command::new("psql");
        psql.args(["-qAtX", &self.postgres, "-c", statement]);
        output(psql.current_dir(self.folder.path()))
    }

    fn redis_cli(&self) -> Command {
        let mut command = Command::new("redis-cli");
        command.args(["-u", &self.redis]);
        command
    }

    fn run_job(&self, mut sink: Value) {
        sink["from"] = json!("events");
        let source = json!({"type": "file", "path": input::FILE, "format": "csv", "columns": input::COLUMNS});
        let job = json!({"sources": {"events": source}, "sinks": {"store": sink}});
        let file = self.folder.path().join("job.toml");
        std::fs::write(&file, toml::to_string(&job).unwrap()).unwrap();
        let mut panewise = Command::new(env!("CARGO_BIN_EXE_panewise"));
        output(
            panewise
                .args(["run", "--fresh"])
                .arg(file)
                .env("RUST_LOG", "warn"),
        );
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        script(self.folder.path(), &["stop"]);
    }
}

/// Runs the loader and the job in turns, each on an empty store, and prints their medians.
fn compare(name: &str, empty: impl Fn(), count: impl Fn() -> String, writers: [&dyn Fn(); 2]) {
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..rounds() {
        for (write, rates) in writers.iter().zip(&mut rates) {
            empty();
            let began = Instant::now();
            write();
            rates.push(input::ROWS as f64 / began.elapsed().as_secs_f64());
            assert_eq!(count(), input::ROWS.to_string(), "{name}");
        }
    }
    let [loader, job] = rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[rates.len() / 2]
    });
    let share = 100.0 * job / loader;
    println!("| {name} | {loader:.0} | {job:.0} | {share:.0}% |");
}

fn postgres(servers: &Servers, name: &str) {
    let empty = || {
        servers.psql(
            "SET client_min_messages = warning; DROP TABLE IF EXISTS events; \
             CREATE TABLE events (id bigint, item text, amount bigint, ts timestamptz); CHECKPOINT",
        );
    };
    let copy = || drop(servers.psql(&format!("\\copy events FROM '{}' CSV HEADER", input::FILE)));
    let job =
        || servers.run_job(json!({"type": "postgres", "url": servers.postgres, "table": "events"}));
    compare(
        name,
        empty,
        || servers.psql("SELECT count(*) FROM events"),
        [&copy, &job],
    );
}

fn redis(servers: &Servers, name: &str, structure: &str) {
    let commands = servers.folder.path().join("commands");
    input::write_commands(&commands, structure).unwrap();
    let mut sink = json!({"type": "redis", "url": servers.redis, "as": structure, "prefix": "e:"});
    if structure != "stream" {
        (sink["key"], sink["mode"]) = (json!(["id"]), json!("upsert"));
    }
    let count = match structure {
        "stream" => "return redis.call('XLEN', 'e:')",
        "zset" => {
            sink["score"] = json!("amount");
            "return redis.call('ZCARD', 'e:')"
        }
        _ => "return redis.call('DBSIZE') - redis.call('EXISTS', '_panewise:job:store')",
    };
    let call = |words: &[&str]| output(servers.redis_cli().args(words));
    let pipe = || {
        drop(output(
            servers
                .redis_cli()
                .arg("--pipe")
                .stdin(File::open(&commands).unwrap()),
        ))
    };
    let job = || servers.run_job(sink.clone());
    compare(
        name,
        || drop(call(&["FLUSHALL"])),
        || call(&["EVAL", count, "0"]),
        [&pipe, &job],
    );
}

fn main() {
    // Cargo passes `--bench`.
    let filter = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    let filter = filter.unwrap_or_default();
    let servers = Servers::start();
    input::write_rows(&servers.folder.path().join(input::FILE)).unwrap();
    println!("{} rows; the median of {} runs.\n", input::ROWS, rounds());
    println!("| sink | loader, rows/s | job, rows/s | share |\n| --- | ---: | ---: | ---: |");
    let names = [
        "postgres append",
        "redis hash",
        "redis json",
        "redis zset",
        "redis stream",
    ];
    for name in names.into_iter().filter(|name| name.contains(&filter)) {
        match name.strip_prefix("redis ") {
            Some(structure) => redis(&servers, name, structure),
            None => postgres(&servers, name),
        }
    }
}

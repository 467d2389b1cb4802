//! Jobs with many streams, each written to a folder of its own, so that one run checks them all.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use crate::harness::*;

pub fn in_repository(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

pub fn read_from_repository(relative: &str) -> String {
    fs::read_to_string(in_repository(relative)).unwrap()
}

/// A job with no source yet.
pub fn blank_job() -> Job {
    Job::reading(json!({})).with("sources.events", Value::Null)
}

/// The job that this TOML describes, under a name of its own.
pub fn job_from_toml(file: &str) -> Job {
    let keys: serde_json::Map<_, _> = toml::from_str(file).unwrap();
    keys.into_iter()
        .filter(|(key, _)| key != "name")
        .fold(blank_job(), |job, (key, value)| job.with(&key, value))
}

/// Adds a source that reads a new file `NAME.jsonl` by its column `ts`, with a delay of 2 s.
pub fn add_source(job: &mut Job, name: &str, columns: &str) {
    let keys = json!({
        "type": "file", "path": format!("{name}.jsonl"), "format": "json", "columns": columns,
        "event_time": {"column": "ts", "delay": "2s"},
    });
    job.set(&format!("sources.{name}"), keys);
    job.write(&format!("{name}.jsonl"), "");
}

/// Adds lines to the file of a source from [`add_source`].
pub fn append(job: &Job, source: &str, lines: impl IntoIterator<Item = impl ToString>) {
    let lines: String = lines
        .into_iter()
        .map(|line| line.to_string() + "\n")
        .collect();
    let path = job.path(&format!("{source}.jsonl"));
    let file = OpenOptions::new().create(true).append(true).open(path);
    file.unwrap().write_all(lines.as_bytes()).unwrap();
}

/// Adds a stream, and a file sink that [`written_by`] reads.
pub fn add_stream(job: &mut Job, name: &str, keys: Value) {
    job.set(&format!("streams.{name}"), keys);
    let sink = json!({"type": "file", "from": name, "path": format!("written/{name}")});
    job.set(&format!("sinks.{name}_files"), sink);
}

pub fn written_by(job: &Job, stream: &str) -> Vec<Value> {
    OutputFolder(job.path(&format!("written/{stream}"))).rows()
}

pub fn dead_letters_of(job: &Job, stream: &str) -> Vec<Value> {
    let mut letters = job.dead_letters();
    letters.retain(|letter| letter["stream"] == stream);
    letters
}

/// Lets a test go on after a failed check, so that one wrong stream does not hide the others.
#[derive(Default)]
pub struct Failures(Vec<String>);

impl Failures {
    /// Returns whether `check` passed.
    pub fn check(&mut self, subject: &str, check: impl FnOnce()) -> bool {
        let Err(panic) = catch_unwind(AssertUnwindSafe(check)) else {
            return true;
        };
        let cause = panic.downcast_ref::<String>().map_or("", String::as_str);
        self.0.push(format!("{subject}\n{cause}"));
        false
    }

    #[track_caller]
    pub fn assert_none(self) {
        let count = self.0.len();
        assert!(count == 0, "{count} failed:\n\n{}", self.0.join("\n\n"));
    }
}

//! The typed API against results recorded from Spark. `tests/conformance/README.md` has the format.

mod differences;
mod pipelines;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use panewise::testing::{Batches, TestDriver};
use panewise::{Error, Feed, StreamingContext, Time, milliseconds};
use serde::Deserialize;
use serde_json::Value;

/// Batches of partitions of lines.
type Input = Vec<Vec<Vec<String>>>;

#[derive(Deserialize)]
struct Case {
    name: String,
    pipeline: String,
    batch_ms: u64,
    params: BTreeMap<String, u64>,
    input: Input,
    #[serde(default)]
    input2: Input,
    #[serde(default)]
    expected: Vec<Batch>,
    ordered: bool,
    #[serde(default)]
    error: bool,
    quirk: Option<String>,
}

impl Case {
    fn duration(&self, name: &str) -> Duration {
        milliseconds(self.params[name])
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
struct Batch {
    time_ms: Time,
    rows: Vec<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Restore {
    Never,
    /// From the journal's entries, as after a crash.
    AfterEachBatch,
    /// From a snapshot that holds the open batch, and at another parallelism each time.
    WithinEachBatch,
}

#[test]
fn straight_through() {
    check_all(Restore::Never);
}

#[test]
fn with_a_crash_after_every_batch() {
    check_all(Restore::AfterEachBatch);
}

#[test]
fn with_a_stop_and_another_parallelism_within_every_batch() {
    check_all(Restore::WithinEachBatch);
}

fn check_all(restore: Restore) {
    let mut failures = Vec::new();
    for case in cases() {
        for parallelism in [1, 2, 5] {
            if let Err(failure) = check(&case, parallelism, restore) {
                let Case { pipeline, name, .. } = &case;
                failures.push(format!(
                    "{pipeline}/{name} at parallelism {parallelism}: {failure}"
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn cases() -> Vec<Case> {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance");
    let folder = std::env::var_os("CONFORMANCE_DIR").map_or(own, PathBuf::from);
    let mut cases = Vec::new();
    for entry in folder
        .read_dir()
        .unwrap_or_else(|error| panic!("{}: {error}", folder.display()))
    {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|end| end == "jsonl") {
            let text = std::fs::read_to_string(&path).unwrap();
            let parsed = serde_json::Deserializer::from_str(&text).into_iter();
            cases
                .extend(parsed.map(|case| {
                    case.unwrap_or_else(|error| panic!("{}: {error}", path.display()))
                }));
        }
    }
    assert!(!cases.is_empty(), "{} holds no case", folder.display());
    cases
}

fn check(case: &Case, parallelism: usize, restore: Restore) -> Result<(), String> {
    let actual = match (run(case, parallelism, restore), case.error) {
        (Err(Error::Invalid(problems)), true) if problems.iter().all(|p| p.key.is_some()) => {
            return Ok(());
        }
        (Err(error), _) => return Err(error.to_string()),
        (Ok(_), true) => return Err("Spark refuses it, but it ran".to_owned()),
        (Ok(actual), false) => actual,
    };
    let [actual, expected] = [actual, differences::expected(case)].map(|mut batches| {
        if !case.ordered {
            batches
                .iter_mut()
                .for_each(|batch| batch.rows.sort_by_cached_key(Value::to_string));
        }
        batches
    });
    let differs = |index: &usize| actual.get(*index) != expected.get(*index);
    match (0..actual.len().max(expected.len())).find(differs) {
        Some(index) => Err(format!(
            "got {:?}, expected {:?}",
            actual.get(index),
            expected.get(index)
        )),
        None => Ok(()),
    }
}

fn run(case: &Case, parallelism: usize, restore: Restore) -> panewise::Result<Vec<Batch>> {
    let interval = milliseconds(case.batch_ms);
    let mut driver = TestDriver::new(interval);
    driver.settings.parallelism = parallelism;
    let inputs = [&case.input, &case.input2];
    let sources = inputs.map(|input| driver.source(input.iter().map(Vec::len).max().unwrap_or(1)));
    let output = Batches::new();
    let job = |ssc: &StreamingContext| {
        let words = |name, source: usize| {
            ssc.stream(name, Feed::text(sources[source].clone()))
                .flat_map(|line| line.words())
        };
        output.capture(&pipelines::build(
            case,
            &words("input", 0),
            &words("input2", 1),
        ));
    };
    driver.start(job)?;
    for batch in 0..case.input.len().max(case.input2.len()) {
        for (source, input) in sources.iter().zip(inputs) {
            source.send_batch(input.get(batch).into_iter().flatten());
        }
        if restore == Restore::WithinEachBatch {
            driver.stop()?;
            driver.settings.parallelism = driver.settings.parallelism % 5 + 1;
            driver.start(job)?;
        }
        driver.advance(interval)?;
        if restore == Restore::AfterEachBatch {
            driver.start(job)?;
        }
    }
    Ok(output
        .take()
        .into_iter()
        .map(|(time_ms, rows)| Batch { time_ms, rows })
        .collect())
}

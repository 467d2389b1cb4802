//! The SQL cases in `tests/data/sql`, whose README gives their format.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;

use crate::harness::*;
use crate::many_streams::*;

const FOLDER: &str = "tests/data/sql";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Suite {
    sources: BTreeMap<String, Input>,
    #[serde(default)]
    tables: BTreeMap<String, Input>,
    cases: BTreeMap<String, Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Input {
    columns: String,
    rows: String,
}

#[derive(Deserialize)]
struct Case {
    #[serde(default)]
    refused: Vec<String>,
    #[serde(default)]
    dead_letters: Vec<String>,
    #[serde(rename = "duckdb")]
    _for_the_recorder: Option<String>,
    #[serde(flatten)]
    stream: Value,
}

fn suites() -> Vec<(String, Suite)> {
    let pattern = in_repository(FOLDER).join("*.toml");
    let suites: Vec<_> = glob::glob(pattern.to_str().unwrap())
        .unwrap()
        .map(|path| {
            let path = path.unwrap();
            let suite = toml::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
            let name = path.file_stem().unwrap().to_string_lossy();
            (name.into_owned(), suite)
        })
        .collect();
    assert!(!suites.is_empty());
    suites
}

impl Suite {
    /// A job with the suite's inputs, and no streams yet.
    fn job(&self) -> Job {
        let mut job = blank_job();
        for (name, source) in &self.sources {
            add_source(&mut job, name, &source.columns);
        }
        for (name, table) in &self.tables {
            let path = format!("{name}.jsonl");
            job.write(&path, &table.rows);
            let keys = json!({"type": "file", "path": path, "columns": table.columns});
            job.set(&format!("tables.{name}"), keys);
        }
        job
    }

    fn accepted(&self) -> impl Iterator<Item = (&String, &Case)> {
        let cases = self.cases.iter();
        cases.filter(|(_, case)| case.refused.is_empty())
    }

    /// Adds each source's rows before (0) or after (1) its blank line.
    fn append_part(&self, job: &Job, part: usize) {
        for (name, source) in &self.sources {
            let rows = source.rows.split("\n\n").nth(part);
            append(job, name, rows.expect("a blank line").lines());
        }
    }
}

fn assert_as_recorded(job: &Job, name: &str, case: &Case, recorded: &Value) {
    let expected = recorded[name].as_array();
    let expected = expected.unwrap_or_else(|| panic!("{name} has not been recorded"));
    assert_same_rows(&written_by(job, name), expected);
    let letters = dead_letters_of(job, name);
    assert_eq!(letters.len(), case.dead_letters.len(), "{letters:?}");
    for wanted in &case.dead_letters {
        let mut texts = letters.iter().map(Value::to_string);
        assert!(
            texts.any(|letter| letter.contains(wanted)),
            "no {wanted:?} in {letters:?}"
        );
    }
}

fn check_accepted_cases(between_parts: impl Fn(&mut Job)) {
    let mut failures = Failures::default();
    for (suite_name, suite) in suites() {
        if suite.accepted().next().is_none() {
            continue;
        }
        let mut job = suite.job().with("parallelism", 2);
        for (name, case) in suite.accepted() {
            add_stream(&mut job, name, case.stream.clone());
        }
        let has_run = failures.check(&suite_name, || {
            suite.append_part(&job, 0);
            between_parts(&mut job);
            suite.append_part(&job, 1);
            job.drain();
        });
        let recorded = read_from_repository(&format!("{FOLDER}/{suite_name}.recorded.json"));
        let recorded = serde_json::from_str(&recorded).unwrap();
        for (name, case) in suite.accepted().filter(|_| has_run) {
            failures.check(&format!("{suite_name}: {name}"), || {
                assert_as_recorded(&job, name, case, &recorded);
            });
        }
    }
    failures.assert_none();
}

#[test]
fn cases_match_duckdb_straight_through() {
    check_accepted_cases(|_| {});
}

#[test]
fn cases_match_duckdb_across_a_restore() {
    check_accepted_cases(|job| {
        job.until_end();
        job.set("parallelism", 3);
    });
}

#[test]
fn refusals_name_their_cause() {
    let mut failures = Failures::default();
    for (suite_name, suite) in suites() {
        for (name, case) in &suite.cases {
            if case.refused.is_empty() {
                continue;
            }
            // Under its own name, the case could put the wanted words in the message.
            let mut job = suite.job();
            add_stream(&mut job, "results", case.stream.clone());
            failures.check(&format!("{suite_name}: {name}"), || {
                let run = Process::spawn(&mut job.command("validate", &[])).finish();
                let message = run.expect_exit(2).stderr.join("\n").to_lowercase();
                for wanted in &case.refused {
                    assert!(message.contains(wanted), "no {wanted:?} in {message}");
                }
            });
        }
    }
    failures.assert_none();
}

//! A checkpoint that version 0.1.0 wrote, which every later version must go on from.
//!
//! A new format gets a fixture of its own, beside the old: change [`FIXTURE`], and run
//! `cargo test --test integration write_the_fixture -- --ignored`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, StringArray, StructArray};
use arrow::compute::SortOptions;
use arrow::datatypes::Int32Type;
use arrow::row::{RowConverter, SortField};

use crate::harness::*;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/checkpoint-1");

/// Only these are kept of a run. The journal lies in `checkpoint/journal`.
const KEPT: [&str; 4] = ["job.toml", "input", "output", "checkpoint/journal"];

const EVENTS_READ: usize = 120;

fn copy(from: &Path, to: &Path) {
    if from.is_file() {
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(from, to).unwrap();
        return;
    }
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        copy(&entry.path(), &to.join(entry.file_name()));
    }
}

fn all_events() -> Vec<Event> {
    events(200, 100)
}

fn run(folder: &Path, arguments: &[&str]) -> Finished {
    let mut command = panewise();
    command
        .arg("run")
        .arg(folder.join("job.toml"))
        .args(arguments);
    Process::spawn(&mut command).finish()
}

/// The rows of each sink.
fn output(folder: &Path) -> BTreeMap<&'static str, Vec<Value>> {
    let rows = |sink| (sink, OutputFolder(folder.join("output").join(sink)).rows());
    ["totals", "key_types", "kept_rows", "pending"]
        .map(rows)
        .into()
}

#[test]
fn the_job_goes_on_as_if_it_had_never_stopped() {
    let [resumed, undisturbed] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (resumed, undisturbed) = (resumed.path(), undisturbed.path());
    copy(FIXTURE.as_ref(), resumed);
    let before = output(resumed);
    assert!(!before["totals"].is_empty());
    fs::write(resumed.join("input/2.jsonl"), json_lines(&later_events())).unwrap();
    for name in ["job.toml", "input"] {
        copy(&resumed.join(name), &undisturbed.join(name));
    }

    run(resumed, &["--drain"]).expect_exit(0);
    run(undisturbed, &["--drain"]).expect_exit(0);
    let (after, expected) = (output(resumed), output(undisturbed));
    for (sink, rows) in &after {
        assert!(rows.len() > before[sink].len(), "{sink}");
        assert_same_rows(rows, &expected[sink]);
    }
    let events = [stored_events(), later_events()].concat();
    assert_same_rows(&after["totals"], &reference::totals(&events, 6, 2));
    assert_same_rows(&after["pending"], &after["totals"]);
}

/// Read back from the fixture, so that the test does not rest on a random generator's version.
fn stored_events() -> Vec<Event> {
    let lines = fs::read_to_string(Path::new(FIXTURE).join("input/1.jsonl")).unwrap();
    let event = |line| {
        let row: Value = serde_json::from_str(line).unwrap();
        let [id, amount, ts] = ["id", "amount", "ts"].map(|column| integer(&row, column));
        let item = text(&row, "item").to_owned();
        Event {
            id,
            item,
            amount,
            ts,
        }
    };
    lines.lines().map(event).collect()
}

fn later_events() -> Vec<Event> {
    all_events().split_off(EVENTS_READ)
}

#[test]
#[ignore = "it rewrites the fixture"]
fn write_the_fixture() {
    let (folder, fixture) = (tempfile::tempdir().unwrap(), Path::new(FIXTURE));
    let folder = folder.path();
    copy(&fixture.join("job.toml"), &folder.join("job.toml"));
    fs::create_dir(folder.join("input")).unwrap();
    let (input, events) = (folder.join("input/1.jsonl"), all_events());
    fs::write(&input, json_lines(&events[..EVENTS_READ / 2])).unwrap();
    run(folder, &["--until-end"]).expect_exit(0);
    fs::write(&input, json_lines(&events[..EVENTS_READ])).unwrap();

    // A sink that is full stops the job, and leaves its output in the journal.
    run(
        folder,
        &["--until-end", "--set", "sinks.pending.max_size=1B"],
    )
    .expect_exit(1)
    .assert_logged(&["max_size"]);
    fs::remove_dir_all(fixture).unwrap();
    for name in KEPT {
        copy(&folder.join(name), &fixture.join(name));
    }
}

/// The state of `first_value` is stored in this format, which Arrow does not promise to keep.
#[test]
fn arrows_row_format_is_the_one_that_checkpoints_hold() {
    let text: ArrayRef = Arc::new(StringArray::from(vec!["ab"]));
    let columns: [ArrayRef; 4] = [
        Arc::new(Int64Array::from(vec![5])),
        Arc::new(Int64Array::from(vec![None])),
        Arc::new(StructArray::try_from(vec![("text", text)]).unwrap()),
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([
            Some(7),
        ])])),
    ];
    let options = SortOptions::default().nulls_last();
    let field =
        |column: &ArrayRef| SortField::new_with_options(column.data_type().clone(), options);
    let converter = RowConverter::new(columns.iter().map(field).collect()).unwrap();
    let rows = converter.convert_columns(&columns).unwrap();
    let expected: [&[u8]; 4] = [
        &[1, 0x80, 0, 0, 0, 0, 0, 0, 5],
        &[0xFF, 0, 0, 0, 0, 0, 0, 0, 0],
        &[1, 2, b'a', b'b', 0, 0, 0, 0, 0, 0, 2],
        &[2, 1, 0x80, 0, 0, 7, 0, 0, 0, 5, 1],
    ];
    assert_eq!(rows.row(0).data(), expected.concat());
}

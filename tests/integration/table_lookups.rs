//! Looking rows up in file, Kafka and stream tables.

use std::fs;

use crate::harness::*;
use crate::many_streams::*;

const LOOKUP_SQL: &str = "SELECT id, label FROM events LEFT JOIN labels USING (item)";

#[test]
fn a_blacklist_feeds_its_own_input_and_survives_a_restart() {
    let clicks = |seconds: std::ops::Range<i64>| {
        let second = |second: i64| {
            let slow = (second % 4 == 0).then(|| Event::at(second * 1000 + 1, "slow"));
            slow.into_iter().chain([Event::at(second * 1000, "fast")])
        };
        seconds.flat_map(second).collect::<Vec<_>>()
    };
    let offenders = "SELECT item FROM results GROUP BY item HAVING count(*) >= 3";
    let mut job = Job::over_file(&clicks(0..8))
        .with(
            "tables.banned",
            json!({"type": "stream", "from": "offenders"}),
        )
        .query("SELECT id, item FROM events WHERE item NOT IN (SELECT item FROM banned)")
        // The table holds the whole result, though each offender is emitted only once.
        .with(
            "streams.offenders",
            json!({"window": "unbounded", "emit": "new", "sql": offenders}),
        )
        .file_sink();
    job.until_end();
    append(&job, "events", clicks(8..20).iter().map(Event::to_json));
    job.set("parallelism", 3);
    job.drain();

    let fast = [0, 1000, 2000].map(|millis| Event::at(millis, "fast"));
    let slow = [1, 4001, 8001].map(|millis| Event::at(millis, "slow"));
    let expected = reference::copies(&[fast, slow].concat());
    assert_same_rows(&job.archive().rows(), &expected);
}

#[test]
fn a_row_keeps_what_it_looked_up_on_arrival() {
    let events = [(0, "a"), (1000, "a"), (2000, "a"), (3000, "a")];
    let job = Job::over_file(&events.map(|(millis, item)| Event::at(millis, item)))
        .with("streams.counts.window", "unbounded")
        .with(
            "streams.counts.sql",
            "SELECT item, count(*) AS label FROM events GROUP BY item",
        )
        .with("tables.labels", json!({"type": "stream", "from": "counts"}))
        .query(LOOKUP_SQL)
        .window(4, 4)
        .console_sink();
    let expected = [(0, None), (1000, Some(1)), (2000, Some(2)), (3000, Some(3))];
    let expected = expected.map(|(id, label)| json!({"id": id, "label": label}));
    assert_same_rows(&job.drain().rows(), &expected);
}

/// The table's label for an item is how many events it has had, so it changes at every slide.
fn with_changing_labels(sql: &str) -> Job {
    let events = [(0, "a"), (1, "b"), (1000, "a"), (2000, "b"), (3000, "c")];
    let counts = "SELECT item, count(*) AS label FROM events GROUP BY item";
    Job::over_file(&events.map(|(millis, item)| Event::at(millis, item)))
        .with(
            "streams.counts",
            json!({"window": "unbounded", "sql": counts}),
        )
        .with("tables.labels", json!({"type": "stream", "from": "counts"}))
        .query(sql)
        .window(4, 1)
        .with("streams.results.emit", "changes")
        .console_sink()
}

#[test]
fn a_pair_from_a_subquery_is_not_written_again_when_its_table_changes() {
    let job = with_changing_labels(
        "SELECT id, label FROM (SELECT a.id, b.item FROM events a JOIN events b ON a.id = b.id) \
         LEFT JOIN labels USING (item)",
    );
    let expected = [
        (0, None),
        (1, None),
        (1000, Some(1)),
        (2000, Some(1)),
        (3000, None),
    ];
    let expected = expected.map(|(id, label)| json!({"id": id, "label": label}));
    assert_same_rows(&job.drain().rows(), &expected);
}

#[test]
fn a_group_that_has_not_changed_follows_its_table() {
    let job = with_changing_labels(
        "SELECT item, label FROM (SELECT DISTINCT item FROM events WHERE id < 2) \
         LEFT JOIN labels USING (item)",
    );
    let labels = [None, Some(1), Some(2)];
    let of = |item| labels.map(|label| json!({"item": item, "label": label}));
    assert_same_rows(&job.drain().rows(), &[of("a"), of("b")].concat());
}

/// Sends one row to a running job, and returns the label that it got.
fn look_up(input: &Topic, process: &mut Process, item: &str) -> Value {
    let seen = process.output().stdout.len();
    input.send(&[Event::at(0, item)]);
    process.wait_for_rows(seen + 1);
    process.output().rows()[seen]["label"].clone()
}

#[track_caller]
fn wait_for_label(input: &Topic, process: &mut Process, item: &str, label: Value) {
    poll_until(&format!("{item} to be {label}"), || {
        look_up(input, process, item) == label
    });
}

#[test]
fn a_file_table_is_reloaded_and_outlives_a_failed_reload() {
    let input = Topic::new(1);
    let table = json!({"type": "file", "path": "labels.csv", "refresh": "200ms"});
    let job = Job::by_arrival_time(&input)
        .with("tables.labels", table)
        .query(LOOKUP_SQL)
        .console_sink();
    let publish = |label: &str| {
        let draft = job.write("draft", format!("item,label\na,{label}\n"));
        fs::rename(draft, job.path("labels.csv")).unwrap();
    };
    publish("first");
    let mut process = job.start();
    assert_eq!(look_up(&input, &mut process, "a"), "first");
    publish("second");
    wait_for_label(&input, &mut process, "a", json!("second"));

    fs::remove_file(job.path("labels.csv")).unwrap();
    let is_warning = |line: &String| line.contains("WARN") && line.contains("labels");
    process.wait_until("a warning", |output| output.stderr.iter().any(is_warning));
    assert_eq!(look_up(&input, &mut process, "a"), "second");

    publish("third");
    wait_for_label(&input, &mut process, "a", json!("third"));
    process.stop();
}

/// Without a label, it is a tombstone.
fn labelling(item: &str, label: Option<&str>) -> Record {
    Record {
        key: Some(item.to_owned()),
        value: label.map(|label| json!({"item": item, "label": label}).to_string().into()),
        ..Record::default()
    }
}

#[test]
fn a_kafka_table_holds_the_latest_record_of_each_key() {
    let (input, labels) = (Topic::new(1), Topic::new(1));
    labels.send_records([
        labelling("changed", Some("old")),
        labelling("deleted", Some("old")),
        labelling("revived", None),
        labelling("changed", Some("new")),
        labelling("deleted", None),
        labelling("revived", Some("back")),
    ]);
    // These wait in the topic, so the table must be whole before the first is read.
    input.send(
        &[(1, "changed"), (2, "deleted"), (3, "revived")].map(|(id, item)| Event::at(id, item)),
    );
    let job = Job::by_arrival_time(&input)
        .with("tables.labels", labels.source_keys())
        .with("tables.labels.columns", "item TEXT, label TEXT")
        .query(LOOKUP_SQL)
        .console_sink();
    let mut process = job.start();
    process.wait_for_rows(3);
    let expected = [(1, Some("new")), (2, None), (3, Some("back"))];
    let expected = expected.map(|(id, label)| json!({"id": id, "label": label}));
    assert_same_rows(&process.output().rows(), &expected);

    labels.send_records([labelling("changed", None), labelling("added", Some("late"))]);
    wait_for_label(&input, &mut process, "added", json!("late"));
    assert_eq!(look_up(&input, &mut process, "changed"), Value::Null);
    process.stop();
    job.assert_no_dead_letters();
}

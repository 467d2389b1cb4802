//! What `emit` leaves out, across restarts and towards a mirror.

use crate::harness::*;
use crate::many_streams::*;

const COUNTS_SQL: &str = "SELECT item, count(*) AS n FROM events GROUP BY item";

/// Adds one event for each letter of `items`.
fn append_second(job: &Job, second: i64, items: &str) {
    let event = |item: char| Event::at(second * 1000, &item.to_string()).to_json();
    append(job, "events", items.chars().map(event));
}

/// A second closes as soon as the next one has a record.
fn prompt_job() -> Job {
    Job::over_file(&[]).with("sources.events.event_time.delay", "0s")
}

#[test]
fn new_gives_one_alert_for_each_episode_wherever_the_job_restarts() {
    let seconds = ["aa", "aab", "aaab", "", "b", "", "aa", "a"];
    let sql = "SELECT window_end() AS until, item, count(*) AS n FROM events \
        GROUP BY item HAVING count(*) >= 2";
    let expected = [(1, "a"), (3, "b"), (7, "a")]
        .map(|(end, item)| json!({"until": timestamp(START + end * 1000), "item": item, "n": 2}));
    for restarts in [false, true] {
        let mut job = prompt_job()
            .query(sql)
            .window(2, 1)
            .with("streams.results.emit", "new")
            .file_sink();
        for (second, items) in (0..).zip(seconds) {
            append_second(&job, second, items);
            if restarts {
                job.set("parallelism", 1 + second % 3);
                job.until_end();
            }
        }
        job.drain();
        assert_same_rows(&job.archive().rows(), &expected);
    }
}

#[test]
fn a_mirror_of_changes_keeps_unchanged_keys_and_deletes_those_that_left() {
    let output = Topic::new(1);
    let job = prompt_job()
        .query(COUNTS_SQL)
        .window(1, 1)
        .with("streams.results.emit", "changes")
        .kafka_sink(&output)
        .with("sinks.publish.key", json!(["item"]))
        .with("sinks.publish.mode", "mirror");
    append_second(&job, 0, "abc");
    append_second(&job, 1, "abb");
    append_second(&job, 2, "ad");
    job.until_end();
    append_second(&job, 3, "e");
    job.until_end();

    let records = output.records();
    let history = |item: &str| -> Vec<_> {
        let of_item = records.iter().filter(|r| r.key.as_deref() == Some(item));
        of_item
            .map(|r| r.row().map(|row| integer(&row, "n")))
            .collect()
    };
    assert_eq!(history("a"), [Some(1)]);
    assert_eq!(history("b"), [Some(1), Some(2), None]);
    assert_eq!(history("c"), [Some(1), None]);
    assert_eq!(history("d"), [Some(1)]);
}

//! Editing a job between runs: state survives where it can, and is never guessed at.

use crate::harness::*;

/// A job that has read the first half of `events` and stopped, with the second half waiting.
struct Halfway {
    job: Job,
    events: Vec<Event>,
    _topic: Topic,
}

const HALF: usize = 300;

impl Halfway {
    fn new() -> Self {
        let topic = Topic::new(1);
        let events = events(2 * HALF as i64, 50);
        let job = Job::by_event_time(&topic)
            .with("parallelism", 2)
            .totals(6, 2)
            .file_sink();
        topic.send(&events[..HALF]);
        job.until_end();
        topic.send(&events[HALF..]);
        Self {
            job,
            events,
            _topic: topic,
        }
    }

    fn rows_so_far(&self) -> Vec<Value> {
        reference::closed_totals(&self.events[..HALF], 6, 2)
    }

    /// The totals of `events` in the windows that were still open at the stop.
    fn rows_to_come(&self, events: &[Event]) -> Vec<Value> {
        let last_closed = self
            .rows_so_far()
            .iter()
            .map(reference::window_end)
            .max()
            .unwrap();
        let mut rows = reference::totals(events, 6, 2);
        rows.retain(|row| reference::window_end(row) > last_closed);
        rows
    }

    #[track_caller]
    fn assert_archive_gained(&self, rows: Vec<Value>) {
        assert_same_rows(
            &self.job.archive().rows(),
            &[self.rows_so_far(), rows].concat(),
        );
    }
}

#[test]
fn edits_that_make_state_meaningless_are_refused_and_leave_the_checkpoint_usable() {
    let mut halfway = Halfway::new();
    let regrouped = format!("{TOTALS_SQL}, id");
    let other_aggregate = TOTALS_SQL.replace("sum(amount)", "sum(id)");
    let edits = [
        (
            "streams.results.sql",
            regrouped.as_str(),
            TOTALS_SQL,
            "group",
        ),
        (
            "streams.results.sql",
            other_aggregate.as_str(),
            TOTALS_SQL,
            "sum",
        ),
        ("streams.results.window", "8s", "6s", "window"),
    ];
    for (key, edited, original, what_changed) in edits {
        halfway.job.set(key, edited);
        let run = halfway.job.run(&["--drain"]).expect_exit(2);
        run.assert_logged(&["--reset results"]);
        assert!(
            run.stderr.concat().to_lowercase().contains(what_changed),
            "{what_changed}"
        );
        halfway.job.set(key, original);
    }
    halfway.job.drain();
    halfway.assert_archive_gained(halfway.rows_to_come(&halfway.events));
}

#[test]
fn reset_lets_a_refused_edit_go_ahead_from_the_present() {
    let mut halfway = Halfway::new();
    halfway.job.set("streams.results.window", "8s");
    halfway
        .job
        .run(&["--drain", "--reset", "results"])
        .expect_exit(0);
    halfway.assert_archive_gained(reference::totals(&halfway.events[HALF..], 8, 2));
}

#[test]
fn comments_and_spelling_change_nothing() {
    let mut halfway = Halfway::new();
    halfway.job.set(
        "streams.results.sql",
        format!(
            "-- Totals.\n{}",
            TOTALS_SQL.to_lowercase().replace(", ", ",\n  ")
        ),
    );
    halfway.job.set("streams.results.window", "6000ms");
    halfway.job.drain();
    halfway.assert_archive_gained(halfway.rows_to_come(&halfway.events));
}

#[test]
fn state_follows_every_change_of_parallelism() {
    let topic = Topic::new(4);
    let events = events(1200, 20);
    let mut job = Job::by_event_time(&topic).totals(20, 2).file_sink();
    for (part, parallelism) in events.chunks(300).zip([2, 5, 1, 3]) {
        topic.send(part);
        job.set("parallelism", parallelism);
        job.until_end();
    }
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::totals(&events, 20, 2));
}

#[test]
fn a_new_where_applies_to_new_rows_and_a_new_having_to_whole_windows() {
    let mut halfway = Halfway::new();
    let sql = TOTALS_SQL.replace(
        "GROUP BY item",
        "WHERE amount > 500 GROUP BY item HAVING count(*) > 5",
    );
    halfway.job.set("streams.results.sql", sql);
    halfway.job.drain();

    let mut counted = halfway.events.clone();
    counted.retain(|event| event.id < HALF as i64 || event.amount > 500);
    let mut expected = halfway.rows_to_come(&counted);
    expected.retain(|row| integer(row, "n") > 5);
    halfway.assert_archive_gained(expected);
}

#[test]
fn a_new_sink_starts_at_the_present() {
    let mut halfway = Halfway::new();
    let output = Topic::new(1);
    halfway.job = halfway.job.kafka_sink(&output);
    halfway.job.drain();
    let expected = halfway.rows_to_come(&halfway.events);
    assert_same_rows(&output.rows(), &expected);
    halfway.assert_archive_gained(expected);
}

#[test]
fn adding_and_removing_a_stream_leaves_the_others_alone() {
    let mut halfway = Halfway::new();
    // Its name sorts first, in case state were found by position.
    halfway.job.set(
        "streams.added",
        json!({"sql": TOTALS_SQL, "window": "4s", "slide": "4s"}),
    );
    halfway.job.set(
        "sinks.added_files",
        json!({"type": "file", "from": "added", "path": "added"}),
    );
    halfway.job.until_end();
    let added = OutputFolder(halfway.job.path("added")).rows();
    assert_same_rows(
        &added,
        &reference::closed_totals(&halfway.events[HALF..], 4, 4),
    );

    halfway.job.set("streams.added", Value::Null);
    halfway.job.set("sinks.added_files", Value::Null);
    halfway.job.drain();
    halfway.assert_archive_gained(halfway.rows_to_come(&halfway.events));
}

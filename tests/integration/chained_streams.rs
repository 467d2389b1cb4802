//! Streams that read streams, and inputs that several readers share.

use crate::harness::*;
use crate::many_streams::*;

#[test]
fn rows_keep_their_time_through_a_row_wise_stream() {
    let (input, events) = (Topic::new(1), events(400, 50));
    // These rows are past the end of their batch, but not of their window.
    let stragglers = [
        Event::at(10_100, "straggler"),
        Event::at(11_100, "straggler"),
    ];
    let job = Job::by_event_time(&input)
        .with("streams.copied.sql", "SELECT item, amount FROM events")
        .query(&TOTALS_SQL.replace("FROM events", "FROM copied"))
        .window(20, 10)
        .file_sink();
    input.send(&events);
    job.until_end();
    input.send(&stragglers);
    job.drain();
    let all = [&events[..], &stragglers].concat();
    assert_same_rows(&job.archive().rows(), &reference::totals(&all, 20, 10));
}

#[test]
fn rows_that_a_window_emits_are_in_the_readers_batch_of_that_time() {
    let events = events(400, 50);
    let mut job = Job::over_file(&events[..200]).totals(2, 2);
    let sql = "SELECT window_end() AS until, item, max(n) AS busiest FROM results GROUP BY item";
    add_stream(&mut job, "peaks", json!({"window": "6s", "sql": sql}));
    job.until_end();
    append(&job, "events", events[200..].iter().map(Event::to_json));
    job.drain();

    // The reader slides as its input does, every 2 s.
    let mut expected = Vec::new();
    for (end, events) in reference::windows(&events, 6, 2) {
        for item in reference::amounts_by_item(events.clone()).into_keys() {
            let count_until = |part_end| {
                let part = events.iter().filter(|event| {
                    event.item == item && reference::first_window_end(event, 2) == part_end
                });
                part.count()
            };
            let busiest = [end - 4000, end - 2000, end]
                .map(count_until)
                .into_iter()
                .max();
            expected.push(json!({"until": timestamp(end), "item": item, "busiest": busiest}));
        }
    }
    assert_same_rows(&written_by(&job, "peaks"), &expected);
}

#[test]
fn a_reader_of_changes_counts_each_row_once() {
    let events = [(0, "a"), (1000, "a"), (2000, "b"), (4000, "a"), (4001, "c")];
    let mut job = Job::over_file(&events.map(|(millis, item)| Event::at(millis, item)))
        .query("SELECT DISTINCT item FROM events")
        .window(10, 10)
        .with("streams.results.every", "1s")
        .with("streams.results.emit", "changes");
    let sql = "SELECT count(*) AS n FROM results";
    let keys = json!({"window": "10s", "slide": "10s", "sql": sql});
    add_stream(&mut job, "visitors", keys);
    job.drain();
    assert_same_rows(&written_by(&job, "visitors"), &[json!({"n": 3})]);
}

#[test]
fn several_sinks_share_one_read_of_a_source() {
    let events = events(200, 50);
    let mut job = Job::over_file(&events)
        .totals(4, 2)
        .console_sink()
        .file_sink()
        .with(
            "sinks.raw",
            json!({"type": "file", "from": "events", "path": "written/events"}),
        );
    add_stream(&mut job, "copies", json!({"sql": COPY_SQL}));
    append(&job, "events", ["{broken"]);

    let totals = reference::totals(&events, 4, 2);
    assert_same_rows(&job.drain().rows(), &totals);
    assert_same_rows(&job.archive().rows(), &totals);
    let copies = reference::copies(&events);
    assert_same_rows(&written_by(&job, "copies"), &copies);
    let copy = |row: &Value| json!({"id": row["id"], "item": row["item"]});
    let raw: Vec<_> = written_by(&job, "events").iter().map(copy).collect();
    assert_same_rows(&raw, &copies);
    // A second read would meet the bad line again.
    assert_eq!(job.dead_letters().len(), 1);
}

#[test]
fn streams_that_read_each_other_are_refused() {
    let job = Job::over_file(&[]).console_sink();
    let job = job.query("SELECT id FROM events UNION ALL SELECT id FROM results");
    job.run(&[])
        .expect_exit(2)
        .assert_logged(&["cycle", "results"]);

    let job = job
        .query("SELECT id FROM events UNION ALL SELECT id FROM echo")
        .with("streams.echo.sql", "SELECT id FROM results");
    let run = job.run(&[]).expect_exit(2);
    run.assert_logged(&["cycle", "results", "echo"]);
}

#[test]
fn a_drain_does_not_take_readers_through_a_day_in_which_nothing_more_is_emitted() {
    let firsts = json!({
        "window": "1d", "slide": "1d", "every": "1s", "emit": "new",
        "sql": "SELECT DISTINCT item FROM events",
    });
    let job = Job::over_file(&[Event::at(0, "a"), Event::at(1000, "b")])
        .with("streams.firsts", firsts)
        .query("SELECT count(*) AS items FROM firsts")
        .with("streams.results.window", "unbounded")
        .console_sink();
    assert_eq!(
        job.drain().rows(),
        [1, 2].map(|items| json!({"items": items}))
    );
}

//! Many processes give what one gives.

use crate::harness::*;

const STREAMS: [(&str, &str, &str); 10] = [
    ("top", "all", TOP_SQL),
    (
        "whole",
        "all",
        "SELECT window_end() AS until, count(*) AS n, max(amount) AS most FROM events",
    ),
    (
        "distinct",
        "all",
        "SELECT item, count(DISTINCT amount / 100) AS n FROM events GROUP BY item",
    ),
    (
        "having",
        "new",
        "SELECT item, count(*) AS n FROM events GROUP BY item HAVING count(*) > 12",
    ),
    (
        "changed",
        "changes",
        "SELECT item, min(amount) AS least FROM events GROUP BY item",
    ),
    (
        "median",
        "all",
        "SELECT item, median(amount) AS middle FROM events GROUP BY item",
    ),
    (
        "pairs",
        "all",
        "SELECT a.id, b.id AS other FROM events a JOIN events b USING (amount) WHERE a.id < b.id",
    ),
    (
        "rows",
        "all",
        "SELECT id, lag(amount) OVER (ORDER BY id) AS before FROM events WHERE id % 20 = 0",
    ),
    (
        "looked_up",
        "all",
        "SELECT kind, sum(amount) AS total FROM events JOIN kinds USING (item) GROUP BY kind",
    ),
    (
        "chained",
        "all",
        "SELECT item, max(n) AS peak FROM results GROUP BY item",
    ),
];

/// Each stream goes to a folder of its name.
fn many_streams(input: &Topic) -> Job {
    let mut job = Job::by_event_time(input).totals(4, 2).file_sink();
    job.write("kinds.csv", "item,kind\nitem-0,a\nitem-1,b\nitem-2,a\n");
    job.set("tables.kinds", json!({"type": "file", "path": "kinds.csv"}));
    job.set("sources.events.event_time.idle", "1h");
    for (name, emit, sql) in STREAMS {
        let stream = json!({"window": "6s", "slide": "2s", "emit": emit, "sql": sql});
        job.set(&format!("streams.of_{name}"), stream);
        let sink = json!({"type": "file", "from": format!("of_{name}"), "path": name});
        job.set(&format!("sinks.{name}"), sink);
    }
    job
}

#[test]
fn every_kind_of_query_gives_the_rows_of_one_process() {
    let input = Topic::new(3);
    // A pause in the middle empties every window.
    let mut events = events(800, 40);
    events[500..]
        .iter_mut()
        .for_each(|event| event.ts += 60_000);
    input.send(&events);
    let (one, many) = (many_streams(&input), many_streams(&input).distributed());
    one.drain();
    many.run_sharing(2, "--drain");

    assert_same_rows(&many.archive().rows(), &reference::totals(&events, 4, 2));
    for (name, ..) in STREAMS {
        let [expected, found] = [&one, &many].map(|job| OutputFolder(job.path(name)).rows());
        assert!(!expected.is_empty(), "{name} has no rows");
        assert_same_rows(&found, &expected);
    }
    many.assert_no_dead_letters();
}

#[test]
fn a_record_is_late_by_the_watermark_of_all_partitions_not_of_its_own() {
    let (input, output) = (Topic::new(2), Topic::new(1));
    let job = Job::by_event_time(&input).with("sources.events.event_time.idle", "1h");
    let job = job.totals(10, 10).kafka_sink(&output).distributed();
    let mut processes = job.start_sharing(2);
    let on_time = [Event::at(1000, "a"), Event::at(2000, "a")];
    input.send_to(1, &on_time[..1]);
    input.send_to(0, &[Event::at(25_000, "b")]);
    input.wait_until_consumed(&job, &mut processes[0]);
    input.send_to(0, &on_time[1..]);
    input.wait_until_consumed(&job, &mut processes[0]);

    input.send_to(1, &[Event::at(25_000, "b")]);
    processes[0].wait_until("the window", |_| output.end_offsets() != [0]);
    input.send_to(0, &[Event::at(3000, "late")]);
    input.wait_until_consumed(&job, &mut processes[0]);
    processes.into_iter().for_each(|it| drop(it.stop()));
    job.until_end();

    assert_same_rows(&output.rows(), &reference::totals(&on_time, 10, 10));
    let letters = job.dead_letters();
    assert_eq!(letters.len(), 1);
    assert!(text(&letters[0], "reason").starts_with("late for `results`"));
}

#[test]
fn an_idle_partition_in_another_process_holds_nothing_back_and_a_new_one_is_read() {
    let (mut input, output) = (Topic::new(2), Topic::new(1));
    let job = Job::by_event_time(&input)
        .totals(10, 10)
        .kafka_sink(&output)
        .distributed();
    let mut processes = job.start_sharing(2);
    let mut events = vec![Event::at(1000, "a"), Event::at(15_000, "b")];
    input.send_to(0, &events);
    processes[0].wait_until("the first window", |_| output.end_offsets() != [0]);

    input.grow_to(3);
    events.push(Event::at(16_000, "b"));
    input.send_to(2, &events[2..]);
    input.wait_until_consumed(&job, &mut processes[0]);
    processes.into_iter().for_each(|it| drop(it.stop()));
    job.drain();
    assert_same_rows(&output.rows(), &reference::totals(&events, 10, 10));
}

#[test]
fn under_arrival_time_each_record_is_counted_once() {
    let input = Topic::new(4);
    let sql = "SELECT item, count(*) AS n FROM events GROUP BY item";
    let job = Job::by_arrival_time(&input)
        .query(sql)
        .file_sink()
        .distributed();
    let events = events(2000, 1);
    for half in events.chunks(1000) {
        input.send(half);
        job.run_sharing(2, "--until-end");
    }
    let rows = job.archive().rows();
    for (item, amounts) in reference::amounts_by_item(&events) {
        let counts = rows.iter().filter(|row| text(row, "item") == item);
        let counted: i64 = counts.map(|row| integer(row, "n")).sum();
        assert_eq!(counted, amounts.len() as i64, "{item}");
    }
}

#[test]
fn rows_larger_than_a_message_cross_the_shuffle() {
    let input = Topic::with_settings(2, &[("max.message.bytes", "1000000")]);
    let job = Job::by_arrival_time(&input).file_sink().distributed();
    let job = job.query("SELECT id, repeat(item, 40) AS long FROM events");
    let mut events = events(4, 1);
    events
        .iter_mut()
        .for_each(|it| it.item = random_letters(100_000));
    input.send(&events);
    job.drain();
    let row = |event: &Event| json!({"id": event.id, "long": event.item.repeat(40)});
    assert_same_rows(
        &job.archive().rows(),
        &Vec::from_iter(events.iter().map(row)),
    );
}

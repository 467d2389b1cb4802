//! Right results from a real broker, however the work is divided.

use crate::harness::*;

const PARALLELISMS: [i32; 3] = [1, 2, 5];

fn check_event_time(partitions: i32) {
    let topic = Topic::new(partitions);
    let events = events(4000, 10);
    topic.send(&events);
    for parallelism in PARALLELISMS {
        let job = Job::by_event_time(&topic)
            .with("parallelism", parallelism)
            .totals(6, 2)
            .console_sink();
        let rows = job.drain().rows();
        assert_same_rows(&rows, &reference::totals(&events, 6, 2));
        assert!(
            rows.iter().map(reference::window_end).is_sorted(),
            "windows are out of order"
        );
        job.assert_no_dead_letters();
    }
}

#[test]
fn event_time_windows_over_one_partition() {
    check_event_time(1);
}

#[test]
fn event_time_windows_over_eight_partitions() {
    check_event_time(8);
}

/// Which batch a record arrives in is chance, but it is in exactly three of these windows.
fn three_batch_windows(topic: &Topic) -> Job {
    Job::by_arrival_time(topic)
        .query(TOTALS_SQL)
        .with("streams.results.window", "600ms")
        .console_sink()
}

#[track_caller]
fn assert_each_event_is_in_three_windows(rows: &[Value], events: &[Event]) {
    for (item, amounts) in reference::amounts_by_item(events) {
        let column = |name| {
            rows.iter()
                .filter(|row| row["item"] == item)
                .map(move |row| integer(row, name))
        };
        assert_eq!(column("n").sum::<i64>(), 3 * amounts.len() as i64, "{item}");
        assert_eq!(
            column("total").sum::<i64>(),
            3 * amounts.iter().sum::<i64>(),
            "{item}"
        );
        assert_eq!(column("low").min(), amounts.iter().copied().min(), "{item}");
        assert_eq!(
            column("high").max(),
            amounts.iter().copied().max(),
            "{item}"
        );
    }
}

fn check_arrival_time(partitions: i32) {
    let topic = Topic::new(partitions);
    let events = events(2000, 10);
    // From the second round on, the topic holds earlier records, which "latest" must pass over.
    for parallelism in PARALLELISMS {
        let job = three_batch_windows(&topic)
            .with("parallelism", parallelism)
            .with("sources.events.start", "latest");
        let mut process = job.start();
        for part in events.chunks(500) {
            let rows_so_far = process.output().stdout.len();
            topic.send(part);
            process.wait_for_rows(rows_so_far + 1);
        }
        process.wait_until("every record to leave the window", |output| {
            output
                .rows()
                .iter()
                .map(|row| integer(row, "n"))
                .sum::<i64>()
                >= 3 * 2000
        });
        assert_each_event_is_in_three_windows(&process.stop().rows(), &events);
    }
}

#[test]
fn arrival_time_windows_over_one_partition() {
    check_arrival_time(1);
}

#[test]
fn arrival_time_windows_over_eight_partitions() {
    check_arrival_time(8);
}

#[test]
fn draining_under_arrival_time_fires_every_window_that_holds_a_row() {
    let topic = Topic::new(2);
    let events = events(500, 10);
    topic.send(&events);
    assert_each_event_is_in_three_windows(&three_batch_windows(&topic).drain().rows(), &events);
}

#[test]
fn under_arrival_time_every_slide_fires_at_a_multiple_of_the_slide() {
    let topic = Topic::new(1);
    let job = Job::by_arrival_time(&topic)
        .query(TOTALS_SQL)
        .with("streams.results.window", "800ms")
        .with("streams.results.slide", "400ms")
        .with(
            "sinks.screen",
            json!({"type": "console", "from": "results"}),
        );
    let mut process = job.start();
    process.wait_until("five slides", |output| output.batch_times().len() >= 5);
    let times = process.stop().batch_times();
    assert_eq!(times[0] % 400, 0, "{times:?}");
    assert!(
        times.windows(2).all(|pair| pair[1] - pair[0] == 400),
        "{times:?}"
    );
}

#[test]
fn streams_of_one_source_keep_their_own_windows_and_parallelism() {
    let topic = Topic::new(3);
    let events = events(1500, 20);
    topic.send(&events);
    let job = Job::by_event_time(&topic)
        .with("parallelism", 2)
        .totals(6, 2)
        .console_sink()
        .with(
            "streams.slow",
            json!({"sql": TOTALS_SQL, "window": "10s", "slide": "5s", "parallelism": 5}),
        )
        .file_sink()
        .with("sinks.archive.from", "slow");
    assert_same_rows(&job.drain().rows(), &reference::totals(&events, 6, 2));
    assert_same_rows(&job.archive().rows(), &reference::totals(&events, 10, 5));
}

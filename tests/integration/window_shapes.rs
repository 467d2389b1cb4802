//! Which windows there are, and which rows each holds.

use crate::harness::*;

fn check_shape(window: i64, slide: i64) {
    let events = events(900, 50);
    let job = Job::over_file(&events).totals(window, slide).console_sink();
    assert_same_rows(
        &job.drain().rows(),
        &reference::totals(&events, window, slide),
    );
    job.assert_no_dead_letters();
}

#[test]
fn a_slide_equal_to_the_window_tumbles() {
    check_shape(3, 3);
}

#[test]
fn a_window_need_not_be_a_multiple_of_the_slide() {
    check_shape(5, 2);
    check_shape(6, 4);
}

#[test]
fn a_slide_longer_than_the_window_leaves_rows_out() {
    check_shape(2, 5);
}

#[test]
fn windows_align_to_the_epoch_and_not_to_the_first_record() {
    assert_ne!(START % 7000, 0);
    check_shape(14, 7);
}

#[test]
fn the_slide_defaults_to_the_batch_interval() {
    let events = events(300, 50);
    let job = Job::over_file(&events)
        .with("batch_interval", "2s")
        .query(TOTALS_SQL)
        .with("streams.results.window", "6s")
        .console_sink();
    assert_same_rows(&job.drain().rows(), &reference::totals(&events, 6, 2));
}

#[test]
fn without_a_window_an_aggregate_covers_one_batch() {
    let events = events(300, 50);
    let sql = TOTALS_SQL.replace("window_end()", "batch_time()");
    let job = Job::over_file(&events).query(&sql).console_sink();
    assert_same_rows(&job.drain().rows(), &reference::totals(&events, 1, 1));
}

const COUNT_SQL: &str = "SELECT window_end() AS until, count(*) AS n FROM events";

fn counts(windows: &[(i64, i64)]) -> Vec<Value> {
    windows
        .iter()
        .map(|(end, n)| json!({"until": timestamp(START + end), "n": n}))
        .collect()
}

#[test]
fn a_window_holds_its_start_but_not_its_end() {
    let events = [0, 1999, 2000].map(|millis| Event::at(millis, "a"));
    let job = Job::over_file(&events)
        .query(COUNT_SQL)
        .window(2, 2)
        .console_sink();
    assert_eq!(job.drain().rows(), counts(&[(2000, 2), (4000, 1)]));
}

#[test]
fn a_run_of_empty_windows_fires_only_its_first() {
    const MONTH: i64 = 30 * 86_400_000;
    let events = [Event::at(0, "a"), Event::at(MONTH, "a")];
    let job = Job::over_file(&events)
        .query(COUNT_SQL)
        .window(2, 1)
        .console_sink();
    let expected = [
        (1000, 1),
        (2000, 1),
        (3000, 0),
        (MONTH + 1000, 1),
        (MONTH + 2000, 1),
    ];
    assert_eq!(job.drain().rows(), counts(&expected));
}

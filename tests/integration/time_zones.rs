//! Days, across daylight saving. Berlin changed its clocks on 2024-03-31 and 2024-10-27.

use crate::harness::*;
use crate::many_streams::*;

const HOUR: i64 = 3_600_000;

fn millis(time: &str) -> i64 {
    time.parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

/// Counts by day over one row an hour, from the first of `midnights` to the last.
#[track_caller]
fn assert_days(time_zone: Option<&str>, host_zone: &str, midnights: [&str; 4], hours: [i64; 3]) {
    let times = (millis(midnights[0])..millis(midnights[3])).step_by(HOUR as usize);
    let events: Vec<_> = times.map(|time| Event::at(time - START, "a")).collect();
    let mut job = Job::over_file(&events).with("batch_interval", "1h");
    if let Some(zone) = time_zone {
        job.set("time_zone", zone);
    }
    let windows =
        "SELECT window_start() AS since, window_end() AS until, count(*) AS n FROM events";
    for (name, length) in [("one_day", "1d"), ("two_days", "2d")] {
        add_stream(
            &mut job,
            name,
            json!({"window": length, "slide": "1d", "sql": windows}),
        );
    }
    let truncated = "SELECT DISTINCT date_trunc('day', ts) AS since FROM events";
    let keys = json!({"window": "unbounded", "emit": "changes", "sql": truncated});
    add_stream(&mut job, "truncated", keys);
    let run = Process::spawn(job.command("run", &["--drain"]).env("TZ", host_zone));
    run.finish().expect_exit(0);

    let days = |first: usize, end: usize| {
        let n: i64 = hours[first..end].iter().sum();
        json!({"since": midnights[first], "until": midnights[end], "n": n})
    };
    assert_same_rows(
        &written_by(&job, "one_day"),
        &[days(0, 1), days(1, 2), days(2, 3)],
    );
    let two_days = written_by(&job, "two_days");
    assert_eq!(two_days.len(), 4);
    assert_same_rows(&two_days[1..3], &[days(0, 2), days(1, 3)]);
    let starts = [0, 1, 2].map(|day| json!({"since": midnights[day]}));
    assert_same_rows(&written_by(&job, "truncated"), &starts);
}

#[test]
fn the_day_that_clocks_go_forward_has_23_hours() {
    let midnights = [
        "2024-03-29T23:00:00Z",
        "2024-03-30T23:00:00Z",
        "2024-03-31T22:00:00Z",
        "2024-04-01T22:00:00Z",
    ];
    assert_days(Some("Europe/Berlin"), "Asia/Tokyo", midnights, [24, 23, 24]);
}

#[test]
fn the_day_that_clocks_go_back_has_25_hours() {
    let midnights = [
        "2024-10-25T22:00:00Z",
        "2024-10-26T22:00:00Z",
        "2024-10-27T23:00:00Z",
        "2024-10-28T23:00:00Z",
    ];
    assert_days(Some("Europe/Berlin"), "UTC", midnights, [24, 25, 24]);
}

#[test]
fn without_a_time_zone_days_are_utc_days_whatever_the_host_says() {
    let midnights = [
        "2024-03-30T00:00:00Z",
        "2024-03-31T00:00:00Z",
        "2024-04-01T00:00:00Z",
        "2024-04-02T00:00:00Z",
    ];
    assert_days(None, "Europe/Berlin", midnights, [24, 24, 24]);
}

#[test]
fn a_date_beside_a_time_is_its_local_midnight() {
    // The first is still the day before in Shanghai, and the second is the day before only in UTC.
    let times = ["2024-01-01T15:59:59Z", "2024-01-01T16:00:00Z"];
    let events = times.map(|time| Event::at(millis(time) - START, "a"));
    let mut job = Job::over_file(&events).with("time_zone", "Asia/Shanghai");
    let sql = "SELECT ts >= DATE '2024-01-02' AS since, date_trunc('day', ts) = CAST(ts AS DATE) AS same, \
               ts BETWEEN DATE '2024-01-02' AND DATE '2024-01-03' AS within FROM events";
    add_stream(&mut job, "days", json!({"sql": sql}));
    job.drain();
    let row = |today| json!({"since": today, "same": true, "within": today});
    assert_same_rows(&written_by(&job, "days"), &[row(false), row(true)]);
}

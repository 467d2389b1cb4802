//! Reading a record's time, and what happens when it is too early or too late.

use crate::harness::*;

#[test]
fn every_spelling_of_a_time_lands_in_the_same_window() {
    let spellings = [
        json!(1_700_000_000_i64),
        json!(1_700_000_000_000_i64),
        json!(1_700_000_000_000_000_i64),
        json!(1_700_000_000_000_000_000_i64),
        json!("2023-11-14T22:13:20Z"),
        json!("2023-11-14T23:13:20.25+01:00"),
        json!("2023-11-14 22:13:20"),
    ];
    let topic = Topic::new(1);
    topic.send_records(
        spellings
            .iter()
            .map(|ts| Record::new(json!({"ts": ts}).to_string())),
    );
    let job = Job::by_event_time(&topic)
        .query("SELECT window_start() AS since, count(*) AS n FROM events")
        .window(1, 1)
        .console_sink();
    assert_eq!(
        job.drain().rows(),
        [json!({"since": "2023-11-14T22:13:20Z", "n": spellings.len()})]
    );
}

#[test]
fn a_record_is_late_only_for_streams_whose_first_window_for_it_has_closed() {
    let topic = Topic::new(1);
    let job = Job::by_event_time(&topic)
        .totals(4, 2)
        .console_sink()
        .with(
            "streams.minutes",
            json!({"sql": TOTALS_SQL, "window": "1m", "slide": "1m"}),
        )
        .file_sink()
        .with("sinks.archive.from", "minutes");
    let mut process = job.start();
    // These move the watermark to 4.5 s, which closes the windows that end at 2 s and 4 s.
    let mut events = vec![Event::at(500, "a"), Event::at(6500, "a")];
    topic.send(&events);
    process.wait_for_rows(2);
    // Both are behind the watermark, and both belong to the window that ends at 6 s. But one also
    // belongs to a window that has closed.
    let (late, just_in_time) = (Event::at(3999, "late"), Event::at(4000, "a"));
    topic.send(&[late.clone(), just_in_time.clone()]);
    topic.wait_until_consumed(&job, &mut process);
    let rows = [process.stop().rows(), job.drain().rows()].concat();

    events.push(just_in_time);
    assert_same_rows(&rows, &reference::totals(&events, 4, 2));
    events.push(late.clone());
    assert_same_rows(&job.archive().rows(), &reference::totals(&events, 60, 60));

    let letters = job.dead_letters();
    assert_eq!(letters.len(), 1, "{letters:?}");
    assert_eq!(letters[0]["stream"], "results");
    assert_eq!(letters[0]["position"], format!("{}/0@2", topic.name));
    assert_eq!(letters[0]["record"], late.to_json().to_string());
    assert!(text(&letters[0], "reason").contains("late"), "{letters:?}");
}

#[test]
fn lateness_in_a_backlog_follows_the_order_of_its_partition() {
    let mut events = events(2000, 20);
    for event in events.iter_mut().skip(400).step_by(9) {
        event.ts -= event.id * 7 % 5000;
    }
    let mut watermark = i64::MIN;
    let (late, on_time): (Vec<_>, Vec<_>) = events.iter().cloned().partition(|event| {
        watermark = watermark.max(event.ts - 2000);
        reference::first_window_end(event, 2) <= watermark
    });
    assert!(late.len() > 20);

    let topic = Topic::new(1);
    topic.send(&events);
    for parallelism in [1, 5] {
        let job = Job::by_event_time(&topic)
            .with("parallelism", parallelism)
            .with("report_interval", "1h")
            .totals(6, 2)
            .console_sink();
        let run = job.run(&["--drain", "--log-format", "json"]).expect_exit(0);
        assert_same_rows(&run.rows(), &reference::totals(&on_time, 6, 2));
        assert_eq!(job.dead_letters().len(), late.len());
        assert_eq!(run.log_entries("progress")[0]["late"], late.len());
    }
}

#[test]
fn a_windowless_stream_takes_a_late_record() {
    let topic = Topic::new(1);
    let job = Job::by_event_time(&topic).query(COPY_SQL).console_sink();
    let events = [
        Event::at(10_000, "a"),
        Event::at(60_000, "a"),
        Event::at(0, "late"),
    ];
    topic.send(&events[..2]);
    let before = job.until_end().rows();
    topic.send(&events[2..]);
    assert_same_rows(
        &[before, job.drain().rows()].concat(),
        &reference::copies(&events),
    );
    job.assert_no_dead_letters();
}

#[test]
fn a_record_from_next_year_is_a_dead_letter_and_does_not_move_the_watermark() {
    let next_year = timestamp((jiff::Timestamp::now().as_second() + 366 * 86_400) * 1000);
    let topic = Topic::new(1);
    let job = Job::by_event_time(&topic).totals(4, 2).console_sink();
    let events = events(200, 100);
    topic.send(&events[..100]);
    topic.send_records([Record::new(
        json!({"item": "a", "ts": next_year}).to_string(),
    )]);
    // A run of its own, so that the watermark has every chance to move before the rest arrives.
    let before = job.until_end().rows();
    topic.send(&events[100..]);
    assert_same_rows(
        &[before, job.drain().rows()].concat(),
        &reference::totals(&events, 4, 2),
    );

    let letters = job.dead_letters();
    assert_eq!(letters.len(), 1, "{letters:?}");
    assert!(
        text(&letters[0], "reason").contains(&next_year[..10]),
        "{letters:?}"
    );
}

#[test]
fn a_record_moves_the_watermark_no_further_than_its_kafka_timestamp() {
    let topic = Topic::new(1);
    let job = Job::by_event_time(&topic).totals(4, 2).console_sink();
    let events = [
        Event::at(3_600_000, "fast clock"),
        Event::at(1000, "right clock"),
    ];
    topic.send_records([Record {
        timestamp: Some(START),
        ..Record::of(&events[0])
    }]);
    let before = job.until_end().rows();
    topic.send(&events[1..]);
    assert_same_rows(
        &[before, job.drain().rows()].concat(),
        &reference::totals(&events, 4, 2),
    );
}

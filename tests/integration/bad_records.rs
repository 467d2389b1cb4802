//! A bad record is a dead letter, and harms no other.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::*;

fn original_bytes(letter: &Value) -> Vec<u8> {
    match letter["record"].as_str() {
        Some(record) => record.into(),
        None => BASE64_STANDARD
            .decode(text(letter, "record_base64"))
            .unwrap(),
    }
}

/// The dead letters, which must be those of these offsets of partition 0.
#[track_caller]
fn letters_at<const N: usize>(job: &Job, topic: &Topic, offsets: [usize; N]) -> [Value; N] {
    let letters = job.dead_letters();
    assert_eq!(letters.len(), N, "{letters:?}");
    offsets.map(|offset| {
        let position = format!("{}/0@{offset}", topic.name);
        let letter = letters.iter().find(|letter| letter["position"] == position);
        letter
            .unwrap_or_else(|| panic!("none for {position} in {letters:?}"))
            .clone()
    })
}

#[test]
fn malformed_records_are_kept_whole_and_their_neighbours_count() {
    let bad: [&[u8]; 6] = [
        br#"{"id": 1, "item": "cut o"#,
        b"{\"id\": 1, \"item\": \"\xFF\", \"ts\": 1700000040000}",
        b"[1, 2, 3]",
        br#"{"id": 1, "item": "no time", "amount": 1}"#,
        br#"{"none": "of the columns"}"#,
        br#"{"id": 1, "item": "a", "ts": 1700000040000} and more"#,
    ];
    let events = events(7, 100);
    let topic = Topic::new(1);
    topic.send(&events[..1]);
    topic.send_records(
        bad.iter()
            .zip(&events[1..])
            .flat_map(|(bad, good)| [Record::new(*bad), Record::of(good)]),
    );
    let job = Job::by_event_time(&topic).totals(2, 1).console_sink();

    assert_same_rows(&job.drain().rows(), &reference::totals(&events, 2, 1));
    for (letter, bytes) in letters_at(&job, &topic, [1, 3, 5, 7, 9, 11])
        .iter()
        .zip(bad)
    {
        assert_eq!(original_bytes(letter), bytes);
        assert_eq!(letter["source"], "events");
        assert_eq!(letter["stream"], Value::Null);
        assert_ne!(text(letter, "reason"), "");
    }
}

#[test]
fn a_changed_producer_is_read_where_that_is_exact() {
    let topic = Topic::new(1);
    let records = [
        r#"{"id": 0, "amount": "42"}"#,
        r#"{"id": 1, "amount": 4.5}"#,
        r#"{"id": 2, "amount": "n/a"}"#,
        r#"{"id": 3}"#,
        r#"{"id": 4, "added": {"amount": [1, {"id": 9}]}, "amount": 7}"#,
        r#"{"id": 5, "amount": 42.0}"#,
        r#"{"ID": 6, "Amount": 8}"#,
    ];
    topic.send_records(records.map(Record::new));
    let job = Job::by_arrival_time(&topic)
        .query("SELECT id, amount FROM events")
        .console_sink();

    let expected = [
        (0, Some(42)),
        (3, None),
        (4, Some(7)),
        (5, Some(42)),
        (6, Some(8)),
    ];
    assert_same_rows(
        &job.drain().rows(),
        &expected.map(|(id, amount)| json!({"id": id, "amount": amount})),
    );
    for letter in letters_at(&job, &topic, [1, 2]) {
        assert!(text(&letter, "reason").contains("amount"), "{letter}");
    }
}

#[test]
fn big_integers_stay_exact_and_an_oversized_key_is_a_dead_letter() {
    let topic = Topic::new(1);
    let records = [
        r#"{"id": 9007199254740992, "ts": 1700000040000}"#,
        r#"{"id": 9007199254740993, "ts": 1700000040000}"#,
        r#"{"id": 1234567890123456789012345, "ts": 1700000040000}"#,
        r#"{"id": 9007199254740993, "ts": 1700000040000, "unused": 1234567890123456789012345}"#,
    ];
    topic.send_records(records.map(Record::new));
    let job = Job::by_event_time(&topic)
        .query("SELECT id, count(*) AS n FROM events GROUP BY id")
        .console_sink();

    let expected = [
        json!({"id": 9_007_199_254_740_992_i64, "n": 1}),
        json!({"id": 9_007_199_254_740_993_i64, "n": 2}),
    ];
    assert_same_rows(&job.drain().rows(), &expected);
    let [letter] = letters_at(&job, &topic, [2]);
    assert_eq!(letter["record"], records[2]);
}

#[test]
fn offsets_move_past_a_tombstone_an_empty_value_and_a_huge_record() {
    let good = |id| Record::of(&Event::at(id, "small"));
    let huge = Record::of(&Event::at(5, &"x".repeat(8_000_000)));
    let tombstone = Record {
        key: Some("gone".into()),
        ..Record::default()
    };
    let topic = Topic::new(1);
    topic.send_records([
        good(0),
        tombstone,
        good(2),
        Record::new(""),
        good(4),
        huge,
        good(6),
    ]);
    let job = Job::by_arrival_time(&topic)
        .with("report_interval", "1h")
        .query("SELECT id, octet_length(item) AS size FROM events")
        .console_sink();

    let run = job
        .run(&["--until-end", "--log-format", "json"])
        .expect_exit(0);
    let report = &run.log_entries("progress")[0];
    assert_eq!(
        (
            integer(report, "tombstones"),
            integer(report, "dead_letters")
        ),
        (1, 1)
    );
    assert_eq!(topic.group_offsets(&job), [7]);

    let expected = [(0, 5), (2, 5), (4, 5), (5, 8_000_000), (6, 5)]
        .map(|(id, size)| json!({"id": id, "size": size}));
    assert_same_rows(&[run.rows(), job.drain().rows()].concat(), &expected);
    let [letter] = letters_at(&job, &topic, [3]);
    assert_eq!(letter["record"], "");
}

#[test]
fn a_line_over_the_limit_is_a_dead_letter_and_the_next_is_read() {
    let job = Job::reading(json!({"type": "file", "path": "lines", "format": "text"}))
        .query("SELECT value FROM events")
        .console_sink();
    job.write(
        "lines",
        format!("before\n{}\r\nafter\n", "x".repeat(100 << 20)),
    );
    let expected = ["before", "after"].map(|line| json!({"value": line}));
    assert_same_rows(&job.drain().rows(), &expected);
    let [letter] = &job.dead_letters()[..] else {
        panic!("there is not just one dead letter")
    };
    assert!(text(letter, "position").ends_with("lines:2"), "{letter}");
    assert!(text(letter, "reason").contains("64 MiB"), "{letter}");
}

#[test]
fn huge_records_that_arrive_together_are_all_read() {
    let topic = Topic::new(1);
    let huge = "x".repeat(8_000_000);
    topic.send_records((0..12).map(|id| Record::of(&Event::at(id, &huge))));
    // With room to prefetch them all, they do not fit in one chunk.
    let job = Job::by_arrival_time(&topic)
        .with("sources.events.properties", json!({"queued.max.messages.kbytes": 200_000, "fetch.max.bytes": 200_000_000, "max.partition.fetch.bytes": 200_000_000}))
        .query("SELECT id, octet_length(item) AS size FROM events")
        .console_sink();
    let expected: Vec<_> = (0..12)
        .map(|id| json!({"id": id, "size": huge.len()}))
        .collect();
    assert_same_rows(&job.drain().rows(), &expected);
}

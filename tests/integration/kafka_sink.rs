//! Writing results to a topic.

use std::collections::BTreeMap;

use crate::harness::*;

/// The hash by which Java clients choose a partition.
fn murmur2(key: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let little_endian = |bytes: &[u8]| {
        bytes
            .iter()
            .rev()
            .fold(0, |word, byte| word << 8 | u32::from(*byte))
    };
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for bytes in key.chunks(4) {
        hash = if bytes.len() == 4 {
            let word = little_endian(bytes).wrapping_mul(MULTIPLIER);
            hash.wrapping_mul(MULTIPLIER) ^ (word ^ word >> 24).wrapping_mul(MULTIPLIER)
        } else {
            (hash ^ little_endian(bytes)).wrapping_mul(MULTIPLIER)
        };
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}

#[test]
fn rows_are_appended_as_json_without_a_key() {
    let (input, output) = (Topic::new(2), Topic::new(1));
    let events = events(600, 50);
    let job = Job::by_event_time(&input).totals(4, 2).kafka_sink(&output);
    input.send(&events[..300]);
    job.until_end();
    input.send(&events[300..]);
    job.drain();

    let rows = output.rows();
    assert_same_rows(&rows, &reference::totals(&events, 4, 2));
    assert!(rows.iter().map(reference::window_end).is_sorted());
    assert!(output.records().iter().all(|record| record.key.is_none()));
}

#[test]
fn one_key_column_is_plain_text_and_partitions_as_java_clients_do() {
    // What Java gives for these, which vouches for the function above.
    assert_eq!(murmur2(b"21") as i32, -973_932_308);
    assert_eq!(murmur2(b"foobar") as i32, -790_332_482);

    let output = Topic::new(7);
    let events = events(300, 50);
    Job::over_file(&events)
        .query(COPY_SQL)
        .kafka_sink(&output)
        .with("sinks.publish.key", json!(["item"]))
        .drain();

    let records = output.records();
    assert_eq!(records.len(), events.len());
    for record in records {
        let key = record.key.as_deref().unwrap();
        assert_eq!(record.row().unwrap()["item"], key);
        assert_eq!(
            record.partition as u32,
            (murmur2(key.as_bytes()) & 0x7fff_ffff) % 7,
            "{key}"
        );
    }
}

#[test]
fn several_key_columns_are_a_json_object() {
    let output = Topic::new(1);
    let job = Job::over_file(&[Event::at(5, "a")])
        .query("SELECT id, item, amount FROM events")
        .kafka_sink(&output);
    job.with("sinks.publish.key", json!(["item", "id"])).drain();
    let key: Value = serde_json::from_str(output.records()[0].key.as_ref().unwrap()).unwrap();
    assert_eq!(key, json!({"item": "a", "id": 5}));
}

const RANKING_SQL: &str = "SELECT item, count(*) AS n FROM events GROUP BY item ORDER BY n DESC";

/// Mirrors each second's counts. A second closes as soon as the next one has a record.
fn mirror(input: &Topic, output: &Topic, sql: &str) -> Job {
    Job::by_event_time(input)
        .with("sources.events.event_time.delay", "0s")
        .query(sql)
        .window(1, 1)
        .kafka_sink(output)
        .with("sinks.publish.key", json!(["item"]))
        .with("sinks.publish.mode", "mirror")
}

/// Sends one event for each letter of `items`.
fn send_second(topic: &Topic, second: i64, items: &str) {
    let event = |item: char| Event::at(second * 1000 + 1, &item.to_string());
    topic.send(&items.chars().map(event).collect::<Vec<_>>());
}

fn mirrored(counts: &[(&str, i64)]) -> BTreeMap<String, Value> {
    counts
        .iter()
        .map(|(item, n)| (item.to_string(), json!({"item": item, "n": n})))
        .collect()
}

#[test]
fn a_mirror_writes_tombstones_for_keys_that_leave_the_result() {
    let (input, output) = (Topic::new(1), Topic::new(3));
    let job = mirror(&input, &output, RANKING_SQL);
    send_second(&input, 0, "ab");
    send_second(&input, 1, "aac");
    send_second(&input, 2, "c");
    job.until_end();
    assert_eq!(output.latest_by_key(), mirrored(&[("a", 2), ("c", 1)]));

    // This run must know what the last one wrote.
    send_second(&input, 3, "d");
    job.until_end();
    assert_eq!(output.latest_by_key(), mirrored(&[("c", 1)]));
}

#[test]
fn lowering_a_limit_across_a_restart_deletes_the_key_that_no_longer_fits() {
    let (input, output) = (Topic::new(1), Topic::new(1));
    let job = mirror(&input, &output, &format!("{RANKING_SQL} LIMIT 3"));
    send_second(&input, 0, "aaaabbbccd");
    send_second(&input, 1, "aaaabbbccd");
    job.until_end();
    assert_eq!(
        output.latest_by_key(),
        mirrored(&[("a", 4), ("b", 3), ("c", 2)])
    );

    send_second(&input, 2, "a");
    job.query(&format!("{RANKING_SQL} LIMIT 2")).until_end();
    assert_eq!(output.latest_by_key(), mirrored(&[("a", 4), ("b", 3)]));
}

#[test]
fn a_row_over_the_size_limit_of_the_topic_is_one_dead_letter() {
    let input = Topic::new(1);
    let output = Topic::with_settings(1, &[("max.message.bytes", "20000")]);
    let mut events = events(200, 10);
    // Below the client's own limit, so only the broker can refuse it.
    let oversized = random_letters(100_000);
    events[50].item = oversized.clone();
    let job = Job::by_arrival_time(&input)
        .query(COPY_SQL)
        .kafka_sink(&output);
    input.send(&events[..100]);
    job.until_end();
    input.send(&events[100..]);
    job.drain();

    events.remove(50);
    assert_same_rows(&output.rows(), &reference::copies(&events));
    let letters = job.dead_letters();
    assert_eq!(letters.len(), 1);
    assert!(text(&letters[0], "record").contains(&oversized));
    let reason = text(&letters[0], "reason");
    assert!(
        reason.contains("20000") || reason.contains("max.message.bytes"),
        "{reason}"
    );
}

#[test]
fn two_jobs_share_a_topic_without_mistaking_each_others_steps() {
    let (input, output) = (Topic::new(1), Topic::new(1));
    let events = events(200, 10);
    let jobs = [(); 2].map(|()| {
        Job::by_arrival_time(&input)
            .query(COPY_SQL)
            .kafka_sink(&output)
    });
    input.send(&events[..100]);
    for job in &jobs {
        job.until_end();
    }
    input.send(&events[100..]);
    for job in &jobs {
        job.drain();
    }
    let once = reference::copies(&events);
    assert_same_rows(&output.rows(), &[once.clone(), once].concat());
}

#[test]
fn rows_without_a_key_are_dead_letters_when_the_topic_is_compacted() {
    let output = Topic::with_settings(1, &[("cleanup.policy", "compact")]);
    let job = Job::over_file(&events(1000, 10))
        .query(COPY_SQL)
        .kafka_sink(&output);
    job.drain();

    assert_same_rows(&output.rows(), &[]);
    let letters = job.dead_letters();
    assert_eq!(letters.len(), 1000);
    assert!(text(&letters[0], "reason").contains("needs a key"));
}

#[test]
fn passwords_reach_neither_the_most_detailed_log_nor_the_checkpoint() {
    let (input, output) = (Topic::new(1), Topic::new(1));
    input.send(&events(10, 10));
    let secret = random_letters(20);
    let properties = json!({
        "security.protocol": "plaintext", "sasl.password": secret, "ssl.key.password": secret,
        "debug": "all",
    });
    let job = Job::by_arrival_time(&input)
        .with("sources.events.properties", properties.clone())
        .query(COPY_SQL)
        .kafka_sink(&output)
        .with("sinks.publish.properties", properties);
    let mut command = job.command("run", &["--until-end"]);
    let run = Process::spawn(command.env("RUST_LOG", "trace"))
        .finish()
        .expect_exit(0);

    assert!(run.logged("sasl.password") && !run.logged(&secret));
    for file in job.journal_files() {
        let bytes = std::fs::read(file).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains(&secret));
    }
}

//! SIGKILL at random moments, under load. `scripts/crash-test.sh` runs the long form.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::harness::*;

const KILLS_PER_SERVER_RESTART: u64 = 40;

fn number_from_environment(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn file_keys(stream: &str, path: &str, format: &str) -> Value {
    json!({"type": "file", "from": stream, "path": path, "format": format, "roll": "500ms"})
}

/// A file that has come into view is whole, so its size never changes again.
fn check_finished_files(folders: &[&OutputFolder], sizes: &mut BTreeMap<PathBuf, u64>) {
    for file in folders.iter().flat_map(|folder| folder.finished()) {
        let size = file.metadata().unwrap().len();
        let first_seen = *sizes.entry(file.clone()).or_insert(size);
        assert_eq!(size, first_seen, "{} changed while in view", file.display());
    }
}

#[test]
fn every_row_is_written_once() {
    let kills = number_from_environment("CRASH_TEST_KILLS", 8);
    let seed = number_from_environment("CRASH_TEST_SEED", 1);
    eprintln!("{kills} kills, seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);

    let broker = PrivateBroker::start();
    let (postgres, redis) = (PrivatePostgres::start(), Redis::durable());
    let database = &postgres.database;
    let (input, totals_topic, copies_topic) = (broker.topic(4), broker.topic(2), broker.topic(2));
    let mut job = Job::by_event_time(&input)
        // The producer may come back to one partition long before another.
        .with("sources.events.event_time.idle", "1h")
        .with("report_interval", "1h")
        .totals(10, 2)
        .kafka_sink(&totals_topic)
        .with(
            "sinks.totals_files",
            file_keys("results", "totals", "parquet"),
        )
        .with("streams.copies.sql", COPY_SQL)
        .with("sinks.copies_topic", copies_topic.sink_keys())
        .with("sinks.copies_topic.from", "copies")
        .with("sinks.copies_files", file_keys("copies", "copies", "json"))
        .with("sinks.copies_table", database.sink_keys("copies"))
        .with("sinks.copies_table.from", "copies")
        .with("sinks.copies_stream", redis.sink_keys("stream", "copies"))
        .with("sinks.copies_stream.from", "copies")
        .with(
            "sinks.totals_table",
            keyed(database.sink_keys("totals"), "upsert", &["until", "item"]),
        )
        .with(
            "sinks.totals_hashes",
            keyed(
                redis.sink_keys("hash", "totals:"),
                "upsert",
                &["until", "item"],
            ),
        )
        .with(
            "streams.top",
            json!({"window": "10s", "slide": "2s", "sql": TOP_SQL}),
        )
        .with(
            "sinks.top_table",
            keyed(database.sink_keys("top"), "mirror", &["item"]),
        )
        .with("sinks.top_table.from", "top")
        .with(
            "sinks.top_set",
            keyed(redis.sink_keys("zset", "top"), "mirror", &["item"]),
        )
        .with("sinks.top_set.from", "top")
        .with("sinks.top_set.score", "total");
    let totals_files = OutputFolder(job.path("totals"));
    let copies_files = OutputFolder(job.path("copies"));
    let mut sizes = BTreeMap::new();

    let sent = under_load(&input, || {
        for kill in 0..kills {
            job.set("parallelism", random.u32(1..=5));
            // Some kills land in start-up and recovery, the others in steady work. On a slow machine
            // that comes only if the test waits for it.
            let mut process = job.spawn(&[]);
            let phase = random.u32(0..4);
            if phase > 0 {
                process.wait_for_log("job started");
            }
            if phase > 2 {
                let ends = copies_topic.end_offsets();
                process.wait_until("output", |_| copies_topic.end_offsets() != ends);
            }
            // This is no wait for anything: it picks the moment.
            std::thread::sleep(Duration::from_millis(random.u64(0..1500)));
            if kill % KILLS_PER_SERVER_RESTART == (kills / 2).min(KILLS_PER_SERVER_RESTART / 2) {
                postgres.kill();
                redis.kill();
                broker.kill();
                broker.restart();
                redis.restart();
                postgres.restart();
                std::thread::sleep(Duration::from_millis(random.u64(0..3000)));
            }
            process.kill();
            assert!(redis.sorted_set("top").len() <= 3);
            check_finished_files(&[&totals_files, &copies_files], &mut sizes);
        }
    });
    assert!(
        kills < 8 || copies_topic.end_offsets() != [0, 0],
        "no kill came after any output"
    );
    // A backlog may take longer than a hang is allowed to, so each advance renews the deadline.
    let mut process = job.spawn(&["--drain"]);
    let mut ends = Vec::new();
    while process.runs_until("more output", |_| {
        let now = copies_topic.end_offsets();
        std::mem::replace(&mut ends, now) != ends
    }) {}
    process.finish().expect_exit(0);
    check_finished_files(&[&totals_files, &copies_files], &mut sizes);

    let totals = reference::totals(&sent.events, 10, 2);
    assert_same_rows(&totals_topic.rows(), &totals);
    assert_same_rows(&totals_files.rows(), &totals);
    let copies = reference::copies(&sent.events);
    assert_same_rows(&copies_topic.rows(), &copies);
    assert_same_rows(&copies_files.rows(), &copies);
    assert_same_rows(&database.rows("copies"), &copies);
    assert_same_rows(&redis.stream("copies"), &copies);
    assert_same_rows(&database.rows("totals"), &totals);
    assert_same_rows(
        &Vec::from_iter(redis.hashes("totals:").into_values()),
        &totals,
    );
    // A drain ends with the last window that holds a row.
    let (_, last) = reference::windows(&sent.events, 10, 2).pop_last().unwrap();
    let top = reference::top(last, 3);
    assert_same_rows(&database.rows("top"), &top);
    assert_same_rows(&redis.scores("top", "item", "total"), &top);
    sent.assert_each_bad_record_is_one_dead_letter(&job);
}

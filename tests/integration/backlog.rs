//! Memory, while records wait for the job or output waits for a sink.

use crate::harness::*;

/// An unread field makes a backlog heavy without making an unoptimised build slow.
const BALLAST_BYTES: usize = 2048;

/// Works through `count` records in 64 partitions, and returns the job's peak memory.
fn catch_up(count: usize, must_flow: bool) -> usize {
    let topic = Topic::new(64);
    let events = events(count as i64, 10);
    let ballast = random_letters(BALLAST_BYTES);
    topic.send_records(events.iter().map(|event| {
        let fields = event.to_json().to_string().split_off(1);
        Record {
            value: Some(format!(r#"{{"ballast":"{ballast}",{fields}"#).into()),
            ..topic.spread(event)
        }
    }));
    let job = Job::by_event_time(&topic)
        .with("parallelism", 2)
        .totals(10, 10)
        .file_sink()
        .with("sinks.archive.roll", "100ms");
    let expected = reference::totals(&events, 10, 10);

    let mut process = job.start();
    // A file comes into view only after its step is checkpointed, so this shows that both flow.
    process.wait_until("the first file", |_| !job.archive().finished().is_empty());
    let first_rows = job.archive().rows().len();
    assert!(
        !must_flow || first_rows < expected.len() * 9 / 10,
        "output waited for the backlog's end"
    );
    topic.wait_until_consumed(&job, &mut process);
    let peak = process.peak_resident_bytes();
    process.stop();

    job.drain();
    assert_same_rows(&job.archive().rows(), &expected);
    peak
}

#[test]
fn memory_does_not_grow_with_the_backlog_and_output_flows_meanwhile() {
    let (small, large) = (40_000, 200_000);
    let (small_peak, large_peak) = (catch_up(small, false), catch_up(large, true));
    let added_backlog = (large - small) * BALLAST_BYTES;
    assert!(
        large_peak < small_peak + added_backlog / 3,
        "{} MiB more backlog took the peak from {} to {} MiB",
        added_backlog >> 20,
        small_peak >> 20,
        large_peak >> 20,
    );
}

/// `add_sinks` has `results` written to the servers at `addresses`, which `kill` ends.
fn check_a_pause(
    add_sinks: impl FnOnce(Job) -> Job,
    addresses: &[&str],
    kill: impl FnOnce(),
    restart: impl FnOnce(),
) {
    const ROW_BYTES: usize = 64 << 10;
    const ROWS: usize = 8000;
    let input = Topic::new(1);
    let job = Job::by_arrival_time(&input)
        .with("parallelism", 2)
        .with("sources.events.format", "text")
        .with("sources.events.columns", Value::Null)
        .query("SELECT _offset AS id, value FROM events");
    let job = add_sinks(job);
    let mut process = job.start();
    kill();
    let peak_at_rest = process.peak_resident_bytes();
    input.send_records(std::iter::repeat_n(
        Record::new(random_letters(ROW_BYTES)),
        ROWS,
    ));

    for address in addresses {
        process.wait_for_retry_of(address);
    }
    let rows_read = || input.group_offsets(&job)[0];
    process.wait_until("a backlog", |_| rows_read() as usize * ROW_BYTES > 60 << 20);
    let (mut earlier, mut paused_at) = (0, rows_read());
    while earlier != paused_at {
        process.wait_for_reports(12);
        earlier = std::mem::replace(&mut paused_at, rows_read());
    }
    assert!(paused_at < ROWS as i64 / 3, "it read {paused_at} rows");
    let growth = process.peak_resident_bytes() - peak_at_rest;
    eprintln!(
        "paused at row {paused_at}, with {} MiB more memory",
        growth >> 20
    );
    assert!(growth < addresses.len() * ROWS * ROW_BYTES * 3 / 4);

    restart();
    process.wait_until("reading to go on", |_| rows_read() > paused_at);
    process.stop();
}

#[track_caller]
fn assert_no_gap(rows: &[Value]) {
    let ids: Vec<_> = rows.iter().map(|row| integer(row, "id")).collect();
    assert!(!ids.is_empty());
    assert_eq!(ids, Vec::from_iter(0..ids.len() as i64));
}

#[test]
fn while_a_sink_is_down_reading_pauses_and_memory_stays_bounded() {
    let broker = PrivateBroker::start();
    let output = broker.topic(1);
    check_a_pause(
        |job| job.kafka_sink(&output),
        &[broker.address()],
        || broker.kill(),
        || broker.restart(),
    );
    assert_no_gap(&output.rows());
}

#[test]
fn while_stores_are_down_reading_pauses_and_memory_stays_bounded() {
    let (postgres, redis) = (PrivatePostgres::start(), Redis::start());
    let database = &postgres.database;
    let add_sinks = |job: Job| {
        job.with("sinks.table", database.sink_keys("copies"))
            .with("sinks.log", redis.sink_keys("stream", "copies"))
    };
    let kill = || {
        postgres.kill();
        redis.kill();
    };
    let restart = || {
        postgres.restart();
        redis.restart();
    };
    let addresses = [database.address(), &redis.address];
    check_a_pause(add_sinks, &addresses, kill, restart);
    assert_no_gap(&database.query("SELECT id FROM copies ORDER BY id"));
    assert_no_gap(&redis.stream("copies"));
}

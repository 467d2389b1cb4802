//! A first start on many waiting records.

use crate::harness::*;

/// An unread message key makes a backlog heavy without making an unoptimised build slow.
const BALLAST_BYTES: usize = 2048;

/// Works through `count` records in 64 partitions, and returns the job's peak memory.
fn catch_up(count: usize, must_flow: bool) -> usize {
    let topic = Topic::new(64);
    let events = events(count as i64, 10);
    let ballast = random_letters(BALLAST_BYTES);
    topic.send_records(events.iter().map(|event| Record {
        key: Some(ballast.clone()),
        ..topic.spread(event)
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

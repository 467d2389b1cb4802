//! A broker that dies and comes back.

use std::collections::HashSet;

use crate::harness::*;

#[test]
fn the_job_resumes_unaided_and_unreachable_partitions_are_not_idle() {
    let broker = PrivateBroker::start();
    let (input, output) = (broker.topic(2), broker.topic(1));
    let events = events(800, 50);
    let job = Job::by_event_time(&input)
        .with("sources.events.event_time.idle", "4s")
        .totals(6, 2)
        .console_sink()
        .kafka_sink(&output);
    let mut process = job.start();
    input.send(&events[..400]);
    process.wait_for_rows(1);

    broker.kill();
    process.wait_for_retry_of(broker.address());
    let quiet_before = process.output().count_logged("is quiet");
    process.wait_for_reports(20);
    assert_eq!(process.output().count_logged("is quiet"), quiet_before);
    broker.restart();

    input.send(&events[400..]);
    input.wait_until_consumed(&job, &mut process);
    process.stop();
    job.drain();
    job.assert_no_dead_letters();
    assert_same_rows(&output.rows(), &reference::totals(&events, 6, 2));
}

#[test]
fn a_sink_may_be_down_for_longer_than_the_poll_interval() {
    let broker = PrivateBroker::start();
    let (input, output) = (Topic::new(2), broker.topic(2));
    let short_timeouts = json!({"max.poll.interval.ms": "2000", "session.timeout.ms": "2000"});
    let job = Job::by_arrival_time(&input)
        .with("sources.events.properties", short_timeouts)
        .query(COPY_SQL)
        .kafka_sink(&output);
    let mut process = job.start();

    let sent = under_load(&input, || {
        process.wait_until("the first output", |_| output.end_offsets() != [0, 0]);
        broker.kill();
        process.wait_for_retry_of(broker.address());
        process.wait_for_reports(8);
    });
    broker.restart();

    // The same process must deliver it all, without a restart to help it.
    process.wait_until("all output", |_| {
        output.records().len() >= sent.events.len()
    });
    process.stop();
    assert_same_rows(&output.rows(), &reference::copies(&sent.events));
}

#[test]
fn a_stop_during_an_outage_says_what_is_uncommitted_and_the_next_run_sends_it() {
    let broker = PrivateBroker::start();
    let (input, output) = (broker.topic(1), broker.topic(1));
    input.send(&[Event::at(0, "a")]);
    // Every slide gives a row, with the broker or without.
    let job = Job::by_arrival_time(&input)
        .query(TOTALS_SQL)
        .with("streams.results.window", "10m")
        .console_sink()
        .kafka_sink(&output);
    let mut process = job.start();
    process.wait_for_rows(1);

    broker.kill();
    process.wait_for_retry_of(broker.address());
    process.wait_for_reports(4);
    process.signal(Signal::TERM);
    let run = process.finish();
    assert!(matches!(run.status.code(), Some(0 | 1)), "{}", run.status);
    let says_so = |line: &String| {
        line.contains("publish") && (line.contains("uncommitted") || line.contains("not committed"))
    };
    assert!(run.stderr.iter().any(says_so));

    broker.restart();
    let printed = [run.rows(), job.until_end().rows()].concat();
    let distinct: HashSet<_> = printed.into_iter().collect();
    assert_same_rows(&output.rows(), &Vec::from_iter(distinct));
}

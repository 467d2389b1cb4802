//! A Kafka sink's transaction that is cut off, expires, or lands late.

use std::time::Instant;

use crate::harness::*;

/// Returns with the job frozen by SIGSTOP, in the middle of a transaction on `output`.
fn freeze_in_transaction(process: &Process, output: &Topic) {
    let is_open = output.open_transaction_probe();
    let deadline = Instant::now() + HANG_DEADLINE;
    // A transaction lasts milliseconds, so the job runs for just one probe at a time.
    loop {
        assert!(Instant::now() < deadline, "the job opened no transaction");
        process.signal(Signal::STOP);
        // A commit that was already sent shows by the second look.
        if is_open() && is_open() {
            return;
        }
        process.signal(Signal::CONT);
        is_open();
    }
}

fn copy_job(input: &Topic, output: &Topic) -> Job {
    Job::by_arrival_time(input)
        .query(COPY_SQL)
        .kafka_sink(output)
        .with(
            "sinks.publish.properties",
            json!({"transaction.timeout.ms": "3000"}),
        )
}

/// Runs the job under load, lets `disturb` have it in mid-transaction, and checks the output.
fn check_written_once(output: &Topic, disturb: impl FnOnce(&Job, Process)) {
    let input = Topic::new(2);
    let job = copy_job(&input, output);
    let sent = under_load(&input, || {
        let process = job.start();
        freeze_in_transaction(&process, output);
        disturb(&job, process);
    });
    job.drain();
    assert_same_rows(&output.rows(), &reference::copies(&sent.events));
    sent.assert_each_bad_record_is_one_dead_letter(&job);
}

#[test]
fn a_kill_in_mid_transaction_and_a_restart_at_once() {
    check_written_once(&Topic::new(1), |_, process| process.kill());
}

#[test]
fn no_sink_waits_for_a_transaction_that_another_sink_of_its_job_left_open() {
    // Its own broker, as the open transaction would hold up every other test's start.
    let broker = PrivateBroker::start();
    let (input, first, second) = (Topic::new(1), broker.topic(1), broker.topic(1));
    let job = copy_job(&input, &first)
        .with("sinks.second", second.sink_keys())
        .with("sinks.second.from", "results")
        .with(
            "sinks.second.properties",
            json!({"transaction.timeout.ms": "900000"}),
        );
    let sent = under_load(&input, || {
        let process = job.start();
        freeze_in_transaction(&process, &second);
        process.kill();
    });
    job.drain();
    for output in [first, second] {
        assert_same_rows(&output.rows(), &reference::copies(&sent.events));
    }
}

#[test]
fn a_kill_in_mid_transaction_and_a_restart_after_it_has_expired() {
    let output = Topic::new(1);
    check_written_once(&output, |_, process| {
        process.kill();
        output.wait_for_transactions_to_end();
    });
}

#[test]
fn a_transaction_that_expires_under_a_live_job_is_sent_again() {
    let output = Topic::new(1);
    check_written_once(&output, |_, mut process| {
        output.wait_for_transactions_to_end();
        let ends = output.end_offsets();
        process.signal(Signal::CONT);
        process.wait_until("more output", |_| output.end_offsets() != ends);
        process.stop();
    });
}

#[test]
fn requests_that_land_after_a_timeout_or_a_restart_are_not_repeated() {
    let broker = PrivateBroker::start();
    let output = broker.topic(1);
    check_written_once(&output, |job, mut process| {
        // A frozen broker takes requests into its sockets, and acts on them when it thaws.
        broker.signal(Signal::STOP);
        process.signal(Signal::CONT);
        process.wait_for_reports(16);
        broker.signal(Signal::CONT);

        freeze_in_transaction(&process, &output);
        broker.signal(Signal::STOP);
        process.signal(Signal::CONT);
        process.wait_for_reports(2);
        process.kill();
        let mut successor = job.spawn(&[]);
        successor.wait_until("a sign of life", |output| {
            output.stderr.len() > output.count_logged("status page")
        });
        broker.signal(Signal::CONT);
        successor.wait_for_log("job started");
        successor.stop();
    });
}

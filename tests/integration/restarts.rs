//! Starting again after a crash or a long pause.

use crate::harness::*;

#[test]
fn a_checkpoint_in_use_is_refused_but_a_killed_owner_does_not_block_it() {
    let topic = Topic::new(1);
    let events = events(400, 50);
    let job = Job::by_event_time(&topic).totals(6, 2).file_sink();
    let mut first = job.start();
    for arguments in [&[][..], &["--fresh"]] {
        job.run(arguments).expect_exit(1).assert_logged(&["in use"]);
    }

    topic.send(&events[..200]);
    topic.wait_until_consumed(&job, &mut first);
    first.kill();
    topic.send(&events[200..]);
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::totals(&events, 6, 2));
}

#[test]
fn latest_means_the_first_start_even_if_no_batch_followed_it() {
    let topic = Topic::new(2);
    let events = events(100, 10);
    topic.send(&events[..50]);
    let job = Job::by_arrival_time(&topic)
        .with("sources.events.start", "latest")
        .with("batch_interval", "1h")
        .query(COPY_SQL)
        .file_sink();
    job.start().kill();
    topic.send(&events[50..]);
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::copies(&events[50..]));
}

#[test]
fn under_event_time_an_hour_of_downtime_makes_nothing_late() {
    let topic = Topic::new(4);
    let events = events(18_600, 200);
    let (before, while_down) = events.split_at(600);
    topic.send(before);
    let job = Job::by_event_time(&topic).totals(60, 20).file_sink();
    let mut process = job.start();
    topic.wait_until_consumed(&job, &mut process);
    process.wait_for_log("is quiet");
    process.kill();

    // The partitions were idle when the job ended. Now they are not.
    topic.send(while_down);
    let mut process = job.start();
    topic.wait_until_consumed(&job, &mut process);
    process.stop();
    job.drain();
    job.assert_no_dead_letters();
    assert_same_rows(&job.archive().rows(), &reference::totals(&events, 60, 20));
}

#[test]
fn under_arrival_time_batches_expire_during_downtime_and_waiting_records_count_once() {
    let topic = Topic::new(1);
    let job = Job::by_arrival_time(&topic)
        .query(TOTALS_SQL)
        .with("streams.results.window", "2s")
        .console_sink();
    topic.send(&[Event::at(0, "old")]);
    let mut process = job.start();
    process.wait_for_rows(1);
    process.stop();

    let now = || jiff::Timestamp::now().as_millisecond();
    let expiry = now() + 2400;
    topic.send(&vec![Event::at(0, "waiting"); 7]);
    poll_until("the old batch to be out of the window", || now() > expiry);

    let (old, waiting): (Vec<_>, Vec<_>) = job
        .drain()
        .rows()
        .into_iter()
        .partition(|row| row["item"] == "old");
    assert!(
        old.iter().all(|row| reference::window_end(row) <= expiry),
        "{old:?}"
    );
    // Each batch is in ten windows.
    assert_eq!(waiting.iter().map(|row| integer(row, "n")).sum::<i64>(), 70);
}

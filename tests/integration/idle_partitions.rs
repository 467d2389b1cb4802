//! When a silent partition may be left behind, and when it may not.

use crate::harness::*;

/// Three partitions, of which the last stays empty.
fn topic_with_an_empty_partition(events: &[Event]) -> Topic {
    let topic = Topic::new(3);
    topic.send_records(events.iter().map(|event| Record {
        partition: (event.id % 2) as i32,
        ..Record::of(event)
    }));
    topic
}

#[test]
fn an_empty_partition_turns_idle_but_a_quiet_topic_keeps_its_last_windows_open() {
    let events = events(200, 50);
    let topic = topic_with_an_empty_partition(&events);
    let job = Job::by_event_time(&topic).totals(1, 1).console_sink();
    let closed = reference::closed_totals(&events, 1, 1);

    let mut process = job.start();
    process.wait_for_rows(closed.len());
    process.wait_for_log("is quiet");
    // Long enough for a watermark that followed the wall clock to close another window.
    process.wait_for_reports(6);
    assert_same_rows(&process.stop().rows(), &closed);
}

#[test]
fn close_when_quiet_closes_the_last_windows_unaided() {
    let events = events(200, 50);
    let topic = topic_with_an_empty_partition(&events);
    let job = Job::by_event_time(&topic)
        .with("sources.events.event_time.close_when_quiet", true)
        .totals(1, 1)
        .console_sink();
    let expected = reference::totals(&events, 1, 1);

    let mut process = job.start();
    process.wait_for_rows(expected.len());
    assert_same_rows(&process.stop().rows(), &expected);
}

/// Stops the job once it has read everything, drains it, and checks that nothing was late.
#[track_caller]
fn assert_all_counted(job: &Job, mut process: Process, topic: &Topic, expected: &[Value]) {
    topic.wait_until_consumed(job, &mut process);
    let rows = [process.stop().rows(), job.drain().rows()].concat();
    job.assert_no_dead_letters();
    assert_same_rows(&rows, expected);
}

#[test]
fn a_partition_with_unread_records_is_not_idle_while_the_sink_stalls() {
    // Partition 1 has an hour to get through before it reaches the start of partition 0.
    let events = events(40_000, 100);
    let (ahead, behind): (Vec<_>, Vec<_>) = events
        .iter()
        .cloned()
        .partition(|event| event.id > 36_000 && event.id % 2 == 0);
    let topic = Topic::new(2);
    topic.send_to(0, &ahead);
    topic.send_to(1, &behind);
    let job = Job::by_event_time(&topic).totals(10, 10).console_sink();

    let mut process = Process::spawn_with_stalled_stdout(&mut job.command("run", &[]));
    process.wait_for_log("job started");
    process.wait_for_reports(12);
    process.resume_stdout();
    assert_all_counted(&job, process, &topic, &reference::totals(&events, 10, 10));
}

#[test]
fn a_partition_behind_an_open_transaction_is_not_idle() {
    let events = events(400, 100);
    let topic = Topic::new(2);
    topic.send_to(1, &events[..10]);
    let transaction = topic.send_in_transaction(1, &events[10..200]);
    topic.send_to(0, &events[200..]);
    let job = Job::by_event_time(&topic).totals(4, 2).console_sink();

    let mut process = job.start();
    process.wait_for_reports(12);
    assert_same_rows(&process.output().rows(), &[]);
    transaction.commit();
    assert_all_counted(&job, process, &topic, &reference::totals(&events, 4, 2));
}

#[test]
fn after_a_stall_the_first_partition_to_resume_waits_for_the_others() {
    // Half a minute before the stall, and half an hour of backlog after it.
    let events = events(1830, 1000);
    let (before, backlog) = events.split_at(30);
    let (first, others): (Vec<_>, Vec<_>) =
        backlog.iter().cloned().partition(|event| event.id % 3 == 0);
    let topic = Topic::new(3);
    topic.send(before);
    let job = Job::by_event_time(&topic)
        .with("sources.events.event_time.idle", "5s")
        .totals(60, 30)
        .console_sink();

    let mut process = job.start();
    process.wait_for_log("is quiet");
    topic.send(&first);
    process.wait_for_reports(5);
    topic.send(&others);
    assert_all_counted(&job, process, &topic, &reference::totals(&events, 60, 30));
}

/// A job that totals the events of `busy` and `other` together. The second's source is `more`.
fn over_two_topics(busy: &Topic, other: &Topic) -> Job {
    let both = "FROM (SELECT * FROM events UNION ALL SELECT * FROM more)";
    Job::by_event_time(busy)
        .with("sources.more", other.source_keys())
        .with(
            "sources.more.event_time",
            json!({"column": "ts", "delay": "2s", "idle": "1s"}),
        )
        .totals(1, 1)
        .query(&TOTALS_SQL.replace("FROM events", both))
        .console_sink()
}

#[test]
fn windows_wait_for_a_topic_that_stalls_while_another_goes_on() {
    let events = events(400, 50);
    let (of_busy, of_stalled): (Vec<_>, Vec<_>) =
        events.iter().cloned().partition(|event| event.id % 2 == 0);
    let (busy, stalled) = (Topic::new(1), Topic::new(1));
    stalled.send(&of_stalled[..50]);
    let job = over_two_topics(&busy, &stalled);

    let mut process = job.start();
    process.wait_for_log("`more` is quiet");
    busy.send(&of_busy);
    busy.wait_until_consumed(&job, &mut process);
    process.wait_for_reports(8);
    stalled.send(&of_stalled[50..]);
    assert_all_counted(&job, process, &stalled, &reference::totals(&events, 1, 1));
}

#[test]
fn close_when_quiet_lets_the_other_topic_go_on() {
    let events = events(200, 50);
    let (busy, empty) = (Topic::new(1), Topic::new(1));
    busy.send(&events);
    let job = over_two_topics(&busy, &empty).with("sources.more.event_time.close_when_quiet", true);
    let closed = reference::closed_totals(&events, 1, 1);

    let mut process = job.start();
    process.wait_for_rows(closed.len());
    assert_same_rows(&process.stop().rows(), &closed);
}

#[test]
fn a_partition_that_gets_only_bad_records_turns_idle() {
    let events = events(200, 50);
    let topic = topic_with_an_empty_partition(&events);
    let job = Job::by_event_time(&topic).totals(1, 1).console_sink();
    let closed = reference::closed_totals(&events, 1, 1);

    let mut process = job.start();
    process.wait_until("the closed windows", |output| {
        topic.send_records([Record {
            partition: 2,
            ..Record::new("junk")
        }]);
        output.rows().len() >= closed.len()
    });
    assert_same_rows(&process.stop().rows(), &closed);
}

#[test]
fn until_end_does_not_wait_for_a_silent_partition_that_gets_a_record_meanwhile() {
    let mut events = events(200, 50);
    let topic = topic_with_an_empty_partition(&events);
    let job = Job::by_event_time(&topic)
        .with("sources.events.event_time.idle", "1h")
        .totals(1, 1)
        .console_sink();

    let mut process = job.spawn(&["--until-end"]);
    process.wait_for_log("job started");
    events.push(Event::at(0, "straggler"));
    topic.send_to(2, &events[200..]);
    let rows = [process.finish().expect_exit(0).rows(), job.drain().rows()].concat();
    job.assert_no_dead_letters();
    assert_same_rows(&rows, &reference::totals(&events, 1, 1));
}

//! Topics that are trimmed, compacted, replaced, grown or created under a job.

use crate::harness::*;

fn copy_job(topic: &Topic) -> Job {
    Job::by_arrival_time(topic).query(COPY_SQL).file_sink()
}

#[test]
fn records_lost_to_retention_stop_the_job_until_the_loss_is_accepted() {
    let topic = Topic::new(2);
    let events = events(400, 10);
    let (untouched, trimmed) = events.split_at(100);
    let job = copy_job(&topic);
    topic.send_to(0, &untouched[..40]);
    topic.send_to(1, &trimmed[..100]);
    job.until_end();
    topic.send_to(0, &untouched[40..]);
    topic.send_to(1, &trimmed[100..]);
    topic.delete_records_before(1, 250);

    // Merely trying again must not count as accepting.
    for _ in 0..2 {
        let run = job.run(&["--until-end"]).expect_exit(1);
        run.assert_logged(&[&topic.name, "--reset events"]);
        assert!(run.logged("partition 1") || run.logged(&format!("{}/1", topic.name)));
        assert!(run.logged_number(100) && (run.logged_number(249) || run.logged_number(250)));
    }

    job.run(&["--drain", "--reset", "events"]).expect_exit(0);
    let survivors = [untouched, &trimmed[..100], &trimmed[250..]].concat();
    assert_same_rows(&job.archive().rows(), &reference::copies(&survivors));
}

#[test]
fn retention_up_to_the_checkpoint_is_no_loss() {
    let topic = Topic::new(1);
    let events = events(100, 10);
    let job = copy_job(&topic);
    topic.send(&events[..50]);
    job.until_end();
    topic.delete_records_before(0, 50);
    topic.send(&events[50..]);
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::copies(&events));
}

#[test]
fn aborted_records_never_count_and_a_closing_marker_leaves_no_lag() {
    let topic = Topic::new(1);
    let events = events(40, 10);
    let job = copy_job(&topic).with("report_interval", "1h");
    topic.send_in_transaction(0, &events[..10]).commit();
    topic.send_in_transaction(0, &events[10..20]).abort();
    topic.wait_for_transactions_to_end();

    let run = job
        .run(&["--until-end", "--log-format", "json"])
        .expect_exit(0);
    assert_eq!(run.log_entries("progress")[0]["lag"], 0);
    assert_eq!(topic.group_offsets(&job), topic.end_offsets());

    topic.send_in_transaction(0, &events[20..30]).abort();
    topic.send_in_transaction(0, &events[30..]).commit();
    topic.wait_for_transactions_to_end();
    job.drain();
    assert_same_rows(
        &job.archive().rows(),
        &reference::copies(&[&events[..10], &events[30..]].concat()),
    );
}

#[test]
fn a_checkpoint_inside_a_hole_left_by_compaction_is_no_loss() {
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "60000"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let topic = Topic::with_settings(1, &settings);
    let events = events(10, 10);
    let record = |event: &Event| Record {
        // Offset 7 supersedes offsets 1 to 6.
        key: Some(
            if (1..7).contains(&event.id) {
                7
            } else {
                event.id
            }
            .to_string(),
        ),
        // The last is so much later that it starts a new segment, and the first can be compacted.
        timestamp: Some(START + event.id / 9 * 3_600_000),
        ..Record::of(event)
    };
    let job = copy_job(&topic);
    topic.send_records(events[..3].iter().map(record));
    job.until_end();
    topic.send_records(events[3..9].iter().map(record));
    topic.send_records([record(&events[9])]);
    poll_until("compaction", || topic.records().len() == 4);

    job.drain();
    assert_same_rows(
        &job.archive().rows(),
        &reference::copies(&[&events[..3], &events[7..]].concat()),
    );
}

fn check_replaced_topic(new_records: usize) {
    let topic = Topic::new(1);
    let events = events(50 + new_records as i64, 10);
    let job = copy_job(&topic);
    topic.send(&events[..50]);
    job.until_end();
    let topic = topic.replace();
    topic.send(&events[50..]);

    job.run(&["--until-end"]).expect_exit(1).assert_logged(&[
        &topic.name,
        "replaced",
        "--reset events",
    ]);
    job.run(&["--drain", "--reset", "events"]).expect_exit(0);
    assert_same_rows(&job.archive().rows(), &reference::copies(&events));
}

#[test]
fn a_topic_replaced_by_a_shorter_one_stops_the_job() {
    check_replaced_topic(20);
}

#[test]
fn a_topic_replaced_by_a_longer_one_stops_the_job() {
    check_replaced_topic(80);
}

#[test]
fn new_partitions_are_read_from_their_first_record() {
    let mut topic = Topic::new(2);
    let events = events(300, 10);
    // "latest" is for the first run's partitions only.
    let job = copy_job(&topic).with("sources.events.start", "latest");
    let mut process = job.start();
    topic.send(&events[..100]);

    topic.grow_to(4);
    topic.send(&events[100..200]);
    topic.wait_until_consumed(&job, &mut process);
    process.stop();

    topic.grow_to(6);
    topic.send(&events[200..]);
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::copies(&events));
}

#[test]
fn a_pattern_finds_topics_as_they_are_created() {
    let prefix = unique_name("family");
    let create = |suffix: &str, events: &[Event]| {
        let topic = Topic::create(&Broker::shared(), &format!("{prefix}-{suffix}"), 2, &[]);
        topic.send(events);
        topic
    };
    let events = events(400, 10);
    let first = create("in-first", &events[..100]);
    let _unmatched = create("other", &events[300..]);
    let job = copy_job(&first)
        .with("sources.events.topics", Value::Null)
        .with("sources.events.pattern", format!("{prefix}-in-.*"));

    let mut process = job.start();
    let while_running = create("in-second", &events[100..200]);
    while_running.wait_until_consumed(&job, &mut process);
    process.stop();

    let _while_down = create("in-third", &events[200..300]);
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::copies(&events[..300]));
}

#[test]
fn a_deleted_topic_that_matched_the_pattern_holds_nothing_back() {
    let prefix = unique_name("family");
    let create = |suffix| Topic::create(&Broker::shared(), &format!("{prefix}-{suffix}"), 1, &[]);
    let (old, new) = (create("old"), create("new"));
    let events = events(400, 50);
    old.send(&events[..200]);
    let job = Job::by_event_time(&old)
        .with("sources.events.topics", Value::Null)
        .with("sources.events.pattern", format!("{prefix}-.*"))
        .totals(4, 2)
        .console_sink();
    let mut process = job.start();
    old.wait_until_consumed(&job, &mut process);
    drop(old);
    process.wait_for_log("was deleted");

    new.send(&events[200..]);
    let closed = reference::closed_totals(&events, 4, 2);
    process.wait_for_rows(closed.len());
    new.wait_until_consumed(&job, &mut process);
    assert_same_rows(&process.stop().rows(), &closed);
}

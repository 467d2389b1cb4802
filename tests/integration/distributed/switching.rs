//! From one process to many and back, with the state.

use crate::harness::*;

/// Windows of a minute, so that each run leaves some open.
fn totals(input: &Topic) -> Job {
    let job = Job::by_event_time(input).with("sources.events.event_time.idle", "2s");
    job.totals(60, 10).file_sink().distributed()
}

#[test]
fn a_job_moves_to_many_processes_to_more_shards_and_back() {
    let (input, events) = (Topic::new(3), events(2000, 60));
    let (mut job, mut parts) = (totals(&input), events.chunks(400));
    let mut send_more = || input.send(parts.next().unwrap());

    send_more();
    job.run(&["--until-end", "--set", "distributed=false"])
        .expect_exit(0);
    send_more();
    let first_topic = Job::shuffle_topic(&job.until_end());
    send_more();
    job.set("shards", 3);
    job.run_sharing(2, "--until-end");
    let overview = job.command("inspect", &["--json"]).output().unwrap();
    let overview: Value = serde_json::from_slice(&overview.stdout).unwrap();
    let partitions = overview["sources"][0]["partitions"].as_array().unwrap();
    let read: i64 = partitions.iter().map(|it| integer(it, "offset")).sum();
    assert_eq!((integer(&overview, "shards"), read), (7, 1200));

    // These are stopped with records on their way between shards.
    let mut processes = job.start_sharing(2);
    send_more();
    processes.iter().for_each(|it| it.signal(Signal::TERM));
    processes
        .drain(..)
        .for_each(|it| drop(it.finish().expect_exit(0)));
    send_more();
    job.set("distributed", false);
    job.drain();

    assert_same_rows(&job.archive().rows(), &reference::totals(&events, 60, 10));
    poll_until("the topic to go", || {
        !Broker::shared().has_topic(&first_topic)
    });
    let names = job
        .checkpoint()
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().file_name());
    assert!(
        names
            .into_iter()
            .all(|name| !name.to_string_lossy().starts_with("shards"))
    );
}

#[test]
fn a_stream_is_added_to_a_job_that_has_come_to_rest() {
    let (input, events) = (Topic::new(2), events(600, 100));
    let mut job = totals(&input);
    input.send(&events[..300]);
    job.until_end();

    job.set("streams.copies.sql", COPY_SQL);
    job.set(
        "sinks.copies",
        json!({"type": "file", "from": "copies", "path": "copies"}),
    );
    input.send(&events[300..]);
    job.run_sharing(2, "--drain");
    assert_same_rows(&job.archive().rows(), &reference::totals(&events, 60, 10));
    let copies = OutputFolder(job.path("copies")).rows();
    assert_same_rows(&copies, &reference::copies(&events[300..]));
}

#[test]
fn an_edit_that_the_state_does_not_fit_needs_a_reset_and_a_drain_is_final() {
    let (input, events) = (Topic::new(2), events(200, 10));
    let job = totals(&input);
    input.send(&events[..100]);
    job.until_end();

    let job = job.window(20, 10);
    job.run(&["--until-end"])
        .expect_exit(2)
        .assert_logged(&["--reset results"]);
    input.send(&events[100..]);
    job.run(&["--drain", "--reset", "results"]).expect_exit(0);
    let expected = reference::totals(&events[100..], 20, 10);
    assert_same_rows(&job.archive().rows(), &expected);

    job.run(&[]).expect_exit(2).assert_logged(&["was drained"]);
    job.drain();
    assert_same_rows(&job.archive().rows(), &expected);
}

#[test]
fn the_lost_journal_of_a_reader_stops_a_switch_that_would_count_its_records_again() {
    let input = Topic::new(2);
    let job = totals(&input);
    input.send(&events(200, 10));
    job.until_end();

    let mut folders = job.checkpoint().read_dir().unwrap().map(Result::unwrap);
    let shards = folders.find(|it| it.file_name().to_string_lossy().starts_with("shards-"));
    std::fs::remove_dir_all(shards.unwrap().path().join("1")).unwrap();
    let stopped = job.run(&["--drain", "--set", "distributed=false"]);
    stopped.expect_exit(1).assert_logged(&["has lost all"]);
}

#[test]
fn the_checkpoint_may_be_in_s3() {
    let (s3, input, events) = (S3::start(), Topic::new(2), events(900, 100));
    let mut job = totals(&input).in_s3(&s3);
    for third in events.chunks(300).take(2) {
        input.send(third);
        job.run_sharing(2, "--until-end");
    }
    assert!(s3.names().iter().any(|name| name.starts_with("shards-")));
    input.send(&events[600..]);
    job.set("distributed", false);
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::totals(&events, 60, 10));
    assert!(s3.names().iter().all(|name| !name.starts_with("shards-")));
}

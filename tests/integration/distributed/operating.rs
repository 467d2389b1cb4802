//! What someone who runs a distributed job sees.

use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::harness::*;

#[test]
fn validate_says_why_a_job_cannot_be_distributed() {
    let job = Job::over_file(&events(1, 1)).totals(2, 1).console_sink();
    let job = (job.with("distributed", true).with("checkpoint", false)).with(
        "tables.latest",
        json!({"type": "stream", "from": "results"}),
    );
    let refusal = Process::spawn(&mut job.command("validate", &[])).finish();
    refusal.expect_exit(2).assert_logged(&[
        "cannot be distributed",
        "source `events` is not Kafka",
        "table `latest` holds a stream's result",
        "the checkpoint, and it is off",
    ]);
}

#[test]
fn a_process_with_another_checkpoint_or_end_or_without_distributed_does_not_disturb_the_job() {
    let (input, events) = (Topic::new(2), events(100, 10));
    let job = Job::by_arrival_time(&input)
        .query(COPY_SQL)
        .file_sink()
        .distributed();
    let mut processes = job.start_sharing(1);
    let strays = [
        "--set=checkpoint=another",
        "--set=distributed=false",
        "--until-end",
    ];
    for stray in strays.map(|option| job.spawn(&[option])) {
        let refusal = stray.finish().expect_exit(1);
        refusal.assert_logged(&["run this job distributed", "stop them first"]);
    }
    input.send(&events);
    input.wait_until_consumed(&job, &mut processes[0]);
    processes.remove(0).stop();
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::copies(&events));
}

#[test]
fn the_shuffle_is_trimmed_and_the_status_page_shows_all_shards_as_one_job() {
    let input = Topic::new(2);
    let job = Job::by_event_time(&input)
        .totals(2, 1)
        .file_sink()
        .distributed();
    let job = job.with("listen", "127.0.0.1:0");
    let mut process = job.start_sharing(1).remove(0);
    let page = StatusPage::of(&mut process);
    input.send(&events(500, 20));
    page.wait_for_metric("records_total{source=\"events\"}", 500.0);
    page.wait_for_metric("shards", 5.0);
    page.wait_for_health();

    let topic = Job::shuffle_topic(process.output());
    let consumer: BaseConsumer = Broker::shared().client_config().create().unwrap();
    process.wait_until("what was sent to be trimmed", |_| {
        let spans = (2..5).map(|shard| consumer.fetch_watermarks(&topic, shard, HANG_DEADLINE));
        // A transaction's marker may follow the last frame.
        (spans.map(Result::unwrap)).all(|(first, end)| first > 0 && end - first <= 4)
    });
    process.stop();
}

#[test]
fn a_stop_does_not_wait_for_s3_and_leaves_the_last_step_to_the_next_owner() {
    let (s3, input, events) = (S3::start(), Topic::new(2), events(200, 10));
    let proxy = Proxy::to(&s3.address);
    let job = Job::by_event_time(&input).totals(2, 1).file_sink();
    let job = (job.distributed().in_s3(&s3)).with_variables(s3_variables(&proxy.address));
    let mut process = job.start_sharing(1).remove(0);
    input.send(&events[..100]);
    input.wait_until_consumed(&job, &mut process);

    proxy.hold_back(b"PANEWISE");
    input.send(&events[100..]);
    process.wait_until("a write", |_| proxy.is_holding());
    process.signal(Signal::TERM);
    let stopped = process.finish().expect_exit(1);
    stopped.assert_logged(&["is left to its next owner"]);

    proxy.accept_again();
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::totals(&events, 2, 1));
}

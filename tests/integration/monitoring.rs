//! An operator asks whether a job keeps up, and why its output has ceased.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use panewise::sink::{Commit, Outcome, Sink, SinkOpening};
use panewise::{
    DStream, Error, Feed, FileSource, JobHandle, Listen, Result, StreamingContext, Text, Until,
    milliseconds,
};

use crate::harness::*;

fn of_partition(name: &str, topic: &Topic, partition: i32) -> String {
    let topic = &topic.name;
    format!("{name}{{source=\"events\",partition=\"{topic}/{partition}\"}}")
}

#[test]
fn metrics_show_lag_watermarks_the_last_checkpoint_and_late_and_bad_records() {
    let topic = Topic::new(2);
    let job = Job::by_event_time(&topic)
        .with("sources.events.event_time.idle", "1h")
        .totals(60, 1)
        .file_sink();
    topic.send_to(0, &[Event::at(0, "a"), Event::at(9000, "b")]);
    topic.send_to(1, &[Event::at(500, "c"), Event::at(5000, "c")]);
    let mut process = job.start();
    let page = StatusPage::of(&mut process);
    let seconds = |millis: i64| (START + millis) as f64 / 1000.0;
    page.wait_for_metric(
        "watermark_timestamp_seconds{source=\"events\"}",
        seconds(3000),
    );
    // Three windows, each with `a` and `c`.
    page.wait_for_metric("sink_rows_total{sink=\"archive\"}", 6.0);

    let before = jiff::Timestamp::now().as_millisecond() as f64 / 1000.0;
    topic.send_records([
        Record::new("{"),
        Record::new("}"),
        Record::of(&Event::at(1, "late")),
    ]);
    page.wait_for_metric("dead_letters_total", 3.0);
    topic.wait_until_consumed(&job, &mut process);
    assert_eq!(topic.group_offsets(&job), [5, 2]);
    poll_until("a newer checkpoint", || {
        page.metrics()["last_checkpoint_timestamp_seconds"] >= before
    });
    page.wait_for_metric("state_keys{stream=\"results\"}", 2.0);
    poll_until("stored state", || {
        page.metrics()["state_bytes{stream=\"results\"}"] > 0.0
    });

    let metrics = page.metrics();
    assert_eq!(metrics["records_total{source=\"events\"}"], 7.0);
    assert_eq!(metrics["late_records_total"], 1.0);
    assert!(metrics["latency_seconds_count{stage=\"end_to_end\"}"] > 0.0);
    for (name, expected) in [
        ("partition_lag", [0.0, 0.0]),
        ("partition_offset", [5.0, 2.0]),
        (
            "partition_watermark_timestamp_seconds",
            [7000, 3000].map(seconds),
        ),
    ] {
        assert_eq!(
            [0, 1].map(|it| metrics[&of_partition(name, &topic, it)]),
            expected
        );
    }
    let manual = include_str!("../../docs/monitoring.md");
    for name in metrics
        .keys()
        .filter(|name| !name.starts_with("latency_seconds_"))
    {
        let name = name.split('{').next().unwrap();
        assert!(
            manual.contains(&format!("`panewise_{name}`")),
            "{name} has no docs"
        );
    }
    page.wait_for_finding(&format!(
        "Partition {}/1 of `events` has been silent",
        topic.name
    ));
    page.wait_for_health();
}

#[test]
fn a_job_is_unhealthy_while_a_silent_partition_keeps_it_from_reading() {
    let (topic, job) = held_backlog();
    let job = job.with("stalled_after", "1s");
    let mut process = job.start();
    let page = StatusPage::of(&mut process);
    page.wait_for_stall("Records wait, and none has been read");
    page.wait_for_stall(&format!(
        "Partition {}/1 of `events` has been silent",
        topic.name
    ));
    let [lag, offset] = ["partition_lag", "partition_offset"].map(|it| of_partition(it, &topic, 0));
    poll_until("a lag", || {
        let metrics = page.metrics();
        metrics[&lag] > 0.0 && metrics[&lag] + metrics[&offset] == topic.end_offsets()[0] as f64
    });

    topic.send_to(1, &[Event::at(60_000, "a")]);
    page.wait_for_metric(&lag, 0.0);
    page.wait_for_health();
}

#[test]
fn a_job_is_healthy_while_its_topic_is_quiet_or_ends_in_an_open_transaction() {
    let topic = Topic::new(1);
    let job = Job::by_event_time(&topic)
        .with("stalled_after", "500ms")
        .totals(1, 1)
        .console_sink();
    topic.send(&events(10, 500));
    let mut process = job.start();
    let page = StatusPage::of(&mut process);
    page.wait_for_finding("is quiet, so its open windows wait");
    process.wait_for_reports(6);
    page.wait_for_health();

    let transaction = topic.send_in_transaction(0, &[Event::at(9000, "a")]);
    page.wait_for_finding("ends in an open transaction");
    process.wait_for_reports(8);
    poll_until("health despite a lag", || {
        let metrics = page.metrics();
        (
            metrics["healthy"],
            metrics[&of_partition("partition_lag", &topic, 0)],
        ) == (1.0, 1.0)
    });
    transaction.commit();
}

#[test]
fn a_job_that_cannot_reach_its_broker_says_so_before_it_has_started() {
    let nobody = UnusedAddress::reserve();
    let source = json!({
        "type": "kafka", "brokers": nobody.address(), "topics": ["events"],
        "format": "text", "start": "latest",
    });
    let job = Job::reading(source)
        .with("stalled_after", "100ms")
        .query("SELECT value FROM events")
        .console_sink();
    let mut process = job.spawn(&[]);
    let page = StatusPage::of(&mut process);
    page.wait_for_stall("The job has tried to connect");
    page.wait_for_finding(&nobody.address());
    assert_eq!(page.metrics()["healthy"], 0.0);
    process.stop();
}

#[test]
fn a_job_whose_output_nobody_reads_says_so() {
    let job = Job::over_file(&events(20_000, 1))
        .with("stalled_after", "200ms")
        .query(COPY_SQL)
        .console_sink();
    let mut process = Process::spawn_with_stalled_stdout(&mut job.command("run", &[]));
    StatusPage::of(&mut process).wait_for_stall("waits for the reader of standard output");
    process.resume_stdout();
    process.finish().expect_exit(0);
}

/// A typed job over a followed file of one line.
fn start_typed(build: impl FnOnce(DStream<Text>)) -> (tempfile::TempDir, JobHandle, StatusPage) {
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("input.txt");
    std::fs::write(&input, "hot\n").unwrap();
    let mut settings = typed::settings(folder.path(), Until::Stopped);
    assert_eq!(settings.listen, Listen::Off);
    settings.listen = Listen::FirstFree;
    settings.batch_interval = milliseconds(100);
    settings.stalled_after = milliseconds(200);
    settings.parallelism = 4;
    settings.checkpoint = None;
    let context = StreamingContext::with_settings(settings);
    build(context.stream("lines", Feed::text(FileSource::new(input).follow())));
    let job = context.start().unwrap();
    let page = StatusPage(job.status_address().unwrap());
    (folder, job, page)
}

/// Hangs until one flag is set, and then is down until the other is.
struct Troubled(Arc<[AtomicBool; 2]>);

impl Sink for Troubled {
    fn destination(&self) -> String {
        "a troubled store".to_owned()
    }

    fn open(&mut self, _: &SinkOpening) -> Result<u64> {
        Ok(0)
    }

    fn commit(&mut self, _: &Commit<'_>) -> Result<Outcome> {
        let [answers, is_up] = &*self.0;
        poll_until("leave to answer", || answers.load(Ordering::SeqCst));
        match is_up.load(Ordering::SeqCst) {
            true => Ok(Outcome::Committed),
            false => Err(Error::outage("the store is away")),
        }
    }
}

#[test]
fn a_typed_job_is_unhealthy_while_its_sink_hangs_or_is_down() {
    let flags = Arc::new([false, false].map(AtomicBool::new));
    let (_folder, job, page) = start_typed(|lines| lines.sink("store", Troubled(flags.clone())));
    page.wait_for_stall("Sink `store` has not answered");
    flags[0].store(true, Ordering::SeqCst);
    page.wait_for_stall("Sink `store` has been down");
    page.wait_for_finding("the store is away");
    page.wait_for_metric("sink_up{sink=\"store\"}", 0.0);
    poll_until("output that waits", || {
        page.metrics()["sink_pending_bytes{sink=\"store\"}"] > 0.0
    });

    flags[1].store(true, Ordering::SeqCst);
    page.wait_for_metric("sink_pending_bytes{sink=\"store\"}", 0.0);
    page.wait_for_health();
    job.stop();
    job.wait().unwrap();
}

#[test]
fn a_key_that_takes_all_the_time_is_called_hot() {
    let has_seen = Arc::new(AtomicBool::new(false));
    let may_go_on = has_seen.clone();
    let (_folder, job, page) = start_typed(|lines| {
        let states = lines
            .map(|line| (line, 1))
            .update_state_by_key(move |_, _| {
                poll_until("the finding", || may_go_on.load(Ordering::SeqCst));
                Some(1)
            });
        states.sink("states", panewise::testing::TestSink::new());
    });
    page.wait_for_finding("seems to have a hot key: one of its 4 instances");
    page.wait_for_stall("waits for stream `update_state_by_key");
    has_seen.store(true, Ordering::SeqCst);
    job.stop();
    job.wait().unwrap();
}

#[test]
fn jobs_find_ports_of_their_own_unless_they_are_given_one() {
    let idle = || {
        let source = json!({"type": "file", "path": "input", "format": "text", "follow": true});
        let job = Job::reading(source).query("SELECT value FROM events");
        job.console_sink()
    };
    let jobs = [idle(), idle()];
    let mut processes = jobs.each_ref().map(Job::start);
    for (job, process) in jobs.iter().zip(&mut processes) {
        let page = StatusPage::of(process);
        assert!(page.0.ip().is_loopback());
        assert_eq!(page.json()["name"], job.name.as_str());
    }

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let run = idle()
        .with("listen", address.as_str())
        .run(&[])
        .expect_exit(1);
    run.assert_logged(&[&format!("cannot listen at {address}")]);
    let run = idle().with("listen", "everywhere").run(&[]).expect_exit(2);
    run.assert_logged(&["listen", "is not an IP address with a port"]);
    assert!(
        !idle()
            .with("listen", false)
            .until_end()
            .logged("status page")
    );
}

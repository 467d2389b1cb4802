//! Checkpoints in S3.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use panewise::{Feed, FileFormat, FileSink, FileSource, Settings, StreamingContext, Until};

use crate::harness::*;

const TOKEN: &str = "dummy-session-token";

fn numbers(ids: Range<i64>) -> Vec<Value> {
    ids.map(|id| json!({"id": id})).collect()
}

fn copy_job() -> Job {
    let job = Job::following("id BIGINT", &[]).file_sink();
    job.with("sinks.archive.roll", "10ms")
}

/// Adds rows, and waits until the files have as many as have been added in all.
fn feed(job: &Job, process: &mut Process, ids: Range<i64>) {
    job.append_rows(&numbers(ids.clone()));
    process.wait_until("the rows", |_| {
        job.archive().rows().len() >= ids.end as usize
    });
}

fn inspect(job: &Job) -> Finished {
    Process::spawn(&mut job.command("inspect", &["--json"])).finish()
}

#[test]
fn windows_and_dead_letters_outlast_kills() {
    let (s3, input) = (S3::start(), Topic::new(2));
    let job = Job::by_event_time(&input)
        .with("sources.events.event_time.idle", "1h")
        .totals(10, 2)
        .file_sink()
        .with("sinks.archive.roll", "100ms")
        .in_s3(&s3);
    let mut random = fastrand::Rng::with_seed(1);
    let sent = under_load(&input, || {
        for kill in 0..6 {
            let (mut process, files) = (job.spawn(&[]), job.archive().finished());
            if kill % 2 == 0 {
                process.wait_until("output", |_| job.archive().finished() != files);
            }
            // This is no wait for anything: it picks the moment.
            std::thread::sleep(Duration::from_millis(random.u64(0..300)));
            process.kill();
        }
    });
    job.drain();
    let totals = reference::totals(&sent.events, 10, 2);
    assert_same_rows(&job.archive().rows(), &totals);
    sent.assert_each_bad_record_is_one_dead_letter(&job);
    assert!(!job.checkpoint().join("journal").exists());
    // A drained job needs only its last snapshot, beside a claim, an index and the probe.
    assert!(s3.names().len() < 10, "{:?}", s3.names());
}

#[test]
fn a_second_process_takes_over_and_the_first_stops_when_it_wakes() {
    let (s3, redis) = (S3::start(), Redis::start());
    let job = copy_job().in_s3(&s3);
    let job = job.with("sinks.log", redis.sink_keys("stream", "log"));
    let mut first = job.start();
    feed(&job, &mut first, 0..10);
    job.append_rows(&numbers(10..20));
    first.signal(Signal::STOP);
    let mut second = job.start();
    feed(&job, &mut second, 20..30);
    // This trims the journal, so the names that the first would write next are free.
    second.stop();
    let mut third = job.start();
    first.signal(Signal::CONT);
    let first = first.finish().expect_exit(1);
    first.assert_logged(&["another process has taken over", &s3.url]);
    feed(&job, &mut third, 30..40);

    // Neither of these two is frozen.
    let mut fourth = job.start();
    feed(&job, &mut fourth, 40..50);
    third.finish().expect_exit(1).assert_logged(&["taken over"]);
    fourth.stop();
    job.drain();
    assert_same_rows(&job.archive().rows(), &numbers(0..50));
    assert_same_rows(&redis.stream("log"), &numbers(0..50));
}

#[test]
fn outages_and_lost_replies_are_waited_out_and_do_not_keep_a_job_from_stopping() {
    let s3 = S3::start();
    let proxy = Proxy::to(&s3.address);
    let job = (copy_job().in_s3(&s3)).with_variables(s3_variables(&proxy.address));
    proxy.refuse();
    let mut process = job.spawn(&[]);
    process.wait_for_retry_of(&proxy.address);
    process.stop();

    let mut process = job.spawn(&[]);
    process.wait_for_retry_of(&s3.url);
    proxy.accept_again();
    process.wait_for_log("job started");
    process.wait_for_log("`checkpoint` is back");

    // An entry lands, and its reply is lost.
    let cut_off_a_write = |process: &mut Process, ids| {
        proxy.hold_back(b"PANEWISE");
        job.append_rows(&numbers(ids));
        process.wait_until("a write", |_| proxy.is_holding());
    };
    cut_off_a_write(&mut process, 0..10);
    let names = s3.names();
    proxy.deliver_until(|| s3.names() != names);
    proxy.accept_again();
    feed(&job, &mut process, 10..20);

    // One lands only after the next run has started.
    cut_off_a_write(&mut process, 20..30);
    process.signal(Signal::TERM);
    process.wait_for_log("stopping");
    process.signal(Signal::TERM);
    let stopped = process.finish().expect_exit(1);
    stopped.assert_logged(&["Left uncommitted: a write to the checkpoint"]);
    proxy.accept_again();
    let mut process = job.start();
    proxy.deliver();
    feed(&job, &mut process, 30..40);
    process.kill();
    job.drain();
    assert_same_rows(&job.archive().rows(), &numbers(0..40));
}

#[test]
fn inspect_changes_nothing_and_fresh_sets_the_journal_aside() {
    let s3 = S3::start();
    let job = copy_job().in_s3(&s3);
    inspect(&job)
        .expect_exit(1)
        .assert_logged(&["no checkpoint"]);
    assert_eq!(s3.names(), [""; 0]);

    let mut process = job.start();
    feed(&job, &mut process, 0..10);
    inspect(&job).expect_exit(0);
    feed(&job, &mut process, 10..20);
    process.stop();
    let (names, before) = (s3.names(), inspect(&job).expect_exit(0).rows());
    assert_eq!(before[0]["sources"][0]["partitions"][0]["offset"], 20);
    assert_eq!(s3.names(), names);
    for name in names {
        let found = memchr::memmem::find(&s3.read(&name), S3_SECRET.as_bytes());
        assert_eq!(found, None, "in {name}");
    }

    job.run(&["--fresh", "--drain"]).expect_exit(0);
    let twice = [numbers(0..20), numbers(0..20)].concat();
    assert_same_rows(&job.archive().rows(), &twice);
    // What was set aside is a journal that a folder can take.
    for name in s3.names().iter().filter(|it| it.starts_with("set-aside-")) {
        let (_, file) = name.split_once('/').unwrap();
        job.write(&format!("copy/journal/{file}"), s3.read(name));
    }
    assert_eq!(inspect(&job.with("checkpoint", "copy")).rows(), before);
}

/// The test starts itself again as the program, which needs variables of its own.
#[test]
fn a_typed_program_goes_on_from_its_checkpoint() {
    const CHECKPOINT: &str = "RUN_AS_PROGRAM_WITH_CHECKPOINT";
    if let Some(url) = std::env::var_os(CHECKPOINT) {
        let mut settings = Settings::new("copy", panewise::milliseconds(100));
        (settings.checkpoint, settings.until) = (Some(url.into()), Until::End);
        let context = StreamingContext::with_settings(settings);
        let rows = Feed::<Value>::json(FileSource::new("rows.jsonl"));
        let archive = FileSink::new("archive", FileFormat::Json);
        context.stream("rows", rows).sink("archive", archive);
        return context.run().unwrap();
    }
    let (s3, job) = (S3::start(), copy_job());
    for ids in [0..10, 10..20] {
        job.append_rows(&numbers(ids));
        let mut program = without_settings(Command::new(std::env::current_exe().unwrap()));
        program
            .args(["--exact", std::thread::current().name().unwrap()])
            .envs(s3_variables(&s3.address))
            .env(CHECKPOINT, &s3.url)
            .current_dir(job.path(""));
        Process::spawn(&mut program).finish().expect_exit(0);
    }
    assert_same_rows(&job.archive().rows(), &numbers(0..20));
    assert!(s3.names().iter().any(|name| name.contains(".entry")));
}

/// A server with an empty bucket. It answers each write with `status` and `code`, and as S3 may,
/// with the request's headers.
fn stand_in(status: u16, code: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten().map(BufReader::new) {
            let lines = client.by_ref().lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let length = (head.iter()).find_map(|it| it.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            let _ = client.read_exact(&mut body);
            let (status, body) = match head.first().is_some_and(|it| it.starts_with("PUT")) {
                true if status == 200 => (200, String::new()),
                true => (
                    status,
                    format!("<Error><Code>{code}</Code>{head:?}</Error>"),
                ),
                false => (200, "<ListBucketResult></ListBucketResult>".to_owned()),
            };
            let length = body.len();
            let head = format!("ETag: \"1\"\r\nConnection: close\r\nContent-Length: {length}");
            let answer = format!("HTTP/1.1 {status} -\r\n{head}\r\n\r\n{body}");
            let _ = client.get_mut().write_all(answer.as_bytes());
        }
    });
    address
}

fn job_at(address: &str) -> Job {
    Job::copying("id BIGINT", &numbers(0..1))
        .console_sink()
        .with("checkpoint", "s3://bucket/prefix")
        .with_variables(s3_variables(address))
        .with_variables([("AWS_SESSION_TOKEN", TOKEN), ("RUST_LOG", "trace")])
}

#[test]
fn a_store_that_cannot_keep_the_checkpoint_is_refused_at_the_start_without_secrets() {
    for (status, code, cause) in [
        (200, "", "ignores conditional writes"),
        (501, "NotImplemented", "rejects conditional writes"),
        (400, "NotImplemented", "rejects conditional writes"),
        (403, "SignatureDoesNotMatch", "403 SignatureDoesNotMatch"),
        (404, "NoSuchBucket", "Create the bucket"),
    ] {
        let refused = job_at(&stand_in(status, code)).run(&[]).expect_exit(1);
        refused.assert_logged(&[cause, "s3://bucket/prefix"]);
        assert!(refused.stdout.is_empty() && !refused.logged("job started"));
        assert!(!refused.logged(TOKEN) && !refused.logged(S3_SECRET));
    }
}

#[test]
fn mistakes_are_reported_without_connecting_and_without_secrets() {
    let unused = UnusedAddress::reserve();
    let job = || job_at(&unused.address());
    let validated = Process::spawn(&mut job().command("validate", &[])).finish();
    assert!(!validated.expect_exit(0).logged("retrying"));

    let with_keys = format!("s3://key:{S3_SECRET}@bucket/prefix");
    let endpoint = format!("http://key:{S3_SECRET}@{}", unused.address());
    let with_variable = |name, value| job().with_variables([(name, value)]);
    for (job, status, cause) in [
        (job().with("checkpoint", with_keys), 2, "AWS_ACCESS_KEY_ID"),
        (job().with("checkpoint", "s3://"), 2, "a bucket's name"),
        (job().with("checkpoint", "gs://bucket"), 2, "gs://"),
        (with_variable("AWS_ENDPOINT_URL", &*endpoint), 1, "no user"),
        (with_variable("AWS_ALLOW_HTTP", "false"), 1, "not encrypted"),
    ] {
        let refused = job.run(&[]).expect_exit(status);
        refused.assert_logged(&[cause]);
        assert!(!refused.logged(S3_SECRET));
    }
}

//! `follow = true`: files that grow and appear while the job runs.

use std::io::Write;

use crate::harness::*;

fn following(path: &str) -> Job {
    Job::reading(json!({"type": "file", "path": path, "format": "text", "follow": true}))
        .with("batch_interval", "100ms")
        .query("SELECT value FROM events")
}

fn append(job: &Job, name: &str, text: &str) {
    let mut file = std::fs::File::options().append(true).open(job.path(name));
    file.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
}

fn rows(lines: &[&str]) -> Vec<Value> {
    lines.iter().map(|line| json!({"value": line})).collect()
}

#[test]
fn new_files_and_whole_lines_are_read_once_across_a_kill() {
    for path in ["logs", "logs/*.log"] {
        let job = following(path).file_sink();
        let process = job.start();
        job.write("logs/b.log", "one\ntw");
        job.write("logs/.hidden.log", "hidden\n");
        process.stop();
        job.until_end();
        assert_same_rows(&job.archive().rows(), &rows(&["one"]));

        let job = job.console_sink();
        let mut process = job.start();
        append(&job, "logs/b.log", "o\nthr");
        job.write("logs/a.log", "earlier name\n");
        process.wait_for_rows(2);
        process.kill();
        append(&job, "logs/b.log", "ee\nunended");
        job.drain().assert_logged(&["b.log", "has no end yet"]);
        let expected = rows(&["one", "two", "three", "earlier name"]);
        assert_same_rows(&job.archive().rows(), &expected);
    }
}

#[test]
fn a_truncated_or_replaced_file_stops_the_job_until_it_is_reset() {
    let old = "old ".repeat(100);
    for new in ["new".to_owned(), "new ".repeat(200)] {
        let job = following("app.log").console_sink();
        job.write("app.log", format!("{old}\n"));
        job.until_end();
        let process = job.start();
        let replacement = job.write("next", format!("{new}\n"));
        std::fs::rename(replacement, job.path("app.log")).unwrap();
        let stopped = process.finish().expect_exit(1);
        stopped.assert_logged(&["app.log", "replaced or truncated", "--reset events"]);

        let mut process = job.spawn(&["--reset", "events"]);
        process.wait_for_rows(1);
        // The reset was for that one time.
        job.write("app.log", "");
        assert_same_rows(&process.finish().expect_exit(1).rows(), &rows(&[&new]));
    }
}

#[test]
fn a_followed_file_at_its_end_turns_idle() {
    let events = events(30, 100);
    let job = Job::over_file(&events)
        .with("sources.events.follow", true)
        .with("sources.events.event_time.idle", "200ms")
        .with("sources.events.event_time.close_when_quiet", true)
        .totals(1, 1)
        .console_sink();
    // No record closes the last windows.
    let expected = reference::totals(&events, 1, 1);
    let mut process = job.start();
    process.wait_for_rows(expected.len());
    assert_same_rows(&process.stop().rows(), &expected);
}

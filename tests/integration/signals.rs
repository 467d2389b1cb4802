//! SIGINT and SIGTERM checkpoint the job and end it cleanly.

use crate::harness::*;

fn check_open_windows_are_saved(signal: Signal) {
    let topic = Topic::new(1);
    let events = events(400, 50);
    let job = Job::by_event_time(&topic).totals(6, 2).console_sink();
    topic.send(&events[..200]);
    let closed = reference::closed_totals(&events[..200], 6, 2);

    let mut process = job.start();
    process.wait_for_rows(closed.len());
    process.signal(signal);
    let before = process.finish().expect_exit(0).rows();
    assert_same_rows(&before, &closed);

    topic.send(&events[200..]);
    assert_same_rows(
        &[before, job.drain().rows()].concat(),
        &reference::totals(&events, 6, 2),
    );
}

#[test]
fn sigint_saves_open_windows_and_does_not_emit_them() {
    check_open_windows_are_saved(Signal::INT);
}

#[test]
fn sigterm_saves_open_windows_and_does_not_emit_them() {
    check_open_windows_are_saved(Signal::TERM);
}

#[test]
fn stops_in_mid_batch_under_load_neither_lose_nor_repeat_a_row() {
    let topic = Topic::new(3);
    let job = Job::by_arrival_time(&topic)
        .query(COPY_SQL)
        .console_sink()
        .file_sink();
    let mut printed = Vec::new();
    let sent = under_load(&topic, || {
        for _ in 0..3 {
            let mut process = job.start();
            process.wait_for_rows(1);
            process.wait_for_reports(1);
            printed.extend(process.stop().rows());
        }
    });
    printed.extend(job.drain().rows());
    assert_same_rows(&printed, &reference::copies(&sent.events));
    assert_same_rows(&job.archive().rows(), &printed);
    sent.assert_each_bad_record_is_one_dead_letter(&job);
}

#[test]
fn a_job_without_a_checkpoint_stops_although_many_windows_could_close() {
    let job = Job::over_file(&[Event::at(-START, "a"), Event::at(0, "a")])
        .query("SELECT count(*) AS n FROM events");
    let job = job
        .with("streams.results.window", "unbounded")
        .with("streams.results.expire_after", "30000d");
    let job = job.with("checkpoint", false).console_sink();
    let mut process = job.start();
    process.wait_for_rows(1);
    assert_eq!(process.stop().rows().last(), Some(&json!({"n": 1})));
}

//! `--until-end`, `--drain`, `--fresh` and `--reset`.

use std::fs;

use crate::harness::*;

#[test]
fn until_end_leaves_windows_open_for_the_next_run_and_drain_fires_them() {
    let topic = Topic::new(1);
    let events = events(600, 50);
    let job = Job::by_event_time(&topic).totals(6, 2).file_sink();
    // The third run finds nothing new.
    for (from, to) in [(0, 250), (250, 600), (600, 600)] {
        topic.send(&events[from..to]);
        job.until_end();
        assert_same_rows(
            &job.archive().rows(),
            &reference::closed_totals(&events[..to], 6, 2),
        );
    }
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::totals(&events, 6, 2));
}

#[test]
fn until_end_ends_although_records_keep_coming() {
    let topic = Topic::new(2);
    let job = Job::by_arrival_time(&topic).query(COPY_SQL).file_sink();
    let sent = under_load(&topic, || drop(job.until_end()));
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::copies(&sent.events));
}

#[test]
fn a_drained_job_with_only_consoles_starts_over() {
    let topic = Topic::new(1);
    let events = events(200, 50);
    topic.send(&events);
    let job = Job::by_event_time(&topic).totals(4, 2).console_sink();
    for _ in 0..2 {
        assert_same_rows(&job.drain().rows(), &reference::totals(&events, 4, 2));
    }
}

#[test]
fn a_drained_job_with_a_lasting_sink_needs_fresh_and_then_adds_to_it() {
    let (input, output) = (Topic::new(1), Topic::new(1));
    let events = events(200, 50);
    input.send(&events);
    let job = Job::by_event_time(&input)
        .totals(4, 2)
        .file_sink()
        .kafka_sink(&output);
    let once = reference::totals(&events, 4, 2);
    job.drain();

    let refused = job.run(&["--drain"]);
    assert!(
        matches!(refused.status.code(), Some(1 | 2)),
        "{}",
        refused.status
    );
    refused.assert_logged(&["--fresh"]);
    assert_same_rows(&job.archive().rows(), &once);

    job.run(&["--drain", "--fresh"]).expect_exit(0);
    let twice = [once.clone(), once].concat();
    assert_same_rows(&job.archive().rows(), &twice);
    assert_same_rows(&output.rows(), &twice);
}

#[test]
fn fresh_sets_the_old_checkpoint_aside_intact() {
    let topic = Topic::new(1);
    let events = events(200, 50);
    topic.send(&events);
    let job = Job::by_event_time(&topic).totals(4, 2).console_sink();
    job.until_end();
    let old_journal = OutputFolder(job.checkpoint().join("journal")).contents();

    let run = job.run(&["--drain", "--fresh"]).expect_exit(0);
    assert_same_rows(&run.rows(), &reference::totals(&events, 4, 2));

    let set_aside: Vec<_> = fs::read_dir(job.checkpoint())
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| {
            entry
                .file_name()
                .to_string_lossy()
                .starts_with("set-aside-")
        })
        .collect();
    assert_eq!(set_aside.len(), 1);
    let kept = OutputFolder(set_aside[0].path()).contents();
    assert!(kept.values().eq(old_journal.values()));
}

#[test]
fn reset_empties_one_stream_and_leaves_the_others() {
    let topic = Topic::new(1);
    let events = events(400, 50);
    let job = Job::by_event_time(&topic)
        .totals(6, 2)
        .console_sink()
        .with(
            "streams.kept",
            json!({"sql": TOTALS_SQL, "window": "6s", "slide": "2s"}),
        )
        .file_sink()
        .with("sinks.archive.from", "kept");
    topic.send(&events[..200]);
    job.until_end();
    topic.send(&events[200..]);

    let run = job.run(&["--drain", "--reset", "results"]).expect_exit(0);
    assert_same_rows(&run.rows(), &reference::totals(&events[200..], 6, 2));
    assert_same_rows(&job.archive().rows(), &reference::totals(&events, 6, 2));
}

#[test]
fn resetting_an_unknown_name_is_a_usage_error() {
    let job = Job::over_file(&[]).totals(4, 2).console_sink();
    job.run(&["--reset", "resluts"])
        .expect_exit(2)
        .assert_logged(&["resluts"]);
}

#[test]
fn runs_within_one_batch_of_arrival_time_add_to_that_batch() {
    let topic = Topic::new(1);
    // So long that it does not end during the test.
    let job = Job::by_arrival_time(&topic)
        .with("batch_interval", "36500d")
        .query("SELECT count(*) AS n FROM events")
        .console_sink();
    for _ in 0..3 {
        topic.send(&events(1, 0));
        assert_same_rows(&job.until_end().rows(), &[]);
    }
    assert_same_rows(&job.drain().rows(), &[json!({"n": 3})]);
}

#[test]
fn a_record_from_1970_does_not_have_running_totals_fire_for_every_slide_since() {
    let job = Job::over_file(&[Event::at(-START, "a"), Event::at(0, "a")])
        .query("SELECT count(*) AS n FROM events");
    let rows = job
        .with("streams.results.window", "unbounded")
        .console_sink()
        .drain()
        .rows();
    assert_eq!(
        (rows.len(), &rows[3600], &rows[3601]),
        (3602, &json!({"n": 1}), &json!({"n": 2}))
    );
}

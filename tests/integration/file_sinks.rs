//! Writing results to a folder.

use crate::harness::*;

/// Writes totals in two runs. Returns what the folder holds, and what it should.
fn write_in_two_runs(format: &str, extension: &str) -> (Vec<Value>, Vec<Value>) {
    let topic = Topic::new(1);
    let mut events = events(400, 50);
    events[7].item = "a \"quoted\", two-line\nitem, größer".into();
    let job = Job::by_event_time(&topic)
        .totals(4, 2)
        .file_sink()
        .with("sinks.archive.format", format);
    topic.send(&events[..200]);
    job.until_end();
    topic.send(&events[200..]);
    job.drain();

    for file in job.archive().finished() {
        let name = file.file_name().unwrap().to_str().unwrap();
        assert!(
            name.starts_with("archive-") && name.ends_with(extension),
            "{name}"
        );
    }
    assert!(job.archive().unfinished().is_empty());
    (job.archive().rows(), reference::totals(&events, 4, 2))
}

#[test]
fn json_lines_hold_every_row() {
    let (rows, expected) = write_in_two_runs("json", ".jsonl");
    assert_same_rows(&rows, &expected);
}

#[test]
fn csv_files_hold_every_row_under_a_header() {
    let (mut rows, expected) = write_in_two_runs("csv", ".csv");
    for row in &mut rows {
        for column in ["n", "total", "mean", "low", "high"] {
            row[column] = serde_json::from_str(text(row, column)).unwrap();
        }
    }
    assert_same_rows(&rows, &expected);
}

#[test]
fn parquet_files_hold_every_row_with_its_types() {
    let (rows, expected) = write_in_two_runs("parquet", ".parquet");
    assert_same_rows(&rows, &expected);
}

#[test]
fn files_roll_while_the_job_runs_and_never_change_afterwards() {
    for format in ["json", "parquet"] {
        let topic = Topic::new(1);
        let events = events(150, 10);
        let job = Job::by_arrival_time(&topic)
            .query(COPY_SQL)
            .file_sink()
            .with("sinks.archive.format", format)
            .with("sinks.archive.roll", "200ms");
        let mut process = job.start();
        for end in [50, 100, 150] {
            let earlier = job.archive().contents();
            topic.send(&events[end - 50..end]);
            // No further row comes to prompt the roll.
            process.wait_until("a roll", |_| job.archive().rows().len() >= end);
            let now = job.archive().contents();
            assert!(
                earlier
                    .iter()
                    .all(|(file, bytes)| now.get(file) == Some(bytes))
            );
        }
        process.stop();
        assert_same_rows(&job.archive().rows(), &reference::copies(&events));
    }
}

#[test]
fn an_unfinished_file_stays_out_of_view_until_a_clean_stop() {
    let topic = Topic::new(1);
    let events = events(100, 10);
    topic.send(&events);
    let job = Job::by_arrival_time(&topic)
        .query(COPY_SQL)
        .file_sink()
        .with("sinks.archive.roll", "1h");
    let mut process = job.start();
    topic.wait_until_consumed(&job, &mut process);
    process.wait_until("a dotted file", |_| !job.archive().unfinished().is_empty());
    assert!(job.archive().finished().is_empty());

    process.stop();
    assert!(job.archive().unfinished().is_empty());
    assert_same_rows(&job.archive().rows(), &reference::copies(&events));
}

#[test]
fn a_restart_loses_nothing_when_a_downstream_program_has_taken_the_files() {
    let topic = Topic::new(1);
    let events = events(400, 50);
    let job = Job::by_event_time(&topic).totals(4, 2).file_sink();
    topic.send(&events[..200]);
    job.until_end();
    let taken = job.archive().rows();
    for file in job.archive().finished() {
        std::fs::remove_file(file).unwrap();
    }
    topic.send(&events[200..]);
    job.drain();
    assert_same_rows(
        &[taken, job.archive().rows()].concat(),
        &reference::totals(&events, 4, 2),
    );
}

#[test]
fn a_folder_that_cannot_be_written_is_named_and_nothing_is_lost() {
    let events = events(200, 50);
    let job = Job::over_file(&events).totals(4, 2).file_sink();
    let obstacle = job.write("archive", "a file where the folder belongs");
    job.run(&[])
        .expect_exit(1)
        .assert_logged(&[obstacle.to_str().unwrap()]);

    std::fs::remove_file(obstacle).unwrap();
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::totals(&events, 4, 2));
}

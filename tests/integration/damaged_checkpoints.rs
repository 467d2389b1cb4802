//! Checkpoints that are damaged, deleted or out of date. Nothing starts afresh silently.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use crate::harness::*;

const DAMAGES: [fn(&mut Vec<u8>); 3] = [Vec::clear, cut_short, flip_a_bit];

fn cut_short(bytes: &mut Vec<u8>) {
    bytes.truncate(bytes.len() / 2);
}

#[expect(clippy::ptr_arg, reason = "it has the type of the other damages")]
fn flip_a_bit(bytes: &mut Vec<u8>) {
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
}

fn damage_file(path: &Path, damage: fn(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    damage(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Also leaves what an interrupted write would. Returns the entry's file name.
fn damage_newest_entry(job: &Job, damage: fn(&mut Vec<u8>)) -> String {
    let is_entry = |file: &&std::path::PathBuf| file.extension().is_some_and(|end| end == "entry");
    let files = job.journal_files();
    let newest = files.iter().rfind(is_entry).unwrap();
    damage_file(newest, damage);
    let sequence: u64 = newest
        .file_stem()
        .unwrap()
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    fs::write(
        newest.with_file_name(format!("{:020}.entry#1", sequence + 1)),
        "half",
    )
    .unwrap();
    newest.file_name().unwrap().to_str().unwrap().to_owned()
}

#[test]
fn a_damaged_newest_entry_is_set_aside_when_no_sink_holds_its_output() {
    for damage in DAMAGES {
        let topic = Topic::new(1);
        let events = events(400, 50);
        let job = Job::by_event_time(&topic).totals(6, 2).console_sink();
        topic.send(&events[..200]);
        let before = job.until_end().rows();
        let entry = damage_newest_entry(&job, damage);
        topic.send(&events[200..]);

        let run = job.drain();
        run.assert_logged(&[&entry]);
        // A console may show a row twice, but never a wrong one.
        let distinct: HashSet<_> = before.into_iter().chain(run.rows()).collect();
        assert_same_rows(&Vec::from_iter(distinct), &reference::totals(&events, 6, 2));
    }
}

#[test]
fn a_damaged_newest_entry_never_repeats_what_a_sink_holds() {
    for damage in DAMAGES {
        let topic = Topic::new(1);
        let events = events(400, 50);
        let job = Job::by_event_time(&topic).totals(6, 2).file_sink();
        topic.send(&events[..200]);
        job.until_end();
        let before = job.archive().rows();
        let entry = damage_newest_entry(&job, damage);
        topic.send(&events[200..]);

        // Whether the newest entry has output depends on where the steps were cut.
        let run = job.run(&["--drain"]);
        run.assert_logged(&[&entry]);
        if run.status.success() {
            assert_same_rows(&job.archive().rows(), &reference::totals(&events, 6, 2));
        } else {
            run.expect_exit(1);
            job.run(&["--drain"]).expect_exit(1);
            assert_same_rows(&job.archive().rows(), &before);
        }
    }
}

#[test]
fn a_wholly_damaged_journal_stops_the_job_until_it_is_told_to_start_afresh() {
    let topic = Topic::new(1);
    let events = events(200, 50);
    topic.send(&events);
    let job = Job::by_event_time(&topic).totals(6, 2).console_sink();
    job.until_end();
    for file in job.journal_files() {
        damage_file(&file, flip_a_bit);
    }

    for _ in 0..2 {
        let run = job.run(&["--drain"]).expect_exit(1);
        run.assert_logged(&["journal", "--fresh"]);
        assert_same_rows(&run.rows(), &[]);
    }
    let run = job.run(&["--drain", "--fresh"]).expect_exit(0);
    assert_same_rows(&run.rows(), &reference::totals(&events, 6, 2));
}

#[test]
fn without_its_checkpoint_a_job_adds_to_its_sinks_or_stops() {
    let (input, output) = (Topic::new(1), Topic::new(1));
    let events = events(200, 10);
    let job = Job::by_arrival_time(&input)
        .query(COPY_SQL)
        .file_sink()
        .kafka_sink(&output);
    input.send(&events[..100]);
    job.until_end();
    let (old_rows, old_files) = (job.archive().rows(), job.archive().contents());
    assert!(!old_rows.is_empty());
    fs::remove_dir_all(job.checkpoint()).unwrap();
    input.send(&events[100..]);

    let run = job.run(&["--drain"]);
    let added = if run.status.success() {
        reference::copies(&events)
    } else {
        run.expect_exit(1).assert_logged(&["--reset"]);
        Vec::new()
    };
    let expected = [old_rows, added].concat();
    assert_same_rows(&job.archive().rows(), &expected);
    assert_same_rows(&output.rows(), &expected);
    let files = job.archive().contents();
    assert!(
        old_files
            .iter()
            .all(|(file, bytes)| files.get(file) == Some(bytes))
    );
}

/// Puts back an old copy of the journal, so that `sink` holds steps that the journal lacks.
fn check_sink_ahead_of_journal(
    job: &Job,
    input: &Topic,
    sink: &str,
    rows: impl Fn() -> Vec<Value>,
) {
    let events = events(400, 50);
    input.send(&events[..200]);
    job.until_end();
    let journal = job.checkpoint().join("journal");
    let backup = OutputFolder(journal.clone()).contents();
    input.send(&events[200..]);
    job.until_end();
    fs::remove_dir_all(&journal).unwrap();
    fs::create_dir(&journal).unwrap();
    for (file, bytes) in backup {
        fs::write(file, bytes).unwrap();
    }

    job.run(&["--drain"])
        .expect_exit(1)
        .assert_logged(&[&format!("--reset {sink}")]);
    let written = reference::closed_totals(&events, 6, 2);
    assert_same_rows(&rows(), &written);

    // Having accepted it, the user gets again whatever came after the backup.
    job.run(&["--drain", "--reset", sink]).expect_exit(0);
    let in_backup = reference::closed_totals(&events[..200], 6, 2).len();
    assert_same_rows(
        &rows(),
        &[&written, &reference::totals(&events, 6, 2)[in_backup..]].concat(),
    );
}

#[test]
fn a_folder_that_is_ahead_of_the_journal_stops_the_job() {
    let input = Topic::new(1);
    let job = Job::by_event_time(&input).totals(6, 2).file_sink();
    check_sink_ahead_of_journal(&job, &input, "archive", || job.archive().rows());
}

#[test]
fn a_topic_that_is_ahead_of_the_journal_stops_the_job() {
    let (input, output) = (Topic::new(1), Topic::new(1));
    let job = Job::by_event_time(&input).totals(6, 2).kafka_sink(&output);
    check_sink_ahead_of_journal(&job, &input, "publish", || output.rows());
}

#[test]
fn damaged_output_that_waits_for_a_sink_stops_the_job_until_the_sink_is_reset() {
    let topic = Topic::new(1);
    let job = Job::by_arrival_time(&topic)
        .query(COPY_SQL)
        .file_sink()
        .with("sinks.archive.roll", "1h");
    let mut process = job.start();
    topic.send(&[Event::at(0, "waiting")]);
    process.wait_until("a dotted file", |_| !job.archive().unfinished().is_empty());
    let files_with_the_row = job.journal_files();
    topic.send(&[Event::at(1, "later")]);
    topic.wait_until_consumed(&job, &mut process);
    process.kill();
    for file in files_with_the_row {
        damage_file(&file, |bytes| {
            let row = br#"{"id":0,"item":"waiting"}"#;
            if let Some(start) = bytes.windows(row.len()).position(|bytes| bytes == row) {
                bytes[start] ^= 1;
            }
        });
    }

    let run = job.run(&["--until-end"]).expect_exit(1);
    run.assert_logged(&["is damaged", "--reset archive"]);
    assert_same_rows(&job.archive().rows(), &[]);
    job.run(&["--drain", "--reset", "archive"]).expect_exit(0);
}

//! A write that fails stops the job, and a restart with space gives the same output.

use crate::harness::*;

const LIMIT_KIBIBYTES: u32 = 64;

#[test]
fn while_writing_the_checkpoint() {
    let topic = Topic::new(1);
    let mut events = events(400, 50);
    // One key that no file under the limit can hold, however the state is divided.
    events[200].item = random_letters(300_000);
    topic.send(&events);
    let job = Job::by_event_time(&topic).totals(6, 2).file_sink();

    let run = job
        .spawn_with_file_size_limit(LIMIT_KIBIBYTES, &["--until-end"])
        .finish();
    run.expect_exit(1)
        .assert_logged(&["journal/", "File too large"]);
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::totals(&events, 6, 2));
}

/// Sends one event a step, so that journal entries stay small while an output file grows, until the
/// job stops. Then restarts it, and checks the rows. Returns how many steps there were.
fn fill_up(
    job: &Job,
    topic: &Topic,
    folder: &str,
    item_bytes: usize,
    bad_bytes: Option<usize>,
) -> usize {
    let mut process = job.spawn_with_file_size_limit(LIMIT_KIBIBYTES, &[]);
    let mut events = Vec::new();
    loop {
        assert!(events.len() < 200, "the job never noticed the failed write");
        let event = Event::at(events.len() as i64, &random_letters(item_bytes));
        let bad_record = bad_bytes.map(|bytes| Record::new(random_letters(bytes)));
        topic.send_records(bad_record.into_iter().chain([Record::of(&event)]));
        events.push(event);
        if !process.runs_until("the next row", |output| output.stdout.len() >= events.len()) {
            break;
        }
    }
    process
        .finish()
        .expect_exit(1)
        .assert_logged(&[folder, "File too large"]);
    // Reading the folders checks that no partial file is in view.
    assert!(job.archive().rows().len() <= events.len() && job.dead_letters().len() < events.len());

    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::copies(&events));
    events.len()
}

fn copy_job(topic: &Topic) -> Job {
    Job::by_arrival_time(topic)
        .query(COPY_SQL)
        .console_sink()
        .file_sink()
        .with("sinks.archive.roll", "1h")
}

#[test]
fn while_writing_an_output_file() {
    let topic = Topic::new(1);
    let job = copy_job(&topic);
    fill_up(&job, &topic, "archive/", 10_000, None);
    job.assert_no_dead_letters();
}

#[test]
fn while_writing_dead_letters() {
    let topic = Topic::new(1);
    let job = copy_job(&topic);
    let steps = fill_up(&job, &topic, "dead-letters/", 10, Some(10_000));
    let positions: Vec<_> = job
        .dead_letters()
        .iter()
        .map(|letter| letter["position"].clone())
        .collect();
    let expected: Vec<_> = (0..steps)
        .map(|step| json!(format!("{}/0@{}", topic.name, 2 * step)))
        .collect();
    assert_same_rows(&positions, &expected);
}

//! Dead letters are output like any other: written once, and never dropped.

use crate::harness::*;

fn records_of(letters: &[Value]) -> Vec<Value> {
    letters
        .iter()
        .map(|letter| letter["record"].clone())
        .collect()
}

#[test]
fn dead_letters_may_go_to_a_topic() {
    let (input, rejects) = (Topic::new(1), Topic::new(1));
    let job = Job::by_arrival_time(&input)
        .query(COPY_SQL)
        .console_sink()
        .with("dead_letters", rejects.sink_keys());
    input.send_records([Record::new("first")]);
    job.until_end();
    input.send_records([Record::new("second")]);
    job.drain();

    let letters = rejects.rows();
    assert_eq!(records_of(&letters), ["first", "second"]);
    assert_eq!(letters[1]["source"], "events");
    assert_eq!(letters[1]["position"], format!("{}/0@1", input.name));
    assert_ne!(text(&letters[1], "reason"), "");
    job.assert_no_dead_letters();
}

#[test]
fn at_the_size_limit_the_job_stops_and_with_a_higher_one_loses_nothing() {
    let topic = Topic::new(1);
    let events = events(60, 10);
    let bad: Vec<_> = events.iter().map(|_| random_letters(1000)).collect();
    let send = |range: std::ops::Range<usize>| {
        topic.send_records(
            range.flat_map(|n| [Record::new(bad[n].clone()), Record::of(&events[n])]),
        );
    };
    let job = Job::by_arrival_time(&topic)
        .query(COPY_SQL)
        .file_sink()
        .with("dead_letters.max_size", "50KiB");
    // Each half fits. The limit is for the folder, so the two together do not.
    send(0..30);
    job.until_end();
    send(30..60);
    job.run(&["--until-end"])
        .expect_exit(1)
        .assert_logged(&["max_size"]);

    let job = job.with("dead_letters.max_size", "1MiB");
    job.drain();
    assert_same_rows(&job.archive().rows(), &reference::copies(&events));
    let expected: Vec<_> = bad.into_iter().map(Value::from).collect();
    assert_same_rows(&records_of(&job.dead_letters()), &expected);
}

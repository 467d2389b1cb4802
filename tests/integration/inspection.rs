//! `panewise inspect` and `panewise dead-letters`.

use crate::harness::*;

fn ask(job: &Job, verb: &str, arguments: &[&str]) -> Finished {
    Process::spawn(&mut job.command(verb, arguments)).finish()
}

fn words(run: &Finished) -> Vec<String> {
    let squeeze = |line: &String| line.split_whitespace().collect::<Vec<_>>().join(" ");
    run.stdout.iter().map(squeeze).collect()
}

fn records(job: &Job, arguments: &[&str]) -> Vec<u8> {
    let output = job
        .command("dead-letters", arguments)
        .arg("--records")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

#[test]
fn inspect_shows_offsets_watermarks_and_state_and_changes_nothing() {
    let topic = Topic::new(2);
    let job = Job::by_event_time(&topic).totals(60, 1).file_sink();
    ask(&job, "inspect", &[])
        .expect_exit(1)
        .assert_logged(&["no checkpoint"]);
    assert!(!job.checkpoint().exists());

    topic.send_to(0, &[Event::at(1000, "a"), Event::at(9000, "b")]);
    topic.send_to(1, &[Event::at(5000, "a")]);
    // No partition may turn idle, which would move the watermark.
    let job = job.with("sources.events.event_time.idle", "1h");
    job.until_end();
    let files = (job.journal_files(), job.journal_bytes());
    let overview = ask(&job, "inspect", &["--json"])
        .expect_exit(0)
        .rows()
        .remove(0);
    let partition = |number, offset, millis| json!({"name": format!("{}/{number}", topic.name), "offset": offset, "watermark": timestamp(START + millis)});
    let partitions = [partition(0, 2, 7000), partition(1, 1, 3000)];
    assert_eq!(
        overview["sources"],
        json!([{"name": "events", "watermark": timestamp(START + 3000), "partitions": partitions}])
    );
    assert_eq!(
        overview["streams"][0]["closed_until"],
        timestamp(START + 3000)
    );
    assert!(integer(&overview["streams"][0], "state_bytes") > 0);
    assert_eq!(overview["sinks"][0]["unconfirmed_steps"], 0);

    let line = format!(
        "events {} {}/0 2 {}",
        timestamp(START + 3000),
        topic.name,
        timestamp(START + 7000)
    );
    assert!(words(&ask(&job, "inspect", &[]).expect_exit(0)).contains(&line));
    assert_eq!((job.journal_files(), job.journal_bytes()), files);
}

#[test]
fn inspect_works_while_the_job_runs() {
    let topic = Topic::new(1);
    let job = Job::by_arrival_time(&topic).totals(60, 1).console_sink();
    let mut process = job.start();
    topic.send(&events(5, 10));
    process.wait_until("the offset in the checkpoint", |_| {
        let overview = ask(&job, "inspect", &["--json"])
            .expect_exit(0)
            .rows()
            .remove(0);
        overview["sources"][0]["partitions"][0]["offset"] == 5
    });
    process.stop();
}

#[test]
fn dead_letters_are_summed_up_and_their_records_come_back_byte_for_byte() {
    let bad: [&[u8]; 4] = [
        br#"{"id": "x", "ts": 1}"#,
        b" \xff\x00 ",
        br#"{"id":"y\"z"}"#,
        b"{\n\"id\": \"w\"}",
    ];
    for to_a_topic in [false, true] {
        let (topic, rejects) = (Topic::new(1), Topic::new(1));
        let mut job = Job::by_event_time(&topic).query(COPY_SQL).console_sink();
        if to_a_topic {
            job.set("dead_letters", rejects.sink_keys());
        }
        assert_eq!(
            ask(&job, "dead-letters", &[]).expect_exit(0).stdout,
            ["dead letters: 0"]
        );
        topic.send_records(bad.map(Record::new));
        job.drain();
        rejects.wait_for_transactions_to_end();

        assert_eq!(
            words(&ask(&job, "dead-letters", &[]).expect_exit(0)),
            [
                "dead letters: 4",
                "",
                "count source stream first at reason",
                &format!(
                    "3 events all {}/0@0 field `id`: … is not a number",
                    topic.name
                ),
                &format!("1 events all {}/0@1 invalid UTF-8 at byte …", topic.name),
            ]
        );
        assert_eq!(
            records(&job, &["--reason", "UTF-8"]),
            [bad[1], b"\n"].concat()
        );
        assert_eq!(
            records(&job, &["--delimiter", "|"]),
            [&bad.join(&b'|')[..], b"|"].concat()
        );
        let cut = ask(&job, "dead-letters", &["--records"]).expect_exit(2);
        cut.assert_logged(&["0@3", "--delimiter"]);
        assert_eq!(cut.stdout, [""; 0]);
    }
}

#[test]
fn a_record_is_written_once_and_not_if_a_stream_used_it() {
    let topic = Topic::new(1);
    let slow = json!({"window": "60s", "slide": "60s", "sql": TOTALS_SQL});
    let job = Job::by_event_time(&topic)
        .totals(1, 1)
        .console_sink()
        .with("streams.slow", slow);
    let (late_for_one, late_for_both) = (Event::at(70_000, "a"), Event::at(0, "a"));
    topic.send(&[
        Event::at(100_000, "a"),
        late_for_one.clone(),
        late_for_both.clone(),
    ]);
    job.drain();
    assert_eq!(job.dead_letters().len(), 3);

    assert_eq!(
        records(&job, &[]),
        json_lines(std::slice::from_ref(&late_for_both)).as_bytes()
    );
    ask(&job, "dead-letters", &["--records"])
        .assert_logged(&["left out 1 that other streams used"]);
    let lost = String::from_utf8(records(&job, &["--stream", "results"])).unwrap();
    let lost: Vec<Value> = lost
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_same_rows(&lost, &[late_for_one.to_json(), late_for_both.to_json()]);
}

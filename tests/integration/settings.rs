//! Where a job's keys come from: the file, then the environment, then `--set`.

use crate::harness::*;

#[test]
fn the_environment_overrides_the_file_and_set_overrides_both() {
    let job = Job::over_file(&events(10, 100))
        .with("parallelism", 3)
        .totals(2, 1)
        .console_sink();
    let parallelism = |environment: &[(&str, &str)], arguments: &[&str]| {
        let mut command = job.command("run", arguments);
        command
            .args(["--log-format", "json"])
            .envs(environment.iter().copied());
        let run = Process::spawn(&mut command).finish().expect_exit(0);
        integer(&run.log_entries("job started")[0], "parallelism")
    };
    let environment = [("PANEWISE_PARALLELISM", "4")];
    assert_eq!(parallelism(&[], &[]), 3);
    assert_eq!(parallelism(&environment, &[]), 4);
    assert_eq!(parallelism(&environment, &["--set", "parallelism=5"]), 5);
}

#[test]
fn set_reaches_keys_inside_tables() {
    let events = events(200, 100);
    let job = Job::over_file(&events).totals(2, 1).console_sink();
    let run = job.run(&[
        "--set",
        "streams.results.window=6s",
        "--set",
        "streams.results.slide=3s",
    ]);
    assert_same_rows(
        &run.expect_exit(0).rows(),
        &reference::totals(&events, 6, 3),
    );
}

#[test]
fn a_bad_override_is_a_usage_error() {
    let job = Job::over_file(&[]).totals(2, 1).console_sink();
    for (setting, key) in [
        ("paralelism=2", "paralelism"),
        ("parallelism=1.9", "parallelism"),
        ("parallelism", "parallelism"),
    ] {
        job.run(&["--set", setting])
            .expect_exit(2)
            .assert_logged(&[key]);
    }
}

#[test]
fn variables_expand_in_values_but_not_in_sql() {
    let job = Job::over_file(&[Event::at(0, "a")])
        .with(
            "sources.events.path",
            "${INPUT_STEM}.${INPUT_EXTENSION:-jsonl}",
        )
        .query("SELECT item, '${INPUT_STEM}' AS literal FROM events")
        .console_sink();
    let mut command = job.command("run", &[]);
    let run = Process::spawn(command.env("INPUT_STEM", "events"))
        .finish()
        .expect_exit(0);
    assert_eq!(
        run.rows(),
        [json!({"item": "a", "literal": "${INPUT_STEM}"})]
    );
}

#[test]
fn the_name_defaults_to_the_stem_of_the_file() {
    let job = Job::over_file(&events(10, 100))
        .with("name", Value::Null)
        .totals(2, 1)
        .console_sink();
    job.drain();
    assert!(job.path(".panewise/job/journal").is_dir());
}

#[test]
fn without_a_checkpoint_every_run_starts_over() {
    let topic = Topic::new(1);
    let events = events(200, 100);
    topic.send(&events);
    let job = Job::by_event_time(&topic)
        .with("checkpoint", false)
        .totals(4, 2)
        .console_sink();
    for _ in 0..2 {
        assert_same_rows(
            &job.until_end().rows(),
            &reference::closed_totals(&events, 4, 2),
        );
    }
    assert!(!job.checkpoint().join("journal").exists());
}

#[test]
fn a_password_in_the_wrong_place_is_not_repeated() {
    let job = Job::by_arrival_time(&Topic::new(1))
        .totals(2, 1)
        .console_sink();
    for setting in [
        "sources.events.properties.sasl.password:hunter2",
        "sources.events.brokers=me:hunter2@127.0.0.1:1",
    ] {
        assert!(
            !job.run(&["--set", setting])
                .expect_exit(2)
                .logged("hunter2")
        );
    }
}

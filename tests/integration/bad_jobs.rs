//! A bad job exits 2 with line and cause, before any input is read.

use std::io::ErrorKind;
use std::net::TcpListener;

use crate::harness::*;

fn good_job() -> Job {
    Job::over_file(&events(10, 100)).totals(4, 2).console_sink()
}

/// Each fault is the start of the line to blame, and text that its cause must hold, in any case.
#[track_caller]
fn assert_refused(job: &Job, faults: &[(&str, &str)]) {
    let file = job.text();
    for verb in ["validate", "run"] {
        let run = Process::spawn(&mut job.command(verb, &[]))
            .finish()
            .expect_exit(2);
        for (line_start, cause) in faults {
            let line = 1 + file
                .lines()
                .position(|line| line.starts_with(line_start))
                .unwrap();
            let place = format!("job.toml:{line}: ");
            let mut causes = run
                .stderr
                .iter()
                .filter_map(|line| Some(line.split_once(&place)?.1));
            assert!(
                causes.any(|found| found.to_lowercase().contains(&cause.to_lowercase())),
                "{verb} says nothing of {cause:?} at {place}\n{file}",
            );
        }
        assert!(run.count_logged("hint:") >= faults.len());
        assert_eq!(run.stdout, [""; 0]);
    }
    assert!(!job.checkpoint().exists());
}

#[test]
fn an_unknown_key_is_refused_at_any_depth() {
    assert_refused(
        &good_job().with("paralelism", 2),
        &[("paralelism", "paralelism")],
    );
    assert_refused(
        &good_job().with("sources.events.event_time.dely", "1s"),
        &[("dely", "dely")],
    );
}

#[test]
fn a_window_or_slide_must_be_a_multiple_of_the_batch() {
    assert_refused(
        &good_job().with("streams.results.window", "4500ms"),
        &[("window", "multiple")],
    );
    assert_refused(
        &good_job().with("streams.results.slide", "1500ms"),
        &[("slide", "multiple")],
    );
}

#[test]
fn values_out_of_range_are_refused() {
    assert_refused(
        &good_job().with("parallelism", 0),
        &[("parallelism", "parallelism")],
    );
    assert_refused(
        &good_job().with("batch_interval", "0s"),
        &[("batch_interval", "batch_interval")],
    );
    assert_refused(
        &good_job().with("streams.results.window", "soon"),
        &[("window", "soon")],
    );
}

#[test]
fn an_unset_variable_is_named() {
    let job = good_job().with("sources.events.path", "${NO_SUCH_VARIABLE}");
    assert_refused(&job, &[("path", "NO_SUCH_VARIABLE")]);
}

#[test]
fn independent_mistakes_are_reported_together() {
    let job = good_job()
        .with("paralelism", 2)
        .with("streams.results.slide", "1500ms")
        .with("streams.other.sql", "SELECT colour FROM events")
        .with("sinks.screen.from", "resluts");
    let faults = [
        ("paralelism", "paralelism"),
        ("slide", "multiple"),
        ("sql = \"SELECT colour", "colour"),
        ("from", "resluts"),
    ];
    assert_refused(&job, &faults);
}

#[test]
fn sql_that_names_something_unknown_is_refused() {
    assert_refused(
        &good_job().query("SELECT id FROM evnets"),
        &[("sql", "evnets")],
    );
    assert_refused(
        &good_job().query("SELECT frobnicate(id) FROM events"),
        &[("sql", "frobnicate")],
    );
    assert_refused(
        &good_job().query("SELEKT id FROM events"),
        &[("sql", "SELEKT")],
    );
}

#[test]
fn sql_cannot_write_files() {
    let job = good_job();
    let target = job.path("copy.csv");
    let job = job.query(&format!("COPY events TO '{}'", target.display()));
    job.run(&[]).expect_exit(2).assert_logged(&["job.toml:"]);
    assert!(!target.exists());
}

#[test]
fn broken_toml_is_refused_at_its_line() {
    let job = good_job();
    let file = job.write("broken.toml", "name = \"broken\"\n\nbatch_interval = 1s\n");
    let run = Process::spawn(panewise().arg("run").arg(file)).finish();
    run.expect_exit(2).assert_logged(&["broken.toml:3: "]);
}

#[test]
fn a_missing_job_file_and_contrary_flags_are_usage_errors() {
    let job = good_job();
    let run = Process::spawn(panewise().arg("run").arg(job.path("absent.toml"))).finish();
    run.expect_exit(2).assert_logged(&["absent.toml"]);
    job.run(&["--until-end", "--drain"])
        .expect_exit(2)
        .assert_logged(&["--drain"]);
}

#[test]
fn neither_validate_nor_a_refused_run_connects() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let source = json!({
        "type": "kafka", "brokers": listener.local_addr().unwrap().to_string(), "topics": ["events"],
        "format": "json", "columns": Event::COLUMNS,
    });
    // Under arrival time, `start` has no default.
    let job = Job::reading(source).totals(4, 2).console_sink();
    assert_refused(&job, &[("[sources.events]", "start")]);

    let job = job.with("sources.events.start", "latest");
    Process::spawn(&mut job.command("validate", &[]))
        .finish()
        .expect_exit(0);
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn each_misspelt_name_in_a_query_is_pointed_at_on_its_own_line() {
    let job = good_job().query("SELECT 'é', itme, cuont(*)\nFROM evnts\nGROUP BY itme");
    let line = 1 + job
        .text()
        .lines()
        .position(|line| line.starts_with("SELECT"))
        .unwrap();
    let run = Process::spawn(&mut job.command("validate", &[]))
        .finish()
        .expect_exit(2);
    let report = run.stderr.join("\n").to_lowercase();
    for (line, sql, mark, right) in [
        (
            line,
            "select 'é', itme, cuont(*)",
            "            ^^^^",
            "`item`",
        ),
        (
            line,
            "select 'é', itme, cuont(*)",
            "                  ^^^^^",
            "`count`",
        ),
        (line + 1, "from evnts", "     ^^^^^", "`events`"),
    ] {
        let expected = format!("{line} | {sql}\n       | {mark}\n  hint: did you mean {right}?");
        assert!(report.contains(&expected), "no {expected}");
    }
}

#[test]
fn other_mistakes_in_sql_are_pointed_at() {
    for (key, sql, mark) in [
        (
            "streams.results.sql",
            "SELECT id, amount FROM events GROUP BY id",
            "           ^^^^^^",
        ),
        (
            "streams.results.sql",
            "SELECT sum(item) FROM events",
            "       ^^^",
        ),
        (
            "streams.results.sql",
            "SELECT colour, weight FROM events",
            "               ^^^^^^",
        ),
        ("streams.results.sql", "SELECT id FROM", "              ^"),
        (
            "streams.results.sql",
            "SELECT id FROM events ORDER id",
            "                      ^^^^^",
        ),
        (
            "sources.events.columns",
            "id BIGINT item TEXT",
            "          ^^^^",
        ),
    ] {
        let run = Process::spawn(&mut good_job().with(key, sql).command("validate", &[])).finish();
        assert!(run.stderr.contains(&format!("       | {mark}")));
    }
}

#[test]
fn one_mistake_in_a_source_or_a_table_hides_no_unknown_key() {
    let job = good_job()
        .with("sources.events.columns", "id BIGNT")
        .with("sources.events.folow", true)
        .with("sources.events.event_time.dely", "1s")
        .with(
            "tables.pages",
            json!({"type": "file", "path": "absent.csv", "refersh": "1m"}),
        );
    let faults = [
        ("columns", "BIGNT"),
        ("folow", "folow"),
        ("dely", "dely"),
        ("refersh", "refersh"),
    ];
    assert_refused(&job, &faults);
}

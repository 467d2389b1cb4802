//! `panewise explain`.

use crate::harness::*;
use crate::many_streams::*;

const INCREMENTAL: [&str; 12] = [
    "SELECT item, sum(amount) AS n FROM events WHERE amount > 3 GROUP BY item",
    "SELECT item, count(DISTINCT id) AS n FROM events GROUP BY item",
    "SELECT item, count(*) FILTER (WHERE amount > 3) AS n FROM events GROUP BY item",
    "SELECT item, median(amount) AS n FROM events GROUP BY item",
    "SELECT item, count(*) AS n FROM events GROUP BY item ORDER BY n DESC LIMIT 3",
    "SELECT * FROM (SELECT item, amount, row_number() OVER (PARTITION BY item ORDER BY count(*) DESC) \
     AS place FROM events GROUP BY item, amount) WHERE place <= 3",
    "SELECT max(n) AS most FROM (SELECT item, count(*) AS n FROM events GROUP BY item)",
    "SELECT DISTINCT item FROM events",
    "SELECT item, count(*) AS n FROM events GROUP BY item ORDER BY n",
    "SELECT item, max_by(id, ts) AS latest FROM events GROUP BY item",
    "SELECT DISTINCT ON (item) item, id FROM events ORDER BY item, ts",
    "SELECT * FROM events QUALIFY row_number() OVER (PARTITION BY item ORDER BY ts) = 1",
];

const EQUI_JOIN: &str = "SELECT a.id, b.item FROM events a JOIN events b ON a.id = b.amount";
const RECOMPUTED: &str = "SELECT id, lag(amount) OVER (ORDER BY id) AS previous FROM events";

fn explain(job: &Job) -> Vec<String> {
    let run = Process::spawn(&mut job.command("explain", &[])).finish();
    let lines = &run.expect_exit(0).stdout;
    lines.iter().map(|line| line.trim().to_owned()).collect()
}

/// What follows `label` in the block of `stream`.
#[track_caller]
fn entry<'a>(lines: &'a [String], stream: &str, label: &str) -> &'a str {
    let is_heading = |line: &&String| line.starts_with("stream ");
    let names_stream = |line: &&String| line.split([' ', ':']).nth(1) == Some(stream);
    let block = lines
        .iter()
        .skip_while(|line| !(is_heading(line) && names_stream(line)));
    let mut block = block.skip(1).take_while(|line| !is_heading(line));
    let found = block.find_map(|line| line.strip_prefix(label));
    found
        .unwrap_or_else(|| panic!("{stream} has no {label} in {lines:#?}"))
        .trim()
}

#[test]
fn each_stream_says_what_runs_when_and_whether_a_slide_is_incremental() {
    let mut job = Job::over_file(&[]);
    let common = INCREMENTAL.into_iter().chain([EQUI_JOIN]).enumerate();
    let common: Vec<_> = common
        .map(|(at, sql)| (format!("common_{at}"), sql))
        .collect();
    for (name, sql) in common.iter().chain(&[("rare".to_owned(), RECOMPUTED)]) {
        add_stream(
            &mut job,
            name,
            json!({"window": "1m", "emit": "changes", "sql": sql}),
        );
    }
    let lines = explain(&job);
    for (name, sql) in &common {
        for label in ["on arrival:", "ring:", "each slide:"] {
            assert_ne!(entry(&lines, name, label), "", "{sql}");
        }
        assert!(
            entry(&lines, name, "incremental:").starts_with("yes"),
            "{sql}"
        );
    }
    assert!(entry(&lines, "common_0", "on arrival:").contains("amount >"));
    assert!(entry(&lines, "common_0", "ring:").contains("sum"));
    assert!(entry(&lines, "rare", "ring:").contains("rows"));
    assert!(entry(&lines, "rare", "incremental:").starts_with("no, because "));
    assert!(!job.checkpoint().exists());
}

#[test]
fn having_tests_only_the_groups_that_changed_unless_it_reads_the_window() {
    let mut job = Job::over_file(&[]);
    let cases = [
        ("steady", "count(*) > 3", true),
        ("timed", "max(ts) > window_start()", false),
    ];
    for (name, having, _) in cases {
        let sql = format!("SELECT item FROM events GROUP BY item HAVING {having}");
        add_stream(&mut job, name, json!({"window": "1m", "sql": sql}));
    }
    let lines = explain(&job);
    for (name, _, follows_changes) in cases {
        let work = entry(&lines, name, "each slide:");
        assert_eq!(
            work.contains("groups that changed"),
            follows_changes,
            "{lines:#?}"
        );
    }
}

#[test]
fn each_sink_states_its_guarantee() {
    let job = Job::over_file(&[]).totals(4, 2).console_sink().file_sink();
    let lines = explain(&job);
    for (sink, guarantee) in [("screen", "at least once"), ("archive", "exactly once")] {
        let from_sink = lines.iter().skip_while(|line| !line.contains(sink));
        let stated = from_sink.into_iter().find(|line| line.contains(" once"));
        assert!(
            stated.is_some_and(|line| line.contains(guarantee)),
            "{lines:#?}"
        );
    }
}

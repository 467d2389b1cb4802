//! `panewise test`.

use crate::harness::*;

/// Nothing that it names exists: no variable, no file.
const VIEWS: &str = r#"
[sources.views]
type = "kafka"
properties = { "security.protocol" = "sasl_ssl", "sasl.password" = "${NO_SUCH_SECRET}" }
brokers = "${NO_SUCH_BROKERS}"
topics = ["page-views"]
format = "json"
columns = "page TEXT, price DECIMAL(30, 2), ts TIMESTAMP"
event_time = { column = "ts", delay = "1s" }

[streams.counts]
window = "4s"
slide = "2s"
sql = "SELECT window_end() AS until, page, count(*) AS n FROM views GROUP BY page"

[sinks.out]
type = "postgres"
from = "counts"
url = "${NO_SUCH_DATABASE}"
table = "counts"
"#;

fn run(verb: &str, text: &str, files: &[(&str, &str)]) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files.iter().chain(&[("job.toml", text)]) {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    let mut command = panewise();
    let run = Process::spawn(command.args([verb, "job.toml"]).current_dir(&folder)).finish();
    assert!(!folder.path().join(".panewise").exists());
    run.stdout.iter().for_each(|line| eprintln!("{line}"));
    run
}

#[track_caller]
fn assert_passes(text: &str, files: &[(&str, &str)]) {
    let run = run("test", text, files).expect_exit(0);
    let tests = text.matches("[[tests]]").count();
    assert_eq!(
        run.stdout.last().unwrap(),
        &format!("{tests} passed, 0 failed")
    );
    assert_eq!(run.stdout.len(), tests + 2, "there are dead letters");
}

#[test]
fn a_difference_is_shown_row_by_row_and_fails_only_its_test() {
    let tests = r#"
[[tests]]
name = "wrong"
input.views = [
  { page = "a", ts = 2027-01-02T08:00:00Z },
  { page = "a", ts = "2027-01-02 08:00:01" },
  { ts = 1798876801000 },
  'not JSON',
]
expect.counts = [{ page = "a", n = 2 }, { page = "a", n = 3 }]

[[tests]]
name = "right"
input.views = [{ page = "a", ts = 2999-01-02T08:00:00Z }]
expect.counts = [
  { until = "2999-01-02 08:00:04", PAGE = "a", n = 1.0 },
  { until = 2999-01-02T09:00:02+01:00, page = "a", n = 1 },
]
"#;
    let run = run("test", &format!("{tests}{VIEWS}"), &[]).expect_exit(1);
    let mut lines: Vec<_> = run.stdout.iter().map(|line| line.trim()).collect();
    let letter = lines.remove(5);
    assert!(letter.starts_with("dead letter: ") && letter.contains("page-views/0@3"));
    assert_eq!(
        lines,
        [
            "FAILED  wrong (job.toml:2)",
            "counts: 1 as expected, 1 missing (-), 3 not expected (+)",
            "+ { n = 1 }  (2 times)",
            r#"+ { page = "a", n = 2 }"#,
            r#"- { page = "a", n = 3 }"#,
            "ok      right",
            "",
            "1 passed, 1 failed",
        ]
    );
}

#[test]
fn a_row_is_late_as_it_would_be_in_a_run() {
    let rows = r#"
[[tests]]
name = "late"
input.views = [{ page = "a", ts = 100 }, { page = "b", ts = 10, _partition = PARTITION }]
"#;
    let late = r#"expect.counts = [{ page = "a" }, { page = "a" }]
expect.dead_letters = [{ stream = "counts", reason = "late" }]"#;
    let counted = r#"expect.counts = [{ page = "a" }, { page = "a" }, { page = "b" }, { page = "b" }]
expect.dead_letters = []"#;
    let test = |partition, expected| rows.replace("PARTITION", partition) + expected;
    assert_passes(&(test("0", late) + &test("1", counted) + VIEWS), &[]);
    run("test", &(test("0", counted) + VIEWS), &[]).expect_exit(1);

    let from_a_file = VIEWS
        .replace("properties =", "#")
        .replace("\"kafka\"", "\"file\"")
        .replace(
            "brokers = \"${NO_SUCH_BROKERS}\"\ntopics = [\"page-views\"]",
            "path = \"absent\"",
        );
    assert_passes(&(test("0", counted) + &from_a_file), &[]);
}

#[test]
fn values_are_compared_by_type() {
    let job = |expected: &str| {
        format!(
            r#"{VIEWS}
[streams.sums]
sql = """SELECT sum(price) AS exact, 0.1 + count(*) / 10 AS float, max(page) AS missing,
    make_array(1, 2) AS list, max(_key) AS key FROM views"""

[[tests]]
name = "types"
input.views = [{{ price = "12345678901234567890.10", ts = 0, _key = "7" }}, {{ price = 0.4, ts = 0 }}]
expect.sums = [{expected}]
"#
        )
    };
    let right =
        r#"'{"exact": 12345678901234567890.5, "float": 0.3, "missing": null, "list": [1, 2]}'"#;
    assert_passes(&job(right), &[]);
    for wrong in [
        r#"{ exact = "12345678901234567890.51" }"#,
        "{ float = 0.3000001 }",
        r#"{ missing = "null" }"#,
        "{ list = [2, 1] }",
        "{ key = 7 }",
        "",
    ] {
        run("test", &job(wrong), &[]).expect_exit(1);
    }
}

#[test]
fn under_arrival_time_rows_arrive_at_their_timestamp_or_with_the_row_before() {
    let job = r#"
[sources.lines]
type = "kafka"
brokers = "localhost:1"
topics = ["lines"]
format = "text"
start = "latest"

[streams.total]
window = "2s"
sql = "SELECT window_end() AS until, count(*) AS n FROM lines"

[[tests]]
name = "one batch"
input.lines = ["a", "b"]
expect.total = [{ until = 1, n = 2 }, { until = 2, n = 2 }]
expect.lines = [{ value = "a" }, { value = "b" }]

[[tests]]
name = "several batches"
input.lines = [{ value = "a", _timestamp = 100 }, { value = "b", _timestamp = 103.5 }, { value = "c" }]
expect.total = [
  { until = 101, n = 1 }, { until = 102, n = 1 }, { until = 103, n = 0 },
  { until = 104, n = 2 }, { until = 105, n = 2 },
]
"#;
    assert_passes(job, &[]);
}

#[test]
fn any_format_takes_columns_or_its_own_records() {
    for (format, record) in [
        ("format = 'csv'\ndelimiter = ';'", "7;02.01.2027"),
        (
            "format = 'regex'\nregex = '(?<n>\\d+) on (?<ts>.*)'",
            "7 on 02.01.2027",
        ),
        ("format = 'avro'", r#"{"n": 7, "ts": "02.01.2027"}"#),
        ("format = 'json'", r#"{"n": 7, "ts": "02.01.2027"}"#),
    ] {
        let test = |row: &str| {
            format!(
                "[[tests]]\nname = 't'\ninput.s = [{row}]\nexpect.s = [{{ n = 7, ts = 2027-01-02T00:00:00Z }}]\n"
            )
        };
        let source = format!(
            "[sources.s]\ntype = 'file'\npath = 'absent'\ncolumns = 'n INT, ts TIMESTAMP'\n\
             timestamp_format = '%d.%m.%Y'\nevent_time.column = 'ts'\n{format}\n"
        );
        let rows = [
            &format!("'{record}'"),
            "{ n = 7, ts = '02.01.2027' }",
            "{ n = 7, ts = 2027-01-02T00:00:00Z }",
        ];
        assert_passes(&(source + &rows.map(test).concat()), &[]);
    }
}

#[test]
fn any_table_takes_rows_and_a_file_without_any_is_read() {
    let job = |table: &str, input: &str| {
        format!(
            r#"{VIEWS}
[tables.pages]
{table}

[streams.sections]
sql = "SELECT section, weight + 1 AS more FROM views JOIN pages USING (page)"

[[tests]]
name = "lookup"
input.views = [{{ page = "a", ts = 0 }}, {{ page = "b", ts = 0 }}]
{input}
expect.sections = [{{ section = "news", more = 3 }}]
"#
        )
    };
    let row = "{ page = 'a', section = 'news', weight = 2, _key = 'k' }";
    let (file, rows) = (
        "type = 'file'\npath = 'pages.csv'",
        format!("input.pages = [{row}]"),
    );
    let kafka = "type = 'kafka'\nbrokers = '${NO_SUCH_BROKERS}'\ntopics = ['pages']\nformat = 'csv'\n\
        columns = 'page TEXT, section TEXT, weight INT'";
    assert_passes(&job(file, &rows), &[]);
    assert_passes(
        &job(file, &rows),
        &[("pages.csv", "page,section,weight\nb,old,1\n")],
    );
    assert_passes(
        &job(file, ""),
        &[("pages.csv", "page,section,weight\na,news,2\n")],
    );
    assert_passes(
        &job(
            "type = 'postgres'\nurl = '${NO_SUCH_DATABASE}'\nquery = 'TABLE pages'",
            &rows,
        ),
        &[],
    );
    assert_passes(
        &job(
            kafka,
            &format!("input.pages = [{{ page = 'b', _key = 'k' }}, {row}]"),
        ),
        &[],
    );
    run("test", &job(file, ""), &[])
        .expect_exit(2)
        .assert_logged(&["pages.csv"]);
    run(
        "test",
        &job(kafka, "input.pages = [\n{ weight = 'heavy' }]"),
        &[],
    )
    .expect_exit(2)
    .assert_logged(&["tests[0].input.pages[0]: field `weight`"]);
}

#[test]
fn mistakes_in_tests_are_reported_together() {
    let tests = r#"[[tests]]
name = "first"
input.veiws = []
expect.counts = [
  { page = "a" },
  { pgae = "a" },
]

[[tests]]
input.views = [{ _timestamp = "noon" }]
expect.cuonts = []

[[tests]]
name = "third"
expcet.counts = []
"#;
    let job = format!(
        "{tests}{}",
        VIEWS.replace("event_time", "start = 'latest'\nevent_tme")
    );
    let run = run("test", &job, &[]).expect_exit(2);
    run.assert_logged(&[
        "job.toml:3: ",
        "did you mean `views`?",
        "job.toml:6: ",
        "did you mean `page`?",
        "job.toml:9: tests[1].name",
        "job.toml:10: ",
        "did you mean `counts`?",
        "job.toml:13: tests[2]: the test expects nothing",
        "did you mean `expect`?",
    ]);
    assert_eq!(run.count_logged("did you mean `event_time`?"), 1);
}

#[test]
fn a_job_without_tests_does_not_pass() {
    run("test", VIEWS, &[])
        .expect_exit(2)
        .assert_logged(&["has no tests"]);
}

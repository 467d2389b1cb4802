//! Lines taken apart by a regular expression.

use crate::harness::*;

fn job(regex: &str, columns: &str) -> Job {
    let source = json!({
        "type": "file", "path": "log", "format": "regex", "regex": regex, "columns": columns,
    });
    let job = Job::reading(source).query("SELECT * FROM events");
    job.write(
        "log",
        "/a 200 17\r\n\r\n/b 404 -\r\nnoise\r\n/c 99999 1\r\n",
    );
    job.console_sink()
}

#[test]
fn named_groups_are_columns_and_other_lines_are_dead_letters() {
    let job = job(
        r"^(?<path>\S+) (?<status>\d+) (?:(?<size>\d+)|-)$",
        "STATUS SMALLINT",
    );
    let expected = [
        json!({"path": "/a", "status": 200, "size": "17"}),
        json!({"path": "/b", "status": 404, "size": null}),
    ];
    assert_same_rows(&job.drain().rows(), &expected);
    let letters = job.dead_letters();
    let reasons: Vec<_> = letters.iter().map(|l| text(l, "reason")).collect();
    assert_eq!(
        reasons,
        [
            "the record does not match `regex`",
            "field `status`: \"99999\" is out of range"
        ]
    );
}

#[test]
fn a_pattern_that_cannot_give_the_columns_is_refused() {
    for (regex, cause) in [
        (r"(\d+)", "no named group"),
        (r"(?<m>\d+)", "no group called `n`"),
        (r"(?<n>\d+) (?<N>\d+)", "two groups"),
        (r"(?<n>\d+", "unclosed group"),
    ] {
        let run = job(regex, "n INT").run(&[]).expect_exit(2);
        run.assert_logged(&[cause]);
    }
}

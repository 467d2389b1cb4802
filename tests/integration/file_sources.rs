//! Files as people and other programs really write them.

use crate::harness::*;

const BYTE_ORDER_MARK: &str = "\u{feff}";

fn text_job(path: &str) -> Job {
    Job::reading(json!({"type": "file", "path": path, "format": "text"}))
        .query("SELECT value FROM events WHERE value <> ''")
        .console_sink()
}

#[track_caller]
fn assert_reads(job: &Job, lines: &[&str]) {
    // No flag: a job whose sources are all finite drains by itself.
    let rows = job.run(&[]).expect_exit(0).rows();
    let expected: Vec<_> = lines.iter().map(|line| json!({"value": line})).collect();
    assert_same_rows(&rows, &expected);
}

#[test]
fn text_lines_lose_their_byte_order_mark_and_line_ends_only() {
    let job = text_job("lines.txt");
    job.write(
        "lines.txt",
        format!("{BYTE_ORDER_MARK}first\r\n\r\n  größer \nno line end"),
    );
    assert_reads(&job, &["first", "  größer ", "no line end"]);
    job.assert_no_dead_letters();
}

#[test]
fn a_text_line_that_is_not_utf8_is_a_dead_letter() {
    let job = text_job("lines.txt");
    job.write("lines.txt", b"before\ncaf\xE9\nafter\n");
    assert_reads(&job, &["before", "after"]);
    let letters = job.dead_letters();
    assert_eq!(letters.len(), 1, "{letters:?}");
    assert_eq!(letters[0]["record_base64"], "Y2Fm6Q==");
}

#[test]
fn json_lines_may_have_a_byte_order_mark_crlf_and_blank_rows() {
    let events = events(50, 100);
    let job = Job::over_file(&[]).totals(2, 1).console_sink();
    let lines = json_lines(&events).replace('\n', "\r\n\r\n  \n");
    job.write(
        "events.jsonl",
        format!("{BYTE_ORDER_MARK}{}", lines.trim_end()),
    );
    assert_same_rows(&job.drain().rows(), &reference::totals(&events, 2, 1));
    job.assert_no_dead_letters();
}

#[test]
fn a_bad_line_is_named_by_file_and_line_number() {
    let events = events(20_000, 1);
    let job = Job::over_file(&[]).totals(10, 10).console_sink();
    // Far enough in that the file is read in more than one piece. The blank row has a number too.
    let (before, after) = events.split_at(19_000);
    job.write(
        "events.jsonl",
        format!("{}\n{{broken\n{}", json_lines(before), json_lines(after)),
    );
    assert_same_rows(&job.drain().rows(), &reference::totals(&events, 10, 10));
    let letters = job.dead_letters();
    assert_eq!(letters.len(), 1, "{letters:?}");
    assert!(
        text(&letters[0], "position").ends_with("events.jsonl:19002"),
        "{letters:?}"
    );
    assert_eq!(letters[0]["record"], "{broken");
}

#[test]
fn a_path_may_be_a_folder_or_a_glob() {
    for (path, expected) in [("logs", &["a", "b", "c"][..]), ("logs/*.log", &["a", "b"])] {
        let job = text_job(path);
        job.write("logs/a.log", "a");
        job.write("logs/b.log", "b\n");
        job.write("logs/c.txt", "c\n");
        job.write("logs/empty.log", "");
        assert_reads(&job, expected);
    }
}

#[test]
fn over_finite_files_no_record_is_late_in_any_order() {
    let mut events = events(3000, 100);
    fastrand::Rng::with_seed(1).shuffle(&mut events);
    let job = Job::over_file(&[])
        .with("sources.events.path", "parts")
        .totals(20, 10)
        .console_sink();
    for (number, part) in events.chunks(1000).enumerate() {
        job.write(&format!("parts/{number}.jsonl"), json_lines(part));
    }
    assert_same_rows(&job.drain().rows(), &reference::totals(&events, 20, 10));
    job.assert_no_dead_letters();
}

#[test]
fn an_empty_file_gives_no_rows() {
    let job = Job::over_file(&[]).totals(4, 2).console_sink();
    assert_same_rows(&job.drain().rows(), &[]);
}

#[test]
fn a_path_that_matches_nothing_is_named() {
    for path in ["absent.txt", "absent-*.txt"] {
        let run = text_job(path).run(&[]);
        assert!(matches!(run.status.code(), Some(1 | 2)), "{}", run.status);
        run.assert_logged(&[path]);
    }
}

#[test]
fn json_may_be_one_array_or_pretty_printed() {
    let rows: Vec<_> = (0..5000)
        .map(|id| json!({"id": id, "item": "}\"],{"}))
        .collect();
    let pretty = |value: &Value| serde_json::to_string_pretty(value).unwrap();
    let array = json!(rows);
    for content in [
        array.to_string(),
        pretty(&array).replace('\n', "\r\n"),
        rows.iter().map(pretty).collect::<Vec<_>>().join("\n"),
    ] {
        let job = Job::over_file(&[])
            .with("sources.events.event_time", Value::Null)
            .query(COPY_SQL)
            .console_sink();
        job.write("events.jsonl", content);
        assert_same_rows(&job.drain().rows(), &rows);
        job.assert_no_dead_letters();
    }
}

#[test]
fn a_compressed_file_is_refused_as_such() {
    let job = text_job("lines.gz");
    job.write("lines.gz", b"\x1f\x8b\x08\x00");
    let run = job.run(&[]).expect_exit(1);
    run.assert_logged(&["lines.gz", "gzip"]);
}

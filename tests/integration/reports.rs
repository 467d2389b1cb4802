//! The progress and latency reports in the log.

use crate::harness::*;

const STAGES: [&str; 4] = ["tick_delay", "processing", "commit", "end_to_end"];

#[test]
fn the_text_log_reports_at_every_interval() {
    let topic = Topic::new(1);
    topic.send(&events(100, 10));
    let job = Job::by_arrival_time(&topic).query(COPY_SQL).console_sink();
    let mut process = job.start();
    process.wait_for_rows(100);
    process.wait_for_reports(3);
    let run = process.stop();

    assert!(
        !run.logged("\u{1b}["),
        "colour codes in a log that is no terminal"
    );
    for stage in STAGES {
        let wanted = ["latency", stage, "p50", "p99", "max"];
        let lines = run
            .stderr
            .iter()
            .filter(|line| wanted.iter().all(|word| line.contains(word)));
        assert_eq!(
            lines.count(),
            run.count_logged("records_per_second"),
            "{stage}"
        );
    }
}

#[test]
fn the_json_log_reports_at_exit() {
    let topic = Topic::new(2);
    topic.send(&events(300, 10));
    let job = Job::by_arrival_time(&topic)
        .with("report_interval", "1h")
        .query(COPY_SQL)
        .console_sink();
    let mut process = job.spawn(&["--log-format", "json"]);
    topic.wait_until_consumed(&job, &mut process);
    let run = process.stop();

    let progress = run.log_entries("progress");
    assert_eq!(progress.len(), 1);
    for (field, expected) in [
        ("records", 300),
        ("lag", 0),
        ("dead_letters", 0),
        ("late", 0),
        ("tombstones", 0),
    ] {
        assert_eq!(progress[0][field], expected, "{field}");
    }
    assert!(progress[0]["records_per_second"].as_f64().unwrap() > 0.0);

    let latencies = run.log_entries("latency");
    assert_eq!(
        latencies
            .iter()
            .map(|entry| text(entry, "stage"))
            .collect::<Vec<_>>(),
        STAGES
    );
    for entry in &latencies {
        let [p50, p99, max] = ["p50", "p99", "max"].map(|field| entry[field].as_f64().unwrap());
        assert!(0.0 <= p50 && p50 <= p99 && p99 <= max, "{entry}");
    }
    assert!(
        latencies[3]["max"].as_f64().unwrap() > 0.0,
        "nothing was measured"
    );
}

//! The programs under `examples/`, run as they are.
#![allow(dead_code, reason = "each example has a `main`, which few tests need")]

#[path = "../../examples/orders.rs"]
mod orders;
#[path = "../../examples/sql_per_batch.rs"]
mod sql_per_batch;
#[path = "../../examples/transform.rs"]
mod transform;
#[path = "../../examples/what_runs_when.rs"]
mod what_runs_when;
#[path = "../../examples/windows.rs"]
mod windows;
#[path = "../../examples/word_count.rs"]
mod word_count;

use std::process::Command;

use panewise::testing::{TestDriver, TestSink};
use panewise::{StreamingContext, minutes, seconds};

use crate::harness::{Broker, PrivateBroker, Process, Record, START, Topic, json};

/// The rows that were printed under the header of `time`.
fn rows_at(printed: &str, time: i64) -> Vec<&str> {
    let header = format!("Time: {time} ms\n");
    let batches = printed
        .split("\n\n")
        .filter(|batch| batch.contains(&header));
    batches.flat_map(|batch| batch.lines().skip(3)).collect()
}

#[test]
fn each_window_operator_covers_the_last_eight_seconds() {
    assert_eq!(
        rows_at(&windows::run().unwrap(), 12_000),
        [
            r#"("window", ["go", "rust", "rust", "rust"])"#,
            r#"("count_by_window", [4])"#,
            r#"("count_by_value_and_window", [("go", 1), ("rust", 3)])"#,
            r#"("reduce_by_window", ["go:rust:rust:rust"])"#,
            r#"("reduce_by_window_with_inverse", [14])"#,
            r#"("reduce_by_key_and_window", [("go", 1), ("rust", 3)])"#,
            r#"("reduce_by_key_and_window_with_inverse", [("go", 1), ("rust", 3)])"#,
            r#"("keep_empty_keys", [("go", 1), ("java", 0), ("rust", 3)])"#,
            r#"("reduce_by_key_and_window_with_filter", [("rust", 3)])"#,
            r#"("group_by_key_and_window", [("go", [1]), ("rust", [1, 1, 1])])"#,
        ]
    );
}

#[test]
fn transform_stamps_counts_and_sorts() {
    let printed = transform::run().unwrap();
    let first = [
        r#"(("rust", 2000), 3)"#,
        r#"(("java", 2000), 2)"#,
        r#"(("go", 2000), 1)"#,
    ];
    assert_eq!(rows_at(&printed, 2000), first);
    assert_eq!(rows_at(&printed, 4000), [r#"(("go", 4000), 1)"#]);
}

#[test]
fn sql_sees_all_partitions_of_a_batch() {
    assert_eq!(
        rows_at(&sql_per_batch::run().unwrap(), 2000),
        [
            r#"Revenue { item: "tea", sales: 2, cents: 550 }"#,
            r#"Revenue { item: "cake", sales: 1, cents: 450 }"#
        ]
    );
}

#[test]
fn closures_run_as_often_as_their_place_says() {
    let expected = [
        ("once", 1),
        ("per batch", 3),
        ("per partition", 2),
        ("per partition and batch", 6),
        ("per record", 30),
    ];
    assert_eq!(what_runs_when::run().unwrap(), expected.into());
}

#[test]
fn orders_get_the_same_verdicts_and_notices_with_and_without_crashes() {
    for crashes in [false, true] {
        let mut driver = TestDriver::starting_at(START + 1000, seconds(1));
        let (sources, sinks) = (
            [driver.source(2), driver.source(1)],
            [TestSink::new(), TestSink::new()],
        );
        let job = |ssc: &StreamingContext| orders::job(ssc, sources.clone(), sinks.clone());
        let order = |partition, id: &str, cents: i64, ms: i64| {
            let order = json!({"id": id, "customer": "ann", "cents": cents, "ts": START + ms});
            sources[0].send_json(partition, [order]);
        };
        let pay =
            |id: &str, ms: i64| sources[1].send_json(0, [json!({"order": id, "ts": START + ms})]);
        driver.start(job).unwrap();
        let mut wait = |count: u64| {
            for _ in 0..count {
                driver.advance(minutes(1)).unwrap();
                if crashes {
                    driver.start(job).unwrap();
                }
            }
        };

        // The later order is in the earlier partition, and one payment precedes its order.
        order(0, "second", 6000, 900);
        order(1, "first", 6000, 100);
        pay("first", 50);
        wait(10);
        order(0, "third", 4000, 600_500);
        wait(1);
        pay("third", 660_500);
        wait(3);
        assert!(sinks[1].rows().is_empty(), "no order is 15 minutes old");
        wait(66);
        assert_eq!(
            sinks[1].rows(),
            [json!({"order": "second", "placed": START + 900})]
        );
        order(1, "after-silence", 9000, 4_800_500);
        wait(1);

        let verdicts = [
            ("first", true),
            ("second", false),
            ("third", true),
            ("after-silence", true),
        ];
        let message = |(id, pass): (&str, bool)| {
            (
                Some(id.to_owned()),
                Some(json!({"order": id, "pass": pass}).to_string()),
            )
        };
        assert_eq!(sinks[0].messages(), verdicts.map(message));
    }
}

/// The test starts itself again as the example, which needs a process and a topic name of its own.
#[test]
fn word_count_prints_under_sparks_header_and_stops_on_a_signal() {
    const AS_EXAMPLE: &str = "RUN_AS_WORD_COUNT";
    if std::env::var_os(AS_EXAMPLE).is_some() {
        return word_count::main().unwrap();
    }
    let (broker, folder) = (PrivateBroker::start(), tempfile::tempdir().unwrap());
    let lines = Topic::create(&Broker::at(broker.address()), "lines", 1, &[]);
    let mut process = Process::spawn(
        Command::new(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap(), "--quiet"])
            .envs([(AS_EXAMPLE, "1"), ("KAFKA_BROKERS", broker.address())])
            .current_dir(folder.path()),
    );
    process.wait_for_log("job started");
    lines.send_records([Record::new("to be or not to be")]);
    let has = |stdout: &[String], row: &str| stdout.iter().any(|line| line == row);
    process.wait_until("two windows", |output| {
        has(&output.stdout, r#"("be", 2)"#) && output.batch_times().len() >= 2
    });
    let output = process.stop();

    assert!(has(&output.stdout, r#"("not", 1)"#));
    let times = output.batch_times();
    assert!(
        times[0] % 2000 == 0 && times.windows(2).all(|pair| pair[1] - pair[0] == 2000),
        "{times:?}"
    );
    let rule = "-".repeat(43);
    assert!(
        output
            .stdout
            .join("\n")
            .contains(&format!("{rule}\nTime: {} ms\n{rule}\n", times[0]))
    );
}

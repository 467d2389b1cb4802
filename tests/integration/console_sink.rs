//! What appears on stdout.

use crate::harness::*;

#[test]
fn text_has_a_time_header_and_the_first_rows_of_each_slide() {
    let events: Vec<_> = (0..15)
        .map(|n| Event::at(n, &format!("word-{n:02}")))
        .collect();
    for (rows, shown) in [(Value::Null, 10), (json!(3), 3)] {
        let job = Job::over_file(&events)
            .query("SELECT item, count(*) AS n FROM events GROUP BY item ORDER BY item")
            .window(2, 1)
            .with(
                "sinks.screen",
                json!({"type": "console", "from": "results", "rows": 1}),
            )
            .with("sinks.screen.rows", rows);
        let run = job.drain();
        assert_eq!(run.batch_times(), [START + 1000, START + 2000]);
        assert!(run.stdout[0].starts_with("-----") && run.stdout[2] == run.stdout[0]);
        for (rank, event) in events.iter().enumerate() {
            let appearances = run
                .stdout
                .iter()
                .filter(|line| line.contains(&event.item))
                .count();
            assert_eq!(
                appearances,
                if rank < shown { 2 } else { 0 },
                "{:#?}",
                run.stdout
            );
        }
    }
}

#[test]
fn a_sink_may_read_a_source_directly() {
    let job = Job::over_file(&[Event::at(125, "say \"hi\"\n")])
        .console_sink()
        .with("sinks.screen.from", "events");
    let expected =
        json!({"id": 125, "item": "say \"hi\"\n", "amount": 1, "ts": "2023-11-14T22:14:00.125Z"});
    assert_eq!(job.drain().rows(), [expected]);
}

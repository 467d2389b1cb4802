//! Expressions that fail on many rows at once.

use crate::harness::*;
use crate::many_streams::*;

#[test]
fn a_batch_in_which_every_row_fails_leaves_the_next_unharmed() {
    let failing = (0..5000).map(|number| Event::at(number % 1000, "no number"));
    let events: Vec<_> = failing.chain([Event::at(1000, "7")]).collect();
    let mut job = Job::over_file(&events);
    let queries = [
        ("parsed", "SELECT CAST(item AS BIGINT) AS n FROM events"),
        (
            "summed",
            "SELECT sum(CAST(item AS BIGINT)) AS n FROM events GROUP BY amount",
        ),
    ];
    for (name, sql) in queries {
        add_stream(&mut job, name, json!({"sql": sql}));
    }
    job.drain();
    for (name, _) in queries {
        assert_same_rows(&written_by(&job, name), &[json!({"n": 7})]);
        assert_eq!(dead_letters_of(&job, name).len(), 5000);
    }
}

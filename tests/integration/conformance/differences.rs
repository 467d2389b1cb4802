//! Where panewise is meant to differ from what Spark recorded.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::pipelines::pair;
use super::{Batch, Case};

pub fn expected(case: &Case) -> Vec<Batch> {
    let correct = |Batch { time_ms, rows }: &Batch| {
        let rows = match case.quirk.as_deref() {
            Some("inverse_gap") => true_window(case, *time_ms),
            Some(quirk) => panic!("{}: the quirk `{quirk}` is unknown", case.name),
            // Spark gives no count before the first record.
            None if case.pipeline == "count_by_window" && rows.is_empty() => vec![json!(0)],
            None => rows.clone(),
        };
        Batch {
            time_ms: *time_ms,
            rows,
        }
    };
    case.expected.iter().map(correct).collect()
}

/// The window at `end` by naive sums, for cases in which Spark also counts records before it.
fn true_window(case: &Case, end: i64) -> Vec<Value> {
    let words_at = |end: i64| {
        let window = end - case.params["window_ms"] as i64 + 1..=end;
        let batches = case.input.iter().zip(1..);
        let inside =
            batches.filter(move |(_, number)| window.contains(&(number * case.batch_ms as i64)));
        inside
            .flat_map(|(batch, _)| batch.iter().flatten())
            .flat_map(|line| line.split_whitespace())
    };
    // With `keep_empty_keys`, all that any window so far has held stays, at 0.
    let earlier_ends = case
        .expected
        .iter()
        .map(|batch| batch.time_ms)
        .filter(|time| *time <= end);
    let mut seen = earlier_ends.flat_map(words_at);
    let words = words_at(end);
    let rows = |sums: BTreeMap<_, i64>| sums.into_iter().map(|row| json!(row)).collect();
    match &*case.pipeline {
        "count_by_window" => vec![json!(words.count())],
        "reduce_by_window_inverse" => {
            let sum: i64 = words.map(|word| word.parse::<i64>().unwrap()).sum();
            Vec::from_iter(seen.next().map(|_| json!(sum)))
        }
        "count_by_value_and_window" => rows(sums(words.map(|word| (word, 1)))),
        "reduce_by_key_and_window_inverse" => rows(sums(
            words.map(pair).chain(seen.map(|word| (pair(word).0, 0))),
        )),
        "reduce_by_key_and_window_inverse_filter" => rows(
            sums(words.map(pair))
                .into_iter()
                .filter(|(_, sum)| *sum != 0)
                .collect(),
        ),
        other => panic!("{other} has no inverse"),
    }
}

fn sums<'a>(pairs: impl Iterator<Item = (&'a str, i64)>) -> BTreeMap<&'a str, i64> {
    let mut sums = BTreeMap::new();
    pairs.for_each(|(key, value)| *sums.entry(key).or_default() += value);
    sums
}

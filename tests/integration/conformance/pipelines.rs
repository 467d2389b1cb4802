//! Each recorded pipeline, ported line by line.

use std::cmp::Reverse;

use panewise::{DStream, Data, Rdd, State, StateStream, Text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Case;

type Pairs = DStream<(Text, i64)>;

#[derive(Clone, Serialize, Deserialize)]
struct Word {
    name: Text,
    cn: i64,
}

pub fn pair(word: &str) -> (&str, i64) {
    word.split_once('=')
        .map_or((word, 1), |(key, value)| (key, value.parse().unwrap()))
}

pub fn build(case: &Case, words: &DStream<Text>, words2: &DStream<Text>) -> DStream<Value> {
    let (window, slide) = (|| case.duration("window_ms"), || case.duration("slide_ms"));
    let (window2, slide2) = (
        || case.duration("window2_ms"),
        || case.duration("slide2_ms"),
    );
    let n = || case.params["n"] as usize;
    let numbers = || words.map(|word| word.parse::<i64>().unwrap());
    let (pairs, pairs2) = (|| as_pairs(words), || as_pairs(words2));
    let (add, subtract) = (|a: i64, b: i64| a + b, |a: i64, b: i64| a - b);
    match &*case.pipeline {
        "window" => rows(&words.window(window(), slide())),
        "window_of_window" => rows(&words.window(window(), slide()).window(window2(), slide2())),
        "count" => rows(&words.count()),
        "count_by_window" => rows(&words.count_by_window(window(), slide())),
        "count_by_value" => rows(&words.count_by_value()),
        "count_by_value_and_window" => rows(&words.count_by_value_and_window(window(), slide())),
        "reduce_by_window" => {
            rows(&words.reduce_by_window(|a, b| format!("{a}:{b}").into(), window(), slide()))
        }
        "transform_with_time" => rows(&words.transform(|rdd, time| {
            let counts = rdd
                .map(|word| ((word, time), 1))
                .reduce_by_key(|a, b| a + b);
            counts.sort_by(|((word, _), count)| (Reverse(*count), word.clone()), true)
        })),
        "sql_count" => {
            let table = words.map(|name| Word { name, cn: 1 });
            rows(&table.sql::<(Text, i64)>("select name, count(cn) from batch group by name"))
        }
        "map_partitions_size" => rows(&words.map_partitions(|words| [words.count()])),
        "coalesce_glom" => rows(&words.coalesce(n(), false).glom()),
        "union" => rows(&words.union(words2)),
        "union_of_windows" => rows(
            &words
                .window(window(), slide())
                .union(&words2.window(window2(), slide2())),
        ),
        "reduce" => rows(&numbers().reduce(add)),
        "reduce_by_window_inverse" => rows(
            &numbers()
                .reduce_by_window_with_inverse(add, subtract, window(), slide())
                .keep_empty_keys(),
        ),
        "map_partitions_top_n" => {
            let n = n();
            rows(&numbers().map_partitions(move |numbers| Rdd::from_iter(numbers).top(n)))
        }
        "reduce_by_key_and_window_sum" => {
            rows(&pairs().reduce_by_key_and_window(add, window(), slide()))
        }
        "reduce_by_key_and_window_max" => {
            rows(&pairs().reduce_by_key_and_window(i64::max, window(), slide()))
        }
        "reduce_by_key_and_window_inverse" => rows(
            &pairs()
                .reduce_by_key_and_window_with_inverse(add, subtract, window(), slide())
                .keep_empty_keys(),
        ),
        "reduce_by_key_and_window_inverse_filter" => {
            rows(&pairs().reduce_by_key_and_window_with_filter(
                add,
                subtract,
                window(),
                slide(),
                |(_, sum)| *sum != 0,
            ))
        }
        "group_by_key_and_window" => rows(
            &pairs()
                .group_by_key_and_window(window(), slide())
                .map_values(sorted),
        ),
        "join" => rows(&pairs().join(&pairs2())),
        "left_outer_join" => rows(&pairs().left_outer_join(&pairs2())),
        "right_outer_join" => rows(&pairs().right_outer_join(&pairs2())),
        "full_outer_join" => rows(&pairs().full_outer_join(&pairs2())),
        "windowed_join" => rows(
            &pairs()
                .window(window(), slide())
                .join(&pairs2().window(window2(), slide2())),
        ),
        "cogroup" => rows(
            &pairs()
                .cogroup(&pairs2())
                .map_values(|(left, right)| (sorted(left), sorted(right))),
        ),
        "update_state_by_key" => rows(&totals_and_idleness(&pairs(), case.params["max_idle"])),
        "map_with_state" => rows(&running_totals(&pairs(), case)),
        "map_with_state_snapshots" => rows(&running_totals(&pairs(), case).state_snapshots()),
        other => panic!("the pipeline `{other}` is unknown"),
    }
}

fn rows<T: Data + Serialize>(stream: &DStream<T>) -> DStream<Value> {
    stream.map(|row| json!(row))
}

fn as_pairs(words: &DStream<Text>) -> Pairs {
    words.map(|word| {
        let (key, value) = pair(&word);
        (key.into(), value)
    })
}

fn sorted(mut values: Vec<i64>) -> Vec<i64> {
    values.sort_unstable();
    values
}

fn totals_and_idleness(pairs: &Pairs, max_idle: u64) -> DStream<(Text, (i64, u64))> {
    pairs.update_state_by_key(move |values, state| {
        let (total, idle) = state.unwrap_or((0, 0));
        let total = total + values.iter().sum::<i64>();
        let idle = if values.is_empty() { idle + 1 } else { 0 };
        (total != 0 && idle <= max_idle).then_some((total, idle))
    })
}

fn running_totals(
    pairs: &Pairs,
    case: &Case,
) -> StateStream<Text, i64, i64, (Text, &'static str, i64)> {
    let totals = pairs.map_with_state(|key, value, state: &mut State<i64>| {
        let total = state.get().unwrap_or(&0) + value.unwrap_or(0);
        let event = if state.is_timing_out() {
            "timeout"
        } else if total == 0 {
            state.remove();
            "remove"
        } else {
            state.update(total);
            "update"
        };
        [(key.clone(), event, total)]
    });
    if !case.params.contains_key("timeout_ms") {
        return totals;
    }
    let checkpoint = case
        .params
        .get("checkpoint_ms")
        .copied()
        .unwrap_or(10 * case.batch_ms);
    totals
        .timeout(case.duration("timeout_ms"))
        .expire_every(panewise::milliseconds(checkpoint))
}

//! The right results, found the slow way: keep every record, and recompute every window.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::input::{Event, INTERVAL, Input};
use super::job::{
    ARRIVALS, COUNTS, PEAKS, Results, SUMS, Shape, TRAILS, describe_letter, is_refused,
};
use crate::engine::DEAD_LETTERS;
use crate::time::Time;

/// The number of a batch, a key and a value.
type Pair = (Time, String, i64);

/// Each key's values in each window, from the first that holds a pair to the last.
fn windows(pairs: &[Pair], (length, slide): Shape) -> Vec<(Time, BTreeMap<&str, Vec<i64>>)> {
    let batches = || pairs.iter().map(|(batch, ..)| *batch);
    let ends = batches().min().unwrap_or(0)..batches().max().map_or(0, |last| last + length);
    let window = |end: Time| {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (batch, key, value) in pairs {
            if end - length < *batch && *batch <= end {
                groups.entry(key.as_str()).or_default().push(*value);
            }
        }
        (end, groups)
    };
    ends.filter(|end| end % slide == 0).map(window).collect()
}

fn json(key: &str, value: impl Serialize) -> Option<String> {
    serde_json::to_string(&(key, value)).ok()
}

pub(super) fn results(input: &Input) -> Results {
    let mut results = Results::new();
    let mut write = |sink, key: &str, value| {
        results
            .entry((sink, key.to_owned()))
            .or_default()
            .push(value);
    };

    let mut pairs = Vec::new();
    for (partition, lines) in input.events.iter().enumerate() {
        for (offset, line) in lines.iter().enumerate() {
            if let Some(Event { time, key, id }) = Event::parse(line) {
                pairs.push((time / INTERVAL + 1, key, id));
            } else {
                let letter = describe_letter("events", &format!("test/{partition}@{offset}"), line);
                write(DEAD_LETTERS, &letter, None);
            }
        }
    }
    // The sort is stable, so this is the order of batch, partition and offset.
    pairs.sort_by_key(|(batch, ..)| *batch);

    for (_, key, id) in &pairs {
        match json(key, id) {
            Some(row) if is_refused(&row) => {
                write(DEAD_LETTERS, &describe_letter("copies", "", &row), None)
            }
            row => write("copies", key, row),
        }
    }
    let mut sums = Vec::new();
    for (end, groups) in windows(&pairs, SUMS) {
        for (key, ids) in groups {
            let sum = ids.iter().sum();
            write("sums", key, json(key, sum));
            sums.push((end, "all".to_owned(), sum));
        }
    }
    for (key, sums) in windows(&sums, PEAKS).iter().flat_map(|(_, groups)| groups) {
        write("peaks", key, json(key, sums.iter().max()));
    }
    for (key, ids) in windows(&pairs, TRAILS)
        .iter()
        .flat_map(|(_, groups)| groups)
    {
        let trail: Vec<_> = ids.iter().map(|id| format!("{id};")).collect();
        write("trails", key, json(key, trail.concat()));
    }
    let mut mirrored = BTreeSet::new();
    for (_, groups) in windows(&pairs, COUNTS) {
        for (key, ids) in &groups {
            write("counts", key, json(key, ids.len()));
        }
        let keys = groups.into_keys().collect();
        for gone in mirrored.difference(&keys) {
            write("counts", gone, None);
        }
        mirrored = keys;
    }
    for line in input.arrivals.iter().flatten() {
        for _ in 0..ARRIVALS.0 / ARRIVALS.1 {
            write("arrivals", line, json(line, 1));
        }
    }
    results
}

//! The right answers, found the slow way: keep every row, and recompute every window.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Event, timestamp};

/// Every window that holds an event, by its end in Unix milliseconds. Lengths are in seconds.
pub fn windows(events: &[Event], window: i64, slide: i64) -> BTreeMap<i64, Vec<&Event>> {
    let mut windows = BTreeMap::<_, Vec<_>>::new();
    for event in events {
        let mut end = first_window_end(event, slide);
        while end - window * 1000 <= event.ts {
            windows.entry(end).or_default().push(event);
            end += slide * 1000;
        }
    }
    windows
}

pub fn first_window_end(event: &Event, slide: i64) -> i64 {
    (event.ts.div_euclid(slide * 1000) + 1) * slide * 1000
}

pub fn amounts_by_item<'a>(
    events: impl IntoIterator<Item = &'a Event>,
) -> BTreeMap<&'a str, Vec<i64>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for event in events {
        groups
            .entry(event.item.as_str())
            .or_default()
            .push(event.amount);
    }
    groups
}

/// The rows of [`TOTALS_SQL`](super::TOTALS_SQL), in order of window and item.
pub fn totals(events: &[Event], window: i64, slide: i64) -> Vec<Value> {
    let mut rows = Vec::new();
    for (end, events) in windows(events, window, slide) {
        for (item, amounts) in amounts_by_item(events) {
            let total: i64 = amounts.iter().sum();
            rows.push(json!({
                "until": timestamp(end),
                "item": item,
                "n": amounts.len(),
                "total": total,
                "mean": total as f64 / amounts.len() as f64,
                "low": amounts.iter().min(),
                "high": amounts.iter().max(),
            }));
        }
    }
    rows
}

/// The rows of [`totals`] whose windows have closed once one partition has delivered `events`.
pub fn closed_totals(events: &[Event], window: i64, slide: i64) -> Vec<Value> {
    let newest = events.iter().map(|event| event.ts).max().unwrap();
    let watermark = newest - super::job::DELAY_MILLIS;
    let mut rows = totals(events, window, slide);
    rows.retain(|row| window_end(row) <= watermark);
    rows
}

/// The rows of [`TOP_SQL`](super::TOP_SQL) over `events`, with this `limit`.
pub fn top<'a>(events: impl IntoIterator<Item = &'a Event>, limit: usize) -> Vec<Value> {
    let total = |(item, amounts): (_, Vec<i64>)| (-amounts.iter().sum::<i64>(), item);
    let mut totals: Vec<_> = amounts_by_item(events).into_iter().map(total).collect();
    totals.sort();
    let row = |(negated, item): &(i64, &str)| json!({"item": item, "total": -negated});
    totals.iter().take(limit).map(row).collect()
}

/// A row's `until` column in Unix milliseconds.
pub fn window_end(row: &Value) -> i64 {
    let until: jiff::Timestamp = super::text(row, "until").parse().unwrap();
    until.as_millisecond()
}

/// The rows of [`COPY_SQL`](super::COPY_SQL).
pub fn copies(events: &[Event]) -> Vec<Value> {
    events
        .iter()
        .map(|event| json!({"id": event.id, "item": event.item}))
        .collect()
}

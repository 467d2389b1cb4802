//! The records that most tests feed to a job.

use serde_json::{Value, json};

/// Where event time starts: 2023-11-14T22:14:00Z, a whole minute, in Unix milliseconds.
pub const START: i64 = 1_700_000_040_000;

#[derive(Clone, Debug)]
pub struct Event {
    pub id: i64,
    pub item: String,
    pub amount: i64,
    /// Unix milliseconds.
    pub ts: i64,
}

impl Event {
    pub const COLUMNS: &str = "id BIGINT, item TEXT, amount BIGINT, ts TIMESTAMP";

    /// One `item`, stamped `millis` after [`START`].
    pub fn at(millis: i64, item: &str) -> Self {
        Self {
            id: millis,
            item: item.to_owned(),
            amount: 1,
            ts: START + millis,
        }
    }

    /// The event numbered `id` of an endless, repeatable series. Times are out of order, but by
    /// less than the harness's delay, so no event is late however the series is cut or spread.
    pub fn nth(id: i64, spacing_millis: i64) -> Self {
        let mut random = fastrand::Rng::with_seed(id as u64);
        Self {
            id,
            // Skewed, so that some items are hot and others come and go.
            item: format!("item-{}", random.u32(0..12).min(random.u32(0..12))),
            amount: random.i64(-50..1000),
            ts: START + (id * spacing_millis - random.i64(0..1500)).max(0),
        }
    }

    pub fn to_json(&self) -> Value {
        json!({"id": self.id, "item": self.item, "amount": self.amount, "ts": self.ts})
    }
}

/// The first `count` events of [`Event::nth`].
pub fn events(count: i64, spacing_millis: i64) -> Vec<Event> {
    (0..count)
        .map(|id| Event::nth(id, spacing_millis))
        .collect()
}

pub fn json_lines(events: &[Event]) -> String {
    events
        .iter()
        .map(|event| format!("{}\n", event.to_json()))
        .collect()
}

/// Unix milliseconds as sinks write them.
pub fn timestamp(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis)
        .unwrap()
        .to_string()
}

/// Text that compresses badly, for tests about sizes.
pub fn random_letters(length: usize) -> String {
    std::iter::repeat_with(fastrand::lowercase)
        .take(length)
        .collect()
}

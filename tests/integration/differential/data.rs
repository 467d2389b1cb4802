//! Untidy input: two sources with NULLs, skew, disorder and gaps, and a table.

use std::ops::Range;

use fastrand::Rng;

use crate::harness::*;
use crate::many_streams::{add_source, append};

/// When rows are stamped, in milliseconds after [`START`]. Both sources have a row in its first and
/// last second, so a window that skips time never begins or ends the run on a skipped row.
pub const SPAN: Range<i64> = -1000..24_000;

const COLUMNS: &str =
    "id BIGINT, item TEXT, shop INT, paid BOOLEAN, amount BIGINT, price DOUBLE, ts TIMESTAMP";

/// Less than the sources' delay.
const DISORDER_MILLIS: i64 = 1900;

pub struct Row {
    pub id: i64,
    /// Milliseconds after [`START`].
    pub time: i64,
    arrival: i64,
    pub fields: Value,
}

pub struct Data {
    pub sources: [(&'static str, Vec<Row>); 2],
    /// Some items have no label, and some have two.
    pub labels: Vec<Value>,
}

fn sometimes_null(random: &mut Rng, generate: impl FnOnce(&mut Rng) -> Value) -> Value {
    match random.u8(..8) {
        0 => Value::Null,
        _ => generate(random),
    }
}

fn item(random: &mut Rng) -> Value {
    let items = ["hot", "warm", "", "Hot", "größer", "f", "g", "h", "i", "j"];
    json!(items[(random.f64().powi(3) * items.len() as f64) as usize])
}

fn row(random: &mut Rng, id: i64, time: i64) -> Row {
    let fields = json!({
        "id": id,
        "item": sometimes_null(random, item),
        "shop": sometimes_null(random, |random| json!(random.i32(-1..4))),
        "paid": sometimes_null(random, |random| json!(random.bool())),
        "amount": sometimes_null(random, |random| json!(random.i64(-5..20))),
        // Quarters add up exactly in any order, so rounding never passes for a change.
        "price": sometimes_null(random, |random| json!(f64::from(random.i32(1..60)) / 4.0)),
        "ts": START + time,
    });
    Row {
        id,
        time,
        arrival: time + random.i64(0..DISORDER_MILLIS),
        fields,
    }
}

fn rows(random: &mut Rng, most_per_second: u32, gap: &Range<i64>) -> Vec<Row> {
    let mut times = vec![SPAN.start, SPAN.end - 1];
    for second in SPAN.step_by(1000).filter(|time| !gap.contains(time)) {
        for _ in 0..random.u32(0..=most_per_second) {
            // A third of the rows lie on the edge of a batch.
            times.push(second + random.i64(-250..1250).clamp(0, 999));
        }
    }
    let mut rows: Vec<_> = (0..)
        .zip(times)
        .map(|(id, time)| row(random, id, time))
        .collect();
    rows.sort_by_key(|row| row.arrival);
    rows
}

impl Data {
    pub fn generate(random: &mut Rng) -> Self {
        let gap_start = random.i64(2..14) * 1000;
        let gap = gap_start..gap_start + random.i64(2..8) * 1000;
        let label = |random: &mut Rng, weight| json!({"item": item(random), "label": format!("label-{}", weight % 3), "weight": weight});
        let mut labels: Vec<_> = (1..6).map(|weight| label(random, weight)).collect();
        labels.push(json!({"item": "warm", "label": null, "weight": 7}));
        Self {
            sources: [
                ("events", rows(random, 12, &gap)),
                ("orders", rows(random, 3, &gap)),
            ],
            labels,
        }
    }

    pub fn declare_in(&self, job: &mut Job) {
        for (name, _) in &self.sources {
            add_source(job, name, COLUMNS);
        }
        let columns = "item TEXT, label TEXT, weight BIGINT";
        job.set(
            "tables.labels",
            json!({"type": "file", "path": "labels.jsonl", "columns": columns}),
        );
        append(job, "labels", &self.labels);
    }

    pub fn append_arrivals(&self, job: &Job, arrivals: Range<i64>) {
        for (name, rows) in &self.sources {
            let arrived = rows.iter().filter(|row| arrivals.contains(&row.arrival));
            append(job, name, arrived.map(|row| &row.fields));
        }
    }

    pub fn append_shuffled(&self, job: &Job, random: &mut Rng) {
        for (name, rows) in &self.sources {
            let mut lines: Vec<_> = rows.iter().map(|row| &row.fields).collect();
            random.shuffle(&mut lines);
            append(job, name, lines);
        }
    }
}

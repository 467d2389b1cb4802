//! Avro in and out, against bytes that fastavro wrote: see `scripts/record_avro_cases.py`.

mod files;
mod kafka;
mod registry_faults;
mod typed;

use crate::harness::*;
use crate::many_streams::read_from_repository;

const ORDER_COLUMNS: &str = "id BIGINT, item TEXT, price DECIMAL(10, 2), ts TIMESTAMP, \
    note TEXT, buyer STRUCT<city TEXT>";

/// A schema's JSON, and values written with it.
struct Case {
    schema: String,
    values: Vec<Vec<u8>>,
}

fn case(name: &str) -> Case {
    let cases: Value =
        serde_json::from_str(&read_from_repository("tests/data/avro/cases.json")).unwrap();
    let bytes = |hex: &Value| {
        let hex = hex.as_str().unwrap();
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect()
    };
    let values = cases[name]["values"].as_array().unwrap();
    Case {
        schema: text(&cases[name], "schema").to_owned(),
        values: values.iter().map(bytes).collect(),
    }
}

/// The row of the one value in the case `order_1`.
fn first_order() -> Value {
    json!({
        "id": 1, "item": "tea", "price": 2.5, "ts": "2024-02-29T12:00:00.123Z",
        "note": "gift", "buyer": null,
    })
}

/// Prints the rows of the Avro in `topic`, once it is told of a schema or a registry.
fn reading(topic: &Topic) -> Job {
    Job::by_arrival_time(topic)
        .with("sources.events.format", "avro")
        .with("sources.events.columns", ORDER_COLUMNS)
        .query("SELECT * FROM events")
        .console_sink()
}

fn values(topic: &Topic) -> Vec<Vec<u8>> {
    let records = topic.records().into_iter();
    records.map(|record| record.value.unwrap()).collect()
}

/// The reason of each dead letter holds the text at the same place in `causes`.
#[track_caller]
fn assert_reasons(letters: &[Value], causes: &[&str]) {
    assert_eq!(letters.len(), causes.len(), "{letters:#?}");
    for (letter, cause) in letters.iter().zip(causes) {
        assert!(text(letter, "reason").contains(cause), "{letter}");
    }
}

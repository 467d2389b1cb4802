//! Avro in the typed API.

use std::collections::BTreeMap;

use panewise::testing::Batches;
use panewise::{AvroSchema, AvroSink, Feed, KafkaSink, SchemaRegistry, StreamingContext, Until};
use serde::{Deserialize, Serialize};

use super::*;
use crate::harness::typed::{from_start, settings};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Everything {
    id: i64,
    small: i32,
    flag: bool,
    ratio: f32,
    score: f64,
    name: panewise::Text,
    note: Option<String>,
    raw: Vec<u8>,
    code: [u8; 2],
    state: State,
    price: f64,
    total: String,
    uid: String,
    day: String,
    clock: i32,
    millis: i64,
    micros: String,
    wall: String,
    tags: Vec<String>,
    counts: BTreeMap<String, i64>,
    place: Value,
    lines: Vec<(String, u8)>,
    chain: Option<Link>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum State {
    New,
    Paid,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Link {
    n: i32,
    next: Option<Box<Link>>,
}

#[test]
fn every_type_is_read_into_a_struct_and_written_back_as_it_came() {
    let (registry, every) = (StandInRegistry::start(), case("every_type"));
    let (input, output, folder) = (Topic::new(1), Topic::new(1), tempfile::tempdir().unwrap());
    let id = registry.add(&every.schema);
    input.send_records(every.values.iter().map(|value| Record::framed(id, value)));
    input.send_records([Record::framed(id, &every.values[0][..40])]);

    let ssc = StreamingContext::with_settings(settings(folder.path(), Until::Drained));
    let client = SchemaRegistry::new(registry.url());
    let stream = ssc.stream("input", Feed::avro(from_start(&input), client.clone()));
    let batches = Batches::<Everything>::new();
    batches.capture(&stream);
    let sink = KafkaSink::new(Broker::shared().address, &output.name);
    let sink = AvroSink::new(sink, AvroSchema::parse(&every.schema).unwrap());
    stream.sink("output", sink.registry(client, "copies"));
    ssc.start().unwrap().wait().unwrap();

    let read: Vec<_> = batches
        .take()
        .into_iter()
        .flat_map(|(_, rows)| rows)
        .collect();
    let link = |n, next: Option<Link>| {
        Some(Link {
            n,
            next: next.map(Box::new),
        })
    };
    let expected = Everything {
        id: 9_007_199_254_740_993,
        small: 64,
        flag: true,
        ratio: 1.5,
        score: 0.1,
        name: "größer \"東京\"".into(),
        note: Some("a note".into()),
        raw: b"plain".to_vec(),
        code: *b"de",
        state: State::Paid,
        price: 1.28,
        total: "12345678901.2345".into(),
        uid: "123e4567-e89b-12d3-a456-426614174000".into(),
        day: "2024-02-29".into(),
        clock: 86_399_999,
        millis: 1_709_208_000_123,
        micros: "2024-02-29T12:00:00.123456Z".into(),
        wall: "2024-02-29T12:00:00.123".into(),
        tags: vec!["a".into(), String::new()],
        counts: [("x".into(), 1), ("y".into(), -2)].into(),
        place: json!({"city": "Oslo", "point": {"x": -2.5}}),
        lines: vec![("p".into(), 1), ("q".into(), 2)],
        chain: link(1, link(2, None)),
    };
    assert_eq!((read.len(), &read[0]), (2, &expected));
    assert_eq!(values(&output), values(&input)[..2]);
    let letters = OutputFolder(folder.path().join("dead-letters")).rows();
    assert_reasons(&letters, &["the record ends too soon"]);
}

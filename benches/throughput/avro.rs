//! `ads` in JSON beside the same events in Avro, whose schema comes from a registry.
//!
//! `BENCH_SECONDS` sets how many seconds of events there are.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::events::{AdEvent, EVENTS_PER_SECOND, ad_events};
use crate::topic::{PLAIN, filled};
use crate::usage::measure;
use crate::workload::Workload;
use crate::{Program, SHORT_EVENTS, Setup, median};

/// Every field is written as it is in JSON, so that no text is spared by an enum.
fn schema() -> String {
    let time = json!({"type": "long", "logicalType": "timestamp-millis"});
    let fields = [
        ("user_id", json!("string")),
        ("page_id", json!("string")),
        ("ad_id", json!("long")),
        ("ad_type", json!("string")),
        ("event_type", json!("string")),
        ("cost", json!("long")),
        ("ts", time),
        ("ip", json!("string")),
    ];
    let fields = fields.map(|(name, of)| json!({"name": name, "type": of}));
    json!({"type": "record", "name": "AdEvent", "fields": fields}).to_string()
}

fn long(number: u64) -> Vec<u8> {
    let (mut bytes, mut zigzag) = (Vec::new(), number << 1);
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
    bytes
}

fn string(text: impl ToString) -> Vec<u8> {
    let text = text.to_string();
    [long(text.len() as u64), text.into_bytes()].concat()
}

fn record(event: AdEvent) -> Vec<u8> {
    let parts = [
        vec![0, 0, 0, 0, 1],
        string(event.user_id),
        string(event.page_id),
        long(event.ad_id),
        string(event.ad_type),
        string(event.event_type),
        long(event.cost),
        long(event.ts as u64),
        string(event.ip),
    ];
    parts.concat()
}

/// Gives the schema to whoever asks. A job asks once, so a real registry would change nothing.
fn start_registry() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let body = json!({"schema": schema()}).to_string();
    let answer = format!(
        "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            (BufReader::new(&stream).lines()).find(|line| line.as_ref().unwrap().is_empty());
            stream.write_all(answer.as_bytes()).unwrap();
        }
    });
    url
}

pub fn run(brokers: &str, runs: usize) {
    let seconds = std::env::var("BENCH_SECONDS").map_or(200, |text| text.parse().unwrap());
    let sizes = [SHORT_EVENTS, seconds * EVENTS_PER_SECOND];
    let expected = sizes.map(|events| Workload::Ads.expected(events));
    let registry = format!("sources.events.registry={}", start_registry());
    let in_avro = |events| filled(brokers, "ads-avro", PLAIN, events, ad_events().map(record));
    let formats = [
        (
            "JSON",
            sizes.map(|events| Workload::Ads.topic(brokers, events)),
            &[][..],
        ),
        (
            "Avro",
            sizes.map(in_avro),
            &["--set", "sources.events.format=avro", "--set", &registry],
        ),
    ];
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..runs {
        for ((format, topics, settings), rates) in formats.iter().zip(&mut rates) {
            let [short, long] = [0, 1].map(|size| {
                let setup = Setup::new(brokers, &topics[size], Workload::Ads);
                let usage = measure(setup.command(Program::JobFile, "--drain").args(*settings));
                let is_right = Workload::Ads.digest(setup.results()) == expected[size];
                assert!(is_right, "{format} gave a wrong result");
                usage.cpu_seconds
            });
            rates.push((sizes[1] - sizes[0]) as f64 / 1e6 / (long - short));
        }
    }
    println!("\n| `ads` in | M events per CPU-second |\n| --- | --- |");
    for ((format, ..), mut rates) in formats.into_iter().zip(rates) {
        rates.sort_by(f64::total_cmp);
        let (least, most) = (rates[0], rates[runs - 1]);
        println!("| {format} | {:.2} ({least:.2}–{most:.2}) |", median(rates));
    }
}

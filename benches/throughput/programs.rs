//! The programs that run as children of the benchmark: the floors, and the typed jobs.

use std::hint::black_box;
use std::time::Duration;

use compact_str::CompactString;
use hashbrown::HashMap;
use jiter::{Jiter, NumberInt};
use panewise::source::{Opening, Polled, Source};
use panewise::{
    EventTime, Feed, FileFormat, FileSink, KafkaSource, Settings, Start, StreamingContext, Text,
    Until, seconds,
};
use serde::{Deserialize, Serialize};

use crate::events::campaigns;

pub fn run(program: &str) {
    let variable = |name| std::env::var(name).unwrap();
    let source = KafkaSource::new(variable("BROKERS"), [variable("TOPIC")]).start(Start::Earliest);
    match program {
        "words-floor" => words_floor(source),
        "ads-floor" => ads_floor(source),
        "ads-typed" => ads_typed(source).unwrap(),
        "hot-floor" => hot_floor(source),
        "words-typed" => words_typed(source).unwrap(),
        _ => panic!("there is no program {program}"),
    }
}

/// The engine's own batch consume loop, with nothing around it.
pub fn consume(mut source: KafkaSource, mut each: impl FnMut(&[u8])) {
    let mut opening = Opening::default();
    (opening.job, opening.until_end) = ("floor".to_owned(), true);
    let mut partitions = source.open(&opening).unwrap();
    let reader = std::thread::current();
    for partition in &mut partitions {
        let reader = reader.clone();
        partition.wake_with(std::sync::Arc::new(move || reader.unpark()));
    }
    while !partitions.is_empty() {
        let mut is_idle = true;
        partitions.retain_mut(|partition| match partition.poll().unwrap() {
            Polled::Records(chunk) => {
                chunk.records().iter().for_each(|record| each(record.value));
                is_idle = false;
                true
            }
            Polled::Pending => true,
            Polled::Finished => false,
        });
        if is_idle {
            std::thread::park_timeout(Duration::from_millis(10));
        }
    }
}

fn words_floor(source: KafkaSource) {
    let mut counts = HashMap::<CompactString, u64>::new();
    consume(source, |line| {
        for word in str::from_utf8(line).unwrap().split_ascii_whitespace() {
            match counts.get_mut(word) {
                Some(count) => *count += 1,
                None => drop(counts.insert(word.into(), 1)),
            }
        }
    });
    black_box(counts);
}

fn ads_floor(source: KafkaSource) {
    let campaigns: HashMap<u64, u64> = campaigns().collect();
    let mut totals = HashMap::<u64, (u64, i64)>::new();
    consume(source, |event| {
        let (mut json, mut numbers, mut is_view) = (Jiter::new(event), [0; 3], false);
        let mut key = json.next_object_bytes().unwrap();
        while let Some(name) = key {
            let number = [&b"ad_id"[..], b"cost", b"ts"]
                .iter()
                .position(|known| *known == name);
            match number {
                Some(field) => {
                    let NumberInt::Int(number) = json.next_int().unwrap();
                    numbers[field] = number;
                }
                None if name == b"event_type" => is_view = json.next_bytes().unwrap() == b"view",
                None => json.next_skip().unwrap(),
            }
            key = json.next_key_bytes().unwrap();
        }
        if is_view {
            let (count, cost) = totals.entry(campaigns[&(numbers[0] as u64)]).or_default();
            (*count, *cost) = (*count + 1, *cost + numbers[1]);
        }
    });
    black_box(totals);
}

fn hot_floor(source: KafkaSource) {
    let mut auctions = HashMap::<i64, (u64, i64)>::new();
    consume(source, |bid| {
        let (mut json, mut fields) = (Jiter::new(bid), [0; 4]);
        let mut key = json.next_object_bytes().unwrap();
        while let Some(name) = key {
            let field = [&b"auction"[..], b"price", b"ts"]
                .iter()
                .position(|known| *known == name);
            let NumberInt::Int(number) = json.next_int().unwrap();
            fields[field.unwrap_or(3)] = number;
            key = json.next_key_bytes().unwrap();
        }
        let (count, highest) = auctions.entry(fields[0]).or_default();
        (*count, *highest) = (*count + 1, fields[1].max(*highest));
    });
    black_box(auctions);
}

#[derive(Clone, Serialize, Deserialize)]
struct Count {
    word: Text,
    n: u64,
}

fn draining_context() -> panewise::Result<StreamingContext> {
    let mut settings = Settings::new("job", seconds(1)).layered(None)?;
    settings.until = Until::Drained;
    Ok(StreamingContext::with_settings(settings))
}

fn words_typed(source: KafkaSource) -> panewise::Result<()> {
    let ssc = draining_context()?;
    ssc.stream("lines", Feed::text(source))
        .flat_map(|line| line.words())
        .map(|word| (word, 1))
        .reduce_by_key_and_window_with_inverse(|a, b| a + b, |a, b| a - b, seconds(4), seconds(1))
        .map(|(word, n)| Count { word, n })
        .sink("results", FileSink::new("results", FileFormat::Json));
    ssc.run()
}

#[derive(Clone, Deserialize)]
struct AdEvent {
    ad_id: u64,
    event_type: Text,
    cost: i64,
    ts: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Views {
    until: String,
    campaign: u64,
    n: u64,
    cost: i64,
}

fn ads_typed(source: KafkaSource) -> panewise::Result<()> {
    let ssc = draining_context()?;
    let campaigns = ssc.broadcast(campaigns().collect::<HashMap<_, _>>());
    let events = Feed::json(source).event_time(EventTime::default(), |event: &AdEvent| event.ts);
    ssc.stream("events", events)
        .filter(|event| event.event_type == "view")
        .map_with(&campaigns, |view, campaigns| {
            (campaigns[&view.ad_id], (1, view.cost))
        })
        .reduce_by_key_and_window(|a, b| (a.0 + b.0, a.1 + b.1), seconds(10), seconds(1))
        .transform(|totals, time| {
            let until = jiff::Timestamp::from_millisecond(time).unwrap().to_string();
            totals.into_iter().map(move |(campaign, (n, cost))| Views {
                until: until.clone(),
                campaign,
                n,
                cost,
            })
        })
        .sink("results", FileSink::new("results", FileFormat::Json));
    ssc.run()
}

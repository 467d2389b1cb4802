//! Seeded records, the topics that hold them, and the results that they must give.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::Value;

const PARTITIONS: i32 = 4;
pub const EVENTS_PER_SECOND: u64 = 50_000;
/// November 2023, on a multiple of every slide.
const FIRST_TIME: i64 = 1_700_000_000_000;
const SEED: u64 = 1;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Workload {
    /// Lines of ten words, Zipf over 50,000.
    Words,
    /// Bids on auctions, Zipf over 1,000,000, counted over a window of this many seconds.
    Hot(i64),
}

fn zipf(random: &mut fastrand::Rng, over: f64) -> u64 {
    over.powf(random.f64()) as u64
}

fn time_of(event: u64) -> i64 {
    FIRST_TIME + (event * 1000 / EVENTS_PER_SECOND) as i64
}

/// Each is an auction, a bidder and a price.
fn bids() -> impl Iterator<Item = (u64, u64, u64)> {
    let mut random = fastrand::Rng::with_seed(SEED);
    std::iter::repeat_with(move || {
        (
            zipf(&mut random, 1e6),
            random.u64(..10_000),
            random.u64(..10_000),
        )
    })
}

fn lines() -> impl Iterator<Item = [u64; 10]> {
    let mut random = fastrand::Rng::with_seed(SEED);
    std::iter::repeat_with(move || std::array::from_fn(|_| zipf(&mut random, 50_000.0)))
}

impl Workload {
    fn records(self) -> Box<dyn Iterator<Item = String>> {
        let line = |words: [u64; 10]| {
            let mut line = String::new();
            words
                .iter()
                .for_each(|word| write!(line, "w{word} ").unwrap());
            line.pop();
            line
        };
        let bid = |((auction, bidder, price), event)| {
            format!(
                r#"{{"auction":{auction},"bidder":{bidder},"price":{price},"ts":{}}}"#,
                time_of(event)
            )
        };
        match self {
            Self::Words => Box::new(lines().map(line)),
            Self::Hot(_) => Box::new(bids().zip(0..).map(bid)),
        }
    }

    /// A topic that holds the first `events`. One that an earlier run filled is used again.
    pub fn topic(self, brokers: &str, events: u64) -> String {
        let topic = format!(
            "bench-{}-{events}",
            if self == Self::Words { "words" } else { "bids" }
        );
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers);
        let admin: AdminClient<DefaultClientContext> = config.create().unwrap();
        let new =
            NewTopic::new(&topic, PARTITIONS, TopicReplication::Fixed(1)).set("retention.ms", "-1");
        let created =
            futures::executor::block_on(admin.create_topics([&new], &AdminOptions::new())).unwrap();
        let producer: BaseProducer = config.set("enable.idempotence", "true").create().unwrap();
        if created[0].is_ok() {
            eprintln!("filling {topic}");
            for (record, event) in self.records().zip(0..events) {
                let partition = (event % PARTITIONS as u64) as i32;
                let mut unsent = BaseRecord::<(), _>::to(&topic)
                    .partition(partition)
                    .timestamp(time_of(event))
                    .payload(&record);
                while let Err((_, again)) = producer.send(unsent) {
                    producer.poll(Duration::from_millis(2));
                    unsent = again;
                }
            }
            producer.flush(PATIENCE).unwrap();
        }
        let end = |partition| {
            producer
                .client()
                .fetch_watermarks(&topic, partition, PATIENCE)
                .unwrap()
                .1 as u64
        };
        assert_eq!(
            (0..PARTITIONS).map(end).sum::<u64>(),
            events,
            "{topic} is half full; restart the broker"
        );
        topic
    }

    /// What the rows of a right run over `events` come to in [`Workload::digest`].
    pub fn expected(self, events: u64) -> BTreeMap<String, u64> {
        let Self::Hot(seconds) = self else {
            // Each word is in four windows, wherever the batches happen to be cut.
            let mut counts = vec![0; 50_001];
            lines()
                .take(events as usize)
                .flatten()
                .for_each(|word| counts[word as usize] += 4);
            return counts
                .into_iter()
                .enumerate()
                .filter(|(_, n)| *n > 0)
                .map(|(word, n)| (format!("w{word}"), n))
                .collect();
        };
        let (per_slide, panes) = (2 * EVENTS_PER_SECOND as usize, seconds as usize / 2);
        let all: Vec<_> = bids()
            .take(events as usize)
            .map(|(auction, _, price)| (auction as u32, price as u32))
            .collect();
        let slides: Vec<_> = all.chunks(per_slide).collect();
        let highest = |slide: &&[(u32, u32)]| {
            let mut prices = HashMap::<u32, u32>::new();
            // Only the commonest auctions can lead.
            for (auction, price) in slide.iter().filter(|(auction, _)| *auction < 100) {
                prices
                    .entry(*auction)
                    .and_modify(|highest| *highest = *price.max(highest))
                    .or_insert(*price);
            }
            prices
        };
        let prices: Vec<_> = slides.iter().map(highest).collect();
        let (mut counts, mut expected) = (vec![0_u64; 1_000_001], BTreeMap::new());
        for newest in 0..slides.len() + panes - 1 {
            slides
                .get(newest)
                .copied()
                .into_iter()
                .flatten()
                .for_each(|(auction, _)| counts[*auction as usize] += 1);
            let leaving = newest.checked_sub(panes).map(|oldest| slides[oldest]);
            leaving
                .into_iter()
                .flatten()
                .for_each(|(auction, _)| counts[*auction as usize] -= 1);
            let mut leaders: Vec<usize> = (0..100).collect();
            leaders.sort_by_key(|auction| std::cmp::Reverse(counts[*auction]));
            let until =
                jiff::Timestamp::from_millisecond(FIRST_TIME + 2000 * (newest as i64 + 1)).unwrap();
            for auction in &leaders[..10] {
                let window = prices
                    .iter()
                    .take(newest + 1)
                    .skip((newest + 1).saturating_sub(panes));
                let price = window
                    .filter_map(|prices| prices.get(&(*auction as u32)))
                    .max()
                    .unwrap();
                expected.insert(format!("\"{until}\" {auction} {price}"), counts[*auction]);
            }
        }
        expected
    }

    /// The auctions among the first `events` bids, each once for every slide that has it.
    pub fn keys_of_each_pane(events: u64) -> Vec<i64> {
        let mut last_slide = vec![u64::MAX; 1_000_001];
        let slides = (0..events).map(|event| event / (2 * EVENTS_PER_SECOND));
        let is_first = |((auction, ..), slide): &((u64, u64, u64), u64)| {
            std::mem::replace(&mut last_slide[*auction as usize], *slide) != *slide
        };
        bids()
            .zip(slides)
            .filter(is_first)
            .map(|((auction, ..), _)| auction as i64)
            .collect()
    }

    pub fn digest(self, rows: impl Iterator<Item = Value>) -> BTreeMap<String, u64> {
        let mut digest = BTreeMap::new();
        for row in rows {
            let key = match self {
                Self::Words => row["word"].as_str().unwrap().to_owned(),
                Self::Hot(_) => format!("{} {} {}", row["until"], row["auction"], row["price"]),
            };
            *digest.entry(key).or_default() += row["n"].as_u64().unwrap();
        }
        digest
    }
}

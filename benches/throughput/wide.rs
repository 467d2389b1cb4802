//! `hot` in the shapes that the headline leaves out: other keys, formats, topics and sinks.

use std::fmt::Write;
use std::process::Command;

use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::events::{Bid, EVENTS_PER_SECOND, bids};
use crate::topic::{Layout, PLAIN, count_and_delete, filled};
use crate::usage::{Usage, measure};
use crate::workload::{Workload, hot_auctions};
use crate::{Program, SHORT_EVENTS, Setup, median};

const EVENTS: u64 = 80 * EVENTS_PER_SECOND;
const WINDOW_SECONDS: i64 = 10;
const HOT: Workload = Workload::Hot(WINDOW_SECONDS);

/// What a right run writes.
#[derive(Clone, Copy)]
enum Outcome {
    TopTen,
    /// Every auction of every window.
    AllGroups,
    /// The bids of 5,000 or more.
    HighBids,
}

#[derive(Clone)]
struct Shape {
    name: &'static str,
    /// Shapes with the same name here share their topics.
    records: (&'static str, fn(&Bid) -> String),
    bids: fn() -> Box<dyn Iterator<Item = Bid>>,
    layout: Layout,
    sets: Vec<String>,
    outcome: Outcome,
    /// A file format, or `kafka`.
    sink: &'static str,
}

impl Shape {
    fn new(name: &'static str) -> Self {
        Self {
            name,
            records: ("bids", Bid::to_string),
            bids: || Box::new(bids()),
            layout: PLAIN,
            sets: Vec::new(),
            outcome: Outcome::TopTen,
            sink: "json",
        }
    }

    fn set(mut self, key: &str, value: &str) -> Self {
        self.sets.push(format!("{key}={value}"));
        self
    }

    fn reading(self, name: &'static str, columns: &str, record: fn(&Bid) -> String) -> Self {
        Self {
            records: (name, record),
            ..self
        }
        .set("sources.bids.columns", columns)
    }

    /// The top ten by `keys`, from which the expression `auction` gives the auction back.
    fn grouping(self, keys: &str, auction: &str, price: &str) -> Self {
        let sql = format!(
            "SELECT window_end() AS until, {auction} AS auction, count(*) AS n, \
             max({price}) AS price FROM bids GROUP BY {keys} ORDER BY n DESC LIMIT 10"
        );
        self.set("streams.top.sql", &sql)
    }

    fn all_groups(name: &'static str, sink: &'static str) -> Self {
        let sql = "SELECT window_end() AS until, auction, count(*) AS n FROM bids GROUP BY auction";
        Self {
            outcome: Outcome::AllGroups,
            sink,
            ..Self::new(name)
        }
        .set("streams.top.sql", sql)
    }

    fn on(name: &'static str, partitions: i32, compression: &'static str) -> Self {
        Self {
            layout: Layout {
                partitions,
                compression,
            },
            ..Self::new(name)
        }
    }
}

fn wide_record(bid: &Bid) -> String {
    let mut record = bid.to_string();
    record.pop();
    for field in 0..25 {
        let number = bid.bidder * field;
        write!(
            record,
            r#","count_{field}":{number},"label_{field}":"label {number}""#
        )
        .unwrap();
    }
    record + "}"
}

fn shapes() -> Vec<Shape> {
    let flat = "auction BIGINT, bidder BIGINT, price BIGINT, ts TIMESTAMP";
    let named = |name| {
        let columns = "lot TEXT, house TEXT, item BIGINT, price BIGINT, ts TIMESTAMP";
        Shape::new(name).reading("named", columns, |Bid { auction, price, ts, .. }| {
            let (house, item) = (auction % 100, auction / 100);
            format!(r#"{{"lot":"auctions/lot/{auction:023}","house":"house-{house}","item":{item},"price":{price},"ts":{ts}}}"#)
        })
    };
    let skewed = || -> Box<dyn Iterator<Item = Bid>> {
        Box::new(bids().map(|bid| Bid {
            auction: if bid.bidder < 9000 { 1 } else { bid.auction },
            ..bid
        }))
    };
    let nested = "bid STRUCT<lot STRUCT<id BIGINT>, price BIGINT>, tags TEXT[], ts TIMESTAMP";
    let filter = "SELECT * FROM bids WHERE price >= 5000";
    vec![
        Shape::new("plain"),
        named("text-key").grouping("lot", "CAST(substr(lot, 14) AS BIGINT)", "price"),
        named("two-keys").grouping("house, item", "item * 100 + CAST(substr(house, 7) AS BIGINT)", "price"),
        Shape { bids: skewed, ..Shape::new("skewed") }.reading("skewed", flat, Bid::to_string),
        Shape::new("wide-json").reading("wide", flat, wide_record),
        Shape::new("nested-json")
            .reading("nested", nested, |Bid { auction, bidder, price, ts }| {
                format!(r#"{{"bid":{{"lot":{{"id":{auction}}},"price":{price}}},"tags":["web","b{bidder}"],"ts":{ts}}}"#)
            })
            .grouping("bid.lot.id", "bid.lot.id", "bid.price"),
        Shape::new("text-times").reading("dated", flat, |Bid { auction, bidder, price, ts }| {
            let ts = jiff::Timestamp::from_millisecond(*ts).unwrap();
            format!(r#"{{"auction":{auction},"bidder":{bidder},"price":{price},"ts":"{ts:.3}"}}"#)
        }),
        Shape::new("csv")
            .reading("csv", flat, |bid| format!("{},{},{},{}", bid.auction, bid.bidder, bid.price, bid.ts))
            .set("sources.bids.format", "csv"),
        Shape::on("gzip", 4, "gzip"),
        Shape::on("snappy", 4, "snappy"),
        Shape::on("lz4", 4, "lz4"),
        Shape::on("zstd", 4, "zstd"),
        Shape::on("1-partition", 1, "none"),
        Shape::on("256-partitions", 256, "none"),
        Shape::new("50ms-batches").set("batch_interval", "50ms"),
        Shape { outcome: Outcome::HighBids, sink: "kafka", ..Shape::new("filter-to-kafka") }
            .set("streams.top.sql", filter)
            .set("streams.top.window", "1s")
            .set("streams.top.slide", "1s"),
        Shape::all_groups("all-to-json", "json"),
        Shape::all_groups("all-to-csv", "csv"),
        Shape::all_groups("all-to-parquet", "parquet"),
        Shape::all_groups("all-to-kafka", "kafka"),
    ]
}

/// How many auctions all windows hold together.
fn groups(bids: impl Iterator<Item = Bid>) -> u64 {
    let (mut covered_until, mut groups) = (vec![0; 1_000_001], 0);
    for (bid, event) in bids.zip(0..) {
        let first = event / (2 * EVENTS_PER_SECOND);
        let end = first + WINDOW_SECONDS as u64 / 2;
        groups += end
            - first.max(std::mem::replace(
                &mut covered_until[bid.auction as usize],
                end,
            ));
    }
    groups
}

impl Shape {
    fn run(&self, brokers: &str, events: u64) -> Usage {
        let (name, record) = self.records;
        let bids = || (self.bids)().take(events as usize);
        let topic = filled(
            brokers,
            name,
            self.layout,
            events,
            bids().map(|bid| record(&bid)),
        );
        let setup = Setup::new(brokers, &topic, HOT);
        let output = format!("bench-output-{}", fastrand::u64(..));
        let mut job = setup.command(Program::JobFile, "--drain");
        job.args(self.sets.iter().flat_map(|set| ["--set", set]));
        self.add_sink(&setup, &mut job, brokers, &output);
        let usage = measure(&mut job);
        let rows = || match self.sink {
            "kafka" => count_and_delete(brokers, &output),
            format => setup.files().map(|file| count_rows(&file, format)).sum(),
        };
        let is_right = match self.outcome {
            Outcome::TopTen => HOT.digest(setup.results()) == hot_auctions(bids(), WINDOW_SECONDS),
            Outcome::AllGroups => rows() == groups(bids()),
            Outcome::HighBids => rows() == bids().filter(|bid| bid.price >= 5000).count() as u64,
        };
        assert!(is_right, "{} gave a wrong result on {topic}", self.name);
        usage
    }

    fn add_sink(&self, setup: &Setup, job: &mut Command, brokers: &str, topic: &str) {
        if self.sink != "kafka" {
            job.args(["--set", &format!("sinks.results.format={}", self.sink)]);
            return;
        }
        crate::topic::create(brokers, topic, PLAIN.partitions);
        let path = setup.folder.path().join("job.toml");
        let text = std::fs::read_to_string(&path).unwrap();
        let (streams, _) = text.split_once("[sinks.results]").unwrap();
        let sink =
            format!("type = 'kafka'\nfrom = 'top'\nbrokers = '{brokers}'\ntopic = '{topic}'");
        std::fs::write(path, format!("{streams}[sinks.results]\n{sink}\n")).unwrap();
    }
}

fn count_rows(file: &std::path::Path, format: &str) -> u64 {
    if format == "parquet" {
        let reader = SerializedFileReader::try_from(file).unwrap();
        return reader.metadata().file_metadata().num_rows() as u64;
    }
    let lines = memchr::memchr_iter(b'\n', &std::fs::read(file).unwrap()).count() as u64;
    lines - u64::from(format == "csv")
}

/// Times the shapes that are among `chosen`, or all if none is.
pub fn run(brokers: &str, runs: usize, chosen: &[String]) {
    let mut shapes = shapes();
    let is_chosen = |shape: &Shape| chosen.iter().any(|name| name == shape.name);
    if shapes.iter().any(is_chosen) {
        shapes.retain(is_chosen);
    }
    println!("\n| shape | M events per CPU-second | M events per second | peak MiB |");
    println!("| --- | ---: | ---: | ---: |");
    for shape in shapes {
        let pair = |_| [SHORT_EVENTS, EVENTS].map(|events| shape.run(brokers, events));
        let usages: Vec<_> = (0..runs).map(pair).collect();
        let rate = |of: fn(&Usage) -> f64| {
            let millions = (EVENTS - SHORT_EVENTS) as f64 / 1e6;
            median(
                usages
                    .iter()
                    .map(|[short, long]| millions / (of(long) - of(short)))
                    .collect(),
            )
        };
        println!(
            "| {} | {:.2} | {:.2} | {:.0} |",
            shape.name,
            rate(|usage| usage.cpu_seconds),
            rate(|usage| usage.seconds),
            median(usages.iter().map(|[_, long]| long.peak_mebibytes).collect()),
        );
    }
}

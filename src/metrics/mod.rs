//! Counters and latency histograms, and their lines in the log.

mod activity;
mod history;
mod letters;
mod trend;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram as Buckets;
use serde::Serialize;

pub(crate) use self::activity::{Activity, Load, Outage};
use self::history::History;
pub(crate) use self::history::Point;
pub(crate) use self::letters::{LatestLetters, Letter, clip};
pub(crate) use self::trend::Trend;
use crate::time::Time;

/// The longest latency that a histogram tells apart: an hour, in microseconds.
const LONGEST_MICROS: u64 = 3_600_000_000;

/// The upper bounds of the buckets that Prometheus gets.
const BUCKET_SECONDS: [f64; 16] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
    60.0,
];

/// What a latency measures. All but the first begin where the one before ends, or span them all.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Latency {
    /// From when a step could begin until its tick.
    TickDelay,
    /// From the tick until every operator has finished the step.
    Processing,
    /// From then until a sink has the output.
    Commit,
    /// From when the step could begin until a sink has the output.
    EndToEnd,
}

const LATENCY_NAMES: [&str; 4] = ["tick_delay", "processing", "commit", "end_to_end"];

/// A number that only grows.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Latencies and the record count since some instant.
struct Period {
    began: Instant,
    records_before: u64,
    latencies: [Histogram<u64>; 4],
}

impl Period {
    fn new(records_before: u64) -> Self {
        let histogram =
            |_| Histogram::new_with_bounds(1, LONGEST_MICROS, 2).expect("the bounds are valid");
        Self {
            began: Instant::now(),
            records_before,
            latencies: std::array::from_fn(histogram),
        }
    }

    fn percentiles(&self) -> impl Iterator<Item = Percentiles> {
        let ms = |micros: u64| micros as f64 / 1000.0;
        let stages = LATENCY_NAMES.into_iter().zip(&self.latencies);
        stages.map(move |(stage, histogram)| Percentiles {
            stage,
            count: histogram.len(),
            p50: ms(histogram.value_at_quantile(0.5)),
            p99: ms(histogram.value_at_quantile(0.99)),
            max: ms(histogram.max()),
        })
    }
}

/// One kind of latency over some period, in milliseconds.
#[derive(Serialize)]
pub(crate) struct Percentiles {
    stage: &'static str,
    count: u64,
    p50: f64,
    p99: f64,
    max: f64,
}

/// A job's measurements, shared by its actors.
pub(crate) struct Metrics {
    pub records: Counter,
    pub tombstones: Counter,
    pub dead_letters: Counter,
    pub late: Counter,
    /// What shards have sent each other, before compression.
    pub shuffled_bytes: Counter,
    pub latest_letters: LatestLetters,
    /// Times the printing of results.
    pub console: Arc<Activity>,
    history: Mutex<History>,
    buckets: [Buckets; 4],
    recent: Mutex<Period>,
    whole_run: Mutex<Period>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            records: Counter::default(),
            tombstones: Counter::default(),
            dead_letters: Counter::default(),
            late: Counter::default(),
            shuffled_bytes: Counter::default(),
            latest_letters: LatestLetters::default(),
            console: Arc::default(),
            history: Mutex::default(),
            buckets: std::array::from_fn(|_| Buckets::new(BUCKET_SECONDS)),
            recent: Mutex::new(Period::new(0)),
            whole_run: Mutex::new(Period::new(0)),
        }
    }
}

impl Metrics {
    pub fn record(&self, latency: Latency, took: Duration) {
        for period in [&self.recent, &self.whole_run] {
            period.lock().latencies[latency as usize].saturating_record(took.as_micros() as u64);
        }
        self.buckets[latency as usize].observe(took.as_secs_f64());
        self.history.lock().record(latency, took, Instant::now());
    }

    /// Adds the present, which the wall clock calls `time`, to the charts.
    pub fn add_point(&self, now: Instant, time: Time) {
        self.history.lock().add_point(now, time, self.records.get());
    }

    pub fn points(&self) -> Vec<Point> {
        self.history.lock().points.iter().copied().collect()
    }

    /// Over the whole run.
    pub fn percentiles(&self) -> Vec<Percentiles> {
        self.whole_run.lock().percentiles().collect()
    }

    /// Over the whole run, by stage.
    pub fn histograms(&self) -> impl Iterator<Item = (&'static str, &Buckets)> {
        LATENCY_NAMES.into_iter().zip(&self.buckets)
    }

    /// Logs the time since the last report.
    pub fn report_recent(&self, lag: u64) {
        let period = std::mem::replace(&mut *self.recent.lock(), Period::new(self.records.get()));
        self.report(&period, "interval", lag);
    }

    /// Logs the time since the job began.
    pub fn report_whole_run(&self, lag: u64) {
        self.report(&self.whole_run.lock(), "run", lag);
    }

    fn report(&self, period: &Period, over: &str, lag: u64) {
        let records = self.records.get();
        let rate = (records - period.records_before) as f64 / period.began.elapsed().as_secs_f64();
        tracing::info!(
            over,
            records,
            records_per_second = rate as u64,
            lag,
            dead_letters = self.dead_letters.get(),
            late = self.late.get(),
            tombstones = self.tombstones.get(),
            shuffled_bytes = Some(self.shuffled_bytes.get()).filter(|bytes| *bytes > 0),
            "progress"
        );
        for Percentiles {
            stage,
            count,
            p50,
            p99,
            max,
        } in period.percentiles()
        {
            tracing::info!(over, stage, unit = "ms", count, p50, p99, max, "latency");
        }
    }
}

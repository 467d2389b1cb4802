//! A job at one moment, read off its board. The page, `/metrics` and `/healthz` all show this.

use std::sync::atomic::Ordering;

use serde::Serialize;

use super::backlog::Estimate;
use super::board::{InstanceGauges, SourceGauges};
use super::diagnosis::Diagnosis;
use super::outline::{SinkOutline, StreamOutline};
use super::preview::Preview;
use super::{Board, Status};
use crate::checkpoint::Stored;
use crate::engine::{DEAD_LETTERS, Lane, SourceNode};
use crate::metrics::{Letter, Load, Percentiles, Point};
use crate::state::process_status;
use crate::time::{DAWN, NEVER, Time};

#[derive(Default, Serialize)]
pub(super) struct View {
    pub name: String,
    pub version: &'static str,
    pub now: Time,
    pub uptime_seconds: f64,
    pub stalled_after_seconds: f64,
    /// `None` once the job runs.
    pub launch: Option<Load>,
    /// The shards that this process runs, if the job is distributed.
    pub shards: Option<Vec<usize>>,
    pub interval_ms: i64,
    pub sources: Vec<SourceView>,
    pub workers: Vec<Load>,
    pub streams: Vec<StreamView>,
    pub sinks: Vec<SinkView>,
    pub journal: Load,
    pub console: Load,
    pub steps: u64,
    /// How long the present step has run.
    pub step_seconds: f64,
    /// How long reading has got nowhere, although there is more to read.
    pub standstill_seconds: f64,
    pub checkpoint: Option<CheckpointView>,
    pub dead_letters: u64,
    pub dead_letters_per_second: f64,
    pub late: u64,
    pub tombstones: u64,
    pub resident_bytes: Option<u64>,
    pub memory_limit_bytes: u64,
    pub spilled_bytes: u64,
}

#[derive(Default, Serialize)]
pub(super) struct SourceView {
    pub name: String,
    pub records: u64,
    pub records_per_second: f64,
    pub backlog: Option<Estimate>,
    /// Under event time, how long a silent partition is waited for.
    pub idle_seconds: Option<f64>,
    pub closes_when_quiet: bool,
    pub watermark: Option<Time>,
    pub partitions: Vec<PartitionView>,
    pub load: Load,
}

#[derive(Default, Serialize)]
pub(super) struct PartitionView {
    pub name: String,
    pub offset: i64,
    pub lag: u64,
    /// The part of the lag that is behind an open transaction.
    pub unreadable: u64,
    pub watermark: Option<Time>,
    pub silent_seconds: f64,
    pub is_idle: bool,
    pub is_finished: bool,
    /// Whether other partitions would close a batch, were it not for this one.
    pub holds_back: bool,
}

#[derive(Default, Serialize)]
pub(super) struct StreamView {
    #[serde(flatten)]
    pub outline: StreamOutline,
    pub keys: u64,
    pub stored_bytes: u64,
    /// By stage and instance.
    pub loads: Vec<Vec<Load>>,
}

#[derive(Default, Serialize)]
pub(super) struct SinkView {
    #[serde(flatten)]
    pub outline: SinkOutline,
    pub rows: u64,
    pub rows_per_second: f64,
    pub pending_bytes: u64,
    pub load: Load,
}

#[derive(Serialize)]
pub(super) struct CheckpointView {
    pub time: Time,
    pub bytes: u64,
}

/// All that the page shows.
#[derive(Serialize)]
pub(super) struct Page {
    #[serde(flatten)]
    view: View,
    #[serde(flatten)]
    diagnosis: Diagnosis,
    history: Vec<Point>,
    latencies: Vec<Percentiles>,
    /// By sink.
    results: Vec<Option<Preview>>,
    latest_dead_letters: Vec<Letter>,
}

impl Status {
    pub(super) fn view(&self) -> View {
        let starting = || View {
            launch: Some(self.launch.read()),
            ..View::default()
        };
        View {
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION"),
            uptime_seconds: self.began.elapsed().as_secs_f64(),
            stalled_after_seconds: self.stalled_after.as_secs_f64(),
            resident_bytes: process_status("VmRSS:").map(|bytes| bytes as u64),
            ..self
                .boards()
                .map_or_else(starting, |boards| View::of_shards(&boards))
        }
    }

    pub(super) fn page(&self) -> Page {
        let view = self.view();
        // The last shard has the sinks, and all share their metrics.
        let boards = self.boards().filter(|_| view.launch.is_none());
        let board = boards.as_ref().and_then(|boards| boards.last());
        let metrics = board.map(|board| &board.metrics);
        let results = board
            .iter()
            .flat_map(|board| &board.sinks)
            .take(view.sinks.len())
            .map(|sink| {
                let (time, sample) = sink.latest.lock().clone()?;
                let text = sample.into_text();
                Some(Preview { time, text })
            });
        let results = results.collect();
        Page {
            diagnosis: view.diagnose(),
            view,
            history: metrics.map(|it| it.points()).unwrap_or_default(),
            latencies: metrics.map(|it| it.percentiles()).unwrap_or_default(),
            results,
            latest_dead_letters: (metrics.map(|it| it.latest_letters.newest_first()))
                .unwrap_or_default(),
        }
    }
}

/// Leaves out the times that stand for "none yet" and "all".
fn real(time: Time) -> Option<Time> {
    (DAWN / 2..NEVER / 2).contains(&time).then_some(time)
}

impl Board {
    pub(super) fn view(&self) -> View {
        self.refresh();
        let (now, steps, stored) = (self.wall_clock.now(), *self.steps.lock(), self.stored());
        let standstill = self.standstill.lock().map(|(_, since)| since);
        let seconds = |since: std::time::Instant| since.elapsed().as_secs_f64();
        let sources = self.plan.sources.iter().zip(&self.sources);
        let streams = self.outline.streams.iter();
        View {
            now,
            interval_ms: self.plan.interval,
            sources: sources
                .map(|(it, gauges)| source(it, gauges, now))
                .collect(),
            workers: self.workers.iter().map(|worker| worker.read()).collect(),
            streams: streams.map(|it| self.stream(it, &stored)).collect(),
            sinks: (0..self.sinks.len())
                .map(|it| self.sink(it, &stored))
                .collect(),
            journal: self.journal.read(),
            console: self.metrics.console.read(),
            steps: steps.count,
            step_seconds: steps.running_since.map_or(0.0, seconds),
            standstill_seconds: standstill.map_or(0.0, seconds),
            checkpoint: self.plan.durable.then_some(CheckpointView {
                time: steps.last_stored,
                bytes: stored.bytes,
            }),
            dead_letters: self.metrics.dead_letters.get(),
            dead_letters_per_second: self.dead_letters.per_second(),
            late: self.metrics.late.get(),
            tombstones: self.metrics.tombstones.get(),
            memory_limit_bytes: self.plan.memory.limit() as u64,
            spilled_bytes: self.plan.memory.spilled_bytes() as u64,
            ..View::default()
        }
    }

    fn stream(&self, outline: &StreamOutline, stored: &Stored) -> StreamView {
        let stages = || outline.stages.iter().map(|stage| &self.instances[*stage]);
        let load = |instance: &InstanceGauges| instance.activity.read();
        let keys = |instance: &InstanceGauges| instance.keys.load(Ordering::Relaxed);
        let state = outline.stages.iter().filter_map(|it| stored.state.get(*it));
        StreamView {
            outline: outline.clone(),
            keys: stages().flatten().map(keys).sum(),
            stored_bytes: state.sum(),
            loads: stages().map(|it| it.iter().map(load).collect()).collect(),
        }
    }

    fn sink(&self, sink: usize, stored: &Stored) -> SinkView {
        let (outline, gauges) = (self.outline.sinks[sink].clone(), &self.sinks[sink]);
        let (rows, trend) = match outline.name == DEAD_LETTERS {
            true => (&self.metrics.dead_letters, &self.dead_letters),
            false => (&gauges.rows, &gauges.trend),
        };
        SinkView {
            outline,
            rows: rows.get(),
            rows_per_second: trend.per_second(),
            pending_bytes: stored.pending.get(sink).copied().unwrap_or(0),
            load: gauges.activity.read(),
        }
    }
}

fn source(node: &SourceNode, gauges: &SourceGauges, now: Time) -> SourceView {
    let lanes = gauges.lanes.lock().clone();
    let timed = lanes.first().filter(|(lane, _)| !lane.by_arrival);
    let furthest = timed.map_or(DAWN, |(lane, _)| lane.furthest_batch());
    let partition = |(lane, unreadable): &(std::sync::Arc<Lane>, u64)| {
        let standing = lane.standing();
        PartitionView {
            name: lane.name.clone(),
            offset: lane.offset(),
            lag: lane.lag(),
            unreadable: *unreadable,
            watermark: real(standing.watermark),
            silent_seconds: (now - standing.silent_since).max(0) as f64 / 1000.0,
            is_idle: standing.is_idle && !lane.by_arrival,
            is_finished: lane.is_finished(),
            holds_back: standing.is_slowest && furthest > standing.shared_watermark,
        }
    };
    SourceView {
        name: node.name.clone(),
        records: gauges.records(),
        records_per_second: gauges.trend.per_second(),
        backlog: gauges.backlog.lock().estimate,
        idle_seconds: node.event_time.map(|rules| rules.idle.as_secs_f64()),
        closes_when_quiet: node.event_time.is_some_and(|it| it.close_when_quiet),
        watermark: timed.and_then(|(lane, _)| real(lane.standing().shared_watermark)),
        partitions: lanes.iter().map(partition).collect(),
        load: gauges.activity.read(),
    }
}

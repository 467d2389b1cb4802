//! `/metrics`. `docs/monitoring.md` lists the names.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::Status;
use super::view::{PartitionView, SinkView, SourceView, StreamView, View};
use crate::time::Time;

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn encode(status: &Arc<Status>) -> String {
    let mut registry = Registry::with_prefix("panewise");
    registry.register_collector(Box::new(Scrape(status.clone())));
    let mut page = String::new();
    text::encode(&mut page, &registry).expect("writing to a string cannot fail");
    page
}

struct Scrape(Arc<Status>);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.name)
    }
}

type Labels<'a> = Vec<(&'a str, &'a str)>;

struct Families<'a>(DescriptorEncoder<'a>);

impl Families<'_> {
    /// Writes a metric for each of `items` that has one.
    fn each<T, M: EncodeMetric>(
        &mut self,
        name: &str,
        help: &str,
        items: &[(Labels<'_>, T)],
        metric: impl Fn(&T) -> Option<M>,
    ) -> fmt::Result {
        let metrics = items.iter().filter_map(|(of, it)| Some((of, metric(it)?)));
        let mut metrics = metrics.peekable();
        let Some(kind) = metrics.peek().map(|(_, metric)| metric.metric_type()) else {
            return Ok(());
        };
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        metrics.try_for_each(|(labels, metric)| metric.encode(family.encode_family(labels)?))
    }

    fn one(&mut self, name: &str, help: &str, metric: Option<impl EncodeMetric>) -> fmt::Result {
        let Some(metric) = metric else { return Ok(()) };
        metric.encode((self.0).encode_descriptor(name, help, None, metric.metric_type())?)
    }
}

fn counter<N>(value: N) -> Option<ConstCounter<N>> {
    Some(ConstCounter::new(value))
}

fn gauge(value: impl TryInto<i64>) -> Option<ConstGauge<i64>> {
    value.try_into().ok().map(ConstGauge::new)
}

fn timestamp(time: Time) -> Option<ConstGauge<f64>> {
    Some(ConstGauge::new(time as f64 / 1000.0))
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (view, out) = (self.0.view(), &mut Families(encoder));
        let job = [(vec![("name", &*view.name), ("version", view.version)], ())];
        out.each("job", "Always 1.", &job, |()| gauge(1))?;
        let healthy = gauge(view.diagnose().is_healthy());
        out.one("healthy", "What /healthz says.", healthy)?;
        let memory = view.resident_bytes.and_then(gauge);
        out.one("resident_memory_bytes", "The process's memory.", memory)?;
        let shards = view.shards.as_ref().and_then(|shards| gauge(shards.len()));
        out.one("shards", "The shards that this process runs.", shards)?;
        let boards = self.0.boards().filter(|_| view.launch.is_none());
        let Some(board) = boards.as_ref().and_then(|boards| boards.last()) else {
            return Ok(());
        };
        let shuffled =
            counter(board.metrics.shuffled_bytes.get()).filter(|_| view.shards.is_some());
        out.one(
            "shuffled_bytes",
            "What its shards have sent to others.",
            shuffled,
        )?;
        totals(&view, out)?;
        sources(&view.sources, out)?;
        streams(&view.streams, out)?;
        sinks(&view.sinks, out)?;
        let histograms = board.metrics.histograms();
        let stages: Vec<_> = histograms
            .map(|(of, it)| (vec![("stage", of)], it))
            .collect();
        let help = "How long steps take.";
        out.each("latency_seconds", help, &stages, |it| Some((*it).clone()))
    }
}

fn totals(view: &View, out: &mut Families<'_>) -> fmt::Result {
    for (name, help, total) in [
        ("steps", "Steps finished.", view.steps),
        (
            "dead_letters",
            "Bad, late and refused records.",
            view.dead_letters,
        ),
        (
            "late_records",
            "Records that came too late for a stream.",
            view.late,
        ),
        ("tombstones", "Records without a value.", view.tombstones),
    ] {
        out.one(name, help, counter(total))?;
    }
    let busy = counter(view.workers.iter().map(|it| it.busy_seconds).sum::<f64>());
    out.one("worker_busy_seconds", "Time spent on new records.", busy)?;
    let (limit, spilled) = (gauge(view.memory_limit_bytes), gauge(view.spilled_bytes));
    out.one("memory_limit_bytes", "The limit in force.", limit)?;
    out.one("spilled_bytes", "What is in spill files.", spilled)?;
    let Some(checkpoint) = &view.checkpoint else {
        return Ok(());
    };
    let (time, bytes) = (timestamp(checkpoint.time), gauge(checkpoint.bytes));
    let help = "When the checkpoint was last brought up to date.";
    out.one("last_checkpoint_timestamp_seconds", help, time)?;
    out.one("checkpoint_bytes", "The size of its journal.", bytes)
}

fn sources(sources: &[SourceView], out: &mut Families<'_>) -> fmt::Result {
    let mut partitions = Vec::<(Labels<'_>, &PartitionView)>::new();
    for source in sources {
        for partition in &source.partitions {
            let labels = vec![("source", &*source.name), ("partition", &*partition.name)];
            partitions.push((labels, partition));
        }
    }
    let sources = Vec::from_iter(sources.iter().map(|it| (vec![("source", &*it.name)], it)));
    out.each("records", "Records read.", &sources, |it| {
        counter(it.records)
    })?;
    let help = "Whether the source can be reached.";
    out.each("source_up", help, &sources, |it| {
        gauge(it.load.outage.is_none())
    })?;
    let (name, help) = (
        "watermark_timestamp_seconds",
        "How far event time has come.",
    );
    out.each(name, help, &sources, |it| timestamp(it.watermark?))?;
    out.each(
        "partition_lag",
        "Offsets not yet read.",
        &partitions,
        |it| gauge(it.lag),
    )?;
    let help = "The next offset to read.";
    out.each("partition_offset", help, &partitions, |it| gauge(it.offset))?;
    let (name, help) = (
        "partition_watermark_timestamp_seconds",
        "Its own watermark.",
    );
    out.each(name, help, &partitions, |it| timestamp(it.watermark?))?;
    let help = "Whether it is passed over for its silence.";
    out.each("partition_idle", help, &partitions, |it| gauge(it.is_idle))
}

fn streams(streams: &[StreamView], out: &mut Families<'_>) -> fmt::Result {
    let streams = Vec::from_iter(
        streams
            .iter()
            .map(|it| (vec![("stream", &*it.outline.name)], it)),
    );
    out.each("state_keys", "Keys held.", &streams, |it| gauge(it.keys))?;
    let help = "The size of the state in the checkpoint.";
    out.each("state_bytes", help, &streams, |it| gauge(it.stored_bytes))?;
    out.each(
        "stream_busy_seconds",
        "Time spent on windows.",
        &streams,
        |it| {
            counter(
                it.loads
                    .iter()
                    .flatten()
                    .map(|it| it.busy_seconds)
                    .sum::<f64>(),
            )
        },
    )
}

fn sinks(sinks: &[SinkView], out: &mut Families<'_>) -> fmt::Result {
    let sinks = Vec::from_iter(
        sinks
            .iter()
            .map(|it| (vec![("sink", &*it.outline.name)], it)),
    );
    out.each("sink_rows", "Rows produced for the sink.", &sinks, |it| {
        counter(it.rows)
    })?;
    let help = "Whether the sink's last attempt worked.";
    out.each("sink_up", help, &sinks, |it| {
        gauge(it.load.outage.is_none())
    })?;
    let help = "Output that it has yet to take.";
    out.each("sink_pending_bytes", help, &sinks, |it| {
        gauge(it.pending_bytes)
    })?;
    let help = "Time spent delivering.";
    out.each("sink_busy_seconds", help, &sinks, |it| {
        counter(it.load.busy_seconds)
    })
}

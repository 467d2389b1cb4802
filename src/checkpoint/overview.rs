//! What a checkpoint holds, read without its lock and without a write.

use std::collections::BTreeMap;

use serde::Serialize;

use super::edits::stream_of;
use super::entry::Summary;
use super::journal::Journal;
use super::{Location, Shards};
use crate::Result;
use crate::time::{DAWN, NEVER, Time, rfc3339};

/// Times are RFC 3339. The field names are those of `panewise inspect --json`.
#[derive(Serialize)]
pub(crate) struct Overview {
    pub step: u64,
    pub bytes: u64,
    pub drained: bool,
    /// `None` unless the job is distributed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shards: Option<usize>,
    /// What is wrong with a newer entry than `step`.
    pub damage: Option<String>,
    pub sources: Vec<SourceOverview>,
    pub streams: Vec<StreamOverview>,
    pub sinks: Vec<SinkOverview>,
}

#[derive(Serialize)]
pub(crate) struct SourceOverview {
    pub name: String,
    /// `None` under arrival time, and before the first record.
    pub watermark: Option<String>,
    pub partitions: Vec<PartitionOverview>,
}

#[derive(Serialize)]
pub(crate) struct PartitionOverview {
    pub name: String,
    pub offset: i64,
    pub watermark: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct StreamOverview {
    pub name: String,
    pub closed_until: Option<String>,
    pub state_bytes: u64,
}

#[derive(Serialize)]
pub(crate) struct SinkOverview {
    pub name: String,
    pub destination: String,
    /// Output that the sink is not yet known to have.
    pub unconfirmed_steps: usize,
    pub unconfirmed_bytes: u64,
}

impl Overview {
    pub fn read(location: &Location) -> Result<Self> {
        let (own, damage) = Journal::watch(&location.watch_journal()?)?;
        let shards =
            own.summary.spread.as_ref().map(|spread| {
                Shards::read(spread, &location.shard_stores(spread, Location::watch)?)
            });
        let shards = shards.transpose()?;
        let summary = shards
            .as_ref()
            .map_or_else(|| own.summary.clone(), Shards::summary);
        let last = shards.as_ref().map_or(&own, Shards::last);
        let all: Vec<_> = shards.iter().flat_map(Shards::all).chain([&own]).collect();
        Ok(Self {
            step: last.sequence,
            bytes: all.iter().flat_map(|journal| journal.files.values()).sum(),
            drained: summary.drained,
            shards: own.summary.spread.as_ref().map(|spread| spread.count),
            damage: damage.map(|damage| damage.to_string()),
            sources: sources(&summary),
            streams: streams(&summary, &all),
            sinks: sinks(last),
        })
    }
}

fn known(time: Time) -> Option<String> {
    (DAWN / 2..NEVER / 2).contains(&time).then(|| rfc3339(time))
}

fn sources(summary: &Summary) -> Vec<SourceOverview> {
    let mut sources = Vec::new();
    for (name, source) in &summary.progress.0 {
        let partitions = source
            .positions
            .iter()
            .map(|(name, position)| PartitionOverview {
                name: name.clone(),
                offset: position.offset,
                watermark: source.watermarks.get(name).copied().and_then(known),
            });
        let mut partitions: Vec<_> = partitions.collect();
        partitions.sort_by_cached_key(|partition| {
            let topic = partition.name.trim_end_matches(char::is_numeric);
            (topic.to_owned(), partition.name.len())
        });
        // A table has none.
        if !partitions.is_empty() {
            sources.push(SourceOverview {
                name: name.clone(),
                watermark: known(source.watermark).filter(|_| source.event_time),
                partitions,
            });
        }
    }
    sources
}

fn streams(summary: &Summary, journals: &[&Journal]) -> Vec<StreamOverview> {
    let mut streams = BTreeMap::new();
    for (stage, record) in summary.stages.iter().enumerate() {
        let name = stream_of(&record.name);
        let stream = streams.entry(name).or_insert_with(|| StreamOverview {
            name: name.to_owned(),
            closed_until: known(record.closed),
            state_bytes: 0,
        });
        let ids = (stage, Time::MIN, Time::MIN)..=(stage, Time::MAX, Time::MAX);
        let panes = journals.iter().flat_map(|it| it.state.range(ids.clone()));
        stream.state_bytes += panes
            .flat_map(|(_, pane)| pane)
            .map(|(_, at)| at.length)
            .sum::<u64>();
    }
    streams.into_values().collect()
}

fn sinks(journal: &Journal) -> Vec<SinkOverview> {
    let stored = journal.summary.sinks.iter().enumerate();
    stored
        .filter_map(|(sink, record)| {
            let record = record.as_ref()?;
            let waiting = || journal.outputs_after(sink, record.passed);
            Some(SinkOverview {
                name: record.name.clone(),
                destination: record.destination.clone(),
                unconfirmed_steps: waiting().count(),
                unconfirmed_bytes: waiting().map(|(_, at)| at.length).sum(),
            })
        })
        .collect()
}

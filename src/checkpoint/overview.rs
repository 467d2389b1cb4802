//! What a checkpoint holds, read without its lock and without a write.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::Store;
use super::edits::stream_of;
use super::journal::Journal;
use super::recovery::read_since_snapshot;
use crate::time::{DAWN, NEVER, Time, rfc3339};
use crate::{Error, Result};

/// A running job deletes files as they are read. Each time takes a snapshot, so this many never do.
const MOST_ATTEMPTS: usize = 100;

/// Times are RFC 3339. The field names are those of `panewise inspect --json`.
#[derive(Serialize)]
pub(crate) struct Overview {
    pub step: u64,
    pub bytes: u64,
    pub drained: bool,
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
    pub fn read(store: &Arc<dyn Store>) -> Result<Self> {
        let list = || store.list().map(BTreeMap::from_iter);
        for _ in 1..MOST_ATTEMPTS {
            let (before, overview) = (list(), Self::read_once(store));
            let is_sound = overview.as_ref().is_ok_and(|found| found.damage.is_none());
            let is_outage = matches!(overview, Err(Error::Outage(_)));
            // Damage is real only if no file came or went meanwhile.
            if is_sound || is_outage || (before.is_ok() && before == list()) {
                return overview;
            }
        }
        Self::read_once(store)
    }

    fn read_once(store: &Arc<dyn Store>) -> Result<Self> {
        let mut journal = Journal::empty(store.clone());
        let (entries, damage) = read_since_snapshot(&mut journal)?;
        entries
            .into_iter()
            .rev()
            .for_each(|entry| journal.apply(entry));
        Ok(Self {
            step: journal.sequence,
            bytes: journal.files.values().sum(),
            drained: journal.summary.drained,
            damage: damage.map(|damage| damage.to_string()),
            sources: sources(&journal),
            streams: streams(&journal),
            sinks: sinks(&journal),
        })
    }
}

fn known(time: Time) -> Option<String> {
    (DAWN / 2..NEVER / 2).contains(&time).then(|| rfc3339(time))
}

fn sources(journal: &Journal) -> Vec<SourceOverview> {
    let mut sources = Vec::new();
    for (name, source) in &journal.summary.progress.0 {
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

fn streams(journal: &Journal) -> Vec<StreamOverview> {
    let mut streams = BTreeMap::new();
    for (stage, record) in journal.summary.stages.iter().enumerate() {
        let name = stream_of(&record.name);
        let stream = streams.entry(name).or_insert_with(|| StreamOverview {
            name: name.to_owned(),
            closed_until: known(record.closed),
            state_bytes: 0,
        });
        let panes = journal
            .state
            .range((stage, Time::MIN, Time::MIN)..=(stage, Time::MAX, Time::MAX));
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

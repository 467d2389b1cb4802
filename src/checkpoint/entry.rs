//! What a journal entry says. Field names are part of the stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Spread;
use super::file::Location;
use crate::engine::{Definition, Encoding, Progress};
use crate::state::Label;
use crate::time::Time;

/// The footer of an entry.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub summary: Summary,
    /// Whether the lists below hold all that is alive, rather than what this step added.
    pub is_snapshot: bool,
    /// By stage.
    pub state: Vec<(usize, Label, Location)>,
    /// By sink and the sequence of the step that gave it.
    pub outputs: Vec<(usize, u64, Location)>,
}

/// The small part of a checkpoint, which every entry repeats.
///
/// Stages and sinks are numbered as in the graph. Each run begins with a snapshot, so numbers hold
/// from any snapshot on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Summary {
    pub progress: Progress,
    pub stages: Vec<StageRecord>,
    /// `None` for a console.
    pub sinks: Vec<Option<SinkRecord>>,
    /// Whether the job has fired all its windows, and every sink has them.
    pub drained: bool,
    /// If the job is distributed, how. All else is then in the journals of its shards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread: Option<Spread>,
    /// Added to the store's epoch for sinks, which have seen those of other stores.
    #[serde(default)]
    pub earlier_epochs: u64,
}

impl Summary {
    /// The last step that each sink is known to have.
    pub fn passed(&self) -> impl Iterator<Item = u64> {
        self.sinks.iter().flatten().map(|sink| sink.passed)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StageRecord {
    pub name: String,
    pub definition: Definition,
    pub closed: Time,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SinkRecord {
    pub name: String,
    pub destination: String,
    pub encoding: Encoding,
    pub life: u64,
    /// The last step that the sink is known to have.
    pub passed: u64,
    /// The epoch in which it last prepared output that then passed.
    #[serde(default)]
    pub prepared_in: u64,
    /// The last step whose output for it is gone from the journal.
    pub trimmed: u64,
    /// The messages that it refused and that became dead letters, by step and index.
    pub rejected: BTreeMap<u64, Vec<usize>>,
}

//! The journal's index in memory, and the writing of its entries.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::Store;
use super::entry::{Entry, SinkRecord, Summary};
use super::file::{Draft, FileId, Location};
use crate::engine::Output;
use crate::state::{self, Label, Segment};
use crate::time::Time;
use crate::{Error, Result};

/// A stage, when a pane of it expires, and that pane.
pub(super) type PaneId = (usize, Time, Time);

pub(super) fn pane_id(stage: usize, label: &Label) -> PaneId {
    (stage, label.expires, label.pane)
}

pub(super) struct Journal {
    pub store: Arc<dyn Store>,
    /// That of the last entry. The first is 1.
    pub sequence: u64,
    pub summary: Summary,
    /// The segments that are alive, in the order written.
    pub state: BTreeMap<PaneId, Vec<(Label, Location)>>,
    /// The output that is kept, by sink and step.
    pub outputs: BTreeMap<(usize, u64), Location>,
    /// Each sink's newest output and its step, until the sink asks for it. One that keeps up need
    /// not wait for the store twice.
    pub at_hand: BTreeMap<usize, (u64, Bytes)>,
    /// The last step that each sink has taken in this run. It may hold that without having passed it.
    pub taken: BTreeMap<usize, u64>,
    /// Every file, and its size.
    pub files: BTreeMap<FileId, u64>,
    /// The sequence of the last snapshot.
    pub snapshot: u64,
    /// Why nothing more may be written: the run is over, or a write has failed.
    pub sealed: Option<Error>,
}

impl Journal {
    pub fn empty(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            sequence: 0,
            summary: Summary::default(),
            state: BTreeMap::new(),
            outputs: BTreeMap::new(),
            at_hand: BTreeMap::new(),
            taken: BTreeMap::new(),
            files: BTreeMap::new(),
            snapshot: 0,
            sealed: None,
        }
    }

    /// That of its owner, as sinks know it.
    pub fn epoch(&self) -> u64 {
        self.summary.earlier_epochs + self.store.epoch()
    }

    pub fn sink(&mut self, sink: usize) -> &mut SinkRecord {
        self.summary.sinks[sink]
            .as_mut()
            .expect("only a sink that stores is delivered to")
    }

    /// The kept output for `sink` after the step `sequence`.
    pub fn outputs_after(
        &self,
        sink: usize,
        sequence: u64,
    ) -> impl Iterator<Item = (u64, &Location)> {
        self.outputs
            .range((sink, sequence + 1)..(sink + 1, 0))
            .map(|((_, step), location)| (*step, location))
    }

    /// Takes `entry` as the next one.
    pub fn apply(&mut self, entry: Entry) {
        self.sequence += 1;
        self.summary = entry.summary;
        if entry.is_snapshot {
            self.snapshot = self.sequence;
            self.state.clear();
            self.outputs.clear();
        }
        for (stage, label, location) in entry.state {
            let segments = self.state.entry(pane_id(stage, &label)).or_default();
            if label.replaces {
                segments.clear();
            }
            segments.push((label, location));
        }
        self.outputs.extend(
            entry
                .outputs
                .into_iter()
                .map(|(sink, step, at)| ((sink, step), at)),
        );
        for (stage, record) in self.summary.stages.iter().enumerate() {
            let expired = (stage, Time::MIN, Time::MIN)..=(stage, record.closed, Time::MAX);
            self.state.extract_if(expired, |_, _| true).for_each(drop);
        }
    }

    /// Writes one entry. `outputs` has at most one for each sink.
    pub fn append(&mut self, segments: Vec<Segment>, outputs: Vec<(usize, Output)>) -> Result<()> {
        let sequence = self.sequence + 1;
        let mut draft = Draft::new(FileId::Entry(sequence));
        let is_alive =
            |segment: &Segment| segment.label.expires > self.summary.stages[segment.stage].closed;
        let state = segments
            .into_iter()
            .filter(is_alive)
            .map(|s| (s.stage, s.label, draft.add(s.bytes.into())));
        let state = state.collect();
        let share = |(sink, output): (usize, Output)| (sink, (sequence, Bytes::from(output.0)));
        let outputs: Vec<_> = outputs.into_iter().map(share).collect();
        let places =
            (outputs.iter()).map(|(sink, (_, it))| (*sink, sequence, draft.add(it.clone())));
        let entry = Entry {
            summary: self.summary.clone(),
            is_snapshot: false,
            state,
            outputs: places.collect(),
        };
        self.put(draft, entry)?;
        self.at_hand.extend(outputs);
        Ok(())
    }

    /// Stores what a sink is about to rely on: the summary as it is now, and any dead letters.
    pub fn append_note(&mut self, outputs: Vec<(usize, Output)>) -> Result<()> {
        self.append(Vec::new(), outputs)?;
        self.append_padding()
    }

    /// Writes an entry that adds nothing. Recovery may pass over a damaged newest entry, so one
    /// that must never be lost is followed by this.
    pub fn append_padding(&mut self) -> Result<()> {
        self.append(Vec::new(), Vec::new())
    }

    /// Writes an entry that lists all that is alive, and returns the files that can now go.
    pub fn append_snapshot(&mut self) -> Result<Vec<String>> {
        self.trim_outputs();
        let segments = self
            .state
            .iter()
            .flat_map(|((stage, ..), pane)| pane.iter().map(|(label, at)| (*stage, *label, *at)));
        let entry = Entry {
            summary: self.summary.clone(),
            is_snapshot: true,
            state: segments.collect(),
            outputs: self
                .outputs
                .iter()
                .map(|((sink, step), at)| (*sink, *step, *at))
                .collect(),
        };
        let used = self.live_bytes();
        let unused = self
            .files
            .extract_if(.., |file, _| !used.contains_key(file));
        let unused = unused.map(|(file, _)| file.name()).collect();
        self.put(Draft::new(FileId::Entry(self.sequence + 1)), entry)?;
        self.append_padding()?;
        Ok(unused)
    }

    /// Forgets the output that sinks have passed.
    pub fn trim_outputs(&mut self) {
        for (sink, record) in self.summary.sinks.iter_mut().enumerate() {
            let Some(record) = record else { continue };
            for ((_, step), _) in self
                .outputs
                .extract_if((sink, 0)..=(sink, record.passed), |_, _| true)
            {
                record.trimmed = step;
                record.rejected.remove(&step);
            }
        }
    }

    /// How much of each file is still needed. One that is not needed at all is absent.
    pub fn live_bytes(&self) -> BTreeMap<FileId, u64> {
        let is_pending = |(sink, step): &(usize, u64)| {
            self.summary.sinks[*sink]
                .as_ref()
                .is_some_and(|record| *step > record.passed)
        };
        let outputs = self
            .outputs
            .iter()
            .filter(|(id, _)| is_pending(id))
            .map(|(_, at)| at);
        let mut live = BTreeMap::new();
        for location in self
            .state
            .values()
            .flatten()
            .map(|(_, at)| at)
            .chain(outputs)
        {
            if location.length > 0 {
                *live.entry(location.file).or_default() += location.length;
            }
        }
        live
    }

    fn put(&mut self, draft: Draft, entry: Entry) -> Result<()> {
        if let Some(cause) = &self.sealed {
            return Err(cause.clone());
        }
        let mut footer = Vec::new();
        state::encode(&mut footer, &entry)?;
        let file = draft.file;
        // After a failed write, nobody knows whether the entry exists. Only recovery can tell.
        // Any thread may be the one that ends the job, so all of them get the cause.
        let size = draft
            .put(footer, &*self.store)
            .inspect_err(|cause| self.sealed = Some(cause.clone()))?;
        self.files.insert(file, size);
        self.apply(entry);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::ObjectJournalStore;

    #[test]
    fn after_a_failed_write_nothing_is_written_and_every_writer_gets_the_cause() {
        let store = Arc::new(ObjectJournalStore::in_memory());
        let obstacle = FileId::Entry(1).name();
        store.put_if_absent(&obstacle, Vec::new()).unwrap();
        let mut journal = Journal::empty(store.clone());
        let cause = journal.append_padding().unwrap_err();
        assert!(cause.to_string().contains(&obstacle));

        store.delete(&[obstacle]).unwrap();
        assert_eq!(journal.append_padding(), Err(cause));
        assert_eq!(store.list().unwrap(), []);
    }
}

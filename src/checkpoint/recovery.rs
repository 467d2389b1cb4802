//! Reads a journal back, and makes it ready for a new run.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::entry::Entry;
use super::file::{FileId, Frame, Location, damaged, read_frame, runs};
use super::journal::{Journal, PaneId};
use super::{Checkpoint, Console, Store, edits};
use crate::engine::{
    Machine, Parcel, Plan, Position, Progress, SinkNode, SinkOpening, SourceProgress,
};
use crate::error::guard;
use crate::metrics::Metrics;
use crate::state::{self, Label};
use crate::{Error, Result};

/// A running job deletes files as they are read. Each time takes a snapshot, so this many never do.
const MOST_ATTEMPTS: usize = 100;

/// A journal that has been read and matched to the job, but holds nothing of the new run yet.
pub(crate) struct Recovery {
    plan: Arc<Plan>,
    journal: Journal,
    /// What is wrong with the newest entry, if it had to be passed over.
    passed_over: Option<Error>,
}

impl Recovery {
    /// `resets` names what the user has asked to start afresh. `new_life` makes random numbers.
    pub fn read(
        store: Arc<dyn Store>,
        plan: &Arc<Plan>,
        sinks: &[SinkNode],
        resets: &[String],
        new_life: &mut dyn FnMut() -> u64,
    ) -> Result<Self> {
        let mut journal = Journal::empty(store);
        let (entries, passed_over) = read_since_snapshot(&mut journal).map_err(with_way_forward)?;
        // Sinks publish as they open, so what has passed must not rest on the newest entry alone.
        let needs_padding = passed_over.is_none()
            && matches!(&entries[..], [newest, before, ..] if !newest.summary.passed().eq(before.summary.passed()));
        entries
            .into_iter()
            .rev()
            .for_each(|entry| journal.apply(entry));
        if journal.summary.spread.is_some() {
            return Err(Error::failed(
                "the job has just been distributed by another process",
            ));
        }
        if needs_padding {
            journal.append_padding()?;
        }
        edits::reconcile(&mut journal, plan, sinks, resets, new_life)?;
        Ok(Self {
            plan: plan.clone(),
            journal,
            passed_over,
        })
    }

    pub fn progress(&self) -> &Progress {
        &self.journal.summary.progress
    }

    /// Sets where the partitions of `source` start in this run.
    pub fn set_positions(&mut self, source: usize, positions: BTreeMap<String, Position>) {
        let node = &self.plan.sources[source];
        let new = || SourceProgress::new(node.event_time.is_some(), BTreeMap::new());
        let stored = self
            .journal
            .summary
            .progress
            .0
            .entry(node.name.clone())
            .or_insert_with(new);
        // A topic that is left out for a while goes on from where it was.
        stored.positions.extend(positions);
    }

    pub fn sink_opening(&mut self, job: &str, sink: usize) -> SinkOpening {
        self.journal.sink_opening(job, sink)
    }

    /// Checks that `sink`, which has `committed` a step, can be brought up to date.
    pub fn set_committed(&mut self, sink: usize, committed: u64) -> Result<()> {
        self.journal
            .set_committed(sink, committed)
            .map_err(|error| match &self.passed_over {
                Some(damage) => error.within(damage),
                None => error,
            })
    }

    /// Gives the stored state to the operators of `machine`, a little at a time, so that they can
    /// spill what does not fit.
    pub fn load(&self, machine: &mut Machine) -> Result<()> {
        let panes = self.journal.state.iter();
        let mut segments: Vec<_> = panes
            .flat_map(|(id, pane)| pane.iter().map(|(l, at)| (*id, l, at)))
            .collect();
        // Parts of closed batches are merged as they come, so none may come late.
        segments.sort_by_key(|(id, label, _)| (*id, label.order));
        let (plan, store) = (&*self.plan, &*self.journal.store);
        let load = |((stage, ..), label, location): &(PaneId, &Label, &Location)| -> Result<(usize, Vec<Parcel>)> {
            let (node, bytes) = (&plan.stages[*stage], location.read(store).map_err(with_way_forward)?);
            let parcels = guard(&node.name, || node.state.load(label, &bytes, plan.instances(*stage).len()));
            let stream = edits::stream_of(&node.name);
            let way_forward = |error| Error::Failed(format!("`{stream}`: {error}. To drop its state, run with --reset {stream}"));
            Ok((*stage, parcels.map_err(way_forward)?))
        };
        let load_all = |share: &[_]| share.iter().map(load).collect::<Result<Vec<_>>>();
        // State takes several times as much in memory as it does stored.
        for run in runs(&segments, plan.memory.piece_bytes(), |(.., at)| at) {
            let loaded: Vec<_> = if segments.len() < 64 {
                vec![load_all(run)]
            } else {
                std::thread::scope(|scope| {
                    let shares = run.chunks(run.len().div_ceil(plan.workers));
                    let threads: Vec<_> = shares
                        .map(|share| scope.spawn(|| load_all(share)))
                        .collect();
                    threads
                        .into_iter()
                        .map(|thread| thread.join().expect("loading is guarded"))
                        .collect()
                })
            };
            for share in loaded {
                share?
                    .into_iter()
                    .try_for_each(|(stage, parcels)| machine.load(stage, parcels))?;
            }
        }
        Ok(())
    }

    /// Stores where the run starts.
    pub fn begin(mut self, console: Console, metrics: Arc<Metrics>) -> Result<Checkpoint> {
        if let Some(damage) = self.passed_over {
            let file = FileId::Entry(self.journal.sequence + 1);
            let (store, size) = (
                &self.journal.store,
                self.journal.files.remove(&file).unwrap_or(0),
            );
            let bytes = if size == 0 {
                Vec::new()
            } else {
                vec![store.get(&file.name(), 0..size)?]
            };
            let now = jiff::Timestamp::now().as_nanosecond();
            store.put_if_absent(&format!("{}.damaged-{now}", file.name()), bytes)?;
            store.delete(&[file.name()])?;
            tracing::warn!(
                "{damage}. No sink has its output, so it is set aside and its step is run again"
            );
        }
        let unused = self.journal.append_snapshot()?;
        self.journal.store.delete(&unused)?;
        Ok(Checkpoint::new(self.plan, self.journal, console, metrics))
    }
}

impl Journal {
    /// As it is, and what is wrong with a newer entry that was passed over. Nothing is written.
    pub fn read(store: &Arc<dyn Store>) -> Result<(Self, Option<Error>)> {
        let mut journal = Self::empty(store.clone());
        let (entries, damage) = read_since_snapshot(&mut journal)?;
        (entries.into_iter().rev()).for_each(|entry| journal.apply(entry));
        Ok((journal, damage))
    }

    /// Like [`Journal::read`], while its owner may be writing.
    pub fn watch(store: &Arc<dyn Store>) -> Result<(Self, Option<Error>)> {
        let list = || store.list().map(BTreeMap::from_iter);
        for _ in 1..MOST_ATTEMPTS {
            let (before, read) = (list(), Self::read(store));
            let is_sound = matches!(read, Ok((_, None)));
            // Damage is real only if no file came or went meanwhile.
            if is_sound || (before.is_ok() && before == list()) {
                return read;
            }
        }
        Self::read(store)
    }
}

fn with_way_forward(error: Error) -> Error {
    error.within("the checkpoint cannot be read").advise(
        "Restore it from a copy, or run with --fresh to set it aside and start over, which may \
         repeat output",
    )
}

/// The entries to apply to the empty `journal`, from the newest back to the last snapshot, and what
/// is wrong with a newer one that was passed over.
fn read_since_snapshot(journal: &mut Journal) -> Result<(Vec<Entry>, Option<Error>)> {
    let store = journal.store.clone();
    let files = store
        .list()?
        .into_iter()
        .filter_map(|(name, size)| Some((FileId::parse(&name)?, size)));
    journal.files = files.collect();
    let sequence = |file: &FileId| match file {
        FileId::Entry(sequence) => Some(*sequence),
        FileId::Part(..) => None,
    };
    let Some(newest) = journal.files.keys().filter_map(sequence).max() else {
        return match journal.files.keys().next() {
            Some(part) => Err(damaged(&*store, *part, "no entry is left beside it")),
            None => Ok((Vec::new(), None)),
        };
    };

    let (mut entries, mut passed_over) = (Vec::new(), None);
    for sequence in (1..=newest).rev() {
        match read_entry(journal, sequence, sequence == newest) {
            Ok(Ok(entry)) => {
                let is_snapshot = entry.is_snapshot;
                entries.push(entry);
                if is_snapshot {
                    journal.sequence = sequence - 1;
                    return Ok((entries, passed_over));
                }
            }
            Err(damage @ Error::Failed(_)) if sequence == newest => passed_over = Some(damage),
            Ok(Err(error)) | Err(error) => return Err(error),
        }
    }
    Err(passed_over.unwrap_or_else(|| damaged(&*store, FileId::Entry(1), "it is no snapshot")))
}

/// An outer failure is damage. The inner one is a sound entry that this build cannot read.
fn read_entry(journal: &Journal, sequence: u64, check_pieces: bool) -> Result<Result<Entry>> {
    let (store, file) = (&*journal.store, FileId::Entry(sequence));
    let size = *journal
        .files
        .get(&file)
        .ok_or_else(|| damaged(store, file, "it is missing"))?;
    let entry: Entry = match read_frame(store, file, size)? {
        Frame::Footer(footer) => match state::decode(&mut &footer[..]) {
            Ok(entry) => entry,
            Err(error) => return Ok(Err(error.within(store.locate(&file.name())))),
        },
        Frame::Newer(version) => {
            let file = store.locate(&file.name());
            return Ok(Err(Error::Failed(format!(
                "{file} has format version {version}, which needs a newer panewise"
            ))));
        }
    };
    if check_pieces {
        let pieces = entry
            .state
            .iter()
            .map(|(.., at)| at)
            .chain(entry.outputs.iter().map(|(.., at)| at));
        pieces
            .filter(|at| at.file == file)
            .try_for_each(|at| at.read(store).map(drop))?;
    }
    Ok(Ok(entry))
}

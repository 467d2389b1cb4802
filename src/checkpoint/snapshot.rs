//! Lets old entries go.
//!
//! Segments never change, so a snapshot asks nothing of the operators. It lists the pieces that are
//! alive where they lie, and rewrites only those that are many, or that pin a mostly dead file.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::file::{Draft, FileId, Location};
use super::journal::{Journal, PaneId};
use super::{Checkpoint, Store};
use crate::Result;
use crate::error::guard;
use crate::state::Label;

/// A snapshot is due after this many entries, whatever their size.
const MOST_ENTRIES: u64 = 256;
/// Or after this many, once the dead bytes exceed both the live ones and a floor.
const LEAST_ENTRIES: u64 = 8;
const DEAD_BYTES_FLOOR: u64 = 1 << 20;
/// Or once this much has been written, which open panes may have made many copies in.
const MOST_NEW_BYTES: u64 = 256 << 20;
/// A file smaller than this is not worth keeping apart.
const SMALL_FILE_BYTES: u64 = 256 << 10;
const PART_BYTES: u64 = 16 << 20;
/// Fewer segments of a pane than this are not worth merging.
const LEAST_TO_MERGE: usize = 16;

/// Pieces to rewrite as one.
struct Move {
    from: Vec<Location>,
    owner: Owner,
}

enum Owner {
    State {
        pane: PaneId,
        label: Label,
        from_start: bool,
    },
    Output(usize, u64),
}

/// A snapshot that has begun. The journal may have moved on since.
pub(crate) struct PlannedSnapshot {
    store: Arc<dyn Store>,
    sequence: u64,
    moves: Vec<Move>,
}

impl Checkpoint {
    pub fn is_snapshot_due(&self) -> bool {
        let journal = self.journal.lock();
        let entries = journal.sequence - journal.snapshot;
        if !(LEAST_ENTRIES..MOST_ENTRIES).contains(&entries) {
            return entries >= MOST_ENTRIES;
        }
        let since = FileId::Entry(journal.snapshot)..=FileId::Entry(journal.sequence);
        let new: u64 = journal.files.range(since).map(|(_, size)| size).sum();
        let stored: u64 = journal.files.values().sum();
        let has_much_dead = || {
            let live: u64 = journal.live_bytes().values().sum();
            stored - live > live.max(DEAD_BYTES_FLOOR)
        };
        new > MOST_NEW_BYTES || (stored > DEAD_BYTES_FLOOR && has_much_dead())
    }

    /// Steps go on meanwhile, as the journal is locked only at the start and the end.
    pub fn snapshot(&self) -> Result<()> {
        let _snapshotting = self.snapshotting.lock();
        match self.plan_snapshot() {
            Some(planned) => self.finish_snapshot(planned),
            None => Ok(()),
        }
    }

    /// Chooses what to rewrite, unless the journal is sealed. One snapshot must be finished before
    /// the next is planned.
    pub fn plan_snapshot(&self) -> Option<PlannedSnapshot> {
        let journal = self.journal.lock();
        journal.sealed.is_none().then(|| PlannedSnapshot {
            store: journal.store.clone(),
            sequence: journal.sequence,
            moves: plan_moves(&journal),
        })
    }

    pub fn finish_snapshot(&self, planned: PlannedSnapshot) -> Result<()> {
        let PlannedSnapshot {
            store,
            sequence,
            moves,
        } = planned;
        let (mut parts, mut moved) = (BTreeMap::new(), Vec::new());
        let mut moves = moves.into_iter().peekable();
        while moves.peek().is_some() {
            let mut draft = Draft::new(FileId::Part(sequence, parts.len() as u32));
            while let Some(next) = moves.next_if(|_| draft.length < PART_BYTES) {
                let pieces = next
                    .from
                    .iter()
                    .map(|from| from.read(&*store))
                    .collect::<Result<Vec<_>>>()?;
                moved.push((draft.add(self.join(&next.owner, pieces)?), next));
            }
            parts.insert(draft.file, draft.put(Vec::new(), &*store)?);
        }
        let unused = {
            let mut journal = self.journal.lock();
            journal.files.extend(parts);
            moved
                .into_iter()
                .for_each(|(to, done)| relocate(&mut journal, done, to));
            journal.append_snapshot()?
        };
        store.delete(&unused)
    }

    fn join(&self, owner: &Owner, mut pieces: Vec<Bytes>) -> Result<Bytes> {
        match owner {
            Owner::State {
                pane: (stage, ..),
                from_start,
                ..
            } if pieces.len() > 1 => {
                let node = &self.plan.stages[*stage];
                let pieces: Vec<&[u8]> = pieces.iter().map(|piece| &piece[..]).collect();
                guard(&node.name, || node.state.merge(&pieces, *from_start)).map(Bytes::from)
            }
            _ => Ok(pieces.swap_remove(0)),
        }
    }
}

fn plan_moves(journal: &Journal) -> Vec<Move> {
    let live = journal.live_bytes();
    let pins_a_file = |at: &Location| {
        let (Some(size), Some(live)) = (journal.files.get(&at.file), live.get(&at.file)) else {
            return false;
        };
        at.length > 0 && (*size < SMALL_FILE_BYTES || *live < size / 2)
    };
    let mut moves = Vec::new();
    for (pane, segments) in &journal.state {
        let mut segments = segments.clone();
        segments.sort_by_key(|(label, _)| label.order);
        let closed = journal.summary.stages[pane.0].closed;
        let settled = segments.partition_point(|(label, _)| label.order.batch <= closed);
        let first = first_to_merge(&segments[..settled]);
        if settled - first >= LEAST_TO_MERGE {
            let owner = Owner::State {
                pane: *pane,
                // The newest order, from which an unbounded window knows when it last had a row.
                label: Label {
                    order: segments[settled - 1].0.order,
                    ..segments[first].0
                },
                from_start: first == 0,
            };
            moves.push(Move {
                from: segments.drain(first..settled).map(|(_, at)| at).collect(),
                owner,
            });
        }
        for (label, at) in segments.into_iter().filter(|(_, at)| pins_a_file(at)) {
            moves.push(Move {
                from: vec![at],
                owner: Owner::State {
                    pane: *pane,
                    label,
                    from_start: false,
                },
            });
        }
    }
    for (sink, record) in journal.summary.sinks.iter().enumerate() {
        let pending = record
            .iter()
            .flat_map(|record| journal.outputs_after(sink, record.passed));
        for (step, at) in pending.filter(|(_, at)| pins_a_file(at)) {
            moves.push(Move {
                from: vec![*at],
                owner: Owner::Output(sink, step),
            });
        }
    }
    moves
}

/// Leaves a segment alone until those after it are as large, so each byte is merged few times.
fn first_to_merge(segments: &[(Label, Location)]) -> usize {
    let mut after: u64 = segments.iter().map(|(_, at)| at.length).sum();
    let is_matched = |(_, at): &(Label, Location)| {
        after -= at.length;
        at.length <= after
    };
    segments
        .iter()
        .position(is_matched)
        .unwrap_or(segments.len())
}

/// Points the index to a moved piece, unless it has expired or been replaced meanwhile.
fn relocate(journal: &mut Journal, Move { mut from, owner }: Move, to: Location) {
    match owner {
        Owner::Output(sink, step) => {
            journal
                .outputs
                .entry((sink, step))
                .and_modify(|at| *at = to);
        }
        Owner::State { pane, label, .. } => {
            let Some(segments) = journal.state.get_mut(&pane) else {
                return;
            };
            from.sort();
            let was_moved = |(_, at): &(Label, Location)| from.binary_search(at).is_ok();
            if let Some(first) = segments.iter().position(was_moved) {
                segments.retain(|segment| !was_moved(segment));
                segments.insert(first, (label, to));
            }
        }
    }
}

//! Lets old entries go.
//!
//! Segments never change, so a snapshot asks nothing of the operators. It lists the pieces that are
//! alive where they lie, and rewrites only those that are many, or that pin a mostly dead file.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::file::{Draft, FileId, Location, runs};
use super::journal::{Journal, PaneId};
use super::{Checkpoint, Store};
use crate::Result;
use crate::engine::{Plan, StateFormat};
use crate::error::guard;
use crate::state::{Label, Spill};
use crate::window::{Layout, compact};

/// A snapshot is due after this many entries, whatever their size.
const MOST_ENTRIES: u64 = 256;
/// Or after this many, once the dead bytes exceed both the live ones and a floor.
const LEAST_ENTRIES: u64 = 8;
const DEAD_BYTES_FLOOR: u64 = 1 << 20;
/// Or once this much has been written, which open panes may have made many copies in.
const MOST_NEW_BYTES: u64 = 256 << 20;
/// A file smaller than this is not worth keeping apart.
const SMALL_FILE_BYTES: u64 = 256 << 10;
const PART_BYTES: usize = 16 << 20;
/// Fewer segments of a pane than this are not worth merging.
const LEAST_TO_MERGE: usize = 16;
const MOST_MERGED_ROW_BYTES: usize = 8 << 20;

/// Pieces to rewrite as one or, if that is too large for memory, as one for each share of the keys.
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
            moves: plan_moves(&journal, &self.plan),
        })
    }

    pub fn finish_snapshot(&self, planned: PlannedSnapshot) -> Result<()> {
        let PlannedSnapshot {
            store,
            sequence,
            moves,
        } = planned;
        let part_bytes = self.plan.memory.buffer(PART_BYTES) as u64;
        let (mut parts, mut moved, mut draft) = (BTreeMap::new(), Vec::new(), None);
        for next in moves {
            let mut to = Vec::new();
            self.rewrite(&next, &*store, |piece| {
                let new = || Draft::new(FileId::Part(sequence, parts.len() as u32));
                to.push(draft.get_or_insert_with(new).add(piece));
                if let Some(full) = draft.take_if(|draft| draft.length >= part_bytes) {
                    parts.insert(full.file, full.put(Vec::new(), &*store)?);
                }
                Ok(())
            })?;
            moved.push((to, next));
        }
        if let Some(last) = draft {
            parts.insert(last.file, last.put(Vec::new(), &*store)?);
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

    /// Gives `add` what is to take the place of a move's pieces.
    fn rewrite(
        &self,
        Move { from, owner }: &Move,
        store: &dyn Store,
        mut add: impl FnMut(Bytes) -> Result<()>,
    ) -> Result<()> {
        let (
            &Owner::State {
                pane: (stage, ..),
                from_start,
                ..
            },
            [_, _, ..],
        ) = (owner, &from[..])
        else {
            return add(from[0].read(store)?);
        };
        let (node, memory) = (&self.plan.stages[stage], &self.plan.memory);
        let layout = StoredPieces(node.state.clone(), from_start);
        let pieces = from.iter().map(|at| at.read(store));
        guard(&node.name, || {
            if !node.state.combines() {
                return add(layout.merge(pieces.collect::<Result<_>>()?)?);
            }
            let most = memory.piece_bytes();
            let shares = from.iter().map(|at| at.length as usize).sum::<usize>() / most.max(1) + 1;
            let spill = &mut Spill::new(memory);
            compact(&layout, pieces, (most, shares), spill, |piece, _| {
                add(piece)
            })
        })
    }
}

/// The [`Layout`] of a stage's segments as they are stored, and whether none comes before them.
struct StoredPieces(Arc<dyn StateFormat>, bool);

impl Layout for StoredPieces {
    type Part = Bytes;

    fn bytes(&self, piece: &Bytes) -> usize {
        piece.len()
    }

    fn merge(&self, pieces: Vec<Bytes>) -> Result<Bytes> {
        let pieces: Vec<&[u8]> = pieces.iter().map(|piece| &piece[..]).collect();
        self.0.merge(&pieces, self.1).map(Bytes::from)
    }

    fn split(&self, piece: Bytes, shares: usize) -> Result<Vec<Bytes>> {
        let shares = self.0.split(&piece, shares)?;
        Ok(shares.into_iter().map(Bytes::from).collect())
    }

    fn encode(&self, piece: &Bytes) -> Result<Vec<u8>> {
        Ok(piece.to_vec())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Bytes> {
        Ok(Bytes::copy_from_slice(bytes))
    }
}

fn plan_moves(journal: &Journal, plan: &Plan) -> Vec<Move> {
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
        // Whole rows only add up, so merging them must stop short of what fits in memory, also in
        // a later run with a smaller limit.
        let stage = &plan.stages[pane.0];
        let most = match stage.state.combines() {
            true => usize::MAX,
            false => plan.memory.piece_bytes().min(MOST_MERGED_ROW_BYTES),
        };
        // Nor is it worth copying them for one more slide.
        let is_leaving = !stage.state.combines() && pane.1 <= closed.saturating_add(stage.slide);
        let mut unmerged = [&segments[..first], &segments[settled..]].concat();
        for (number, run) in runs(&segments[first..settled], most, |(_, at)| at).enumerate() {
            if is_leaving || run.len() < LEAST_TO_MERGE {
                unmerged.extend(run);
                continue;
            }
            let owner = Owner::State {
                pane: *pane,
                // The newest order, from which an unbounded window knows when it last had a row.
                label: Label {
                    order: run[run.len() - 1].0.order,
                    ..run[0].0
                },
                from_start: first == 0 && number == 0,
            };
            moves.push(Move {
                from: run.iter().map(|(_, at)| *at).collect(),
                owner,
            });
        }
        for (label, at) in unmerged.into_iter().filter(|(_, at)| pins_a_file(at)) {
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
    let size = |segments: &[(Label, Location)]| segments.iter().map(|(_, at)| at.length).sum();
    // The shares that one merge made count as one segment.
    let are_shares = |(a, at_a): &(Label, Location), (b, at_b): &(Label, Location)| {
        let files = (at_a.file, at_b.file);
        a.order == b.order && matches!(files, (FileId::Part(a, _), FileId::Part(b, _)) if a == b)
    };
    let mut after: u64 = size(segments);
    let is_unmatched = |shares: &&[(Label, Location)]| {
        after -= size(shares);
        size(shares) > after
    };
    let unmatched = segments.chunk_by(are_shares).take_while(is_unmatched);
    unmatched.map(<[_]>::len).sum()
}

/// Points the index to a moved piece, unless it has expired or been replaced meanwhile.
fn relocate(journal: &mut Journal, Move { mut from, owner }: Move, to: Vec<Location>) {
    match owner {
        Owner::Output(sink, step) => {
            journal
                .outputs
                .entry((sink, step))
                .and_modify(|at| *at = to[0]);
        }
        Owner::State { pane, label, .. } => {
            let Some(segments) = journal.state.get_mut(&pane) else {
                return;
            };
            from.sort();
            let was_moved = |(_, at): &(Label, Location)| from.binary_search(at).is_ok();
            if let Some(first) = segments.iter().position(was_moved) {
                segments.retain(|segment| !was_moved(segment));
                // Only the first may replace, or it would replace the others.
                let share = |(number, at)| {
                    let replaces = label.replaces && number == 0;
                    (Label { replaces, ..label }, at)
                };
                segments.splice(first..first, to.into_iter().enumerate().map(share));
            }
        }
    }
}

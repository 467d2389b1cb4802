//! A ring of the two sides of a join, in which a slide costs the pairs that it makes and breaks.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::SchemaRef;

use super::Stream;
use super::kept::{Ported, PortsLayout, by_port, join_keys};
use super::results::{Rows, Sender};
use crate::Result;
use crate::engine::{Emit, Outbox};
use crate::sql::eval::steps::{batch_of, concat};
use crate::sql::internal;
use crate::sql::keys::{PackedKey, Plain};
use crate::sql::plan::{Core, Handover};
use crate::time::Time;
use crate::window::{Interner, Store};

/// A row of one side: its pane, counted with wrapping from the first that ever entered, and its place there.
type RowId = (u32, u32);

/// The rows of one side that have one key, oldest first, linked through [`Side::next`].
#[derive(Clone, Copy)]
struct Chain {
    oldest: RowId,
    newest: RowId,
}

/// One side's rows in one pane.
struct Side {
    rows: RecordBatch,
    slots: Vec<u32>,
    /// For each row, the next newer one with its key.
    next: Vec<Option<RowId>>,
}

pub(super) struct PairStore {
    plains: Vec<Plain>,
    schema: SchemaRef,
    keys: Interner<PackedKey>,
    /// By slot and side.
    chains: Vec<[Option<Chain>; 2]>,
    panes: VecDeque<[Side; 2]>,
    oldest_pane: u32,
    /// The pairs made and those broken since they were last taken, once someone has asked.
    changes: Option<[Vec<RecordBatch>; 2]>,
}

impl PairStore {
    pub fn new(stream: &Stream) -> Self {
        let Core::Pairs(plains, schema) = &stream.split.core else {
            unreachable!("only a join has pairs")
        };
        let (plains, schema) = (plains.clone(), schema.clone());
        Self {
            plains,
            schema,
            keys: Interner::with_capacity(0),
            chains: Vec::new(),
            panes: VecDeque::new(),
            oldest_pane: 0,
            changes: None,
        }
    }

    fn position(&self, pane: u32) -> usize {
        pane.wrapping_sub(self.oldest_pane) as usize
    }

    /// Pairs each row of one `side` of the pane at `position` with the other side's linked rows.
    fn matches(&self, position: usize, side: usize) -> Result<RecordBatch> {
        let mut picks = [Vec::new(), Vec::new()];
        for (row, slot) in self.panes[position][side].slots.iter().enumerate() {
            let oldest = self.chains[*slot as usize][1 - side].map(|chain| chain.oldest);
            let next = |(pane, row): &RowId| {
                self.panes[self.position(*pane)][1 - side].next[*row as usize]
            };
            for (pane, partner) in std::iter::successors(oldest, next) {
                picks[side].push((position, row));
                picks[1 - side].push((self.position(pane), partner as usize));
            }
        }
        let mut columns = Vec::new();
        for (side, picks) in picks.iter_mut().enumerate() {
            // Only the panes that have a partner are named, as a window may have very many.
            let mut used: Vec<usize> = picks
                .iter()
                .map(|(pane, _)| *pane)
                .chain([position])
                .collect();
            used.sort_unstable();
            used.dedup();
            picks
                .iter_mut()
                .for_each(|(pane, _)| *pane = used.partition_point(|other| other < pane));
            for column in 0..self.panes[position][side].rows.num_columns() - self.plains.len() {
                let arrays: Vec<&dyn Array> = used
                    .iter()
                    .map(|pane| self.panes[*pane][side].rows.column(column).as_ref())
                    .collect();
                columns.push(interleave(&arrays, picks).map_err(internal)?);
            }
        }
        batch_of(&self.schema, columns, picks[0].len()).map_err(internal)
    }

    fn note(&mut self, broken: bool, position: usize, side: usize) -> Result<()> {
        if self.changes.is_some() {
            let pairs = self.matches(position, side)?;
            self.changes
                .iter_mut()
                .for_each(|changes| changes[usize::from(broken)].push(pairs.clone()));
        }
        Ok(())
    }

    fn link(&mut self, side: usize) {
        let newest = self.panes.len() - 1;
        for row in 0..self.panes[newest][side].slots.len() {
            let id = (self.oldest_pane.wrapping_add(newest as u32), row as u32);
            let chain = &mut self.chains[self.panes[newest][side].slots[row] as usize][side];
            let before = chain.replace(Chain {
                oldest: chain.map_or(id, |chain| chain.oldest),
                newest: id,
            });
            if let Some(Chain {
                newest: (pane, row),
                ..
            }) = before
            {
                let position = self.position(pane);
                self.panes[position][side].next[row as usize] = Some(id);
            }
        }
    }

    fn unlink(&mut self, side: usize) {
        let Side { slots, next, .. } = &self.panes[0][side];
        for (slot, next) in slots.iter().zip(next) {
            let chain = &mut self.chains[*slot as usize][side];
            *chain = chain
                .zip(*next)
                .map(|(chain, oldest)| Chain { oldest, ..chain });
        }
    }

    fn drop_oldest_pane(&mut self) -> Result<()> {
        // One side after the other, so that a pair within the pane counts once.
        for side in 0..2 {
            self.note(true, 0, side)?;
            self.unlink(side);
        }
        let sides = self.panes.pop_front().into_iter().flatten();
        let unused = sides
            .flat_map(|side| side.slots)
            .filter(|slot| self.chains[*slot as usize].iter().all(Option::is_none));
        self.keys.release(&unused.collect::<Vec<_>>());
        self.oldest_pane = self.oldest_pane.wrapping_add(1);
        Ok(())
    }
}

impl Store for PairStore {
    type Layout = PortsLayout;

    fn enter(&mut self, layout: &PortsLayout, _: i64, parts: Vec<Ported>) -> Result<()> {
        let mut sides = Vec::new();
        for rows in by_port(&layout.schemas, parts.iter().flatten())? {
            let slots = self.keys.intern_all(join_keys(&self.plains, &rows)?.keys());
            sides.push(Side {
                next: vec![None; slots.len()],
                slots,
                rows,
            });
        }
        self.chains.resize(self.keys.slots(), [None; 2]);
        self.panes.extend(<[Side; 2]>::try_from(sides).ok());
        for side in 0..2 {
            self.note(false, self.panes.len() - 1, side)?;
            self.link(side);
        }
        Ok(())
    }

    fn leave(&mut self, panes: usize) {
        (0..panes)
            .try_for_each(|_| self.drop_oldest_pane())
            .expect("pairs that could be made can be made again");
    }
}

pub(super) struct EmitPairs(pub Sender);

impl Emit<PairStore> for EmitPairs {
    fn fire(&mut self, store: &mut PairStore, time: Time, out: &mut Outbox) -> Result<()> {
        let stream: Arc<Stream> = self.0.stream.clone();
        let is_whole = self.0.must_be_whole(time);
        let follows_changes = matches!(stream.split.handover, Handover::Changes(_));
        let changes = std::mem::replace(&mut store.changes, follows_changes.then(Default::default));
        let (made, broken) = match changes.filter(|_| !is_whole) {
            Some([made, broken]) => (made, Some(broken)),
            None => (
                (0..store.panes.len())
                    .map(|pane| store.matches(pane, 0))
                    .collect::<Result<_>>()?,
                None,
            ),
        };
        let steps = stream.split.steps.as_ref().expect("pairs have steps");
        let rows = stream.slide(time, out, |reject| {
            let added = steps.run_or_reject(&concat(&store.schema, made.iter())?, reject)?;
            // A pair that fails was a dead letter when it was made.
            let removed = broken.map(|broken| {
                steps.run_or_reject(&concat(&store.schema, broken.iter())?, &mut |_, _| {})
            });
            Ok(Rows {
                added: vec![(0, added)],
                removed: removed.transpose()?,
            })
        })?;
        self.0.send(time, rows, out)
    }
}

//! A ring of the two sides of a join, in which a slide costs the pairs that it makes and breaks.
//!
//! Panes spill oldest first. Only each key, with its newest row on either side, must stay in memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::SchemaRef;

use super::Stream;
use super::kept::{PortsLayout, by_port, in_pieces, join_keys};
use super::results::{Rows, Sender};
use super::side::{Link, NO_ROW, RowId, Side};
use crate::Result;
use crate::engine::{Emit, Outbox};
use crate::sql::eval::steps::{batch_of, concat, take_rows};
use crate::sql::internal;
use crate::sql::keys::{PackedKey, Plain};
use crate::sql::plan::{Core, Handover};
use crate::state::Account;
use crate::time::Time;
use crate::window::{Interner, Parts, Store};

/// How often a search looks whether its pairs can fit.
const PAIRS_PER_CHECK: usize = 1024;

/// The position of a pane in the window, and of a row in one side of that.
type Place = (usize, usize);

/// Looks for the partners of rows of one side.
#[derive(Default)]
struct Search {
    side: usize,
    /// Partners in panes before this position do not count.
    from: usize,
    /// Each row and its partner.
    found: Vec<[Place; 2]>,
    /// By position, the rows whose next partner is in a spilled pane, and where it is there.
    waiting: BTreeMap<usize, Vec<(Place, usize)>>,
    rows_waiting: usize,
}

impl Search {
    fn new(side: usize, from: usize) -> Self {
        Self {
            side,
            from,
            ..Self::default()
        }
    }

    fn weight(&self) -> usize {
        (self.found.len() + self.rows_waiting) * 2 * size_of::<[Place; 2]>()
    }
}

pub(super) struct PairStore {
    plains: Vec<Plain>,
    schema: SchemaRef,
    keys: Interner<PackedKey>,
    /// By slot and side.
    newest: Vec<[RowId; 2]>,
    /// A large pane of the ring is several here, so that no more than a piece is read at once.
    panes: VecDeque<[Side; 2]>,
    /// How many each pane of the ring is.
    pieces: VecDeque<usize>,
    /// How many of the oldest have spilled.
    spilled: usize,
    oldest_pane: u32,
    /// By side, the bytes and the rows that have ever entered.
    entered: [(usize, usize); 2],
    /// The pairs made and those broken since they were last taken, once someone has asked.
    changes: Option<[Vec<RecordBatch>; 2]>,
    account: Account,
}

impl PairStore {
    pub fn new(stream: &Stream, account: Account) -> Self {
        let Core::Pairs(plains, schema) = &stream.split.core else {
            unreachable!("only a join has pairs")
        };
        let (plains, schema) = (plains.clone(), schema.clone());
        Self {
            plains,
            schema,
            keys: Interner::with_capacity(0),
            newest: Vec::new(),
            panes: VecDeque::new(),
            pieces: VecDeque::new(),
            spilled: 0,
            oldest_pane: 0,
            entered: [(0, 0); 2],
            changes: None,
            account,
        }
    }

    /// Where a row is, unless it has left.
    fn place(&self, id @ (pane, row): RowId) -> Option<Place> {
        let position = pane.wrapping_sub(self.oldest_pane) as usize;
        (id != NO_ROW && position < self.panes.len()).then_some((position, row as usize))
    }

    /// Adds to `search` the rows of the pane at `position`, which have these `links`.
    fn look_up(&self, search: &mut Search, position: usize, links: &[Link]) -> Result<()> {
        for (row, link) in links.iter().enumerate() {
            let first = search.found.len();
            let partner = self.place(self.newest[link.slot as usize][1 - search.side]);
            self.follow(search, (position, row), partner, None)?;
            search.found[first..].reverse();
        }
        Ok(())
    }

    /// Pairs `own` with `partner` and the rows before that, as far as their links are in memory.
    /// Those of one spilled pane may have been `read`.
    fn follow(
        &self,
        search: &mut Search,
        own: Place,
        mut partner: Option<Place>,
        read: Option<(usize, &[Link])>,
    ) -> Result<()> {
        while let Some((position, row)) = partner.filter(|(at, _)| *at >= search.from) {
            let links = match (&self.panes[position][1 - search.side], read) {
                (Side::Resident(_, links, _), _) => &links[..],
                (_, Some((of, links))) if of == position => links,
                _ => {
                    search.rows_waiting += 1;
                    search.waiting.entry(position).or_default().push((own, row));
                    break;
                }
            };
            search.found.push([own, (position, row)]);
            partner = self.place(links[row].before);
            if search.found.len().is_multiple_of(PAIRS_PER_CHECK) {
                self.foresee(search)?;
            }
        }
        Ok(())
    }

    /// Fails if the pairs found so far cannot fit. One key can make billions within a pane.
    fn foresee(&self, search: &Search) -> Result<()> {
        let mean = |(bytes, rows): (usize, usize)| bytes / rows.max(1);
        // The rows that pair up may be smaller than most.
        let row = self.entered.map(mean).iter().sum::<usize>() / 2;
        (self.account).foresee_rows(search.found.len() * (size_of::<[Place; 2]>() + row))
    }

    /// Ends `search`, reading each spilled pane that it needs once, and gives its pairs.
    fn pairs(&mut self, mut search: Search) -> Result<RecordBatch> {
        let was_waiting = !search.waiting.is_empty();
        while let Some((position, waiting)) = search.waiting.pop_last() {
            let links = self.panes[position][1 - search.side].links()?;
            search.rows_waiting -= waiting.len();
            for (own, row) in waiting {
                let read = Some((position, &links[..]));
                self.follow(&mut search, own, Some((position, row)), read)?;
            }
            self.pin(search.weight())?;
        }
        if was_waiting {
            search.found.sort_unstable();
        }
        if search.found.is_empty() {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
        let mut columns = Vec::new();
        for side in 0..2 {
            let picked = search.found.iter().map(|pair| pair[side ^ search.side]);
            columns.extend(self.columns(side, picked.collect())?);
        }
        batch_of(&self.schema, columns, search.found.len()).map_err(internal)
    }

    /// The `picked` rows of one `side`. Of a spilled pane, only those are kept in memory.
    fn columns(&self, side: usize, mut picked: Vec<Place>) -> Result<Vec<ArrayRef>> {
        // Only the panes that have a partner are named, as a window may have very many.
        let mut used: Vec<usize> = picked.iter().map(|(pane, _)| *pane).collect();
        used.dedup();
        used.sort_unstable();
        used.dedup();
        let mut wanted = vec![Vec::new(); used.len()];
        for (pane, row) in &mut picked {
            let kept = &self.panes[*pane][side];
            *pane = used.partition_point(|other| other < pane);
            if let Side::Spilled { rows, .. } = kept {
                let wanted = &mut wanted[*pane];
                if wanted.is_empty() {
                    rows.read_ahead();
                }
                wanted.push(*row as u32);
                *row = wanted.len() - 1;
            }
        }
        let read = |(pane, wanted): (usize, Vec<u32>)| match self.panes[pane][side].rows()? {
            rows if wanted.is_empty() => Ok(rows),
            rows => take_rows(&rows, wanted).map_err(internal),
        };
        let batches: Vec<_> = (used.into_iter().zip(wanted).map(read)).collect::<Result<_>>()?;
        let column = |column: usize| {
            let arrays = batches.iter().map(|rows| rows.column(column).as_ref());
            interleave(&arrays.collect::<Vec<&dyn Array>>(), &picked).map_err(internal)
        };
        (0..batches[0].num_columns()).map(column).collect()
    }

    /// The pairs that the rows of the oldest `panes` are in, on the side of `search`.
    fn pairs_of_oldest(&mut self, panes: usize, mut search: Search) -> Result<RecordBatch> {
        for position in 0..panes {
            let links = self.panes[position][search.side].links()?;
            self.look_up(&mut search, position, &links)?;
            self.pin(search.weight())?;
        }
        self.pairs(search)
    }

    fn note(&mut self, broken: bool, pairs: RecordBatch) {
        if let Some(changes) = &mut self.changes {
            changes[usize::from(broken)].push(pairs);
        }
    }

    /// Fails if the keys, with a search of this weight, have filled memory.
    fn pin(&mut self, search: usize) -> Result<()> {
        let weigh = || self.keys.weight() + size_of_val(&self.newest[..]) + search;
        self.account.pin(self.keys.len(), weigh)
    }

    /// Adds a pane whose `rows` are by side, and end in their keys. `searches` get its new pairs.
    fn push(&mut self, rows: Vec<RecordBatch>, searches: &mut [Search; 2]) -> Result<()> {
        let position = self.panes.len();
        let pane = self.oldest_pane.wrapping_add(position as u32);
        let unlinked = |rows: &RecordBatch| Side::new(rows.slice(0, 0), Vec::new());
        self.panes
            .push_back([unlinked(&rows[0]), unlinked(&rows[1])]);
        // One side after the other, so that a pair within the pane counts once.
        for (side, rows) in rows.into_iter().enumerate() {
            let slots = self.keys.intern_all(join_keys(&self.plains, &rows)?.keys());
            self.newest.resize(self.keys.slots(), [NO_ROW; 2]);
            let link = |(slot, row): (u32, u32)| Link {
                slot,
                before: std::mem::replace(&mut self.newest[slot as usize][side], (pane, row)),
            };
            let links: Vec<_> = slots.into_iter().zip(0..).map(link).collect();
            let own = Vec::from_iter(0..rows.num_columns() - self.plains.len());
            let linked = Side::new(rows.project(&own).map_err(internal)?, links);
            let (bytes, count) = self.entered[side];
            self.entered[side] = (bytes + linked.held(), count + rows.num_rows());
            if self.changes.is_some() {
                self.look_up(&mut searches[side], position, &linked.links()?)?;
            }
            self.account.hold(self.account.held() + linked.held());
            self.panes[position][side] = linked;
        }
        Ok(())
    }

    /// Forgets the oldest pane, and the keys that have no newer row.
    fn pop(&mut self) -> Result<()> {
        for (side, left) in self.panes.pop_front().iter().flatten().enumerate() {
            self.account.hold(self.account.held() - left.held());
            let mut unused = Vec::new();
            for (link, row) in left.links()?.iter().zip(0..) {
                let newest = &mut self.newest[link.slot as usize];
                if newest[side] == (self.oldest_pane, row) {
                    newest[side] = NO_ROW;
                    unused.extend((newest[1 - side] == NO_ROW).then_some(link.slot));
                }
            }
            self.keys.release(&unused);
        }
        self.spilled = self.spilled.saturating_sub(1);
        self.oldest_pane = self.oldest_pane.wrapping_add(1);
        Ok(())
    }
}

impl Store for PairStore {
    type Layout = PortsLayout;

    fn enter(&mut self, layout: &PortsLayout, _: i64, parts: Parts<PortsLayout>) -> Result<()> {
        let (mut searches, before) = ([0, 1].map(|side| Search::new(side, 0)), self.panes.len());
        for piece in in_pieces(parts.drain(), self.account.memory.piece_bytes()) {
            self.push(by_port(&layout.schemas, piece?.iter())?, &mut searches)?;
            self.pin(searches.iter().map(Search::weight).sum())?;
            self.relieve()?;
        }
        self.pieces.push_back(self.panes.len() - before);
        for search in searches {
            let made = self.pairs(search)?;
            self.note(false, made);
        }
        Ok(())
    }

    fn leave(&mut self, panes: usize) -> Result<()> {
        let leaving = self.pieces.drain(..panes).sum();
        if self.changes.is_some() {
            // A pair of two rows that both leave counts once.
            for search in [Search::new(0, 0), Search::new(1, leaving)] {
                let broken = self.pairs_of_oldest(leaving, search)?;
                self.note(true, broken);
            }
        }
        (0..leaving).try_for_each(|_| self.pop())
    }

    fn relieve(&mut self) -> Result<()> {
        while self.account.must_spill() {
            for side in &mut self.panes[self.spilled] {
                self.account.hold(self.account.held() - side.held());
                side.spill(&mut self.account.spill)?;
            }
            self.spilled += 1;
        }
        Ok(())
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
            None => {
                let all = store.pairs_of_oldest(store.panes.len(), Search::new(0, 0))?;
                (vec![all], None)
            }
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

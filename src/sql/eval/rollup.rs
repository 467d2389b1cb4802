//! An aggregate over rows that come and go in any order, such as another aggregate's.

use arrow::array::RecordBatch;
use datafusion::common::Result;

use super::Reject;
use super::grouping::{Grouping, Groups};
use crate::sql::keys::PackedKey;
use crate::window::{Combiner, Interner, States, Totals};

pub(in crate::sql) struct Rollup {
    keys: Interner<PackedKey>,
    /// How many rows each slot has. It leaves at 0.
    rows: Vec<u64>,
    totals: Vec<Box<dyn Totals>>,
}

/// Rows that have been combined, and are yet to be added or taken back.
pub(in crate::sql) struct Tally {
    combiner: Combiner<PackedKey>,
    /// How many rows each of its keys has.
    counts: Vec<u64>,
}

impl Tally {
    pub fn new(grouping: &Grouping) -> Self {
        Self {
            combiner: grouping.layout().combiner(0),
            counts: Vec::new(),
        }
    }

    /// `rows` are the keys and then the arguments of `grouping`.
    pub fn of(grouping: &Grouping, rows: &RecordBatch) -> Result<Self> {
        let mut tally = Self::new(grouping);
        tally.add(grouping, rows).map(|()| tally)
    }

    pub fn add(&mut self, grouping: &Grouping, rows: &RecordBatch) -> Result<()> {
        let slots = grouping.combine(&mut self.combiner, rows)?;
        self.counts.resize(self.combiner.keys.len(), 0);
        slots
            .iter()
            .for_each(|slot| self.counts[*slot as usize] += 1);
        Ok(())
    }

    /// Roughly the memory in use.
    pub fn weight(&self) -> usize {
        let columns = self.combiner.columns.iter().map(|column| column.weight());
        self.combiner.keys.weight() + columns.sum::<usize>()
    }
}

/// For each group that some rows touch: its slot, its count of rows, and its states.
type Touched = (Vec<u32>, Vec<u64>, Vec<Box<dyn States>>);

impl Rollup {
    pub fn new(grouping: &Grouping) -> Self {
        let totals = grouping
            .functions
            .iter()
            .map(|function| function.aggregate().totals())
            .collect();
        Self {
            keys: Interner::with_capacity(0),
            rows: Vec::new(),
            totals,
        }
    }

    fn touch(&mut self, Tally { combiner, counts }: Tally) -> Touched {
        let part = combiner.finish();
        let slots = self.keys.intern_all(part.keys);
        self.rows.resize(self.keys.slots(), 0);
        (slots, counts, part.columns)
    }

    pub fn keys(&self) -> usize {
        self.keys.len()
    }

    pub fn add(&mut self, tally: Tally) {
        let (slots, counts, columns) = self.touch(tally);
        slots
            .iter()
            .zip(counts)
            .for_each(|(slot, count)| self.rows[*slot as usize] += count);
        self.totals
            .iter_mut()
            .zip(columns)
            .for_each(|(totals, mut states)| totals.enter(self.keys.slots(), &slots, &mut *states));
    }

    /// Takes back rows that were added. The functions must be ones that retract.
    pub fn remove(&mut self, tally: Tally) {
        let (mut slots, counts, columns) = self.touch(tally);
        slots
            .iter()
            .zip(counts)
            .for_each(|(slot, count)| self.rows[*slot as usize] -= count);
        self.totals
            .iter_mut()
            .zip(columns)
            .for_each(|(totals, states)| totals.leave(&slots, states));
        slots.retain(|slot| self.rows[*slot as usize] == 0);
        self.keys.release(&slots);
    }

    /// Roughly the memory in use.
    pub fn weight(&self) -> usize {
        let totals = self.totals.iter().map(|totals| totals.weight());
        self.keys.weight() + totals.sum::<usize>()
    }

    pub fn rows(&self, grouping: &Grouping, reject: &mut Reject<'_>) -> Result<RecordBatch> {
        let slots: Vec<u32> = (0..self.rows.len() as u32)
            .filter(|slot| self.rows[*slot as usize] > 0)
            .collect();
        Ok(grouping.rows(self, &slots, reject)?.0)
    }
}

impl Groups<PackedKey> for Rollup {
    fn key(&self, slot: u32) -> Option<&PackedKey> {
        self.keys.key(slot)
    }

    fn totals(&self, call: usize) -> &dyn Totals {
        &*self.totals[call]
    }
}

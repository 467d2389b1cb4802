//! An aggregate over rows that come and go in any order, such as another aggregate's.

use arrow::array::RecordBatch;
use datafusion::common::Result;

use super::Reject;
use super::grouping::{Grouping, Groups};
use crate::sql::keys::PackedKey;
use crate::window::{Interner, States, Totals};

pub(in crate::sql) struct Rollup {
    keys: Interner<PackedKey>,
    /// How many rows each slot has. It leaves at 0.
    rows: Vec<u64>,
    totals: Vec<Box<dyn Totals>>,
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

    fn combine(&mut self, grouping: &Grouping, rows: &RecordBatch) -> Result<Touched> {
        let mut combiner = grouping.layout::<PackedKey>().combiner(0);
        let local = grouping.combine(&mut combiner, rows)?;
        let part = combiner.finish();
        let mut counts = vec![0; part.keys.len()];
        local.iter().for_each(|slot| counts[*slot as usize] += 1);
        let slots = self.keys.intern_all(part.keys);
        self.rows.resize(self.keys.slots(), 0);
        Ok((slots, counts, part.columns))
    }

    /// `rows` are the keys and then the arguments of `grouping`.
    pub fn add(&mut self, grouping: &Grouping, rows: &RecordBatch) -> Result<()> {
        let (slots, counts, columns) = self.combine(grouping, rows)?;
        slots
            .iter()
            .zip(counts)
            .for_each(|(slot, count)| self.rows[*slot as usize] += count);
        self.totals
            .iter_mut()
            .zip(columns)
            .for_each(|(totals, states)| totals.absorb(self.keys.slots(), &slots, states));
        Ok(())
    }

    /// Takes back `rows` that were added. The functions must be ones that retract.
    pub fn remove(&mut self, grouping: &Grouping, rows: &RecordBatch) -> Result<()> {
        let (mut slots, counts, columns) = self.combine(grouping, rows)?;
        slots
            .iter()
            .zip(counts)
            .for_each(|(slot, count)| self.rows[*slot as usize] -= count);
        self.totals
            .iter_mut()
            .zip(columns)
            .for_each(|(totals, states)| totals.retract(&slots, states));
        slots.retain(|slot| self.rows[*slot as usize] == 0);
        self.keys.release(&slots);
        Ok(())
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

//! Every group in its exact order, for a top-N in which very many tie on the first key.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;

/// A group's sort keys in Arrow's row format.
type Rung = Arc<[u8]>;

pub(super) struct Ladder {
    wanted: usize,
    converter: RowConverter,
    rungs: BTreeSet<(Rung, u32)>,
    by_slot: Vec<Option<Rung>>,
}

impl Ladder {
    pub fn new(wanted: usize, keys: Vec<SortField>) -> Result<Self> {
        Ok(Self {
            wanted,
            converter: RowConverter::new(keys)?,
            rungs: BTreeSet::new(),
            by_slot: Vec::new(),
        })
    }

    /// Takes the `changed` slots out, and puts back the `slots` of the rows of `keys` that have one.
    pub fn update(
        &mut self,
        changed: &[u32],
        slots: impl Iterator<Item = Option<u32>>,
        keys: &RecordBatch,
    ) -> Result<()> {
        let end = changed.iter().max().map_or(0, |slot| *slot as usize + 1);
        self.by_slot.resize(end.max(self.by_slot.len()), None);
        for slot in changed {
            if let Some(rung) = self.by_slot[*slot as usize].take() {
                self.rungs.remove(&(rung, *slot));
            }
        }
        let rows = self.converter.convert_columns(keys.columns())?;
        for (slot, row) in slots.zip(&rows) {
            let Some(slot) = slot else { continue };
            let rung = Rung::from(row.data());
            self.by_slot[slot as usize] = Some(rung.clone());
            self.rungs.insert((rung, slot));
        }
        Ok(())
    }

    pub fn first(&self) -> Vec<u32> {
        let first = self.rungs.iter().take(self.wanted);
        first.map(|(_, slot)| *slot).collect()
    }
}

//! The rows that each group last gave, to tell which came and went.

use arrow::array::{RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::FieldRef;
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use smallvec::SmallVec;

use crate::sql::eval::steps::{batch_of, take_rows};

/// A group's rows in Arrow's row format, each after its length. Only a lookup or `explode` makes several.
type GroupRows = SmallVec<[u8; 40]>;

fn rows_in(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let row;
        (row, bytes) = rest.split_at(u32::from_le_bytes(*length) as usize);
        Some(row)
    })
}

#[derive(Default)]
pub(super) struct Handed {
    by_slot: Vec<GroupRows>,
    /// Rows that went, and have not been reported.
    gone: Vec<GroupRows>,
}

impl Handed {
    /// For when slots stand for other groups than before.
    pub fn take_all_back(&mut self) {
        self.gone.extend(std::mem::take(&mut self.by_slot));
    }

    /// Notes that the `changed` slots now give `rows`, which come in that order, each from its one of
    /// `slots`. Gives the rows that came, and those that went with NULL in the columns not `compared`.
    pub fn replace(
        &mut self,
        changed: &[u32],
        rows: &RecordBatch,
        slots: &[u32],
        compared: &[bool],
    ) -> Result<(RecordBatch, RecordBatch)> {
        let columns = rows.columns().iter().zip(compared);
        let columns: Vec<_> = columns
            .filter(|(_, compared)| **compared)
            .map(|(column, _)| column.clone())
            .collect();
        let types = columns.iter().map(|column| column.data_type().clone());
        let converter = RowConverter::new(types.map(SortField::new).collect())?;
        let encoded = converter.convert_columns(&columns)?;

        let end = changed.iter().max().map_or(0, |slot| *slot as usize + 1);
        self.by_slot
            .resize(end.max(self.by_slot.len()), GroupRows::new());
        let (mut gone, mut added) = (std::mem::take(&mut self.gone), Vec::new());
        let (mut now, mut next) = (Vec::new(), 0);
        for slot in changed {
            let first = next;
            now.clear();
            while slots.get(next) == Some(slot) {
                let row = encoded.row(next).data();
                now.extend((row.len() as u32).to_le_bytes());
                now.extend_from_slice(row);
                next += 1;
            }
            let before = &mut self.by_slot[*slot as usize];
            if now[..] != before[..] {
                let old = std::mem::replace(before, GroupRows::from_slice(&now));
                gone.extend((!old.is_empty()).then_some(old));
                added.extend(first as u32..next as u32);
            }
        }

        let parser = converter.parser();
        let gone: Vec<_> = gone.iter().flat_map(|rows| rows_in(rows)).collect();
        let mut old = converter
            .convert_rows(gone.iter().map(|row| parser.parse(row)))?
            .into_iter();
        let column =
            |(field, compared): (&FieldRef, &bool)| match compared.then(|| old.next()).flatten() {
                Some(column) => cast(&column, field.data_type()),
                None => Ok(new_null_array(field.data_type(), gone.len())),
            };
        let schema = rows.schema();
        let columns = schema.fields().iter().zip(compared).map(column);
        let removed = batch_of(&schema, columns.collect::<Result<_, _>>()?, gone.len())?;
        Ok((take_rows(rows, added)?, removed))
    }
}

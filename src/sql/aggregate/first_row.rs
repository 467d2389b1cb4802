//! The row that sorts first in its group, for `first_value(… ORDER BY …)` and its kin.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field};
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use serde_bytes::ByteBuf;

use super::Function;
use crate::window::{Aggregate, Reduce, States, Totals};

/// Keeps the lesser of two rows in Arrow's row format, whose bytes sort as the rows do. They are
/// stored, so a test pins that format.
struct Least;

impl Reduce for Least {
    type State = ByteBuf;

    fn reduce(&self, older: ByteBuf, newer: ByteBuf) -> ByteBuf {
        older.min(newer)
    }
}

/// Takes structs, and gives the first of each group. A NULL struct is no row.
struct FirstRow {
    converter: RowConverter,
    /// A row of NULLs, for a group that has had none.
    absent: ByteBuf,
}

/// For structs with these `fields`, if they can be sorted.
pub(in crate::sql) fn first_row(fields: &[(DataType, SortOptions)]) -> Option<Box<dyn Function>> {
    let sorted = |(data_type, options): &(DataType, SortOptions)| {
        SortField::new_with_options(data_type.clone(), *options)
    };
    let converter = RowConverter::new(fields.iter().map(sorted).collect()).ok()?;
    let null = |(data_type, _): &(DataType, _)| new_null_array(data_type, 1);
    let nulls: Vec<_> = fields.iter().map(null).collect();
    let absent = ByteBuf::from(converter.convert_columns(&nulls).ok()?.row(0).data());
    Some(Box::new(FirstRow { converter, absent }))
}

impl Function for FirstRow {
    fn aggregate(&self) -> Arc<dyn Aggregate> {
        Arc::new(Least)
    }

    fn fold(
        &self,
        states: &mut dyn States,
        len: usize,
        slots: &[u32],
        values: &ArrayRef,
    ) -> Result<()> {
        let firsts = &mut states.column_mut::<Least>().values;
        firsts.resize(len, None);
        let structs = values.as_struct();
        let rows = self.converter.convert_columns(structs.columns())?;
        for (number, (row, slot)) in rows.iter().zip(slots).enumerate() {
            let (row, first) = (row.data(), &mut firsts[*slot as usize]);
            if structs.is_valid(number) && first.as_ref().is_none_or(|first| *row < first[..]) {
                *first = Some(ByteBuf::from(row));
            }
        }
        Ok(())
    }

    fn finish(
        &self,
        totals: Option<(&dyn Totals, &[u32])>,
        _: &mut Vec<usize>,
    ) -> Result<ArrayRef> {
        let firsts = totals.map_or(vec![None], |(totals, slots)| {
            let running = totals.running::<Least>();
            slots.iter().map(|slot| running.total(*slot)).collect()
        });
        let parser = self.converter.parser();
        let rows = firsts
            .iter()
            .map(|first| parser.parse(first.as_ref().unwrap_or(&self.absent)));
        let columns = self.converter.convert_rows(rows)?;
        let field = |column: &ArrayRef| Field::new("", column.data_type().clone(), true);
        let fields = columns.iter().map(field).collect();
        Ok(Arc::new(StructArray::try_new(fields, columns, None)?))
    }
}

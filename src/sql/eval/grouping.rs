//! GROUP BY: rows into states, and totals back into rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;

use super::Reject;
use super::steps::{Formula, batch_of, evaluate, take_rows};
use crate::sql::aggregate::Function;
use crate::sql::keys::{Plain, RowKey, hold_all};
use crate::window::{Combiner, KeyedLayout, KeyedStore, Totals};

/// Where a column of a group's row comes from.
pub(in crate::sql) enum Output {
    Key(usize),
    /// A function's result, or one field of that.
    Call(usize, Option<usize>),
    /// It is grouped by, but is the same for the whole window.
    OfWindow(Formula),
}

pub(in crate::sql) struct Grouping {
    /// The types of the keys.
    pub plains: Vec<Plain>,
    pub functions: Vec<Box<dyn Function>>,
    pub outputs: Vec<Output>,
    pub schema: SchemaRef,
    /// Without GROUP BY, SQL gives one row even for no input.
    pub has_row_when_empty: bool,
}

/// Keys and totals, by slot.
pub(in crate::sql) trait Groups<K> {
    fn key(&self, slot: u32) -> Option<&K>;
    fn totals(&self, call: usize) -> &dyn Totals;
}

impl<K: RowKey> Groups<K> for KeyedStore<K> {
    fn key(&self, slot: u32) -> Option<&K> {
        self.key(slot)
    }

    fn totals(&self, call: usize) -> &dyn Totals {
        self.totals(call)
    }
}

impl Grouping {
    pub fn layout<K: RowKey>(&self) -> KeyedLayout<K> {
        KeyedLayout::new(
            self.functions
                .iter()
                .map(|function| function.aggregate())
                .collect(),
        )
    }

    /// Folds `rows`, which are the keys and then the arguments, and gives the slot of each.
    pub fn combine<K: RowKey>(
        &self,
        combiner: &mut Combiner<K>,
        rows: &RecordBatch,
    ) -> Result<Vec<u32>> {
        let (keys, arguments) = rows.columns().split_at(self.plains.len());
        let slots = K::intern(
            &self.plains,
            &hold_all(&self.plains, keys)?,
            rows.num_rows(),
            &mut combiner.keys,
        );
        for ((function, states), values) in self
            .functions
            .iter()
            .zip(&mut combiner.columns)
            .zip(arguments)
        {
            function.fold(&mut **states, combiner.keys.len(), &slots, values)?;
        }
        Ok(slots)
    }

    /// The `wanted` columns of the groups in `slots`, or of one without rows, and the rows that overflow.
    pub fn read<K: RowKey>(
        &self,
        groups: &impl Groups<K>,
        slots: Option<&[u32]>,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<(RecordBatch, Vec<usize>)> {
        let rows = slots.map_or(1, <[u32]>::len);
        let outputs = || {
            self.outputs
                .iter()
                .enumerate()
                .filter(|(index, _)| wanted(*index))
        };
        let mut keys = Vec::new();
        if outputs().any(|(_, output)| matches!(output, Output::Key(_))) {
            let held: Vec<&K> = slots
                .unwrap_or_default()
                .iter()
                .filter_map(|slot| groups.key(*slot))
                .collect();
            keys = K::columns(&self.plains, &held);
        }
        let (mut overflows, mut results) = (Vec::new(), vec![None; self.functions.len()]);
        let mut column = |(index, output): (usize, &Output)| -> Result<ArrayRef> {
            let typed = |column: &ArrayRef| Ok(cast(column, self.schema.field(index).data_type())?);
            match output {
                Output::Key(key) => typed(&keys[*key]),
                Output::Call(call, field) => {
                    let totals = slots.map(|slots| (groups.totals(*call), slots));
                    let result = match &mut results[*call] {
                        Some(result) => result,
                        unread => {
                            unread.insert(self.functions[*call].finish(totals, &mut overflows)?)
                        }
                    };
                    field.map_or(Ok(result.clone()), |field| {
                        typed(result.as_struct().column(field))
                    })
                }
                Output::OfWindow(formula) => evaluate(
                    formula,
                    &batch_of(&Arc::new(Schema::empty()), Vec::new(), rows)?,
                ),
            }
        };
        let columns = outputs().map(&mut column).collect::<Result<_>>()?;
        let schema = self
            .schema
            .project(&outputs().map(|(index, _)| index).collect::<Vec<_>>())?;
        overflows.sort_unstable();
        overflows.dedup();
        Ok((batch_of(&Arc::new(schema), columns, rows)?, overflows))
    }

    /// The rows of the groups in `slots` whose results fit, and the place in `slots` of each.
    pub fn rows<K: RowKey>(
        &self,
        groups: &impl Groups<K>,
        slots: &[u32],
        reject: &mut Reject<'_>,
    ) -> Result<(RecordBatch, Vec<u32>)> {
        let is_empty = slots.is_empty() && self.has_row_when_empty;
        let (rows, overflows) = self.read(groups, (!is_empty).then_some(slots), |_| true)?;
        let fitting: Vec<u32> = (0..rows.num_rows() as u32)
            .filter(|row| overflows.binary_search(&(*row as usize)).is_err())
            .collect();
        for row in &overflows {
            reject(
                &rows.slice(*row, 1),
                "an aggregate's result overflows its type, and is null in this record".to_owned(),
            );
        }
        Ok((
            if overflows.is_empty() {
                rows
            } else {
                take_rows(&rows, fitting.clone())?
            },
            fitting,
        ))
    }
}

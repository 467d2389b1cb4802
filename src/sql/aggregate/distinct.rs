//! `count(DISTINCT x)`: a count for each value, which leaves at 0.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use compact_str::CompactString;
use datafusion::common::Result;
use foldhash::HashMap;

use super::value::Value;
use super::{Function, peek};
use crate::sql::keys::Plain;
use crate::window::{Aggregate, Reduce, States, Totals};

pub(super) fn function(plain: Plain, result: &DataType) -> Box<dyn Function> {
    fn of<T: Value + Hash + Eq>(plain: Plain, result: &DataType) -> Box<dyn Function> {
        Box::new(Distinct::<T> {
            plain,
            result: result.clone(),
            value: PhantomData,
        })
    }
    match plain {
        Plain::Int | Plain::Float => of::<i64>(plain, result),
        Plain::Decimal(_) => of::<i128>(plain, result),
        Plain::Text => of::<CompactString>(plain, result),
    }
}

struct Tally<T>(PhantomData<T>);

impl<T: Value + Hash + Eq> Reduce for Tally<T> {
    type State = HashMap<T, u64>;
    const INVERTIBLE: bool = true;

    fn reduce(&self, older: Self::State, newer: Self::State) -> Self::State {
        let (mut larger, smaller) = if older.len() >= newer.len() {
            (older, newer)
        } else {
            (newer, older)
        };
        smaller
            .into_iter()
            .for_each(|(value, count)| *larger.entry(value).or_default() += count);
        larger
    }

    fn include(&self, total: Option<Self::State>, newest: &Self::State) -> Self::State {
        let Some(mut total) = total else {
            return newest.clone();
        };
        newest
            .iter()
            .for_each(|(value, count)| *total.entry(value.clone()).or_default() += count);
        total
    }

    fn inverse(&self, mut total: Self::State, oldest: Self::State) -> Option<Self::State> {
        for (value, count) in oldest {
            if let Entry::Occupied(mut held) = total.entry(value) {
                *held.get_mut() -= count;
                if *held.get() == 0 {
                    held.remove();
                }
            }
        }
        if total.capacity() > 64 + 8 * total.len() {
            total.shrink_to(2 * total.len());
        }
        (!total.is_empty()).then_some(total)
    }
}

struct Distinct<T> {
    plain: Plain,
    result: DataType,
    value: PhantomData<T>,
}

impl<T: Value + Hash + Eq> Function for Distinct<T> {
    fn aggregate(&self) -> Arc<dyn Aggregate> {
        Arc::new(Tally::<T>(PhantomData))
    }

    fn fold(
        &self,
        states: &mut dyn States,
        len: usize,
        slots: &[u32],
        values: &ArrayRef,
    ) -> Result<()> {
        let mut values = self.plain.hold(values)?;
        if let Some(floats) = values.as_primitive_opt::<Float64Type>() {
            // Adding 0 makes −0 and 0 one value.
            values = Arc::new(floats.unary::<_, Int64Type>(|float| (float + 0.0).to_bits() as i64));
        }
        let tallies = &mut states.column_mut::<Tally<T>>().values;
        tallies.resize(len, None);
        for (slot, value) in slots.iter().zip(T::read(&values)) {
            if let Some(value) = value {
                *tallies[*slot as usize]
                    .get_or_insert_default()
                    .entry(value)
                    .or_default() += 1;
            }
        }
        Ok(())
    }

    fn finish(
        &self,
        totals: Option<(&dyn Totals, &[u32])>,
        _: &mut Vec<usize>,
    ) -> Result<ArrayRef> {
        let counts = peek::<Tally<T>>(totals)
            .into_iter()
            .map(|tally| tally.map_or(0, |tally| tally.len() as i64));
        Ok(cast(&Int64Array::from_iter_values(counts), &self.result)?)
    }
}

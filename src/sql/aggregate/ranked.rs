//! Exact percentiles, and a `min` and `max` that can take any value back.
//!
//! A pane lists its values. A total keeps them in order, so that a slide costs the values that
//! enter and leave, and finding the nth skips whole blocks.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::value::Value;
use super::{Function, peek};
use crate::sql::keys::Plain;
use crate::state::{FEW_SAMPLES, sampled, weigh};
use crate::window::{Aggregate, Reduce, States, Totals};

/// A block is split in two when it has this many distinct values.
const BLOCK_VALUES: usize = 128;

pub(super) fn quantile(share: f64, result: &DataType) -> Box<dyn Function> {
    let pick = move |bag: &Bag<f64>| {
        let place = share * (bag.len() - 1) as f64;
        let (below, above) = (*bag.nth(place as u64)?, *bag.nth(place.ceil() as u64)?);
        Some(if below == above {
            below
        } else {
            below + (above - below) * place.fract()
        })
    };
    Box::new(Picking {
        plain: Plain::Float,
        result: result.clone(),
        pick: Box::new(pick),
    })
}

pub(super) fn extreme<T: Value>(
    is_max: bool,
    plain: Plain,
    result: &DataType,
) -> Box<dyn Function> {
    let pick = move |bag: &Bag<T>| bag.nth(if is_max { bag.len() - 1 } else { 0 }).cloned();
    Box::new(Picking {
        plain,
        result: result.clone(),
        pick: Box::new(pick),
    })
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
struct Bag<T> {
    /// A pane's values, in any order.
    listed: Vec<T>,
    /// A total's values. Totals are never stored.
    #[serde(skip, default = "Vec::new")]
    blocks: Vec<Block<T>>,
}

#[derive(Clone)]
struct Block<T> {
    /// No value in the block is greater, and none in the next is as small.
    bound: T,
    len: u64,
    /// Distinct values in order, and how often each occurs.
    values: Vec<(T, u64)>,
}

impl<T: Value> Bag<T> {
    fn empty() -> Self {
        Self {
            listed: Vec::new(),
            blocks: Vec::new(),
        }
    }

    fn len(&self) -> u64 {
        self.blocks.iter().map(|block| block.len).sum()
    }

    fn nth(&self, mut nth: u64) -> Option<&T> {
        let mut is_within = |len: u64| nth.checked_sub(len).map(|rest| nth = rest).is_none();
        let block = self.blocks.iter().find(|block| is_within(block.len))?;
        block
            .values
            .iter()
            .find(|(_, count)| is_within(*count))
            .map(|(value, _)| value)
    }

    /// The block that `value` belongs in, and its place there. There must be a block.
    fn find(&self, value: &T) -> (usize, Result<usize, usize>) {
        let at = self
            .blocks
            .partition_point(|block| block.bound.compare(value).is_lt())
            .min(self.blocks.len() - 1);
        (
            at,
            self.blocks[at]
                .values
                .binary_search_by(|(held, _)| held.compare(value)),
        )
    }

    fn insert(&mut self, value: &T) {
        if self.blocks.is_empty() {
            self.blocks = vec![Block {
                bound: value.clone(),
                len: 1,
                values: vec![(value.clone(), 1)],
            }];
            return;
        }
        let (at, place) = self.find(value);
        let block = &mut self.blocks[at];
        block.len += 1;
        match place {
            Ok(place) => block.values[place].1 += 1,
            Err(place) => block.values.insert(place, (value.clone(), 1)),
        }
        if block.bound.compare(value).is_lt() {
            block.bound = value.clone();
        }
        if block.values.len() == BLOCK_VALUES {
            let values: Vec<_> = block.values.drain(..BLOCK_VALUES / 2).collect();
            let lower = Block {
                bound: values[values.len() - 1].0.clone(),
                len: values.iter().map(|(_, count)| count).sum(),
                values,
            };
            block.len -= lower.len;
            self.blocks.insert(at, lower);
        }
    }

    fn remove(&mut self, value: &T) {
        let (at, Ok(place)) = self.find(value) else {
            unreachable!("only a value that entered leaves")
        };
        let block = &mut self.blocks[at];
        block.len -= 1;
        block.values[place].1 -= 1;
        if block.values[place].1 == 0 {
            block.values.remove(place);
        }
    }
}

struct Collect<T>(PhantomData<T>);

impl<T: Value> Reduce for Collect<T> {
    type State = Bag<T>;
    const INVERTIBLE: bool = true;

    fn reduce(&self, mut older: Bag<T>, newer: Bag<T>) -> Bag<T> {
        older.listed.extend(newer.listed);
        older
    }

    fn include(&self, total: Option<Bag<T>>, newest: &Bag<T>) -> Bag<T> {
        let mut total = total.unwrap_or_else(Bag::empty);
        newest.listed.iter().for_each(|value| total.insert(value));
        total
    }

    fn inverse(&self, mut total: Bag<T>, oldest: Bag<T>) -> Option<Bag<T>> {
        oldest.listed.iter().for_each(|value| total.remove(value));
        total.blocks.retain(|block| block.len > 0);
        (!total.blocks.is_empty()).then_some(total)
    }

    fn heap_bytes(bag: &Bag<T>) -> usize {
        let block = |block: &Block<T>| weigh(&block.values, 1) * 3 / 2;
        let blocks = size_of_val(&bag.blocks[..]) + sampled(&bag.blocks, FEW_SAMPLES, block);
        weigh(&bag.listed, FEW_SAMPLES) + blocks
    }
}

type Pick<T> = dyn Fn(&Bag<T>) -> Option<T> + Send + Sync;

struct Picking<T> {
    plain: Plain,
    result: DataType,
    pick: Box<Pick<T>>,
}

impl<T: Value> Function for Picking<T> {
    fn aggregate(&self) -> Arc<dyn Aggregate> {
        Arc::new(Collect::<T>(PhantomData))
    }

    fn fold(
        &self,
        states: &mut dyn States,
        len: usize,
        slots: &[u32],
        values: &ArrayRef,
    ) -> Result<()> {
        let bags = &mut states.column_mut::<Collect<T>>().values;
        bags.resize(len, None);
        for (slot, value) in slots.iter().zip(T::read(&self.plain.hold(values)?)) {
            if let Some(value) = value {
                bags[*slot as usize]
                    .get_or_insert_with(Bag::empty)
                    .listed
                    .push(value);
            }
        }
        Ok(())
    }

    fn finish(
        &self,
        totals: Option<(&dyn Totals, &[u32])>,
        _: &mut Vec<usize>,
    ) -> Result<ArrayRef> {
        let picked = peek::<Collect<T>>(totals)
            .into_iter()
            .map(|bag| (self.pick)(bag?));
        Ok(cast(&T::write(picked, Some(&self.plain)), &self.result)?)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn the_nth_value_is_that_of_a_sorted_list() {
        let (collect, mut random) = (Collect::<i64>(PhantomData), fastrand::Rng::with_seed(3));
        let (mut total, mut panes) = (None, VecDeque::new());
        for round in 0..60 {
            // The values drift, so that whole blocks empty.
            let listed: Vec<i64> = (0..300)
                .map(|_| random.i64(..).rem_euclid(900) + 200 * (round % 20))
                .collect();
            panes.push_back(Bag {
                listed,
                blocks: Vec::new(),
            });
            total = Some(collect.include(total, &panes[panes.len() - 1]));
            if panes.len() > 4 {
                total = collect.inverse(total.unwrap(), panes.pop_front().unwrap());
            }
            let mut sorted: Vec<i64> = panes.iter().flat_map(|pane| pane.listed.clone()).collect();
            sorted.sort_unstable();
            let bag = total.as_ref().unwrap();
            assert_eq!(
                (0..)
                    .map_while(|nth| bag.nth(nth).copied())
                    .collect::<Vec<_>>(),
                sorted
            );
        }
    }
}

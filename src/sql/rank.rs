//! Keeps the first N groups up to date from the groups that changed.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::Result;

use super::keys::Plain;
use super::steps::Steps;

/// How to rank a group for `ORDER BY … LIMIT`.
pub(super) struct Ranking {
    /// From a group's row to its first sort key, if HAVING lets it through.
    pub steps: Steps,
    /// Which columns of that row the steps read.
    pub reads: Vec<bool>,
    pub plain: Plain,
    pub options: SortOptions,
    pub wanted: usize,
}

impl Ranking {
    /// Numbers that never sort otherwise than `keys` do, though they may tie where keys do not.
    pub fn ranks(&self, keys: &ArrayRef) -> Result<Vec<u64>> {
        const SIGN: u64 = 1 << 63;
        let SortOptions {
            descending,
            nulls_first,
        } = self.options;
        let place = |rank: Option<u64>| match rank {
            Some(rank) if descending => !rank,
            Some(rank) => rank,
            None if nulls_first => 0,
            None => u64::MAX,
        };
        let keys = self.plain.hold(keys)?;
        Ok(match self.plain {
            Plain::Int => keys
                .as_primitive::<Int64Type>()
                .iter()
                .map(|key| place(key.map(|key| key as u64 ^ SIGN)))
                .collect(),
            Plain::Float | Plain::Decimal(_) => {
                let ordered = |key: f64| {
                    if key.is_sign_negative() {
                        !key.to_bits()
                    } else {
                        key.to_bits() | SIGN
                    }
                };
                cast(&keys, &DataType::Float64)?
                    .as_primitive::<Float64Type>()
                    .iter()
                    .map(|key| place(key.map(ordered)))
                    .collect()
            }
            Plain::Text => {
                let prefix = |key: &str| {
                    u64::from_be_bytes(std::array::from_fn(|at| {
                        key.as_bytes().get(at).copied().unwrap_or(0)
                    }))
                };
                keys.as_string::<i32>()
                    .iter()
                    .map(|key| place(key.map(prefix)))
                    .collect()
            }
        })
    }
}

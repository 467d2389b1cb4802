//! Counts, sums, means and variances.

use std::num::NonZeroU64;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::datatypes::{DataType, i256};

use super::Columnar;
use super::value::Value;
use crate::sql::keys::Plain;
use crate::window::Reduce;

/// Gives NULL for a row without a total, and notes those for which `finish` gives nothing.
fn checked<S, T>(
    totals: impl Iterator<Item = Option<S>>,
    overflows: &mut Vec<usize>,
    finish: impl Fn(S) -> Option<T>,
) -> impl Iterator<Item = Option<T>> {
    totals.enumerate().map(move |(row, total)| {
        let result = finish(total?);
        overflows.extend(result.is_none().then_some(row));
        result
    })
}

/// A sum goes with its count of values, which says when nothing is left of it.
fn add_counts(a: NonZeroU64, b: NonZeroU64) -> NonZeroU64 {
    a.saturating_add(b.get())
}

fn remaining(total: NonZeroU64, oldest: NonZeroU64) -> Option<NonZeroU64> {
    NonZeroU64::new(total.get() - oldest.get())
}

pub(super) struct Count;

impl Reduce for Count {
    type State = NonZeroU64;
    const INVERTIBLE: bool = true;

    fn reduce(&self, older: NonZeroU64, newer: NonZeroU64) -> NonZeroU64 {
        add_counts(older, newer)
    }

    fn inverse(&self, total: NonZeroU64, oldest: NonZeroU64) -> Option<NonZeroU64> {
        remaining(total, oldest)
    }
}

impl Columnar for Count {
    fn lift(values: &ArrayRef) -> impl Iterator<Item = Option<NonZeroU64>> {
        let nulls = values.logical_nulls();
        (0..values.len()).map(move |row| {
            nulls
                .as_ref()
                .is_none_or(|nulls| nulls.is_valid(row))
                .then_some(NonZeroU64::MIN)
        })
    }

    fn results(
        &self,
        totals: impl Iterator<Item = Option<NonZeroU64>>,
        _: Option<&Plain>,
        _: &mut Vec<usize>,
    ) -> ArrayRef {
        Arc::new(Int64Array::from(
            totals
                .map(|count| count.map_or(0, |count| count.get() as i64))
                .collect::<Vec<_>>(),
        ))
    }
}

/// 128 bits hold any sum of 64-bit values, so only the result can overflow.
pub(super) struct IntSum {
    pub is_mean: bool,
}

impl Reduce for IntSum {
    type State = (i128, NonZeroU64);
    const INVERTIBLE: bool = true;

    fn reduce(&self, older: Self::State, newer: Self::State) -> Self::State {
        (older.0 + newer.0, add_counts(older.1, newer.1))
    }

    fn inverse(&self, total: Self::State, oldest: Self::State) -> Option<Self::State> {
        Some((total.0 - oldest.0, remaining(total.1, oldest.1)?))
    }
}

impl Columnar for IntSum {
    fn lift(values: &ArrayRef) -> impl Iterator<Item = Option<Self::State>> {
        i64::read(values).map(|value| Some((value?.into(), NonZeroU64::MIN)))
    }

    fn results(
        &self,
        totals: impl Iterator<Item = Option<Self::State>>,
        _: Option<&Plain>,
        overflows: &mut Vec<usize>,
    ) -> ArrayRef {
        if self.is_mean {
            return f64::write(
                totals.map(|total| total.map(|(sum, count)| sum as f64 / count.get() as f64)),
                None,
            );
        }
        i64::write(
            checked(totals, overflows, |(sum, _)| sum.try_into().ok()),
            None,
        )
    }
}

/// Has no inverse, as subtracting a float leaves a residue.
pub(super) struct FloatSum {
    pub is_mean: bool,
}

impl Reduce for FloatSum {
    type State = (f64, NonZeroU64);

    fn reduce(&self, older: Self::State, newer: Self::State) -> Self::State {
        (older.0 + newer.0, add_counts(older.1, newer.1))
    }
}

impl Columnar for FloatSum {
    fn lift(values: &ArrayRef) -> impl Iterator<Item = Option<Self::State>> {
        f64::read(values).map(|value| Some((value?, NonZeroU64::MIN)))
    }

    fn results(
        &self,
        totals: impl Iterator<Item = Option<Self::State>>,
        _: Option<&Plain>,
        overflows: &mut Vec<usize>,
    ) -> ArrayRef {
        let finish = |(sum, count): Self::State| {
            sum.is_finite().then(|| {
                if self.is_mean {
                    sum / count.get() as f64
                } else {
                    sum
                }
            })
        };
        f64::write(checked(totals, overflows, finish), None)
    }
}

/// Sums in 256 bits, kept as the low and the high half.
pub(super) struct DecimalSum {
    pub is_mean: bool,
    pub scale: i8,
    pub precision: u8,
    pub result_scale: i8,
}

fn wide((low, high): (u128, i128)) -> i256 {
    i256::from_parts(low, high)
}

impl Reduce for DecimalSum {
    type State = ((u128, i128), NonZeroU64);
    const INVERTIBLE: bool = true;

    fn reduce(&self, older: Self::State, newer: Self::State) -> Self::State {
        (
            wide(older.0).wrapping_add(wide(newer.0)).to_parts(),
            add_counts(older.1, newer.1),
        )
    }

    fn inverse(&self, total: Self::State, oldest: Self::State) -> Option<Self::State> {
        Some((
            wide(total.0).wrapping_sub(wide(oldest.0)).to_parts(),
            remaining(total.1, oldest.1)?,
        ))
    }
}

impl Columnar for DecimalSum {
    fn lift(values: &ArrayRef) -> impl Iterator<Item = Option<Self::State>> {
        i128::read(values).map(|value| Some((i256::from_i128(value?).to_parts(), NonZeroU64::MIN)))
    }

    fn results(
        &self,
        totals: impl Iterator<Item = Option<Self::State>>,
        _: Option<&Plain>,
        overflows: &mut Vec<usize>,
    ) -> ArrayRef {
        let finish = |(sum, count): Self::State| {
            let rescale = i256::from_i128(10)
                .checked_pow(u32::try_from(self.result_scale - self.scale).ok()?)?;
            let divisor = i256::from_i128(if self.is_mean { count.get().into() } else { 1 });
            let result = wide(sum)
                .checked_mul(rescale)?
                .checked_div(divisor)?
                .to_i128()?;
            (result.unsigned_abs() < 10_u128.pow(self.precision.into())).then_some(result)
        };
        let plain = Plain::Decimal(DataType::Decimal128(self.precision, self.result_scale));
        i128::write(checked(totals, overflows, finish), Some(&plain))
    }
}

/// Keeps a count, a mean and the sum of squared distances from it, which merge without cancelling.
pub(super) struct Spread {
    pub is_sample: bool,
    pub is_root: bool,
}

impl Reduce for Spread {
    type State = (NonZeroU64, f64, f64);

    fn reduce(&self, older: Self::State, newer: Self::State) -> Self::State {
        let count = add_counts(older.0, newer.0);
        let (distance, weight) = (newer.1 - older.1, newer.0.get() as f64 / count.get() as f64);
        (
            count,
            older.1 + distance * weight,
            older.2 + newer.2 + distance * distance * older.0.get() as f64 * weight,
        )
    }
}

impl Columnar for Spread {
    fn lift(values: &ArrayRef) -> impl Iterator<Item = Option<Self::State>> {
        f64::read(values).map(|value| Some((NonZeroU64::MIN, value?, 0.0)))
    }

    fn results(
        &self,
        totals: impl Iterator<Item = Option<Self::State>>,
        _: Option<&Plain>,
        overflows: &mut Vec<usize>,
    ) -> ArrayRef {
        let variance = |(count, _, squares): Self::State| {
            Some(squares / NonZeroU64::new(count.get() - u64::from(self.is_sample))?.get() as f64)
        };
        let finish = |variance: f64| {
            variance.is_finite().then(|| {
                if self.is_root {
                    variance.sqrt()
                } else {
                    variance
                }
            })
        };
        f64::write(
            checked(
                totals.map(|total| total.and_then(variance)),
                overflows,
                finish,
            ),
            None,
        )
    }
}

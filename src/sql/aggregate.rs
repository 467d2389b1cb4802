//! SQL's `count`, `sum`, `avg`, `min` and `max` as ring aggregates.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, StringArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, i256};
use compact_str::CompactString;
use datafusion::common::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keys::Plain;
use crate::window::{Aggregate, Column, Reduce, States, Totals};

/// An aggregate function, bound to its argument and result types.
pub(super) trait Function: Send + Sync {
    fn aggregate(&self) -> Arc<dyn Aggregate>;
    /// Folds each of `values` into its slot. Every slot is below `len`.
    fn fold(
        &self,
        states: &mut dyn States,
        len: usize,
        slots: &[u32],
        values: &ArrayRef,
    ) -> Result<()>;
    /// The results for `slots`, or for one group without rows. Adds the rows that overflow to `overflows`.
    fn finish(
        &self,
        totals: Option<(&dyn Totals, &[u32])>,
        overflows: &mut Vec<usize>,
    ) -> Result<ArrayRef>;
}

/// The function called `name`, if the ring has it for these types.
pub(super) fn function(
    name: &str,
    argument: &DataType,
    result: &DataType,
) -> Option<Box<dyn Function>> {
    let is_mean = name == "avg";
    Some(match (name, Plain::of(argument)) {
        ("count", _) => bind(Count, None, result),
        ("sum" | "avg", Some(plain @ Plain::Int)) if argument.is_integer() => {
            bind(IntSum { is_mean }, Some(plain), result)
        }
        ("sum" | "avg", Some(plain @ Plain::Float)) => {
            bind(FloatSum { is_mean }, Some(plain), result)
        }
        ("sum" | "avg", Some(plain @ Plain::Decimal(DataType::Decimal128(_, scale)))) => {
            let (precision, result_scale) = match result {
                DataType::Decimal128(precision, scale) => (*precision, *scale),
                DataType::UInt64 => (19, 0),
                _ => return None,
            };
            bind(
                DecimalSum {
                    is_mean,
                    scale,
                    precision,
                    result_scale,
                },
                Some(plain),
                result,
            )
        }
        ("min", Some(plain)) => extreme::<false>(plain, result),
        ("max", Some(plain)) => extreme::<true>(plain, result),
        _ => return None,
    })
}

fn extreme<const MAX: bool>(plain: Plain, result: &DataType) -> Box<dyn Function> {
    match plain {
        Plain::Int => bind(Extreme::<i64, MAX>(PhantomData), Some(plain), result),
        Plain::Float => bind(Extreme::<f64, MAX>(PhantomData), Some(plain), result),
        Plain::Decimal(_) => bind(Extreme::<i128, MAX>(PhantomData), Some(plain), result),
        Plain::Text => bind(
            Extreme::<CompactString, MAX>(PhantomData),
            Some(plain),
            result,
        ),
    }
}

/// The ends of an aggregate that face Arrow.
trait Columnar: Reduce {
    /// The state of each row by itself. `values` have their plain type.
    fn lift(values: &ArrayRef) -> impl Iterator<Item = Option<Self::State>>;
    /// `plain` is the argument's plain type.
    fn results(
        &self,
        totals: impl Iterator<Item = Option<Self::State>>,
        plain: Option<&Plain>,
        overflows: &mut Vec<usize>,
    ) -> ArrayRef;
}

struct Bound<R> {
    reduce: Arc<R>,
    /// `None` if only NULLs matter.
    plain: Option<Plain>,
    result: DataType,
}

fn bind<R: Columnar>(reduce: R, plain: Option<Plain>, result: &DataType) -> Box<dyn Function> {
    Box::new(Bound {
        reduce: Arc::new(reduce),
        plain,
        result: result.clone(),
    })
}

impl<R: Columnar> Function for Bound<R> {
    fn aggregate(&self) -> Arc<dyn Aggregate> {
        self.reduce.clone()
    }

    fn fold(
        &self,
        states: &mut dyn States,
        len: usize,
        slots: &[u32],
        values: &ArrayRef,
    ) -> Result<()> {
        let values = self
            .plain
            .as_ref()
            .map_or_else(|| Ok(values.clone()), |plain| plain.hold(values))?;
        let column: &mut Column<R> = states.column_mut();
        column.fold_values(len, slots, R::lift(&values));
        Ok(())
    }

    fn finish(
        &self,
        totals: Option<(&dyn Totals, &[u32])>,
        overflows: &mut Vec<usize>,
    ) -> Result<ArrayRef> {
        let plain = self.plain.as_ref();
        let results = match totals {
            Some((totals, slots)) => {
                let running = totals.running::<R>();
                self.reduce.results(
                    slots.iter().map(|slot| running.total(*slot)),
                    plain,
                    overflows,
                )
            }
            None => self.reduce.results(std::iter::once(None), plain, overflows),
        };
        Ok(cast(&results, &self.result)?)
    }
}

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

struct Count;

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
struct IntSum {
    is_mean: bool,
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
struct FloatSum {
    is_mean: bool,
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
struct DecimalSum {
    is_mean: bool,
    scale: i8,
    precision: u8,
    result_scale: i8,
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

/// The Rust form of a [`Plain`] type.
trait Value: Clone + Send + Sync + Serialize + DeserializeOwned + 'static {
    fn compare(&self, other: &Self) -> Ordering;
    fn read(values: &ArrayRef) -> impl Iterator<Item = Option<Self>>;
    fn write(values: impl Iterator<Item = Option<Self>>, plain: Option<&Plain>) -> ArrayRef;
}

impl Value for i64 {
    fn compare(&self, other: &Self) -> Ordering {
        self.cmp(other)
    }

    fn read(values: &ArrayRef) -> impl Iterator<Item = Option<Self>> {
        values.as_primitive::<Int64Type>().iter()
    }

    fn write(values: impl Iterator<Item = Option<Self>>, _: Option<&Plain>) -> ArrayRef {
        Arc::new(Int64Array::from_iter(values))
    }
}

impl Value for f64 {
    fn compare(&self, other: &Self) -> Ordering {
        self.total_cmp(other)
    }

    fn read(values: &ArrayRef) -> impl Iterator<Item = Option<Self>> {
        values.as_primitive::<Float64Type>().iter()
    }

    fn write(values: impl Iterator<Item = Option<Self>>, _: Option<&Plain>) -> ArrayRef {
        Arc::new(Float64Array::from_iter(values))
    }
}

impl Value for i128 {
    fn compare(&self, other: &Self) -> Ordering {
        self.cmp(other)
    }

    fn read(values: &ArrayRef) -> impl Iterator<Item = Option<Self>> {
        values.as_primitive::<Decimal128Type>().iter()
    }

    fn write(values: impl Iterator<Item = Option<Self>>, plain: Option<&Plain>) -> ArrayRef {
        let Some(Plain::Decimal(data_type)) = plain else {
            unreachable!("only decimals are held in 128 bits")
        };
        Arc::new(Decimal128Array::from_iter(values).with_data_type(data_type.clone()))
    }
}

impl Value for CompactString {
    fn compare(&self, other: &Self) -> Ordering {
        self.cmp(other)
    }

    fn read(values: &ArrayRef) -> impl Iterator<Item = Option<Self>> {
        values
            .as_string::<i32>()
            .iter()
            .map(|text| text.map(Self::new))
    }

    fn write(values: impl Iterator<Item = Option<Self>>, _: Option<&Plain>) -> ArrayRef {
        Arc::new(StringArray::from_iter(values))
    }
}

struct Extreme<T, const MAX: bool>(PhantomData<T>);

impl<T: Value, const MAX: bool> Reduce for Extreme<T, MAX> {
    type State = T;

    fn reduce(&self, older: T, newer: T) -> T {
        if newer.compare(&older).is_gt() == MAX {
            newer
        } else {
            older
        }
    }
}

impl<T: Value, const MAX: bool> Columnar for Extreme<T, MAX> {
    fn lift(values: &ArrayRef) -> impl Iterator<Item = Option<T>> {
        T::read(values)
    }

    fn results(
        &self,
        totals: impl Iterator<Item = Option<T>>,
        plain: Option<&Plain>,
        _: &mut Vec<usize>,
    ) -> ArrayRef {
        T::write(totals, plain)
    }
}

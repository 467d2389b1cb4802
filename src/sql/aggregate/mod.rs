//! SQL's aggregate functions as ring aggregates.

mod distinct;
mod extreme;
mod first_row;
mod ranked;
mod sums;
mod value;

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use compact_str::CompactString;
use datafusion::common::Result;

use self::extreme::Extreme;
pub(super) use self::first_row::first_row;
use self::sums::{Count, DecimalSum, FloatSum, IntSum, Spread};
use self::value::Value;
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

/// An aggregate that the ring has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Count,
    CountDistinct,
    Sum,
    Mean,
    Min,
    Max,
    Spread {
        is_sample: bool,
        is_root: bool,
    },
    /// Exact, and interpolated between neighbours.
    Quantile(f64),
}

/// The function of this `kind`, if there is one for these types. With `retracts`, it must be able
/// to take back any value, not only the oldest.
pub(super) fn function(
    kind: Kind,
    argument: &DataType,
    result: &DataType,
    retracts: bool,
) -> Option<Box<dyn Function>> {
    let is_mean = kind == Kind::Mean;
    if kind == Kind::Count {
        return Some(bind(Count, None, result));
    }
    Some(match (kind, Plain::of(argument)?) {
        (Kind::CountDistinct, plain) => distinct::function(plain, result),
        (Kind::Sum | Kind::Mean, Plain::Int) if argument.is_integer() => {
            bind(IntSum { is_mean }, Some(Plain::Int), result)
        }
        (Kind::Sum | Kind::Mean, Plain::Float) if !retracts => {
            bind(FloatSum { is_mean }, Some(Plain::Float), result)
        }
        (Kind::Sum | Kind::Mean, plain @ Plain::Decimal(DataType::Decimal128(_, scale))) => {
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
        (Kind::Min | Kind::Max, plain) => {
            let choose = match plain {
                Plain::Int => extreme::<i64>,
                Plain::Float => extreme::<f64>,
                Plain::Decimal(_) => extreme::<i128>,
                Plain::Text => extreme::<CompactString>,
            };
            choose(kind == Kind::Max, retracts, plain, result)
        }
        (Kind::Spread { is_sample, is_root }, Plain::Float) if !retracts => {
            bind(Spread { is_sample, is_root }, Some(Plain::Float), result)
        }
        (Kind::Quantile(share), Plain::Float | Plain::Int) if argument.is_numeric() => {
            ranked::quantile(share, result)
        }
        _ => return None,
    })
}

fn extreme<T: Value>(
    is_max: bool,
    retracts: bool,
    plain: Plain,
    result: &DataType,
) -> Box<dyn Function> {
    match (is_max, retracts) {
        (_, true) => ranked::extreme::<T>(is_max, plain, result),
        (true, false) => bind(Extreme::<T, true>(PhantomData), Some(plain), result),
        (false, false) => bind(Extreme::<T, false>(PhantomData), Some(plain), result),
    }
}

/// The totals in `slots`, or one absent total, without copying them.
fn peek<'a, R: Reduce>(totals: Option<(&'a dyn Totals, &'a [u32])>) -> Vec<Option<&'a R::State>> {
    let Some((totals, slots)) = totals else {
        return vec![None];
    };
    slots
        .iter()
        .map(|slot| totals.running::<R>().peek(*slot))
        .collect()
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

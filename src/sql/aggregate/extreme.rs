//! `min` and `max`.

use std::marker::PhantomData;

use arrow::array::ArrayRef;

use super::Columnar;
use super::value::Value;
use crate::sql::keys::Plain;
use crate::window::Reduce;

pub(super) struct Extreme<T, const MAX: bool>(pub PhantomData<T>);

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

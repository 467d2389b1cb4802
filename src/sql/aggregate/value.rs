//! Arrow values as Rust ones.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, StringArray};
use arrow::datatypes::{Decimal128Type, Float64Type, Int64Type};
use compact_str::CompactString;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sql::keys::Plain;

/// The Rust form of a [`Plain`] type.
pub(super) trait Value:
    Clone + Send + Sync + Serialize + DeserializeOwned + 'static
{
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

//! GROUP BY columns to the ring's keys and back. The encodings are part of the stored format.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, StringArray,
};
use arrow::compute::{can_cast_types, cast};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::common::Result;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::window::{Combiner, Key};

/// The plain type that values of some SQL type are held as.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Plain {
    Int,
    Float,
    Decimal(DataType),
    Text,
}

impl Plain {
    pub fn of(data_type: &DataType) -> Option<Self> {
        let is_like =
            |plain: &DataType| can_cast_types(data_type, plain) && can_cast_types(plain, data_type);
        Some(match data_type {
            DataType::UInt64 => Self::Decimal(DataType::Decimal128(20, 0)),
            DataType::Decimal128(..) => Self::Decimal(data_type.clone()),
            _ if data_type.is_floating() => Self::Float,
            _ if data_type.is_string() => Self::Text,
            DataType::Dictionary(_, values) => Self::of(values)?,
            DataType::Interval(_) => return None,
            DataType::Boolean => Self::Int,
            _ if (data_type.is_integer() || data_type.is_temporal())
                && is_like(&DataType::Int64) =>
            {
                Self::Int
            }
            _ => return None,
        })
    }

    pub fn hold(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let plain = match self {
            Self::Int => &DataType::Int64,
            Self::Float => &DataType::Float64,
            Self::Decimal(data_type) => data_type,
            Self::Text => &DataType::Utf8,
        };
        Ok(cast(array, plain)?)
    }
}

/// A key made of columns, which come as their [`Plain`] types.
pub(super) trait RowKey: Key {
    /// The slot of each of `rows` rows.
    fn intern(
        plains: &[Plain],
        columns: &[ArrayRef],
        rows: usize,
        combiner: &mut Combiner<Self>,
    ) -> Vec<u32>;
    fn columns(plains: &[Plain], keys: &[&Self]) -> Vec<ArrayRef>;
}

/// No column, or one of whole numbers.
impl RowKey for Option<i64> {
    fn intern(
        _: &[Plain],
        columns: &[ArrayRef],
        rows: usize,
        combiner: &mut Combiner<Self>,
    ) -> Vec<u32> {
        match columns {
            [] if rows == 0 => Vec::new(),
            [] => vec![combiner.keys.intern(None); rows],
            [column, ..] => column
                .as_primitive::<Int64Type>()
                .iter()
                .map(|key| combiner.keys.intern(key))
                .collect(),
        }
    }

    fn columns(plains: &[Plain], keys: &[&Self]) -> Vec<ArrayRef> {
        plains
            .iter()
            .map(|_| Arc::new(Int64Array::from_iter(keys.iter().copied())) as _)
            .collect()
    }
}

/// Columns one after another. NULL is the byte `FE`. A number is `01` and its little-endian bytes.
/// Text is its UTF-8, then `FF` unless it is the last. UTF-8 has neither `FE` nor `FF`.
#[derive(PartialEq, Eq)]
pub(super) struct PackedKey(SmallVec<[u8; 16]>);

const NULL: u8 = 0xFE;
const END_OF_TEXT: u8 = 0xFF;

impl RowKey for PackedKey {
    fn intern(
        plains: &[Plain],
        columns: &[ArrayRef],
        rows: usize,
        combiner: &mut Combiner<Self>,
    ) -> Vec<u32> {
        if plains == [Plain::Text] {
            let texts = columns[0].as_string::<i32>().iter();
            return texts
                .map(|text| {
                    combiner
                        .keys
                        .intern_borrowed(text.map_or(&[NULL][..], str::as_bytes))
                })
                .collect();
        }
        let packers: Vec<_> = plains
            .iter()
            .zip(columns)
            .map(|(plain, column)| packer(plain, column))
            .collect();
        let mut key = Vec::new();
        let slot = |row| {
            key.clear();
            for (column, pack) in columns.iter().zip(&packers) {
                if column.is_null(row) {
                    key.push(NULL)
                } else {
                    pack(row, &mut key)
                }
            }
            let ends_in_text =
                plains.last() == Some(&Plain::Text) && columns[columns.len() - 1].is_valid(row);
            combiner
                .keys
                .intern_borrowed(&key[..key.len() - usize::from(ends_in_text)])
        };
        (0..rows).map(slot).collect()
    }

    fn columns(plains: &[Plain], keys: &[&Self]) -> Vec<ArrayRef> {
        let mut rests: Vec<&[u8]> = keys.iter().map(|key| &key.0[..]).collect();
        let column = |plain: &Plain| -> ArrayRef {
            let rests = rests.iter_mut();
            match plain {
                Plain::Int => Arc::new(Int64Array::from_iter(
                    rests.map(|rest| number(rest).map(i64::from_le_bytes)),
                )),
                Plain::Float => Arc::new(Float64Array::from_iter(
                    rests.map(|rest| number(rest).map(f64::from_le_bytes)),
                )),
                Plain::Decimal(data_type) => {
                    let values = rests.map(|rest| number(rest).map(i128::from_le_bytes));
                    Arc::new(Decimal128Array::from_iter(values).with_data_type(data_type.clone()))
                }
                Plain::Text => Arc::new(StringArray::from_iter(rests.map(text))),
            }
        };
        plains.iter().map(column).collect()
    }
}

type Packer<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

fn packer<'a>(plain: &Plain, column: &'a ArrayRef) -> Packer<'a> {
    fn numbers<'a, const N: usize>(bytes: impl Fn(usize) -> [u8; N] + 'a) -> Packer<'a> {
        Box::new(move |row, key| {
            key.push(1);
            key.extend_from_slice(&bytes(row));
        })
    }
    match plain {
        Plain::Int => {
            let values = column.as_primitive::<Int64Type>();
            numbers(|row| values.value(row).to_le_bytes())
        }
        Plain::Float => {
            let values = column.as_primitive::<Float64Type>();
            // Adding 0 makes −0 and 0 one group.
            numbers(|row| {
                Some(values.value(row) + 0.0)
                    .filter(|value| !value.is_nan())
                    .unwrap_or(f64::NAN)
                    .to_le_bytes()
            })
        }
        Plain::Decimal(_) => {
            let values = column.as_primitive::<Decimal128Type>();
            numbers(|row| values.value(row).to_le_bytes())
        }
        Plain::Text => {
            let values = column.as_string::<i32>();
            Box::new(|row, key| {
                key.extend_from_slice(values.value(row).as_bytes());
                key.push(END_OF_TEXT);
            })
        }
    }
}

fn number<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    let is_null = *rest.split_off_first()? == NULL;
    if is_null {
        None
    } else {
        rest.split_off(..N)?.try_into().ok()
    }
}

fn text<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    if rest.first() == Some(&NULL) {
        rest.split_off_first();
        return None;
    }
    let text = rest.split_off(
        ..rest
            .iter()
            .position(|byte| *byte == END_OF_TEXT)
            .unwrap_or(rest.len()),
    )?;
    rest.split_off_first();
    str::from_utf8(text).ok()
}

impl Hash for PackedKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0[..].hash(hasher);
    }
}

impl Borrow<[u8]> for PackedKey {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl From<&[u8]> for PackedKey {
    fn from(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }
}

impl Serialize for PackedKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for PackedKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_bytes::ByteBuf::deserialize(deserializer).map(|bytes| Self::from(&bytes[..]))
    }
}

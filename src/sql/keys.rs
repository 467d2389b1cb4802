//! GROUP BY columns to the ring's keys and back. The encodings are part of the stored format.

use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, StringArray,
};
use arrow::compute::{can_cast_types, cast};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::common::Result;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::format::{SHORT_BYTES, short_words};
use crate::window::{Interner, Key, Probe};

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

/// Each of `columns` as its plain type.
pub(super) fn hold_all(plains: &[Plain], columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    plains
        .iter()
        .zip(columns)
        .map(|(plain, column)| plain.hold(column))
        .collect()
}

/// A key made of columns, which come as their [`Plain`] types.
pub(super) trait RowKey: Key {
    /// The slot of each of `rows` rows.
    fn intern(
        plains: &[Plain],
        columns: &[ArrayRef],
        rows: usize,
        keys: &mut Interner<Self>,
    ) -> Vec<u32>;
    fn columns(plains: &[Plain], keys: &[&Self]) -> Vec<ArrayRef>;
}

/// No column, or one of whole numbers.
impl RowKey for Option<i64> {
    fn intern(
        _: &[Plain],
        columns: &[ArrayRef],
        rows: usize,
        keys: &mut Interner<Self>,
    ) -> Vec<u32> {
        match columns {
            [] if rows == 0 => Vec::new(),
            [] => vec![keys.intern(None); rows],
            [column, ..] => keys.intern_all(column.as_primitive::<Int64Type>()),
        }
    }

    fn columns(plains: &[Plain], keys: &[&Self]) -> Vec<ArrayRef> {
        plains
            .iter()
            .map(|_| Arc::new(Int64Array::from_iter(keys.iter().copied())) as _)
            .collect()
    }
}

const NULL: u8 = 0xFE;
const END_OF_TEXT: u8 = 0xFF;

/// The keys of many rows, one after another.
///
/// In a key, NULL is the byte `FE`. A number is `01` and its little-endian bytes. Text is its
/// UTF-8, then `FF` unless it is the last column. UTF-8 has neither `FE` nor `FF`.
pub(super) struct PackedRows {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl PackedRows {
    pub fn new(plains: &[Plain], columns: &[ArrayRef], rows: usize) -> Self {
        let packers: Vec<_> = plains
            .iter()
            .zip(columns)
            .map(|(plain, column)| (column.nulls(), packer(plain, column)))
            .collect();
        let (mut bytes, mut ends) = (Vec::with_capacity(rows * 16), Vec::with_capacity(rows + 1));
        ends.push(0);
        for row in 0..rows {
            let mut is_null = true;
            for (nulls, pack) in &packers {
                is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
                if is_null {
                    bytes.push(NULL)
                } else {
                    pack(row, &mut bytes)
                }
            }
            if !is_null && plains.last() == Some(&Plain::Text) {
                bytes.pop();
            }
            ends.push(bytes.len());
        }
        Self { bytes, ends }
    }

    pub fn bytes(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.ends
            .windows(2)
            .map(|ends| &self.bytes[ends[0]..ends[1]])
    }

    pub fn keys(&self) -> impl Iterator<Item = Packed<&[u8]>> {
        self.ends
            .windows(2)
            .map(|ends| Packed::at(&self.bytes[ends[0]..], ends[1] - ends[0]))
    }
}

/// The bytes of one key. Most fit in three words, which hash and compare without a loop or a branch.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Packed<B> {
    /// Padded with zeros. The last byte is the length, plus one.
    Short([u64; 2], NonZeroU64),
    Long(B),
}

pub(super) type PackedKey = Packed<Box<[u8]>>;

impl<'a> Packed<&'a [u8]> {
    /// The key of `length` at the start of `buffer`.
    #[inline]
    pub fn at(buffer: &'a [u8], length: usize) -> Self {
        if length >= SHORT_BYTES {
            return Self::Long(&buffer[..length]);
        }
        let [first, second, last] = short_words(buffer, length);
        Self::Short(
            [first, second],
            NonZeroU64::new(last | (length as u64 + 1) << 56).unwrap_or(NonZeroU64::MAX),
        )
    }
}

impl<B: AsRef<[u8]>> Packed<B> {
    fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Short([first, second], last) => {
                let words = [*first, *second, last.get()].map(u64::to_le_bytes);
                read(&words.as_flattened()[..(last.get() >> 56) as usize - 1])
            }
            Self::Long(bytes) => read(bytes.as_ref()),
        }
    }
}

impl<B: AsRef<[u8]>> Hash for Packed<B> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            Self::Short([first, second], last) => (first, second, last).hash(hasher),
            Self::Long(bytes) => hasher.write(bytes.as_ref()),
        }
    }
}

impl Probe<PackedKey> for Packed<&[u8]> {
    #[inline]
    fn is(&self, key: &PackedKey) -> bool {
        match (self, key) {
            (Self::Short(a, last_a), Packed::Short(b, last_b)) => {
                (a[0] ^ b[0]) | (a[1] ^ b[1]) | (last_a.get() ^ last_b.get()) == 0
            }
            (Self::Long(a), Packed::Long(b)) => **a == **b,
            _ => false,
        }
    }

    fn into_key(self) -> PackedKey {
        match self {
            Self::Short(words, last) => Packed::Short(words, last),
            Self::Long(bytes) => Packed::Long(bytes.into()),
        }
    }
}

impl hashbrown::Equivalent<PackedKey> for Packed<&[u8]> {
    fn equivalent(&self, key: &PackedKey) -> bool {
        self.is(key)
    }
}

impl RowKey for PackedKey {
    fn intern(
        plains: &[Plain],
        columns: &[ArrayRef],
        rows: usize,
        keys: &mut Interner<Self>,
    ) -> Vec<u32> {
        if plains == [Plain::Text] && columns[0].null_count() == 0 {
            // The column is packed as it is.
            let texts = columns[0].as_string::<i32>();
            let key = |ends: &[i32]| {
                Packed::at(
                    &texts.value_data()[ends[0] as usize..],
                    (ends[1] - ends[0]) as usize,
                )
            };
            return keys.intern_all(texts.value_offsets().windows(2).map(key));
        }
        keys.intern_all(PackedRows::new(plains, columns, rows).keys())
    }

    fn columns(plains: &[Plain], keys: &[&Self]) -> Vec<ArrayRef> {
        let mut packed = PackedRows {
            bytes: Vec::new(),
            ends: vec![0],
        };
        for key in keys {
            key.with_bytes(|bytes| packed.bytes.extend_from_slice(bytes));
            packed.ends.push(packed.bytes.len());
        }
        let mut rests: Vec<&[u8]> = packed.bytes().collect();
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

impl Serialize for PackedKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.with_bytes(|bytes| serializer.serialize_bytes(bytes))
    }
}

impl<'de> Deserialize<'de> for PackedKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_bytes::ByteBuf::deserialize(deserializer)
            .map(|bytes| Packed::at(&bytes, bytes.len()).into_key())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_any_length_come_back_as_they_were() {
        let texts: Vec<_> = (0..40)
            .map(|length| Some("é\0x".chars().cycle().take(length).collect::<String>()))
            .chain([None])
            .collect();
        let texts: ArrayRef = Arc::new(StringArray::from(texts));
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter(
            (-2..39).map(|n| (n != 3).then_some(n)),
        ));
        let cases = [
            (vec![Plain::Text], vec![texts.slice(0, 40)]),
            (vec![Plain::Text], vec![texts.clone()]),
            (
                vec![Plain::Text, Plain::Int, Plain::Text],
                vec![texts.clone(), numbers, texts],
            ),
        ];
        let mut interner = Interner::with_capacity(0);
        for (plains, columns) in cases {
            let slots = PackedKey::intern(&plains, &columns, columns[0].len(), &mut interner);
            let keys: Vec<_> = slots
                .iter()
                .map(|slot| interner.key(*slot).unwrap())
                .collect();
            assert_eq!(PackedKey::columns(&plains, &keys), columns);
        }
        assert_eq!(interner.len(), 82, "the first two cases share their keys");
    }
}

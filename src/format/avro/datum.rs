//! A place in one record's bytes, and the limits on what they may claim to hold.

use super::MAX_DEPTH;
use super::fault::Fault;
use super::scalar::Scalar;
use super::schema::{Field, Record, Simple, Type, TypeId};

/// A null takes no bytes, so a few bytes could claim billions. A record may hold this many fields
/// and items for each of its bytes, on top of `FREE_VALUES`, and up to `MAX_VALUES`.
const VALUES_PER_BYTE: usize = 16;
const FREE_VALUES: usize = 1024;
const MAX_VALUES: usize = 1 << 24;

const NOT_UTF8: &str = "a string is not UTF-8";

pub(super) struct Datum<'a> {
    types: &'a [Type],
    /// What has not been read.
    pub rest: &'a [u8],
    values_left: usize,
    depth: u32,
}

/// How far an array or a map has been read.
#[derive(Default)]
pub(super) struct Items {
    left_in_block: usize,
    has_ended: bool,
}

impl<'a> Datum<'a> {
    #[inline]
    pub fn new(types: &'a [Type], bytes: &'a [u8]) -> Self {
        Self {
            types,
            rest: bytes,
            values_left: (bytes.len() * VALUES_PER_BYTE + FREE_VALUES).min(MAX_VALUES),
            depth: 0,
        }
    }

    #[inline]
    pub fn type_of(&self, id: TypeId) -> &'a Type {
        &self.types[id]
    }

    /// Bytes that are left over show that the schema is not the writer's.
    #[inline]
    pub fn finish(&self) -> Result<(), Fault> {
        match self.rest.len() {
            0 => Ok(()),
            left => Err(Fault::malformed(format!("{left} bytes follow the record"))),
        }
    }

    #[inline]
    pub fn long(&mut self) -> Result<i64, Fault> {
        let mut zigzag = 0;
        for (index, byte) in self.rest.iter().enumerate() {
            if index == 9 && *byte > 1 {
                return Err(Fault::malformed("a number has more than 64 bits"));
            }
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if *byte < 0x80 {
                self.rest = &self.rest[index + 1..];
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(Fault::cut_off())
    }

    #[inline]
    fn int(&mut self) -> Result<i32, Fault> {
        i32::try_from(self.long()?).map_err(|_| Fault::malformed("an int has more than 32 bits"))
    }

    #[inline]
    pub fn length(&mut self) -> Result<usize, Fault> {
        usize::try_from(self.long()?).map_err(|_| Fault::malformed("a length is negative"))
    }

    /// `size` bytes, or else as many as the length before them says.
    #[inline]
    pub fn bytes(&mut self, size: Option<usize>) -> Result<&'a [u8], Fault> {
        let size = match size {
            Some(size) => size,
            None => self.length()?,
        };
        self.rest.split_off(..size).ok_or_else(Fault::cut_off)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (array, rest) = self.rest.split_first_chunk().ok_or_else(Fault::cut_off)?;
        self.rest = rest;
        Ok(*array)
    }

    #[inline]
    pub fn string(&mut self) -> Result<&'a str, Fault> {
        str::from_utf8(self.bytes(None)?).map_err(|_| Fault::malformed(NOT_UTF8))
    }

    /// A string's bytes. Short ones are checked faster so than by making a `str`.
    #[cfg(feature = "sql")]
    #[inline]
    pub fn utf8(&mut self) -> Result<&'a [u8], Fault> {
        let bytes = self.bytes(None)?;
        match bytes.is_ascii() || str::from_utf8(bytes).is_ok() {
            true => Ok(bytes),
            false => Err(Fault::malformed(NOT_UTF8)),
        }
    }

    #[inline]
    fn one_of<T>(&mut self, choices: &'a [T], what: &str) -> Result<&'a T, Fault> {
        let index = self.long()?;
        (usize::try_from(index).ok().and_then(|at| choices.get(at)))
            .ok_or_else(|| Fault::malformed(format!("there is no {what} number {index}")))
    }

    /// The type of the next value: `of` itself, or the branch that it takes if it is a union.
    #[inline]
    pub fn resolve(&mut self, of: &'a Type) -> Result<&'a Type, Fault> {
        match of {
            Type::Union(branches) => Ok(&self.types[*self.one_of(branches, "union branch")?]),
            _ => Ok(of),
        }
    }

    #[inline(always)]
    pub fn scalar(&mut self, of: &'a Simple) -> Result<Scalar<'a>, Fault> {
        Ok(match *of {
            Simple::Null => Scalar::Null,
            Simple::Boolean => match self.array()? {
                [byte @ (0 | 1)] => Scalar::Boolean(byte == 1),
                _ => return Err(Fault::malformed("a boolean is neither 0 nor 1")),
            },
            Simple::Int => Scalar::Integer(self.int()?.into()),
            Simple::Long => Scalar::Integer(self.long()?),
            Simple::Float => Scalar::Float(f32::from_le_bytes(self.array()?)),
            Simple::Double => Scalar::Double(f64::from_le_bytes(self.array()?)),
            Simple::String => Scalar::Text(self.string()?),
            Simple::Bytes(size) => Scalar::Bytes(self.bytes(size)?),
            Simple::Enum(ref symbols) => Scalar::Text(self.one_of(symbols, "enum symbol")?),
            Simple::Decimal { size, scale, .. } => Scalar::Decimal(self.bytes(size)?, scale),
            Simple::Uuid => Scalar::Uuid(self.array()?),
            Simple::Date => Scalar::Date(self.int()?),
            Simple::TimeOfDay(unit) => Scalar::TimeOfDay(self.long()?, unit),
            Simple::Timestamp(unit) => Scalar::Timestamp(self.long()?, unit),
            Simple::LocalTimestamp(unit) => Scalar::LocalTimestamp(self.long()?, unit),
        })
    }

    #[inline]
    pub fn spend(&mut self, values: usize) -> Result<(), Fault> {
        let excess = || Fault::malformed("the record claims too many values for its size");
        self.values_left = self.values_left.checked_sub(values).ok_or_else(excess)?;
        Ok(())
    }

    /// Runs `read` one level further in, among `fields` if that is a record.
    #[inline]
    pub fn nested<T>(
        &mut self,
        fields: usize,
        read: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if self.depth == MAX_DEPTH {
            return Err(Fault::too_deep());
        }
        self.spend(fields)?;
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Says whether an array or a map has another item, which the caller must then read.
    #[inline]
    pub fn next_item(&mut self, items: &mut Items) -> Result<bool, Fault> {
        if items.left_in_block == 0 && !items.has_ended {
            let count = self.long()?;
            if count < 0 {
                // The block's size in bytes.
                self.long()?;
            }
            items.left_in_block = count.unsigned_abs().try_into().unwrap_or(usize::MAX);
            items.has_ended = count == 0;
            self.spend(items.left_in_block)?;
        }
        items.left_in_block = items.left_in_block.saturating_sub(1);
        Ok(!items.has_ended)
    }

    /// Has `read` take each item of an array or a map.
    #[inline]
    pub fn each_item(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.nested(0, |datum| {
            let mut items = Items::default();
            while datum.next_item(&mut items)? {
                read(datum)?;
            }
            Ok(())
        })
    }

    /// Has `read` take each field of `record`, given its number.
    #[inline]
    pub fn each_field(
        &mut self,
        record: &'a Record,
        mut read: impl FnMut(&mut Self, usize, &'a Field) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.nested(record.fields.len(), |datum| {
            for (index, field) in record.fields.iter().enumerate() {
                read(datum, index, field).map_err(|fault| fault.under(&field.name))?;
            }
            Ok(())
        })
    }

    /// Passes over a value. Its strings need not be UTF-8.
    #[inline]
    pub fn skip(&mut self, of: &'a Type) -> Result<(), Fault> {
        match self.resolve(of)? {
            Type::Simple(Simple::String) => self.bytes(None).map(drop),
            other => self.skip_other(other),
        }
    }

    fn skip_other(&mut self, of: &'a Type) -> Result<(), Fault> {
        match of {
            Type::Simple(simple) => self.scalar(simple).map(drop),
            Type::Record(record) => self.each_field(record, |datum, _, field| {
                datum.skip(datum.type_of(field.of))
            }),
            Type::Array(item) => self.each_item(|datum| datum.skip(datum.type_of(*item))),
            Type::Map(value) => self.each_item(|datum| {
                datum.bytes(None)?;
                datum.skip(datum.type_of(*value))
            }),
            Type::Union(_) => self.skip(of),
        }
    }
}

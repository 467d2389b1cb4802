//! Arrow columns that can take a record back, so that a bad one harms no other.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray, StringArray,
    StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;

use super::TimeFormat;
use super::number::scaled;
use super::timestamp::epoch_micros;

/// Why a record is refused, when `value` does not fit the field at `path`.
pub(super) fn misfit(path: &str, value: &str, cause: &str) -> String {
    format!("field `{path}`: {} {cause}", super::quoted(value))
}

pub(super) enum Values {
    Int(Vec<i64>, RangeInclusive<i64>),
    Time(Vec<i64>),
    Date(Vec<i64>),
    Float(Vec<f64>),
    Bool(Vec<bool>),
    Decimal {
        values: Vec<i128>,
        precision: u8,
        scale: i8,
    },
    Text {
        bytes: Vec<u8>,
        ends: Vec<i32>,
    },
    List {
        items: Box<Cell>,
        ends: Vec<i32>,
    },
    Struct(Fields),
}

/// One column under construction.
pub(crate) struct Cell {
    pub(super) field: FieldRef,
    /// A column that no query reads is checked, so that a record's fate does not depend on the
    /// queries, but its text is not copied and no array is made.
    wanted: bool,
    valid: Vec<bool>,
    pub(super) values: Values,
}

/// The columns of a record or a struct.
pub(crate) struct Fields {
    pub cells: Vec<Cell>,
    /// The keys of the last JSON object, and the cell of each. The next mostly has the same.
    pub(super) last_keys: Vec<(Vec<u8>, Option<super::json::Match>)>,
    /// Whether each cell's latest value came under its name in the declared letter case.
    pub(super) exact: Vec<bool>,
}

impl Fields {
    /// Fails with the first type that cannot be read.
    pub fn new(fields: &[FieldRef], wanted: impl Fn(usize) -> bool) -> Result<Self, DataType> {
        let cells = fields
            .iter()
            .enumerate()
            .map(|(index, field)| Cell::new(field, wanted(index)));
        let cells = cells.collect::<Result<_, _>>()?;
        Ok(Self {
            cells,
            last_keys: Vec::new(),
            exact: vec![false; fields.len()],
        })
    }

    /// Gives NULL to each cell that has no value for `row`.
    #[inline]
    pub fn complete(&mut self, row: usize) {
        self.cells
            .iter_mut()
            .filter(|cell| cell.len() == row)
            .for_each(Cell::push_null);
    }

    pub fn truncate(&mut self, rows: usize) {
        self.cells.iter_mut().for_each(|cell| cell.truncate(rows));
    }

    /// Takes the wanted columns, and empties all.
    pub fn finish(&mut self) -> Result<Vec<ArrayRef>, ArrowError> {
        let wanted = self.cells.iter_mut().filter(|cell| cell.wanted);
        let arrays = wanted.map(Cell::finish).collect();
        self.truncate(0);
        arrays
    }
}

impl Cell {
    fn new(field: &FieldRef, wanted: bool) -> Result<Self, DataType> {
        let int = |min: i64, max: i64| Values::Int(Vec::new(), min..=max);
        let values = match field.data_type() {
            DataType::Int8 => int(i8::MIN.into(), i8::MAX.into()),
            DataType::Int16 => int(i16::MIN.into(), i16::MAX.into()),
            DataType::Int32 => int(i32::MIN.into(), i32::MAX.into()),
            DataType::Int64 => int(i64::MIN, i64::MAX),
            DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, _) => Values::Time(vec![]),
            DataType::Date32 => Values::Date(Vec::new()),
            DataType::Float32 | DataType::Float64 => Values::Float(Vec::new()),
            DataType::Boolean => Values::Bool(Vec::new()),
            &DataType::Decimal128(precision, scale) => Values::Decimal {
                values: Vec::new(),
                precision,
                scale,
            },
            DataType::Utf8 => Values::Text {
                bytes: Vec::new(),
                ends: vec![0],
            },
            DataType::List(item) => Values::List {
                items: Box::new(Self::new(item, wanted)?),
                ends: vec![0],
            },
            DataType::Struct(fields) => Values::Struct(Fields::new(fields, |_| wanted)?),
            other => return Err(other.clone()),
        };
        Ok(Self {
            field: field.clone(),
            wanted,
            valid: Vec::new(),
            values,
        })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.valid.len()
    }

    #[inline]
    pub(super) fn is_number(&self) -> bool {
        matches!(
            self.values,
            Values::Int(..) | Values::Float(_) | Values::Decimal { .. }
        )
    }

    /// Words an error of [`Cell::push_text`].
    pub fn misfit(&self, value: &str, cause: &str) -> String {
        misfit(self.field.name(), value, cause)
    }

    pub fn push_null(&mut self) {
        let row = self.len();
        match &mut self.values {
            Values::Int(values, _) | Values::Time(values) | Values::Date(values) => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Bool(values) => values.push(false),
            Values::Decimal { values, .. } => values.push(0),
            Values::Text { ends, .. } | Values::List { ends, .. } => ends.push(ends[row]),
            Values::Struct(fields) => fields.complete(row),
        }
        self.valid.push(false);
    }

    /// Ends a list, a struct or any other value whose contents have been pushed.
    pub(super) fn end_nested(&mut self) {
        if let Values::List { items, ends } = &mut self.values {
            ends.push(items.len() as i32);
        }
        self.valid.push(true);
    }

    /// The quick way in for a whole number. If it says no, [`Cell::push_text`] decides.
    #[inline]
    pub fn push_int(&mut self, number: i64, times: &TimeFormat) -> bool {
        match &mut self.values {
            Values::Int(values, range) if range.contains(&number) => values.push(number),
            Values::Time(values) if !times.has_pattern() => values.push(epoch_micros(number)),
            Values::Float(values) => values.push(number as f64),
            _ => return false,
        }
        self.valid.push(true);
        true
    }

    /// Adds to a text column what the caller has found to be UTF-8.
    #[inline]
    pub(super) fn push_utf8(&mut self, text: &[u8]) {
        if let Values::Text { bytes, ends } = &mut self.values {
            if self.wanted {
                bytes.extend_from_slice(text);
            }
            ends.push(bytes.len() as i32);
            self.valid.push(true);
        }
    }

    /// Reads `text` as the column's type. The error completes the sentence "The value …".
    #[inline]
    pub fn push_text(&mut self, text: &str, times: &TimeFormat) -> Result<(), &'static str> {
        if let Values::Text { .. } = self.values {
            self.push_utf8(text.as_bytes());
            return Ok(());
        }
        let is_float = matches!(self.values, Values::Float(_));
        let as_int = |number| self.push_int(number, times);
        if !is_float && text.parse().is_ok_and(as_int) {
            return Ok(());
        }
        self.parse(text.trim(), times)?;
        self.valid.push(true);
        Ok(())
    }

    fn parse(&mut self, text: &str, times: &TimeFormat) -> Result<(), &'static str> {
        const OUT_OF_RANGE: &str = "is out of range";
        match &mut self.values {
            Values::Int(values, range) => {
                let number = scaled(text, 0)?;
                if !number.exact {
                    return Err("is not a whole number");
                }
                let fitting = i64::try_from(number.value)
                    .ok()
                    .filter(|n| range.contains(n));
                values.push(fitting.ok_or(OUT_OF_RANGE)?);
            }
            Values::Decimal {
                values,
                precision,
                scale,
            } => {
                let number = scaled(text, (*scale).into())?;
                if !number.exact {
                    return Err("has more decimal places than the column");
                }
                let fits = number.value.unsigned_abs() < 10_u128.pow((*precision).into());
                values.push(fits.then_some(number.value).ok_or(OUT_OF_RANGE)?);
            }
            Values::Float(values) => {
                let number: f64 = text.parse().map_err(|_| "is not a number")?;
                let is_single = *self.field.data_type() == DataType::Float32;
                let fits = if is_single {
                    (number as f32).is_finite()
                } else {
                    number.is_finite()
                };
                values.push(fits.then_some(number).ok_or("is not a finite number")?);
            }
            Values::Bool(values) => values.push(match &*text.to_ascii_lowercase() {
                "true" | "t" | "yes" | "y" | "1" => true,
                "false" | "f" | "no" | "n" | "0" => false,
                _ => return Err("is not true or false"),
            }),
            Values::Time(values) => values.push(times.parse(text)?),
            Values::Date(values) => values.push(times.parse_date(text)?.into()),
            Values::List { .. } => return Err("is not an array"),
            Values::Struct(_) => return Err("is not an object"),
            Values::Text { .. } => unreachable!("text needs no parsing"),
        }
        Ok(())
    }

    pub(super) fn truncate(&mut self, rows: usize) {
        self.valid.truncate(rows);
        match &mut self.values {
            Values::Int(values, _) | Values::Time(values) | Values::Date(values) => {
                values.truncate(rows);
            }
            Values::Float(values) => values.truncate(rows),
            Values::Bool(values) => values.truncate(rows),
            Values::Decimal { values, .. } => values.truncate(rows),
            Values::Text { bytes, ends } => {
                ends.truncate(rows + 1);
                bytes.truncate(ends[ends.len() - 1] as usize);
            }
            Values::List { items, ends } => {
                ends.truncate(rows + 1);
                items.truncate(ends[ends.len() - 1] as usize);
            }
            Values::Struct(fields) => fields.truncate(rows),
        }
    }

    fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        /// Leaves room for as many again.
        fn take<T>(values: &mut Vec<T>) -> Vec<T> {
            std::mem::replace(values, Vec::with_capacity(values.len()))
        }
        let offsets = |ends: &mut Vec<i32>| {
            let offsets = OffsetBuffer::new(take(ends).into());
            ends.push(0);
            offsets
        };
        let rows = self.len();
        let nulls = self
            .valid
            .contains(&false)
            .then(|| NullBuffer::from(&self.valid[..]));
        self.valid.clear();
        let array: ArrayRef = match (&mut self.values, self.field.data_type()) {
            (Values::Int(values, _) | Values::Time(values) | Values::Date(values), _) => {
                Arc::new(Int64Array::new(take(values).into(), nulls))
            }
            (Values::Float(values), _) => Arc::new(Float64Array::new(take(values).into(), nulls)),
            (Values::Bool(values), _) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            (Values::Decimal { values, .. }, data_type) => {
                let array = Decimal128Array::new(take(values).into(), nulls);
                Arc::new(array.with_data_type(data_type.clone()))
            }
            (Values::Text { bytes, ends }, _) => Arc::new(StringArray::try_new(
                offsets(ends),
                take(bytes).into(),
                nulls,
            )?),
            (Values::List { items, ends }, _) => Arc::new(ListArray::try_new(
                items.field.clone(),
                offsets(ends),
                items.finish()?,
                nulls,
            )?),
            (Values::Struct(fields), _) => {
                let declared = fields.cells.iter().map(|cell| cell.field.clone()).collect();
                Arc::new(StructArray::try_new_with_length(
                    declared,
                    fields.finish()?,
                    nulls,
                    rows,
                )?)
            }
        };
        cast(&array, self.field.data_type())
    }
}

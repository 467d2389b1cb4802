//! Records straight into columns.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::datum::Datum;
use super::fault::Fault;
use super::scalar::{Scalar, instant, micros, midnight, unscaled};
use super::schema::{Field, Record, Simple, Type};
use super::to_json::write_json;
use super::{AvroSchema, SchemaFinder, Writers, is_alike};
use crate::format::TimeFormat;
use crate::format::builder::{Cell, Fields, Values};

/// The addresses of a record's type and of the column that it fills, or 0 for the whole row.
type Pairing = (usize, usize);

/// For each field of a record's type, the cell that takes it.
#[derive(Default)]
struct Targets {
    /// Where in `cells` the fields of each pairing start.
    starts: foldhash::HashMap<Pairing, usize>,
    cells: Vec<Option<usize>>,
}

pub(crate) struct AvroReader {
    /// `None` until a container file brings its schema.
    schemas: Option<SchemaFinder>,
    /// The text of that schema.
    of_file: String,
    targets: Targets,
}

impl AvroReader {
    pub fn new(writers: Option<Writers>) -> Self {
        Self {
            schemas: writers.map(SchemaFinder::new),
            of_file: String::new(),
            targets: Default::default(),
        }
    }

    /// Gets ready for records from a container file that has this `schema`.
    pub fn start(&mut self, schema: &str) -> crate::Result<()> {
        if self.of_file != schema {
            *self = Self::new(Some(Writers::One(AvroSchema::parse(schema)?)));
            self.of_file = schema.to_owned();
        }
        Ok(())
    }

    /// Adds `record` to `fields` as `row`. After an error, the caller truncates them to `row`.
    pub fn read(
        &mut self,
        record: &[u8],
        fields: &mut Fields,
        row: usize,
        times: &TimeFormat,
    ) -> Result<(), String> {
        let targets = &mut self.targets;
        let schemas = self.schemas.as_mut().ok_or("the record has no schema")?;
        schemas.read(record, |datum, of| {
            let mut filler = Filler { times, targets };
            let of = datum.resolve(of)?;
            match filler.fill_struct(datum, of, fields, 0, row)? {
                Some(0) => Err(Fault::new("the record has none of the columns")),
                Some(_) => Ok(()),
                None => Err(Fault::new(format!(
                    "the value is an Avro {}, not a record",
                    of.name()
                ))),
            }
        })
    }
}

struct Filler<'r> {
    times: &'r TimeFormat,
    targets: &'r mut Targets,
}

impl Filler<'_> {
    /// Fills the `fields` of `column` from a record or a map, and says how many that has.
    /// Gives `None` for any other type.
    fn fill_struct<'a>(
        &mut self,
        datum: &mut Datum<'a>,
        of: &'a Type,
        fields: &mut Fields,
        column: usize,
        row: usize,
    ) -> Result<Option<usize>, Fault> {
        let mut filled = 0;
        match of {
            Type::Record(record) => {
                let pairing = (std::ptr::from_ref(record).addr(), column);
                let Targets { starts, cells } = self.targets;
                let start = *starts.entry(pairing).or_insert_with(|| {
                    cells.extend(targets(record, fields));
                    cells.len() - record.fields.len()
                });
                datum.each_field(record, |datum, index, field| {
                    let of = datum.type_of(field.of);
                    let Some(cell) = self.targets.cells[start + index] else {
                        return datum.skip(of);
                    };
                    filled += 1;
                    self.fill(datum, of, &mut fields.cells[cell])
                })?;
            }
            Type::Map(value) => datum.each_item(|datum| {
                let (key, of) = (datum.string()?, datum.type_of(*value));
                let Some(cell) = cell_of_key(fields, key, row) else {
                    return datum.skip(of);
                };
                filled += usize::from(cell.len() == row);
                cell.truncate(row);
                (self.fill(datum, of, cell)).map_err(|fault| fault.under(cell.field.name()))
            })?,
            _ => return Ok(None),
        }
        if filled < fields.cells.len() {
            fields.complete(row);
        }
        Ok(Some(filled))
    }

    #[inline(always)]
    fn fill<'a>(
        &mut self,
        datum: &mut Datum<'a>,
        of: &'a Type,
        cell: &mut Cell,
    ) -> Result<(), Fault> {
        let of = datum.resolve(of)?;
        let Type::Simple(simple) = of else {
            return self.fill_nested(datum, of, cell);
        };
        if let (Simple::String, Values::Text { .. }) = (simple, &cell.values) {
            cell.push_utf8(datum.utf8()?);
            return Ok(());
        }
        match datum.scalar(simple)? {
            Scalar::Timestamp(count, unit) if let Values::Time(values) = &mut cell.values => {
                values.push(micros(count, unit)?);
                cell.end_nested();
                Ok(())
            }
            Scalar::Text(text) => push_text(cell, text, self.times),
            Scalar::Integer(number) if cell.push_int(number, self.times) => Ok(()),
            other => push_other(cell, other, self.times),
        }
    }

    fn fill_nested<'a>(
        &mut self,
        datum: &mut Datum<'a>,
        of: &'a Type,
        cell: &mut Cell,
    ) -> Result<(), Fault> {
        let (column, row) = (Arc::as_ptr(&cell.field).addr(), cell.len());
        let is_filled = match (of, &mut cell.values) {
            (_, Values::Struct(fields)) => {
                self.fill_struct(datum, of, fields, column, row)?.is_some()
            }
            (Type::Array(item), Values::List { items, .. }) => {
                datum.each_item(|datum| self.fill(datum, datum.type_of(*item), items))?;
                true
            }
            (Type::Map(value), Values::List { items, .. }) if is_entry(items) => {
                datum.each_item(|datum| self.fill_entry(datum, datum.type_of(*value), items))?;
                true
            }
            _ => false,
        };
        if is_filled {
            cell.end_nested();
            return Ok(());
        }
        let mut json = Vec::new();
        write_json(datum, of, &mut json)?;
        push_text(cell, &String::from_utf8_lossy(&json), self.times)
    }

    fn fill_entry<'a>(
        &mut self,
        datum: &mut Datum<'a>,
        of: &'a Type,
        entry: &mut Cell,
    ) -> Result<(), Fault> {
        if let Values::Struct(Fields { cells, .. }) = &mut entry.values {
            push_text(&mut cells[0], datum.string()?, self.times)?;
            self.fill(datum, of, &mut cells[1])?;
        }
        entry.end_nested();
        Ok(())
    }
}

/// Whether `cell` is a `STRUCT<key …, value …>`.
fn is_entry(cell: &Cell) -> bool {
    let Values::Struct(Fields { cells, .. }) = &cell.values else {
        return false;
    };
    matches!(&cells[..], [key, value]
        if is_alike(key.field.name(), "key") && is_alike(value.field.name(), "value"))
}

/// A column takes the field of its very name, or else of that in another case, or else of that alias.
#[cold]
fn targets(record: &Record, fields: &Fields) -> Vec<Option<usize>> {
    let rules: [fn(&Field, &str) -> bool; 3] = [
        |field, column| field.name == column,
        |field, column| is_alike(&field.name, column),
        |field, column| field.aliases.iter().any(|alias| is_alike(alias, column)),
    ];
    let mut targets = vec![None; record.fields.len()];
    let mut unmatched: Vec<_> = (0..fields.cells.len()).collect();
    for matches in rules {
        unmatched.retain(|cell| {
            let column = fields.cells[*cell].field.name();
            let found = (record.fields.iter().zip(&mut targets))
                .find(|(field, target)| target.is_none() && matches(field, column));
            found.map(|(_, target)| *target = Some(*cell)).is_none()
        });
    }
    targets
}

/// Of two keys of a map for one cell, the declared letter case wins.
fn cell_of_key<'f>(fields: &'f mut Fields, key: &str, row: usize) -> Option<&'f mut Cell> {
    let mut cells = fields.cells.iter_mut();
    cells
        .find(|cell| is_alike(cell.field.name(), key))
        .filter(|cell| cell.len() == row || cell.field.name() == key)
}

#[inline]
fn push_text(cell: &mut Cell, text: &str, times: &TimeFormat) -> Result<(), Fault> {
    (cell.push_text(text, times)).map_err(|cause| Fault::misfit(text, cause))
}

/// A value that is not of the column's kind goes by way of its text, as in other formats.
fn push_other(cell: &mut Cell, scalar: Scalar<'_>, times: &TimeFormat) -> Result<(), Fault> {
    let is_single = || *cell.field.data_type() == DataType::Float32;
    let local = |time: chrono::DateTime<chrono::Utc>| {
        (times.local_micros(time.naive_utc()))
            .ok_or_else(|| Fault::new("that time does not exist in `time_zone`"))
    };
    match (scalar, &mut cell.values) {
        (Scalar::Null, _) => {
            cell.push_null();
            return Ok(());
        }
        (Scalar::Boolean(value), Values::Bool(values)) => values.push(value),
        (Scalar::Float(number), Values::Float(values)) if number.is_finite() => {
            values.push(number.into());
        }
        (Scalar::Double(number), Values::Float(values)) if number.is_finite() && !is_single() => {
            values.push(number);
        }
        (Scalar::LocalTimestamp(count, unit), Values::Time(values)) => {
            values.push(local(instant(count, unit)?)?);
        }
        (Scalar::Date(days), Values::Time(values)) => values.push(local(midnight(days)?)?),
        (Scalar::Date(days), Values::Date(values)) if midnight(days).is_ok() => {
            values.push(days.into());
        }
        (
            Scalar::Decimal(bytes, written_scale),
            Values::Decimal {
                values,
                precision,
                scale,
            },
        ) if i16::from(written_scale) == i16::from(*scale)
            && let Ok(number) = unscaled(bytes)
            && number.unsigned_abs() < 10_u128.pow((*precision).into()) =>
        {
            values.push(number);
        }
        (_, Values::Int(..)) if let Some(number) = scalar.as_integer() => {
            return match cell.push_int(number, times) {
                true => Ok(()),
                false => push_text(cell, &number.to_string(), times),
            };
        }
        _ => return push_text(cell, &scalar.text()?, times),
    }
    cell.end_nested();
    Ok(())
}

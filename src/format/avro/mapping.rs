//! Columns for a schema, and a schema for columns.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, TimeUnit};
use serde_json::{Value, json};

use super::schema::{Record, Simple, Type};
use super::{AvroSchema, is_alike};

/// Past these, a nested value is a column of JSON text. So is a record inside itself.
const MAX_LEVELS: usize = 16;
const MAX_NESTED_COLUMNS: usize = 10_000;

/// A column for each field of a record, with times in `zone`.
pub(crate) fn columns_of(schema: &AvroSchema, zone: &str) -> Result<Vec<FieldRef>, String> {
    let mut mapper = Mapper {
        types: schema.types(),
        zone,
        around: Vec::new(),
        count: 0,
    };
    let columns = mapper.columns(root_record(schema)?);
    let repeats = |(at, column): &(usize, &FieldRef)| {
        (columns[..*at].iter()).any(|other| is_alike(other.name(), column.name()))
    };
    match columns.iter().enumerate().find(repeats) {
        Some((_, column)) => Err(format!(
            "only letter case tells `{}` from another field",
            column.name()
        )),
        None => Ok(columns),
    }
}

fn root_record(schema: &AvroSchema) -> Result<&Record, String> {
    match without_null(schema.types(), schema.root()) {
        Type::Record(record) if !record.fields.is_empty() => Ok(record),
        _ => Err("the schema is not that of a record with fields".to_owned()),
    }
}

/// The one type besides null that a union holds, or else `of` itself.
fn without_null<'a>(types: &'a [Type], of: &'a Type) -> &'a Type {
    let Type::Union(branches) = of else { return of };
    let branches = branches.iter().map(|branch| &types[*branch]);
    match branches.filter(|of| !of.is_null()).collect::<Vec<_>>()[..] {
        [only] => only,
        _ => of,
    }
}

struct Mapper<'a> {
    types: &'a [Type],
    zone: &'a str,
    around: Vec<&'a Record>,
    count: usize,
}

impl<'a> Mapper<'a> {
    fn columns(&mut self, record: &'a Record) -> Vec<FieldRef> {
        self.around.push(record);
        self.count += record.fields.len();
        let columns = (record.fields.iter())
            .map(|field| self.column(&field.name, &self.types[field.of]))
            .collect();
        self.around.pop();
        columns
    }

    fn column(&mut self, name: &str, of: &'a Type) -> FieldRef {
        let data_type = match without_null(self.types, of) {
            Type::Simple(simple) => self.simple(simple),
            Type::Record(record) if self.has_room_for(record) => {
                DataType::Struct(self.columns(record).into())
            }
            Type::Array(item) => {
                DataType::List(self.column(Field::LIST_FIELD_DEFAULT_NAME, &self.types[*item]))
            }
            Type::Record(_) | Type::Map(_) | Type::Union(_) => DataType::Utf8,
        };
        Arc::new(Field::new(name, data_type, true))
    }

    fn has_room_for(&self, record: &Record) -> bool {
        let is_recursive = self.around.iter().any(|outer| std::ptr::eq(*outer, record));
        let is_small = self.around.len() < MAX_LEVELS && self.count < MAX_NESTED_COLUMNS;
        is_small && !is_recursive && !record.fields.is_empty()
    }

    fn simple(&self, of: &Simple) -> DataType {
        match *of {
            Simple::Boolean => DataType::Boolean,
            Simple::Int => DataType::Int32,
            Simple::Long => DataType::Int64,
            Simple::Float => DataType::Float32,
            Simple::Double => DataType::Float64,
            Simple::Date => DataType::Date32,
            Simple::Timestamp(_) | Simple::LocalTimestamp(_) => {
                DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone.into()))
            }
            Simple::Decimal {
                precision, scale, ..
            } if scale <= DECIMAL128_MAX_PRECISION => {
                let digits = precision.clamp(scale.max(1).into(), DECIMAL128_MAX_PRECISION.into());
                DataType::Decimal128(digits as u8, scale as i8)
            }
            _ => DataType::Utf8,
        }
    }
}

/// A record with a field for each column. Each may be null, and is so by default, so that a
/// registry takes the next version when a column comes or goes.
pub(crate) fn schema_of(columns: &[FieldRef]) -> Result<AvroSchema, String> {
    AvroSchema::with_references(&record(columns, "panewise")?.to_string(), &[])
}

/// Nested records differ by their namespace, which is their path.
fn record(columns: &[FieldRef], namespace: &str) -> Result<Value, String> {
    let field = |column: &FieldRef| {
        let name = column.name();
        let is_plain = |char: char| char.is_ascii_alphanumeric() || char == '_';
        if !name.chars().all(is_plain) || name.chars().next().is_none_or(|c| c.is_ascii_digit()) {
            return Err(format!("`{name}` cannot name an Avro field"));
        }
        let of = nullable(column.data_type(), &format!("{namespace}.{name}"))?;
        Ok(json!({"name": name, "type": of, "default": null}))
    };
    let fields: Vec<_> = columns.iter().map(field).collect::<Result<_, _>>()?;
    Ok(json!({"type": "record", "name": "Row", "namespace": namespace, "fields": fields}))
}

fn nullable(data_type: &DataType, namespace: &str) -> Result<Value, String> {
    use DataType::*;
    let of = match data_type {
        Null => return Ok(json!("null")),
        Dictionary(_, values) => return nullable(values, namespace),
        Boolean => json!("boolean"),
        Int8 | Int16 | Int32 | UInt8 | UInt16 => json!("int"),
        Int64 | UInt32 | UInt64 => json!("long"),
        Float16 | Float32 => json!("float"),
        Float64 => json!("double"),
        Date32 => json!({"type": "int", "logicalType": "date"}),
        Time32(_) | Time64(_) => json!({"type": "long", "logicalType": "time-micros"}),
        Timestamp(..) => json!({"type": "long", "logicalType": "timestamp-micros"}),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => {
            // Avro has no negative scale.
            let precision = i16::from(*precision) - i16::from(*scale).min(0);
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale.max(&0)})
        }
        Struct(columns) => record(columns, namespace)?,
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            json!({"type": "array", "items": nullable(item.data_type(), namespace)?})
        }
        Map(entries, _) if let Struct(entry) = entries.data_type() => {
            json!({"type": "map", "values": nullable(entry[1].data_type(), namespace)?})
        }
        _ => json!("string"),
    };
    Ok(json!(["null", of]))
}

/// Says why no row of these `columns` could be written by `schema`.
pub(crate) fn check_columns(schema: &AvroSchema, columns: &[FieldRef]) -> Result<(), String> {
    let (types, fields) = (schema.types(), &root_record(schema)?.fields);
    let has_field = |column: &&FieldRef| fields.iter().any(|f| is_alike(&f.name, column.name()));
    if let Some(column) = columns.iter().find(|column| !has_field(column)) {
        return Err(format!(
            "the schema has no field for column `{}`",
            column.name()
        ));
    }
    for field in fields {
        let branches = match &types[field.of] {
            Type::Union(branches) => &branches[..],
            _ => std::slice::from_ref(&field.of),
        };
        let any_branch = |fits: &dyn Fn(&Type) -> bool| branches.iter().any(|id| fits(&types[*id]));
        let name = &field.name;
        match columns.iter().find(|column| is_alike(column.name(), name)) {
            None if field.default.is_none() && !any_branch(&Type::is_null) => {
                return Err(format!(
                    "no column gives field `{name}`, which has no default"
                ));
            }
            Some(column) if !any_branch(&|of| may_fit(column.data_type(), of)) => {
                let of = without_null(types, &types[field.of]).name();
                return Err(format!(
                    "column `{name}` cannot be written as the type {of}"
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether some values of a column have the kind of JSON that `of` is written from.
fn may_fit(column: &DataType, of: &Type) -> bool {
    match (column, of) {
        (DataType::Null, _) => true,
        (DataType::Dictionary(_, values), _) => may_fit(values, of),
        (_, Type::Simple(simple)) => match simple {
            Simple::Null => false,
            Simple::Boolean => *column == DataType::Boolean,
            Simple::Int | Simple::Long | Simple::Float | Simple::Double => column.is_numeric(),
            Simple::Decimal { .. } => column.is_numeric() || column.is_string(),
            Simple::Date
            | Simple::TimeOfDay(_)
            | Simple::Timestamp(_)
            | Simple::LocalTimestamp(_) => {
                column.is_temporal() || column.is_integer() || column.is_string()
            }
            Simple::Bytes(_) => column.is_string() || matches!(column, DataType::List(_)),
            Simple::String | Simple::Enum(_) | Simple::Uuid => {
                !column.is_numeric() && !column.is_nested() && *column != DataType::Boolean
            }
        },
        _ => column.is_nested() || column.is_string(),
    }
}

//! The types of a stream's columns, against those of a table.

use arrow::datatypes::DataType;

use super::cells::Spelling;

/// What the catalog says of a column's type. A domain counts as the type that it is over.
pub(super) struct StoredType {
    /// As `pg_type.typname` has it, such as `int8`. That of an array is `_int8`.
    pub name: String,
    /// `pg_type.typcategory`.
    pub category: char,
}

fn item_of(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

/// The type for a new table's column, which holds every value of `data_type`.
pub(super) fn fitting(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Boolean => "boolean",
        Int8 | Int16 | UInt8 => "smallint",
        Int32 | UInt16 => "integer",
        Int64 | UInt32 => "bigint",
        UInt64 => "numeric(20)",
        Float16 | Float32 => "real",
        Float64 => "double precision",
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => {
            return match scale {
                0.. => format!("numeric({precision}, {scale})"),
                _ => "numeric".to_owned(),
            };
        }
        Timestamp(..) => "timestamptz",
        Date32 | Date64 => "date",
        Time32(_) | Time64(_) => "time",
        Duration(_) | Interval(_) => "interval",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "bytea",
        Dictionary(_, values) => return fitting(values),
        _ => match item_of(data_type) {
            Some(item) if !item.is_nested() => return fitting(item) + "[]",
            _ if data_type.is_nested() => "jsonb",
            _ => "text",
        },
    }
    .to_owned()
}

/// How values of `data_type` are written to a column, or `None` if it would refuse or misread
/// them all. Where only some values fit, the server decides for each.
pub(super) fn spelling(data_type: &DataType, stored: &StoredType) -> Option<Spelling> {
    let is_unknown = *data_type == DataType::Null;
    if stored.category == 'A' {
        let item = item_of(data_type).or(is_unknown.then_some(data_type));
        let Some(mut item) = item else {
            return (fitting(data_type) == "text").then_some(Spelling::Plain);
        };
        let name = stored.name.trim_start_matches('_');
        while let Some(inner) = item_of(item).filter(|_| !name.starts_with("json")) {
            item = inner;
        }
        return Some(Spelling::Array(Box::new(of_a_value(item, name, None)?)));
    }
    of_a_value(data_type, &stored.name, Some(stored.category))
}

fn of_a_value(data_type: &DataType, stored: &str, category: Option<char>) -> Option<Spelling> {
    let own = fitting(data_type);
    let is_unknown = *data_type == DataType::Null;
    let is_text = own == "text" && !is_unknown;
    let is_number = data_type.is_numeric();
    let (fits, spelling) = match stored {
        // Text is taken to hold JSON, as in PostgreSQL's own casts.
        "json" | "jsonb" if !is_text => (true, Spelling::Json),
        "int2" | "int4" | "int8" => (is_number, Spelling::Whole),
        "float4" | "float8" => (is_number, Spelling::Plain),
        "numeric" => (is_number || is_text, Spelling::Plain),
        "bool" => (own == "boolean", Spelling::Plain),
        "bytea" => (own == "bytea", Spelling::Hexadecimal),
        // Times are written in UTC, where a local midnight may be on the day before.
        "date" => (
            own == "date" || is_text || is_in_utc(data_type),
            Spelling::Plain,
        ),
        "timestamp" | "timestamptz" => (
            own == "timestamptz" || own == "date" || is_text,
            Spelling::Plain,
        ),
        "time" | "timetz" => (own == "time" || is_text, Spelling::Plain),
        "interval" if own == "interval" => (true, Spelling::Interval),
        "interval" | "uuid" => (is_text, Spelling::Plain),
        _ if category == Some('C') => (is_text, Spelling::Plain),
        _ => (true, Spelling::Plain),
    };
    (fits || is_unknown).then_some(spelling)
}

fn is_in_utc(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, zone)
        if zone.as_deref().is_none_or(|zone| ["UTC", "+00:00"].contains(&zone)))
}

//! Rows in the binary format of COPY, which spares the server the parsing of numbers and times.
//!
//! Only a value that the server would surely read the same from text is packed.

use tokio_postgres::types::Type;

use crate::format::JsonCell;

/// The signature, no flags, and no extension.
pub(super) const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const TRAILER: &[u8] = b"\xff\xff";
/// PostgreSQL counts from the year 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// The binary form of a column's type.
#[derive(Clone, Copy)]
pub(super) enum Packing {
    Boolean,
    Int2,
    Int4,
    Int8,
    Float8,
    Text,
    Time,
}

impl Packing {
    pub fn of_type(oid: u32) -> Option<Self> {
        Some(match Type::from_oid(oid)? {
            Type::BOOL => Self::Boolean,
            Type::INT2 => Self::Int2,
            Type::INT4 => Self::Int4,
            Type::INT8 => Self::Int8,
            Type::FLOAT8 => Self::Float8,
            Type::TEXT | Type::VARCHAR => Self::Text,
            Type::TIMESTAMP | Type::TIMESTAMPTZ => Self::Time,
            _ => return None,
        })
    }

    #[inline]
    fn push(self, cell: JsonCell<'_>, row: &mut Vec<u8>) -> Option<()> {
        if cell.is_null() {
            row.extend((-1_i32).to_be_bytes());
            return Some(());
        }
        let json = cell.0;
        match self {
            Self::Boolean => push_field(&[u8::from(json.parse::<bool>().ok()?)], row),
            Self::Int2 => push_field(&json.parse::<i16>().ok()?.to_be_bytes(), row),
            Self::Int4 => push_field(&json.parse::<i32>().ok()?.to_be_bytes(), row),
            Self::Int8 => push_field(&json.parse::<i64>().ok()?.to_be_bytes(), row),
            Self::Float8 => {
                // The server refuses what overflows or underflows.
                let is_exact = |number: &f64| number.is_normal() || ["0", "0.0"].contains(&json);
                push_field(&json.parse().ok().filter(is_exact)?.to_be_bytes(), row);
            }
            Self::Text => push_field(cell.text().as_bytes(), row),
            Self::Time => push_field(&micros(json)?.to_be_bytes(), row),
        }
        Some(())
    }
}

#[inline]
fn push_field(value: &[u8], row: &mut Vec<u8>) {
    row.extend((value.len() as i32).to_be_bytes());
    row.extend_from_slice(value);
}

/// Of a time as jobs write it. The server has its own rules for the year 0, a leap second and
/// nanoseconds.
fn micros(json: &str) -> Option<i64> {
    let text = json.strip_prefix('"')?.strip_suffix('"')?;
    let (start, rest) = text.as_bytes().split_first_chunk::<19>()?;
    let is_plain = [4, 7, 10, 13, 16].map(|at| start[at]) == *b"--T::"
        && !start.starts_with(b"0000")
        && start[17] < b'6'
        && matches!(rest, [b'Z'] | [b'.', .., b'Z'])
        && rest.len() <= ".123456Z".len();
    let time: jiff::Timestamp = is_plain.then_some(text)?.parse().ok()?;
    Some(time.as_microsecond() - EPOCH_MICROS)
}

/// Adds a row, with any `ordinal` as its last field. If a cell cannot be packed, it adds nothing
/// and says so.
pub(super) fn push_row(
    packings: &[Packing],
    cells: &[JsonCell<'_>],
    ordinal: Option<usize>,
    rows: &mut Vec<u8>,
) -> bool {
    let (start, fields) = (rows.len(), cells.len() + usize::from(ordinal.is_some()));
    rows.extend((fields as i16).to_be_bytes());
    let mut columns = packings.iter().zip(cells);
    if !columns.all(|(packing, cell)| packing.push(*cell, rows).is_some()) {
        rows.truncate(start);
        return false;
    }
    if let Some(ordinal) = ordinal {
        push_field(&(ordinal as i64).to_be_bytes(), rows);
    }
    true
}

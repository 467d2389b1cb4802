//! CSV rows into columns.

use super::builder::{Cell, Fields, Values};
use super::delimited::{self, Dialect, Field, cut_row, texts};
use super::header::match_columns;
use super::{TimeFormat, utf8};

/// Reads records that are one row each.
pub(super) struct CsvReader {
    dialect: Dialect,
    /// For the file or the message that was last read.
    shape: Option<Shape>,
}

/// What a header says of the rows below it.
struct Shape {
    delimiter: u8,
    header: Option<Vec<u8>>,
    /// The cell of each field.
    cells: Vec<Option<usize>>,
    /// A row may leave out the fields after these, whose names are empty.
    named: usize,
    /// A header with spaces around its names shows that those around values mean nothing.
    is_padded: bool,
}

impl Shape {
    fn new(delimiter: u8, header: Option<&[u8]>, fields: &Fields) -> Result<Self, String> {
        let columns: Vec<_> = fields.cells.iter().map(|cell| cell.field.name()).collect();
        let mut shape = Self {
            delimiter,
            header: header.map(<[u8]>::to_vec),
            cells: (0..columns.len()).map(Some).collect(),
            named: columns.len(),
            is_padded: false,
        };
        if let Some(header) = header {
            let names = texts(header, delimiter);
            shape.cells = match_columns(&names, &columns)?;
            let last_named = names.iter().rposition(|name| !name.is_empty());
            shape.named = last_named.map_or(0, |last| last + 1);
            shape.is_padded = delimited::fields(&String::from_utf8_lossy(header), delimiter)
                .flatten()
                .any(|name| !name.quoted && name.text.trim() != name.text);
        }
        match shape.cells.iter().any(Option::is_some) {
            true => Ok(shape),
            false => Err("the header names none of the columns".to_owned()),
        }
    }

    fn check_width(&self, width: usize) -> Result<(), String> {
        if (self.named..=self.cells.len()).contains(&width) {
            return Ok(());
        }
        let (expected, delimiter) = (self.cells.len(), self.delimiter as char);
        let other = self.header.as_ref().map_or("`columns`", |_| "the header");
        let hint = match width {
            1 => format!("; the delimiter is {delimiter:?}"),
            _ if width > expected => format!("; a value that holds {delimiter:?} needs quotes"),
            _ => String::new(),
        };
        let plural = if width == 1 { "" } else { "s" };
        Err(format!(
            "the row has {width} field{plural}, and {other} has {expected}{hint}"
        ))
    }
}

impl CsvReader {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            shape: None,
        }
    }

    /// Takes the delimiter and the header for the rows that follow.
    pub fn start(
        &mut self,
        (delimiter, header): (u8, Option<&[u8]>),
        fields: &Fields,
    ) -> Result<(), String> {
        let is_same =
            |shape: &Shape| shape.delimiter == delimiter && shape.header.as_deref() == header;
        if !self.shape.as_ref().is_some_and(is_same) {
            self.shape = Some(Shape::new(delimiter, header, fields)?);
        }
        Ok(())
    }

    /// Gives the row of a message, which stands alone: any header is its own first line.
    pub fn start_message<'a>(
        &mut self,
        message: &'a [u8],
        fields: &Fields,
    ) -> Result<&'a [u8], String> {
        let delimiter = self.dialect.delimiter.unwrap_or(b',');
        let mut rest = message.strip_prefix(b"\xef\xbb\xbf").unwrap_or(message);
        let mut next_row = || {
            let cut = cut_row(rest, delimiter, true).expect("all the bytes are there");
            let row = &rest[cut.record];
            rest = &rest[cut.next..];
            row
        };
        let header = self.dialect.header.then(&mut next_row);
        let row = next_row();
        self.start((delimiter, header), fields)?;
        match (row, rest.trim_ascii()) {
            ([], []) => Err("the record has no row".to_owned()),
            (_, []) => Ok(row),
            _ => Err("the record has more than one row".to_owned()),
        }
    }

    /// Adds `record` to `fields` as `row`. After an error, the caller truncates them to `row`.
    pub fn read(
        &self,
        record: &[u8],
        fields: &mut Fields,
        row: usize,
        times: &TimeFormat,
    ) -> Result<(), String> {
        let shape = self.shape.as_ref().expect("a header comes before its rows");
        let (mut width, mut misfit) = (0, Ok(()));
        for field in delimited::fields(utf8(record)?, shape.delimiter) {
            let field = field?;
            if let (Some(Some(cell)), Ok(())) = (shape.cells.get(width), &misfit) {
                let cell = &mut fields.cells[*cell];
                misfit = (self.push(cell, &field, shape, times))
                    .map_err(|cause| cell.misfit(&field.text, cause));
            }
            width += 1;
        }
        // A wrong width comes first, since it puts values under the wrong names.
        shape.check_width(width)?;
        fields.complete(row);
        misfit
    }

    #[inline]
    fn push(
        &self,
        cell: &mut Cell,
        field: &Field<'_>,
        shape: &Shape,
        times: &TimeFormat,
    ) -> Result<(), &'static str> {
        let is_text = matches!(cell.values, Values::Text { .. });
        let keeps_spaces = is_text && (field.quoted || !shape.is_padded);
        let text = match keeps_spaces {
            true => &field.text,
            false => field.text.trim(),
        };
        if text.is_empty() && !(is_text && field.quoted) {
            cell.push_null();
            return Ok(());
        }
        if !cell.is_number() {
            return cell.push_text(text, times);
        }
        if self.dialect.decimal_comma {
            if text.contains('.') {
                return Err(
                    "has a point, though decimal_comma is set; remove thousands separators",
                );
            }
            return cell.push_text(&text.replace(',', "."), times);
        }
        // Where semicolons part the fields, 1.000 is more often a thousand than one.
        if shape.delimiter == b';'
            && matches!(cell.values, Values::Int(..))
            && text.ends_with(".000")
        {
            return Err("may have a thousands separator; remove it");
        }
        cell.push_text(text, times)
            .map_err(|cause| match text.contains(',') {
                true => "is not a number: remove thousands separators, or set decimal_comma = true",
                false => cause,
            })
    }
}

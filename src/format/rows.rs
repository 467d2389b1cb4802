//! Rows to messages, in each [`Encoding`].

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use arrow::json::writer::{EncoderOptions, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Columns;
use super::time_text::times_as_text;
use crate::engine::{Encoding, Output};
use crate::{Error, Result};

/// The key of each row. Empty if the sink has no key.
pub(super) type Keys<'a> = &'a [Option<Vec<u8>>];

pub(super) fn key_of(keys: Keys<'_>, row: usize) -> Option<&[u8]> {
    keys.get(row)?.as_deref()
}

pub(super) fn unwritable(cause: impl std::fmt::Display) -> Error {
    Error::Failed(format!("a row cannot be written: {cause}"))
}

/// Encodes values of a serde type.
pub(crate) fn encode_values<T: Serialize + DeserializeOwned>(
    values: &[T],
    keys: Keys<'_>,
    encoding: Encoding,
) -> Result<Output> {
    let mut output = Output::default();
    if values.is_empty() {
        return Ok(output);
    }
    if !matches!(encoding, Encoding::Json | Encoding::JsonRow) {
        let batch = Columns::of::<T>().and_then(|columns| columns.write(values));
        return encode_columns(&batch.map_err(unwritable)?, keys, encoding);
    }
    let mut json = Vec::new();
    for (row, value) in values.iter().enumerate() {
        json.clear();
        serde_json::to_writer(&mut json, value).map_err(unwritable)?;
        output.push(key_of(keys, row), Some(&json))?;
    }
    Ok(output)
}

/// Encodes a batch that has rows.
pub(super) fn encode_columns(
    batch: &RecordBatch,
    keys: Keys<'_>,
    encoding: Encoding,
) -> Result<Output> {
    let mut output = Output::default();
    match encoding {
        Encoding::Json | Encoding::JsonRow => {
            each_json(&map_columns(batch, times_as_text)?, |row, json| {
                output.push(key_of(keys, row), Some(json))
            })?
        }
        Encoding::Csv {
            header_in_key,
            escape_formulas,
        } => {
            let batch = &map_columns(batch, times_as_text)?;
            let schema = batch.schema();
            let mut line = CsvLine::default();
            let names = schema.fields().iter().map(|field| field.name().as_bytes());
            let header = line.write(names).to_vec();
            let mut columns: Vec<_> = batch
                .columns()
                .iter()
                .map(cell_writer)
                .collect::<Result<_>>()?;
            let mut cells = vec![Vec::new(); columns.len()];
            for row in 0..batch.num_rows() {
                for ((cell, write), array) in
                    cells.iter_mut().zip(&mut columns).zip(batch.columns())
                {
                    cell.clear();
                    write(row, cell)?;
                    if escape_formulas && !array.data_type().is_numeric() && is_formula(cell) {
                        cell.insert(0, b'\'');
                    }
                }
                let key = if header_in_key {
                    (row == 0).then_some(&*header)
                } else {
                    key_of(keys, row)
                };
                output.push(key, Some(line.write(cells.iter().map(Vec::as_slice))))?;
            }
        }
        Encoding::Arrow => {
            let mut writer =
                StreamWriter::try_new(Vec::new(), &batch.schema()).map_err(unwritable)?;
            writer.write(batch).map_err(unwritable)?;
            output.push(None, Some(&writer.into_inner().map_err(unwritable)?))?;
        }
    }
    Ok(output)
}

/// `batch` with the same names, and with each column as `convert` makes it.
pub(super) fn map_columns(
    batch: &RecordBatch,
    convert: impl Fn(&ArrayRef) -> Result<ArrayRef, ArrowError>,
) -> Result<RecordBatch> {
    if batch.num_columns() == 0 {
        return Ok(batch.clone());
    }
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns.map(|(field, array)| Ok((field.name(), convert(array)?, true)));
    (columns.collect::<Result<Vec<_>, _>>())
        .and_then(RecordBatch::try_from_iter_with_nullable)
        .map_err(unwritable)
}

/// Calls `each` with every row as a JSON object.
pub(super) fn each_json(
    batch: &RecordBatch,
    mut each: impl FnMut(usize, &[u8]) -> Result<()>,
) -> Result<()> {
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let rows = arrow::array::StructArray::from(batch.clone());
    let field = Arc::new(arrow::datatypes::Field::new_struct(
        "row",
        rows.fields().clone(),
        false,
    ));
    let mut encoder = make_encoder(&field, &rows, &options).map_err(unwritable)?;
    let mut json = Vec::new();
    for row in 0..batch.num_rows() {
        json.clear();
        encoder.encode(row, &mut json);
        each(row, &json)?;
    }
    Ok(())
}

type CellWriter<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) -> Result<()> + 'a>;

/// Writes a column's cells as plain text: nested values as JSON, and NULL as nothing.
pub(super) fn cell_writer(array: &ArrayRef) -> Result<CellWriter<'_>> {
    use std::io::Write;
    if array.data_type().is_nested() {
        let field = Arc::new(arrow::datatypes::Field::new(
            "",
            array.data_type().clone(),
            true,
        ));
        let options = EncoderOptions::default().with_explicit_nulls(true);
        return Ok(Box::new(move |row, cell| {
            if array.is_valid(row) {
                let value = array.slice(row, 1);
                make_encoder(&field, &value, &options)
                    .map_err(unwritable)?
                    .encode(0, cell);
            }
            Ok(())
        }));
    }
    if *array.data_type() == DataType::Utf8 {
        let strings = array.as_string::<i32>();
        return Ok(Box::new(move |row, cell| {
            cell.extend(
                array
                    .is_valid(row)
                    .then(|| strings.value(row).bytes())
                    .into_iter()
                    .flatten(),
            );
            Ok(())
        }));
    }
    static OPTIONS: std::sync::LazyLock<FormatOptions<'static>> =
        std::sync::LazyLock::new(FormatOptions::new);
    let formatter = ArrayFormatter::try_new(array, &OPTIONS).map_err(unwritable)?;
    Ok(Box::new(move |row, cell| {
        write!(cell, "{}", formatter.value(row)).map_err(unwritable)
    }))
}

/// Whether a spreadsheet would run `cell`.
fn is_formula(cell: &[u8]) -> bool {
    let is_number = || str::from_utf8(cell).is_ok_and(|text| text.parse::<f64>().is_ok());
    matches!(
        cell.first(),
        Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r')
    ) && !is_number()
}

/// Joins cells to one line at a time.
#[derive(Default)]
struct CsvLine {
    writer: csv_core::Writer,
    line: Vec<u8>,
}

impl CsvLine {
    fn write<'a>(&mut self, cells: impl Iterator<Item = &'a [u8]> + Clone) -> &[u8] {
        // At worst every byte is a quote, and each cell is quoted.
        self.line.resize(
            cells.clone().map(|cell| 2 * cell.len() + 3).sum::<usize>() + 3,
            0,
        );
        let mut end = 0;
        for (column, cell) in cells.enumerate() {
            if column > 0 {
                end += self.writer.delimiter(&mut self.line[end..]).1;
            }
            end += self.writer.field(cell, &mut self.line[end..]).2;
        }
        end += self.writer.terminator(&mut self.line[end..]).1;
        &self.line[..end - 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn csv<T: Serialize + DeserializeOwned>(values: &[T]) -> Vec<String> {
        let encoding = Encoding::Csv {
            header_in_key: true,
            escape_formulas: true,
        };
        let output = encode_values(values, &[], encoding).unwrap();
        let lines = Output::messages(&output.0).flat_map(|m| m.key.into_iter().chain(m.value));
        lines
            .map(|line| String::from_utf8(line.to_vec()).unwrap())
            .collect()
    }

    #[test]
    fn text_stays_text_in_a_spreadsheet() {
        let rows = ["=1+1", "-5", "a,\"b\"\n", ""].map(|text| (text.to_owned(), -1));
        assert_eq!(
            csv(&rows),
            ["0,1", "'=1+1,-1", "-5,-1", "\"a,\"\"b\"\"\n\",-1", ",-1"]
        );
    }

    #[test]
    fn plain_and_nested_values_get_a_column() {
        assert_eq!(csv(&[Some(1), None]), ["item", "1", "\"\""]);
        assert_eq!(csv(&[vec![1, 2]]), ["item", "\"[1,2]\""]);
    }
}

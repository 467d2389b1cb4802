//! The result of a query to messages.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef};

use super::rows::{cell_writer, each_json, encode_columns, map_columns, unwritable};
use super::{Encoded, Form};
use crate::Result;
use crate::engine::{Encoding, Output};

/// What a NULL is called when it alone is the key. Kafka's compaction refuses records without one.
const NULL_KEY: &[u8] = b"\\N";
/// JSON is made of this many rows at a time, so that their keys and times stay in the cache.
const SLICE_ROWS: usize = 2048;
/// The first rows may be much longer than the others, so the room that they suggest has a limit.
const MOST_RESERVED_BYTES: usize = 256 << 20;

/// Encodes `batch`, with the columns at `key` as each row's key.
pub(crate) fn encode_batch(batch: &RecordBatch, key: &[usize], form: Form) -> Result<Encoded> {
    let rows = batch.num_rows();
    let messages = match form {
        _ if rows == 0 => Output::default(),
        Form::Display(shown) => aligned(&in_utc(&batch.slice(0, rows.min(shown)))?)?,
        Form::Stored(Encoding::Json | Encoding::JsonRow) if rows > SLICE_ROWS => {
            let mut all = Vec::new();
            for start in (0..rows).step_by(SLICE_ROWS) {
                let slice = batch.slice(start, SLICE_ROWS.min(rows - start));
                let Output(messages) = encode_batch(&slice, key, form)?.messages;
                if start == 0 {
                    let expected = messages.len() * rows.div_ceil(SLICE_ROWS) / 4 * 5;
                    all.reserve(expected.min(MOST_RESERVED_BYTES));
                }
                all.extend(messages);
            }
            Output(all)
        }
        Form::Stored(encoding) => {
            let batch = in_utc(batch)?;
            encode_columns(&batch, &keys(&batch, key, form)?, encoding)?
        }
    };
    Ok(Encoded { rows, messages })
}

/// The key of each row, as [`encode_batch`] writes it.
pub(crate) fn encode_keys(batch: &RecordBatch, key: &[usize], form: Form) -> Result<Vec<Vec<u8>>> {
    Ok(keys(&in_utc(batch)?, key, form)?
        .into_iter()
        .flatten()
        .collect())
}

/// One row as a JSON object.
pub(crate) fn row_as_json(batch: &RecordBatch, row: usize) -> Result<Vec<u8>> {
    let mut object = Vec::new();
    each_json(&in_utc(&batch.slice(row, 1))?, |_, json| {
        object = json.to_vec();
        Ok(())
    })?;
    Ok(object)
}

/// One column is its plain text, as other Kafka clients would write it. Several are a JSON object.
fn keys(batch: &RecordBatch, columns: &[usize], form: Form) -> Result<Vec<Option<Vec<u8>>>> {
    let mut keys = Vec::new();
    match columns {
        [] => {}
        [only] if form != Form::Stored(Encoding::JsonRow) => {
            let array = batch.column(*only);
            let (nulls, mut write) = (array.logical_nulls(), cell_writer(array)?);
            for row in 0..batch.num_rows() {
                let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
                let mut key = if is_null {
                    NULL_KEY.to_vec()
                } else {
                    Vec::new()
                };
                write(row, &mut key)?;
                keys.push(Some(key));
            }
        }
        _ => each_json(&batch.project(columns).map_err(unwritable)?, |_, json| {
            keys.push(Some(json.to_vec()));
            Ok(())
        })?,
    }
    Ok(keys)
}

/// Lines up the columns. Control characters are escaped, so that no record can steer a terminal.
fn aligned(batch: &RecordBatch) -> Result<Output> {
    let mut lines = vec![String::new(); batch.num_rows() + 1];
    for (field, array) in batch.schema().fields().iter().zip(batch.columns()) {
        let (nulls, mut write) = (array.logical_nulls(), cell_writer(array)?);
        let mut cells = vec![printable(field.name())];
        for row in 0..batch.num_rows() {
            let mut cell = Vec::new();
            write(row, &mut cell)?;
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            cells.push(if is_null {
                "null".into()
            } else {
                printable(&String::from_utf8_lossy(&cell))
            });
        }
        let width = cells
            .iter()
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells) {
            let padding = " ".repeat(width - cell.chars().count());
            let halves = if array.data_type().is_numeric() {
                [padding, cell]
            } else {
                [cell, padding]
            };
            line.extend(halves);
            line.push_str("  ");
        }
    }
    let mut output = Output::default();
    for line in &lines[1..] {
        output.push(
            Some(lines[0].trim_end().as_bytes()),
            Some(line.trim_end().as_bytes()),
        )?;
    }
    Ok(output)
}

fn printable(text: &str) -> String {
    let mut shown = String::new();
    for char in text.chars() {
        if char.is_control() {
            shown.extend(char.escape_default())
        } else {
            shown.push(char)
        }
    }
    shown
}

/// The same instants, marked as UTC.
fn in_utc(batch: &RecordBatch) -> Result<RecordBatch> {
    map_columns(batch, |array| {
        arrow::compute::cast(array, &utc_type(array.data_type()))
    })
}

fn utc_type(data_type: &DataType) -> DataType {
    let field = |field: &FieldRef| {
        Arc::new(Field::clone(field).with_data_type(utc_type(field.data_type())))
    };
    match data_type {
        DataType::Timestamp(unit, _) => DataType::Timestamp(*unit, Some("+00:00".into())),
        DataType::List(item) => DataType::List(field(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        other => other.clone(),
    }
}

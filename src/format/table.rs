//! The result of a query to messages.

use std::sync::{Arc, mpsc};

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
/// Fewer rows than this are not worth a thread.
const ROWS_PER_THREAD: usize = 16 * SLICE_ROWS;
/// The first rows may be much longer than the others, so the room that they suggest has a limit.
const MOST_RESERVED_BYTES: usize = 256 << 20;

/// Encodes `batch`, with the columns at `key` as each row's key.
pub(crate) fn encode_batch(batch: &RecordBatch, key: &[usize], form: Form) -> Result<Encoded> {
    let rows = batch.num_rows();
    let messages = match form {
        _ if rows == 0 => Output::default(),
        Form::Display(shown) => aligned(&in_utc(&batch.slice(0, rows.min(shown)))?)?,
        Form::Stored(encoding) => {
            let batch = in_utc(batch)?;
            encode_columns(&batch, &keys(&batch, key, form)?, encoding)?
        }
    };
    Ok(Encoded { rows, messages })
}

/// Gives what [`encode_batch`] does, but sooner for many rows, with up to this many `threads`.
/// Workers and sinks all wait while a large slide is encoded.
pub(crate) fn encode_slide(
    batch: &RecordBatch,
    key: &[usize],
    form: Form,
    threads: usize,
) -> Result<Encoded> {
    let rows = batch.num_rows();
    if rows <= SLICE_ROWS || !matches!(form, Form::Stored(Encoding::Json | Encoding::JsonRow)) {
        return encode_batch(batch, key, form);
    }
    let (slices, threads) = (
        rows.div_ceil(SLICE_ROWS),
        threads.min(rows / ROWS_PER_THREAD),
    );
    let encode = |slice: usize| {
        let start = slice * SLICE_ROWS;
        encode_batch(&batch.slice(start, SLICE_ROWS.min(rows - start)), key, form)
    };
    if threads < 2 {
        return join_slices(slices, encode);
    }
    std::thread::scope(|scope| {
        let start = |first| {
            let (sender, receiver) = mpsc::sync_channel(4);
            let mut share = (first..slices).step_by(threads);
            scope.spawn(move || share.all(|slice| sender.send(encode(slice)).is_ok()));
            receiver
        };
        let shares: Vec<_> = (0..threads).map(start).collect();
        join_slices(slices, |slice| {
            shares[slice % threads].recv().map_err(unwritable)?
        })
    })
}

fn join_slices(slices: usize, encode: impl Fn(usize) -> Result<Encoded>) -> Result<Encoded> {
    let mut all = encode(0)?;
    let expected = all.messages.0.len() * slices / 4 * 5;
    all.messages.0.reserve(expected.min(MOST_RESERVED_BYTES));
    for slice in 1..slices {
        let Encoded { rows, messages } = encode(slice)?;
        all.rows += rows;
        all.messages.0.extend(messages.0);
    }
    Ok(all)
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

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array};

    use super::*;

    #[test]
    fn a_slide_is_the_same_on_any_number_of_threads() {
        let rows = 2 * ROWS_PER_THREAD + 1;
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows as i64));
        let batch = RecordBatch::try_from_iter([("id", ids)]).unwrap();
        let form = Form::Stored(Encoding::JsonRow);
        let whole = encode_batch(&batch, &[0], form).unwrap();
        for threads in [1, 2, 8] {
            let sliced = encode_slide(&batch, &[0], form, threads).unwrap();
            assert!(sliced.rows == rows && sliced.messages == whole.messages);
        }
    }
}

//! Tables for a terminal, lined up as a console sink's are.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};

use crate::engine::Output;
use crate::format::{Form, encode_batch};
use crate::{Error, Result};

/// A table of `rows`, which gains its columns one by one.
pub(super) struct Table<'a, T> {
    rows: &'a [T],
    columns: Vec<(&'static str, ArrayRef)>,
}

impl<'a, T> Table<'a, T> {
    pub fn of(rows: &'a [T]) -> Self {
        Self {
            rows,
            columns: Vec::new(),
        }
    }

    pub fn text<S: AsRef<str>>(mut self, name: &'static str, cell: impl Fn(&'a T) -> S) -> Self {
        let cells = StringArray::from_iter_values(self.rows.iter().map(cell));
        self.columns.push((name, Arc::new(cells)));
        self
    }

    pub fn number(mut self, name: &'static str, cell: impl Fn(&T) -> i64) -> Self {
        let cells = Int64Array::from_iter_values(self.rows.iter().map(cell));
        self.columns.push((name, Arc::new(cells)));
        self
    }

    /// A blank line, the header and the rows. Nothing if there are no rows.
    pub fn render(self) -> Result<String> {
        let batch = RecordBatch::try_from_iter(self.columns).map_err(Error::failed)?;
        let rows = encode_batch(&batch, &[], Form::Display(usize::MAX))?.messages;
        let header = Output::messages(&rows.0)
            .take(1)
            .flat_map(|row| [Some(&b""[..]), row.key]);
        let lines = header.chain(Output::messages(&rows.0).map(|row| row.value));
        Ok(lines
            .flatten()
            .map(|line| String::from_utf8_lossy(line).into_owned() + "\n")
            .collect())
    }
}

//! Tables for lookups, and what fills them.

mod file;
mod kafka;
mod latest;
mod parquet;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use parking_lot::RwLock;

pub(crate) use file::{FileLoader, TableFormat};
pub(crate) use kafka::KafkaLoader;

use crate::engine::{DeadLetter, Input, Record, Records, refuse_oversized};
use crate::format::Decoder;
use crate::{Error, Result};

/// A table is one batch, whose text Arrow reaches with 32-bit offsets.
const MAX_TABLE_BYTES: usize = 1 << 30;

/// The current rows of a table. Every copy of the handle sees the same ones.
#[derive(Clone)]
pub(crate) struct Table(Arc<RwLock<(u64, RecordBatch)>>);

impl Table {
    pub fn empty(schema: SchemaRef) -> Self {
        Self(Arc::new(RwLock::new((0, RecordBatch::new_empty(schema)))))
    }

    /// Replaces all rows. Each index on the table is then built again.
    pub fn set(&self, rows: RecordBatch) {
        let mut current = self.0.write();
        *current = (current.0 + 1, rows);
    }

    /// Like [`Table::set`], but spares the indexes if nothing differs.
    fn update(&self, rows: RecordBatch) {
        if rows != self.rows() {
            self.set(rows);
        }
    }

    /// Grows with each [`Table::set`].
    pub fn version(&self) -> u64 {
        self.0.read().0
    }

    pub fn rows(&self) -> RecordBatch {
        self.0.read().1.clone()
    }
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_TABLE_BYTES {
        let limit = MAX_TABLE_BYTES >> 30;
        return Err(Error::Failed(format!(
            "the table is over the limit of {limit} GiB"
        )));
    }
    Ok(())
}

/// The columns of `chunk`, and the record of each of their rows.
fn decode<'a>(
    decoder: &mut Decoder,
    chunk: &'a dyn Records,
    reject: &mut dyn FnMut(DeadLetter),
) -> Result<(Vec<ArrayRef>, Vec<Record<'a>>)> {
    let mut records = chunk.records();
    refuse_oversized("", chunk, &mut records, &mut *reject);
    let input = Input {
        source: "",
        partition: 0,
        sequence: 0,
        chunk,
        records: &records,
    };
    let (columns, rows) = decoder.decode(&input, reject)?;
    Ok((
        columns,
        rows.iter().map(|row| records[*row as usize]).collect(),
    ))
}

fn log_load(name: &str, table: &Table) {
    tracing::info!(table = name, rows = table.rows().num_rows(), "table loaded");
}

fn warn_of_reload(name: &str, cause: &Error) {
    tracing::warn!(
        table = name,
        "the reload failed, so the table keeps its old contents: {cause}"
    );
}

//! Tables for lookups, and what fills them.

mod file;
mod kafka;
mod latest;
mod parquet;
mod postgres;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use parking_lot::RwLock;

use crate::time::{DAWN, Time};

pub(crate) use file::{FileLoader, TableFormat};
pub(crate) use kafka::KafkaLoader;
pub(crate) use postgres::{PostgresLoader, PostgresQuery};

use crate::engine::{DeadLetter, Input, Record, Records, refuse_oversized};
use crate::format::Decoder;
use crate::{Error, Result};

/// A table is one batch, whose text Arrow reaches with 32-bit offsets.
const MAX_TABLE_BYTES: usize = 1 << 30;

/// The rows of a table. Every copy of the handle sees the same ones.
#[derive(Clone)]
pub(crate) struct Table {
    /// The version before the current one, and the current one.
    versions: Arc<RwLock<[Version; 2]>>,
    is_of_a_stream: bool,
}

#[derive(Clone)]
struct Version {
    number: u64,
    /// It holds for batches after this one.
    after: Time,
    rows: RecordBatch,
}

impl Table {
    pub fn empty(schema: SchemaRef) -> Self {
        let first = Version {
            number: 0,
            after: DAWN,
            rows: RecordBatch::new_empty(schema),
        };
        Self {
            versions: Arc::new(RwLock::new([first.clone(), first])),
            is_of_a_stream: false,
        }
    }

    /// An empty table for a stream's result.
    pub fn of_a_stream(schema: SchemaRef) -> Self {
        Self {
            is_of_a_stream: true,
            ..Self::empty(schema)
        }
    }

    pub fn is_of_a_stream(&self) -> bool {
        self.is_of_a_stream
    }

    /// Replaces all rows. Each index on the table is then built again.
    pub fn set(&self, rows: RecordBatch) {
        let mut versions = self.versions.write();
        let version = Version {
            number: versions[1].number + 1,
            after: DAWN,
            rows,
        };
        *versions = [version.clone(), version];
    }

    /// Replaces all rows for the batches after `time`. That batch itself may still be at work.
    pub fn set_after(&self, time: Time, rows: RecordBatch) {
        let mut versions = self.versions.write();
        versions.swap(0, 1);
        versions[1] = Version {
            number: versions[0].number + 1,
            after: time,
            rows,
        };
    }

    /// The rows that `batch` sees, or else the latest, and a number that tells them from others.
    pub fn as_of(&self, batch: Option<Time>) -> (u64, RecordBatch) {
        let versions = self.versions.read();
        let version = &versions[usize::from(batch.is_none_or(|batch| batch > versions[1].after))];
        (version.number, version.rows.clone())
    }

    /// Like [`Table::set`], but spares the indexes if nothing differs. Says whether anything did.
    fn update(&self, rows: RecordBatch) -> bool {
        let differs = rows != self.rows();
        if differs {
            self.set(rows);
        }
        differs
    }

    /// Replaces all rows with those of `chunk`. `decoder` builds every column.
    pub fn fill(
        &self,
        decoder: &mut Decoder,
        chunk: &dyn Records,
        reject: &mut dyn FnMut(DeadLetter),
    ) -> Result<()> {
        let (columns, _) = decode(decoder, chunk, reject)?;
        self.set(RecordBatch::try_new(self.rows().schema(), columns).map_err(Error::failed)?);
        Ok(())
    }

    pub fn rows(&self) -> RecordBatch {
        self.as_of(None).1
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

//! The latest row of each key.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::SchemaRef;

use super::{MAX_TABLE_BYTES, check_size, decode};
use crate::engine::{DeadLetter, Records};
use crate::format::{Decoder, key_text};
use crate::{Error, Result};

/// Rows that were replaced are let go of once new ones take this much, or as much as the table.
const SLACK_BYTES: usize = 16 << 20;

pub(super) struct Latest {
    schema: SchemaRef,
    /// The table as it was last gathered, and then the rows that came since.
    batches: Vec<RecordBatch>,
    added_bytes: usize,
    has_news: bool,
    /// The batch and the row of each key.
    places: BTreeMap<Box<[u8]>, (usize, usize)>,
}

impl Latest {
    /// A column of `schema` after those that records are decoded to is the key.
    pub fn new(schema: SchemaRef) -> Self {
        Self {
            batches: vec![RecordBatch::new_empty(schema.clone())],
            schema,
            added_bytes: 0,
            has_news: false,
            places: BTreeMap::new(),
        }
    }

    /// A bad record goes to `reject`, and leaves its key as it was.
    pub fn apply(
        &mut self,
        chunk: &dyn Records,
        decoder: &mut Decoder,
        reject: &mut dyn FnMut(DeadLetter),
    ) -> Result<()> {
        let (mut columns, records) = decode(decoder, chunk, reject)?;
        if columns.len() < self.schema.fields().len() {
            let keys = records.iter().map(|record| record.key.map(key_text));
            columns.push(Arc::new(StringArray::from_iter(keys)));
        }
        let batch = RecordBatch::try_new(self.schema.clone(), columns).map_err(Error::failed)?;
        let rows = (records.into_iter().enumerate()).map(|(row, record)| (record, Some(row)));
        let deletions = chunk.tombstones().into_iter().map(|record| (record, None));
        let mut changes: Vec<_> = rows.chain(deletions).collect();
        changes.sort_by_key(|(record, _)| record.offset);
        for (record, row) in changes {
            match (record.key, row) {
                (Some(key), Some(row)) => {
                    self.places.insert(key.into(), (self.batches.len(), row));
                }
                (Some(key), None) => {
                    self.places.remove(key);
                }
                (None, _) => {
                    let (position, reason) = (chunk.locate(record.offset), "the record has no key");
                    reject(DeadLetter::new("", position, reason.to_owned(), &[]));
                }
            }
        }
        self.added_bytes += batch.get_array_memory_size();
        self.batches.push(batch);
        self.has_news = true;
        let gathered_bytes = self.batches[0].get_array_memory_size();
        if self.added_bytes > gathered_bytes.clamp(SLACK_BYTES, MAX_TABLE_BYTES / 2) {
            self.gather()?;
        }
        Ok(())
    }

    /// Whether records have come since this was last asked.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// All rows, in order of their keys.
    pub fn gather(&mut self) -> Result<RecordBatch> {
        let places: Vec<_> = self.places.values().copied().collect();
        let rows = interleave_record_batch(&Vec::from_iter(&self.batches), &places);
        let rows = rows.map_err(Error::failed)?;
        check_size(rows.get_array_memory_size())?;
        for (row, place) in self.places.values_mut().enumerate() {
            *place = (0, row);
        }
        (self.batches, self.added_bytes) = (vec![rows.clone()], 0);
        Ok(rows)
    }
}

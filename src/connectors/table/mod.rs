//! Tables for lookups, and what fills them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::RwLock;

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

    /// Grows with each [`Table::set`].
    pub fn version(&self) -> u64 {
        self.0.read().0
    }

    pub fn rows(&self) -> RecordBatch {
        self.0.read().1.clone()
    }
}

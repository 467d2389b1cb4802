//! Records in memory.

use crate::engine::{Record, Records};
use crate::time::Time;

/// A record that owns its bytes.
#[derive(Debug, Default)]
pub(crate) struct OwnedRecord {
    pub value: Vec<u8>,
    pub key: Option<Vec<u8>>,
    pub timestamp: Option<Time>,
}

/// Consecutive records of one partition, from the offset `first`.
pub(crate) struct MemoryRecords {
    pub topic: String,
    pub partition: i32,
    pub first: i64,
    pub records: Vec<OwnedRecord>,
}

impl MemoryRecords {
    /// Records of the topic `test` that have no key and no timestamp.
    pub fn of_values(partition: usize, first: usize, values: &[impl AsRef<[u8]>]) -> Self {
        let record = |value: &[u8]| OwnedRecord {
            value: value.to_vec(),
            ..OwnedRecord::default()
        };
        Self {
            topic: "test".to_owned(),
            partition: partition as i32,
            first: first as i64,
            records: values.iter().map(AsRef::as_ref).map(record).collect(),
        }
    }
}

impl Records for MemoryRecords {
    fn records(&self) -> Vec<Record<'_>> {
        let numbered = self.records.iter().zip(self.first..);
        numbered
            .map(|(record, offset)| Record {
                value: &record.value,
                key: record.key.as_deref(),
                offset,
                timestamp: record.timestamp,
            })
            .collect()
    }

    fn count(&self) -> usize {
        self.records.len()
    }

    fn bytes(&self) -> usize {
        self.records.iter().map(|record| record.value.len()).sum()
    }

    fn origin(&self) -> (&str, i32) {
        (&self.topic, self.partition)
    }

    fn locate(&self, offset: i64) -> String {
        format!("{}/{}@{offset}", self.topic, self.partition)
    }
}

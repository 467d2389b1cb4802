//! Consecutive records of one file.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use crate::engine::{Record, Records};
use crate::format::Layout;

pub(crate) struct Block {
    pub(super) file: Arc<str>,
    pub(super) layout: Arc<Layout>,
    pub(super) bytes: Vec<u8>,
    pub(super) records: Vec<Range<usize>>,
    pub(super) first_line: u64,
    pub(super) first_offset: i64,
    /// Found once a record has to be named.
    pub(super) line_ends: OnceCell<Vec<usize>>,
}

/// Where the last byte of each line end is.
fn line_ends(bytes: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr2_iter(b'\n', b'\r', bytes).filter(|at| !bytes[*at..].starts_with(b"\r\n"))
}

/// How many line ends there are.
pub(super) fn count_lines(bytes: &[u8]) -> u64 {
    // One kind of byte is counted many at a time, and most files have no other line end.
    let count = match memchr::memchr(b'\r', bytes) {
        None => memchr::memchr_iter(b'\n', bytes).count(),
        Some(_) => line_ends(bytes).count(),
    };
    count as u64
}

impl Records for Block {
    fn records(&self) -> Vec<Record<'_>> {
        let record = |(range, offset): (&Range<usize>, i64)| Record {
            value: &self.bytes[range.clone()],
            key: None,
            offset,
            timestamp: None,
        };
        self.records
            .iter()
            .zip(self.first_offset..)
            .map(record)
            .collect()
    }

    fn count(&self) -> usize {
        self.records.len()
    }

    fn bytes(&self) -> usize {
        self.bytes.len() + self.records.len() * size_of::<Range<usize>>()
    }

    fn origin(&self) -> (&str, i32) {
        (&self.file, 0)
    }

    fn locate(&self, offset: i64) -> String {
        let index = (offset - self.first_offset) as usize;
        if !self.are_lines() {
            return format!("{}, record {}", self.file, self.first_line + index as u64);
        }
        let start = self.records[index].start;
        let ends = self
            .line_ends
            .get_or_init(|| line_ends(&self.bytes).collect());
        let line = self.first_line + ends.partition_point(|end| *end < start) as u64;
        format!("{}:{line}", self.file)
    }

    fn are_lines(&self) -> bool {
        self.layout.container().is_none()
    }

    fn avro_schema(&self) -> Option<&str> {
        Some(self.layout.container()?.schema.text())
    }

    fn csv_heading(&self) -> Option<(u8, Option<&[u8]>)> {
        self.layout.heading()
    }
}

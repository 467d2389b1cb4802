//! The latest small files of a store. Sinks and snapshots read them back in many small pieces.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::checkpoint::{Store, StoreError};

const LARGEST_FILE_BYTES: u64 = 1 << 20;
const MOST_BYTES: usize = 16 << 20;
/// Twice what is written between two snapshots.
const MOST_FILES: usize = 512;

/// For names that are never used twice.
#[derive(Default)]
pub(super) struct Cache(Mutex<VecDeque<(String, Bytes)>>);

impl Cache {
    pub fn takes(size: u64) -> bool {
        size <= LARGEST_FILE_BYTES
    }

    pub fn keep(&self, name: &str, content: Bytes) {
        let mut files = self.0.lock();
        files.push_front((name.to_owned(), content));
        let mut bytes = 0;
        let fitting = files.iter().take(MOST_FILES).take_while(|(_, content)| {
            bytes += content.len();
            bytes <= MOST_BYTES
        });
        let fitting = fitting.count();
        files.truncate(fitting);
    }

    /// Fetches the whole file if it is not here. A range is cut off at the file's end.
    pub fn get(
        &self,
        name: &str,
        range: Range<u64>,
        store: &dyn Store,
    ) -> Result<Bytes, StoreError> {
        let kept = (self.0.lock().iter())
            .find_map(|(kept, content)| (kept == name).then(|| content.clone()));
        let content = match kept {
            Some(content) => content,
            None => {
                // A copy, as an answer may share a much larger buffer.
                let content = Bytes::copy_from_slice(&store.get_all(name)?);
                self.keep(name, content.clone());
                content
            }
        };
        let within = |place: u64| place.min(content.len() as u64) as usize;
        Ok(content.slice(within(range.start)..within(range.end)))
    }
}

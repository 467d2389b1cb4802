//! Which rows the last result lacked. It remembers each row by a 128-bit digest.

use arrow::array::RecordBatch;
use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_128;

use crate::Result;
use crate::format::row_as_json;
use crate::sql::internal;
use crate::sql::keys::{PackedRows, Plain, hold_all};

/// As stored: a digest, and by how much its count changed, both little-endian.
const ENTRY_BYTES: usize = 20;

type Digest = [u8; 16];

/// The digest of each row's `columns`: the XXH3 of its packed key, or else of its JSON.
pub(super) fn digests(rows: &RecordBatch, columns: &[usize]) -> Result<Vec<Digest>> {
    let rows = rows.project(columns).map_err(internal)?;
    let digest = |bytes: &[u8]| xxh3_128(bytes).to_le_bytes();
    match rows
        .columns()
        .iter()
        .map(|column| Plain::of(column.data_type()))
        .collect::<Option<Vec<_>>>()
    {
        Some(plains) => Ok(PackedRows::new(
            &plains,
            &hold_all(&plains, rows.columns()).map_err(internal)?,
            rows.num_rows(),
        )
        .bytes()
        .map(digest)
        .collect()),
        None => (0..rows.num_rows())
            .map(|row| Ok(digest(&row_as_json(&rows, row)?)))
            .collect(),
    }
}

/// The last result, as how often it had each row.
#[derive(Default)]
pub(super) struct Novelty {
    counts: HashMap<Digest, i32>,
    /// The changes that have not been stored, and whether all before them are void.
    unsaved: Vec<u8>,
    was_cleared: bool,
}

impl Novelty {
    /// Moves on to a result that has the `added` rows and lacks the `removed` ones or, without
    /// those, has nothing else. Gives the added rows that are more than the last result had.
    pub fn advance(&mut self, added: &[Digest], removed: Option<&[Digest]>) -> Vec<u32> {
        let mut changes = HashMap::<Digest, i32>::default();
        changes.reserve(added.len() + removed.map_or(0, <[Digest]>::len));
        match removed {
            Some(removed) => removed
                .iter()
                .for_each(|digest| *changes.entry(*digest).or_default() -= 1),
            None => changes.extend(self.counts.iter().map(|(digest, count)| (*digest, -count))),
        }
        let is_novel = |row: &u32| {
            let change = changes.entry(added[*row as usize]).or_default();
            *change += 1;
            *change > 0
        };
        let novel = (0..added.len() as u32).filter(is_novel).collect();
        for (digest, change) in changes.into_iter().filter(|(_, change)| *change != 0) {
            self.count(digest, change);
            self.unsaved
                .extend(digest.into_iter().chain(change.to_le_bytes()));
        }
        if self.counts.capacity() > 1024 + 8 * self.counts.len() {
            self.counts.shrink_to(2 * self.counts.len());
        }
        novel
    }

    fn count(&mut self, digest: Digest, change: i32) {
        let count = self.counts.entry(digest).or_default();
        *count += change;
        if *count == 0 {
            self.counts.remove(&digest);
        }
    }

    /// Roughly the memory in use.
    pub fn weight(&self) -> usize {
        self.counts.capacity() * size_of::<(Digest, i32)>()
    }

    /// How many different rows there are.
    pub fn keys(&self) -> usize {
        self.counts.len()
    }

    pub fn clear(&mut self) {
        *self = Self {
            was_cleared: true,
            ..Self::default()
        };
    }

    /// What to store, if anything, and whether it replaces all that is stored.
    pub fn take_unsaved(&mut self) -> Option<(Vec<u8>, bool)> {
        let (bytes, replaces) = (
            std::mem::take(&mut self.unsaved),
            std::mem::take(&mut self.was_cleared),
        );
        (replaces || !bytes.is_empty()).then_some((bytes, replaces))
    }

    pub fn load(&mut self, bytes: &[u8]) {
        for entry in bytes.as_chunks::<ENTRY_BYTES>().0 {
            self.count(
                std::array::from_fn(|at| entry[at]),
                i32::from_le_bytes(std::array::from_fn(|at| entry[16 + at])),
            );
        }
    }

    /// The sum of stored changes.
    pub fn merge(segments: &[&[u8]]) -> Vec<u8> {
        let mut sum = Self::default();
        segments.iter().for_each(|bytes| sum.load(bytes));
        sum.counts
            .into_iter()
            .flat_map(|(digest, count)| digest.into_iter().chain(count.to_le_bytes()))
            .collect()
    }
}

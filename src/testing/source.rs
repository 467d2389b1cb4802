//! A topic in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use super::MemoryRecords;
use crate::Result;
use crate::engine::{Opening, Partition, Polled, Position, Source};
use crate::time::{DAWN, Time, WallClock, batch_of};

/// Chunks are tiny, so that even a short test spreads one partition over several workers.
const CHUNK_RECORDS: usize = 3;

#[derive(Debug)]
struct Log {
    partitions: Vec<Vec<Vec<u8>>>,
    /// The batches that [`TestSource::send_batch`] gave another number of partitions.
    counts: BTreeMap<Time, usize>,
    /// No batch up to here exists, though a first window reaches back to some.
    start: Time,
}

/// A [`Source`] that a test writes to, made by [`TestDriver::source`](super::TestDriver::source).
///
/// Like a topic it keeps its records, so a restarted job goes on from its checkpoint. Its clones
/// share them.
#[derive(Debug, Clone)]
pub struct TestSource {
    log: Arc<Mutex<Log>>,
    clock: WallClock,
    interval: i64,
}

impl TestSource {
    pub(super) fn new(partitions: usize, clock: WallClock, interval: i64) -> Self {
        let log = Log {
            partitions: vec![Vec::new(); partitions],
            counts: BTreeMap::new(),
            start: clock.now(),
        };
        Self {
            log: Arc::new(Mutex::new(log)),
            clock,
            interval,
        }
    }

    /// Appends `records` to `partition`. The job reads them when the driver next advances.
    ///
    /// # Panics
    ///
    /// If there is no such partition.
    pub fn send(&self, partition: usize, records: impl IntoIterator<Item: AsRef<[u8]>>) {
        let records = records.into_iter().map(|record| record.as_ref().to_vec());
        self.log.lock().partitions[partition].extend(records);
    }

    /// Like [`TestSource::send`], with each of `values` as JSON.
    pub fn send_json(&self, partition: usize, values: impl IntoIterator<Item: Serialize>) {
        let json = |value| serde_json::to_vec(&value).expect("a test's input has a JSON form");
        self.send(partition, values.into_iter().map(json));
    }

    /// Makes the open batch consist of exactly these `partitions`, as an RDD in Spark's
    /// `queueStream` does. There may be fewer than the source has.
    pub fn send_batch(&self, partitions: impl IntoIterator<Item: IntoIterator<Item: AsRef<[u8]>>>) {
        let sent = partitions
            .into_iter()
            .enumerate()
            .map(|(index, records)| self.send(index, records));
        let (count, batch) = (
            sent.fold(0, |count, ()| count + 1),
            batch_of(self.clock.now(), self.interval),
        );
        self.log.lock().counts.insert(batch, count);
    }
}

impl Source for TestSource {
    fn partitions_by_batch(&self) -> Option<Arc<dyn Fn(Time) -> usize + Send + Sync>> {
        let log = self.log.clone();
        Some(Arc::new(move |batch| {
            let log = log.lock();
            let usual = if batch > log.start {
                log.partitions.len()
            } else {
                0
            };
            log.counts.get(&batch).copied().unwrap_or(usual)
        }))
    }

    fn open(&mut self, opening: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        if opening.event_time {
            self.log.lock().start = DAWN;
        }
        let reader = |index: usize| {
            let stored = opening
                .positions
                .as_ref()
                .and_then(|all| all.get(&index.to_string()));
            let offset = stored.map_or(0, |position| position.offset as usize);
            Box::new(Reader {
                log: self.log.clone(),
                index,
                offset,
                until_end: opening.until_end,
            }) as _
        };
        Ok((0..self.log.lock().partitions.len()).map(reader).collect())
    }
}

struct Reader {
    log: Arc<Mutex<Log>>,
    index: usize,
    offset: usize,
    until_end: bool,
}

impl Partition for Reader {
    fn name(&self) -> String {
        self.index.to_string()
    }

    fn poll(&mut self) -> Result<Polled> {
        let log = self.log.lock();
        let Some(values) = log.partitions[self.index][self.offset..]
            .chunks(CHUNK_RECORDS)
            .next()
        else {
            return Ok(if self.until_end {
                Polled::Finished
            } else {
                Polled::Pending
            });
        };
        let chunk = MemoryRecords::of_values(self.index, self.offset, values);
        self.offset += values.len();
        Ok(Polled::Records(Box::new(chunk)))
    }

    fn offset(&self) -> i64 {
        self.offset as i64
    }

    fn position(&self) -> Position {
        Position {
            offset: self.offset(),
            detail: Vec::new(),
        }
    }
}

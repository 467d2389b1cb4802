//! One partition's link to its timeline, and the numbered chunks that it hands out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use parking_lot::{Condvar, Mutex};

use super::Records;
use super::shard::LaneNotice;
use crate::time::{Standing, Time, Timeline, batch_of, floor};

/// What the reader of a partition, the workers and the clock all know of it.
pub(crate) struct Lane {
    pub source: usize,
    /// Numbers the partition within its source.
    pub partition: u32,
    pub name: String,
    /// Whether its records belong to the batch in which they arrive.
    pub by_arrival: bool,
    /// Whether it holds time back until it ends, so that the order of its chunks makes no record late.
    pub(super) is_finite: bool,
    /// Whether another shard reads it.
    pub is_foreign: bool,
    pub(super) interval: i64,
    pub(super) timeline: Arc<Mutex<Timeline>>,
    /// Numbers the partition within its timeline.
    pub(super) slot: usize,
    pub(super) reading: Reading,
}

#[derive(Default)]
pub(super) struct Reading {
    offset: AtomicI64,
    /// Where the partition was last seen to end.
    end: AtomicI64,
    finished: AtomicBool,
    records: AtomicU64,
    /// For a foreign lane, those of the last notice.
    hearings: AtomicU64,
    chunks_cut: AtomicU64,
    /// Workers decode chunks side by side, but move the watermark in chunk order, so that which
    /// records are late does not depend on their speed.
    chunks_stamped: Mutex<u64>,
    turn_passed: Condvar,
}

impl Lane {
    /// Numbers `records`, which arrived at the time `now`.
    pub fn cut(self: &Arc<Self>, records: Box<dyn Records>, now: Time) -> Chunk {
        let sequence = self.reading.chunks_cut.fetch_add(1, Ordering::SeqCst);
        (self.reading.records).fetch_add(records.count() as u64, Ordering::Relaxed);
        let mut timeline = self.timeline.lock();
        if self.by_arrival {
            timeline.hear(self.slot, now);
        }
        let arrival_batch = batch_of(now.max(timeline.watermark()), self.interval);
        Chunk {
            records,
            arrived: now,
            arrival_batch,
            turn: Turn {
                lane: self.clone(),
                sequence,
            },
        }
    }

    /// Notes that all before `offset` has been cut.
    pub fn reach(&self, offset: i64) {
        self.reading.offset.store(offset, Ordering::SeqCst);
    }

    /// Notes where the partition ended at the time `checked`, or that it could not be reached.
    pub fn observe_end(&self, end: Option<i64>, checked: Time) {
        if let Some(end) = end {
            self.reading.end.store(end, Ordering::SeqCst);
        }
        let at_end = end.is_some() && self.lag() == 0 && self.is_settled();
        let mut timeline = self.timeline.lock();
        timeline.observe(self.slot, at_end, checked);
        if self.is_finished() && self.lag() > 0 {
            timeline.strand(self.slot);
        }
    }

    /// The next offset to read.
    pub fn offset(&self) -> i64 {
        self.reading.offset.load(Ordering::SeqCst)
    }

    /// How many records have been read in this run.
    pub fn records(&self) -> u64 {
        self.reading.records.load(Ordering::Relaxed)
    }

    pub fn standing(&self) -> Standing {
        self.timeline.lock().standing(self.slot)
    }

    /// The last batch that any partition of its timeline has reached.
    pub fn furthest_batch(&self) -> Time {
        floor(self.timeline.lock().greatest(), self.interval)
    }

    /// How many offsets are unread.
    pub fn lag(&self) -> u64 {
        let Reading { offset, end, .. } = &self.reading;
        (end.load(Ordering::SeqCst) - offset.load(Ordering::SeqCst)).max(0) as u64
    }

    /// Whether every chunk has moved the watermark.
    pub fn is_settled(&self) -> bool {
        *self.reading.chunks_stamped.lock() == self.reading.chunks_cut.load(Ordering::SeqCst)
    }

    /// The last batch that its timeline's watermark has reached.
    pub fn closable(&self) -> Time {
        floor(self.timeline.lock().watermark(), self.interval)
    }

    /// Whether it has read so far past the other partitions that it should wait.
    pub fn is_ahead(&self) -> bool {
        self.timeline.lock().is_ahead(self.slot)
    }

    /// Notes that it gives no more records in this run. It must be settled.
    pub fn finish(&self) {
        self.timeline.lock().finish(self.slot);
        self.reading.finished.store(true, Ordering::SeqCst);
    }

    /// What the other readers must know of it.
    pub(super) fn notice(&self) -> LaneNotice {
        // In this order, so that the watermark is that of all before the offset, or before the end.
        let (is_finished, offset) = (self.is_finished(), self.offset());
        let offset = self.is_settled().then_some(offset);
        let standing = self.standing();
        LaneNotice {
            source: self.source,
            name: self.name.clone(),
            offset,
            watermark: standing.watermark,
            hearings: standing.hearings,
            is_finished,
        }
    }

    /// Does what its reader has done. Only a run that `ends` heeds that it has finished.
    pub(super) fn follow(&self, notice: &LaneNotice, now: Time, ends: bool) {
        let known = (self.reading.hearings).swap(notice.hearings, Ordering::Relaxed);
        let mut timeline = self.timeline.lock();
        if notice.hearings != known && notice.hearings > 0 {
            timeline.hear(self.slot, now);
        }
        if notice.watermark > timeline.lane_watermark(self.slot) {
            timeline.advance(self.slot, notice.watermark, 0);
        }
        drop(timeline);
        notice.offset.inspect(|offset| self.reach(*offset));
        if notice.is_finished && ends {
            self.finish();
        }
    }

    pub fn is_finished(&self) -> bool {
        self.reading.finished.load(Ordering::SeqCst)
    }
}

/// Records on their way to a worker.
pub(crate) struct Chunk {
    pub records: Box<dyn Records>,
    pub arrived: Time,
    /// The batch that the records are in under arrival time.
    pub arrival_batch: Time,
    pub(super) turn: Turn,
}

impl Chunk {
    pub fn lane(&self) -> &Arc<Lane> {
        &self.turn.lane
    }
}

/// A chunk's place in line. Dropping it lets the next one go, even in a panic.
pub(super) struct Turn {
    pub lane: Arc<Lane>,
    pub sequence: u64,
}

impl Turn {
    /// Blocks until all earlier chunks have been stamped. Their workers are already on them.
    /// Where no record can be late, a worker that is busy with a window holds no other up.
    pub fn wait(&self) {
        if self.lane.is_finite {
            return;
        }
        let reading = &self.lane.reading;
        let mut stamped = reading.chunks_stamped.lock();
        reading
            .turn_passed
            .wait_while(&mut stamped, |stamped| *stamped < self.sequence);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *self.lane.reading.chunks_stamped.lock() += 1;
        self.lane.reading.turn_passed.notify_all();
    }
}

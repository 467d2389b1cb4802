//! One shard of a distributed job. `docs/distributed.md` describes the whole.
//!
//! A shard runs as a job of its own, with its own journal. What it has for other shards is the
//! output of its one sink, and what they have for it is the input of its one source.

mod frame;
mod inbox;
mod notice;
mod sharding;
mod share;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::frame::Mark;
pub(super) use self::frame::unpack;
pub(crate) use self::frame::{Shipment, target_of};
use self::inbox::Senders;
pub(crate) use self::inbox::{Inbox, serials_heard};
pub(crate) use self::notice::{LaneNotice, Notice};
pub(crate) use self::sharding::Sharding;
pub(crate) use self::share::Share;
use super::{Lane, Waker};
use crate::metrics::Metrics;

/// Names the source through which a shard hears from others. No user's name has brackets.
pub(crate) const SHUFFLE: &str = "(shuffle)";

/// One owner's hold on a shard. A shard that moves or starts again gets a new one.
pub(crate) struct Shard {
    pub sharding: Arc<Sharding>,
    pub number: usize,
    /// How many instances a stage has that is not spread over shards, unless it says.
    pub parallelism: usize,
    /// Whether it reads no input, and only passes on what it has.
    pub is_parked: bool,
    /// Those of its process.
    pub metrics: Arc<Metrics>,
    /// Every partition of every source, if it is a reader. Those of other readers follow notices.
    pub(super) lanes: Mutex<Vec<Arc<Lane>>>,
    pub(super) senders: Mutex<Senders>,
    last_sent: Mutex<Option<Mark>>,
    waker: OnceLock<Waker>,
}

impl Shard {
    pub fn new(
        sharding: &Arc<Sharding>,
        number: usize,
        parallelism: usize,
        is_parked: bool,
        metrics: &Arc<Metrics>,
    ) -> Arc<Self> {
        Arc::new(Self {
            senders: Mutex::new(Senders::new(sharding.senders(number))),
            sharding: sharding.clone(),
            number,
            parallelism,
            is_parked,
            metrics: metrics.clone(),
            lanes: Mutex::default(),
            last_sent: Mutex::default(),
            waker: OnceLock::new(),
        })
    }

    /// Whether it reads the job's sources. Such a shard has no stages.
    pub fn is_reader(&self) -> bool {
        self.number < self.sharding.width
    }

    /// Whether it has the job's sinks.
    pub fn is_last(&self) -> bool {
        self.number == self.sharding.last()
    }

    /// The partitions that it reads.
    pub fn share(&self) -> Share {
        match self.is_reader() {
            true => self.sharding.share(self.number),
            false => Share::Partition(self.number),
        }
    }

    /// How many records wait in the partitions that it reads.
    pub fn lag(&self) -> u64 {
        let lanes = self.lanes.lock();
        let own = lanes.iter().filter(|lane| !lane.is_foreign);
        own.map(|lane| lane.lag()).sum()
    }

    /// Has `waker` called when a notice may have moved time on.
    pub fn wake_with(&self, waker: Waker) {
        self.waker.get_or_init(|| waker);
    }

    /// The instances of `stage` that it has, out of `width`.
    pub(super) fn instances(&self, stage: usize, width: usize) -> Range<usize> {
        let holders = self.sharding.holders(stage);
        match self.number.checked_sub(holders.start) {
            Some(0) if holders.len() == 1 => 0..width,
            Some(index) if index < holders.len() => index..index + 1,
            _ => 0..0,
        }
    }
}

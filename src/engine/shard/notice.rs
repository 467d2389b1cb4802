//! What shards tell each other outside the shuffle.
//!
//! Each reader follows the partitions of the others, so it knows the job's watermark, and decides
//! which records are late just as one process would. A notice that is lost, stale or from an old
//! owner can delay a window. Exactly-once rests on the marks alone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Shard;
use crate::time::{Time, floor};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Notice {
    /// The partitions that the shard reads.
    lanes: Vec<LaneNotice>,
    /// Once it has reached the end of its run and sent everything, the serial of its last frame.
    pub last_serial: Option<u64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LaneNotice {
    pub source: usize,
    pub name: String,
    /// `None` while records before it have yet to move the watermark.
    pub offset: Option<i64>,
    pub watermark: Time,
    /// Changes with every chunk that tells the time.
    pub hearings: u64,
    pub is_finished: bool,
}

impl Notice {
    /// Whether others could close a batch of `interval` for it, or end, which `earlier` did not allow.
    pub fn is_urgent_after(&self, earlier: &Self, interval: i64) -> bool {
        let gist = |lane: &LaneNotice| (floor(lane.watermark, interval), lane.is_finished);
        self.last_serial != earlier.last_serial
            || !(self.lanes.iter().map(gist)).eq(earlier.lanes.iter().map(gist))
    }
}

impl Shard {
    /// `has_ended` says that its run has reached its end.
    pub fn notice(&self, has_ended: bool) -> Notice {
        let lanes = self.lanes.lock();
        let own = lanes.iter().filter(|lane| !lane.is_foreign);
        let serial = || self.last_sent.lock().as_ref().map_or(0, |mark| mark.serial);
        Notice {
            lanes: own.map(|lane| lane.notice()).collect(),
            last_serial: has_ended.then(serial),
        }
    }

    /// Takes in the latest notice of each shard, at the time `now`. A run that `ends` heeds that
    /// others have.
    pub fn follow(&self, notices: &BTreeMap<usize, Notice>, now: Time, ends: bool) {
        if !self.is_reader() {
            for (sender, notice) in notices {
                (notice.last_serial).inspect(|last| self.senders.lock().note_end(*sender, *last));
            }
            return;
        }
        let told = notices.values().flat_map(|notice| &notice.lanes);
        let told: BTreeMap<_, _> = told.map(|it| ((it.source, &it.name), it)).collect();
        for lane in self.lanes.lock().iter().filter(|lane| lane.is_foreign) {
            if let Some(notice) = told.get(&(lane.source, &lane.name)) {
                lane.follow(notice, now, ends);
            }
        }
        self.waker.get().inspect(|wake| wake());
    }
}

//! What a process of a distributed job does beside its shards. Each chore may block, and has a thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::held::check_current;
use crate::checkpoint::{Location, Spread};
use crate::connectors::ShuffleTopic;
use crate::connectors::retry::Retry;
use crate::engine::Source;
use crate::error::guard;
use crate::{Error, Result};

const SURVEY_EVERY: Duration = Duration::from_secs(1);
const TRIM_EVERY: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_secs(10);

/// By shard, the offset before which its partition of the shuffle may go.
pub(super) type Released = Arc<Mutex<BTreeMap<usize, i64>>>;

#[derive(Default)]
pub(super) struct Upkeep {
    pub released: Released,
    /// Why the process cannot go on.
    pub failure: Mutex<Option<Error>>,
    is_over: Mutex<bool>,
    ended: Condvar,
}

impl Upkeep {
    pub fn end(&self) {
        *self.is_over.lock() = true;
        self.ended.notify_all();
    }

    /// Says whether to go on.
    fn rest(&self, time: Duration) -> bool {
        let mut is_over = self.is_over.lock();
        self.ended
            .wait_while_for(&mut is_over, |is_over| !*is_over, time);
        !*is_over
    }

    fn repeat(&self, name: &str, period: Duration, mut chore: impl FnMut() -> Result<()>) {
        let mut retry = Retry::default();
        while self.rest(period) {
            match guard(name, &mut chore) {
                Ok(()) => retry.succeeded(name),
                Err(error) => {
                    if let Err(failure) = retry.after(error.within(name)) {
                        self.failure.lock().get_or_insert(failure);
                        return;
                    }
                }
            }
        }
    }

    /// Keeps a table loaded, or a count of partitions true.
    pub fn survey(&self, name: &str, source: &mut dyn Source) {
        self.repeat(name, SURVEY_EVERY, || source.survey().map(drop));
    }

    /// Notices that the job has been taken over, even while its shards have nothing to write.
    pub fn check(&self, location: &Location, spread: &Spread) {
        self.repeat("the checkpoint", CHECK_EVERY, || {
            check_current(location, spread)
        });
    }

    pub fn trim(&self, topic: &ShuffleTopic) {
        let (mut admin, mut trimmed) = (None, BTreeMap::new());
        let mut earlier = BTreeMap::new();
        self.repeat("trimming the shuffle", TRIM_EVERY, || {
            // It stays a round behind, since recovery may pass over a damaged newest entry.
            let due = std::mem::replace(&mut earlier, self.released.lock().clone());
            if due.is_empty() || due == trimmed {
                return Ok(());
            }
            let client = admin.take().map_or_else(|| topic.admin(), Ok)?;
            admin.insert(client).trim(&due).map_err(Error::outage)?;
            trimmed = due;
            Ok(())
        });
    }
}

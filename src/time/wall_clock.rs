//! The time of day, made safe for stamping batches.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use super::{DAWN, Time};

/// A clock that never goes back: when the time it reads does, it waits there.
#[derive(Clone)]
pub struct WallClock {
    read: Arc<dyn Fn() -> Time + Send + Sync>,
    latest: Arc<AtomicI64>,
}

impl WallClock {
    /// A clock that reads its time, in milliseconds since the epoch, from `read`.
    pub fn new(read: impl Fn() -> Time + Send + Sync + 'static) -> Self {
        Self {
            read: Arc::new(read),
            latest: Arc::new(AtomicI64::new(DAWN)),
        }
    }

    /// The latest time read so far.
    pub fn now(&self) -> Time {
        let now = (self.read)();
        now.max(self.latest.fetch_max(now, Ordering::Relaxed))
    }
}

impl Default for WallClock {
    /// The system's clock.
    fn default() -> Self {
        Self::new(|| jiff::Timestamp::now().as_millisecond())
    }
}

impl fmt::Debug for WallClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WallClock")
            .field("latest", &self.latest)
            .finish_non_exhaustive()
    }
}

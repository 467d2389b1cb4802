//! Waits out an outage, and says so in the log.

use std::time::{Duration, Instant};

use crate::Error;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(2);
const LOG_EVERY: Duration = Duration::from_secs(5);

/// The state of one connection's outage.
#[derive(Default)]
pub(crate) struct Retry(Option<Outage>);

struct Outage {
    began: Instant,
    logged: Instant,
    delay: Duration,
}

impl Retry {
    /// How long to wait before trying again. An `error` that is no outage is given back.
    pub fn after(&mut self, error: Error) -> Result<Duration, Error> {
        let Error::Outage(cause) = error else {
            return Err(error);
        };
        let now = Instant::now();
        let outage = self.0.get_or_insert(Outage {
            began: now,
            logged: now,
            delay: FIRST_DELAY / 2,
        });
        if outage.began == now || now - outage.logged >= LOG_EVERY {
            outage.logged = now;
            tracing::warn!("{cause}; retrying");
        }
        outage.delay = (outage.delay * 2).min(LONGEST_DELAY);
        Ok(outage.delay)
    }

    pub fn is_waiting(&self) -> bool {
        self.0.is_some()
    }

    /// Notes that `name` worked.
    pub fn succeeded(&mut self, name: &str) {
        if let Some(outage) = self.0.take() {
            tracing::info!(
                seconds = outage.began.elapsed().as_secs(),
                "`{name}` is back"
            );
        }
    }
}

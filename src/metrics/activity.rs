//! How busy an actor is, and whether what it talks to can be reached.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;

use super::Trend;

/// Times the calls of one actor. A call handles a chunk or a step, never a single record.
#[derive(Default)]
pub(crate) struct Activity {
    state: Mutex<State>,
    trend: Trend,
}

#[derive(Default)]
struct State {
    /// The calls that have ended.
    busy: Duration,
    call_began: Option<Instant>,
    /// When the first call that failed began, and why the latest did.
    outage: Option<(Instant, String)>,
}

impl State {
    fn call(&self) -> Duration {
        self.call_began.map_or(Duration::ZERO, |at| at.elapsed())
    }
}

/// A reading of an [`Activity`].
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Load {
    pub busy_seconds: f64,
    /// How much of the last few seconds it was busy, from 0 to 1.
    pub share: f64,
    /// How long the present call has lasted.
    pub call_seconds: f64,
    pub outage: Option<Outage>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Outage {
    pub seconds: f64,
    pub cause: String,
}

impl Activity {
    pub fn time<T>(&self, call: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        self.state.lock().call_began = Some(began);
        let result = call();
        let mut state = self.state.lock();
        state.busy += began.elapsed();
        state.call_began = None;
        result
    }

    /// Notes why the latest attempt failed, or that it worked.
    pub fn note_outage(&self, cause: Option<&impl ToString>) {
        let mut state = self.state.lock();
        let began = state.outage.take().map(|(at, _)| at).or(state.call_began);
        state.outage = cause.map(|cause| (began.unwrap_or_else(Instant::now), cause.to_string()));
    }

    pub fn sample(&self, now: Instant) {
        let state = self.state.lock();
        let busy = state.busy + state.call();
        self.trend.sample(now, busy.as_secs_f64());
    }

    pub fn read(&self) -> Load {
        let state = self.state.lock();
        Load {
            busy_seconds: (state.busy + state.call()).as_secs_f64(),
            share: self.trend.per_second().clamp(0.0, 1.0),
            call_seconds: state.call().as_secs_f64(),
            outage: state.outage.as_ref().map(|(began, cause)| Outage {
                seconds: began.elapsed().as_secs_f64(),
                cause: cause.clone(),
            }),
        }
    }
}

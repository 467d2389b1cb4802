//! Shows a running job: the status page, `/metrics`, `/healthz`, and progress on a terminal.
//!
//! Actors note what they do on a [`Board`], once for each chunk or step. All else happens when
//! somebody looks: a `View` is read off the board, and judged. Looking never waits for an actor,
//! so a job that hangs can still say why.

mod backlog;
mod board;
mod diagnosis;
mod listen;
mod outline;
mod preview;
mod progress;
mod prometheus;
mod server;
mod view;
mod words;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub(crate) use board::Board;
pub use listen::Listen;
pub(crate) use outline::Outline;
pub(crate) use progress::{Progress, without_progress};
pub(crate) use server::Server;

use crate::metrics::Activity;

/// What is known of a job, from before it has connected to anything.
pub(crate) struct Status {
    name: String,
    began: Instant,
    stalled_after: Duration,
    /// Hears of the outages that keep the job from starting.
    pub launch: Activity,
    board: OnceLock<Arc<Board>>,
}

impl Status {
    pub fn new(name: &str, stalled_after: Duration) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            began: Instant::now(),
            stalled_after,
            launch: Activity::default(),
            board: OnceLock::new(),
        })
    }

    /// Notes that the job runs.
    pub fn show(&self, board: Arc<Board>) {
        self.board.get_or_init(|| board);
    }
}

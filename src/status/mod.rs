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
mod shards;
mod view;
mod words;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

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
    /// By shard. It is `None` until the job runs, and a process of a distributed job may have none.
    boards: Mutex<Option<BTreeMap<usize, Arc<Board>>>>,
}

impl Status {
    pub fn new(name: &str, stalled_after: Duration) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            began: Instant::now(),
            stalled_after,
            launch: Activity::default(),
            boards: Mutex::default(),
        })
    }

    /// Notes that the job runs, or one of its shards.
    pub fn show(&self, board: Arc<Board>) {
        let shard = board.plan.shard.as_ref().map_or(0, |shard| shard.number);
        self.boards
            .lock()
            .get_or_insert_default()
            .insert(shard, board);
    }

    /// Notes that this process is a member of a distributed job.
    pub fn note_joined(&self) {
        self.launch.note_outage(None::<&String>);
        self.boards.lock().get_or_insert_default();
    }

    /// Notes that a shard has gone.
    pub fn hide(&self, shard: usize) {
        self.boards.lock().as_mut().map(|it| it.remove(&shard));
    }

    /// In the order of their shards. There are none to show while one cannot start.
    fn boards(&self) -> Option<Vec<Arc<Board>>> {
        let boards = self.boards.lock();
        let boards = boards
            .as_ref()
            .filter(|_| self.launch.read().outage.is_none())?;
        Some(boards.values().cloned().collect())
    }
}

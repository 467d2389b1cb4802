//! One shard that this process runs, on threads of its own.

use std::sync::Arc;
use std::thread::JoinHandle;

use super::blueprint::SHUFFLE_SINK;
use crate::checkpoint::{Location, Spread, Store};
use crate::engine::{Graph, SHUFFLE, Shard};
use crate::error::guard;
use crate::runtime::run::{Halt, Halts, Run};
use crate::{Error, Result};

pub(super) struct Held {
    pub shard: Arc<Shard>,
    halts: Halts,
    /// `None` once its result has been taken.
    thread: Option<JoinHandle<Result<()>>>,
    /// What it has been told, if anything.
    pub halt: Option<Halt>,
}

impl Held {
    /// `graph` is that of a shard of the job at `location`.
    pub fn start(run: Run, graph: Graph, location: &Location, spread: &Spread) -> Result<Self> {
        let (shard, halts) = (graph.shard.clone(), run.halts.clone());
        let shard = shard.expect("the graph is a shard's");
        let (number, location, spread) = (shard.number, location.clone(), spread.clone());
        let work = move || guard("a shard", || hold(run, graph, &location, &spread, number));
        let thread = std::thread::Builder::new().name(format!("shard {number}"));
        Ok(Self {
            shard,
            halts,
            thread: Some(thread.spawn(work).map_err(Error::failed)?),
            halt: None,
        })
    }

    pub fn tell(&mut self, halt: Halt) {
        self.halt = self.halt.max(Some(halt));
        self.halts.send(halt);
    }

    pub fn is_running(&self) -> bool {
        self.thread.is_some()
    }

    /// Gives its result once, when it has one.
    pub fn take_result(&mut self) -> Option<Result<()>> {
        let thread = self.thread.take_if(|thread| thread.is_finished())?;
        Some(thread.join().expect("its work is guarded"))
    }
}

fn hold(
    mut run: Run,
    graph: Graph,
    location: &Location,
    spread: &Spread,
    number: usize,
) -> Result<()> {
    check_current(location, spread)?;
    let place = location.shard(spread, number);
    let store: Arc<dyn Store> = Arc::new(place.claim()?);
    // Whoever gathers the shards says so first and claims them afterwards, so one of the two sees
    // the other.
    check_current(location, spread)?;
    let launched = match store.list()?.is_empty() {
        true => Err(Error::Failed(format!(
            "the checkpoint has lost all that was in {place}"
        ))),
        false => run.launch(graph, store.clone(), |it| it.run()),
    };
    // An old owner finds much amiss, such as a sink that is ahead of it.
    let explain = |error| match store.check_owner() {
        Ok(()) => without_shuffle_reset(error),
        Err(cause) => cause,
    };
    match run
        .drive(launched.map_err(explain)?, || {})
        .map_err(explain)
    {
        // Once it is told to stop, a shard does not wait for its checkpoint's store.
        Err(Error::Outage(cause)) if run.halts.has_any() => Err(Error::Failed(format!(
            "{cause}. The last step of shard {number} is left to its next owner"
        ))),
        result => result,
    }
}

/// Sources and sinks that have lost something end by offering `--reset`, which the shuffle cannot have.
fn without_shuffle_reset(error: Error) -> Error {
    let text = error.to_string();
    let offers = |name| text.contains(&format!("--reset {name}"));
    match text.rsplit_once(". ") {
        Some((cause, _)) if offers(SHUFFLE) || offers(SHUFFLE_SINK) => Error::Failed(format!(
            "{cause}. The shards no longer agree on what they have sent each other. Restore what \
             was lost, or stop all processes and start over with --fresh"
        )),
        _ => error,
    }
}

/// Fails if the job is no longer distributed as `spread` says.
pub(super) fn check_current(location: &Location, spread: &Spread) -> Result<()> {
    if location.spread()?.as_ref() == Some(spread) {
        return Ok(());
    }
    Err(Error::Failed(format!(
        "another process has taken the whole job at {location} over, or has started it afresh"
    )))
}

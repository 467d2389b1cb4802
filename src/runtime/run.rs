//! Launches one graph and drives its actors, until it ends or is told to. A process has one such
//! run, and another for each shard that it holds.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use actix::System;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::actor::Supervisor;
use super::clock::ClockMail;
use super::retry::Retry;
use super::wiring::Wiring;
use super::{Launch, Launched, Settings};
use crate::checkpoint::{Console, Store};
use crate::connectors::console;
use crate::engine::{Graph, Output};
use crate::state::Memory;
use crate::status::{Status, without_progress};
use crate::{Error, Result};

/// How long a finished job waits for its threads, one of which may be stuck on a dead broker.
const THREAD_PATIENCE: Duration = Duration::from_secs(2);
pub(super) const READER_GONE: &str = "standard output has no reader";

/// A way to end a run early, from the gentlest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Halt {
    /// After a last step, with all output delivered.
    Stop,
    /// At once, which leaves the checkpoint as a crash would.
    Abandon,
}

#[derive(Clone)]
pub(super) struct Halts {
    sender: UnboundedSender<Halt>,
    has_any: Arc<AtomicBool>,
}

impl Halts {
    pub fn send(&self, halt: Halt) {
        self.has_any.store(true, Ordering::SeqCst);
        self.sender.send(halt).ok();
    }

    /// Whether one has ever been sent.
    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::SeqCst)
    }
}

pub(super) struct Run {
    pub settings: Settings,
    pub status: Arc<Status>,
    /// That of the process.
    pub memory: Arc<Memory>,
    pub halts: Halts,
    requests: UnboundedReceiver<Halt>,
    /// The outage that keeps it from starting.
    retry: Mutex<Retry>,
}

impl Run {
    pub fn new(settings: Settings, status: Arc<Status>, memory: Arc<Memory>) -> Self {
        let (sender, requests) = unbounded_channel();
        let has_any = Arc::default();
        Self {
            settings,
            status,
            memory,
            halts: Halts { sender, has_any },
            requests,
            retry: Mutex::default(),
        }
    }

    pub fn next_halt(&mut self) -> Option<Halt> {
        self.requests.try_recv().ok()
    }

    /// Fails with an outage if it is told to halt meanwhile.
    pub fn pause(&self, time: Duration) -> Result<()> {
        let until = Instant::now() + time;
        while !self.halts.has_any() {
            if Instant::now() >= until {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Err(Error::outage("it was stopped"))
    }

    /// Returns when it is time to try again, or with the error to give up.
    pub fn wait_out(&self, error: Error) -> Result<()> {
        self.status.launch.note_outage(Some(&error));
        let delay = self.retry.lock().after(error)?;
        self.pause(delay)
    }

    /// Repeats `attempt` through any outage.
    pub fn persist<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match attempt() {
                Err(error) => self.wait_out(error)?,
                done => return done,
            }
        }
    }

    /// `how` is one of the ways to run a [`Launch`].
    pub fn launch(
        &self,
        graph: Graph,
        store: Arc<dyn Store>,
        how: fn(Launch<'_>) -> Result<Launched>,
    ) -> Result<Launched> {
        let launched = how(Launch {
            graph,
            settings: &self.settings,
            store,
            memory: self.memory.clone(),
            console: standard_output(self.halts.clone(), self.settings.checkpoint.is_some()),
            new_life: &mut || fastrand::u64(..),
            wait_out: &mut |error| self.wait_out(error),
        });
        self.status.launch.note_outage(None::<&Error>);
        launched
    }

    /// Calls `at_end` as soon as the result is known, before the actors have gone.
    pub fn drive(&mut self, launched: Launched, at_end: impl FnOnce()) -> Result<()> {
        let system = System::new();
        let (results, mut first_result) = unbounded_channel();
        let (alive, all_gone) = mpsc::channel();
        let (result, wiring) = system.block_on(async {
            let supervisor = Supervisor {
                results,
                _alive: alive,
            };
            let wiring = Wiring::start(launched, &self.settings, &supervisor);
            self.status.show(wiring.board.clone());
            loop {
                tokio::select! {
                    Some(result) = first_result.recv() => break (result, wiring),
                    halt = self.requests.recv() => match halt {
                        Some(Halt::Abandon) => break (Err(Error::outage("it was given up")), wiring),
                        _ => wiring.clock.send(ClockMail::Stop),
                    },
                }
            }
        });
        wiring.throttle.halt();
        at_end();
        wiring.checkpoint.release();
        drop(wiring);
        System::current().stop();
        system.run().map_err(Error::failed)?;
        if all_gone.recv_timeout(THREAD_PATIENCE) == Err(RecvTimeoutError::Timeout) {
            tracing::debug!("a thread of the job is still busy, and is left to end by itself");
        }
        result
    }
}

/// Prints to stdout. When its reader has gone, as `head` does, the job stops without complaint.
///
/// A job that `is_durable` stops before it stores the step, so that the next run prints it.
fn standard_output(halts: Halts, is_durable: bool) -> Console {
    let is_closed = AtomicBool::new(false);
    let is_terminal = std::io::stdout().is_terminal();
    let print = move |outputs: &[(usize, Output)]| {
        let print = || console::print(outputs.iter().map(|(_, output)| output));
        if is_terminal {
            without_progress(print)
        } else {
            print()
        }
    };
    Box::new(move |outputs| match print(outputs) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {
            if is_durable {
                return Err(Error::failed(READER_GONE));
            }
            if !is_closed.swap(true, Ordering::SeqCst) {
                halts.send(Halt::Stop);
            }
            Ok(())
        }
        printed => printed.map_err(|error| Error::Failed(format!("standard output: {error}"))),
    })
}

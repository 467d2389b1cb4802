//! Runs a job on threads of its own, so that it works the same inside and outside tokio.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use actix::System;
use futures::channel::oneshot;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::actor::Supervisor;
use super::clock::ClockMail;
use super::retry::Retry;
use super::wiring::Wiring;
use super::{Launch, Launched, LogFormat, Settings};
use crate::checkpoint::{Console, ObjectJournalStore};
use crate::connectors::console;
use crate::engine::{Graph, Output};
use crate::error::guard;
use crate::status::{Progress, Server, Status, without_progress};
use crate::{Error, Result};

/// How long a finished job waits for its threads, one of which may be stuck on a dead broker.
const THREAD_PATIENCE: Duration = Duration::from_secs(2);
const READER_GONE: &str = "standard output has no reader";

/// A running job. Await it, or call [`JobHandle::wait`], for its result. Dropping it stops the job.
#[must_use = "dropping the handle stops the job"]
pub struct JobHandle {
    stops: UnboundedSender<()>,
    was_stopped: AtomicBool,
    result: oneshot::Receiver<Result<()>>,
    status_address: Option<SocketAddr>,
}

impl JobHandle {
    /// The last sink of `graph` is the one for dead letters. With `signals`, SIGINT and SIGTERM stop the job.
    pub(crate) fn start(graph: Graph, settings: Settings, signals: bool) -> Result<Self> {
        let (stops, stop_requests) = unbounded_channel();
        let (finished, result) = oneshot::channel();
        let status = Status::new(&settings.name, settings.stalled_after);
        let server = Server::start(settings.listen, &settings.allowed_hosts, &status)?;
        let status_address = server.as_ref().map(|server| server.address);
        let runner = Runner {
            status,
            server,
            settings,
            signals,
            stops: stops.clone(),
            stop_requests,
        };
        // actix blocks on a runtime of its own, which it cannot do on one of tokio's threads.
        let run = move || drop(finished.send(guard("the job", || runner.run(graph))));
        std::thread::Builder::new()
            .name("panewise".to_owned())
            .spawn(run)
            .map_err(Error::failed)?;
        Ok(Self {
            stops,
            was_stopped: AtomicBool::new(false),
            result,
            status_address,
        })
    }

    /// Where the status page, `/metrics` and `/healthz` are served, if [`Settings::listen`] is on.
    pub fn status_address(&self) -> Option<SocketAddr> {
        self.status_address
    }

    /// Asks the job to checkpoint and end. It does not wait for that.
    pub fn stop(&self) {
        if !self.was_stopped.swap(true, Ordering::SeqCst) {
            self.stops.send(()).ok();
        }
    }

    /// Blocks until the job has ended.
    pub fn wait(self) -> Result<()> {
        futures::executor::block_on(self)
    }
}

impl Future for JobHandle {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.result)
            .poll(context)
            .map(|result| result.map_err(Error::failed)?)
    }
}

impl Drop for JobHandle {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Runner {
    status: Arc<Status>,
    server: Option<Server>,
    settings: Settings,
    signals: bool,
    stops: UnboundedSender<()>,
    stop_requests: UnboundedReceiver<()>,
}

impl Runner {
    fn run(mut self, graph: Graph) -> Result<()> {
        for variable in &self.settings.ignored_variables {
            tracing::warn!("{variable} is not a setting, and is ignored");
        }
        let system = System::new();
        if self.signals {
            system.block_on(async { self.listen_for_signals() })?;
        }
        self.server.as_ref().inspect(|server| server.announce());
        let Some(launched) = self.launch(graph)? else {
            return Ok(());
        };
        let Settings {
            name, parallelism, ..
        } = &self.settings;
        tracing::info!(
            job = name,
            parallelism,
            partitions = launched.partitions.len(),
            "job started"
        );

        // A job that has the signals has the terminal too.
        let progress = (self.signals && self.settings.log_format == LogFormat::Text)
            .then(|| Progress::start(&launched.board))
            .transpose()?;
        let (results, mut first_result) = unbounded_channel();
        let (alive, all_gone) = mpsc::channel();
        let (result, wiring) = system.block_on(async {
            let wiring = Wiring::start(
                launched,
                &self.settings,
                &Supervisor {
                    results,
                    _alive: alive,
                },
            );
            self.status.show(wiring.board.clone());
            loop {
                tokio::select! {
                    Some(result) = first_result.recv() => break (result, wiring),
                    _ = self.stop_requests.recv() => wiring.clock.send(ClockMail::Stop),
                }
            }
        });
        wiring.throttle.halt();
        drop(progress);
        wiring.checkpoint.release();
        drop(wiring);
        System::current().stop();
        system.run().map_err(Error::failed)?;
        if all_gone.recv_timeout(THREAD_PATIENCE) == Err(RecvTimeoutError::Timeout) {
            tracing::debug!("a thread of the job is still busy, and is left to end by itself");
        }
        if matches!(&result, Err(Error::Failed(cause)) if cause.ends_with(READER_GONE)) {
            return Ok(());
        }
        result.inspect(|()| tracing::info!("job finished"))
    }

    /// The listeners get a thread of their own, as this one blocks while the job launches.
    fn listen_for_signals(&self) -> Result<()> {
        let thread = actix::Arbiter::new();
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let (stops, (listening, is_listening)) = (self.stops.clone(), mpsc::channel());
            thread.spawn(async move {
                let mut signals = signal(kind);
                listening
                    .send(signals.as_ref().map(drop).map_err(Error::failed))
                    .ok();
                while let Ok(signals) = &mut signals
                    && signals.recv().await.is_some()
                    && stops.send(()).is_ok()
                {}
            });
            is_listening.recv().map_err(Error::failed)??;
        }
        Ok(())
    }

    /// Gives `None` if the job was stopped while it waited for a broker or a store.
    fn launch(&mut self, graph: Graph) -> Result<Option<Launched>> {
        let settings = &self.settings;
        let is_stopped = || !self.stop_requests.is_empty();
        let mut retry = Retry::default();
        let mut wait_out = |error: Error| {
            self.status.launch.note_outage(Some(&error));
            let until = Instant::now() + retry.after(error.clone())?;
            while !is_stopped() && Instant::now() < until {
                std::thread::sleep(Duration::from_millis(20));
            }
            if is_stopped() { Err(error) } else { Ok(()) }
        };
        let launch = |store| {
            let launch = Launch {
                graph,
                settings,
                store,
                console: standard_output(self.stops.clone(), settings.checkpoint.is_some()),
                new_life: &mut || fastrand::u64(..),
                wait_out: &mut wait_out,
            };
            launch.run()
        };
        let launched = match settings.location()? {
            Some(location) => {
                location.interruptibly(is_stopped, || launch(location.own_journal(settings.fresh)?))
            }
            None => launch(Arc::new(ObjectJournalStore::in_memory())),
        };
        match launched {
            Err(Error::Outage(_)) if is_stopped() => Ok(None),
            launched => launched.map(Some),
        }
    }
}

/// Prints to stdout. When its reader has gone, as `head` does, the job stops without complaint.
///
/// A job that `is_durable` stops before it stores the step, so that the next run prints it.
fn standard_output(stops: UnboundedSender<()>, is_durable: bool) -> Console {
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
                stops.send(()).ok();
            }
            Ok(())
        }
        printed => printed.map_err(|error| Error::Failed(format!("standard output: {error}"))),
    })
}

//! Runs a job on threads of its own, so that it works the same inside and outside tokio.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use futures::channel::oneshot;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use super::cluster::{self, Cluster};
use super::run::{Halt, Halts, READER_GONE, Run};
use super::{Launched, LogFormat, Settings};
use crate::checkpoint::{Location, ObjectJournalStore, Spread};
use crate::engine::Graph;
use crate::error::guard;
use crate::status::{Progress, Server, Status};
use crate::{Error, Result};

/// A running job. Await it, or call [`JobHandle::wait`], for its result. Dropping it stops the job.
#[must_use = "dropping the handle stops the job"]
pub struct JobHandle {
    halts: Halts,
    was_stopped: AtomicBool,
    result: oneshot::Receiver<Result<()>>,
    status_address: Option<SocketAddr>,
}

impl JobHandle {
    /// The last sink of `graph` is the one for dead letters. With `signals`, SIGINT and SIGTERM stop the job.
    pub(crate) fn start(graph: Graph, settings: Settings, signals: bool) -> Result<Self> {
        let (finished, result) = oneshot::channel();
        let status = Status::new(&settings.name, settings.stalled_after);
        let server = Server::start(settings.listen, &settings.allowed_hosts, &status)?;
        let status_address = server.as_ref().map(|server| server.address);
        let memory = settings.memory()?;
        let run = Run::new(settings, status, memory);
        let halts = run.halts.clone();
        // actix blocks on a runtime of its own, which it cannot do on one of tokio's threads.
        let run =
            move || drop(finished.send(guard("the job", || run_job(run, graph, server, signals))));
        std::thread::Builder::new()
            .name("panewise".to_owned())
            .spawn(run)
            .map_err(Error::failed)?;
        Ok(Self {
            halts,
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
            self.halts.send(Halt::Stop);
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

/// Runs the whole job, or this process's share of it.
fn run_job(mut run: Run, graph: Graph, server: Option<Server>, signals: bool) -> Result<()> {
    for variable in &run.settings.ignored_variables {
        tracing::warn!("{variable} is not a setting, and is ignored");
    }
    let _signals = signals.then(|| Signals::listen(&run.halts)).transpose()?;
    server.as_ref().inspect(|server| server.announce());
    let (location, halts) = (run.settings.location()?, run.halts.clone());
    let launched = match &location {
        Some(location) => {
            location.interruptibly(|| halts.has_any(), || launch_at(&mut run, location, graph))
        }
        None => run
            .launch(graph, Arc::new(ObjectJournalStore::in_memory()), |it| {
                it.run()
            })
            .map(Some),
    };
    let result = match launched {
        Ok(Some(launched)) => run_alone(&mut run, launched, signals),
        Ok(None) => Ok(()),
        // It was stopped while it waited for a broker or a store.
        Err(Error::Outage(_)) if halts.has_any() => return Ok(()),
        Err(error) => Err(error),
    };
    if matches!(&result, Err(Error::Failed(cause)) if cause.ends_with(READER_GONE)) {
        return Ok(());
    }
    result.inspect(|()| tracing::info!("job finished"))
}

/// Gives `None` for a distributed job, once this process has done its part.
fn launch_at(run: &mut Run, location: &Location, mut graph: Graph) -> Result<Option<Launched>> {
    if run.settings.fresh {
        cluster::abandon(run, location, &graph)?;
    }
    if run.settings.distributed {
        return Cluster::new(run, location, graph)
            .take_part()
            .map(|()| None);
    }
    let store = location.own_journal(run.settings.fresh)?;
    // Damage is for the launch to explain.
    if let Ok(Some(spread)) = Spread::find(&store) {
        graph = Cluster::new(run, location, graph).leave(spread, &store)?;
    }
    run.launch(graph, store, |it| it.run()).map(Some)
}

fn run_alone(run: &mut Run, launched: Launched, signals: bool) -> Result<()> {
    let Settings {
        name, parallelism, ..
    } = &run.settings;
    let partitions = launched.partitions.len();
    tracing::info!(job = name, parallelism, partitions, "job started");
    // A job that has the signals has the terminal too.
    let progress = (signals && run.settings.log_format == LogFormat::Text)
        .then(|| Progress::start(&launched.board))
        .transpose()?;
    run.drive(launched, || drop(progress))
}

/// Turns SIGINT and SIGTERM into stops for as long as it lives, on a thread of its own.
struct Signals(#[expect(dead_code, reason = "dropping it ends the listeners")] Runtime);

impl Signals {
    fn listen(halts: &Halts) -> Result<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder
            .worker_threads(1)
            .enable_io()
            .build()
            .map_err(Error::failed)?;
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let (halts, _context) = (halts.clone(), runtime.enter());
            let mut signals = signal(kind).map_err(Error::failed)?;
            runtime.spawn(async move {
                while signals.recv().await.is_some() {
                    halts.send(Halt::Stop);
                }
            });
        }
        Ok(Self(runtime))
    }
}

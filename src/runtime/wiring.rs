//! Starts a job's actors, and holds what they all share.

use std::sync::Arc;
use std::time::Instant;

use actix::{Arbiter, ArbiterHandle};

use super::actor::{Mailbox, Post, Role, Supervisor, mailbox};
use super::clock::{Clock, ClockMail, Tick};
use super::journal::{JournalActor, SnapshotActor};

use super::sink::{SinkActor, SinkMail};
use super::source::{SourceActor, SourceMail};
use super::throttle::Throttle;
use super::window::{WindowActor, WindowMail};
use super::worker::WorkerActor;
use super::{Launched, Settings};
use crate::checkpoint::Checkpoint;
use crate::engine::{Outbox, Plan};
use crate::metrics::{Latency, Metrics};
use crate::status::Board;
use crate::time::WallClock;

/// Taking a chunk from a source is so cheap that one thread keeps this many workers busy.
const WORKERS_PER_READER: usize = 4;

pub(super) struct Wiring {
    pub plan: Arc<Plan>,
    pub metrics: Arc<Metrics>,
    pub board: Arc<Board>,
    pub checkpoint: Checkpoint,
    pub throttle: Arc<Throttle>,
    pub wall_clock: WallClock,
    pub supervisor: Supervisor,
    /// Where the actors of partitions run.
    pub reader_threads: Vec<ArbiterHandle>,
    pub clock: Post<Clock>,
    pub sources: Vec<Post<SourceActor>>,
    pub workers: Vec<Post<WorkerActor>>,
    /// By stage and instance.
    pub windows: Vec<Vec<Post<WindowActor>>>,
    pub journal: Post<JournalActor>,
    pub snapshots: Post<SnapshotActor>,
    /// The sinks that store, each with its number in the graph.
    pub sinks: Vec<(usize, Post<SinkActor>)>,
}

fn mailboxes<R: Role>(count: usize) -> (Vec<Post<R>>, Vec<Mailbox<R>>) {
    (0..count).map(|_| mailbox()).unzip()
}

/// A new thread of the current actix system, which stops it at its own end.
fn thread() -> ArbiterHandle {
    Arbiter::new().handle()
}

impl Wiring {
    /// Must be called on the thread of an actix system.
    pub fn start(launched: Launched, settings: &Settings, supervisor: &Supervisor) -> Arc<Self> {
        let Launched {
            plan,
            metrics,
            board,
            schedule,
            machine,
            checkpoint,
            deliveries,
            sources,
            partitions,
            ends,
            drains,
        } = launched;
        let (clock, clock_mailbox) = mailbox();
        let (journal, journal_mailbox) = mailbox();
        let (snapshots, snapshot_mailbox) = mailbox();
        let (source_posts, source_mailboxes) = mailboxes(sources.len());
        let (workers, worker_mailboxes) = mailboxes(plan.workers);
        let (sink_posts, sink_mailboxes) = mailboxes(deliveries.len());
        let (windows, window_mailboxes): (Vec<_>, Vec<_>) = machine
            .instances
            .iter()
            .map(|stage| mailboxes(stage.len()))
            .unzip();
        let widest = windows.iter().map(Vec::len).fold(plan.workers, usize::max);
        let wiring = Arc::new(Self {
            throttle: Throttle::new(&plan),
            reader_threads: (0..plan.workers.div_ceil(WORKERS_PER_READER))
                .map(|_| thread())
                .collect(),
            sinks: deliveries
                .iter()
                .map(|delivery| delivery.index)
                .zip(sink_posts)
                .collect(),
            wall_clock: settings.wall_clock.clone(),
            supervisor: supervisor.clone(),
            sources: source_posts,
            plan,
            metrics,
            board,
            checkpoint,
            clock,
            workers,
            windows,
            journal,
            snapshots,
        });

        let watched = Arc::downgrade(&wiring);
        (wiring.board).probe_with(move || watched.upgrade()?.checkpoint.stored());

        if let Some(shard) = &wiring.plan.shard {
            let clock = wiring.clock.clone();
            shard.wake_with(Arc::new(move || clock.send(ClockMail::Look)));
        }

        let threads: Vec<_> = (0..widest).map(|_| thread()).collect();
        for ((mailbox, (number, worker)), thread) in worker_mailboxes
            .into_iter()
            .zip(machine.workers.into_iter().enumerate())
            .zip(&threads)
        {
            mailbox.start(
                WorkerActor::new(&wiring, number, worker),
                thread,
                supervisor,
            );
        }
        let mut threads_in_turn = threads.iter().cycle();
        for (stage, (mailboxes, instances)) in window_mailboxes
            .into_iter()
            .zip(machine.instances)
            .enumerate()
        {
            for ((mailbox, (number, instance)), thread) in mailboxes
                .into_iter()
                .zip(instances.into_iter().enumerate())
                .zip(&mut threads_in_turn)
            {
                mailbox.start(
                    WindowActor::new(&wiring, stage, number, instance),
                    thread,
                    supervisor,
                );
            }
        }
        journal_mailbox.start(JournalActor::new(&wiring), &thread(), supervisor);
        snapshot_mailbox.start(SnapshotActor(wiring.clone()), &thread(), supervisor);
        for (mailbox, delivery) in sink_mailboxes.into_iter().zip(deliveries) {
            mailbox.start(SinkActor::new(&wiring, delivery), &thread(), supervisor);
        }
        for (index, (mailbox, source)) in source_mailboxes.into_iter().zip(sources).enumerate() {
            mailbox.start(
                SourceActor::new(&wiring, index, source),
                &thread(),
                supervisor,
            );
        }
        wiring.count_backlog();
        let mut clock = Clock::new(&wiring, schedule, ends, drains, settings.report_interval);
        clock.start_reading(partitions);
        clock_mailbox.start(clock, &thread(), supervisor);

        wiring
            .sinks
            .iter()
            .for_each(|(_, sink)| sink.send(SinkMail::Look));
        wiring
            .sources
            .iter()
            .for_each(|source| source.send(SourceMail::Survey));
        wiring.clock.send(ClockMail::Look);
        wiring
    }

    /// Posts the parcels in `out` to their keyed mailboxes.
    pub fn shuffle(&self, out: &mut Outbox) {
        for (stage, instance, parcel) in out.parcels.drain(..) {
            self.windows[stage][instance].send(WindowMail::Parcel(parcel));
        }
    }

    /// Tells every instance of `stages` that the sender has no more for this step.
    pub fn mark(&self, stages: impl Iterator<Item = usize>, tick: &Arc<Tick>) {
        for window in stages.flat_map(|stage| &self.windows[stage]) {
            window.send(WindowMail::Mark(tick.clone()));
        }
    }

    pub fn count_backlog(&self) {
        self.checkpoint
            .with_backlog(|bytes| self.throttle.set_backlog(bytes));
    }

    /// Times a step whose output has just arrived.
    pub fn record_commit(&self, ready: Instant, processed: Instant) {
        self.metrics.record(Latency::Commit, processed.elapsed());
        self.metrics.record(Latency::EndToEnd, ready.elapsed());
    }
}

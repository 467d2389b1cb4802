//! The actor that reads one partition and hands its chunks to workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::actor::{Post, Role, Timer};
use super::clock::{ClockMail, Tick};
use super::journal::JournalMail;
use super::throttle::Reader;
use super::wiring::Wiring;
use super::worker::WorkerMail;
use crate::Result;
use crate::engine::{Lane, Partition, Polled, Report, Waker};

const LOOK_WHILE_AHEAD: Duration = Duration::from_millis(20);

pub(super) enum PartitionMail {
    /// The source has records, or a wait is over.
    Ready,
    /// The throttle calls it.
    Turn,
    Tick(Arc<Tick>),
}

pub(super) struct PartitionActor {
    wiring: Arc<Wiring>,
    partition: Box<dyn Partition>,
    lane: Arc<Lane>,
    reader: Reader,
    /// The step that its chunks belong to.
    step: u64,
    in_line: bool,
    /// Set while a `Ready` is in the mailbox, so that a busy source cannot flood it.
    notified: Arc<AtomicBool>,
}

impl PartitionActor {
    /// Its first chunk belongs to `step`.
    pub fn new(
        wiring: &Arc<Wiring>,
        mut partition: Box<dyn Partition>,
        lane: Arc<Lane>,
        home: usize,
        step: u64,
        post: &Post<Self>,
    ) -> Self {
        let notified = Arc::new(AtomicBool::new(false));
        let (ready, flag) = (post.clone(), notified.clone());
        partition.wake_with(Arc::new(move || {
            if !flag.swap(true, Ordering::SeqCst) {
                ready.send(PartitionMail::Ready);
            }
        }));
        let turn = post.clone();
        let waker: Waker = Arc::new(move || turn.send(PartitionMail::Turn));
        let by_arrival = lane.by_arrival;
        lane.reach(partition.offset());
        post.send(PartitionMail::Ready);
        Self {
            wiring: wiring.clone(),
            partition,
            lane,
            reader: Reader {
                home,
                by_arrival,
                waker,
            },
            step,
            in_line: false,
            notified,
        }
    }

    /// Reads at most one chunk, and says whether it wants another turn.
    fn read(&mut self, timer: &mut Timer<PartitionMail>) -> Result<bool> {
        let wiring = &self.wiring;
        if self.lane.is_finished() {
            return Ok(false);
        }
        if self.lane.is_ahead() {
            // The next tick wakes it. In a shard, other readers may let it go on before that.
            wiring.clock.send(ClockMail::Look);
            if wiring.plan.shard.is_some() {
                timer.set(LOOK_WHILE_AHEAD, PartitionMail::Ready);
            }
            return Ok(false);
        }
        let Some(worker) = wiring.throttle.admit(&self.reader) else {
            return Ok(true);
        };
        let polled = self
            .partition
            .poll()
            .map_err(|error| error.within(self.name()))?;
        let wants_more = matches!(polled, Polled::Records(_));
        match polled {
            Polled::Records(records) => {
                let credit = wiring.throttle.spend(&self.reader, worker, records.bytes());
                let chunk = self.lane.cut(records, wiring.wall_clock.now());
                wiring.workers[worker].send(WorkerMail::Chunk {
                    step: self.step,
                    chunk,
                    credit,
                });
            }
            Polled::Finished if self.lane.is_settled() => {
                self.lane.finish();
                wiring.clock.send(ClockMail::Look);
            }
            Polled::Finished => timer.set(Duration::from_millis(1), PartitionMail::Ready),
            Polled::Pending => {}
        }
        self.lane.reach(self.partition.offset());
        Ok(wants_more)
    }

    fn cut(&mut self, tick: Arc<Tick>) {
        self.step = tick.step.number + 1;
        for worker in &self.wiring.workers {
            worker.send(WorkerMail::Mark(tick.clone()));
        }
        let positions = vec![(
            self.lane.source,
            self.lane.name.clone(),
            self.partition.position(),
        )];
        self.wiring.journal.send(JournalMail::Report(
            tick,
            Report {
                positions,
                ..Report::default()
            }
            .into(),
        ));
    }
}

impl Role for PartitionActor {
    type Mail = PartitionMail;
    const IS_BUSY: bool = true;

    fn name(&self) -> String {
        format!(
            "source `{}`",
            self.wiring.plan.sources[self.lane.source].name
        )
    }

    fn handle(&mut self, mail: PartitionMail, timer: &mut Timer<PartitionMail>) -> Result<()> {
        let has_turn = matches!(mail, PartitionMail::Turn);
        match mail {
            PartitionMail::Ready => self.notified.store(false, Ordering::SeqCst),
            PartitionMail::Turn => self.in_line = false,
            PartitionMail::Tick(tick) => self.cut(tick),
        }
        if self.in_line {
            return Ok(());
        }
        self.in_line = self.read(timer)?;
        if self.in_line {
            self.wiring.throttle.queue_up(&self.reader);
        } else if has_turn {
            self.wiring.throttle.pass();
        }
        Ok(())
    }
}

//! The actor that decodes and combines chunks, one for each thread.

use std::mem::take;
use std::sync::Arc;

use super::actor::{Role, Timer};
use super::clock::{ClockMail, Tick};
use super::journal::JournalMail;
use super::throttle::Credit;
use super::wiring::Wiring;
use crate::Result;
use crate::engine::{Chunk, Worker};
use crate::metrics::Activity;
use crate::time::{DAWN, Time};

pub(super) enum WorkerMail {
    Chunk {
        step: u64,
        chunk: Chunk,
        credit: Credit,
    },
    /// A partition, or the clock, has sent all that it has for this tick's step.
    Mark(Arc<Tick>),
}

pub(super) struct WorkerActor {
    wiring: Arc<Wiring>,
    worker: Worker,
    activity: Arc<Activity>,
    step: u64,
    marks: usize,
    /// Chunks of the next step, from partitions that were cut before the others.
    early: Vec<(Chunk, Credit)>,
    /// By source, the last batch that the clock was told it can close.
    closable: Vec<Time>,
}

impl WorkerActor {
    pub fn new(wiring: &Arc<Wiring>, number: usize, worker: Worker) -> Self {
        let closable = vec![DAWN; wiring.plan.sources.len()];
        Self {
            wiring: wiring.clone(),
            worker,
            activity: wiring.board.workers[number].clone(),
            step: 1,
            marks: 0,
            early: Vec::new(),
            closable,
        }
    }

    fn process(&mut self, chunk: Chunk, credit: Credit) -> Result<()> {
        let lane = chunk.lane().clone();
        self.worker.process(chunk)?;
        self.wiring.shuffle(&mut self.worker.out);
        let out = &mut self.worker.out;
        let (bytes, batch_weight) = (take(&mut out.bytes), take(&mut out.batch_weight));
        let is_full = (self.wiring.throttle).add_sent(bytes, batch_weight, lane.by_arrival);
        drop(credit);
        let closable = lane.closable();
        let has_moved = std::mem::replace(&mut self.closable[lane.source], closable) != closable;
        if has_moved || is_full || self.wiring.plan.is_shuffle(lane.source) {
            self.wiring.clock.send(ClockMail::Look);
        }
        Ok(())
    }

    fn cut(&mut self, tick: Arc<Tick>) -> Result<()> {
        let (wiring, plan) = (&self.wiring, &self.wiring.plan);
        let report = self.worker.cut(&tick.step)?;
        wiring.shuffle(&mut self.worker.out);
        (self.worker.out.bytes, self.worker.out.batch_weight) = (0, 0);
        wiring.mark(
            (0..plan.stages.len()).filter(|stage| plan.reads_a_source(*stage)),
            &tick,
        );
        wiring
            .journal
            .send(JournalMail::Report(tick, report.into()));
        (self.step, self.marks) = (self.step + 1, 0);
        take(&mut self.early)
            .into_iter()
            .try_for_each(|(chunk, credit)| self.process(chunk, credit))
    }
}

impl Role for WorkerActor {
    type Mail = WorkerMail;
    const IS_BUSY: bool = true;

    fn name(&self) -> String {
        "worker".to_owned()
    }

    fn activity(&self) -> Option<Arc<Activity>> {
        Some(self.activity.clone())
    }

    fn handle(&mut self, mail: WorkerMail, _: &mut Timer<WorkerMail>) -> Result<()> {
        match mail {
            WorkerMail::Chunk {
                step,
                chunk,
                credit,
            } if step > self.step => self.early.push((chunk, credit)),
            WorkerMail::Chunk { chunk, credit, .. } => self.process(chunk, credit)?,
            WorkerMail::Mark(tick) => {
                self.marks += 1;
                if self.marks == tick.partitions + 1 {
                    self.cut(tick)?;
                }
            }
        }
        Ok(())
    }
}

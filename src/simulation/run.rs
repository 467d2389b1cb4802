//! One process, from its launch to its end. Chance plays the part of the actors' scheduler.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use super::fate::{Fate, Incident};
use super::input::INTERVAL;
use crate::checkpoint::PlannedSnapshot;
use crate::engine::Polled;
use crate::runtime::Launched;
use crate::time::Time;
use crate::{Error, Result};

/// A run that has not ended after this many acts never will.
const MOST_ACTS: usize = 100_000;

pub(super) struct Run {
    fate: Arc<Fate>,
    time: Arc<AtomicI64>,
    job: Launched,
    snapshot: Option<PlannedSnapshot>,
}

impl Run {
    pub fn new(fate: &Arc<Fate>, time: &Arc<AtomicI64>, job: Launched) -> Self {
        Self {
            fate: fate.clone(),
            time: time.clone(),
            job,
            snapshot: None,
        }
    }

    /// Runs until the job has drained, or is stopped cleanly, and says whether it has drained.
    pub fn play(mut self) -> Result<bool> {
        for _ in 0..MOST_ACTS {
            if let Some(has_drained) = self.act()? {
                return Ok(has_drained);
            }
        }
        Err(Error::failed("the job does not end"))
    }

    /// Does one thing. If the run is then over, says whether it has reached its end.
    pub fn act(&mut self) -> Result<Option<bool>> {
        let has_read_all = self.job.schedule.lanes().all(|lane| lane.is_finished());
        if has_read_all && !self.job.schedule.is_behind() {
            return self.close(true).map(Some);
        }
        if !has_read_all && self.fate.fault_one_in(200) {
            self.fate.note(Incident::CleanStop);
            return self.close(false).map(Some);
        }
        match self.fate.pick(0..32) {
            // A reader may have no partition of its own.
            0..12 if !self.job.partitions.is_empty() => self.read()?,
            0..16 => self.step()?,
            16..29 => drop(self.deliver(self.fate.pick(0..self.job.deliveries.len()), false)?),
            29 => self.go_on_with_snapshot()?,
            _ => self.let_time_pass(),
        }
        Ok(None)
    }

    fn now(&self) -> Time {
        self.time.load(Ordering::Relaxed)
    }

    fn let_time_pass(&self) {
        let millis = self.fate.pick(0..INTERVAL as usize) as Time;
        self.time.fetch_add(millis, Ordering::Relaxed);
    }

    fn read(&mut self) -> Result<()> {
        let (now, choice) = (self.now(), self.fate.pick(0..self.job.partitions.len()));
        let (partition, lane) = &mut self.job.partitions[choice];
        if lane.is_finished() {
            return Ok(());
        }
        match partition.poll()? {
            Polled::Records(records) => {
                let worker = self.fate.pick(0..self.job.plan.workers);
                self.job.machine.feed(worker, lane.cut(records, now))?;
            }
            Polled::Finished => lane.finish(),
            Polled::Pending => {}
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        self.job.schedule.refresh(self.now());
        let step = self.job.schedule.begin_step();
        let mut report = self.job.machine.step(&step)?;
        for (partition, lane) in &self.job.partitions {
            report
                .positions
                .push((lane.source, lane.name.clone(), partition.position()));
        }
        self.job.schedule.end_step(&report);
        if self.snapshot.is_some() {
            self.fate.note(Incident::StepDuringSnapshot);
        }
        let stored = self.stored_offsets();
        let recorded = self.job.checkpoint.record(&step, report);
        // The shuffle is trimmed by these, so they must not tell of a step that may be lost.
        let told = self.stored_offsets();
        assert!(recorded.is_ok() || told.is_none() || told == stored);
        recorded.map(drop)
    }

    fn stored_offsets(&self) -> Option<Vec<BTreeMap<String, i64>>> {
        let sources = 0..self.job.plan.sources.len();
        sources.map(|it| self.job.checkpoint.offsets(it)).collect()
    }

    /// Says whether the sink may have more to do.
    fn deliver(&mut self, sink: usize, closing: bool) -> Result<bool> {
        match self.job.deliveries[sink].advance(&self.job.checkpoint, closing) {
            Err(Error::Outage(_)) => Ok(true),
            advanced => advanced,
        }
    }

    fn go_on_with_snapshot(&mut self) -> Result<()> {
        match self.snapshot.take() {
            Some(planned) => self.job.checkpoint.finish_snapshot(planned)?,
            None => self.snapshot = self.job.checkpoint.plan_snapshot(),
        }
        Ok(())
    }

    /// Ends as the clock does: a last step, each sink in order, and then the journal.
    fn close(&mut self, drained: bool) -> Result<bool> {
        self.step()?;
        for sink in 0..self.job.deliveries.len() {
            while self.deliver(sink, true)? {}
        }
        if self.snapshot.is_some() {
            self.go_on_with_snapshot()?;
        }
        self.job.checkpoint.close(drained).map(|()| drained)
    }
}

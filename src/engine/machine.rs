//! Runs a plan on the calling thread, through the same workers, shuffle and operators as actors do.

use std::sync::Arc;

use super::{Chunk, Instance, Outbox, Parcel, Plan, Report, Schedule, Step, Worker};
use crate::Result;
use crate::metrics::Metrics;

/// Every worker and operator instance of a job.
pub(crate) struct Machine {
    plan: Arc<Plan>,
    pub workers: Vec<Worker>,
    /// By stage.
    pub instances: Vec<Vec<Instance>>,
}

impl Machine {
    pub fn new(plan: &Arc<Plan>, schedule: &Schedule, metrics: &Arc<Metrics>) -> Self {
        let stage = |stage| {
            let instance = |instance| Instance::new(plan, &schedule.seat(stage, instance));
            plan.instances(stage).map(instance).collect()
        };
        Self {
            plan: plan.clone(),
            workers: (0..plan.workers)
                .map(|_| Worker::new(plan, metrics))
                .collect(),
            instances: (0..plan.stages.len()).map(stage).collect(),
        }
    }

    /// Hands one parcel to each instance of `stage`.
    pub fn load(&mut self, stage: usize, parcels: Vec<Parcel>) -> Result<()> {
        let mut pairs = self.instances[stage].iter_mut().zip(parcels);
        pairs.try_for_each(|(instance, parcel)| instance.take(parcel))
    }

    pub fn feed(&mut self, worker: usize, chunk: Chunk) -> Result<()> {
        self.workers[worker].process(chunk)?;
        shuffle(&mut self.workers[worker].out, &mut self.instances)
    }

    pub fn step(&mut self, step: &Step) -> Result<Report> {
        let mut report = Report::default();
        for worker in &mut self.workers {
            report.absorb(worker.cut(step)?);
            shuffle(&mut worker.out, &mut self.instances)?;
        }
        let mut out = Outbox::new(self.plan.clone());
        for stage in 0..self.instances.len() {
            for instance in 0..self.instances[stage].len() {
                self.instances[stage][instance].close(step, &mut out)?;
                shuffle(&mut out, &mut self.instances)?;
            }
        }
        report.absorb(out.take_results());
        Ok(report)
    }
}

fn shuffle(out: &mut Outbox, instances: &mut [Vec<Instance>]) -> Result<()> {
    out.parcels
        .drain(..)
        .try_for_each(|(stage, at, parcel)| instances[stage][at].take(parcel))
}

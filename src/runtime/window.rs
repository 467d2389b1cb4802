//! The actor that holds one instance of a stage.

use std::sync::Arc;

use super::actor::{Role, Timer};
use super::clock::Tick;
use super::journal::JournalMail;
use super::wiring::Wiring;
use crate::Result;
use crate::engine::{Instance, Outbox, Parcel, Upstream};
use crate::metrics::Activity;

pub(super) enum WindowMail {
    /// One of the next step may come early. It is for a batch that this step leaves open.
    Parcel(Parcel),
    /// A sender has sent all that it has for this tick's step.
    Mark(Arc<Tick>),
}

pub(super) struct WindowActor {
    wiring: Arc<Wiring>,
    stage: usize,
    /// Numbers the instance within its stage.
    number: usize,
    instance: Instance,
    out: Outbox,
    senders: usize,
    marks: usize,
}

impl WindowActor {
    pub fn new(wiring: &Arc<Wiring>, stage: usize, number: usize, instance: Instance) -> Self {
        let plan = &wiring.plan;
        let feeds_it = |other: &usize| plan.stages[stage].inputs.contains(&Upstream::Stage(*other));
        let instances: usize = (0..stage)
            .filter(feeds_it)
            .map(|other| plan.instances(other).len())
            .sum();
        let senders = instances
            + if plan.reads_a_source(stage) {
                plan.workers
            } else {
                0
            };
        Self {
            wiring: wiring.clone(),
            stage,
            number,
            instance,
            out: Outbox::new(plan.clone()),
            senders,
            marks: 0,
        }
    }
}

impl Role for WindowActor {
    type Mail = WindowMail;

    fn name(&self) -> String {
        self.wiring.plan.stages[self.stage].name.clone()
    }

    fn activity(&self) -> Option<Arc<Activity>> {
        Some(
            self.wiring.board.instances[self.stage][self.number]
                .activity
                .clone(),
        )
    }

    fn handle(&mut self, mail: WindowMail, _: &mut Timer<WindowMail>) -> Result<()> {
        let tick = match mail {
            WindowMail::Parcel(parcel) => return self.instance.take(parcel),
            WindowMail::Mark(tick) => tick,
        };
        self.marks = (self.marks + 1) % self.senders;
        if self.marks == 0 {
            self.instance.close(&tick.step, &mut self.out)?;
            self.wiring.board.instances[self.stage][self.number]
                .set_keys(self.instance.key_count());
            self.wiring.shuffle(&mut self.out);
            self.wiring
                .mark(self.wiring.plan.readers(self.stage), &tick);
            self.wiring
                .journal
                .send(JournalMail::Report(tick, self.out.take_results().into()));
        }
        Ok(())
    }
}

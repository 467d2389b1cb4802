//! The actor that delivers to one sink, on a thread of its own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::actor::{Role, Timer};
use super::clock::ClockMail;
use super::retry::Retry;
use super::wiring::Wiring;
use crate::Result;
use crate::checkpoint::Delivery;
use crate::metrics::Activity;

/// How often a sink gets to finish a file, and to see another sink's rejections, between steps.
const IDLE_LOOK: Duration = Duration::from_millis(200);

pub(super) enum SinkMail {
    /// The journal has output for it, from a step that could begin at `ready`.
    Step {
        sequence: u64,
        ready: Instant,
        processed: Instant,
    },
    Look,
    Timer,
    /// No more output will come.
    Close,
}

pub(super) struct SinkActor {
    wiring: Arc<Wiring>,
    delivery: Delivery,
    retry: Retry,
    /// The steps on their way, to time them.
    timings: VecDeque<(u64, Instant, Instant)>,
    closing: bool,
}

impl SinkActor {
    pub fn new(wiring: &Arc<Wiring>, delivery: Delivery) -> Self {
        Self {
            wiring: wiring.clone(),
            delivery,
            retry: Retry::default(),
            timings: VecDeque::new(),
            closing: false,
        }
    }

    /// Returns how long to wait before looking again.
    fn deliver(&mut self) -> Result<Duration> {
        let wiring = &self.wiring;
        let advanced = self.delivery.advance(&wiring.checkpoint, self.closing);
        let activity = &wiring.board.sinks[self.delivery.index].activity;
        activity.note_outage(advanced.as_ref().err());
        let committed = match advanced {
            Ok(committed) => committed,
            Err(error) => return self.retry.after(error),
        };
        self.retry.succeeded(&self.delivery.name);
        // Even without a commit: one whose reply was lost may have cleared the backlog, and no
        // step would come to count it again.
        wiring.count_backlog();
        while let Some((_, ready, processed)) = self
            .timings
            .pop_front_if(|(step, ..)| Some(*step) <= self.delivery.taken())
        {
            wiring.record_commit(ready, processed);
        }
        if !committed && std::mem::take(&mut self.closing) {
            wiring.clock.send(ClockMail::Closed);
        }
        if !committed {
            return Ok(IDLE_LOOK);
        }
        wiring.clock.send(ClockMail::Delivered);
        Ok(Duration::ZERO)
    }
}

impl Role for SinkActor {
    type Mail = SinkMail;
    const IS_BUSY: bool = true;

    fn name(&self) -> String {
        self.delivery.name.clone()
    }

    fn activity(&self) -> Option<Arc<Activity>> {
        Some(
            self.wiring.board.sinks[self.delivery.index]
                .activity
                .clone(),
        )
    }

    fn handle(&mut self, mail: SinkMail, timer: &mut Timer<SinkMail>) -> Result<()> {
        let may_try = matches!(mail, SinkMail::Timer) || !self.retry.is_waiting();
        match mail {
            SinkMail::Step {
                sequence,
                ready,
                processed,
            } => self.timings.push_back((sequence, ready, processed)),
            SinkMail::Close => self.closing = true,
            SinkMail::Look | SinkMail::Timer => {}
        }
        if may_try {
            timer.set(self.deliver()?, SinkMail::Timer);
        }
        Ok(())
    }
}

//! The actor that watches one source from outside its partitions, on a thread of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::actor::{Role, Timer};
use super::clock::ClockMail;
use super::retry::Retry;
use super::wiring::Wiring;
use crate::Result;
use crate::engine::{Source, Survey};
use crate::metrics::Activity;

const SURVEY_EVERY: Duration = Duration::from_secs(1);
const FASTEST_SURVEYS: Duration = Duration::from_millis(50);

pub(super) enum SourceMail {
    Survey,
    Close,
}

pub(super) struct SourceActor {
    wiring: Arc<Wiring>,
    index: usize,
    source: Box<dyn Source>,
    retry: Retry,
    reported: BTreeMap<String, i64>,
    has_warned: bool,
}

impl SourceActor {
    pub fn new(wiring: &Arc<Wiring>, index: usize, source: Box<dyn Source>) -> Self {
        Self {
            wiring: wiring.clone(),
            index,
            source,
            retry: Retry::default(),
            reported: BTreeMap::new(),
            has_warned: false,
        }
    }

    /// Returns how long to wait before the next one.
    fn survey(&mut self) -> Result<Duration> {
        let checked = self.wiring.wall_clock.now();
        let node = &self.wiring.plan.sources[self.index];
        // Idleness is only ever confirmed by a survey, so a short wait needs frequent ones.
        let period = node.event_time.map_or(SURVEY_EVERY, |rules| {
            (rules.idle / 4).clamp(FASTEST_SURVEYS, SURVEY_EVERY)
        });
        let surveyed = self.source.survey();
        let activity = &self.wiring.board.sources[self.index].activity;
        activity.note_outage(surveyed.as_ref().err());
        let (survey, delay) = match surveyed {
            Ok(survey) => {
                self.retry.succeeded(&node.name);
                (survey, period)
            }
            Err(error) => (
                Survey::default(),
                self.retry.after(error.within(self.name()))?,
            ),
        };
        self.wiring.clock.send(ClockMail::Surveyed {
            source: self.index,
            survey,
            checked,
        });
        Ok(delay)
    }

    /// The offsets only serve outside tools, so a failure here stops nothing.
    fn report_offsets(&mut self) {
        let Some(offsets) = self.wiring.checkpoint.offsets(self.index) else {
            return;
        };
        if offsets == self.reported || self.retry.is_waiting() {
            return;
        }
        match self.source.report_offsets(&offsets) {
            Ok(()) => (self.reported, self.has_warned) = (offsets, false),
            Err(error) if !std::mem::replace(&mut self.has_warned, true) => {
                tracing::warn!("{error}")
            }
            Err(_) => {}
        }
    }
}

impl Role for SourceActor {
    type Mail = SourceMail;

    fn name(&self) -> String {
        format!("source `{}`", self.wiring.plan.sources[self.index].name)
    }

    fn activity(&self) -> Option<Arc<Activity>> {
        Some(self.wiring.board.sources[self.index].activity.clone())
    }

    fn handle(&mut self, mail: SourceMail, timer: &mut Timer<SourceMail>) -> Result<()> {
        if matches!(mail, SourceMail::Survey) {
            timer.set(self.survey()?, SourceMail::Survey);
        }
        self.report_offsets();
        if matches!(mail, SourceMail::Close) {
            self.wiring.clock.send(ClockMail::Closed);
        }
        Ok(())
    }
}

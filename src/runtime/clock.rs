//! The actor that starts each step, and takes the job through its end.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::actor::{Post, Role, Timer, mailbox};
use super::journal::JournalMail;
use super::partition::{PartitionActor, PartitionMail};
use super::sink::SinkMail;
use super::source::SourceMail;
use super::wiring::Wiring;
use super::worker::WorkerMail;
use crate::engine::{Lane, Partition, Plan, Report, Schedule, Step, Survey};
use crate::metrics::Latency;
use crate::time::{Time, batch_of, floor};
use crate::{Error, Result};

/// The clock looks at least this often, so that it notices a wall clock that was set.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// With this many records unread, latency is moot. Steps then grow, and their fixed costs fade.
const BACKLOG_RECORDS: u64 = 100_000;
const BACKLOG_STEP: Duration = Duration::from_millis(250);
/// A reader's step costs a transaction, and a step in each shard that it sends to.
const SHARD_BACKLOG_STEP: Duration = Duration::from_secs(1);
/// How long a job that was told to stop may get nowhere.
const STOP_PATIENCE: Duration = Duration::from_secs(15);
/// Without a checkpoint, how long a job that was told to stop goes on closing windows.
const LAST_WINDOWS: Duration = Duration::from_secs(2);
/// `--until-end` waits for the open batch to end if that takes no longer than this.
const SHORT_WAIT_MILLIS: i64 = 5000;
/// How long the end of a job waits to tell its sources the last offsets.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(5);

/// The start of a step.
pub(super) struct Tick {
    pub step: Step,
    /// How many partitions will cut.
    pub partitions: usize,
    /// When the step could have begun.
    pub ready: Instant,
    pub began: Instant,
}

pub(super) enum ClockMail {
    /// Something changed that may call for a step.
    Look,
    /// The step is in the journal.
    Stepped(Report),
    Surveyed {
        source: usize,
        survey: Survey,
        checked: Time,
    },
    /// A sink made a commit.
    Delivered,
    /// The actor that was told to close has done so.
    Closed,
    Stop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Reading,
    /// Reading is over. Steps go on until nothing is left to close.
    LastSteps {
        has_stepped: bool,
    },
    /// Sinks close in order, as the last takes the dead letters of the others.
    ClosingSink(usize),
    ClosingJournal,
    /// This many sources have yet to close.
    ClosingSources(usize),
    Over,
}

pub(super) struct Clock {
    wiring: Arc<Wiring>,
    schedule: Schedule,
    partitions: Vec<Post<PartitionActor>>,
    phase: Phase,
    /// Whether the job ends when its partitions have finished, and whether that is final.
    ends: bool,
    drains: bool,
    is_stepping: bool,
    steps: u64,
    /// The wall clock's batch, and the instant, at the last tick.
    last_tick: (Time, Instant),
    /// Since when a step has been called for.
    ready: Option<Instant>,
    /// When to give up waiting.
    deadline: Option<Instant>,
    stopped: Option<Instant>,
    report_interval: Duration,
    last_report: Instant,
    quiet: BTreeSet<usize>,
}

impl Clock {
    pub fn new(
        wiring: &Arc<Wiring>,
        schedule: Schedule,
        ends: bool,
        drains: bool,
        report_interval: Duration,
    ) -> Self {
        Self {
            wiring: wiring.clone(),
            schedule,
            partitions: Vec::new(),
            phase: Phase::Reading,
            ends,
            drains,
            is_stepping: false,
            steps: 0,
            last_tick: (
                floor(wiring.wall_clock.now(), wiring.plan.interval),
                Instant::now(),
            ),
            ready: None,
            deadline: None,
            stopped: None,
            report_interval,
            last_report: Instant::now(),
            quiet: BTreeSet::new(),
        }
    }

    /// Starts an actor for each of `partitions`. All lanes must exist before any is read.
    pub fn start_reading(&mut self, partitions: Vec<(Box<dyn Partition>, Arc<Lane>)>) {
        let wiring = &self.wiring;
        for (partition, lane) in partitions {
            wiring.board.add_lane(&lane);
            let (post, mailbox) = mailbox();
            let number = self.partitions.len();
            let actor = PartitionActor::new(
                wiring,
                partition,
                lane,
                number % wiring.workers.len(),
                self.steps + 1,
                &post,
            );
            mailbox.start(
                actor,
                &wiring.reader_threads[number % wiring.reader_threads.len()],
                &wiring.supervisor,
            );
            self.partitions.push(post);
        }
    }

    fn take_survey(&mut self, source: usize, mut survey: Survey, checked: Time) {
        let mut added = Vec::new();
        for partition in survey.added.drain(..) {
            let lane = self.schedule.add_lane(
                source,
                partition.name(),
                false,
                self.wiring.wall_clock.now(),
            );
            if !lane.is_foreign {
                let source = &self.wiring.plan.sources[source].name;
                tracing::info!(source, partition = lane.name, "new partition");
                added.push((partition, lane));
            }
        }
        self.start_reading(added);
        for lane in self.schedule.lanes().filter(|lane| lane.source == source) {
            lane.observe_end(survey.ends.get(&lane.name).copied(), checked);
        }
        self.wiring.board.note_survey(source, &survey);
    }

    fn lag(&self) -> u64 {
        self.schedule.lanes().map(|lane| lane.lag()).sum()
    }

    fn end_reading(&mut self, closes_open_batch: bool) {
        self.wiring.throttle.halt();
        if closes_open_batch {
            self.schedule
                .end_arrival_batch(self.wiring.wall_clock.now());
        }
        self.phase = Phase::LastSteps { has_stepped: false };
    }

    fn stop(&mut self) -> Result<()> {
        if self.stopped.replace(Instant::now()).is_some() {
            return Err(self.unfinished("it was told to stop twice"));
        }
        if self.has_the_log() {
            tracing::info!("stopping");
        }
        self.deadline = Some(Instant::now() + STOP_PATIENCE);
        if self.phase == Phase::Reading {
            self.drains = false;
            // With a checkpoint the open batch is saved. Without, this is its only chance.
            self.end_reading(!self.wiring.plan.durable);
        }
        Ok(())
    }

    fn unfinished(&self, why: &str) -> Error {
        let lacking = |(sink, steps)| format!("{steps} steps of output for sink `{sink}`");
        let mut left = match self.wiring.checkpoint.uncommitted() {
            Some(sinks) => sinks.into_iter().map(lacking).collect(),
            None => vec!["a write to the checkpoint, and any output behind it".to_owned()],
        };
        if self.is_stepping {
            left.push("the records of the last step".to_owned());
        }
        let fate = if self.wiring.plan.durable {
            "The next run makes up for it"
        } else {
            "Without a checkpoint, that is lost"
        };
        let left = if left.is_empty() {
            "nothing".to_owned()
        } else {
            left.join(", ")
        };
        Error::Failed(format!(
            "the job did not finish stopping, as {why}. Left uncommitted: {left}. {fate}"
        ))
    }

    fn has_read_all(&self, now: Time) -> bool {
        let batch_ends_soon = batch_of(now, self.wiring.plan.interval) - now <= SHORT_WAIT_MILLIS;
        let waits_for_batch = || {
            !self.drains
                && self.wiring.plan.durable
                && batch_ends_soon
                && self.schedule.has_open_arrivals(now)
        };
        self.schedule.lanes().all(|lane| lane.is_finished())
            && !self.schedule.waits_for_silent_lane()
            && !waits_for_batch()
    }

    fn look(&mut self, now: Time) {
        self.schedule.refresh(now);
        if self.phase == Phase::Reading && self.ends && self.has_read_all(now) {
            // A later run needs the open batch as it is, or its records would land in the future.
            self.end_reading(self.drains || !self.wiring.plan.durable);
        }
        let is_behind = self.schedule.is_behind();
        match self.phase {
            Phase::Reading => self.step_if_due(now, is_behind),
            _ if self.is_stepping => {}
            Phase::LastSteps { has_stepped } => {
                // What a stop leaves unclosed is in the checkpoint.
                let must_end =
                    |stopped: Instant| self.wiring.plan.durable || stopped.elapsed() > LAST_WINDOWS;
                if has_stepped && (!is_behind || self.stopped.is_some_and(must_end)) {
                    self.drains &= !is_behind;
                    self.close_sink(0);
                } else if self.stopped.is_some() || !self.wiring.throttle.has_backlog() {
                    self.phase = Phase::LastSteps { has_stepped: true };
                    self.tick(now);
                }
            }
            _ => {}
        }
    }

    fn step_if_due(&mut self, now: Time, is_behind: bool) {
        let batch = floor(now, self.wiring.plan.interval);
        let is_new_batch = batch > self.last_tick.0;
        let backlog_step = match self.wiring.plan.shard {
            Some(_) => SHARD_BACKLOG_STEP,
            None => BACKLOG_STEP,
        };
        let can_wait = || {
            self.last_tick.1.elapsed() < backlog_step
                && self.lag() > BACKLOG_RECORDS
                && !self.schedule.holds_up_reading()
        };
        let is_due =
            is_new_batch || self.wiring.throttle.is_step_full() || (is_behind && !can_wait());
        if !is_due {
            return;
        }
        let overdue = Duration::from_millis(if is_new_batch {
            (now - batch) as u64
        } else {
            0
        });
        self.ready.get_or_insert_with(|| {
            Instant::now()
                .checked_sub(overdue)
                .unwrap_or_else(Instant::now)
        });
        if !self.is_stepping && !self.wiring.throttle.has_backlog() {
            self.tick(now);
        }
    }

    fn tick(&mut self, now: Time) {
        let (wiring, began) = (&self.wiring, Instant::now());
        let ready = self.ready.take().unwrap_or(began);
        wiring.metrics.record(Latency::TickDelay, began - ready);
        wiring.board.begin_step(began);
        let tick = Arc::new(Tick {
            step: self.schedule.begin_step(),
            partitions: self.partitions.len(),
            ready,
            began,
        });
        let batch = floor(now, wiring.plan.interval);
        // A step may close fewer batches than have passed. They are still held, so a new batch gets
        // no room until the others have closed.
        let is_new_batch = batch > self.last_tick.0;
        wiring
            .throttle
            .begin_step(is_new_batch && closes_all_past_arrivals(&wiring.plan, &tick.step));
        (self.is_stepping, self.steps, self.last_tick) = (true, tick.step.number, (batch, began));
        self.partitions
            .iter()
            .for_each(|partition| partition.send(PartitionMail::Tick(tick.clone())));
        // A job may have no partition yet.
        wiring
            .workers
            .iter()
            .for_each(|worker| worker.send(WorkerMail::Mark(tick.clone())));
    }

    fn close_sink(&mut self, next: usize) {
        if let Some((_, sink)) = self.wiring.sinks.get(next) {
            sink.send(SinkMail::Close);
            self.phase = Phase::ClosingSink(next);
        } else {
            self.wiring.journal.send(JournalMail::Close {
                drained: self.drains,
            });
            self.phase = Phase::ClosingJournal;
        }
    }

    fn go_on_closing(&mut self) {
        match self.phase {
            Phase::ClosingSink(closed) => self.close_sink(closed + 1),
            Phase::ClosingJournal => {
                self.wiring
                    .sources
                    .iter()
                    .for_each(|source| source.send(SourceMail::Close));
                self.phase = Phase::ClosingSources(self.wiring.sources.len());
                self.deadline = Some(Instant::now() + FAREWELL_PATIENCE);
            }
            Phase::ClosingSources(left @ 2..) => self.phase = Phase::ClosingSources(left - 1),
            _ => {
                self.phase = Phase::Over;
                self.wiring.supervisor.results.send(Ok(())).ok();
            }
        }
    }

    fn note_progress(&mut self) {
        self.deadline = self.deadline.map(|_| Instant::now() + STOP_PATIENCE);
    }

    /// The shards of a process share one log, and their owner writes to it for them.
    fn has_the_log(&self) -> bool {
        self.wiring.plan.shard.is_none()
    }

    fn log(&mut self) {
        // One reader speaks for all, as each follows every partition.
        if self
            .wiring
            .plan
            .shard
            .as_ref()
            .is_some_and(|it| it.number > 0)
        {
            return;
        }
        if self.has_the_log() && self.last_report.elapsed() >= self.report_interval {
            self.last_report = Instant::now();
            self.wiring.metrics.report_recent(self.lag());
        }
        let quiet: BTreeSet<_> = self
            .schedule
            .quiet_sources()
            .filter(|_| self.phase == Phase::Reading)
            .collect();
        for source in quiet.difference(&self.quiet) {
            tracing::info!(
                "source `{}` is quiet, so its open windows wait: a stalled producer may yet deliver. \
                 close_when_quiet closes them at the wall clock's pace instead",
                self.wiring.plan.sources[*source].name
            );
        }
        self.quiet = quiet;
    }
}

fn closes_all_past_arrivals(plan: &Plan, step: &Step) -> bool {
    let sources = 0..plan.sources.len();
    sources
        .filter(|source| plan.sources[*source].event_time.is_none())
        .map(|source| plan.source_timeline(source))
        .all(|at| step.frontiers[at].closed >= floor(step.watermarks[at], plan.interval))
}

impl Role for Clock {
    type Mail = ClockMail;

    fn name(&self) -> String {
        "clock".to_owned()
    }

    fn handle(&mut self, mail: ClockMail, timer: &mut Timer<ClockMail>) -> Result<()> {
        match mail {
            _ if self.phase == Phase::Over => return Ok(()),
            ClockMail::Look => {}
            ClockMail::Stepped(report) => {
                self.schedule.end_step(&report);
                self.is_stepping = false;
                self.note_progress();
            }
            ClockMail::Surveyed {
                source,
                survey,
                checked,
            } => self.take_survey(source, survey, checked),
            ClockMail::Delivered => self.note_progress(),
            ClockMail::Closed => self.go_on_closing(),
            ClockMail::Stop => self.stop()?,
        }
        if self
            .deadline
            .is_some_and(|deadline| Instant::now() >= deadline)
        {
            if !matches!(self.phase, Phase::ClosingSources(_)) {
                return Err(self.unfinished("it got nowhere for 15 seconds"));
            }
            self.phase = Phase::ClosingSources(0);
            self.go_on_closing();
        }
        let now = self.wiring.wall_clock.now();
        self.look(now);
        self.log();
        // One timer for each batch, aimed by the wall clock, so ticks neither drift nor bunch up.
        let next_batch =
            Duration::from_millis((batch_of(now, self.wiring.plan.interval) - now) as u64);
        timer.set(next_batch.min(LONGEST_SLEEP), ClockMail::Look);
        Ok(())
    }
}

impl Drop for Clock {
    fn drop(&mut self) {
        if self.has_the_log() {
            self.wiring.metrics.report_whole_run(self.lag());
        }
    }
}

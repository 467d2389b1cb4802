//! Decides how far each step closes time.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::lane::Reading;
use super::{Lane, Plan, Progress, Report, Seat, Shard};
use crate::time::{DAWN, NEVER, Time, Timeline, floor};
use crate::window::Frontier;

/// A step that closes many windows aims to give about this many bytes of results.
const STEP_RESULT_BYTES: usize = 4 << 20;
/// The most slides in one step, however small their results have been.
const MAX_STRIDE: i64 = 1024;

/// A reader learns late of the others' progress. What it reads meanwhile it does not keep.
const READER_LEAD_FACTOR: usize = 8;

/// All that one tick commits.
#[derive(Debug)]
pub(crate) struct Step {
    /// From 1 in each run.
    pub number: u64,
    /// By timeline.
    pub frontiers: Vec<Frontier>,
    /// By timeline.
    pub watermarks: Vec<Time>,
    /// By timeline, how far it could have closed.
    pub targets: Vec<Time>,
    /// By stage, how long its input from other shards goes on although the sources have ended.
    pub horizons: BTreeMap<usize, Time>,
}

/// What says how far a timeline may close.
enum Pace {
    Watermark,
    /// The same, in a shard that has no windows to fire on the way there.
    Reader,
    /// The marks that a shard gets for the timeline with this number.
    Marks(Arc<Shard>, usize),
}

/// The closing of one timeline.
struct Track {
    timeline: Arc<Mutex<Timeline>>,
    pace: Pace,
    lanes: Vec<Arc<Lane>>,
    event_time: bool,
    /// Whether the timeline ends, with every window fired, once its partitions have finished.
    drains: bool,
    frontier: Frontier,
    /// The watermark that the last run reached.
    resumed_at: Time,
    /// How far the last step could have closed.
    last_target: Time,
    /// When an operator is next due, as of the last step.
    due: Option<Time>,
    shortest_slide: i64,
    /// How many slides the next step may close.
    stride: i64,
    longest_stride: i64,
}

impl Track {
    fn has_ended(&self) -> bool {
        self.drains && self.lanes.iter().all(|lane| lane.is_finished())
    }

    fn target(&self, interval: i64) -> Frontier {
        let (closed, ended) = match &self.pace {
            Pace::Marks(shard, timeline) => return shard.senders.lock().frontier(*timeline),
            _ if self.has_ended() => (NEVER, true),
            _ => (floor(self.timeline.lock().watermark(), interval), false),
        };
        Frontier { closed, ended }
    }

    fn is_behind(&self, interval: i64) -> bool {
        let target = self.target(interval);
        let has_more = match target.closed {
            NEVER => self.due.is_some(),
            closed => closed > self.frontier.closed,
        };
        has_more || (target.ended && !self.frontier.ended)
    }

    fn advance(&mut self, interval: i64) {
        let Frontier {
            closed: target,
            ended,
        } = self.target(interval);
        // Nothing fires before `quiet_until`, so a step may jump there, and goes a stride beyond.
        let seen = self.last_target.max(self.frontier.closed);
        let quiet_until = self
            .due
            .map_or(seen, |due| seen.min(due - self.shortest_slide));
        let closed = match quiet_until {
            _ if matches!(self.pace, Pace::Reader) => target,
            DAWN | NEVER => self.frontier.closed,
            _ => target.min(quiet_until + self.stride * self.shortest_slide),
        };
        let closed = closed.max(self.frontier.closed);
        self.frontier = Frontier {
            closed,
            // A reader that has said so stays ended, even while it waits to hear from the others.
            ended: ended || closed == NEVER,
        };
        self.last_target = target;
        self.timeline.lock().close(self.frontier.closed);
    }
}

/// The clock's reasoning, without the clock.
pub(crate) struct Schedule {
    plan: Arc<Plan>,
    /// Numbered as sources are. That of a source in another's timeline stays empty.
    tracks: Vec<Track>,
    progress: Progress,
    started: Time,
    steps: u64,
}

impl Schedule {
    /// Goes on from `progress`. `drains` says which sources end with all their windows fired.
    pub fn new(plan: Arc<Plan>, progress: Progress, drains: &[bool], now: Time) -> Self {
        let track = |timeline: usize| {
            let event_time = plan.sources[timeline].event_time.is_some();
            let closed = match progress.greatest(&plan, timeline, |source| source.closed) {
                DAWN if !event_time => floor(now, plan.interval),
                closed => closed,
            };
            let watermark = progress.greatest(&plan, timeline, |source| source.watermark);
            let mut sources = (0..drains.len()).filter(|s| plan.source_timeline(*s) == timeline);
            let stages = (0..plan.stages.len()).filter(|s| plan.stage_timeline(*s) == timeline);
            let mut line = Timeline::new(plan.interval, watermark, closed, now);
            let pace = match plan.shard.as_ref().filter(|_| plan.has_stages(timeline)) {
                None => Pace::Watermark,
                Some(shard) if shard.is_reader() => {
                    line.most_lead_bytes *= READER_LEAD_FACTOR;
                    Pace::Reader
                }
                Some(shard) => Pace::Marks(shard.clone(), timeline),
            };
            Track {
                timeline: Arc::new(Mutex::new(line)),
                pace,
                lanes: Vec::new(),
                event_time,
                drains: sources.all(|source| drains[source]),
                frontier: Frontier {
                    closed,
                    ended: false,
                },
                resumed_at: watermark,
                last_target: closed,
                due: None,
                longest_stride: if stages.clone().any(|s| plan.stages[s].one_slide_a_step) {
                    1
                } else {
                    MAX_STRIDE
                },
                shortest_slide: stages
                    .map(|s| plan.stages[s].slide)
                    .min()
                    .unwrap_or(plan.interval),
                stride: 1,
            }
        };
        let tracks = (0..plan.sources.len()).map(track).collect();
        Self {
            plan,
            tracks,
            progress,
            started: now,
            steps: 0,
        }
    }

    /// Where an instance of `stage` starts.
    pub fn seat(&self, stage: usize, instance: usize) -> Seat {
        let track = &self.tracks[self.plan.stage_timeline(stage)];
        // Slides that passed while the job was down are a run of empty windows like any other.
        let fire_empty_after = if track.event_time {
            NEVER
        } else {
            self.started
        };
        Seat {
            plan: self.plan.clone(),
            stage,
            instance,
            closed: track.frontier.closed,
            fire_empty_after,
        }
    }

    /// Adds a partition of `source`.
    pub fn add_lane(&mut self, source: usize, name: String, finite: bool, now: Time) -> Arc<Lane> {
        let node = &self.plan.sources[source];
        let stored = self
            .progress
            .0
            .get(&node.name)
            .and_then(|s| s.watermarks.get(&name).copied());
        let track = &mut self.tracks[self.plan.source_timeline(source)];
        let rules = node.event_time.unwrap_or_default();
        let slot = track
            .timeline
            .lock()
            .add(rules, finite, stored.unwrap_or(DAWN), now);
        if !(finite || track.drains || rules.close_when_quiet) {
            track.timeline.lock().await_when_quiet(slot, source);
        }
        let shard = self.plan.shard.as_ref();
        let lane = Arc::new(Lane {
            source,
            partition: track
                .lanes
                .iter()
                .filter(|lane| lane.source == source)
                .count() as u32,
            is_foreign: shard.is_some_and(|shard| !shard.share().owns(&name)),
            name,
            by_arrival: node.event_time.is_none(),
            is_finite: finite,
            interval: self.plan.interval,
            timeline: track.timeline.clone(),
            slot,
            reading: Reading::default(),
        });
        track.lanes.push(lane.clone());
        if let Some(shard) = shard.filter(|shard| shard.is_reader()) {
            if !lane.is_foreign && (shard.is_parked || track.frontier.closed == NEVER) {
                lane.finish();
            }
            shard.lanes.lock().push(lane.clone());
        }
        lane
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Arc<Lane>> {
        self.tracks.iter().flat_map(|track| &track.lanes)
    }

    /// Moves watermarks by the wall clock, which reads `now`.
    pub fn refresh(&mut self, now: Time) {
        for track in &self.tracks {
            let mut timeline = track.timeline.lock();
            if !track.event_time {
                timeline.raise(now);
                continue;
            }
            if track.drains && timeline.any_ahead() {
                timeline.release_finished();
            }
            timeline.refresh(now);
            // It keeps nothing until batches close, so reading need not wait for a step.
            if matches!(track.pace, Pace::Reader) {
                let closable = floor(timeline.watermark(), self.plan.interval);
                timeline.close(closable.max(track.frontier.closed));
            }
        }
    }

    /// Under arrival time, lets the batch that is open at `now` close early. Reading must be over.
    pub fn end_arrival_batch(&mut self, now: Time) {
        for track in self.tracks.iter().filter(|track| !track.event_time) {
            let mut timeline = track.timeline.lock();
            if timeline.has_heard_since(track.frontier.closed) {
                let open = now.max(timeline.watermark());
                timeline.raise(crate::time::batch_of(open, self.plan.interval));
            }
        }
    }

    /// Whether the batch that is open at `now` may have records under arrival time, of this run or
    /// of the one before.
    pub fn has_open_arrivals(&self, now: Time) -> bool {
        let began = floor(now, self.plan.interval);
        let mut tracks = self.tracks.iter().filter(|track| !track.event_time);
        tracks
            .any(|track| track.resumed_at >= began || track.timeline.lock().has_heard_since(began))
    }

    /// Whether a step would close a batch, or bring a drain nearer to its end.
    pub fn is_behind(&self) -> bool {
        self.tracks
            .iter()
            .any(|track| track.is_behind(self.plan.interval))
    }

    /// Whether some partition has stopped reading until batches close.
    pub fn holds_up_reading(&self) -> bool {
        let mut tracks = self
            .tracks
            .iter()
            .filter(|it| matches!(it.pace, Pace::Watermark));
        tracks.any(|track| track.timeline.lock().any_ahead())
    }

    /// Whether a partition that gave nothing in this run keeps windows from closing.
    pub fn waits_for_silent_lane(&self) -> bool {
        let mut waiting = self
            .tracks
            .iter()
            .filter(|track| track.event_time && !track.drains);
        waiting.any(|track| track.timeline.lock().waits_for_silent_lane())
    }

    /// The sources whose windows wait because all their partitions are idle.
    pub fn quiet_sources(&self) -> impl Iterator<Item = usize> {
        (0..self.plan.sources.len()).filter(|source| {
            let track = &self.tracks[self.plan.source_timeline(*source)];
            let waits = self.plan.sources[*source]
                .event_time
                .is_some_and(|e| !e.close_when_quiet);
            let is_quiet = || {
                let timeline = track.timeline.lock();
                timeline.is_quiet() || timeline.stalled_sources().contains_key(source)
            };
            waits && !track.has_ended() && is_quiet()
        })
    }

    pub fn begin_step(&mut self) -> Step {
        self.steps += 1;
        self.tracks
            .iter_mut()
            .for_each(|track| track.advance(self.plan.interval));
        // Read after the frontiers, which were sent with them.
        let horizons = self.plan.shard.as_ref().map(|shard| {
            let mut senders = shard.senders.lock();
            let mut marked = self
                .tracks
                .iter()
                .filter(|it| matches!(it.pace, Pace::Marks(..)));
            senders.is_held_back =
                marked.any(|it| it.frontier.closed < it.last_target && it.last_target != NEVER);
            senders.horizons()
        });
        Step {
            number: self.steps,
            targets: self.tracks.iter().map(|track| track.last_target).collect(),
            horizons: horizons.unwrap_or_default(),
            frontiers: self.tracks.iter().map(|track| track.frontier).collect(),
            watermarks: self
                .tracks
                .iter()
                .map(|track| track.timeline.lock().watermark())
                .collect(),
        }
    }

    pub fn end_step(&mut self, report: &Report) {
        let aim = self.plan.memory.buffer(STEP_RESULT_BYTES);
        for (timeline, track) in self.tracks.iter_mut().enumerate() {
            let dues = report.due.iter().filter(|(of, _)| *of == timeline);
            track.due = dues.map(|(_, due)| *due).min();
            let was_held_back = track.frontier.closed < track.last_target;
            if report.result_bytes > 2 * aim {
                let excess = (report.result_bytes / aim) as i64;
                track.stride = (track.stride / excess).max(1);
            } else if was_held_back && report.result_bytes < aim / 2 {
                track.stride = (track.stride * 2).min(track.longest_stride);
            }
        }
    }
}

//! Where actors note what they do. No lock here is held while anything waits.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Outline;
use super::backlog::Backlog;
use super::preview::Sample;
use crate::checkpoint::Stored;
use crate::engine::{Lane, Plan, Report, Survey};
use crate::metrics::{Activity, Counter, Metrics, Trend};
use crate::time::{Time, WallClock};

/// Steps take the samples behind rates and charts, so that needs no timer.
const SAMPLE_AFTER: Duration = Duration::from_millis(900);
/// If no step has come for this long, whoever looks takes one.
const STALE_AFTER: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(crate) struct SourceGauges {
    pub activity: Arc<Activity>,
    /// Each with the offsets at its end that cannot be read yet.
    pub(super) lanes: Mutex<Vec<(Arc<Lane>, u64)>>,
    pub(super) backlog: Mutex<Backlog>,
    pub(super) trend: Trend,
}

impl SourceGauges {
    pub(super) fn records(&self) -> u64 {
        let lanes = self.lanes.lock();
        lanes.iter().map(|(lane, _)| lane.records()).sum()
    }
}

#[derive(Default)]
pub(crate) struct InstanceGauges {
    pub activity: Arc<Activity>,
    pub(super) keys: AtomicU64,
}

#[derive(Default)]
pub(crate) struct SinkGauges {
    pub activity: Arc<Activity>,
    pub(super) rows: Counter,
    pub(super) trend: Trend,
    pub(super) latest: Mutex<Option<(Time, Sample)>>,
}

#[derive(Clone, Copy)]
pub(super) struct Steps {
    pub count: u64,
    pub running_since: Option<Instant>,
    /// When the checkpoint was last brought up to date.
    pub last_stored: Time,
}

type Probe = Box<dyn Fn() -> Option<Stored> + Send + Sync>;

/// The gauges of a running job.
pub(crate) struct Board {
    pub(super) plan: Arc<Plan>,
    pub(super) outline: Outline,
    pub(super) metrics: Arc<Metrics>,
    pub(super) wall_clock: WallClock,
    pub sources: Vec<SourceGauges>,
    pub workers: Vec<Arc<Activity>>,
    /// By stage.
    pub instances: Vec<Vec<InstanceGauges>>,
    pub sinks: Vec<SinkGauges>,
    /// The time that steps take to be printed and stored.
    pub journal: Arc<Activity>,
    pub(super) dead_letters: Trend,
    pub(super) steps: Mutex<Steps>,
    /// A number that changes whenever reading gets anywhere, and since when it has stood still
    /// although there is more to read.
    pub(super) standstill: Mutex<Option<(u64, Instant)>>,
    sampled: Mutex<Option<Instant>>,
    probe: OnceLock<Probe>,
    stored: Mutex<Stored>,
}

fn several<T: Default>(count: usize) -> Vec<T> {
    (0..count).map(|_| T::default()).collect()
}

impl Board {
    pub fn new(
        plan: &Arc<Plan>,
        outline: Outline,
        metrics: &Arc<Metrics>,
        wall_clock: &WallClock,
    ) -> Arc<Self> {
        let instances = (0..plan.stages.len()).map(|stage| several(plan.instances(stage).len()));
        let board = Self {
            sources: several(plan.sources.len()),
            workers: several(plan.workers),
            instances: instances.collect(),
            sinks: several(outline.sinks.len()),
            journal: Arc::default(),
            dead_letters: Trend::default(),
            steps: Mutex::new(Steps {
                count: 0,
                running_since: None,
                last_stored: wall_clock.now(),
            }),
            standstill: Mutex::default(),
            sampled: Mutex::default(),
            probe: OnceLock::new(),
            stored: Mutex::default(),
            plan: plan.clone(),
            outline,
            metrics: metrics.clone(),
            wall_clock: wall_clock.clone(),
        };
        board.sample(SAMPLE_AFTER);
        Arc::new(board)
    }

    /// Says how to ask what the checkpoint holds. `probe` gives `None` rather than wait.
    pub fn probe_with(&self, probe: impl Fn() -> Option<Stored> + Send + Sync + 'static) {
        self.probe.get_or_init(|| Box::new(probe));
    }

    pub fn add_lane(&self, lane: &Arc<Lane>) {
        let lanes = &self.sources[lane.source].lanes;
        lanes.lock().push((lane.clone(), 0));
    }

    /// Notes a survey whose ends the lanes have heard.
    pub fn note_survey(&self, source: usize, survey: &Survey) {
        let (gauges, now) = (&self.sources[source], Instant::now());
        let (mut read, mut left) = (0, 0);
        for (lane, unreadable) in gauges.lanes.lock().iter_mut() {
            let readable_end = survey.readable_ends.get(&lane.name);
            let ends = survey.ends.get(&lane.name).zip(readable_end);
            *unreadable = ends.map_or(0, |(end, readable)| (end - readable).max(0) as u64);
            read += lane.offset().max(0) as u64;
            if !lane.is_finished() {
                left += lane.lag().saturating_sub(*unreadable);
            }
        }
        if let Some(bytes) = &survey.bytes {
            (read, left) = (bytes.start, bytes.end.saturating_sub(bytes.start));
        }
        (gauges.backlog.lock()).note(read, left, survey.bytes.is_some(), now);

        let has_unread = |source: &SourceGauges| source.backlog.lock().has_unread();
        let reached = self.sources.iter().any(has_unread).then(|| self.reached());
        let mut standstill = self.standstill.lock();
        if standstill.map(|(before, _)| before) != reached {
            *standstill = reached.map(|reached| (reached, now));
        }
    }

    /// Under event time reading may wait while many windows close, and that is progress too.
    fn reached(&self) -> u64 {
        let reached = |source: &SourceGauges| {
            let lanes = source.lanes.lock();
            let by_event_time = lanes.first().filter(|(lane, _)| !lane.by_arrival);
            let closed = by_event_time.map_or(0, |(lane, _)| lane.standing().closed);
            source.backlog.lock().read().wrapping_add_signed(closed)
        };
        self.sources.iter().map(reached).fold(0, u64::wrapping_add)
    }

    pub fn begin_step(&self, began: Instant) {
        self.steps.lock().running_since = Some(began);
    }

    /// Notes what a step is about to print and store.
    pub fn note_results(&self, report: &Report) {
        for (sink, rows) in &report.rows {
            self.sinks[*sink].rows.add(*rows);
        }
        let time = self.wall_clock.now();
        for (sink, (gauges, outline)) in self.sinks.iter().zip(&self.outline.sinks).enumerate() {
            if let Some((_, output)) = report.outputs.iter().rfind(|(of, _)| *of == sink) {
                *gauges.latest.lock() = Some((time, Sample::of(output, outline.encoding)));
            }
        }
    }

    pub fn end_step(&self) {
        let mut steps = self.steps.lock();
        *steps = Steps {
            count: steps.count + 1,
            running_since: None,
            last_stored: self.wall_clock.now(),
        };
        drop(steps);
        self.sample(SAMPLE_AFTER);
    }

    pub(super) fn refresh(&self) {
        self.sample(STALE_AFTER);
    }

    fn sample(&self, after: Duration) {
        let mut sampled = self.sampled.lock();
        let now = Instant::now();
        if sampled.is_some_and(|then| now - then < after) {
            return;
        }
        *sampled = Some(now);
        for source in &self.sources {
            source.trend.sample(now, source.records() as f64);
        }
        for sink in &self.sinks {
            sink.trend.sample(now, sink.rows.get() as f64);
        }
        let letters = self.metrics.dead_letters.get();
        self.dead_letters.sample(now, letters as f64);
        (self.workers.iter())
            .chain(self.instances.iter().flatten().map(|it| &it.activity))
            .chain(self.sinks.iter().map(|sink| &sink.activity))
            .chain([&self.journal, &self.metrics.console])
            .for_each(|activity| activity.sample(now));
        self.metrics.add_point(now, self.wall_clock.now());
    }

    /// What the checkpoint holds, or held when it last had time to say.
    pub(super) fn stored(&self) -> Stored {
        let fresh = self.probe.get().and_then(|probe| probe());
        let mut stored = self.stored.lock();
        if let Some(fresh) = fresh {
            *stored = fresh;
        }
        stored.clone()
    }
}

impl InstanceGauges {
    pub fn set_keys(&self, keys: usize) {
        self.keys.store(keys as u64, Ordering::Relaxed);
    }
}

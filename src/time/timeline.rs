//! The watermark of a set of partitions whose batches close together.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::{DAWN, NEVER, Time, millis};

/// How many bytes the partitions may read, together, past what the next batch needs.
const LEAD_BYTES: usize = 16 << 20;
/// The least share of that for one partition.
const LEAST_LEAD_BYTES: usize = 256 << 10;

/// How a source's records move time on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventTime {
    /// How far a partition's watermark stays behind its greatest time. The default is 5 seconds.
    pub delay: Duration,
    /// How long a partition that is read to its end holds the watermark back. The default is
    /// 10 seconds.
    pub idle: Duration,
    /// A record further ahead of the wall clock than this is a dead letter. The default is a day.
    pub max_ahead: Duration,
    /// Whether windows go on without a source whose partitions are all idle: with the sources that it
    /// meets in a stream or, once all are quiet, at the wall clock's pace.
    pub close_when_quiet: bool,
}

impl Default for EventTime {
    fn default() -> Self {
        Self {
            delay: Duration::from_secs(5),
            idle: Duration::from_secs(10),
            max_ahead: Duration::from_secs(86_400),
            close_when_quiet: false,
        }
    }
}

impl EventTime {
    /// The defaults, with this `delay`.
    pub fn with_delay(delay: Duration) -> Self {
        Self {
            delay,
            ..Self::default()
        }
    }
}

/// One partition's part in a timeline.
struct Lane {
    rules: EventTime,
    watermark: Time,
    /// Finite files hold everything back until they end, so that none of their records is late.
    unordered: bool,
    /// Its source, if windows wait for that while all its partitions are idle.
    awaited_source: Option<usize>,
    silent_since: Time,
    idle: bool,
    finished: bool,
    /// It has finished, and newer records wait in it for the next run. So it can never turn idle.
    stranded: bool,
    /// How many chunks have told the time in this run.
    hearings: u64,
    /// The watermark after each chunk that no closed batch has caught up with, and its size.
    lead: VecDeque<(Time, usize)>,
    lead_bytes: usize,
}

impl Lane {
    fn holds(&self) -> Option<Time> {
        match (self.unordered, self.finished) {
            (true, false) => Some(DAWN),
            (true, true) => None,
            (false, _) => (!self.idle).then_some(self.watermark),
        }
    }
}

/// Where a partition stands, for those who watch.
pub(crate) struct Standing {
    pub watermark: Time,
    pub silent_since: Time,
    pub hearings: u64,
    pub is_idle: bool,
    /// Whether its timeline's watermark waits for it.
    pub is_slowest: bool,
    /// Its timeline's watermark, and last closed batch.
    pub shared_watermark: Time,
    pub closed: Time,
}

/// Tracks watermarks and idleness. Callers pass the wall clock's time in.
pub(crate) struct Timeline {
    lanes: Vec<Lane>,
    /// Never goes back, and no closed batch is after it.
    watermark: Time,
    /// Every batch up to here has closed, or is closing.
    closed: Time,
    /// A lane is ahead once it has read past this many milliseconds after `closed`.
    interval: i64,
    /// The wall clock and the watermark when the last record came.
    last_heard: (Time, Time),
    pub most_lead_bytes: usize,
}

impl Timeline {
    pub fn new(interval: i64, watermark: Time, closed: Time, now: Time) -> Self {
        let watermark = watermark.max(closed);
        Self {
            lanes: Vec::new(),
            watermark,
            closed,
            interval,
            last_heard: (now, watermark),
            most_lead_bytes: LEAD_BYTES,
        }
    }

    /// Adds a partition that has reached `watermark`, and returns its lane.
    pub fn add(&mut self, rules: EventTime, unordered: bool, watermark: Time, now: Time) -> usize {
        self.lanes.push(Lane {
            rules,
            watermark,
            unordered,
            awaited_source: None,
            silent_since: now,
            idle: false,
            finished: false,
            stranded: false,
            hearings: 0,
            lead: VecDeque::new(),
            lead_bytes: 0,
        });
        self.lanes.len() - 1
    }

    /// Notes that `lane` is of a `source` whose stalled producer may yet deliver.
    pub fn await_when_quiet(&mut self, lane: usize, source: usize) {
        self.lanes[lane].awaited_source = Some(source);
    }

    /// The awaited sources whose partitions are all idle. Each holds its greatest watermark.
    pub fn stalled_sources(&self) -> BTreeMap<usize, Time> {
        let mut stalled = BTreeMap::new();
        let awaited = |is_idle| {
            let lanes = self.lanes.iter().filter(move |lane| lane.idle == is_idle);
            lanes.filter_map(|lane| Some((lane.awaited_source?, lane.watermark)))
        };
        for (source, watermark) in awaited(true) {
            let greatest = stalled.entry(source).or_insert(DAWN);
            *greatest = watermark.max(*greatest);
        }
        for (source, _) in awaited(false) {
            stalled.remove(&source);
        }
        stalled
    }

    pub fn watermark(&self) -> Time {
        self.watermark
    }

    pub fn lane_watermark(&self, lane: usize) -> Time {
        self.lanes[lane].watermark
    }

    pub fn standing(&self, lane: usize) -> Standing {
        let lane = &self.lanes[lane];
        Standing {
            watermark: lane.watermark,
            silent_since: lane.silent_since,
            hearings: lane.hearings,
            is_idle: lane.idle,
            is_slowest: !lane.unordered && lane.holds().is_some_and(|held| held <= self.watermark),
            shared_watermark: self.watermark,
            closed: self.closed,
        }
    }

    /// The greatest watermark of any lane.
    pub fn greatest(&self) -> Time {
        let watermarks = self.lanes.iter().map(|lane| lane.watermark);
        watermarks.max().unwrap_or(DAWN)
    }

    /// How far the watermark could go if `lane` raced ahead.
    pub fn ceiling(&self, lane: usize) -> Time {
        if self.lanes[lane].unordered {
            return DAWN;
        }
        let others = self
            .lanes
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != lane);
        others
            .filter_map(|(_, other)| other.holds())
            .chain(self.stalled_sources().into_values())
            .min()
            .unwrap_or(NEVER)
    }

    /// Notes that `lane` has records that tell the time. Bad ones and tombstones are silence.
    pub fn hear(&mut self, lane: usize, now: Time) {
        // A stalled producer may be back, and its other partitions need time to catch up.
        let (is_quiet, source) = (self.is_quiet(), self.lanes[lane].awaited_source);
        if is_quiet || source.is_some_and(|source| self.stalled_sources().contains_key(&source)) {
            let is_due = |lane: &&mut Lane| is_quiet || lane.awaited_source == source;
            for lane in self.lanes.iter_mut().filter(is_due) {
                (lane.idle, lane.silent_since) = (false, now);
            }
        }
        let lane = &mut self.lanes[lane];
        (lane.idle, lane.silent_since) = (false, now);
        lane.hearings += 1;
        self.last_heard = (now, self.watermark);
    }

    /// Notes that a chunk of `bytes` took `lane` to `watermark`.
    pub fn advance(&mut self, lane: usize, watermark: Time, bytes: usize) {
        let lane = &mut self.lanes[lane];
        lane.watermark = lane.watermark.max(watermark);
        if !lane.unordered && lane.watermark >= self.closed + self.interval {
            lane.lead.push_back((lane.watermark, bytes));
            lane.lead_bytes += bytes;
        }
        self.follow_slowest();
    }

    /// Notes whether `lane` was known to be read to its end at the time `checked`.
    pub fn observe(&mut self, lane: usize, at_end: bool, checked: Time) {
        let lane = &mut self.lanes[lane];
        lane.idle = at_end && checked - lane.silent_since >= millis(lane.rules.idle);
    }

    /// Notes that `lane` gives no more records in this run.
    pub fn finish(&mut self, lane: usize) {
        self.lanes[lane].finished = true;
    }

    /// Notes that a finished `lane` has records that this run will not read.
    pub fn strand(&mut self, lane: usize) {
        self.lanes[lane].stranded = true;
    }

    /// Lets finished lanes go at once. A drain does this rather than keep others waiting.
    pub fn release_finished(&mut self) {
        for lane in self.lanes.iter_mut().filter(|lane| lane.finished) {
            (lane.idle, lane.stranded) = (true, false);
        }
    }

    /// Moves the watermark as far as idleness and the wall clock allow.
    pub fn refresh(&mut self, now: Time) {
        self.follow_slowest();
        if !self.is_quiet() || !self.stalled_sources().is_empty() {
            return;
        }
        let greatest = self.greatest();
        self.raise(greatest);
        let (heard_at, watermark_then) = self.last_heard;
        let base = greatest.max(watermark_then);
        if base > DAWN && self.lanes.iter().all(|lane| lane.rules.close_when_quiet) {
            let delay = self.lanes.iter().map(|lane| millis(lane.rules.delay)).max();
            self.raise((base + now - heard_at).min(now - delay.unwrap_or(0)));
        }
    }

    fn follow_slowest(&mut self) {
        let held = self.lanes.iter().filter_map(Lane::holds);
        if let Some(slowest) = held.chain(self.stalled_sources().into_values()).min() {
            self.raise(slowest);
        }
    }

    pub fn raise(&mut self, watermark: Time) {
        self.watermark = self.watermark.max(watermark);
    }

    /// Notes that batches up to `closed` are closing.
    pub fn close(&mut self, closed: Time) {
        self.closed = closed;
        self.raise(closed);
        for lane in &mut self.lanes {
            let needed = |(watermark, _): &mut (Time, usize)| *watermark < closed + self.interval;
            while let Some((_, bytes)) = lane.lead.pop_front_if(needed) {
                lane.lead_bytes -= bytes;
            }
        }
    }

    /// Whether `lane` should wait for the others. The slowest lane waits only for the next step.
    pub fn is_ahead(&self, lane: usize) -> bool {
        self.lanes[lane].lead_bytes
            > (self.most_lead_bytes / self.lanes.len()).max(LEAST_LEAD_BYTES)
            && !self.is_blocked_for_good()
    }

    /// Whether the next batch waits for records that this run will not read.
    fn is_blocked_for_good(&self) -> bool {
        let stalled = self.stalled_sources();
        let held_for_good = |lane: &Lane| match lane.stranded {
            true => Some(lane.watermark),
            false => stalled
                .get(&lane.awaited_source?)
                .copied()
                .filter(|_| lane.finished),
        };
        let mut held = self.lanes.iter().filter_map(held_for_good);
        held.any(|held| held < self.closed + self.interval)
    }

    pub fn any_ahead(&self) -> bool {
        (0..self.lanes.len()).any(|lane| !self.lanes[lane].finished && self.is_ahead(lane))
    }

    /// Whether a record has come in this run, at `time` or after it.
    pub fn has_heard_since(&self, time: Time) -> bool {
        let (heard_at, watermark_then) = self.last_heard;
        self.lanes.iter().any(|lane| lane.hearings > 0) && heard_at.max(watermark_then) >= time
    }

    /// Whether no partition holds the watermark back.
    pub fn is_quiet(&self) -> bool {
        self.lanes.iter().all(|lane| lane.holds().is_none())
    }

    /// Whether a partition that gave nothing in this run holds back others that did.
    pub fn waits_for_silent_lane(&self) -> bool {
        let heard = self
            .lanes
            .iter()
            .filter(|lane| lane.hearings > 0)
            .map(|lane| lane.watermark)
            .min();
        let mut silent = self
            .lanes
            .iter()
            .filter(|lane| lane.hearings == 0 && !lane.stranded)
            .filter_map(Lane::holds);
        heard.is_some_and(|heard| heard > self.watermark && silent.any(|held| held < heard))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = 1_000_000;

    fn timeline(lanes: usize, rules: EventTime) -> Timeline {
        let mut timeline = Timeline::new(1000, DAWN, DAWN, NOW);
        for _ in 0..lanes {
            timeline.add(rules, false, DAWN, NOW);
        }
        timeline
    }

    fn read(timeline: &mut Timeline, lane: usize, watermark: Time, now: Time) {
        timeline.hear(lane, now);
        timeline.advance(lane, watermark, 1);
    }

    #[test]
    fn a_silent_partition_holds_the_watermark_until_it_is_idle() {
        let mut timeline = timeline(2, EventTime::default());
        read(&mut timeline, 0, 500, NOW);
        timeline.observe(1, true, NOW + 9_999);
        timeline.refresh(NOW + 9_999);
        assert_eq!(timeline.watermark(), DAWN);
        timeline.observe(1, false, NOW + 60_000);
        timeline.refresh(NOW + 60_000);
        assert_eq!(timeline.watermark(), DAWN, "unread records are not silence");
        timeline.observe(1, true, NOW + 60_000);
        timeline.refresh(NOW + 60_000);
        assert_eq!(timeline.watermark(), 500);
    }

    #[test]
    fn after_a_stall_every_partition_gets_a_fresh_wait() {
        let mut timeline = timeline(2, EventTime::default());
        read(&mut timeline, 0, 500, NOW);
        read(&mut timeline, 1, 700, NOW);
        let later = NOW + 1_800_000;
        (0..2).for_each(|lane| timeline.observe(lane, true, later));
        timeline.refresh(later);
        assert_eq!(timeline.watermark(), 700);
        read(&mut timeline, 0, 900_000, later);
        timeline.observe(1, true, later + 3000);
        timeline.refresh(later + 3000);
        assert_eq!(timeline.watermark(), 700);
    }

    #[test]
    fn a_quiet_topic_can_follow_the_wall_clock() {
        let rules = EventTime {
            close_when_quiet: true,
            ..EventTime::default()
        };
        let mut timeline = timeline(1, rules);
        read(&mut timeline, 0, 500, NOW);
        timeline.observe(0, true, NOW + 12_000);
        timeline.refresh(NOW + 12_000);
        assert_eq!(timeline.watermark(), 12_500);
    }

    #[test]
    fn a_partition_far_ahead_waits_until_batches_close() {
        let mut timeline = timeline(2, EventTime::default());
        timeline.advance(0, 50_000, LEAD_BYTES);
        assert!(timeline.is_ahead(0) && !timeline.is_ahead(1));
        timeline.close(50_000);
        assert!(!timeline.is_ahead(0));
    }

    #[test]
    fn nothing_waits_for_a_finished_partition_that_has_newer_records() {
        let mut timeline = timeline(2, EventTime::default());
        timeline.hear(0, NOW);
        timeline.advance(0, 50_000, LEAD_BYTES);
        timeline.finish(1);
        assert!(timeline.is_ahead(0) && timeline.waits_for_silent_lane());
        timeline.strand(1);
        timeline.refresh(NOW + 60_000);
        assert!(!timeline.is_ahead(0) && !timeline.waits_for_silent_lane());
        assert_eq!(
            timeline.watermark(),
            DAWN,
            "its records would be late in the next run"
        );
    }
}

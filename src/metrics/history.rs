//! The last minutes of a job, for charts.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Latency;
use crate::time::Time;

const MOST_POINTS: usize = 600;
const LEAST_SPACING: Duration = Duration::from_millis(800);
/// A point's percentiles are those of the steps in this span before it, up to a number of them.
const LATENCY_SPAN: Duration = Duration::from_secs(30);
const MOST_LATENCIES: usize = 1024;

/// The job at one moment.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct Point {
    pub time: Time,
    /// Since the point before.
    pub records_per_second: f32,
    /// The longest step since the point before, if there was one.
    pub processing_ms: Option<f32>,
    /// The p50, p99 and max of end-to-end latency.
    pub latency_ms: Option<[f32; 3]>,
}

#[derive(Default)]
pub(super) struct History {
    pub points: VecDeque<Point>,
    /// The instant and the count of records at the last point.
    last: Option<(Instant, u64)>,
    longest_step: Option<Duration>,
    latencies: VecDeque<(Instant, Duration)>,
}

fn ms(duration: Duration) -> f32 {
    duration.as_micros() as f32 / 1000.0
}

pub(super) fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, most: usize) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}

impl History {
    pub fn record(&mut self, latency: Latency, took: Duration, now: Instant) {
        match latency {
            Latency::Processing => self.longest_step = self.longest_step.max(Some(took)),
            Latency::EndToEnd => push_bounded(&mut self.latencies, (now, took), MOST_LATENCIES),
            Latency::TickDelay | Latency::Commit => {}
        }
    }

    pub fn add_point(&mut self, now: Instant, time: Time, records: u64) {
        // Each shard of a process asks, at its own time.
        if self
            .last
            .is_some_and(|(then, _)| now - then < LEAST_SPACING)
        {
            return;
        }
        let Some((then, before)) = self.last.replace((now, records)) else {
            return;
        };
        self.latencies.retain(|(at, _)| now - *at < LATENCY_SPAN);
        let mut sorted: Vec<_> = self.latencies.iter().map(|(_, took)| *took).collect();
        sorted.sort_unstable();
        let percentile = |percent: usize| ms(sorted[(sorted.len() * percent).div_ceil(100) - 1]);
        let point = Point {
            time,
            records_per_second: (records - before) as f32 / (now - then).as_secs_f32(),
            processing_ms: self.longest_step.take().map(ms),
            latency_ms: (!sorted.is_empty()).then(|| [50, 99, 100].map(percentile)),
        };
        push_bounded(&mut self.points, point, MOST_POINTS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_hold_rates_and_percentiles_and_only_the_latest_are_kept() {
        let (mut history, start) = (History::default(), Instant::now());
        history.add_point(start, 0, 0);
        for millis in 1..=200 {
            history.record(Latency::EndToEnd, Duration::from_millis(millis), start);
            history.record(Latency::Processing, Duration::from_millis(millis), start);
        }
        history.add_point(start + Duration::from_secs(2), 2000, 50);
        let point = history.points[0];
        assert_eq!(point.records_per_second, 25.0);
        assert_eq!(point.processing_ms, Some(200.0));
        assert_eq!(point.latency_ms, Some([100.0, 198.0, 200.0]));

        for second in 3..2000 {
            history.add_point(start + Duration::from_secs(second), 0, 50);
        }
        assert_eq!(history.points.len(), MOST_POINTS);
        let point = history.points[0];
        assert_eq!((point.processing_ms, point.latency_ms), (None, None));
    }
}

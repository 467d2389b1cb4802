//! How fast a total has grown lately.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How far back "lately" goes.
const SPAN: Duration = Duration::from_millis(9500);

/// Samples of a total, from now back to the first that is older than the span.
#[derive(Default)]
pub(crate) struct Trend(Mutex<VecDeque<(Instant, f64)>>);

impl Trend {
    pub fn sample(&self, now: Instant, total: f64) {
        let mut samples = self.0.lock();
        samples.push_back((now, total));
        while samples.get(1).is_some_and(|(then, _)| now - *then >= SPAN) {
            samples.pop_front();
        }
    }

    pub fn per_second(&self) -> f64 {
        let samples = self.0.lock();
        match (samples.front(), samples.back()) {
            (Some(first), Some(last)) if last.0 > first.0 => {
                (last.1 - first.1) / (last.0 - first.0).as_secs_f64()
            }
            _ => 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_burst_is_forgotten() {
        let (trend, start) = (Trend::default(), Instant::now());
        trend.sample(start, 0.0);
        assert_eq!(trend.per_second(), 0.0);
        for second in 1..=1000 {
            let total = 1e6 + 5.0 * second as f64;
            trend.sample(start + Duration::from_secs(second), total);
        }
        assert_eq!(trend.per_second(), 5.0);
        assert_eq!(trend.0.lock().len(), 11);
    }
}

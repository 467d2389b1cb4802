//! Whether a source is behind, and how long it will take to catch up.

use std::time::Instant;

use serde::Serialize;

/// Follows one source from survey to survey, in whatever unit it counts.
#[derive(Default)]
pub(super) struct Backlog {
    /// How much had been read at the last survey, and how much was left.
    last: (u64, u64),
    /// The most that was left since it last kept up, and when.
    peak: Option<(u64, Instant)>,
    pub estimate: Option<Estimate>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub(super) struct Estimate {
    /// Records, or bytes of files.
    pub left: u64,
    pub is_in_bytes: bool,
    /// How much of the backlog is gone, from 0 to 1.
    pub done: f64,
    /// `None` if it does not shrink.
    pub seconds_left: Option<f64>,
}

impl Backlog {
    pub fn note(&mut self, read: u64, left: u64, is_in_bytes: bool, now: Instant) {
        let (read_before, left_before) = std::mem::replace(&mut self.last, (read, left));
        // A busy source always has a little unread. It is behind if that is still there next time.
        let is_behind = left > 0 && read < read_before + left_before;
        let (peak, then) = match self.peak {
            Some(peak) if is_behind && left < peak.0 => peak,
            _ => *self.peak.insert((left, now)),
        };
        let gone = (peak - left) as f64;
        self.estimate = is_behind.then(|| Estimate {
            left,
            is_in_bytes,
            done: gone / peak as f64,
            seconds_left: (gone > 0.0).then(|| (now - then).as_secs_f64() * left as f64 / gone),
        });
    }

    pub fn read(&self) -> u64 {
        self.last.0
    }

    pub fn has_unread(&self) -> bool {
        self.last.1 > 0
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The estimate after a survey each second, of what was read and left.
    fn after(surveys: &[(u64, u64)]) -> Option<(f64, Option<f64>)> {
        let (mut backlog, start) = (Backlog::default(), Instant::now());
        for (second, (read, left)) in (0..).zip(surveys) {
            backlog.note(*read, *left, false, start + Duration::from_secs(second));
        }
        backlog.estimate.map(|it| (it.done, it.seconds_left))
    }

    #[test]
    fn a_source_that_keeps_up_has_no_backlog_however_busy() {
        assert_eq!(after(&[(0, 900), (50_000, 700), (100_000, 1200)]), None);
        assert_eq!(after(&[(0, 1000), (500, 500), (1000, 0)]), None);
    }

    #[test]
    fn time_left_allows_for_what_still_arrives() {
        let surveys = [(0, 1000), (300, 900), (600, 800)];
        assert_eq!(after(&surveys), Some((0.2, Some(8.0))));
        assert_eq!(after(&[(0, 1000), (300, 1100)]), Some((0.0, None)));
    }
}

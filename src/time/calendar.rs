//! Multiples of a length of time, where days may end at local midnight.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Offset, TimeZone};

use super::{Time, floor};

pub(super) const DAY: i64 = 86_400_000;

/// With a zone, whole days count on its wall clock, and last 23 to 25 hours. All else is absolute.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Calendar(Option<Tz>);

impl Calendar {
    /// `zone` is an IANA name or an offset, read from the same database as SQL's date functions use.
    #[cfg(any(feature = "sql", test))]
    pub fn new(zone: &str) -> Option<Self> {
        zone.parse().ok().map(|zone| Self(Some(zone)))
    }

    fn offset(&self, time: Time) -> i64 {
        let at = self.0.zip(DateTime::from_timestamp_millis(time));
        at.map_or(0, |(zone, time)| {
            1000 * i64::from(
                zone.offset_from_utc_datetime(&time.naive_utc())
                    .fix()
                    .local_minus_utc(),
            )
        })
    }

    /// The first instant at which the wall clock reads `local`, or has skipped it.
    fn instant(&self, local: Time) -> Time {
        let candidates = [local - DAY, local + DAY].map(|near| local - self.offset(near));
        candidates
            .into_iter()
            .filter(|time| time + self.offset(*time) >= local)
            .min()
            .unwrap_or(candidates[0])
    }

    pub(super) fn is_local(&self, length: i64) -> bool {
        self.0.is_some() && length % DAY == 0
    }

    /// The greatest multiple of `step` that is not after `time`.
    pub fn floor(&self, time: Time, step: i64) -> Time {
        if self.is_local(step) {
            self.instant(floor(time + self.offset(time), step))
        } else {
            floor(time, step)
        }
    }

    /// The least multiple of `step` that is not before `time`.
    pub fn ceil(&self, time: Time, step: i64) -> Time {
        self.add(self.floor(time - 1, step), step)
    }

    /// `length` after `time`, which must be a midnight if `length` is whole days.
    pub fn add(&self, time: Time, length: i64) -> Time {
        if self.is_local(length) {
            self.instant(floor(time + self.offset(time), DAY) + length)
        } else {
            time + length
        }
    }

    /// Numbers the multiples of `step`. Neighbours differ by one.
    pub fn number(&self, time: Time, step: i64) -> i64 {
        (time
            + if self.is_local(step) {
                self.offset(time)
            } else {
                0
            })
        .div_euclid(step)
    }

    /// The longest length of which every midnight from 1980 to 2060 is a multiple.
    #[cfg(any(feature = "sql", test))]
    pub fn grid(&self) -> i64 {
        (10 * 365..90 * 365).step_by(14).fold(DAY, |grid, day| {
            super::gcd(grid, self.offset(day * DAY).abs())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Time {
        text.parse::<jiff::Timestamp>().unwrap().as_millisecond()
    }

    #[test]
    fn days_follow_the_wall_clock() {
        let berlin = Calendar::new("Europe/Berlin").unwrap();
        let (start, end) = (time("2024-03-30T23:00:00Z"), time("2024-03-31T22:00:00Z"));
        assert_eq!(
            (berlin.ceil(start, DAY), berlin.ceil(start + 1, DAY)),
            (start, end)
        );
        assert_eq!(
            (berlin.floor(end - 1, DAY), berlin.add(end, -DAY)),
            (start, start)
        );
        assert_eq!(berlin.number(end, DAY) - berlin.number(start, DAY), 1);
        assert_eq!(berlin.grid(), 3_600_000);
    }

    #[test]
    fn a_midnight_that_is_skipped_or_repeated_ends_one_day() {
        let santiago = Calendar::new("America/Santiago").unwrap();
        let skipped = time("2024-09-08T04:00:00Z");
        assert_eq!(santiago.ceil(skipped - 5, DAY), skipped);
        assert_eq!(santiago.ceil(skipped, DAY), skipped);
        assert_eq!(santiago.add(skipped, DAY), time("2024-09-09T03:00:00Z"));
        assert_eq!(
            santiago.ceil(time("2024-04-07T02:30:00Z"), DAY),
            time("2024-04-07T04:00:00Z")
        );
    }
}

//! Batch times, pane boundaries and watermarks.

mod calendar;
mod duration;
mod timeline;
mod wall_clock;
mod window;

pub(crate) use calendar::Calendar;
pub(crate) use duration::{describe, millis, parse_duration};
pub use duration::{hours, milliseconds, minutes, seconds};
pub use timeline::EventTime;
pub(crate) use timeline::{Standing, Timeline};
pub use wall_clock::WallClock;
pub(crate) use window::{Placement, Stamp, Window};

/// Milliseconds since the Unix epoch.
pub type Time = i64;

/// Before every record. Far enough from `i64::MIN` that adding or taking a window is safe.
pub(crate) const DAWN: Time = i64::MIN / 4;
/// After every record.
pub(crate) const NEVER: Time = i64::MAX / 4;

/// The greatest multiple of `step` that is not after `time`.
pub(crate) fn floor(time: Time, step: i64) -> Time {
    time - time.rem_euclid(step)
}

/// The least multiple of `step` that is not before `time`.
pub(crate) fn ceil(time: Time, step: i64) -> Time {
    floor(time + step - 1, step)
}

/// The batch at time *t* holds [*t* − `interval`, *t*).
pub(crate) fn batch_of(time: Time, interval: i64) -> Time {
    floor(time, interval) + interval
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(feature = "sql")]
pub(crate) fn lcm(a: i64, b: i64) -> i64 {
    (a / gcd(a, b)).saturating_mul(b).min(NEVER)
}

/// RFC 3339 in UTC, for messages.
pub(crate) fn rfc3339(time: Time) -> String {
    jiff::Timestamp::from_millisecond(time).map_or_else(|_| format!("{time} ms"), |t| t.to_string())
}

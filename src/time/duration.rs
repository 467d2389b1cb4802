//! Lengths of time, as programs and job files write them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// No length of time may exceed this, which keeps all time arithmetic far from overflow.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);

/// Spark's `Milliseconds(n)`.
pub const fn milliseconds(n: u64) -> Duration {
    Duration::from_millis(n)
}

/// Spark's `Seconds(n)`.
pub const fn seconds(n: u64) -> Duration {
    Duration::from_secs(n)
}

/// Spark's `Minutes(n)`.
pub const fn minutes(n: u64) -> Duration {
    Duration::from_secs(n * 60)
}

/// `n` hours.
pub const fn hours(n: u64) -> Duration {
    Duration::from_secs(n * 3600)
}

/// Whole milliseconds, held to the longest length.
pub(crate) fn millis(duration: Duration) -> i64 {
    duration.min(LONGEST).as_millis() as i64
}

/// Reads `"500ms"`, `"1h 30m"`, `"2 days"` and ISO 8601 durations.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let span: Span = (text.trim().to_lowercase().parse())
        .map_err(|_| format!("\"{text}\" is not a length of time"))?;
    let signed = (span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .map_err(|_| format!("\"{text}\" has no fixed length, as months and years vary"))?;
    let duration = Duration::try_from(signed).map_err(|_| format!("\"{text}\" is negative"))?;
    if duration > LONGEST {
        return Err(format!("\"{text}\" is longer than the limit of 100 years"));
    }
    if duration.subsec_nanos() % 1_000_000 != 0 {
        return Err(format!("\"{text}\" is not a whole number of milliseconds"));
    }
    Ok(duration)
}

/// Writes `length` milliseconds in the largest unit that divides it.
pub(crate) fn describe(length: i64) -> String {
    let units = [
        (86_400_000, "d"),
        (3_600_000, "h"),
        (60_000, "m"),
        (1000, "s"),
    ];
    let fitting = units
        .into_iter()
        .find(|(unit, _)| length != 0 && length % unit == 0);
    let (unit, name) = fitting.unwrap_or((1, "ms"));
    format!("{}{name}", length / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        let cases = [
            ("500ms", 500),
            ("1.5s", 1500),
            ("10m", 600_000),
            ("1h 30m", 5_400_000),
            ("2 Days", 172_800_000),
            ("PT5S", 5000),
        ];
        for (text, expected) in cases {
            assert_eq!(parse_duration(text).map(millis), Ok(expected), "{text}");
        }
    }

    #[test]
    fn names_the_cause_of_a_refusal() {
        let cases = [
            ("5", "not a length"),
            ("-1s", "negative"),
            ("1mo", "vary"),
            ("5us", "whole number"),
        ];
        for (text, cause) in cases {
            assert!(parse_duration(text).unwrap_err().contains(cause), "{text}");
        }
    }
}

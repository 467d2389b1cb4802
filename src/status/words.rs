//! Amounts, rounded for a person to read.

use bytesize::ByteSize;

use super::backlog::Estimate;

pub(super) fn duration(seconds: f64) -> String {
    match seconds {
        ..100.0 => format!("{:.0} s", seconds.max(1.0)),
        ..6000.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.0} h", seconds / 3600.0),
    }
}

pub(super) fn count(count: f64) -> String {
    match count {
        ..10_000.0 => format!("{count:.0}"),
        ..999_500.0 => format!("{:.0}k", count / 1e3),
        _ => format!("{:.1}M", count / 1e6),
    }
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// What is left of a backlog.
pub(super) fn left(backlog: &Estimate) -> String {
    match backlog.left {
        bytes if backlog.is_in_bytes => ByteSize(bytes).to_string(),
        1 => "1 record".to_owned(),
        records => format!("{} records", count(records as f64)),
    }
}

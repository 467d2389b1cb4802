//! Which sampled columns are times, and which of them says when a record happened.

use std::ops::Range;

use serde_json::Value;

use super::columns::{Column, Kind, each_plain};
use crate::format::TimeFormat;
use crate::job::quoting::toml_string;
use crate::sql::UTC;
use crate::time::{EventTime, Time, millis};

/// The years 1995 to 2100. A number outside them is no time.
const LIKELY: Range<Time> = 788_918_400_000..4_102_444_800_000;
/// Words that make a name one of a time, the likeliest for an event's first.
const WORDS: [&str; 14] = [
    "ts",
    "timestamp",
    "time",
    "datetime",
    "eventtime",
    "occurred",
    "created",
    "at",
    "date",
    "when",
    "epoch",
    "updated",
    "ms",
    "millis",
];
/// Dates and times of day that `timestamp_format` is tried with, in every pairing.
const DATES: [&str; 8] = [
    "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%b/%Y", "%d %b %Y", "%Y-%m-%d",
];
const CLOCKS: [&str; 6] = [
    " %H:%M:%S%.f",
    " %H:%M",
    " %I:%M:%S %p",
    " %I:%M %p",
    ":%H:%M:%S %z",
    "",
];

/// A column that holds times.
pub(super) struct TimeColumn {
    pub path: Vec<String>,
    /// Each with the number of its row.
    pub times: Vec<(usize, Time)>,
    pub is_date: bool,
}

/// Gives the columns of times their type. Returns the likeliest for event time, and the
/// `timestamp_format` that they need.
pub(super) fn find(
    columns: &mut [Column<'_>],
    rows: usize,
    notes: &mut Vec<String>,
) -> (Option<TimeColumn>, Option<String>) {
    let mut found = retype(columns, None);
    // One format serves all of a source's TIMESTAMP columns.
    let pattern = found
        .iter()
        .all(|column| column.is_date)
        .then(|| pattern(columns, notes))
        .flatten();
    if pattern.is_some() {
        found.extend(retype(columns, pattern.as_deref()));
    }
    let latest = jiff::Timestamp::now().as_millisecond() + millis(EventTime::default().max_ahead);
    found.retain(|column| {
        let usable = column.times.iter().filter(|(_, time)| *time <= latest);
        is_most(usable.count(), rows)
    });
    let likeliest = found.into_iter().min_by_key(|column| {
        let rank = rank(&column.path[column.path.len() - 1]);
        (
            column.is_date,
            rank.unwrap_or(WORDS.len()),
            column.path.len(),
        )
    });
    (likeliest, pattern)
}

fn is_most(part: usize, all: usize) -> bool {
    part > 0 && 10 * part >= 9 * all
}

fn retype(columns: &mut [Column<'_>], pattern: Option<&str>) -> Vec<TimeColumn> {
    let mut found = Vec::new();
    each_plain(columns, &[], &mut |path, column| {
        let Some(times) = read(column, pattern) else {
            return;
        };
        let has_no_clock = |(_, value): &(usize, &Value)| {
            value
                .as_str()
                .is_some_and(|text| !text.contains(':') && text.parse::<f64>().is_err())
        };
        let is_date = column.values.iter().all(has_no_clock);
        column.kind = Kind::Plain(if is_date { "DATE" } else { "TIMESTAMP" });
        found.push(TimeColumn {
            path,
            times,
            is_date,
        });
    });
    found
}

/// The times in `column`, if most of its values are times. A number is one only by its name and size.
fn read(column: &Column<'_>, pattern: Option<&str>) -> Option<Vec<(usize, Time)>> {
    let (format, is_named) = (
        TimeFormat::new(UTC, pattern).ok()?,
        rank(&column.name).is_some(),
    );
    let time = |(row, value): &(usize, &Value)| {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), |text| text.trim().to_owned());
        let time = format.parse(&text).ok()?.div_euclid(1000);
        (text.parse::<f64>().is_err() || (is_named && LIKELY.contains(&time)))
            .then_some((*row, time))
    };
    // Most columns show at once that they hold no times.
    column.values.iter().take(20).find_map(time)?;
    let times: Vec<_> = column.values.iter().filter_map(time).collect();
    (!column.is("DATE") && is_most(times.len(), column.values.len())).then_some(times)
}

/// The one format that reads the first column that any does. The order of 01/02/2027 is not guessed.
fn pattern(columns: &mut [Column<'_>], notes: &mut Vec<String>) -> Option<String> {
    let mut found = None;
    each_plain(columns, &[], &mut |_, column| {
        if found.is_some() || !column.is("TEXT") {
            return;
        }
        let patterns = DATES
            .iter()
            .flat_map(|date| CLOCKS.map(|clock| format!("{date}{clock}")));
        let mut fitting: Vec<_> = patterns
            .filter_map(|pattern| Some((read(column, Some(&pattern))?.len(), pattern)))
            .collect();
        let most = fitting.iter().map(|(count, _)| *count).max();
        fitting.retain(|(count, _)| Some(*count) == most);
        match &fitting[..] {
            [] => {}
            [(_, only)] => found = Some(only.clone()),
            [(_, one), (_, other), ..] => notes.push(format!(
                "{} is TEXT, as its day or its month may come first. To use it, declare it as TIMESTAMP, \
                 and set timestamp_format to \"{one}\" or \"{other}\".",
                toml_string(&column.name)
            )),
        }
    });
    found
}

/// The place in [`WORDS`] of the likeliest word in a name such as `created_at` or `eventTime`.
fn rank(name: &str) -> Option<usize> {
    let (mut spaced, mut follows_lower_case) = (String::new(), false);
    for char in name.chars() {
        spaced.extend((char.is_uppercase() && follows_lower_case).then_some(' '));
        spaced.extend(char.to_lowercase());
        follows_lower_case = char.is_lowercase();
    }
    let words = spaced.split(|char: char| !char.is_alphabetic());
    words
        .filter_map(|word| WORDS.iter().position(|known| *known == word))
        .min()
}

//! The simulated job, and what its sinks end up with.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::fate::Fate;
use super::folder::Folder;
use super::input::{DELAY, Event, INTERVAL, Input, Log};
use super::source::LogSource;
use super::table::{Row, Table};
use crate::engine::{DEAD_LETTERS, DeadLetter, Graph, Record};
use crate::time::Time;
use crate::{EventTime, Feed, Mode, Result, Settings, StreamingContext, Until, WallClock};

/// A length and a slide, in batches.
pub(super) type Shape = (Time, Time);

pub(super) const SUMS: Shape = (6, 2);
/// Over the results of [`SUMS`].
pub(super) const PEAKS: Shape = (4, 4);
pub(super) const TRAILS: Shape = (16, 8);
pub(super) const COUNTS: Shape = (2, 1);
pub(super) const ARRIVALS: Shape = (3, 1);

/// The values under each sink and key, in the order written. `None` deletes the key.
///
/// The order of different keys within a window depends on parallelism, so it is left out.
pub(super) type Results = BTreeMap<(&'static str, String), Vec<Option<String>>>;

/// Whether the sink `copies` refuses a row, which is a key and an id as JSON.
pub(super) fn is_refused(row: &str) -> bool {
    row.ends_with("7]")
}

/// What is the same in every run about a dead letter. The step of a refused row is not.
pub(super) fn describe_letter(source: &str, position: &str, record: &str) -> String {
    let position = if source == "copies" { "" } else { position };
    format!("{source} {position} {record}")
}

pub(super) struct Sinks {
    sums: Table,
    peaks: Table,
    trails: Folder,
    counts: Table,
    copies: Table,
    arrivals: Folder,
    dead_letters: Folder,
}

impl Sinks {
    pub fn new(fate: &Arc<Fate>) -> Self {
        let table = || Table::new(fate, |_| false);
        Self {
            sums: table(),
            peaks: table(),
            trails: Folder::new(fate),
            counts: table(),
            copies: Table::new(fate, is_refused),
            arrivals: Folder::new(fate),
            dead_letters: Folder::new(fate),
        }
    }

    pub fn results(&self) -> Results {
        let mut results = Results::new();
        for (sink, rows) in [
            ("sums", self.sums.rows()),
            ("peaks", self.peaks.rows()),
            ("trails", self.trails.rows()),
            ("counts", self.counts.rows()),
            ("copies", self.copies.rows()),
            ("arrivals", self.arrivals.rows()),
        ] {
            for Row { key, value } in rows {
                let first_field = || Some(value.as_ref()?.split('"').nth(1)?.to_owned());
                let key = key.or_else(first_field).expect("every row is a pair");
                results.entry((sink, key)).or_default().push(value);
            }
        }
        for row in self.dead_letters.rows() {
            let letter: DeadLetter = serde_json::from_str(&row.value.unwrap()).unwrap();
            let key = describe_letter(&letter.source, &letter.position, &letter.record.unwrap());
            results.entry((DEAD_LETTERS, key)).or_default().push(None);
        }
        results
    }
}

fn batches(count: Time) -> Duration {
    Duration::from_millis((count * INTERVAL) as u64)
}

/// The job as one process builds it, with a parallelism of its own.
pub(super) fn build(
    fate: &Arc<Fate>,
    input: &Input,
    sinks: &Sinks,
    wall_clock: WallClock,
) -> Result<(Graph, Settings)> {
    let mut settings = Settings::new("simulation", batches(1));
    settings.parallelism = fate.pick(1..5);
    settings.until = Until::Drained;
    settings.wall_clock = wall_clock;
    let context = StreamingContext::with_settings(settings);
    context.dead_letters(sinks.dead_letters.clone());
    let source = |log: &Log| LogSource {
        fate: fate.clone(),
        log: log.clone(),
    };
    let line = |record: &Record<'_>| String::from_utf8(record.value.to_vec());

    let parse = move |record: &Record<'_>| {
        let event = line(record).ok().and_then(|line| Event::parse(&line));
        event.ok_or("it is no event")
    };
    let rules = EventTime::with_delay(Duration::from_millis(DELAY as u64));
    let feed = Feed::with(source(&input.events), parse).event_time(rules, |event| event.time);
    let ids = context
        .stream("events", feed)
        .map(|event| (event.key, event.id));
    ids.sink("copies", sinks.copies.clone());

    let sums = ids.reduce_by_key_and_window_with_inverse(
        |a, b| a + b,
        |a, b| a - b,
        batches(SUMS.0),
        batches(SUMS.1),
    );
    sums.sink("sums", sinks.sums.clone());
    sums.map(|(_, sum)| ("all".to_owned(), sum))
        .reduce_by_key_and_window(i64::max, batches(PEAKS.0), batches(PEAKS.1))
        .sink("peaks", sinks.peaks.clone());
    ids.map(|(key, id)| (key, format!("{id};")))
        .reduce_by_key_and_window(|a, b| a + &b, batches(TRAILS.0), batches(TRAILS.1))
        .sink("trails", sinks.trails.clone());
    ids.map(|(key, _)| (key, 1))
        .reduce_by_key_and_window(|a, b| a + b, batches(COUNTS.0), batches(COUNTS.1))
        .keyed_sink("counts", sinks.counts.clone(), Mode::Mirror, |(key, _)| {
            key.clone()
        });

    // Which windows hold a record depends on when it is read, but how many do does not.
    context
        .stream("lines", Feed::with(source(&input.arrivals), line))
        .map(|line| (line, 1))
        .reduce_by_key_and_window(|a, b| a + b, batches(ARRIVALS.0), batches(ARRIVALS.1))
        .sink("arrivals", sinks.arrivals.clone());
    context.into_graph()
}

//! `expect.NAME`, and how results differ from it.

use std::collections::BTreeMap;
use std::rc::Rc;

use arrow::datatypes::{FieldRef, Fields};
use serde_json::Value;
use serde_json::value::to_raw_value;

use super::rows::{self, Object};
use super::{Case, Verdict};
use crate::engine::{DEAD_LETTERS, Encoding, Graph, Output};
use crate::format::{Form, Mode, Outlet, TimeFormat};
use crate::job::formats::text_column;
use crate::job::is_same;
use crate::job::order::Planned;
use crate::job::sinks::find_stream;
use crate::job::streams::Clock;
use crate::runtime::{Section, suggest};
use crate::sql::Destination;

/// How many differing rows of one stream are shown.
const SHOWN_ROWS: usize = 40;
/// How many dead letters are shown, of those that a test says nothing of.
const SHOWN_LETTERS: usize = 5;
const LETTER_FIELDS: [&str; 5] = ["source", "position", "reason", "stream", "record"];

/// The rows that a stream must emit, over all its slides and in any order.
pub(super) struct Expectation {
    name: String,
    /// `None` for dead letters that the test says nothing of.
    rows: Option<Vec<Object>>,
    /// Those that some row names. The others are not compared.
    columns: Fields,
    are_letters: bool,
    times: TimeFormat,
}

impl<'a> Case<'a> {
    /// Adds to `graph` a sink for each expectation, that for dead letters last.
    pub(super) fn add_sinks(
        &mut self,
        clock: &Clock,
        streams: &mut Planned<'a>,
        graph: &mut Graph,
    ) {
        let times = TimeFormat::new(&clock.zone, None).expect("the zone has been checked");
        let mut letters = Expectation {
            name: DEAD_LETTERS.to_owned(),
            rows: None,
            columns: LETTER_FIELDS.map(text_column).into(),
            are_letters: true,
            times: times.clone(),
        };
        let sections = self.expect.iter();
        for (section, (name, value)) in sections.flat_map(|s| s.entries().map(move |e| (s, e))) {
            if name == DEAD_LETTERS && !streams.sound.iter().any(|stream| stream.name == name) {
                let (rows, columns) = read_rows(section, name, value, &letters.columns);
                (letters.rows, letters.columns) = (Some(rows), columns);
                continue;
            }
            let Some(index) = stream_called(section, name, clock, streams) else {
                continue;
            };
            let stream = &mut streams.sound[index];
            let (rows, columns) = read_rows(section, name, value, stream.query.schema.fields());
            let (sink, form) = (graph.add_sink(name, None), Form::Stored(Encoding::Json));
            stream.readers.destinations.push(Destination {
                outlet: Outlet::new(sink, name, form, Mode::Append),
                key: Vec::new(),
            });
            self.expectations.push(Expectation {
                name: name.to_owned(),
                rows: Some(rows),
                columns,
                are_letters: false,
                times: times.clone(),
            });
        }
        graph.add_sink(DEAD_LETTERS, None);
        self.expectations.push(letters);
    }
}

fn stream_called<'a>(
    section: &Rc<Section<'a>>,
    name: &str,
    clock: &Clock,
    streams: &mut Planned<'a>,
) -> Option<usize> {
    let sources = &streams.catalog.relations[..clock.times.len()];
    let names = (streams.sound.iter().map(|stream| &stream.name))
        .chain(sources.iter().map(|source| &source.name))
        .chain(&streams.broken)
        .map(String::as_str);
    if !names.clone().any(|known| is_same(known, name)) {
        let hint = suggest(name, "the job has", names.chain([DEAD_LETTERS]));
        section.complain(name, format!("there is no stream `{name}`"), hint);
        return None;
    }
    find_stream(section, name, clock, streams)
}

/// The rows under `key`, and those of the `columns` that they name. No rows stand for all columns.
fn read_rows<'a>(
    section: &Section<'a>,
    key: &str,
    value: &'a Value,
    columns: &Fields,
) -> (Vec<Object>, Fields) {
    let mut objects = Vec::<Object>::new();
    for (index, row) in rows::list(section, key, value).iter().enumerate() {
        let place = format!("{key}[{index}]");
        let Ok(object) = serde_json::from_str::<Object>(&rows::text(row)) else {
            let hint = "write it like { page = \"home\", n = 2 }";
            section.complain(
                &place,
                "this row is neither a table nor a JSON object",
                hint,
            );
            continue;
        };
        let names = || columns.iter().map(|column| column.name().as_str());
        for name in object
            .keys()
            .filter(|name| !names().any(|n| is_same(n, name)))
        {
            let hint = suggest(name, "its columns are", names());
            section.complain(&place, format!("`{key}` has no column `{name}`"), hint);
        }
        objects.push(object);
    }
    let is_named = |column: &&FieldRef| {
        objects.is_empty()
            || objects
                .iter()
                .any(|row| rows::field(row, column.name()).is_some())
    };
    let named = columns.iter().filter(is_named).cloned().collect();
    (objects, named)
}

impl Expectation {
    /// Adds to `verdict` how `output` differs.
    pub fn judge(&self, output: &Output, verdict: &mut Verdict) {
        let values = Output::messages(&output.0).filter_map(|message| message.value);
        let emitted =
            values.map(|json| serde_json::from_slice(json).expect("rows are JSON objects"));
        let spell = |row: &Object| rows::spell_row(row, &self.columns, &self.times);
        let Some(expected) = &self.rows else {
            let letters = emitted.map(|row| format!("dead letter: {}", spell(&row)));
            return verdict
                .lines
                .extend(first(SHOWN_LETTERS, letters.collect()));
        };

        // By row, how many more times it was emitted than expected. Its order puts like rows together.
        let mut surplus = BTreeMap::<String, i64>::new();
        for row in expected {
            *surplus.entry(spell(row)).or_default() -= 1;
        }
        for mut row in emitted {
            if self.are_letters {
                shorten_reason(&mut row, expected);
            }
            *surplus.entry(spell(&row)).or_default() += 1;
        }
        surplus.retain(|_, count| *count != 0);
        if surplus.is_empty() {
            return;
        }
        let missing: i64 = surplus.values().map(|count| (-count).max(0)).sum();
        let extra: i64 = surplus.values().map(|count| *count.max(&0)).sum();
        verdict.passed = false;
        verdict.lines.push(format!(
            "{}: {} as expected, {missing} missing (-), {extra} not expected (+)",
            self.name,
            expected.len() as i64 - missing
        ));
        let line = |(row, count): (String, i64)| {
            let sign = if count < 0 { '-' } else { '+' };
            match count.abs() {
                1 => format!("{sign} {row}"),
                times => format!("{sign} {row}  ({times} times)"),
            }
        };
        verdict
            .lines
            .extend(first(SHOWN_ROWS, surplus.into_iter().map(line).collect()));
    }
}

/// A test need give only part of a dead letter's reason.
fn shorten_reason(letter: &mut Object, expected: &[Object]) {
    let reason = |row| serde_json::from_str::<String>(rows::field(row, "reason")?.get()).ok();
    let whole = reason(letter).unwrap_or_default();
    let parts = expected.iter().filter_map(reason);
    if let Some(part) = parts
        .filter(|part| whole.contains(part))
        .max_by_key(String::len)
    {
        let part = to_raw_value(&part).expect("text has a JSON form");
        letter.insert("reason".to_owned(), part);
    }
}

fn first(count: usize, mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > count {
        let more = lines.split_off(count).len();
        lines.push(format!("and {more} more"));
    }
    lines
}

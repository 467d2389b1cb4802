//! `input.NAME`: rows that stand in for a source or a table.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use serde_json::Value;

use super::rows;
use crate::connectors::table::Table;
use crate::engine::{DeadLetter, Source};
use crate::format::{Decoder, Decoding, Dialect, Inference, TimeFormat};
use crate::job::streams::Clock;
use crate::job::{formats, is_same, loaders};
use crate::runtime::{Section, suggest};
use crate::sql::{Catalog, SourceReader};
use crate::testing::{Arrival, MemoryRecords, OwnedRecord, Unplugged};
use crate::time::Time;

/// Under arrival time every slide fires, so a test's length must have a bound.
const MOST_BATCHES: i64 = 1_000_000;
/// The greatest `_repeat` of a row.
const MOST_COPIES: i32 = 10_000;

pub(in crate::job) struct Inputs<'a> {
    own: Option<&'a Section<'a>>,
    /// Those of all the file's tests.
    all: &'a [Option<Section<'a>>],
    /// The sources and tables that can take rows.
    names: Vec<String>,
    sources: usize,
    pub(super) arrivals: Vec<Arrival>,
}

/// The key that names `name` in `input`, and its rows.
fn rows_for<'a>(input: &Section<'a>, name: &str) -> Option<(&'a str, &'a [Value])> {
    let (key, value) = input.entries().find(|(key, _)| is_same(key, name))?;
    Some((key, rows::list(input, key, value)))
}

fn kind(section: &Section<'_>) -> String {
    section
        .text("type")
        .unwrap_or_default()
        .trim()
        .to_lowercase()
}

impl<'a> Inputs<'a> {
    pub(super) fn new(own: Option<&'a Section<'a>>, all: &'a [Option<Section<'a>>]) -> Self {
        Self {
            own,
            all,
            names: Vec::new(),
            sources: 0,
            arrivals: Vec::new(),
        }
    }

    fn given(&self, name: &str) -> Option<(&'a Section<'a>, (&'a str, &'a [Value]))> {
        Some((self.own?, rows_for(self.own?, name)?))
    }

    /// Takes the rows for the source in `section`, and gives what stands in for its connector.
    pub fn source(
        &mut self,
        section: &Section<'_>,
        reader: &mut SourceReader,
        zone: &str,
    ) -> Box<dyn Source> {
        let (name, source) = (reader.name().to_owned(), self.sources);
        let (topics, follows) =
            section.leniently(|| (section.list("topics"), section.flag("follow")));
        let topic = topics.into_iter().flatten().next();
        let is_finite = kind(section) == "file" && follows != Some(true);
        if let Some((input, (key, rows))) = self.given(&name) {
            reader.decode_with(|decoding, times| {
                (decoding_of(input, key, rows, decoding), times.or_standard())
            });
            let times = TimeFormat::new(zone, None).expect("the zone has been checked");
            let topic = topic.as_ref().unwrap_or(&name);
            let mut offset = 0;
            for (index, row) in rows.iter().enumerate() {
                match records(row, topic, offset, &times) {
                    Ok(records) => {
                        offset += records.records.len() as i64;
                        self.arrivals.push(Arrival {
                            source,
                            time: None,
                            records,
                        });
                    }
                    Err(cause) => input.complain(
                        &format!("{key}[{index}]"),
                        cause,
                        "correct it, or leave it out",
                    ),
                }
            }
        }
        self.names.push(name);
        self.sources += 1;
        Box::new(Unplugged { is_finite })
    }

    /// Whether the test's rows stand in for the table in `section`. A file that it gives none for is read.
    pub fn replaces_table(&mut self, name: &str, section: &Section<'_>) -> bool {
        let kind = kind(section);
        self.names
            .extend((kind != "stream").then(|| name.to_owned()));
        kind == "kafka" || kind == "postgres" || (kind == "file" && self.given(name).is_some())
    }

    /// The table in `section`, filled with the test's rows. `None` after a mistake.
    pub fn table(&self, name: &str, section: &Section<'_>, catalog: &Catalog) -> Option<Table> {
        let kind = kind(section);
        let columns = self.table_columns(name, &kind, section, catalog)?;
        let table = Table::empty(Arc::new(Schema::new(columns.clone())));
        let Some((input, (key, rows))) = self.given(name) else {
            return Some(table);
        };
        let mut values: Vec<_> = rows.iter().enumerate().rev().collect();
        if kind == "kafka" {
            let mut keys = HashSet::new();
            values.retain(|(_, row)| {
                row.get("_key")
                    .is_none_or(|key| keys.insert(rows::text(key)))
            });
        }
        let (indices, values): (Vec<_>, Vec<_>) = values
            .into_iter()
            .rev()
            .map(|(index, row)| (index, rows::text(row)))
            .unzip();
        let times = formats::times(section, catalog)?.or_standard();
        let mut decoder = Decoder::new(&Decoding::Json, &times, &columns, |_| true);
        let mut complain = |DeadLetter {
                                position, reason, ..
                            }| {
            let offset = position
                .rsplit('@')
                .next()
                .and_then(|offset| offset.parse::<usize>().ok());
            let place = format!("{key}[{}]", indices[offset.unwrap_or(0)]);
            input.complain(&place, reason, "a table's rows must fit its columns");
        };
        let filled = table.fill(
            &mut decoder,
            &MemoryRecords::of_values(0, 0, &values),
            &mut complain,
        );
        filled.unwrap_or_else(|error| input.complain(key, error.to_string(), "correct the rows"));
        Some(table)
    }

    /// The columns that a run would have, as far as those are known here, or else those of the tests' rows.
    fn table_columns(
        &self,
        name: &str,
        kind: &str,
        section: &Section<'_>,
        catalog: &Catalog,
    ) -> Option<Vec<FieldRef>> {
        let loaded = ["file", "kafka"]
            .contains(&kind)
            .then(|| section.leniently(|| loaders::read(section, catalog, kind == "kafka")));
        if let Some((table, _)) = loaded.flatten() {
            return Some(table.rows().schema().fields().to_vec());
        }
        if section.has("columns") {
            return formats::columns(section, catalog);
        }
        let lists = self
            .all
            .iter()
            .flatten()
            .filter_map(|input| rows_for(input, name));
        let values: Vec<_> = lists.flat_map(|(_, rows)| rows).map(rows::text).collect();
        let mut inference = Inference::new(false);
        inference.add(&MemoryRecords::of_values(0, 0, &values));
        let columns = inference
            .finish()
            .ok()
            .filter(|columns| !columns.is_empty());
        if columns.is_none() {
            let hint = format!("declare `columns`, or give a test input.{name} = [{{ … }}]");
            section.complain("", "no test says what columns this table has", hint);
        }
        columns
    }

    /// Refuses rows that nothing took, and says when each of the others arrives.
    pub(super) fn finish(&mut self, clock: &Clock, broken: &[String]) {
        let Some(input) = self.own else { return };
        let names = || self.names.iter().chain(broken).map(String::as_str);
        for (key, _) in input
            .entries()
            .filter(|(key, _)| !names().any(|name| is_same(name, key)))
        {
            let cause = format!("there is no source or table `{key}` to take rows");
            input.complain(key, cause, suggest(key, "the job has", names()));
        }
        self.arrivals
            .retain(|arrival| arrival.source < clock.times.len());
        let by_arrival = |arrival: &Arrival| !clock.has_event_time(arrival.source);
        let stamp = |arrival: &Arrival| arrival.records.records[0].timestamp;
        let stamps = || {
            self.arrivals
                .iter()
                .filter(|a| by_arrival(a))
                .filter_map(stamp)
        };
        let (start, end): (Time, Time) = (stamps().min().unwrap_or(0), stamps().max().unwrap_or(0));
        if (end - start) / clock.interval > MOST_BATCHES {
            let cause = "the rows arrive over more than 1,000,000 batches";
            input.complain("", cause, "bring their `_timestamp`s closer together");
        }
        for rows in self.arrivals.chunk_by_mut(|a, b| a.source == b.source) {
            let mut time = start;
            for arrival in rows.iter_mut().filter(|arrival| by_arrival(arrival)) {
                time = stamp(arrival).unwrap_or(time);
                arrival.time = Some(time);
                for record in &mut arrival.records.records {
                    record.timestamp = Some(time);
                }
            }
        }
    }
}

/// Strings are records in the source's `own` format, if that is one of text. The rest is JSON.
fn decoding_of(input: &Section<'_>, key: &str, rows: &[Value], own: &Decoding) -> Decoding {
    let of_strings = match own {
        Decoding::Text | Decoding::Regex(_) => own.clone(),
        Decoding::Csv(dialect) => Decoding::Csv(Dialect {
            header: false,
            ..*dialect
        }),
        _ => return Decoding::Json,
    };
    if rows.iter().all(Value::is_string) {
        return of_strings;
    }
    if rows.iter().any(Value::is_string) {
        let hint = "write all rows as tables of columns, or all as the source's records";
        input.complain(key, "this list mixes tables and strings", hint);
    }
    Decoding::Json
}

/// The records for `row`, with what Kafka would add taken from its extra columns.
fn records(
    row: &Value,
    topic: &str,
    offset: i64,
    times: &TimeFormat,
) -> Result<MemoryRecords, String> {
    let extra = |name: &str| row.get(name).map(rows::text);
    let number = |name: &str| {
        let parse = |text: String| {
            text.parse::<i32>()
                .map_err(|_| format!("`{name}` is not a whole number below 2^31"))
        };
        extra(name).map(parse).transpose()
    };
    let timestamp = extra("_timestamp")
        .map(|text| times.parse(&text))
        .transpose();
    let timestamp =
        timestamp.map_err(|_| "`_timestamp` is not a time such as 2027-01-02T08:00:00Z")?;
    let copies = number("_repeat")?.unwrap_or(1);
    if !(1..=MOST_COPIES).contains(&copies) {
        return Err(format!("`_repeat` is not from 1 to {MOST_COPIES}"));
    }
    let record = |_| OwnedRecord {
        value: rows::text(row).into(),
        key: extra("_key").map(String::into_bytes),
        timestamp: timestamp.map(|micros| micros.div_euclid(1000)),
    };
    Ok(MemoryRecords {
        topic: extra("_topic").unwrap_or(topic.to_owned()),
        partition: number("_partition")?.unwrap_or(0),
        first: number("_offset")?.map_or(offset, i64::from),
        records: (0..copies).map(record).collect(),
    })
}

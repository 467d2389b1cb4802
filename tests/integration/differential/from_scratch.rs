//! The right answers: each window's rows in a plain DataFusion session.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::{ReaderBuilder, WriterBuilder, writer::JsonArray};
use arrow::record_batch::RecordBatch;
use datafusion::prelude::{SessionConfig, SessionContext};
use tokio::runtime::{Builder, Runtime};

use super::Stream;
use super::data::{Data, Row};
use super::windows::{Window, next_multiple};
use crate::harness::*;

const SOURCE_COLUMNS: [(&str, DataType); 6] = [
    ("id", DataType::Int64),
    ("item", DataType::Utf8),
    ("shop", DataType::Int32),
    ("paid", DataType::Boolean),
    ("amount", DataType::Int64),
    ("price", DataType::Float64),
];

const LABEL_COLUMNS: [(&str, DataType); 3] = [
    ("item", DataType::Utf8),
    ("label", DataType::Utf8),
    ("weight", DataType::Int64),
];

pub struct FromScratch<'a> {
    data: &'a Data,
    session: SessionContext,
    runtime: Runtime,
}

impl<'a> FromScratch<'a> {
    pub fn new(data: &'a Data) -> Self {
        let config = SessionConfig::new().with_target_partitions(1);
        let this = Self {
            data,
            session: SessionContext::new_with_config(config),
            runtime: Builder::new_current_thread().build().unwrap(),
        };
        this.replace_table("labels", &LABEL_COLUMNS, data.labels.iter().collect());
        this
    }

    /// All that `stream` should emit in a drained run.
    pub fn emitted_by(&self, stream: &Stream) -> Vec<Value> {
        let sql = stream.query.for_reference();
        let inputs = self.data.sources.iter();
        let times: Vec<_> = inputs
            .filter(|(name, _)| sql.contains(name))
            .flat_map(|(_, rows)| rows.iter().map(|row| row.time))
            .collect();
        let (mut emitted, mut before) = (Vec::new(), Vec::new());
        for firing in stream.window.firings(&times) {
            let tick = firing.holds.end;
            let forgotten = self.forgotten(stream, tick);
            let result = self.query(&sql, |row| {
                firing.holds.contains(&row.time) && !forgotten.contains(&row.id)
            });
            if firing.starts_afresh {
                before.clear();
            }
            for mut row in stream.emit.select(&result, before) {
                row["tick"] = json!(timestamp(START + tick));
                row["until"] = json!(timestamp(START + firing.window_end));
                emitted.push(row);
            }
            before = result;
        }
        emitted
    }

    /// The ids of the events that `expire_after` has dropped by `tick`.
    fn forgotten(&self, stream: &Stream, tick: i64) -> HashSet<i64> {
        let Window::Unbounded {
            slide,
            expiry: Some(expiry),
        } = stream.window
        else {
            return HashSet::new();
        };
        let lifetime = next_multiple(expiry * 1000 - 1, slide);
        let (_, events) = &self.data.sources[0];
        let sql = stream.query.groups_of_rows.as_ref().unwrap();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for member in self.query(sql, |row| row.time < tick) {
            let row = events.iter().find(|row| member["id"] == row.id).unwrap();
            let group = groups.entry(member["k"].to_string()).or_default();
            group.push((next_multiple(row.time, slide), row.id));
        }
        let mut forgotten = HashSet::new();
        for mut members in groups.into_values() {
            members.sort();
            // Going back in time, rows count until the first silence that outlasted the group.
            let mut needed_until = tick + 1;
            for (slide_end, id) in members.into_iter().rev() {
                if slide_end + lifetime >= needed_until {
                    needed_until = slide_end;
                } else {
                    forgotten.insert(id);
                }
            }
        }
        forgotten
    }

    fn query(&self, sql: &str, holds: impl Fn(&Row) -> bool) -> Vec<Value> {
        for (name, rows) in &self.data.sources {
            let held = rows.iter().filter(|row| holds(row));
            self.replace_table(name, &SOURCE_COLUMNS, held.map(|row| &row.fields).collect());
        }
        let batches = self
            .runtime
            .block_on(async { self.session.sql(sql).await?.collect().await })
            .unwrap_or_else(|error| panic!("DataFusion cannot run {sql}: {error}"));
        let mut writer = WriterBuilder::new()
            .with_explicit_nulls(true)
            .build::<_, JsonArray>(Vec::new());
        for batch in &batches {
            writer.write(batch).unwrap();
        }
        writer.finish().unwrap();
        serde_json::from_slice(&writer.into_inner()).unwrap()
    }

    fn replace_table(&self, name: &str, columns: &[(&str, DataType)], rows: Vec<&Value>) {
        let fields = columns
            .iter()
            .map(|(name, data_type)| Field::new(*name, data_type.clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder().unwrap();
        decoder.serialize(&rows).unwrap();
        let batch = decoder.flush().unwrap();
        let batch = batch.unwrap_or_else(|| RecordBatch::new_empty(schema));
        self.session.deregister_table(name).unwrap();
        self.session.register_batch(name, batch).unwrap();
    }
}

//! A source's records to columns, read once for all the streams that want them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef, TimeUnit};

use super::catalog::{Catalog, Mistake, Relation};
use super::steps::{batch_of, take_rows};
use super::stream::Stream;
use super::{Query, internal};
use crate::Result;
use crate::engine::{Decoded, Definition, Group, Input, Intake, Outbox, SourceNode};
use crate::format::{Decoder, Decoding, TimeFormat, epoch_micros};
use crate::state::Order;
use crate::time::{EventTime, Placement, Time};

/// Takes a stream's rows on a worker, after their row-wise steps.
pub(super) trait Collector: Send {
    fn add(&mut self, pane: Time, order: Order, rows: RecordBatch) -> Result<()>;
    fn held_bytes(&self) -> usize;
    fn flush(&mut self, out: &mut Outbox) -> Result<()>;
}

pub(super) struct Subscriber {
    pub stream: Arc<Stream>,
    pub collector: Box<dyn Fn() -> Box<dyn Collector> + Send + Sync>,
}

/// A source, as job SQL reads it.
pub(crate) struct SourceReader {
    relation: Relation,
    decoding: Decoding,
    times: TimeFormat,
    event_time: Option<(Query, String, EventTime)>,
    pub(super) subscribers: Vec<Subscriber>,
}

impl SourceReader {
    pub fn new(relation: Relation, decoding: Decoding, times: TimeFormat) -> Self {
        Self {
            relation,
            decoding,
            times,
            event_time: None,
            subscribers: Vec::new(),
        }
    }

    /// Takes each row's time from `expression`, which gives a time, an epoch number or text.
    pub fn set_event_time(
        &mut self,
        catalog: &Catalog,
        expression: &str,
        rules: EventTime,
    ) -> Result<(), Mistake> {
        let name = expression.trim().to_lowercase();
        let column = self
            .relation
            .columns
            .iter()
            .find(|column| column.name().to_lowercase() == name);
        let expression = column.map_or_else(
            || expression.to_owned(),
            |column| format!("\"{}\"", column.name().replace('"', "\"\"")),
        );
        let query = Query::plan(
            catalog,
            &format!("SELECT {expression}\nFROM \"{}\"", self.relation.name),
        )?;
        let is_time = |data_type: &DataType| {
            matches!(data_type, DataType::Timestamp(..) | DataType::Date32)
                || data_type.is_numeric()
                || data_type.is_string()
        };
        if !query.is_one_value_a_row() || !is_time(query.schema().field(0).data_type()) {
            return Err(Mistake::new(
                format!("`{expression}` is not a time"),
                "name a TIMESTAMP column, or write an expression that gives one",
            ));
        }
        let spelling = expression
            .to_lowercase()
            .replace(|c: char| c.is_whitespace() || c == '"', "");
        self.event_time = Some((query, spelling, rules));
        Ok(())
    }

    /// What stored state depends on.
    pub(super) fn definition(&self) -> Definition {
        let time = self
            .event_time
            .as_ref()
            .map_or("arrival", |(_, spelling, _)| spelling);
        Definition::from([
            ("source".to_owned(), self.relation.name.clone()),
            ("time".to_owned(), time.to_owned()),
        ])
    }

    pub fn into_node(self) -> SourceNode {
        let queries = || {
            self.subscribers
                .iter()
                .map(|subscriber| &subscriber.stream.query)
                .chain(self.event_time.iter().map(|(query, ..)| query))
        };
        let is_wanted = |column: &usize| queries().any(|query| query.columns.contains(column));
        let wanted: Vec<usize> = (0..self.relation.columns.len()).filter(is_wanted).collect();
        let schema = Arc::new(Schema::new(
            wanted
                .iter()
                .map(|column| self.relation.columns[*column].clone())
                .collect::<Vec<_>>(),
        ));
        let node = |reader: Arc<Self>| SourceNode {
            name: reader.relation.name.clone(),
            event_time: reader.event_time.as_ref().map(|(.., rules)| *rules),
            windows: reader
                .subscribers
                .iter()
                .map(|s| (s.stream.name.clone(), s.stream.window))
                .collect(),
            intake: Box::new(move || {
                let declared = &reader.relation.columns[..reader.relation.declared];
                Box::new(SqlIntake {
                    decoder: Decoder::new(&reader.decoding, &reader.times, declared, |column| {
                        wanted.contains(&column)
                    }),
                    collectors: reader
                        .subscribers
                        .iter()
                        .map(|subscriber| (subscriber.collector)())
                        .collect(),
                    rows: RecordBatch::new_empty(schema.clone()),
                    schema: schema.clone(),
                    wanted: wanted.clone(),
                    reader: reader.clone(),
                })
            }),
        };
        node(Arc::new(self))
    }
}

struct SqlIntake {
    reader: Arc<SourceReader>,
    /// The columns that some query reads, in order, and their schema.
    wanted: Vec<usize>,
    schema: SchemaRef,
    decoder: Decoder,
    /// The chunk that was last decoded.
    rows: RecordBatch,
    /// One for each subscriber.
    collectors: Vec<Box<dyn Collector>>,
}

impl SqlIntake {
    /// The columns of the decoded rows that `query` reads.
    fn columns_for(&self, query: &Query) -> Result<RecordBatch> {
        let positions: Vec<_> = query
            .columns
            .iter()
            .filter_map(|column| self.wanted.binary_search(column).ok())
            .collect();
        self.rows.project(&positions).map_err(internal)
    }

    fn kafka_column(&self, column: usize, input: &Input<'_>, records: &[u32]) -> Result<ArrayRef> {
        let field = &self.reader.relation.columns[column];
        let ((topic, partition), rows) = (input.chunk.origin(), records.len());
        let records = records
            .iter()
            .map(|record| &input.records[*record as usize]);
        let array: ArrayRef = match field.name().as_str() {
            "_topic" => Arc::new(StringArray::new_repeated(topic, rows)),
            "_partition" => Arc::new(Int32Array::from_value(partition, rows)),
            "_offset" => Arc::new(Int64Array::from_iter_values(
                records.map(|record| record.offset),
            )),
            "_timestamp" => Arc::new(Int64Array::from_iter(
                records.map(|record| record.timestamp?.checked_mul(1000)),
            )),
            _ => Arc::new(StringArray::from_iter(
                records.map(|record| record.key.map(key_text)),
            )),
        };
        cast(&array, field.data_type()).map_err(internal)
    }

    /// Sets each row's time, and drops the rows on which its expression fails.
    fn time_rows(
        &mut self,
        query: &Query,
        input: &Input<'_>,
        decoded: &mut Decoded,
        out: &mut Outbox,
    ) -> Result<()> {
        let mut fail = |row: usize, cause| {
            out.reject(input.dead_letter(
                decoded.records[row] as usize,
                format!("event time: {cause}"),
            ))
        };
        let timed = query
            .arrival
            .run(&self.columns_for(query)?, &mut fail)
            .map_err(internal)?;
        decoded.times = to_millis(timed.batch.column(0), &self.reader.times)?;
        if timed.origins.len() < decoded.records.len() {
            decoded.records = timed
                .origins
                .iter()
                .map(|row| decoded.records[*row as usize])
                .collect();
            self.rows = take_rows(&self.rows, timed.origins).map_err(internal)?;
        }
        Ok(())
    }
}

/// A key that is not UTF-8 is written in hexadecimal after `0x`, so that distinct keys stay so.
fn key_text(key: &[u8]) -> std::borrow::Cow<'_, str> {
    let hex = || {
        key.iter()
            .fold("0x".to_owned(), |text, byte| text + &format!("{byte:02x}"))
    };
    str::from_utf8(key).map_or_else(|_| hex().into(), Into::into)
}

fn to_millis(times: &ArrayRef, format: &TimeFormat) -> Result<Vec<Option<Time>>> {
    let as_type = |array: &ArrayRef, data_type| cast(array, &data_type).map_err(internal);
    let numbers = |array: &ArrayRef, to_micros: fn(i64) -> i64| {
        let numbers = as_type(array, DataType::Int64)?;
        Ok(numbers
            .as_primitive::<Int64Type>()
            .iter()
            .map(|time| Some(to_micros(time?).div_euclid(1000)))
            .collect())
    };
    match times.data_type() {
        DataType::Timestamp(_, zone) => numbers(
            &as_type(
                times,
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            )?,
            |micros| micros,
        ),
        data_type if data_type.is_integer() && !format.has_pattern() => {
            numbers(times, epoch_micros)
        }
        _ => {
            let texts = as_type(times, DataType::Utf8)?;
            Ok(texts
                .as_string::<i32>()
                .iter()
                .map(|text| Some(format.parse(text?.trim()).ok()?.div_euclid(1000)))
                .collect())
        }
    }
}

impl Intake for SqlIntake {
    fn decode(&mut self, input: &Input<'_>, out: &mut Outbox) -> Result<Decoded> {
        let (mut columns, records) = self
            .decoder
            .decode(input, &mut |letter| out.reject(letter))?;
        let mut decoded = Decoded {
            records,
            times: Vec::new(),
        };
        for column in &self.wanted[columns.len()..] {
            columns.push(self.kafka_column(*column, input, &decoded.records)?);
        }
        self.rows = batch_of(&self.schema, columns, decoded.records.len()).map_err(internal)?;
        if let Some((query, ..)) = &self.reader.clone().event_time {
            self.time_rows(query, input, &mut decoded, out)?;
        }
        Ok(decoded)
    }

    fn deliver(
        &mut self,
        input: &Input<'_>,
        decoded: &Decoded,
        groups: &[Group],
        out: &mut Outbox,
    ) -> Result<()> {
        for (index, Subscriber { stream, .. }) in self.reader.subscribers.iter().enumerate() {
            let placed = |group: &'_ Group| match stream.window.place(group.stamp) {
                Placement::Pane(pane) => Some(pane),
                Placement::Late(_) | Placement::Gap => None,
            };
            let placed: Vec<_> = groups
                .iter()
                .filter_map(|group| Some((placed(group)?, group)))
                .collect();
            // With the groups one after another, the steps run once and each group is a slice.
            let picked: Vec<u32> = placed
                .iter()
                .map(|(_, group)| &group.rows[..])
                .collect::<Vec<_>>()
                .concat();
            let mut rows = self.columns_for(&stream.query)?;
            if picked.len() < rows.num_rows() || !picked.is_sorted() {
                rows = take_rows(&rows, picked.clone()).map_err(internal)?;
            }
            let record = |row: usize| decoded.records[picked[row] as usize];
            let mut fail = |row, cause| {
                out.reject(
                    input
                        .dead_letter(record(row) as usize, cause)
                        .of_stream(&stream.name),
                )
            };
            let result = stream
                .query
                .arrival
                .run(&rows, &mut fail)
                .map_err(internal)?;
            let (mut first_row, mut start) = (0, 0);
            for (pane, group) in placed {
                let order = input.order(group.stamp, record(first_row));
                first_row += group.rows.len();
                let end = result
                    .origins
                    .partition_point(|origin| (*origin as usize) < first_row);
                self.collectors[index].add(pane, order, result.batch.slice(start, end - start))?;
                start = end;
            }
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.collectors
            .iter()
            .map(|collector| collector.held_bytes())
            .sum()
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.collectors
            .iter_mut()
            .try_for_each(|collector| collector.flush(out))
    }
}

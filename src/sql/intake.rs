//! A source's records to columns, read once for all the streams that want them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef, TimeUnit};

use super::catalog::{Catalog, Mistake, Relation};
use super::eval::steps::{batch_of, take_rows};
use super::internal;
use super::plan::{Feed, row_expression};
use super::stages::{Subscriber, Subscription};
use crate::Result;
use crate::engine::{Decoded, Group, Input, Intake, Outbox, SourceNode};
use crate::format::{Decoder, Decoding, TimeFormat, epoch_micros, key_text, quoted_name};
use crate::time::{EventTime, Time, Window};

/// A source, as job SQL reads it.
pub(crate) struct SourceReader {
    relation: Relation,
    decoding: Decoding,
    times: TimeFormat,
    event_time: Option<(Feed, String, EventTime)>,
}

impl SourceReader {
    pub fn new(relation: Relation, decoding: Decoding, times: TimeFormat) -> Self {
        Self {
            relation,
            decoding,
            times,
            event_time: None,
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
            |column| quoted_name(column.name()),
        );
        let feed = row_expression(
            catalog,
            &format!(
                "SELECT {expression}\nFROM {}",
                quoted_name(&self.relation.name)
            ),
        )?;
        let is_time = |data_type: &DataType| {
            matches!(data_type, DataType::Timestamp(..) | DataType::Date32)
                || data_type.is_numeric()
                || data_type.is_string()
        };
        let Some(feed) = feed.filter(|feed| is_time(feed.steps.schema.field(0).data_type())) else {
            return Err(Mistake::new(
                format!("`{expression}` is not a time"),
                "name a TIMESTAMP column, or write an expression that gives one",
            ));
        };
        let spelling = expression
            .to_lowercase()
            .replace(|c: char| c.is_whitespace() || c == '"', "");
        self.event_time = Some((feed, spelling, rules));
        Ok(())
    }

    /// Changes how records are read, given how they are read now.
    pub fn decode_with(
        &mut self,
        change: impl FnOnce(&Decoding, &TimeFormat) -> (Decoding, TimeFormat),
    ) {
        (self.decoding, self.times) = change(&self.decoding, &self.times);
    }

    pub fn name(&self) -> &str {
        &self.relation.name
    }

    /// The expression that gives event time, in a form that ignores how it is written, or "arrival".
    pub fn time(&self) -> String {
        self.event_time
            .as_ref()
            .map_or("arrival", |(_, spelling, _)| spelling)
            .to_owned()
    }

    pub fn into_node(self, subscribers: Vec<Subscriber>) -> SourceNode {
        let feeds = || {
            subscribers
                .iter()
                .map(Subscriber::feed)
                .chain(self.event_time.iter().map(|(feed, ..)| feed))
        };
        let is_wanted = |column: &usize| feeds().any(|feed| feed.columns.contains(column));
        let wanted: Vec<usize> = (0..self.relation.columns.len()).filter(is_wanted).collect();
        let schema = Arc::new(Schema::new(
            wanted
                .iter()
                .map(|column| self.relation.columns[*column].clone())
                .collect::<Vec<_>>(),
        ));
        let windows: BTreeMap<String, Window> = subscribers
            .iter()
            .map(|s| (s.stream.name.clone(), s.stream.window))
            .collect();
        let reader = Arc::new(self);
        SourceNode {
            name: reader.relation.name.clone(),
            has_records: true,
            event_time: reader.event_time.as_ref().map(|(.., rules)| *rules),
            windows: windows.into_iter().collect(),
            intake: Arc::new(move || {
                let declared = &reader.relation.columns[..reader.relation.declared];
                Box::new(SqlIntake {
                    decoder: Decoder::new(&reader.decoding, &reader.times, declared, |column| {
                        wanted.contains(&column)
                    }),
                    subscriptions: subscribers.iter().map(Subscriber::subscribe).collect(),
                    rows: RecordBatch::new_empty(schema.clone()),
                    schema: schema.clone(),
                    wanted: wanted.clone(),
                    reader: reader.clone(),
                })
            }),
        }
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
    subscriptions: Vec<Subscription>,
}

impl SqlIntake {
    /// The columns of the decoded rows that `feed` reads.
    fn columns_for(&self, feed: &Feed) -> Result<RecordBatch> {
        let positions: Vec<_> = feed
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
        feed: &Feed,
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
        let timed = feed
            .steps
            .run(&self.columns_for(feed)?, &mut fail)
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
        if let Some((feed, ..)) = &self.reader.clone().event_time {
            self.time_rows(feed, input, &mut decoded, out)?;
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
        for index in 0..self.subscriptions.len() {
            let rows = self.columns_for(self.subscriptions[index].feed())?;
            let order = |stamp, row: u32| input.order(stamp, decoded.records[row as usize]);
            let letter = |row: u32, cause| {
                Ok(input.dead_letter(decoded.records[row as usize] as usize, cause))
            };
            self.subscriptions[index].deliver(rows, groups, &order, &letter, out)?;
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.subscriptions
            .iter()
            .map(|subscription| subscription.collector.held_bytes())
            .sum()
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.subscriptions
            .iter_mut()
            .try_for_each(|subscription| subscription.collector.flush(out))
    }
}

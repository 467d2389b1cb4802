//! A source, and how its records become values.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::census::{Census, PartitionCount};
use super::chain::{Feeder, Readers, Run};
use super::{Data, Envelope, KafkaRecord};
use crate::Result;
use crate::connectors::{SchemaRegistry, WithSchemas};
use crate::engine::{Decoded, Graph, Group, Input, Intake, Outbox, Record, Source, SourceNode};
use crate::format::avro::{AvroSchema, SchemaFinder, Writers, decode_value};
use crate::format::{Text, utf8};
use crate::time::{EventTime, Time};

/// Decodes a whole chunk, so that the loop is compiled together with the user's closure.
type Decode<T> = dyn Fn(&Input<'_>, &mut Vec<Option<T>>, &mut Outbox) -> Vec<u32> + Send + Sync;
type TimeOf<T> = dyn Fn(&T) -> Time + Send + Sync;

/// A [`Source`] of values of type `T`. A record that does not decode is a dead letter.
///
/// ```
/// use panewise::{EventTime, Feed, KafkaSource, seconds};
///
/// #[derive(Clone, serde::Deserialize)]
/// struct View {
///     page: String,
///     ts: i64,
/// }
///
/// let views = Feed::json(KafkaSource::new("localhost:9092", ["views"]))
///     .event_time(EventTime::with_delay(seconds(5)), |view: &View| view.ts);
/// ```
pub struct Feed<T> {
    source: Box<dyn Source>,
    decode: Arc<Decode<T>>,
    event_time: Option<(EventTime, Arc<TimeOf<T>>)>,
}

impl Feed<Text> {
    /// Each record's value as UTF-8.
    pub fn text(source: impl Source) -> Self {
        Self::with(source, |record| utf8(record.value).map(Text::from))
    }
}

impl Feed<KafkaRecord> {
    /// Each record whole: its key, value, headers, partition, offset and timestamp.
    ///
    /// That copies all of it. [`Feed::with_envelope`] lets a job take only what it needs.
    pub fn records(source: impl Source) -> Self {
        Self::with_envelope(source, |envelope| {
            Ok::<_, Infallible>(KafkaRecord::from(envelope))
        })
    }
}

impl<T: Data> Feed<T> {
    /// Each record's value as JSON.
    pub fn json(source: impl Source) -> Self
    where
        T: DeserializeOwned,
    {
        Self::with(source, |record| {
            serde_json::from_str(utf8(record.value)?)
                .map_err(|error| format!("the JSON does not fit: {error}"))
        })
    }

    /// Each record's value as Avro, after the id that its schema has in `registry`.
    ///
    /// Fields are matched by name, so writers may change their schema. An id that the registry
    /// does not know makes a dead letter. While the registry is down, the source waits.
    ///
    /// ```
    /// use panewise::{Feed, KafkaSource, SchemaRegistry};
    ///
    /// #[derive(Clone, serde::Deserialize)]
    /// struct Reading {
    ///     device: String,
    ///     value: Option<f64>,
    /// }
    ///
    /// let readings = Feed::<Reading>::avro(
    ///     KafkaSource::new("localhost:9092", ["readings"]),
    ///     SchemaRegistry::new("http://localhost:8081"),
    /// );
    /// ```
    pub fn avro(source: impl Source, registry: SchemaRegistry) -> Self
    where
        T: DeserializeOwned,
    {
        let (source, writers) = WithSchemas::wrap(Box::new(source), registry);
        Self::avro_by(source, writers)
    }

    /// Each record's value as bare Avro that was written with `schema`.
    ///
    /// ```
    /// use panewise::testing::{Batches, TestDriver};
    /// use panewise::{AvroSchema, Feed, seconds};
    ///
    /// let schema = AvroSchema::parse(r#"{"type": "array", "items": "int"}"#)?;
    /// let mut driver = TestDriver::new(seconds(1));
    /// let (source, lists) = (driver.source(1), Batches::<Vec<i32>>::new());
    /// driver.start(|ssc| {
    ///     let feed = Feed::avro_with_schema(source.clone(), schema.clone());
    ///     lists.capture(&ssc.stream("lists", feed));
    /// })?;
    /// source.send(0, ["\x04\x02\x03\x00"]);
    /// driver.advance(seconds(1))?;
    /// assert_eq!(lists.take(), [(1000, vec![vec![1, -2]])]);
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn avro_with_schema(source: impl Source, schema: AvroSchema) -> Self
    where
        T: DeserializeOwned,
    {
        Self::avro_by(Box::new(source), Writers::One(schema))
    }

    fn avro_by(source: Box<dyn Source>, writers: Writers) -> Self
    where
        T: DeserializeOwned,
    {
        let finder = move || SchemaFinder::new(writers.clone());
        Self::with_scratch(source, finder, |finder, record| {
            decode_value(finder, record.value)
        })
    }

    /// Whatever `decode` makes of each record. Blank lines of a file that it refuses are passed over.
    pub fn with<E: Display>(
        source: impl Source,
        decode: impl Fn(&Record<'_>) -> Result<T, E> + Send + Sync + 'static,
    ) -> Self {
        Self::with_envelope(source, move |envelope| decode(envelope))
    }

    /// Like [`Feed::with`], for a function that needs the topic, the partition or the headers.
    ///
    /// ```
    /// use panewise::testing::{Batches, TestDriver};
    /// use panewise::{Feed, seconds};
    ///
    /// let mut driver = TestDriver::new(seconds(1));
    /// let (source, places) = (driver.source(2), Batches::new());
    /// driver.start(|ssc| {
    ///     let feed = Feed::with_envelope(source.clone(), |record| {
    ///         Ok::<_, String>((record.partition(), record.offset))
    ///     });
    ///     places.capture(&ssc.stream("input", feed));
    /// })?;
    /// source.send(1, ["a", "b"]);
    /// driver.advance(seconds(1))?;
    /// assert_eq!(places.take(), [(1000, vec![(1, 0), (1, 1)])]);
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn with_envelope<E: Display>(
        source: impl Source,
        decode: impl Fn(&Envelope<'_>) -> Result<T, E> + Send + Sync + 'static,
    ) -> Self {
        Self::with_scratch(
            Box::new(source),
            || (),
            move |(), envelope| decode(envelope),
        )
    }

    /// `decode` also gets what `new_scratch` has made for the chunk.
    fn with_scratch<S, E: Display>(
        source: Box<dyn Source>,
        new_scratch: impl Fn() -> S + Send + Sync + 'static,
        decode: impl Fn(&mut S, &Envelope<'_>) -> Result<T, E> + Send + Sync + 'static,
    ) -> Self {
        let decode = move |input: &Input<'_>, values: &mut Vec<Option<T>>, out: &mut Outbox| {
            let mut scratch = new_scratch();
            let mut records = Vec::with_capacity(input.records.len());
            for (index, record) in input.records.iter().enumerate() {
                let chunk = input.chunk;
                match decode(&mut scratch, &Envelope { record, chunk }) {
                    Ok(value) => {
                        values.push(Some(value));
                        records.push(index as u32);
                    }
                    Err(_) if input.is_blank_line(index) => {}
                    Err(reason) => out.reject(input.dead_letter(index, reason.to_string())),
                }
            }
            records
        };
        Self {
            source,
            decode: Arc::new(decode),
            event_time: None,
        }
    }

    /// Puts each value in the batch of its own `time`, in milliseconds since the epoch, rather
    /// than in the one in which it arrives.
    pub fn event_time(
        self,
        rules: EventTime,
        time: impl Fn(&T) -> Time + Send + Sync + 'static,
    ) -> Self {
        Self {
            event_time: Some((rules, Arc::new(time))),
            ..self
        }
    }

    /// Returns the source's number, where its readers go, and how many partitions it has.
    pub(super) fn add(self, name: &str, graph: &mut Graph) -> (usize, Readers<T>, PartitionCount) {
        let Self {
            source,
            decode,
            event_time,
        } = self;
        let (rules, time) = event_time.unzip();
        let readers = Readers::new();
        let next = readers.clone();
        let intake = move || -> Box<dyn Intake> {
            Box::new(TypedIntake {
                decode: decode.clone(),
                time: time.clone(),
                values: Vec::new(),
                next: next.feeder(),
            })
        };
        let node = SourceNode {
            name: name.to_owned(),
            has_records: true,
            event_time: rules,
            windows: Vec::new(),
            intake: Arc::new(intake),
        };
        let (source, partitions) = Census::of(source);
        (graph.add_source(node, source), readers, partitions)
    }
}

struct TypedIntake<T> {
    decode: Arc<Decode<T>>,
    time: Option<Arc<TimeOf<T>>>,
    /// The chunk that was last decoded.
    values: Vec<Option<T>>,
    next: Feeder<T>,
}

impl<T: Data> Intake for TypedIntake<T> {
    fn decode(&mut self, input: &Input<'_>, out: &mut Outbox) -> Result<Decoded> {
        self.values.clear();
        let records = (self.decode)(input, &mut self.values, out);
        let times = self
            .time
            .iter()
            .flat_map(|time| self.values.iter().map(|value| value.as_ref().map(&**time)));
        Ok(Decoded {
            records,
            times: times.collect(),
        })
    }

    fn deliver(
        &mut self,
        input: &Input<'_>,
        decoded: &Decoded,
        groups: &[Group],
        out: &mut Outbox,
    ) -> Result<()> {
        for Group { stamp, rows } in groups {
            let run = Run {
                stamp: *stamp,
                order: input.order(*stamp, decoded.records[rows[0] as usize]),
                sequence: input.sequence,
                partition: input.partition as usize,
            };
            let values = rows
                .iter()
                .filter_map(|row| self.values[*row as usize].take());
            self.next.send(values, run, out)?;
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.next.held_bytes()
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.next.flush(out)
    }
}

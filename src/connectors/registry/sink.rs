//! Writes another sink's rows as Avro.

use super::SchemaRegistry;
use crate::engine::{Commit, Encoding, Message, Outcome, RowShape, Sink, SinkOpening};
use crate::format::avro::{encode_json, frame};
use crate::{AvroSchema, Error, Result};

/// Gives a sink, such as a [`KafkaSink`](crate::KafkaSink), each row as one Avro value.
///
/// Fields are matched by name. A row that does not fit the schema is a dead letter.
///
/// ```
/// use panewise::{AvroSchema, AvroSink, KafkaSink, SchemaRegistry};
///
/// let schema = AvroSchema::parse(
///     r#"{"type": "record", "name": "Count", "fields": [
///         {"name": "word", "type": "string"}, {"name": "n", "type": "long"}]}"#,
/// )?;
/// let sink = AvroSink::new(KafkaSink::new("localhost:9092", "counts"), schema)
///     .registry(SchemaRegistry::new("http://localhost:8081"), "counts-value");
/// # Ok::<(), panewise::Error>(())
/// ```
// The journal holds rows as JSON. So what waits there is tied to no schema or id, either of which
// may be another in the next run, and a row that is refused is a dead letter that people can read.
pub struct AvroSink<S> {
    sink: S,
    schema: AvroSchema,
    /// With the subject, until the schema is registered.
    registry: Option<(SchemaRegistry, String)>,
    /// What each value starts with.
    prefix: Vec<u8>,
}

impl<S: Sink> AvroSink<S> {
    /// Writes bare values, whose readers must know `schema`.
    pub fn new(sink: S, schema: AvroSchema) -> Self {
        Self {
            sink,
            schema,
            registry: None,
            prefix: Vec::new(),
        }
    }

    /// Registers the schema under `subject` when the job starts, and puts its id before each value.
    /// Other clients expect the topic's name and `-value`.
    pub fn registry(self, registry: SchemaRegistry, subject: impl Into<String>) -> Self {
        Self {
            registry: Some((registry, subject.into())),
            ..self
        }
    }
}

// A method that was left to its default would silently skip the wrapped sink's.
#[deny(clippy::missing_trait_methods)]
impl<S: Sink> Sink for AvroSink<S> {
    fn destination(&self) -> String {
        self.sink.destination()
    }

    fn encoding(&self) -> Encoding {
        Encoding::Json
    }

    fn row_shape(&mut self) -> Option<&mut RowShape> {
        None
    }

    fn has_keys(&self) -> bool {
        self.sink.has_keys()
    }

    fn fence(&mut self, opening: &SinkOpening) -> Result<()> {
        self.sink.fence(opening)
    }

    fn open(&mut self, opening: &SinkOpening) -> Result<u64> {
        if self.sink.encoding() != Encoding::Json {
            return Err(Error::failed(
                "Avro cannot go to a sink that is set to another format",
            ));
        }
        // First, so that a misspelt topic leaves no subject behind.
        let committed = self.sink.open(opening)?;
        if let Some((registry, subject)) = &self.registry {
            let schema = &self.schema;
            let id = registry.session(|session| session.register(subject, schema))?;
            (self.prefix, self.registry) = (frame(id).to_vec(), None);
        }
        Ok(committed)
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<Outcome> {
        let (mut bytes, mut places, mut misfits) = (Vec::new(), Vec::new(), Vec::new());
        for (index, message) in commit.messages.iter().enumerate() {
            let start = bytes.len();
            if let Some(row) = message.value {
                bytes.extend_from_slice(&self.prefix);
                let written = encode_json(&self.schema, row, &mut bytes);
                misfits.extend(written.err().map(|reason| (index, reason)));
            }
            places.push(start..bytes.len());
        }
        if !misfits.is_empty() {
            return Ok(Outcome::Rejected(misfits));
        }
        let messages = (commit.messages.iter().zip(places)).map(|(message, place)| Message {
            key: message.key,
            value: message.value.map(|_| &bytes[place]),
        });
        self.sink.commit(&Commit {
            messages: messages.collect(),
            ..*commit
        })
    }

    fn prepare(&mut self, closing: bool) -> Result<bool> {
        self.sink.prepare(closing)
    }

    fn publish(&mut self) -> Result<()> {
        self.sink.publish()
    }
}

//! Writes each step's rows and its id in one Redis transaction.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;

use super::connection::{Connection, Server};
use super::names::RESERVED;
use super::transaction::{StepId, Transaction};
use crate::connectors::store::{Login, Patience, store_options};
use crate::engine::{Commit, Encoding, Mode, Outcome, RowShape, Sink, SinkOpening};
use crate::{Error, Result};

/// Longer ones overflow in the server, after the rows before them are written.
const MAX_TTL: Duration = Duration::from_secs(100 * 366 * 86_400);

/// What rows are stored as.
#[derive(Clone, PartialEq)]
pub(super) enum Structure {
    Hash,
    Json,
    /// With the column of the score.
    SortedSet(String),
    Stream,
}

impl Structure {
    /// Whether each row has a Redis key of its own.
    pub fn is_by_row(&self) -> bool {
        matches!(self, Self::Hash | Self::Json)
    }

    /// A command that changes nothing, and fails on a key of another type.
    pub fn probe(&self) -> &'static [u8] {
        match self {
            Self::Hash => b"HLEN",
            Self::Json => b"STRLEN",
            Self::SortedSet(_) => b"ZCARD",
            Self::Stream => b"XLEN",
        }
    }
}

/// A sink's options, checked against its rows. Numbers are as commands take them.
pub(super) struct Layout {
    pub structure: Structure,
    pub prefix: String,
    pub shape: RowShape,
    pub key: Vec<usize>,
    /// The column of a sorted set's score.
    pub score: usize,
    pub ttl: Option<String>,
    pub max_length: Option<String>,
}

impl Layout {
    /// Reads the probe of the one key that all rows go to. If that is wrong, no row is to blame.
    pub fn read_probe(&self, connection: &mut Connection) -> Result<()> {
        let answer = connection.answer().map(drop);
        answer.map_err(|error| error.within(format!("the key `{}`", self.prefix)))
    }
}

/// Writes each row once to Redis. Readers see all of a step's rows, or none.
///
/// ```no_run
/// use panewise::{Mode, RedisSink, StreamingContext, seconds};
///
/// let ssc = StreamingContext::new("word-count", seconds(2));
/// let ranking = RedisSink::sorted_set("redis://localhost", "words", "n")
///     .columns(["word", "n"])
///     .key(Mode::Mirror, ["word"]);
/// ssc.kafka_stream("localhost:9092", ["lines"])
///     .flat_map(|line| line.words())
///     .count_by_value()
///     .sink("ranking", ranking);
/// ssc.run()?;
/// # Ok::<(), panewise::Error>(())
/// ```
pub struct RedisSink {
    login: Login,
    structure: Structure,
    prefix: String,
    shape: RowShape,
    ttl: Option<Duration>,
    max_length: Option<u64>,
    patience: Arc<Patience>,
    session: Option<Session>,
}

struct Session {
    connection: Connection,
    place: String,
    layout: Layout,
    id: StepId,
}

impl RedisSink {
    fn new(url: String, structure: Structure, prefix: String) -> Self {
        Self {
            login: Login::new(url),
            structure,
            prefix,
            shape: RowShape::default(),
            ttl: None,
            max_length: None,
            patience: Arc::default(),
            session: None,
        }
    }

    /// Writes each row as a hash, named `prefix` and its [`key`](Self::key)'s values, to the server
    /// at a `redis://` or `rediss://` URL.
    pub fn hash(url: impl Into<String>, prefix: impl Into<String>) -> Self {
        Self::new(url.into(), Structure::Hash, prefix.into())
    }

    /// Like [`RedisSink::hash`], but each row is a string of JSON.
    pub fn json(url: impl Into<String>, prefix: impl Into<String>) -> Self {
        Self::new(url.into(), Structure::Json, prefix.into())
    }

    /// Writes each row's [`key`](Self::key) to the sorted set `name`, with the column `score`.
    pub fn sorted_set(
        url: impl Into<String>,
        name: impl Into<String>,
        score: impl Into<String>,
    ) -> Self {
        Self::new(url.into(), Structure::SortedSet(score.into()), name.into())
    }

    /// Adds each row to the stream `name`, with a field for each column.
    pub fn stream(url: impl Into<String>, name: impl Into<String>) -> Self {
        Self::new(url.into(), Structure::Stream, name.into())
    }

    /// Has each Redis key expire this long after it was last written.
    pub fn ttl(self, ttl: Duration) -> Self {
        let ttl = Some(ttl);
        Self { ttl, ..self }
    }

    /// Trims a stream to its newest `entries`.
    pub fn max_length(self, entries: u64) -> Self {
        let max_length = Some(entries.min(i64::MAX as u64));
        Self { max_length, ..self }
    }

    store_options!();

    /// The first option that does not fit the others or the rows, and why.
    #[cfg(feature = "sql")]
    pub(crate) fn misfit(&self) -> Option<(&'static str, String)> {
        self.layout().err()
    }

    fn layout(&self) -> Result<Layout, (&'static str, String)> {
        let (structure, shape) = (self.structure.clone(), self.shape.clone());
        let refuse = |option, cause: &str| Err((option, cause.to_owned()));
        let key = shape.key_positions().map_err(|cause| ("key", cause))?;
        let is_stream = structure == Structure::Stream;
        if is_stream && shape.mode != Mode::Append {
            return refuse("mode", "a Redis stream can only be appended to");
        } else if !is_stream && key.is_empty() {
            return refuse("key", "rows need a key, unless they go to a stream");
        } else if !is_stream && self.max_length.is_some() {
            return refuse("max_length", "only a stream has a `max_length`");
        } else if !structure.is_by_row() && self.prefix.is_empty() {
            return refuse("prefix", "a sorted set or a stream needs a name");
        } else if self.prefix.starts_with(RESERVED) {
            return refuse("prefix", "that name is kept for step ids");
        } else if (self.ttl).is_some_and(|ttl| ttl.as_millis() == 0 || ttl > MAX_TTL) {
            return refuse("ttl", "a ttl is from 1 ms to 100 years");
        }
        let mut score = 0;
        if let Structure::SortedSet(name) = &structure {
            score = shape.position(name).map_err(|cause| ("score", cause))?;
            let data_type = shape.columns[score].data_type();
            if !data_type.is_numeric()
                && !matches!(data_type, DataType::Timestamp(..) | DataType::Null)
            {
                return refuse("score", &format!("`{name}` is neither a number nor a time"));
            }
        }
        Ok(Layout {
            structure,
            prefix: self.prefix.clone(),
            shape,
            key,
            score,
            ttl: self.ttl.map(|ttl| ttl.as_millis().to_string()),
            max_length: self.max_length.map(|entries| entries.to_string()),
        })
    }

    fn connect(&self, server: &Server, layout: &Layout, id: &StepId) -> Result<(Connection, u64)> {
        let mut connection = Connection::open(server, &self.patience)?;
        if !layout.structure.is_by_row() {
            connection.send(&[layout.structure.probe(), layout.prefix.as_bytes()])?;
            layout.read_probe(&mut connection)?;
        }
        // This writes the id, so the EXEC of an earlier run that is still on its way will fail.
        let read = connection.call(&[b"HINCRBY", id.key.as_bytes(), id.field.as_bytes(), b"0"]);
        let sequence = read
            .and_then(|number| number.ok_or_else(|| Error::failed("it holds no step")))
            .map_err(|error| error.within(format!("the key `{}`", id.key)))?;
        Ok((connection, sequence))
    }
}

impl Sink for RedisSink {
    fn destination(&self) -> String {
        let prefix = &self.prefix;
        match self.structure {
            Structure::Hash => format!("the Redis hashes {prefix}*"),
            Structure::Json => format!("the Redis strings {prefix}*"),
            Structure::SortedSet(_) => format!("the Redis sorted set {prefix}"),
            Structure::Stream => format!("the Redis stream {prefix}"),
        }
    }

    fn encoding(&self) -> Encoding {
        Encoding::JsonRow
    }

    fn row_shape(&mut self) -> Option<&mut RowShape> {
        Some(&mut self.shape)
    }

    fn open(&mut self, opening: &SinkOpening) -> Result<u64> {
        self.session = None;
        let layout = self.layout().map_err(|(_, cause)| Error::Failed(cause))?;
        let server = Server::new(&self.login).map_err(Error::Failed)?;
        let id = StepId {
            key: format!("{RESERVED}{}:{}", opening.job, opening.name),
            field: format!("{:016x}", opening.life),
        };
        let place = server.place();
        let (connection, sequence) =
            (self.connect(&server, &layout, &id)).map_err(|error| error.within(&place))?;
        self.session = Some(Session {
            connection,
            place,
            layout,
            id,
        });
        Ok(sequence)
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<Outcome> {
        // After an error the session is dropped, which ends its transaction.
        let mut session =
            (self.session.take()).ok_or_else(|| Error::outage("it is not connected"))?;
        let transaction =
            Transaction::new(&mut session.connection, &session.layout, &commit.messages);
        let outcome = (self
            .patience
            .relearn(|| transaction.commit(&session.id, commit)))
        .map_err(|error| error.within(&session.place))?;
        self.session = Some(session);
        Ok(outcome)
    }
}

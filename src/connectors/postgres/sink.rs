//! Writes each step's rows and its id in one transaction.

use std::borrow::Cow;
use std::sync::Arc;

use super::connection::{Connection, Fault};
use super::names::TableName;
use super::server::Server;
use super::statements::Action;
use super::step_ids::StepIds;
use super::target::Target;
use super::writer::Writer;
use crate::connectors::store::{Login, Patience, store_options};
use crate::engine::{
    Commit, DEAD_LETTERS, DeadLetter, Encoding, Message, Mode, Outcome, RowShape, Sink, SinkOpening,
};
use crate::{Error, Result};

/// Waiting for a lock is an outage, which the log should tell of. The rest lets the server free
/// the locks of a job whose machine is gone.
const SETTINGS: &str = "SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = '60s'; \
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3";

/// A deferred constraint would blame no row.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE";

/// Sinks that start together take turns to look for missing tables, and to create them.
const TAKE_TURNS: &str = "SELECT pg_advisory_xact_lock(hashtext('panewise'))";

/// Writes each row once to a PostgreSQL table, which it creates if it is missing.
///
/// ```no_run
/// use panewise::{Mode, PostgresSink, StreamingContext, seconds};
///
/// let ssc = StreamingContext::new("word-count", seconds(2));
/// let table = PostgresSink::new("postgres://app@localhost/stats", "word_counts")
///     .columns(["word", "n"])
///     .key(Mode::Mirror, ["word"]);
/// ssc.kafka_stream("localhost:9092", ["lines"])
///     .flat_map(|line| line.words())
///     .count_by_value()
///     .sink("counts", table);
/// ssc.run()?;
/// # Ok::<(), panewise::Error>(())
/// ```
pub struct PostgresSink {
    login: Login,
    table: String,
    shape: RowShape,
    patience: Arc<Patience>,
    session: Option<Session>,
}

struct Session {
    connection: Connection,
    target: Target,
    step_ids: StepIds,
    takes_dead_letters: bool,
}

impl PostgresSink {
    /// Appends to `table`, which may be `schema.table`, in the database at a `postgres://` URL.
    pub fn new(url: impl Into<String>, table: impl Into<String>) -> Self {
        Self {
            login: Login::new(url),
            table: table.into(),
            shape: RowShape::default(),
            patience: Arc::default(),
            session: None,
        }
    }

    store_options!();

    fn connect(&self, opening: &SinkOpening) -> Result<Session> {
        let server = Server::new(&self.login).map_err(Error::Failed)?;
        let name = TableName::parse(&self.table).map_err(Error::Failed)?;
        let connection = Connection::open(&server, &self.patience)?;
        connection.run(SETTINGS)?;
        connection.run(&format!("{BEGIN}; {TAKE_TURNS}"))?;
        let target = Target::open(&connection, &name, &self.shape)?;
        let step_ids = StepIds::open(&connection, &target.schema, opening)?;
        for writes in [true, false] {
            let action = Action::of_whole_keys(writes, &target);
            if writes || !target.key.is_empty() {
                connection.run(&action.create_stage(&target))?;
            }
            // Planning a statement checks the user's rights, and that its columns can be written.
            if writes || self.shape.mode == Mode::Mirror {
                for statement in action.statements(&target, action.stage()) {
                    connection.run(&format!("EXPLAIN {statement}"))?;
                }
            }
        }
        connection.run("COMMIT")?;
        Ok(Session {
            connection,
            target,
            step_ids,
            takes_dead_letters: opening.name == DEAD_LETTERS,
        })
    }
}

impl Session {
    fn transact<'a>(
        &'a self,
        shape: &RowShape,
        commit: &Commit<'_>,
        messages: &'a [Message<'a>],
        write: fn(&mut Writer<'a>) -> Result<(), Fault>,
    ) -> Result<Outcome, Fault> {
        let connection = &self.connection;
        connection.run(BEGIN)?;
        self.step_ids.advance(connection, commit)?;
        let mut writer = Writer::new(connection, &self.target, shape.column_names(), messages);
        write(&mut writer)?;
        if writer.rejected.is_empty() {
            return connection.run("COMMIT").map(|()| Outcome::Committed);
        }
        connection.run("ROLLBACK")?;
        Ok(Outcome::Rejected(writer.rejected.into_iter().collect()))
    }

    fn commit(&self, shape: &RowShape, commit: &Commit<'_>) -> Result<Outcome> {
        let (letters, mut messages): (Vec<_>, _);
        messages = Cow::from(&commit.messages[..]);
        if self.takes_dead_letters {
            letters = messages.iter().map(without_nul).collect();
            for (message, letter) in messages.to_mut().iter_mut().zip(&letters) {
                message.value = letter.as_deref().or(message.value);
            }
        }
        match self.transact(shape, commit, &messages, Writer::write) {
            Err(fault) if fault.is_of_a_row => self.connection.run("ROLLBACK")?,
            Err(fault) => return Err(fault.into()),
            // There may be more like them among the rows that later ones replace.
            Ok(Outcome::Rejected(_)) => {}
            Ok(outcome) => return Ok(outcome),
        }
        Ok(self.transact(shape, commit, &messages, Writer::write_sifting)?)
    }
}

/// No text in PostgreSQL holds NUL, and a dead letter that is refused would stop the job.
fn without_nul(message: &Message<'_>) -> Option<Vec<u8>> {
    let json = message.value?;
    memchr::memmem::find(json, br"\u0000")?;
    let letter: DeadLetter = serde_json::from_slice(json).ok()?;
    serde_json::to_vec(&letter.without_nul()).ok()
}

impl Sink for PostgresSink {
    fn destination(&self) -> String {
        format!("the PostgreSQL table {}", self.table)
    }

    fn encoding(&self) -> Encoding {
        Encoding::JsonRow
    }

    fn row_shape(&mut self) -> Option<&mut RowShape> {
        Some(&mut self.shape)
    }

    fn open(&mut self, opening: &SinkOpening) -> Result<u64> {
        self.session = None;
        let session = self.connect(opening)?;
        if opening.epoch > 0 {
            session.step_ids.evict_earlier_owner(&session.connection);
        }
        let sequence = session.step_ids.read(&session.connection)?;
        self.session = Some(session);
        Ok(sequence)
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<Outcome> {
        // After an error the session is dropped, which ends its transaction.
        let session = (self.session.take()).ok_or_else(|| Error::outage("it is not connected"))?;
        let outcome = self
            .patience
            .relearn(|| session.commit(&self.shape, commit))?;
        self.session = Some(session);
        Ok(outcome)
    }
}

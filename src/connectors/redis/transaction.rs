//! One commit, as MULTI and EXEC under a WATCH of the step's id.
//!
//! Redis never takes back the start of a transaction, so all that could fail is checked first.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use arrow::datatypes::DataType;

use super::connection::{Connection, Reply, explain};
use super::names::{RESERVED, push_name};
use super::sink::{Layout, Structure};
use crate::connectors::store::moved_from;
use crate::engine::{Commit, Message, Outcome};
use crate::format::RowReader;
use crate::{Error, Result};

/// The most rows in one EXISTS, MSET or ZADD.
const ROWS_PER_COMMAND: usize = 512;

/// A message's index, and its two words in an MSET or a ZADD.
type Pair<'a> = (usize, Cow<'a, [u8]>, &'a [u8]);

/// Where one life of a sink keeps its last step.
pub(super) struct StepId {
    pub key: String,
    pub field: String,
}

pub(super) struct Transaction<'a> {
    connection: &'a mut Connection,
    layout: &'a Layout,
    messages: &'a [Message<'a>],
    rows: RowReader<'a>,
    keys: RowReader<'a>,
    /// Each message's Redis key or member, one after another, and where each starts.
    names: Vec<u8>,
    starts: Vec<usize>,
    /// The messages to leave out. A deletion that has nothing to delete has no reason.
    left_out: BTreeMap<usize, Option<String>>,
    /// The messages behind each queued command.
    queued: Vec<Range<usize>>,
}

impl<'a> Transaction<'a> {
    pub fn new(
        connection: &'a mut Connection,
        layout: &'a Layout,
        messages: &'a [Message<'a>],
    ) -> Self {
        let names = layout.shape.column_names();
        Self {
            connection,
            layout,
            messages,
            keys: RowReader::new(layout.key.iter().map(|at| names[*at].clone()).collect()),
            rows: RowReader::new(names),
            names: Vec::new(),
            starts: vec![0],
            left_out: BTreeMap::new(),
            queued: Vec::new(),
        }
    }

    pub fn commit(mut self, id: &StepId, commit: &Commit<'_>) -> Result<Outcome> {
        let (key, field) = (id.key.as_bytes(), id.field.as_bytes());
        let suspects = self.name_messages()?;
        self.connection.send(&[b"WATCH", key])?;
        self.connection.send(&[b"HGET", key, field])?;
        self.probe_types(&suspects)?;
        self.connection.send(&[b"MULTI"])?;
        self.connection.answer()?;
        if self.connection.answer()? != Some(commit.previous) {
            return Err(moved_from(commit.previous));
        }
        self.read_probes(&suspects)?;
        // Had MULTI failed, each command after it would run by itself.
        self.connection.answer()?;

        self.queue_rows()?;
        let sequence = commit.id.sequence.to_string();
        self.queue(&[b"HSET", key, field, sequence.as_bytes()], 0..0)?;
        let rejected = self.rejected();
        let end: &[u8] = if rejected.is_empty() {
            b"EXEC"
        } else {
            b"DISCARD"
        };
        self.connection.send(&[end])?;
        for _ in &self.queued {
            if let Reply::Refusal(cause) = self.connection.next()? {
                return Err(explain(cause));
            }
        }
        match self.connection.next()? {
            Reply::Refusal(cause) => Err(explain(cause)),
            Reply::Text(_) => Ok(Outcome::Rejected(rejected)),
            Reply::Nil => Err(moved_from(commit.previous)),
            Reply::Array(_) => self.read_results(),
        }
    }

    fn rejected(&mut self) -> Vec<(usize, String)> {
        let left_out = std::mem::take(&mut self.left_out).into_iter();
        (left_out.filter_map(|(index, reason)| Some((index, reason?)))).collect()
    }

    /// Names each message, and gives those whose own Redis key may exist, and so be of another type.
    fn name_messages(&mut self) -> Result<Vec<usize>> {
        let (structure, count) = (&self.layout.structure, self.messages.len());
        if *structure == Structure::Stream {
            return Ok(Vec::new());
        }
        // Ruling out many keys at once costs the server far less than a probe of each. A few are
        // not worth the round trip.
        let asks = structure.is_by_row() && count > ROWS_PER_COMMAND;
        let firsts = (0..count).step_by(ROWS_PER_COMMAND);
        let lots = firsts.map(|first| first..count.min(first + ROWS_PER_COMMAND));
        for lot in lots.clone() {
            lot.clone().for_each(|index| self.name_message(index));
            if asks {
                self.connection.begin(1 + lot.len())?;
                self.connection.word(b"EXISTS");
                lot.for_each(|index| self.connection.word(name(&self.names, &self.starts, index)));
            }
        }
        let mut suspects = Vec::new();
        for lot in lots.filter(|_| structure.is_by_row()) {
            if !asks || !matches!(self.connection.next()?, Reply::Text(b"0")) {
                suspects.extend(lot);
            }
        }
        Ok(suspects)
    }

    fn name_message(&mut self, index: usize) {
        if let Err(reason) = self.push_name(index) {
            self.left_out.insert(index, Some(reason));
        }
        self.starts.push(self.names.len());
        let name = name(&self.names, &self.starts, index);
        if self.layout.structure.is_by_row() && name.starts_with(RESERVED.as_bytes()) {
            let reason = format!("names that start with {RESERVED} are kept for step ids");
            self.left_out
                .insert(index, self.messages[index].value.and(Some(reason)));
        }
    }

    /// Asks the length of each key that may exist, which fails if it has another type.
    fn probe_types(&mut self, suspects: &[usize]) -> Result<()> {
        let Layout {
            structure, prefix, ..
        } = self.layout;
        if !structure.is_by_row() {
            return (self.connection).send(&[structure.probe(), prefix.as_bytes()]);
        }
        suspects.iter().try_for_each(|index| {
            let name = name(&self.names, &self.starts, *index);
            self.connection.send(&[structure.probe(), name])
        })
    }

    fn push_name(&mut self, index: usize) -> Result<(), String> {
        let (layout, Message { key, value }) = (self.layout, self.messages[index]);
        if layout.structure.is_by_row() {
            self.names.extend_from_slice(layout.prefix.as_bytes());
        }
        // The key is shorter to read, but dead letters have none, and an edit may have changed it.
        if let Err(reason) = self.keys.read_key(key.unwrap_or_default()) {
            self.rows.read(value.ok_or(reason)?)?;
            for (cell, at) in self.keys.cells.iter_mut().zip(&layout.key) {
                *cell = self.rows.cells[*at];
            }
        }
        let types = (layout.key.iter()).map(|at| layout.shape.columns[*at].data_type());
        push_name(self.keys.cells.iter().copied().zip(types), &mut self.names);
        Ok(())
    }

    fn read_probes(&mut self, suspects: &[usize]) -> Result<()> {
        if !self.layout.structure.is_by_row() {
            return self.layout.read_probe(self.connection);
        }
        for &index in suspects {
            match self.connection.next()? {
                // Such a key is someone else's, so it is not deleted either.
                Reply::Refusal(cause) if cause.starts_with(b"WRONGTYPE") => {
                    let name = String::from_utf8_lossy(name(&self.names, &self.starts, index));
                    let reason =
                        (self.messages[index].value).map(|_| format!("{name}: {}", explain(cause)));
                    self.left_out.insert(index, reason);
                }
                Reply::Refusal(cause) => return Err(explain(cause)),
                _ => {}
            }
        }
        Ok(())
    }

    fn queue(&mut self, words: &[&[u8]], messages: Range<usize>) -> Result<()> {
        self.queued.push(messages);
        self.connection.send(words)
    }

    fn queue_rows(&mut self) -> Result<()> {
        let layout = self.layout;
        let (names, starts) = (
            std::mem::take(&mut self.names),
            std::mem::take(&mut self.starts),
        );
        let (prefix, ttl) = (
            layout.prefix.as_bytes(),
            layout.ttl.as_deref().map(str::as_bytes),
        );
        let mut batch = Vec::new();
        for (index, message) in self.messages.iter().enumerate() {
            if self.left_out.contains_key(&index) {
                continue;
            }
            let (name, one) = (|| name(&names, &starts, index), index..index + 1);
            let Some(row) = message.value else {
                self.queue_batch(&mut batch)?;
                match layout.structure {
                    Structure::SortedSet(_) => self.queue(&[b"ZREM", prefix, name()], one)?,
                    Structure::Stream => {}
                    _ => self.queue(&[b"DEL", name()], one)?,
                }
                continue;
            };
            if layout.structure != Structure::Json
                && let Err(reason) = self.rows.read(row)
            {
                self.left_out.insert(index, Some(reason));
                continue;
            }
            match (&layout.structure, ttl) {
                (Structure::Json, None) => batch.push((index, name().into(), row)),
                (Structure::Json, Some(ttl)) => {
                    self.queue(&[b"SET", name(), row, b"PX", ttl], one)?
                }
                (Structure::Hash, _) => {
                    self.queue_fields(&[b"HSET", name()], index)?;
                    if let Some(ttl) = ttl {
                        self.queue(&[b"PEXPIRE", name(), ttl], one)?;
                    }
                }
                (Structure::Stream, _) => self.queue_fields(&[b"XADD", prefix, b"*"], index)?,
                (Structure::SortedSet(_), _) => match self.score() {
                    Ok(score) => batch.push((index, score, name())),
                    Err(reason) => drop(self.left_out.insert(index, Some(reason))),
                },
            }
            if batch.len() == ROWS_PER_COMMAND {
                self.queue_batch(&mut batch)?;
            }
        }
        self.queue_batch(&mut batch)?;
        if let Some(length) = &layout.max_length {
            self.queue(&[b"XTRIM", prefix, b"MAXLEN", length.as_bytes()], 0..0)?;
        }
        match ttl.filter(|_| !layout.structure.is_by_row()) {
            Some(ttl) => self.queue(&[b"PEXPIRE", prefix, ttl], 0..0),
            None => Ok(()),
        }
    }

    /// Queues `start`, and then each name and value of the row that was read last.
    fn queue_fields(&mut self, start: &[&[u8]], index: usize) -> Result<()> {
        let (connection, columns) = (&mut *self.connection, &self.layout.shape.columns);
        self.queued.push(index..index + 1);
        connection.begin(start.len() + 2 * columns.len())?;
        start.iter().for_each(|word| connection.word(word));
        for (column, cell) in columns.iter().zip(&self.rows.cells) {
            connection.word(column.name().as_bytes());
            connection.word(cell.text().as_bytes());
        }
        Ok(())
    }

    /// Queues one MSET or ZADD of the pairs in `batch`, and empties that.
    fn queue_batch(&mut self, batch: &mut Vec<Pair<'_>>) -> Result<()> {
        let (Some((first, ..)), Some((last, ..))) = (batch.first(), batch.last()) else {
            return Ok(());
        };
        self.queued.push(*first..*last + 1);
        let start: &[&[u8]] = match self.layout.structure {
            Structure::Json => &[b"MSET"],
            _ => &[b"ZADD", self.layout.prefix.as_bytes()],
        };
        self.connection.begin(start.len() + 2 * batch.len())?;
        start.iter().for_each(|word| self.connection.word(word));
        for (_, first, second) in batch.drain(..) {
            self.connection.word(&first);
            self.connection.word(second);
        }
        Ok(())
    }

    /// Of the row that was read last. A time scores its milliseconds since the epoch.
    fn score(&self) -> Result<Cow<'a, [u8]>, String> {
        let column = &self.layout.shape.columns[self.layout.score];
        let cell = self.rows.cells[self.layout.score];
        let score = if let DataType::Timestamp(..) = column.data_type() {
            let time = cell.text().parse::<jiff::Timestamp>().ok();
            time.map(|time| time.as_millisecond().to_string().into_bytes().into())
        } else {
            // Redis refuses a number that overflows or underflows as it is read.
            let is_valid = |score: f64| score.is_normal() || score == 0.0;
            (cell.0.parse().is_ok_and(is_valid)).then(|| cell.0.as_bytes().into())
        };
        let name = column.name();
        score.ok_or_else(|| format!("`{name}` is {:.60}, which is no valid score", cell.0))
    }

    /// A command fails here only if someone has changed its key's type since the probe. All else
    /// is stored by then, which the next commit finds out from the id.
    fn read_results(mut self) -> Result<Outcome> {
        for messages in &self.queued {
            let Reply::Refusal(cause) = self.connection.next()? else {
                continue;
            };
            let reason = explain(cause).to_string();
            if messages.is_empty() && self.left_out.is_empty() {
                return Err(Error::Failed(reason));
            }
            (self.left_out).extend(messages.clone().map(|index| (index, Some(reason.clone()))));
        }
        Ok(match self.rejected() {
            rejected if rejected.is_empty() => Outcome::Committed,
            rejected => Outcome::Rejected(rejected),
        })
    }
}

fn name<'n>(names: &'n [u8], starts: &[usize], index: usize) -> &'n [u8] {
    &names[starts[index]..starts[index + 1]]
}

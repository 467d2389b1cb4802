//! What an exactly-once sink must do.

use serde::{Deserialize, Serialize};

use super::RowShape;
use crate::{Error, Result};

/// A store that takes each step's output once.
///
/// The engine writes output to its journal first, and then offers it here until it is committed.
/// A sink's part is to store the output **and the step's id** in one atomic act, and only on top
/// of the id that it last reported. After [`Error::Outage`] from any method, the engine waits,
/// calls [`Sink::open`] again, and resends what is missing. Methods may block.
pub trait Sink: Send + 'static {
    /// Names the place written to, without secrets.
    fn destination(&self) -> String;

    /// The form in which rows reach [`Sink::commit`].
    fn encoding(&self) -> Encoding {
        Encoding::Json
    }

    /// Whether it can use a message's key, and delete one. If not, every message has a value.
    fn has_keys(&self) -> bool {
        true
    }

    /// Ends whatever an earlier run left unfinished in the store. A job's start calls this on
    /// every sink before it opens any, so that none waits for another's leftovers.
    fn fence(&mut self, _opening: &SinkOpening) -> Result<()> {
        Ok(())
    }

    /// For the sinks of this crate that store rows by column: where the job notes those columns.
    #[doc(hidden)]
    fn row_shape(&mut self) -> Option<&mut RowShape> {
        None
    }

    /// Connects, and returns the sequence of the last step committed in this life, or 0.
    fn open(&mut self, opening: &SinkOpening) -> Result<u64>;

    /// Commits the output of one or more steps.
    fn commit(&mut self, commit: &Commit<'_>) -> Result<Outcome>;

    /// For a sink that answers [`Outcome::Held`]: makes all that it holds durable but not yet
    /// visible, if it is time to or the job is `closing`, and says whether it did.
    ///
    /// The journal then notes that those steps have passed, and [`Sink::publish`] follows. If a
    /// crash comes between them, [`SinkOpening::passed`] tells the next run what to publish.
    fn prepare(&mut self, _closing: bool) -> Result<bool> {
        Ok(false)
    }

    /// Makes visible what [`Sink::prepare`] made durable.
    fn publish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The form of a [`Message`]'s value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Encoding {
    /// One row as JSON.
    Json,
    /// One row as CSV, without a line end.
    Csv {
        /// Whether a message's key, when it has one, is the header of the rows from there on.
        header_in_key: bool,
        /// Whether text that a spreadsheet would run as a formula gets a `'` in front.
        escape_formulas: bool,
    },
    /// Many rows, as an Arrow IPC stream.
    Arrow,
    /// One row as a JSON object with a field for each column. A key is such an object too.
    JsonRow,
}

/// Who is opening a sink.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SinkOpening {
    /// The job's name.
    pub job: String,
    /// The sink's name in the job.
    pub name: String,
    /// Ids from any other life are some other checkpoint's, and say nothing of this one.
    pub life: u64,
    /// The last step that the journal knows to have passed. The sink may be further.
    pub passed: u64,
    /// Where processes take a checkpoint from each other, as in S3, this is larger for each. One
    /// with a smaller epoch may still be at work. Under a lock it is 0.
    pub epoch: u64,
    /// The epoch whose [`Sink::prepare`] the journal noted last. No other's is to be published.
    pub prepared_in: u64,
}

/// Names one step of one checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepId {
    /// Random, and new after `--fresh` or a reset of the sink.
    pub life: u64,
    /// Always 0. In a distributed job too, one shard writes to a sink.
    pub shard: u32,
    /// Grows from step to step, with gaps.
    pub sequence: u64,
}

/// Output to commit.
#[derive(Debug)]
#[non_exhaustive]
pub struct Commit<'a> {
    /// The sequence that the sink must still be at.
    pub previous: u64,
    /// The id to store: that of the last step in `messages`.
    pub id: StepId,
    /// The output, in order.
    pub messages: Vec<Message<'a>>,
}

/// A row, or the deletion of one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message<'a> {
    /// Its key, if the sink was given one.
    pub key: Option<&'a [u8]>,
    /// `None` deletes the key.
    pub value: Option<&'a [u8]>,
}

/// What became of a [`Commit`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// The output and its id are stored.
    Committed,
    /// The sink has the output, and will store it in [`Sink::prepare`].
    Held,
    /// Nothing is stored, because the store refuses the messages at these indices, for these
    /// reasons. They become dead letters, and the rest is offered again.
    Rejected(Vec<(usize, String)>),
}

/// Messages in one buffer, as the journal stores them: each key and value follows its length, a
/// little-endian `i32` that is −1 for none. Two outputs join by concatenation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Output(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl Output {
    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        for field in [key, value] {
            let length = field.map_or(Ok(-1), |field| i32::try_from(field.len()));
            let length = length.map_err(|_| Error::failed("a row is over the limit of 2 GiB"))?;
            self.0.extend_from_slice(&length.to_le_bytes());
            self.0.extend_from_slice(field.unwrap_or_default());
        }
        Ok(())
    }

    pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = Message<'_>> {
        let mut field = move || {
            let (length, rest) = bytes.split_first_chunk()?;
            let length = usize::try_from(i32::from_le_bytes(*length)).ok();
            let (field, rest) = rest.split_at(length.unwrap_or(0));
            bytes = rest;
            Some(length.map(|_| field))
        };
        std::iter::from_fn(move || {
            Some(Message {
                key: field()?,
                value: field()?,
            })
        })
    }
}

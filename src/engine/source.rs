//! What a source of records must do.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Share;
use crate::Result;
use crate::time::Time;

/// Called from any thread, to say that something may be ready.
pub type Waker = Arc<dyn Fn() + Send + Sync>;

/// Somewhere that records come from, in partitions that can be read again from a position.
///
/// Its methods may block. One that returns [`Error::Outage`](crate::Error::Outage) is called
/// again later.
pub trait Source: Send + 'static {
    /// Whether it ends by itself. No record of a finite source is late.
    fn is_finite(&self) -> bool {
        false
    }

    /// For a source whose batches differ in how many partitions they have: that number, by batch
    /// time. Otherwise each batch has every partition that the source has found.
    fn partitions_by_batch(&self) -> Option<Arc<dyn Fn(Time) -> usize + Send + Sync>> {
        None
    }

    /// Connects, and returns the partitions that exist now.
    fn open(&mut self, opening: &Opening) -> Result<Vec<Box<dyn Partition>>>;

    /// Looks for new partitions, and for where each one ends. Called about once a second.
    fn survey(&mut self) -> Result<Survey> {
        Ok(Survey::default())
    }

    /// Hears the offset of each partition that a checkpoint now holds, for tools that show lag.
    fn report_offsets(&mut self, _offsets: &BTreeMap<String, i64>) -> Result<()> {
        Ok(())
    }

    /// For the sources of this crate that several processes can share: another like it, not yet open.
    #[doc(hidden)]
    fn replica(&self) -> Option<Replica> {
        None
    }
}

/// A source that heeds [`Opening::share`], and the way to the Kafka cluster that it reads.
pub struct Replica {
    pub(crate) source: Box<dyn Source>,
    pub(crate) brokers: String,
    pub(crate) properties: BTreeMap<String, String>,
}

/// How a source is to start.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Opening {
    /// The job's name.
    pub job: String,
    /// The source's name in the job.
    pub name: String,
    /// Where to go on, by partition name. `None` on the first run.
    pub positions: Option<BTreeMap<String, Position>>,
    /// Whether partitions finish at what they hold now.
    pub until_end: bool,
    /// Whether the user accepts that positions are lost, and lets those partitions start over.
    pub accept_loss: bool,
    /// Whether the job reads event times from the records.
    pub event_time: bool,
    /// The most bytes that it should fetch ahead of need, if memory is limited.
    pub prefetch_bytes: Option<usize>,
    /// The partitions that will be polled. It returns and surveys the others too.
    pub(crate) share: Share,
}

/// What [`Source::survey`] found.
#[derive(Default)]
pub struct Survey {
    /// Partitions that were not there before.
    pub added: Vec<Box<dyn Partition>>,
    /// The offset after the last record of each partition that could be reached, by name.
    /// Only a partition that is read up to there can turn idle.
    pub ends: BTreeMap<String, i64>,
    /// For partitions whose last records cannot be read yet, as in an open transaction: where
    /// reading must stop for now. A job that waits there counts as healthy.
    pub readable_ends: BTreeMap<String, i64>,
    /// For a source that cannot count records ahead: from how many bytes it has read in this run
    /// to how many there are. It serves to show progress.
    pub bytes: Option<std::ops::Range<u64>>,
}

/// One ordered run of records.
pub trait Partition: Send + 'static {
    /// Unique in its source, and the same in every run.
    fn name(&self) -> String;

    /// Takes the next records, without waiting for any.
    fn poll(&mut self) -> Result<Polled>;

    /// The offset after everything polled so far.
    fn offset(&self) -> i64;

    /// All that is needed to go on from [`Partition::offset`] in a later run.
    fn position(&self) -> Position;

    /// Has `waker` called when records follow a [`Polled::Pending`].
    fn wake_with(&mut self, _waker: Waker) {}
}

/// What [`Partition::poll`] found.
pub enum Polled {
    /// At least one record.
    Records(Box<dyn Records>),
    /// Nothing yet.
    Pending,
    /// Nothing more in this run.
    Finished,
}

/// A place in a partition, as a checkpoint stores it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The offset of the next record.
    pub offset: i64,
    /// Whatever else the source needs, in a form of its own.
    #[serde(with = "serde_bytes")]
    pub detail: Vec<u8>,
}

/// Consecutive records of one partition.
pub trait Records: Send {
    /// The records that have a value.
    fn records(&self) -> Vec<Record<'_>>;

    /// How many records there are, those without a value too.
    fn count(&self) -> usize;

    /// Roughly the memory that they hold.
    fn bytes(&self) -> usize;

    /// The topic or the file, and the partition's number.
    fn origin(&self) -> (&str, i32);

    /// Where a person can find the record at `offset`.
    fn locate(&self, offset: i64) -> String;

    /// The headers of the record at `offset`. They are read only for a job that asks.
    fn headers(&self, _offset: i64) -> Vec<Header<'_>> {
        Vec::new()
    }

    /// Whether the records are lines of a file, among which blank ones are to be expected.
    fn are_lines(&self) -> bool {
        false
    }

    /// If the records are rows of a CSV file, its delimiter and its header, if it has one.
    fn csv_heading(&self) -> Option<(u8, Option<&[u8]>)> {
        None
    }

    /// If the records are values from an Avro container file, the JSON of their schema.
    fn avro_schema(&self) -> Option<&str> {
        None
    }

    /// The records without a value, each of which deletes its key. Their `value` is empty.
    fn tombstones(&self) -> Vec<Record<'_>> {
        Vec::new()
    }
}

/// One record, as its source holds it.
#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    /// Its content.
    pub value: &'a [u8],
    /// Its key, if the source has keys.
    pub key: Option<&'a [u8]>,
    /// Grows within a partition.
    pub offset: i64,
    /// When the source took it in, if it knows.
    pub timestamp: Option<Time>,
}

/// One of a record's headers. Several may have the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header<'a> {
    /// Its name, which Kafka does not force to be UTF-8.
    pub name: &'a [u8],
    /// Its value, unless that is null.
    pub value: Option<&'a [u8]>,
}

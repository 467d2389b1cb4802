//! Sliding windows over Kafka topics, with Spark's DStream operators, exactly once.
//!
//! ```no_run
//! use panewise::{StreamingContext, seconds};
//!
//! fn main() -> panewise::Result<()> {
//!     let ssc = StreamingContext::new("word-count", seconds(2));
//!     ssc.kafka_stream("localhost:9092", ["lines"])
//!         .flat_map(|line| line.words())
//!         .map(|word| (word, 1))
//!         .reduce_by_key_and_window(|a, b| a + b, seconds(8), seconds(2))
//!         .print();
//!     ssc.run()
//! }
//! ```
//!
//! Start at [`StreamingContext`] and [`DStream`]. The `panewise` binary runs SQL job files on the
//! same engine.
//!
//! # Layers
//!
//! Each module uses only those above it.
//!
//! | module | holds |
//! | --- | --- |
//! | `time` | batch times, pane boundaries, watermarks |
//! | `metrics` | histograms and counters |
//! | `state` | key groups, segments, the memory budget, spill files |
//! | `window` | the ring, its aggregates, top-N |
//! | `engine` | the graph; the traits of operators, sources and sinks; all synchronous |
//! | `format` | bytes to records, and rows to messages |
//! | `connectors` | Kafka, files, PostgreSQL, Redis, the console |
//! | `checkpoint` | the journal, snapshots, delivery to sinks |
//! | `status` | the status page, `/metrics`, `/healthz`, progress on a terminal |
//! | `runtime` | settings, and the actors that drive the engine |
//! | `sql` | query splitting and functions |
//! | `dstream` | the typed API |
//! | `testing` | a driver that runs typed jobs under a manual clock |
//! | `job` | job files to a graph |
//! | `cli` | the commands |
//!
//! # Features
//!
//! - `sql` (default): job files and the binary. Without it, DataFusion is not built.
//! - `mimalloc` (default): replaces C's `malloc`, which halves the cost of consuming from Kafka.
//!   A program may still declare a global allocator of its own.
//! - `s3` (default): checkpoints at `s3://bucket/prefix`.

mod checkpoint;
#[cfg(feature = "sql")]
pub mod cli;
mod connectors;
mod dstream;
mod engine;
mod error;
mod format;
#[cfg(feature = "sql")]
mod job;
mod metrics;
mod runtime;
#[cfg(test)]
mod simulation;
#[cfg(feature = "sql")]
mod sql;
mod state;
mod status;
pub mod testing;
mod time;
mod window;

// Linking it is what replaces `malloc`.
#[cfg(feature = "mimalloc")]
use mimalloc as _;

pub use connectors::{
    AvroSink, FileFormat, FileSink, FileSource, KafkaSink, KafkaSource, PostgresSink, RedisSink,
    SchemaRegistry, Start,
};
pub use dstream::{
    Broadcast, DStream, Data, Envelope, Fallible, Feed, KafkaRecord, KeyData, Rdd, Rows, State,
    StateStream, StoredData, StreamingContext,
};
pub use error::{Error, Problem, Result};
pub use format::avro::AvroSchema;
pub use format::{Mode, Pieces, Text};
pub use runtime::{JobHandle, Settings, Until};
pub use status::Listen;
pub use time::{EventTime, Time, WallClock, hours, milliseconds, minutes, seconds};

/// What it takes to write a source.
pub mod source {
    pub use crate::engine::{
        Header, Opening, Partition, Polled, Position, Record, Records, Source, Survey, Waker,
    };
}

/// What it takes to write an exactly-once sink.
pub mod sink {
    pub use crate::engine::{Commit, Encoding, Message, Outcome, Sink, SinkOpening, StepId};
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

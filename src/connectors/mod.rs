//! Sources and sinks.

pub(crate) mod console;
mod file;
mod kafka;
#[cfg(feature = "sql")]
pub(crate) mod table;

pub use file::{FileFormat, FileSink, FileSource};
pub use kafka::{KafkaSink, KafkaSource, Start};

//! Sources and sinks.

pub(crate) mod console;
mod file;
mod kafka;

pub use file::{FileFormat, FileSink, FileSource};
pub use kafka::{KafkaSink, KafkaSource, Start};

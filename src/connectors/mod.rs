//! Sources and sinks.

pub(crate) mod console;
mod file;
mod kafka;
#[cfg(feature = "sql")]
pub(crate) mod table;

pub use file::{FileFormat, FileSink, FileSource};
pub(crate) use file::{create_folder, sync_folder};
pub use kafka::{KafkaSink, KafkaSource, Start};

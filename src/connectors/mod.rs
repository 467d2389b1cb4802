//! Sources and sinks.

#[allow(dead_code)]
pub(crate) mod address;
pub(crate) mod console;
mod file;
mod kafka;
#[cfg(feature = "sql")]
mod scan;
#[cfg(feature = "sql")]
pub(crate) mod table;
#[allow(dead_code)]
pub(crate) mod tls;

pub use file::{FileFormat, FileSink, FileSource};
#[cfg(feature = "sql")]
pub(crate) use file::{Listed, list_existing};
pub(crate) use file::{create_folder, sync_folder};
pub use kafka::{KafkaSink, KafkaSource, Start};
#[cfg(feature = "sql")]
pub(crate) use scan::scan;

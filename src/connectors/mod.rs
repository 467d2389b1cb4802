//! Sources and sinks.

pub(crate) mod address;
pub(crate) mod console;
mod file;
mod kafka;
pub(crate) mod postgres;
pub(crate) mod redis;
mod registry;
pub(crate) mod retry;
#[cfg(feature = "sql")]
mod scan;
pub(crate) mod store;
#[cfg(feature = "sql")]
pub(crate) mod table;
pub(crate) mod tls;

pub use file::{FileFormat, FileSink, FileSource};
#[cfg(feature = "sql")]
pub(crate) use file::{Listed, list_existing};
pub(crate) use file::{create_folder, sync_folder};
#[cfg(feature = "sql")]
pub(crate) use kafka::security as kafka_security;
pub(crate) use kafka::{Group, Membership, NOTICES, Notices, ShuffleTopic};
pub use kafka::{KafkaSink, KafkaSource, Start};
pub use postgres::PostgresSink;
pub use redis::RedisSink;
pub(crate) use registry::WithSchemas;
pub use registry::{AvroSink, SchemaRegistry};
#[cfg(feature = "sql")]
pub(crate) use scan::scan;

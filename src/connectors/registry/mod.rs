//! A schema registry with Confluent's API, and the sources and sinks that need one.

mod client;
mod sink;
mod source;

pub use client::SchemaRegistry;
pub use sink::AvroSink;
pub(crate) use source::WithSchemas;

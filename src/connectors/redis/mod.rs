//! Redis, as a sink.

mod connection;
mod names;
mod sink;
mod transaction;

#[cfg(feature = "sql")]
pub(crate) use connection::Server;
pub use sink::RedisSink;

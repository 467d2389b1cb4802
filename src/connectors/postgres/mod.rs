//! PostgreSQL, as a sink and as the source of a table.

mod cells;
mod connection;
mod names;
mod packing;
mod server;
mod sift;
mod sink;
mod statements;
mod step_ids;
mod target;
mod types;
mod writer;

pub use sink::PostgresSink;
#[cfg(feature = "sql")]
pub(crate) use {connection::Connection, names::TableName, server::Server};

//! The typed API: Spark's DStream operators, on the same engine as job files.
//!
//! Operators on records form chains of [`Consumer`](chain::Consumer)s, which run on a worker or
//! behind a window. Operators on keys add a stage to the graph.

mod chain;
mod context;
mod feed;
mod output;
mod records;
mod reduce;
mod stream;

pub use context::StreamingContext;
pub use feed::Feed;
pub use stream::{DStream, Data, StoredData};

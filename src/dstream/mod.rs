//! The typed API: Spark's DStream operators, on the same engine as job files.
//!
//! Operators on records form chains of [`Consumer`](chain::Consumer)s, which run on a worker or
//! behind a window. All others add one of three kinds of stage to the graph: `combine` shuffles
//! partial totals, `gather` shuffles whole records, and `stateful` keeps a state for each key.

mod broadcast;
mod census;
mod chain;
mod combine;
mod context;
mod count;
mod envelope;
mod feed;
mod foreach;
mod gather;
mod group;
mod hot_keys;
mod join;
mod map_with_state;
mod output;
mod partitions;
mod rdd;
mod records;
mod reduce;
#[cfg(test)]
mod spilling;
#[cfg(feature = "sql")]
mod sql;
mod state_table;
mod stateful;
mod stream;
mod text_files;
mod top;
mod transform;
mod union;
mod update_state;
mod window;

pub use broadcast::Broadcast;
pub use context::StreamingContext;
pub use envelope::{Envelope, KafkaRecord};
pub use feed::Feed;
pub use foreach::Fallible;
pub use map_with_state::{State, StateStream};
pub use partitions::Rows;
pub use rdd::Rdd;
pub use stream::{DStream, Data, KeyData, StoredData};

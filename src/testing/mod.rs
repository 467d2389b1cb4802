//! Runs typed jobs in a test: no broker, no threads and a manual clock, but the real shuffle,
//! operators and checkpoint.
//!
//! [`run`] takes batches in and gives batches out:
//!
//! ```
//! use panewise::seconds;
//! use panewise::testing::run;
//!
//! let counts = run([vec!['a', 'b'], vec!['c'], vec![]], |s| s.count_by_window(seconds(2), seconds(1)));
//! assert_eq!(counts, [[2], [3], [1]]);
//! ```
//!
//! [`TestDriver`] adds control of time, partitions, sinks and restarts.

mod batches;
mod driver;
mod records;
#[cfg(feature = "sql")]
mod replay;
mod sink;
mod source;

pub use batches::{Batches, run, run_two, sorted};
pub use driver::TestDriver;
pub(crate) use records::MemoryRecords;
pub use sink::TestSink;
pub use source::TestSource;
#[cfg(feature = "sql")]
pub(crate) use {
    records::OwnedRecord,
    replay::{Arrival, Unplugged, replay},
};

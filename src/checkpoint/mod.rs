//! Exactly once: a journal of each step's results, its snapshots, and delivery to sinks.
//!
//! `docs/checkpoints.md` describes the protocol and the files.

mod delivery;
mod edits;
mod entry;
mod fenced;
mod file;
mod journal;
mod location;
#[cfg(feature = "sql")]
mod overview;
mod recorder;
mod recovery;
#[cfg(feature = "s3")]
mod s3;
mod snapshot;
mod spread;
mod store;
mod stored;

pub(crate) use delivery::Delivery;
pub(crate) use fenced::Fenced;
pub(crate) use location::Location;
#[cfg(feature = "sql")]
pub(crate) use overview::Overview;
pub(crate) use recorder::{Checkpoint, Console};
pub(crate) use recovery::Recovery;
#[cfg(test)]
pub(crate) use snapshot::PlannedSnapshot;
pub(crate) use spread::{Shards, Spread};
pub(crate) use store::{IN_USE, ObjectJournalStore, Store, StoreError};
pub(crate) use stored::Stored;

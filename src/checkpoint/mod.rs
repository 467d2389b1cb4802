//! Exactly once: a journal of each step's results, its snapshots, and delivery to sinks.
//!
//! `docs/checkpoints.md` describes the protocol and the files.

mod delivery;
mod edits;
mod entry;
mod file;
mod journal;
#[cfg(feature = "sql")]
mod overview;
mod recorder;
mod recovery;
mod snapshot;
mod store;
mod stored;

pub(crate) use delivery::Delivery;
#[cfg(feature = "sql")]
pub(crate) use overview::Overview;
pub(crate) use recorder::{Checkpoint, Console};
pub(crate) use recovery::Recovery;
#[cfg(test)]
pub(crate) use snapshot::PlannedSnapshot;
pub(crate) use store::{ObjectJournalStore, Store};
pub(crate) use stored::Stored;

//! SQL over windows.
//!
//! DataFusion parses, plans and evaluates expressions. [`plan`] splits a query in three: row-wise
//! work runs as records arrive, the ring holds groups, pairs or rows, and the rest runs on each
//! slide's result. [`stages`] builds that into the graph, and [`eval`] does the work on batches.

mod aggregate;
mod batch;
mod catalog;
mod dialect;
mod eval;
mod functions;
mod intake;
mod joins;
mod keys;
mod literals;
mod patterns;
mod plan;
mod stages;
mod syntax;

pub(crate) use batch::BatchQuery;
pub(crate) use catalog::{Catalog, Derived, Mistake, Relation};
pub(crate) use intake::SourceReader;
pub(crate) use plan::{Query, Role};
pub(crate) use stages::{Destination, Emitting, Links, Readers, Stream};

use crate::Error;

/// As an offset, which needs no look-up.
pub(crate) const UTC: &str = "+00:00";

/// A failure of DataFusion or Arrow that no row is to blame for.
fn internal(error: impl std::fmt::Display) -> Error {
    Error::Failed(format!("SQL evaluation failed: {error}"))
}

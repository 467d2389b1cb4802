//! SQL over windows.
//!
//! DataFusion parses, plans and evaluates expressions. A plan is split in three: row-wise work runs
//! as records arrive, the aggregate runs in the ring, and the rest runs on each slide's result.

mod aggregate;
mod catalog;
mod dialect;
mod functions;
mod grouping;
mod intake;
mod keys;
mod plan;
mod rank;
mod results;
mod steps;
mod stream;

pub(crate) use catalog::{Catalog, Mistake, Relation};
pub(crate) use intake::SourceReader;
pub(crate) use plan::Query;
pub(crate) use results::Destination;
pub(crate) use stream::Stream;

use crate::Error;

/// A failure of DataFusion or Arrow that no row is to blame for.
fn internal(error: impl std::fmt::Display) -> Error {
    Error::Failed(format!("SQL evaluation failed: {error}"))
}

//! Evaluates plans on batches, so that one row's failure costs only that row.

pub(super) mod foreign;
pub(super) mod grouping;
pub(super) mod join;
pub(super) mod range;
pub(super) mod rollup;
pub(super) mod steps;
pub(super) mod tree;

use arrow::array::RecordBatch;

/// Hears of a row on which something failed, and why. The batch is empty if no row is to blame.
pub(super) type Reject<'a> = dyn FnMut(&RecordBatch, String) + 'a;

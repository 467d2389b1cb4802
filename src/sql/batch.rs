//! Any SELECT over one batch, for the typed API.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::catalog::{Catalog, Derived, Mistake};
use super::eval::steps::{batch_of, schema_of};
use super::eval::tree::Node;
use super::{Query, UTC, internal};
use crate::{Error, Result};

pub(crate) struct BatchQuery {
    /// The columns that each scan of the table reads.
    scans: Vec<Vec<usize>>,
    plan: Node,
    schema: SchemaRef,
}

impl BatchQuery {
    /// In `sql`, the batch is called `table`.
    pub fn new(table: &str, schema: SchemaRef, sql: &str) -> Result<Self, Mistake> {
        let mut catalog = Catalog::new(UTC);
        let columns = schema
            .fields()
            .iter()
            .map(|field| (field.name().as_str(), field.data_type().clone()));
        catalog.add(table, &schema_of(columns), Derived::Stream);
        let query = Query::plan(&catalog, sql)?;
        let (scans, plan) = query.over_a_batch(&catalog)?;
        Ok(Self {
            scans,
            plan,
            schema: query.schema,
        })
    }

    /// The result's columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Fails if an expression fails on any row.
    pub fn run(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let inputs = self
            .scans
            .iter()
            .map(|columns| rows.project(columns))
            .collect::<Result<Vec<_>, _>>()
            .map_err(internal)?;
        let mut failure = None;
        let result = self
            .plan
            .run(&inputs[..], &mut |_, cause| {
                failure = failure.take().or(Some(cause))
            })
            .map_err(internal)?;
        failure.map_or(Ok(()), |cause| Err(Error::Failed(cause)))?;
        batch_of(&self.schema, result.columns().to_vec(), result.num_rows()).map_err(internal)
    }
}

//! A whole plan over batches in memory.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;

use super::Reject;
use super::foreign::Foreign;
use super::grouping::Grouping;
use super::join::Join;
use super::rollup::Rollup;
use super::steps::{Step, Steps, concat, sort};
use crate::connectors::table::Table;
use crate::sql::functions::closing_time;

pub(in crate::sql) enum Node {
    /// One of the batches that the plan is run on.
    Input(usize),
    /// Some columns of a table.
    Table(Table, Vec<usize>),
    Steps(Box<Self>, Steps),
    /// By some columns, keeping only so many rows.
    Sort(Box<Self>, Vec<(usize, SortOptions)>, Option<usize>),
    /// Leaves out so many rows.
    Skip(Box<Self>, usize),
    Union(Vec<Self>, SchemaRef),
    /// A full join is two: one for each side to probe with.
    Join(Box<[Self; 2]>, Vec<Arc<Join>>),
    Aggregate(Box<Self>, Grouping),
    Foreign(Vec<Self>, Box<Foreign>),
}

impl Node {
    pub fn run(&self, inputs: &[RecordBatch], reject: &mut Reject<'_>) -> Result<RecordBatch> {
        let mut run_all = |nodes: &[Self]| {
            nodes
                .iter()
                .map(|node| node.run(inputs, reject))
                .collect::<Result<Vec<_>>>()
        };
        match self {
            Self::Input(input) => Ok(inputs[*input].clone()),
            Self::Table(table, columns) => Ok(table.as_of(closing_time()).1.project(columns)?),
            Self::Steps(input, steps) => steps.run_or_reject(&input.run(inputs, reject)?, reject),
            Self::Sort(input, keys, wanted) => sort(&input.run(inputs, reject)?, keys, *wanted),
            Self::Skip(input, skip) => {
                let rows = input.run(inputs, reject)?;
                let skip = rows.num_rows().min(*skip);
                Ok(rows.slice(skip, rows.num_rows() - skip))
            }
            Self::Union(parts, schema) => concat(schema, run_all(parts)?.iter()),
            Self::Join(sides, joins) => {
                let (sides, mut parts) = (run_all(&sides[..])?, Vec::new());
                for (pass, join) in joins.iter().enumerate() {
                    // The first pass has seen every row.
                    let mut reject = |row: &RecordBatch, cause| {
                        if pass == 0 {
                            reject(row, cause)
                        }
                    };
                    let index =
                        join.index(&sides[usize::from(join.probes_with_left)], &mut reject)?;
                    let probe = Steps {
                        steps: vec![Step::Probe(Arc::new(index))],
                        schema: join.schema.clone(),
                    };
                    parts.push(
                        probe.run_or_reject(
                            &sides[usize::from(!join.probes_with_left)],
                            &mut reject,
                        )?,
                    );
                }
                concat(&joins[0].schema, parts.iter())
            }
            Self::Aggregate(input, grouping) => {
                let mut rollup = Rollup::new(grouping);
                rollup.add(grouping, &input.run(inputs, reject)?)?;
                rollup.rows(grouping, reject)
            }
            Self::Foreign(children, foreign) => {
                Ok(foreign.run(run_all(children)?).unwrap_or_else(|error| {
                    let nothing = RecordBatch::new_empty(foreign.schema.clone());
                    reject(
                        &nothing,
                        format!("the window has no result: {}", error.find_root().message()),
                    );
                    nothing
                }))
            }
        }
    }
}

//! A whole plan over batches. Where it can, it reads them a piece at a time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;

use super::Reject;
use super::foreign::Foreign;
use super::grouping::Grouping;
use super::join::Join;
use super::rollup::{Rollup, Tally};
use super::steps::{Step, Steps, batch_bytes, concat, sort};
use crate::connectors::table::Table;
use crate::sql::functions::closing_time;

/// What a plan is run on.
pub(in crate::sql) trait Inputs {
    /// Gives `each` the rows of one input, in one or more pieces.
    fn read(&self, input: usize, each: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()>;

    /// Hears that the plan keeps so many more `bytes`, which it will copy, and may refuse.
    fn keep(&self, _bytes: usize) -> Result<()> {
        Ok(())
    }
}

impl Inputs for [RecordBatch] {
    fn read(&self, input: usize, each: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        each(self[input].clone())
    }
}

/// Takes one piece of a node's rows.
type Each<'a> = dyn FnMut(RecordBatch, &mut Reject<'_>) -> Result<()> + 'a;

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
    pub fn run(
        &self,
        inputs: &(impl Inputs + ?Sized),
        reject: &mut Reject<'_>,
    ) -> Result<RecordBatch> {
        let mut pieces: Vec<RecordBatch> = Vec::new();
        self.pieces(inputs, reject, &mut |piece, _| {
            let last = pieces.last().map_or(0, batch_bytes);
            pieces.push(piece);
            inputs.keep(last)
        })?;
        match &pieces[..] {
            [only] => Ok(only.clone()),
            _ => concat(&pieces[0].schema(), pieces.iter()),
        }
    }

    /// Gives `each` its rows, in one or more pieces.
    fn pieces(
        &self,
        inputs: &(impl Inputs + ?Sized),
        reject: &mut Reject<'_>,
        each: &mut Each<'_>,
    ) -> Result<()> {
        let whole = match self {
            Self::Input(input) => return inputs.read(*input, &mut |piece| each(piece, reject)),
            Self::Steps(input, steps) => return input.through(steps, inputs, reject, each),
            Self::Union(parts, schema) => {
                let each = &mut |piece: RecordBatch, reject: &mut Reject<'_>| {
                    each(concat(schema, [&piece].into_iter())?, reject)
                };
                return (parts.iter()).try_for_each(|part| part.pieces(inputs, reject, each));
            }
            Self::Join(sides, joins) if let [join] = &joins[..] => {
                let indexed = sides[usize::from(join.probes_with_left)].run(inputs, reject)?;
                let probe = probing(join, &indexed, reject)?;
                let other = &sides[usize::from(!join.probes_with_left)];
                return other.through(&probe, inputs, reject, each);
            }
            Self::Join(sides, joins) => {
                let sides = [sides[0].run(inputs, reject)?, sides[1].run(inputs, reject)?];
                let mut parts = Vec::new();
                for (pass, join) in joins.iter().enumerate() {
                    // The first pass has seen every row.
                    let mut reject = |row: &RecordBatch, cause| {
                        if pass == 0 {
                            reject(row, cause)
                        }
                    };
                    let indexed = &sides[usize::from(join.probes_with_left)];
                    let other = &sides[usize::from(!join.probes_with_left)];
                    let probe = probing(join, indexed, &mut reject)?;
                    parts.push(probe.run_or_reject(other, &mut reject)?);
                }
                concat(&joins[0].schema, parts.iter())?
            }
            Self::Table(table, columns) => table.as_of(closing_time()).1.project(columns)?,
            Self::Sort(input, keys, None) => sort(&input.run(inputs, reject)?, keys, None)?,
            Self::Sort(input, keys, wanted) => {
                let mut first: Option<RecordBatch> = None;
                input.pieces(inputs, reject, &mut |piece, _| {
                    let own = sort(&piece, keys, *wanted)?;
                    first = Some(match first.take() {
                        None => own,
                        Some(before) => {
                            let both = concat(&own.schema(), [&before, &own].into_iter())?;
                            let first = sort(&both, keys, *wanted)?;
                            inputs
                                .keep(batch_bytes(&first).saturating_sub(batch_bytes(&before)))?;
                            first
                        }
                    });
                    Ok(())
                })?;
                first.expect("every node gives a piece")
            }
            Self::Skip(input, skip) => {
                let rows = input.run(inputs, reject)?;
                let skip = rows.num_rows().min(*skip);
                rows.slice(skip, rows.num_rows() - skip)
            }
            Self::Aggregate(input, grouping) => {
                let (mut tally, mut kept) = (Tally::new(grouping), 0);
                input.pieces(inputs, reject, &mut |piece, _| {
                    let grown = tally.weight().saturating_sub(kept);
                    kept += grown;
                    inputs.keep(grown)?;
                    tally.add(grouping, &piece)
                })?;
                let mut rollup = Rollup::new(grouping);
                rollup.add(tally);
                rollup.rows(grouping, reject)?
            }
            Self::Foreign(children, foreign) => {
                let children = children.iter().map(|child| child.run(inputs, reject));
                let result = foreign.run(children.collect::<Result<_>>()?);
                result.unwrap_or_else(|error| {
                    let nothing = RecordBatch::new_empty(foreign.schema.clone());
                    reject(
                        &nothing,
                        format!("the window has no result: {}", error.find_root().message()),
                    );
                    nothing
                })
            }
        };
        each(whole, reject)
    }

    /// Gives `each` what `steps` make of its pieces.
    fn through(
        &self,
        steps: &Steps,
        inputs: &(impl Inputs + ?Sized),
        reject: &mut Reject<'_>,
        each: &mut Each<'_>,
    ) -> Result<()> {
        self.pieces(inputs, reject, &mut |piece, reject| {
            each(steps.run_or_reject(&piece, reject)?, reject)
        })
    }
}

/// The steps that join rows to the `indexed` side.
fn probing(join: &Arc<Join>, indexed: &RecordBatch, reject: &mut Reject<'_>) -> Result<Steps> {
    Ok(Steps {
        steps: vec![Step::Probe(Arc::new(join.index(indexed, reject)?))],
        schema: join.schema.clone(),
    })
}

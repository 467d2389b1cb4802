//! Row-wise work and sorting, evaluated directly on batches.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{
    SortColumn, SortOptions, concat_batches, filter_record_batch, lexsort_to_indices, take,
    take_record_batch,
};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::BinaryExpr;

use super::join::Probing;

pub(in crate::sql) type Formula = Arc<dyn PhysicalExpr>;

/// Compiles `expr` with arithmetic that fails rather than wraps around.
pub(in crate::sql) fn compile(
    state: &SessionState,
    expr: &Expr,
    schema: &DFSchema,
) -> Result<Formula> {
    // Negation has no checked form, but a product does.
    let negated = expr.clone().transform_up(|expr| match expr {
        Expr::Negative(value) if value.get_type(schema)?.is_signed_integer() => {
            let minus_one = ScalarValue::new_negative_one(&value.get_type(schema)?)?;
            Ok(Transformed::yes(*value * lit(minus_one)))
        }
        _ => Ok(Transformed::no(expr)),
    })?;
    let checked = state
        .create_physical_expr(negated.data, schema)?
        .transform_up(|formula| {
            let Some(binary) = formula.downcast_ref::<BinaryExpr>() else {
                return Ok(Transformed::no(formula));
            };
            let same = BinaryExpr::new(binary.left().clone(), *binary.op(), binary.right().clone());
            Ok(Transformed::yes(
                Arc::new(same.with_fail_on_overflow(true)) as Formula
            ))
        })?;
    Ok(checked.data)
}

pub(in crate::sql) fn evaluate(formula: &Formula, batch: &RecordBatch) -> Result<ArrayRef> {
    formula.evaluate(batch)?.into_array(batch.num_rows())
}

/// A schema in which every column may hold NULL.
pub(in crate::sql) fn schema_of<'a>(
    columns: impl IntoIterator<Item = (&'a str, DataType)>,
) -> SchemaRef {
    let field = |(name, data_type)| Field::new(name, data_type, true);
    Arc::new(Schema::new(
        columns.into_iter().map(field).collect::<Vec<_>>(),
    ))
}

pub(in crate::sql) fn loose(schema: &DFSchema) -> SchemaRef {
    schema_of(
        schema
            .fields()
            .iter()
            .map(|field| (field.name().as_str(), field.data_type().clone())),
    )
}

/// A batch that may have no columns.
pub(in crate::sql) fn batch_of(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new()
        .with_row_count(Some(rows))
        .with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &options,
    )?)
}

/// Joins batches whose columns have the types of `schema`, under any names.
pub(in crate::sql) fn concat<'a>(
    schema: &SchemaRef,
    parts: impl Iterator<Item = &'a RecordBatch> + Clone,
) -> Result<RecordBatch> {
    let rows = parts.clone().map(RecordBatch::num_rows).sum();
    batch_of(
        schema,
        concat_batches(schema, parts)?.columns().to_vec(),
        rows,
    )
}

pub(in crate::sql) fn batch_bytes(batch: &RecordBatch) -> usize {
    batch
        .columns()
        .iter()
        .map(|column| column.to_data().get_slice_memory_size().unwrap_or(0))
        .sum()
}

pub(in crate::sql) fn take_rows(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch> {
    if batch.num_columns() == 0 {
        return batch_of(&batch.schema(), Vec::new(), rows.len());
    }
    Ok(take_record_batch(batch, &UInt32Array::from(rows))?)
}

#[derive(Clone)]
pub(in crate::sql) enum Step {
    Filter(Formula),
    Project(Vec<Formula>, SchemaRef),
    /// Gives a row for each item of the list in this column.
    Explode(usize, SchemaRef),
    /// Joins each row to those of a table, or of a join's other side.
    Probe(Arc<dyn Probing>),
}

/// Rows, and for each the row of the input that it came from. Those never decrease.
pub(in crate::sql) struct Traced {
    pub batch: RecordBatch,
    pub origins: Vec<u32>,
}

/// Steps that work on each row by itself.
#[derive(Clone)]
pub(in crate::sql) struct Steps {
    pub steps: Vec<Step>,
    /// The schema of what they give.
    pub schema: SchemaRef,
}

impl Steps {
    /// A row on which a step fails is left out, and `fail` hears its number and the cause.
    pub fn run(&self, batch: &RecordBatch, fail: &mut dyn FnMut(usize, String)) -> Result<Traced> {
        let mut pieces = Vec::new();
        self.narrow(batch, 0, &mut pieces, fail);
        if pieces.len() == 1 {
            return Ok(pieces.remove(0));
        }
        let origins: Vec<u32> = pieces
            .iter()
            .flat_map(|piece| &piece.origins)
            .copied()
            .collect();
        Ok(Traced {
            batch: concat(&self.schema, pieces.iter().map(|piece| &piece.batch))?,
            origins,
        })
    }

    /// Like [`Steps::run`], for rows that are known by their content alone.
    pub fn run_or_reject(
        &self,
        batch: &RecordBatch,
        reject: &mut super::Reject<'_>,
    ) -> Result<RecordBatch> {
        Ok(self
            .run(batch, &mut |row, cause| reject(&batch.slice(row, 1), cause))?
            .batch)
    }

    /// DataFusion fails a whole batch for one row, so slices are tried until that row is alone.
    fn narrow(
        &self,
        batch: &RecordBatch,
        first: usize,
        pieces: &mut Vec<Traced>,
        fail: &mut dyn FnMut(usize, String),
    ) {
        let rows = batch.num_rows();
        if rows == 0 {
            return;
        }
        let input = Traced {
            batch: batch.clone(),
            origins: (first as u32..(first + rows) as u32).collect(),
        };
        match self
            .steps
            .iter()
            .try_fold(input, |input, step| step.apply(input))
        {
            Ok(piece) => pieces.push(piece),
            Err(error) if rows == 1 => fail(first, error.find_root().message().into_owned()),
            Err(_) => {
                // Many ways at once, so that a batch full of bad rows is tried about once a row.
                let size = rows.div_ceil(16);
                for start in (0..rows).step_by(size) {
                    self.narrow(
                        &batch.slice(start, size.min(rows - start)),
                        first + start,
                        pieces,
                        fail,
                    );
                }
            }
        }
    }
}

impl Step {
    pub(super) fn apply(&self, Traced { batch, origins }: Traced) -> Result<Traced> {
        match self {
            Self::Filter(predicate) => {
                let keep = arrow::compute::cast(&evaluate(predicate, &batch)?, &DataType::Boolean)?;
                let keep = keep.as_boolean();
                let kept = keep.nulls().map_or_else(
                    || keep.values().clone(),
                    |nulls| keep.values() & nulls.inner(),
                );
                let origins = kept.set_indices().map(|row| origins[row]).collect();
                Ok(Traced {
                    batch: filter_record_batch(&batch, keep)?,
                    origins,
                })
            }
            Self::Project(formulas, schema) => {
                let columns = formulas
                    .iter()
                    .map(|formula| evaluate(formula, &batch))
                    .collect::<Result<_>>()?;
                Ok(Traced {
                    batch: batch_of(schema, columns, origins.len())?,
                    origins,
                })
            }
            Self::Probe(other) => {
                let joined = other.probe(&batch)?;
                Ok(Traced {
                    origins: joined
                        .origins
                        .iter()
                        .map(|row| origins[*row as usize])
                        .collect(),
                    ..joined
                })
            }
            Self::Explode(column, schema) => {
                let lists = batch.column(*column).as_list::<i32>();
                let offsets = lists.value_offsets();
                let items_of = |row: usize| {
                    if lists.is_valid(row) {
                        offsets[row] as u32..offsets[row + 1] as u32
                    } else {
                        0..0
                    }
                };
                let mut rows = Vec::with_capacity((offsets[lists.len()] - offsets[0]) as usize);
                (0..lists.len())
                    .for_each(|row| rows.resize(rows.len() + items_of(row).len(), row as u32));
                let items = if lists.null_count() == 0 {
                    lists.values().slice(offsets[0] as usize, rows.len())
                } else {
                    take(
                        lists.values(),
                        &UInt32Array::from_iter_values((0..lists.len()).flat_map(items_of)),
                        None,
                    )?
                };
                let origins: Vec<u32> = rows.iter().map(|row| origins[*row as usize]).collect();
                let rows = UInt32Array::from(rows);
                let repeat = |(index, array): (usize, &ArrayRef)| {
                    if index == *column {
                        Ok(items.clone())
                    } else {
                        take(array, &rows, None)
                    }
                };
                let columns = batch
                    .columns()
                    .iter()
                    .enumerate()
                    .map(repeat)
                    .collect::<Result<_, _>>()?;
                Ok(Traced {
                    batch: batch_of(schema, columns, origins.len())?,
                    origins,
                })
            }
        }
    }
}

/// The first `wanted` rows by `keys`, which are columns and their directions.
///
/// Ties break by the remaining columns, so that parallelism changes nothing.
pub(in crate::sql) fn sort(
    batch: &RecordBatch,
    keys: &[(usize, SortOptions)],
    wanted: Option<usize>,
) -> Result<RecordBatch> {
    let wanted = wanted.map(|wanted| wanted.min(batch.num_rows()));
    let rest = (0..batch.num_columns()).map(|column| {
        (
            column,
            SortOptions {
                descending: false,
                nulls_first: false,
            },
        )
    });
    let sort_column = |(column, options)| SortColumn {
        values: batch.column(column).clone(),
        options: Some(options),
    };
    let columns: Vec<_> = keys.iter().copied().chain(rest).map(sort_column).collect();
    if columns.is_empty() || batch.num_rows() == 0 {
        return Ok(batch.slice(0, wanted.unwrap_or(batch.num_rows())));
    }
    Ok(take_record_batch(
        batch,
        &lexsort_to_indices(&columns, wanted)?,
    )?)
}

//! Spots what makes few groups matter: a top-N, overall or for each partition, or HAVING.

use datafusion::common::{DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, SortExpr, lit,
};

use super::Planner;
use super::stretch::{Stretch, looks_elsewhere};
use super::tree::{limits, only_projects, sort_options};
use crate::sql::keys::Plain;
use crate::sql::stages::Ranking;

/// The first sort key, the partition's keys, and how many rows of each partition are wanted.
type Top = (SortExpr, Vec<Expr>, usize);

/// `above` are the nodes over the rows of `input`, nearest first.
fn top(input: &Stretch<'_>, above: &[&LogicalPlan]) -> Option<Top> {
    match above {
        [LogicalPlan::Sort(sort), rest @ ..] => {
            let limit = rest.iter().find(|node| !only_projects(node))?;
            Some((sort.expr.first()?.clone(), Vec::new(), limits(limit)?.1?))
        }
        [limit @ LogicalPlan::Limit(_), ..] => Some((
            input.columns().first()?.clone().sort(true, false),
            Vec::new(),
            limits(limit)?.1?,
        )),
        [LogicalPlan::Window(window), rest @ ..] => {
            let LogicalPlan::Filter(filter) = rest.iter().find(|node| !only_projects(node))? else {
                return None;
            };
            let [call] = &window.window_expr[..] else {
                return None;
            };
            let Expr::WindowFunction(call) = call.clone().unalias_nested().data else {
                return None;
            };
            let place = Expr::Column(window.schema.columns().pop()?);
            let wanted = split_conjunction(&filter.predicate)
                .into_iter()
                .filter_map(|condition| bound(condition, &place))
                .min()?;
            let counts_rows = ["row_number", "rank"].contains(&call.fun.name());
            Some((
                call.params
                    .order_by
                    .first()
                    .filter(|_| counts_rows)?
                    .clone(),
                call.params.partition_by,
                wanted,
            ))
        }
        _ => None,
    }
}

/// The greatest `place` that `condition` lets through.
fn bound(condition: &Expr, place: &Expr) -> Option<usize> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else {
        return None;
    };
    let compared = if let Expr::Cast(cast) = &**left {
        &*cast.expr
    } else {
        &**left
    };
    let ScalarValue::UInt64(Some(limit)) = right
        .as_literal()?
        .cast_to(&arrow::datatypes::DataType::UInt64)
        .ok()?
    else {
        return None;
    };
    (compared == place && matches!(op, Operator::Lt | Operator::LtEq | Operator::Eq))
        .then_some((limit as usize).max(1))
}

impl Planner<'_> {
    /// How to tell, from changes alone, which of `groups` can matter to the nodes `above` `input`.
    pub(super) fn ranking(
        &self,
        input: &Stretch<'_>,
        groups: &DFSchemaRef,
        above: &[&LogicalPlan],
    ) -> Result<Option<Ranking>> {
        match top(input, above) {
            Some((first, partition, wanted)) => {
                self.rank_by(input, groups, &first, &partition, Some(wanted))
            }
            None => Ok(None),
        }
    }

    /// How to tell, from changes alone, which of `groups` pass the filters of `input`, if it has any.
    pub(super) fn sieve(
        &self,
        input: &Stretch<'_>,
        groups: &DFSchemaRef,
    ) -> Result<Option<Ranking>> {
        if input.filters.is_empty() {
            return Ok(None);
        }
        self.rank_by(input, groups, &lit(0_i64).sort(true, false), &[], None)
    }

    fn rank_by(
        &self,
        input: &Stretch<'_>,
        groups: &DFSchemaRef,
        first: &SortExpr,
        partition: &[Expr],
        wanted: Option<usize>,
    ) -> Result<Option<Ranking>> {
        if !input.is_simple {
            return Ok(None);
        }
        let mut keys = std::iter::once(&first.expr)
            .chain(partition)
            .map(|key| input.meaning(key))
            .collect::<Result<Vec<_>>>()?;
        // A window time parts no rows of one window.
        keys.extract_if(1.., |key| super::stretch::is_window_constant(key))
            .for_each(drop);
        let exprs = || input.filters.iter().chain(&keys);
        let plains: Option<Vec<_>> = keys
            .iter()
            .map(|key| Plain::of(&key.get_type(groups).ok()?))
            .collect();
        // A volatile rank can change without its group changing.
        let Some(mut plains) =
            plains.filter(|_| !exprs().any(|expr| expr.is_volatile() || looks_elsewhere(expr)))
        else {
            return Ok(None);
        };
        let mut reads = vec![false; groups.fields().len()];
        for column in exprs().flat_map(Expr::column_refs) {
            reads[groups.index_of_column(column)?] = true;
        }
        let read = groups
            .iter()
            .zip(&reads)
            .filter(|(_, reads)| **reads)
            .map(|((table, field), _)| (table.cloned(), field.clone()));
        let mut narrow = Stretch::over(
            self,
            &DFSchema::new_with_metadata(read.collect(), groups.metadata().clone())?.into(),
        );
        input
            .filters
            .iter()
            .try_for_each(|filter| narrow.filter(filter))?;
        let steps = narrow.finish_with(&keys)?;
        Ok(Some(Ranking {
            steps,
            reads,
            plain: plains.remove(0),
            options: sort_options(first),
            partition: plains,
            wanted,
        }))
    }
}

//! Moves lookups from the pairs of a join to where its rows arrive.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinConstraint, JoinType, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, Projection};

use super::stretch::{is_window_constant, looks_elsewhere};
use super::tree::{columns_of, named_as};

/// Moves each lookup above a join of two streams down to the side whose columns it needs.
///
/// The order of columns changes, so projections must not have been optimized away.
pub(in crate::sql) fn look_up_on_arrival(
    plan: LogicalPlan,
    is_streaming: &dyn Fn(&LogicalPlan) -> bool,
) -> Result<LogicalPlan> {
    let moved = plan.transform_up_with_subqueries(|node| {
        let node = node.recompute_schema()?;
        let LogicalPlan::Join(lookup) = &node else {
            return Ok(Transformed::yes(node));
        };
        Ok(Transformed::yes(
            push_down(lookup, is_streaming)?.unwrap_or(node),
        ))
    })?;
    Ok(moved.data)
}

fn push_down(
    lookup: &Join,
    is_streaming: &dyn Fn(&LogicalPlan) -> bool,
) -> Result<Option<LogicalPlan>> {
    let with_left = is_streaming(&lookup.left);
    let (rows, table) = if with_left {
        (&lookup.left, &lookup.right)
    } else {
        (&lookup.right, &lookup.left)
    };
    let kind = if with_left {
        lookup.join_type
    } else {
        lookup.join_type.swap()
    };
    let is_row_wise = matches!(
        kind,
        JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti
    ) && !is_streaming(table);
    if !is_row_wise {
        return Ok(None);
    }
    let LogicalPlan::Join(pairs) = &**rows else {
        return push_into_subquery(lookup, with_left, is_streaming);
    };
    if pairs.join_type != JoinType::Inner
        || !is_streaming(&pairs.left)
        || !is_streaming(&pairs.right)
    {
        return Ok(None);
    }
    let exprs = lookup
        .on
        .iter()
        .flat_map(|(left, right)| [left, right])
        .chain(&lookup.filter);
    let needed: Vec<&Column> = exprs
        .flat_map(Expr::column_refs)
        .filter(|column| !table.schema().has_column(column))
        .collect();
    let mut pairs = pairs.clone();
    let Some(side) = [&mut pairs.left, &mut pairs.right]
        .into_iter()
        .find(|side| needed.iter().all(|column| side.schema().has_column(column)))
    else {
        return Ok(None);
    };
    let mut lookup = lookup.clone();
    *(if with_left {
        &mut lookup.left
    } else {
        &mut lookup.right
    }) = side.clone();
    *side = Arc::new(
        push_down(&lookup, is_streaming)?
            .map_or_else(|| LogicalPlan::Join(lookup).recompute_schema(), Ok)?,
    );
    LogicalPlan::Join(pairs).recompute_schema().map(Some)
}

/// Rows that are only filtered and computed from those of `base`.
struct Subquery {
    base: Arc<LogicalPlan>,
    /// In terms of the columns of `base`, as are the filters.
    columns: Vec<Expr>,
    filters: Vec<Expr>,
}

impl Subquery {
    fn of(plan: &Arc<LogicalPlan>) -> Result<Self> {
        let can_move = |expr: &Expr| {
            !looks_elsewhere(expr) && (!expr.is_volatile() || is_window_constant(expr))
        };
        let input = match &**plan {
            _ if !plan.expressions().iter().all(can_move) => None,
            LogicalPlan::Projection(projection) => Some(&projection.input),
            LogicalPlan::Filter(filter) => Some(&filter.input),
            LogicalPlan::SubqueryAlias(alias) => Some(&alias.input),
            _ => None,
        };
        let Some(input) = input else {
            return Ok(Self {
                base: plan.clone(),
                columns: columns_of(plan.schema()),
                filters: Vec::new(),
            });
        };
        let mut below = Self::of(input)?;
        let inline = |expr| below.inline(input.schema(), expr);
        let exprs = plan.expressions().into_iter().map(inline);
        let exprs = exprs.collect::<Result<Vec<_>>>()?;
        match &**plan {
            LogicalPlan::Projection(_) => below.columns = exprs,
            _ => below.filters.extend(exprs),
        }
        Ok(below)
    }

    /// `expr`, with its columns that are in `own` put in terms of `base`.
    fn inline(&self, own: &DFSchema, expr: Expr) -> Result<Expr> {
        let inlined = expr.unalias().transform_up(|expr| {
            let at = expr
                .try_as_col()
                .and_then(|column| own.maybe_index_of_column(column));
            Ok(at.map_or(Transformed::no(expr), |at| {
                Transformed::yes(self.columns[at].clone())
            }))
        })?;
        Ok(inlined.data)
    }
}

/// Like [`push_down`], where the join of two streams is inside a subquery.
fn push_into_subquery(
    lookup: &Join,
    with_left: bool,
    is_streaming: &dyn Fn(&LogicalPlan) -> bool,
) -> Result<Option<LogicalPlan>> {
    let mut inner = lookup.clone();
    let (rows, table) = match with_left {
        true => (&mut inner.left, &inner.right),
        false => (&mut inner.right, &inner.left),
    };
    let (subquery, own) = (Subquery::of(rows)?, rows.schema().clone());
    let names_clash = subquery.base.schema().join(table.schema()).is_err();
    if names_clash || !matches!(*subquery.base, LogicalPlan::Join(_)) {
        return Ok(None);
    }
    *rows = subquery.base.clone();
    let keys = inner.on.iter_mut().flat_map(|(left, right)| [left, right]);
    for expr in keys.chain(&mut inner.filter) {
        *expr = subquery.inline(&own, expr.clone())?;
        if expr.is_volatile() {
            return Ok(None);
        }
    }
    inner.join_constraint = JoinConstraint::On;
    let Some(pairs) = push_down(&inner, is_streaming)? else {
        return Ok(None);
    };
    let columns = columns_of(&lookup.schema).into_iter();
    let columns = columns.map(|column| subquery.inline(&own, column));
    let columns = named_as(&lookup.schema, columns.collect::<Result<Vec<_>>>()?);
    let mut filters = subquery.filters.into_iter();
    let filtered = filters.try_fold(LogicalPlanBuilder::new(pairs), LogicalPlanBuilder::filter)?;
    let projection = Projection::try_new(columns, Arc::new(filtered.build()?))?;
    Ok(Some(LogicalPlan::Projection(projection)))
}

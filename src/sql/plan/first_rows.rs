//! Rewrites "the first row of each key" as a GROUP BY, so that a window holds one row for each.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder,
    Projection, ident, lit,
};

use super::Planner;
use super::ranking::filtered_places;
use super::stretch::looks_elsewhere;
use super::tree::{break_ties, columns_of, named_as, only_projects};

/// Writes `DISTINCT ON` as a filter on `row_number()`. For a plan that has not been optimized.
pub(in crate::sql) fn number_distinct_on(plan: LogicalPlan) -> Result<LogicalPlan> {
    let numbered = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Distinct(Distinct::On(distinct)) => number(distinct).map(Transformed::yes),
        _ => Ok(Transformed::no(node)),
    })?;
    Ok(numbered.data)
}

fn number(distinct: DistinctOn) -> Result<LogicalPlan> {
    const PLACE: &str = "place among its key";
    // ORDER BY starts with the keys. The rest of it chooses each key's row.
    let mut of_keys = distinct.sort_expr.unwrap_or_default();
    let of_rows = of_keys.split_off(distinct.on_expr.len().min(of_keys.len()));
    let mut place = row_number().partition_by(distinct.on_expr);
    if !of_rows.is_empty() {
        place = place.order_by(of_rows);
    }
    let mut firsts = LogicalPlanBuilder::from(distinct.input)
        .window([place.build()?.alias(PLACE)])?
        .filter(ident(PLACE).eq(lit(1_u64)))?;
    if !of_keys.is_empty() {
        firsts = firsts.sort(of_keys)?;
    }
    firsts
        .project(named_as(&distinct.schema, distinct.select_expr))?
        .build()
}

impl Planner<'_> {
    /// Writes `row_number() … = 1` over arriving rows as an aggregate. Unread columns must be gone.
    pub(super) fn group_first_rows(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let grouped = plan.transform_down_with_subqueries(|node| {
            let below = std::iter::successors(node.inputs().pop(), |node| {
                node.inputs().pop().filter(|_| only_projects(node))
            });
            let mut chain: Vec<_> = std::iter::once(&node).chain(below).collect();
            chain.reverse();
            let Some((call, 1)) = filtered_places(&chain) else {
                return Ok(Transformed::no(node));
            };
            let (window, input) = (chain[0].clone(), chain[0].inputs()[0]);
            if call.fun.name() != "row_number"
                || call.params.partition_by.is_empty()
                || window.expressions().iter().any(looks_elsewhere)
                || self.feeds(input)?.is_none()
            {
                return Ok(Transformed::no(node));
            }
            let firsts = first_rows(&window, call)?;
            let replaced = node.transform_down(|node| {
                Ok(match node == window {
                    true => Transformed::new(firsts.clone(), true, TreeNodeRecursion::Stop),
                    false => Transformed::no(node),
                })
            })?;
            Ok(Transformed::yes(replaced.data))
        })?;
        Ok(grouped.data)
    }
}

/// The rows of `window` to which its one `call` gives the number 1.
fn first_rows(window: &LogicalPlan, call: WindowFunction) -> Result<LogicalPlan> {
    let input = window.inputs()[0];
    let (columns, mut keys) = (columns_of(input.schema()), Vec::new());
    for key in call.params.partition_by {
        keys.extend((!keys.contains(&key)).then_some(key));
    }
    let others: Vec<_> = columns.iter().filter(|own| !keys.contains(own)).collect();
    let order = break_ties(call.params.order_by, others.iter().copied().cloned());
    let first = |column: &&Expr| first_value((*column).clone(), order.clone());
    let calls = others.iter().map(first).collect();
    let groups = Aggregate::try_new(Arc::new(input.clone()), keys.clone(), calls)?;
    let results: Vec<_> = keys
        .iter()
        .chain(others)
        .zip(groups.schema.columns())
        .collect();
    let result = |column: &Expr| {
        let (_, result) = results.iter().find(|(of, _)| *of == column)?;
        Some(Expr::Column(result.clone()))
    };
    let outputs = columns.iter().filter_map(result).chain([lit(1_u64)]);
    Projection::try_new(
        named_as(window.schema(), outputs),
        Arc::new(LogicalPlan::Aggregate(groups)),
    )
    .map(LogicalPlan::Projection)
}

//! Corrects DataFusion's plans of joins.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinConstraint, JoinType, NullEquality, Result, plan_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, ident,
};

use super::syntax::Mentions;

/// For a plan that has not been optimized.
pub(super) fn correct(plan: LogicalPlan, mentions: &Mentions) -> Result<LogicalPlan> {
    let corrected = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(join) if join.join_constraint == JoinConstraint::Using => {
            merge_using_keys(join, mentions)
        }
        // Only EXCEPT and INTERSECT have this yet, and without ALL they start with a DISTINCT.
        LogicalPlan::Join(join)
            if join.null_equality == NullEquality::NullEqualsNull
                && !matches!(*join.left, LogicalPlan::Distinct(_)) =>
        {
            match_copy_for_copy(join).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    })?;
    Ok(corrected.data)
}

/// DataFusion takes a USING key from one side, where an outer join may have made it NULL.
fn merge_using_keys(join: Join, mentions: &Mentions) -> Result<Transformed<LogicalPlan>> {
    let mut columns: Vec<Expr> = join
        .schema
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect();
    let mut merges = false;
    for (left, right) in join.on.iter().filter(|_| join.join_type.is_outer()) {
        let name = left.qualified_name().1.to_lowercase();
        let is_exposed = mentions.has_wildcard
            || (join.join_type != JoinType::Left && mentions.bare.contains(&name));
        if mentions.qualified.contains(&name) && is_exposed {
            return plan_err!(
                "the outer join's USING column `{name}` is used both with and without a table's name\njoin with ON, and name the columns"
            );
        }
        if is_exposed || (join.join_type != JoinType::Left && !mentions.qualified.contains(&name)) {
            for column in columns
                .iter_mut()
                .filter(|column| *column == left || *column == right)
            {
                let (table, name) = column.qualified_name();
                (*column, merges) = (
                    coalesce(vec![left.clone(), right.clone()]).alias_qualified(table, name),
                    true,
                );
            }
        }
    }
    let join = LogicalPlan::Join(join);
    Ok(if merges {
        Transformed::yes(LogicalPlanBuilder::new(join).project(columns)?.build()?)
    } else {
        Transformed::no(join)
    })
}

/// In `EXCEPT ALL` and `INTERSECT ALL`, the nth copy of a row matches only the other side's nth.
fn match_copy_for_copy(join: Join) -> Result<LogicalPlan> {
    let numbered = |side: &Arc<LogicalPlan>, name: &str| {
        let columns = side
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column)
            .collect();
        let copy = row_number().partition_by(columns).build()?.alias(name);
        LogicalPlanBuilder::new(LogicalPlan::clone(side))
            .window([copy])?
            .build()
            .map(Arc::new)
    };
    let columns: Vec<_> = join
        .schema
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect();
    let on = join
        .on
        .iter()
        .cloned()
        .chain([(ident("left copy"), ident("right copy"))])
        .collect();
    let join = Join {
        left: numbered(&join.left, "left copy")?,
        right: numbered(&join.right, "right copy")?,
        on,
        ..join
    };
    LogicalPlanBuilder::new(LogicalPlan::Join(join).recompute_schema()?)
        .project(columns)?
        .build()
}

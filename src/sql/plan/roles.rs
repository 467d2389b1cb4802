//! What each result column says about its row.

use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::sql::functions::needs_window;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It tells which group or record the row is.
    Key,
    /// It may change while the group stays.
    Measure,
    /// It changes with the window alone.
    WindowTime,
}

pub(super) fn roles(plan: &LogicalPlan) -> Vec<Role> {
    let inputs: Vec<_> = plan
        .inputs()
        .into_iter()
        .map(|input| (input.schema(), roles(input)))
        .collect();
    let of_column = |column: &_| {
        inputs
            .iter()
            .find_map(|(schema, roles)| roles.get(schema.maybe_index_of_column(column)?).copied())
    };
    let of_expr = |expr: &Expr| {
        let read: Vec<Role> = expr
            .column_refs()
            .into_iter()
            .filter_map(of_column)
            .collect();
        let reads_time = needs_window(expr) || read.contains(&Role::WindowTime);
        match read.iter().all(|role| *role == Role::WindowTime) {
            true if reads_time => Role::WindowTime,
            _ if reads_time || read.contains(&Role::Measure) || expr.is_volatile() => Role::Measure,
            _ => Role::Key,
        }
    };
    let width = plan.schema().fields().len();
    let mut roles: Vec<Role> = match (plan, &inputs[..]) {
        (LogicalPlan::Projection(projection), _) => projection.expr.iter().map(of_expr).collect(),
        (LogicalPlan::Aggregate(aggregate), _) => {
            let keys =
                datafusion::logical_expr::utils::grouping_set_to_exprlist(&aggregate.group_expr)
                    .unwrap_or_default();
            keys.into_iter()
                .map(|key| {
                    if of_expr(key) == Role::WindowTime {
                        Role::WindowTime
                    } else {
                        Role::Key
                    }
                })
                .collect()
        }
        (LogicalPlan::Union(_), _) => {
            let of_all = |column: usize| {
                inputs
                    .iter()
                    .map(|(_, roles)| roles[column])
                    .reduce(|a, b| if a == b { a } else { Role::Measure })
            };
            (0..width).filter_map(of_all).collect()
        }
        (LogicalPlan::Window(_), [(_, roles)]) => roles.clone(),
        (_, [(_, roles)]) if roles.len() == width => roles.clone(),
        _ => plan
            .schema()
            .columns()
            .iter()
            .map(|column| of_column(column).unwrap_or(Role::Key))
            .collect(),
    };
    roles.resize(width, Role::Measure);
    roles
}

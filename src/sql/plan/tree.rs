//! Plans whatever is left to run on whole batches.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, FetchType, GroupingSet, LogicalPlan, LogicalPlanBuilder,
    SkipType, SortExpr, Window, cast, ident,
};

use super::Planner;
use super::stretch::{Stretch, looks_elsewhere};
use crate::sql::catalog::Derived;
use crate::sql::eval::foreign::{Foreign, Slot};
use crate::sql::eval::steps::{Steps, loose, schema_of};
use crate::sql::eval::tree::Node;

/// How many rows a LIMIT skips, and how many it needs in all.
pub(super) fn limits(node: &LogicalPlan) -> Option<(usize, Option<usize>)> {
    let LogicalPlan::Limit(limit) = node else {
        return None;
    };
    let (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) =
        (limit.get_skip_type(), limit.get_fetch_type())
    else {
        return None;
    };
    Some((skip, fetch.map(|fetch| fetch.saturating_add(skip))))
}

/// Whether `node` gives one row for each of its input's, in their order.
pub(super) fn only_projects(node: &LogicalPlan) -> bool {
    matches!(
        node,
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_)
    ) && !node.expressions().iter().any(looks_elsewhere)
}

pub(super) fn sort_options(key: &SortExpr) -> SortOptions {
    SortOptions {
        descending: !key.asc,
        nulls_first: key.nulls_first,
    }
}

/// `order`, and then whichever of `columns` it lacks.
pub(super) fn break_ties(
    mut order: Vec<SortExpr>,
    columns: impl IntoIterator<Item = Expr>,
) -> Vec<SortExpr> {
    for column in columns {
        if order.iter().all(|key| key.expr != column) {
            order.push(column.sort(true, false));
        }
    }
    order
}

pub(super) fn columns_of(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

/// `exprs`, under the names of the columns of `schema`.
pub(super) fn named_as(schema: &DFSchema, exprs: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
    let name = |(expr, column): (Expr, Column)| match expr.unalias() {
        Expr::Column(own) if own == column => Expr::Column(own),
        expr => expr.alias_qualified(column.relation, column.name),
    };
    exprs.into_iter().zip(schema.columns()).map(name).collect()
}

fn then(input: Node, steps: Steps) -> Node {
    if steps.steps.is_empty() {
        input
    } else {
        Node::Steps(Box::new(input), steps)
    }
}

impl Planner<'_> {
    /// Plans `plan`, in which each of `cuts` is an input that is given.
    pub(super) fn tree(&self, plan: &LogicalPlan, cuts: &[LogicalPlan]) -> Result<Node> {
        if let Some(given) = self.given(plan, cuts) {
            return Ok(given);
        }
        if let Some(input) = self.row_wise_input(plan) {
            let mut stretch = Stretch::over(self, input.schema());
            stretch.push(plan)?;
            return Ok(then(self.tree(input, cuts)?, stretch.finish()));
        }
        match plan {
            _ if plan.expressions().iter().any(looks_elsewhere) => {}
            LogicalPlan::Sort(sort) => return self.first(plan, sort.fetch, cuts),
            LogicalPlan::Limit(limit) => {
                if let Some((skip, wanted)) = limits(plan) {
                    return Ok(Node::Skip(
                        Box::new(self.first(&limit.input, wanted, cuts)?),
                        skip,
                    ));
                }
            }
            LogicalPlan::Union(union) => {
                let parts = union.inputs.iter().map(|input| self.tree(input, cuts));
                return Ok(Node::Union(
                    parts.collect::<Result<_>>()?,
                    loose(plan.schema()),
                ));
            }
            LogicalPlan::Join(join) => {
                let passes = self.join_passes(join)?;
                if !passes.is_empty() {
                    return Ok(Node::Join(
                        Box::new([self.tree(&join.left, cuts)?, self.tree(&join.right, cuts)?]),
                        passes,
                    ));
                }
            }
            LogicalPlan::Aggregate(aggregate) => return self.aggregate(aggregate, cuts),
            LogicalPlan::Window(window) => return self.window(window, cuts),
            _ => {}
        }
        self.foreign(plan, cuts)
    }

    fn given(&self, plan: &LogicalPlan, cuts: &[LogicalPlan]) -> Option<Node> {
        if let Some(input) = cuts.iter().position(|cut| cut == plan) {
            return Some(Node::Input(input));
        }
        let LogicalPlan::TableScan(scan) = plan else {
            return None;
        };
        let (relation, columns) = self.catalog.scanned(scan)?;
        let Derived::Table(table) = self.catalog.derived.get(&relation)? else {
            return None;
        };
        Some(Node::Table(table.clone(), columns))
    }

    /// The first `wanted` rows of `plan`: in its own order, or else by its columns.
    fn first(
        &self,
        plan: &LogicalPlan,
        wanted: Option<usize>,
        cuts: &[LogicalPlan],
    ) -> Result<Node> {
        let below_projections = std::iter::successors(Some(plan), |node| {
            node.inputs()
                .pop()
                .filter(|_| only_projects(node) && !cuts.contains(node))
        });
        let sorted = below_projections
            .last()
            .filter(|node| !node.expressions().iter().any(looks_elsewhere));
        let Some(LogicalPlan::Sort(sort)) = sorted else {
            return Ok(Node::Sort(
                Box::new(self.tree(plan, cuts)?),
                Vec::new(),
                wanted,
            ));
        };
        let input = plan.inputs()[0];
        let mut stretch = Stretch::over(self, input.schema());
        if only_projects(plan) {
            stretch.push(plan)?;
            return Ok(then(self.first(input, wanted, cuts)?, stretch.finish()));
        }
        let columns = stretch.columns();
        let keys = sort
            .expr
            .iter()
            .enumerate()
            .map(|(key, order)| (columns.len() + key, sort_options(order)))
            .collect();
        let with_keys: Vec<_> = columns
            .iter()
            .cloned()
            .chain(sort.expr.iter().map(|order| order.expr.clone()))
            .collect();
        let sorted = Node::Sort(
            Box::new(then(
                self.tree(input, cuts)?,
                stretch.clone().finish_with(&with_keys)?,
            )),
            keys,
            wanted,
        );
        Ok(then(sorted, stretch.finish_with(&columns)?))
    }

    fn aggregate(&self, aggregate: &Aggregate, cuts: &[LogicalPlan]) -> Result<Node> {
        let stretch = Stretch::over(self, aggregate.input.schema());
        if let Ok(plan) = self.group(&stretch, aggregate, false)? {
            let rows = then(
                self.tree(&aggregate.input, cuts)?,
                stretch.finish_with(&plan.inputs)?,
            );
            return Ok(Node::Aggregate(Box::new(rows), plan.grouping));
        }
        let mut operands = Operands {
            schema: aggregate.input.schema(),
            exprs: Vec::new(),
        };
        let key = |expr: &Expr| match expr {
            Expr::GroupingSet(
                GroupingSet::Rollup(_) | GroupingSet::Cube(_) | GroupingSet::GroupingSets(_),
            ) => operands.under(expr),
            _ => Ok(operands.column(expr.clone())),
        };
        let keys = aggregate
            .group_expr
            .iter()
            .map(key)
            .collect::<Result<Vec<_>>>()?;
        let calls = operands.calls(&aggregate.aggr_expr)?;
        self.over_operands(
            &aggregate.input,
            &operands.exprs,
            &aggregate.schema,
            cuts,
            |scan| scan.aggregate(keys, calls)?.build(),
        )
    }

    fn window(&self, window: &Window, cuts: &[LogicalPlan]) -> Result<Node> {
        let schema = window.input.schema();
        let mut operands = Operands {
            schema,
            exprs: Vec::new(),
        };
        let columns: Vec<_> = schema
            .columns()
            .into_iter()
            .map(|column| operands.column(Expr::Column(column)))
            .collect();
        let mut calls = operands.calls(&window.window_expr)?;
        for call in &mut calls {
            // Which of two tied rows comes first must not depend on the order in which they came.
            if let Expr::Alias(alias) = call
                && let Expr::WindowFunction(call) = &mut *alias.expr
                && ["row_number", "ntile", "lag", "lead"].contains(&call.fun.name())
            {
                let params = &mut call.params;
                let rest = columns
                    .iter()
                    .filter(|column| !params.partition_by.contains(column));
                params.order_by = break_ties(params.order_by.clone(), rest.cloned());
            }
        }
        let outputs = columns
            .into_iter()
            .chain((0..calls.len()).map(|call| ident(format!("a{call}"))));
        self.over_operands(
            &window.input,
            &operands.exprs,
            &window.schema,
            cuts,
            |scan| {
                calls
                    .into_iter()
                    .try_fold(scan, |plan, call| plan.window([call]))?
                    .project(outputs)?
                    .build()
            },
        )
    }

    /// Has DataFusion run what `build` puts on `operands`, which are computed here, row by row.
    fn over_operands(
        &self,
        input: &LogicalPlan,
        operands: &[Expr],
        result: &DFSchema,
        cuts: &[LogicalPlan],
        build: impl FnOnce(LogicalPlanBuilder) -> Result<LogicalPlan>,
    ) -> Result<Node> {
        let steps = Stretch::over(self, input.schema()).finish_with(operands)?;
        let names: Vec<_> = (0..operands.len())
            .map(|column| format!("c{column}"))
            .collect();
        let types = steps
            .schema
            .fields()
            .iter()
            .map(|field| field.data_type().clone());
        let (slot, scan) = Slot::new(
            "operands",
            schema_of(names.iter().map(String::as_str).zip(types)),
        )?;
        let plan = build(scan)?;
        let back = Stretch::over(self, plan.schema());
        let typed = |(column, field): (Expr, &Arc<arrow::datatypes::Field>)| {
            Ok(column
                .cast_to(field.data_type(), plan.schema())?
                .alias(field.name()))
        };
        let outputs = back
            .columns()
            .into_iter()
            .zip(result.fields())
            .map(typed)
            .collect::<Result<Vec<_>>>()?;
        let back = back.finish_with(&outputs)?;
        let foreign = Foreign::new(self.state, plan, vec![slot], false)?;
        Ok(then(
            Node::Foreign(
                vec![then(self.tree(input, cuts)?, steps)],
                Box::new(foreign),
            ),
            back,
        ))
    }

    /// Has DataFusion run all of `plan`, down to the inputs that are given.
    fn foreign(&self, plan: &LogicalPlan, cuts: &[LogicalPlan]) -> Result<Node> {
        let (mut inputs, mut slots, mut is_recursive) = (Vec::new(), Vec::new(), false);
        let over_slots = plan.clone().transform_down_with_subqueries(|node| {
            is_recursive |= matches!(node, LogicalPlan::RecursiveQuery(_));
            let Some(input) = self.given(&node, cuts) else {
                return Ok(Transformed::no(node));
            };
            let names: Vec<_> = (0..node.schema().fields().len())
                .map(|column| format!("s{}c{column}", slots.len()))
                .collect();
            let types = node
                .schema()
                .fields()
                .iter()
                .map(|field| field.data_type().clone());
            let (slot, scan) = Slot::new(
                &format!("slot{}", slots.len()),
                schema_of(names.iter().map(String::as_str).zip(types)),
            )?;
            let renamed = names.iter().zip(node.schema().columns()).map(
                |(
                    name,
                    Column {
                        relation,
                        name: own,
                        ..
                    },
                )| ident(name).alias_qualified(relation, own),
            );
            inputs.push(input);
            slots.push(slot);
            Ok(Transformed::new(
                scan.project(renamed)?.build()?,
                true,
                TreeNodeRecursion::Jump,
            ))
        })?;
        Ok(Node::Foreign(
            inputs,
            Box::new(Foreign::new(
                self.state,
                over_slots.data,
                slots,
                is_recursive,
            )?),
        ))
    }
}

/// Takes the row-wise operands out of calls, so that they fail row by row and never wrap around.
struct Operands<'a> {
    schema: &'a DFSchemaRef,
    exprs: Vec<Expr>,
}

impl Operands<'_> {
    fn column(&mut self, expr: Expr) -> Expr {
        let known = self.exprs.iter().position(|known| *known == expr);
        let column = known.unwrap_or(self.exprs.len());
        self.exprs.extend(known.is_none().then_some(expr));
        ident(format!("c{column}"))
    }

    /// `expr` with columns in place of its operands. Constants stay, as some functions need them to be.
    fn under(&mut self, expr: &Expr) -> Result<Expr> {
        let replace = |operand: Expr| {
            Ok(if operand.as_literal().is_some() {
                Transformed::no(operand)
            } else {
                Transformed::yes(self.column(operand))
            })
        };
        Ok(expr
            .clone()
            .unalias_nested()
            .data
            .map_children(replace)?
            .data)
    }

    fn calls(&mut self, calls: &[Expr]) -> Result<Vec<Expr>> {
        let call = |(number, call): (usize, &Expr)| {
            let mut call = call.clone().unalias_nested().data;
            let summed = match &mut call {
                Expr::AggregateFunction(call) if call.func.name() == "sum" => {
                    call.params.args.first_mut()
                }
                Expr::WindowFunction(call) if call.fun.name() == "sum" => {
                    call.params.args.first_mut()
                }
                _ => None,
            };
            // DataFusion's sums wrap around, so they are made in a type too wide for that.
            if let Some(summed) = summed {
                match summed.get_type(self.schema)? {
                    DataType::Decimal128(precision, scale) => {
                        *summed = cast(summed.clone(), DataType::Decimal256(precision, scale))
                    }
                    whole if whole.is_integer() => {
                        *summed = cast(summed.clone(), DataType::Decimal128(20, 0))
                    }
                    _ => {}
                }
            }
            Ok(self.under(&call)?.alias(format!("a{number}")))
        };
        calls.iter().enumerate().map(call).collect()
    }
}

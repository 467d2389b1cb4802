//! Splits a query into what runs on arrival, what the ring holds, and what runs at each slide.

mod first_rows;
mod groups;
mod joins;
mod lookups;
mod picks;
mod ranking;
mod roles;
mod split;
mod stretch;
mod tree;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
pub(super) use first_rows::number_distinct_on;
pub(super) use lookups::look_up_on_arrival;
pub(crate) use roles::Role;

use super::catalog::{Catalog, Derived, Mistake, Planned};
use super::eval::grouping::Grouping;
use super::eval::steps::{Step, Steps, schema_of};
use super::eval::tree::Node;
use super::keys::Plain;
use super::stages::{Ranking, Reading};
use crate::connectors::table::Table;
use crate::engine::Definition;

/// The work on one relation's rows as they arrive.
pub(super) struct Feed {
    pub relation: usize,
    /// The relation's columns that it reads.
    pub columns: Vec<usize>,
    pub steps: Steps,
    /// Which of the ring's inputs its rows are.
    pub port: usize,
    pub notes: Vec<String>,
    /// The names and types of `columns`.
    pub column_types: String,
    pub looks_up_a_stream: bool,
}

/// What the ring holds.
pub(super) enum Core {
    /// Feeds give its keys, then its arguments.
    Groups(Grouping),
    /// The sides of a join, and the schema of a pair. Feeds give a row, then its keys, which have these types.
    Pairs(Vec<Plain>, SchemaRef),
    Rows,
}

/// Which of its rows the ring hands over at each slide.
pub(super) enum Handover {
    Whole,
    /// The groups that HAVING lets through.
    Passing(Reading),
    Leaders(Box<Ranking>),
    Changes(Comparison),
}

/// How to find the rows that came and went.
pub(super) struct Comparison {
    /// Which columns tell rows apart.
    pub columns: Vec<bool>,
    /// A change to one of these tables may change any row.
    pub tables: Vec<Table>,
}

pub(super) struct Explanation {
    pub holds: String,
    pub each_slide: Vec<String>,
    /// Why a slide costs more than what changed and what is written.
    pub why_not: Option<String>,
    /// Whether the ring grows with the rows, rather than with the groups.
    pub keeps_values: bool,
}

pub(super) struct Split {
    pub feeds: Vec<Feed>,
    pub core: Core,
    /// On each group or pair, beside the ring. Kept rows are handed over as they are.
    pub steps: Option<Steps>,
    pub handover: Handover,
    /// An aggregate that is kept up from the changes handed over.
    pub rollup: Option<Grouping>,
    /// From what is handed over, or from the rollup's rows, to the result.
    pub rest: Node,
    pub definition: Definition,
    pub explanation: Explanation,
}

/// What the readers of a stream need of each slide.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs {
    pub only_changes: bool,
    /// A mirror or a table needs every row, whatever is emitted.
    pub whole_result: bool,
}

/// A query that is understood, and not yet split.
pub(crate) struct Query {
    planned: Planned,
    pub schema: SchemaRef,
    pub roles: Vec<Role>,
    /// The sources and streams that it reads.
    pub inputs: BTreeSet<usize>,
    pub tables: BTreeSet<usize>,
}

impl Query {
    pub fn plan(catalog: &Catalog, sql: &str) -> Result<Self, Mistake> {
        let mut planned = catalog.plan(sql)?;
        let state = &planned.state;
        planned.plan = Planner { catalog, state }.group_first_rows(planned.plan)?;
        let (tables, inputs): (BTreeSet<_>, BTreeSet<_>) = catalog
            .read_by(&planned.plan)
            .into_iter()
            .partition(|relation| catalog.is_table(*relation));
        if inputs.is_empty() {
            return Err(Mistake::new(
                "the query reads no source or stream",
                "name one after FROM; tables are only looked up",
            ));
        }
        let mut seen = BTreeSet::new();
        if let Some(twice) = planned
            .names
            .iter()
            .find(|name| !seen.insert(name.to_lowercase()))
        {
            return Err(Mistake::new(
                format!("two result columns are called `{twice}`"),
                "name one of them with AS",
            ));
        }
        let types = planned
            .plan
            .schema()
            .fields()
            .iter()
            .map(|field| field.data_type().clone());
        let schema = schema_of(planned.names.iter().map(String::as_str).zip(types));
        Ok(Self {
            roles: roles::roles(&planned.plan),
            planned,
            schema,
            inputs,
            tables,
        })
    }

    /// The query as part of others, if all of it can run as rows arrive.
    pub fn as_view(&self, catalog: &Catalog) -> Option<Derived> {
        let Planned { plan, state, .. } = &self.planned;
        let is_row_wise = Planner { catalog, state }
            .feeds(plan)
            .is_ok_and(|feeds| feeds.is_some());
        is_row_wise.then(|| Derived::View(Arc::new(plan.clone())))
    }

    /// Whether the same rows, in a window with the same bounds, give the same result.
    pub(super) fn is_steady(&self, catalog: &Catalog) -> bool {
        let Planned { plan, state, .. } = &self.planned;
        let is_bound = |expr: &Expr| matches!(expr, Expr::ScalarFunction(call) if ["window_start", "window_end"].contains(&call.name()));
        let varies =
            |expr: &Expr| expr.exists(|expr| Ok(expr.is_volatile_node() && !is_bound(expr)));
        let mut is_steady = true;
        let visit = plan.apply_with_subqueries(|node| {
            node.apply_expressions(|expr| {
                is_steady &= !varies(expr)?;
                Ok(TreeNodeRecursion::Continue)
            })
        });
        let tables = Planner { catalog, state }.tables(plan);
        visit.is_ok() && is_steady && !tables.iter().any(Table::is_of_a_stream)
    }

    pub(super) fn split(&self, catalog: &Catalog, needs: Needs) -> Result<Split, Mistake> {
        Ok(Planner {
            catalog,
            state: &self.planned.state,
        }
        .split(&self.planned.plan, needs)?)
    }

    /// The whole query, over one batch of each column of its one input.
    pub(super) fn over_a_batch(
        &self,
        catalog: &Catalog,
    ) -> Result<(Vec<Vec<usize>>, Node), Mistake> {
        let planner = Planner {
            catalog,
            state: &self.planned.state,
        };
        let (mut scans, mut columns) = (Vec::new(), Vec::new());
        self.planned.plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && let Some((_, read)) = planner.catalog.scanned(scan)
            {
                scans.push(node.clone());
                columns.push(read);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok((columns, planner.tree(&self.planned.plan, &scans)?))
    }
}

/// Plans `sql` if it gives exactly one value for each row of one relation.
pub(super) fn row_expression(catalog: &Catalog, sql: &str) -> Result<Option<Feed>, Mistake> {
    let Planned { plan, state, names } = catalog.plan(sql)?;
    let planner = Planner {
        catalog,
        state: &state,
    };
    let Some(Ok([stretch])) = planner.feeds(&plan)?.map(<[_; 1]>::try_from) else {
        return Ok(None);
    };
    let columns = stretch.columns();
    let feed = stretch.into_feed(&columns, 0)?;
    Ok((names.len() == 1
        && feed
            .steps
            .steps
            .iter()
            .all(|step| matches!(step, Step::Project(..))))
    .then_some(feed))
}

struct Planner<'a> {
    catalog: &'a Catalog,
    state: &'a SessionState,
}

impl Planner<'_> {
    fn tables(&self, plan: &LogicalPlan) -> Vec<Table> {
        let table = |relation| match self.catalog.derived.get(&relation) {
            Some(Derived::Table(table)) => Some(table.clone()),
            _ => None,
        };
        self.catalog
            .read_by(plan)
            .into_iter()
            .filter_map(table)
            .collect()
    }

    /// The tables that the join `node` looks up.
    fn table_names(&self, node: &LogicalPlan) -> String {
        let sides = node
            .inputs()
            .into_iter()
            .filter(|side| !self.catalog.is_streaming(side));
        let names = sides
            .flat_map(|side| self.catalog.read_by(side))
            .map(|table| self.catalog.relations[table].name.as_str());
        names.collect::<Vec<_>>().join(", ")
    }
}

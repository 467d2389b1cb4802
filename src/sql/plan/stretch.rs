//! Runs of row-wise nodes, compiled to steps.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef, Result, ScalarValue};
use datafusion::logical_expr::expr::Unnest;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};
use parking_lot::Mutex;

use super::tree::columns_of;
use super::{Feed, Planner, joins};
use crate::connectors::table::Table;
use crate::sql::eval::join::Lookup;
use crate::sql::eval::steps::{Step, Steps, compile, loose, schema_of};
use crate::sql::functions::needs_window;

/// Steps, and what each of their columns and filters is in terms of their input.
#[derive(Clone)]
pub(super) struct Stretch<'a> {
    planner: &'a Planner<'a>,
    /// The relation that it starts at, if any, and the columns of that which it reads.
    origin: Option<(usize, Vec<usize>)>,
    steps: Vec<Step>,
    pub schema: DFSchemaRef,
    pub meanings: Vec<Expr>,
    pub filters: Vec<Expr>,
    /// Whether each row gives at most one, from its own columns alone.
    pub is_simple: bool,
    /// Whether how many rows one gives may change with the time alone.
    wavers: bool,
    /// The tables that it looks up.
    pub tables: Vec<Table>,
    /// What it does, in words.
    pub notes: Vec<String>,
}

/// Whether `expr` changes with the window alone.
pub(super) fn is_window_constant(expr: &Expr) -> bool {
    needs_window(expr) && !expr.any_column_refs()
}

/// Whether `expr` needs rows other than its own.
pub(super) fn looks_elsewhere(expr: &Expr) -> bool {
    let is_it = |expr: &Expr| {
        Ok(matches!(
            expr,
            Expr::Exists(_)
                | Expr::InSubquery(_)
                | Expr::ScalarSubquery(_)
                | Expr::SetComparison(_)
                | Expr::OuterReferenceColumn(..)
        ))
    };
    expr.exists(is_it).unwrap_or(true)
}

impl<'a> Planner<'a> {
    /// If `node` works on each row of an input by itself, that input.
    pub(super) fn row_wise_input<'p>(&self, node: &'p LogicalPlan) -> Option<&'p LogicalPlan> {
        match node {
            _ if node.expressions().iter().any(looks_elsewhere) => None,
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
                node.inputs().pop()
            }
            LogicalPlan::Unnest(unnest) => match (
                &unnest.list_type_columns[..],
                &unnest.struct_type_columns[..],
            ) {
                ([(column, list)], []) if list.depth == 1 => matches!(
                    unnest.input.schema().field(*column).data_type(),
                    DataType::List(_)
                )
                .then_some(&*unnest.input),
                _ => None,
            },
            LogicalPlan::Join(join) => {
                let with_left = self.catalog.is_streaming(&join.left);
                let is_lookup = with_left != self.catalog.is_streaming(&join.right)
                    && joins::yields(join, with_left).is_some();
                is_lookup.then_some(if with_left { &*join.left } else { &*join.right })
            }
            _ => None,
        }
    }

    /// If all of `plan` can run as rows arrive, that work for each relation that it reads.
    pub(super) fn feeds(&'a self, plan: &LogicalPlan) -> Result<Option<Vec<Stretch<'a>>>> {
        let mut feeds = Vec::new();
        match plan {
            LogicalPlan::TableScan(scan) if self.catalog.is_streaming(plan) => {
                let name = |field: &Arc<arrow::datatypes::Field>| {
                    Expr::Column(Column::new_unqualified(field.name().to_lowercase()))
                };
                let meanings = scan.projected_schema.fields().iter().map(name).collect();
                feeds.push(Stretch {
                    origin: self.catalog.scanned(scan),
                    meanings,
                    ..Stretch::over(self, plan.schema())
                });
            }
            LogicalPlan::Union(union) => {
                for input in &union.inputs {
                    let Some(more) = self.feeds(input)? else {
                        return Ok(None);
                    };
                    feeds.extend(more.into_iter().map(|feed| Stretch {
                        schema: plan.schema().clone(),
                        ..feed
                    }));
                }
            }
            _ => {
                let input = self
                    .row_wise_input(plan)
                    .filter(|_| !plan.expressions().iter().any(needs_window));
                let Some(below) = input.map(|input| self.feeds(input)).transpose()?.flatten()
                else {
                    return Ok(None);
                };
                feeds = below;
                let lookup = self.lookup(plan)?;
                feeds
                    .iter_mut()
                    .try_for_each(|feed| feed.add(plan, lookup.clone()))?;
            }
        }
        Ok(Some(feeds))
    }

    /// The step of a row-wise `node` that is a join.
    fn lookup(&self, node: &LogicalPlan) -> Result<Option<Step>> {
        let LogicalPlan::Join(join) = node else {
            return Ok(None);
        };
        let with_left = self.catalog.is_streaming(&join.left);
        let side = if with_left { &join.right } else { &join.left };
        let yields = joins::yields(join, with_left).expect("only such a join is row-wise");
        let join = self.join(join, with_left, yields)?;
        let lookup = Lookup {
            join,
            side: self.tree(side, &[])?,
            tables: self.tables(side),
            index: Mutex::new(None),
        };
        Ok(Some(Step::Probe(Arc::new(lookup))))
    }
}

impl<'a> Stretch<'a> {
    /// No steps yet, on rows of `schema`.
    pub fn over(planner: &'a Planner<'a>, schema: &DFSchemaRef) -> Self {
        let meanings = columns_of(schema);
        Self {
            planner,
            origin: None,
            steps: Vec::new(),
            schema: schema.clone(),
            meanings,
            filters: Vec::new(),
            is_simple: true,
            wavers: false,
            tables: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Adds a row-wise node.
    pub fn push(&mut self, node: &LogicalPlan) -> Result<()> {
        self.add(node, self.planner.lookup(node)?)
    }

    /// Adds a projection that runs before any window is known. Its window times are NULL, and
    /// only their meanings say what they stand for.
    pub fn push_before_the_window(&mut self, node: &LogicalPlan) -> Result<()> {
        let LogicalPlan::Projection(projection) = node else {
            return self.push(node);
        };
        let meanings: Vec<_> = projection
            .expr
            .iter()
            .map(|expr| self.meaning(expr))
            .collect::<Result<_>>()?;
        let or_null =
            |((expr, meaning), field): ((&Expr, &Expr), &Arc<arrow::datatypes::Field>)| {
                match needs_window(meaning) {
                    true => ScalarValue::try_new_null(field.data_type()).map(lit),
                    false => Ok(expr.clone()),
                }
            };
        let exprs: Vec<_> = projection
            .expr
            .iter()
            .zip(&meanings)
            .zip(node.schema().fields())
            .map(or_null)
            .collect::<Result<_>>()?;
        self.project(&exprs, loose(node.schema()))?;
        (self.meanings, self.schema) = (meanings, node.schema().clone());
        Ok(())
    }

    fn add(&mut self, node: &LogicalPlan, lookup: Option<Step>) -> Result<()> {
        match node {
            LogicalPlan::Filter(filter) => self.filter(&filter.predicate)?,
            LogicalPlan::Projection(projection) => {
                self.project(&projection.expr, loose(node.schema()))?
            }
            LogicalPlan::Unnest(unnest) => {
                let column = unnest.list_type_columns[0].0;
                self.steps.push(Step::Explode(column, loose(node.schema())));
                self.notes
                    .push(format!("explode {}", self.meanings[column].human_display()));
                self.wavers |= self.meanings[column].is_volatile();
                self.meanings[column] = Expr::Unnest(Unnest::new(self.meanings[column].clone()));
                self.is_simple = false;
            }
            LogicalPlan::Join(_) => {
                let meaning = |column: Column| match self.schema.maybe_index_of_column(&column) {
                    Some(own) => self.meanings[own].clone(),
                    None => Expr::Column(Column::new_unqualified(format!(
                        "looked-up {}",
                        column.name.to_lowercase()
                    ))),
                };
                let is_volatile = |expr: &Expr| {
                    let mut read = expr.column_refs().into_iter();
                    expr.is_volatile() || read.any(|column| meaning(column.clone()).is_volatile())
                };
                self.wavers |= node.expressions().iter().any(is_volatile);
                self.meanings = node.schema().columns().into_iter().map(meaning).collect();
                self.steps.extend(lookup);
                self.tables.extend(self.planner.tables(node));
                self.notes
                    .push(format!("look up {}", self.planner.table_names(node)));
                self.is_simple = false;
            }
            _ => {}
        }
        self.schema = node.schema().clone();
        Ok(())
    }

    pub fn filter(&mut self, predicate: &Expr) -> Result<()> {
        self.steps.push(Step::Filter(compile(
            self.planner.state,
            predicate,
            &self.schema,
        )?));
        self.filters.push(self.meaning(predicate)?);
        self.notes
            .push(format!("keep {}", predicate.human_display()));
        Ok(())
    }

    /// Leaves `self.schema` for the caller to set.
    fn project(&mut self, exprs: &[Expr], schema: arrow::datatypes::SchemaRef) -> Result<()> {
        let formulas = exprs
            .iter()
            .map(|expr| compile(self.planner.state, expr, &self.schema))
            .collect::<Result<_>>()?;
        self.steps.push(Step::Project(formulas, schema));
        self.meanings = exprs
            .iter()
            .map(|expr| self.meaning(expr))
            .collect::<Result<_>>()?;
        Ok(())
    }

    pub fn columns(&self) -> Vec<Expr> {
        columns_of(&self.schema)
    }

    /// `expr` in terms of the input.
    pub fn meaning(&self, expr: &Expr) -> Result<Expr> {
        let inlined = expr
            .clone()
            .unalias_nested()
            .data
            .transform_up(|expr| match &expr {
                Expr::Column(column) => Ok(Transformed::yes(
                    self.meanings[self.schema.index_of_column(column)?].clone(),
                )),
                _ => Ok(Transformed::no(expr)),
            })?;
        Ok(inlined.data)
    }

    /// Whether a row gives the same result at every slide, window-time columns and its tables aside.
    pub fn is_steady(&self) -> bool {
        let varies = |meaning: &Expr| meaning.is_volatile() && !is_window_constant(meaning);
        !self.wavers
            && !self.filters.iter().any(Expr::is_volatile)
            && !self.meanings.iter().any(varies)
    }

    pub fn finish(self) -> Steps {
        Steps {
            steps: self.steps,
            schema: loose(&self.schema),
        }
    }

    /// Ends the stretch with `exprs`.
    pub fn finish_with(mut self, exprs: &[Expr]) -> Result<Steps> {
        let names: Vec<_> = exprs.iter().map(|expr| expr.qualified_name().1).collect();
        let types = exprs
            .iter()
            .map(|expr| expr.get_type(&self.schema))
            .collect::<Result<Vec<_>>>()?;
        let schema = schema_of(names.iter().map(String::as_str).zip(types));
        self.project(exprs, schema.clone())?;
        Ok(Steps {
            steps: self.steps,
            schema,
        })
    }

    /// Ends a stretch that starts at a relation with `exprs`, for one `port` of a ring.
    pub fn into_feed(mut self, exprs: &[Expr], port: usize) -> Result<Feed> {
        let (relation, columns) = self.origin.take().expect("a feed starts at a relation");
        let notes = std::mem::take(&mut self.notes);
        let typed = |column: &usize| {
            let field = &self.planner.catalog.relations[relation].columns[*column];
            format!("{} {}", field.name().to_lowercase(), field.data_type())
        };
        let column_types = columns.iter().map(typed).collect::<Vec<_>>().join(", ");
        Ok(Feed {
            relation,
            columns,
            column_types,
            looks_up_a_stream: self.tables.iter().any(Table::is_of_a_stream),
            steps: self.finish_with(exprs)?,
            port,
            notes,
        })
    }
}

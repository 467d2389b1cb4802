//! Splits a query into what runs on arrival, in the ring, and on each slide's result.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, FetchType, LogicalPlan, SkipType, SortExpr, lit, when,
};
use datafusion::physical_expr::expressions::Column as ColumnFormula;

use super::aggregate::function;
use super::catalog::{Catalog, Mistake, Planned};
use super::functions::needs_window;
use super::grouping::{Grouping, Output};
use super::keys::Plain;
use super::rank::Ranking;
use super::steps::{Formula, Ordering, Step, Steps, compile, loose, schema_of};
use crate::engine::Definition;

/// A query, ready to be built into a graph.
pub(crate) struct Query {
    /// The relation that it reads, and the columns of that which it needs.
    pub relation: usize,
    pub(super) columns: Vec<usize>,
    /// With a `grouping`, these end in its keys and then its arguments.
    pub(super) arrival: Steps,
    pub(super) grouping: Option<Grouping>,
    /// From the window's groups or rows. Sort keys are added at the end.
    pub(super) result: Steps,
    pub(super) ordering: Option<Ordering>,
    /// From the rows that `ordering` leaves to the result columns.
    pub(super) finish: Steps,
    /// Whether each result column changes with the window alone.
    pub is_window_time: Vec<bool>,
    pub(super) definition: Definition,
}

fn unsupported(what: &str) -> Mistake {
    let hint = "a stream can filter, project, and group with count, sum, avg, min and max, then use HAVING, ORDER BY and LIMIT";
    Mistake::new(format!("{what} is not supported yet"), hint)
}

/// The nodes of a plan that reads one relation, from its scan up.
fn chain(plan: &LogicalPlan) -> Result<Vec<&LogicalPlan>, Mistake> {
    let mut nodes = vec![plan];
    while let Some(node) = nodes.last().copied() {
        if node.expressions().iter().any(has_subquery) {
            return Err(unsupported("a subquery in an expression"));
        }
        match node {
            LogicalPlan::TableScan(_) => break,
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::Aggregate(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Limit(_) => nodes.extend(node.inputs()),
            LogicalPlan::Join(_) | LogicalPlan::AsOfJoin(_) => return Err(unsupported("a join")),
            LogicalPlan::Window(_) => return Err(unsupported("a window function (OVER)")),
            LogicalPlan::Union(_) => return Err(unsupported("UNION")),
            LogicalPlan::EmptyRelation(_) | LogicalPlan::Values(_) => {
                return Err(unsupported("a query that reads no source"));
            }
            _ => return Err(unsupported("this kind of query")),
        }
    }
    nodes.reverse();
    Ok(nodes)
}

fn has_subquery(expr: &Expr) -> bool {
    let is_subquery = |expr: &Expr| {
        Ok(matches!(
            expr,
            Expr::Exists(_)
                | Expr::InSubquery(_)
                | Expr::ScalarSubquery(_)
                | Expr::SetComparison(_)
        ))
    };
    expr.exists(is_subquery).unwrap_or(true)
}

fn is_row_wise(node: &LogicalPlan) -> bool {
    matches!(
        node,
        LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Unnest(_)
    )
}

/// Row-wise nodes as steps, and what each column and filter is in terms of their input.
struct Stretch<'a> {
    state: &'a SessionState,
    steps: Vec<Step>,
    schema: DFSchemaRef,
    meanings: Vec<Expr>,
    filters: Vec<Expr>,
    explodes: bool,
}

impl<'a> Stretch<'a> {
    fn new(state: &'a SessionState, schema: &DFSchemaRef, meanings: Vec<Expr>) -> Self {
        Self {
            state,
            steps: Vec::new(),
            schema: schema.clone(),
            meanings,
            filters: Vec::new(),
            explodes: false,
        }
    }

    /// Takes nodes from the front of `nodes` while they are row-wise and `accept`ed.
    fn extend(
        &mut self,
        nodes: &mut &[&LogicalPlan],
        accept: impl Fn(&LogicalPlan) -> bool,
    ) -> Result<(), Mistake> {
        while let Some((node, rest)) = nodes
            .split_first()
            .filter(|(node, _)| is_row_wise(node) && accept(node))
        {
            match node {
                LogicalPlan::Filter(filter) => {
                    self.steps.push(Step::Filter(compile(
                        self.state,
                        &filter.predicate,
                        &self.schema,
                    )?));
                    self.filters.push(self.meaning(&filter.predicate)?);
                }
                LogicalPlan::Projection(projection) => {
                    self.project(&projection.expr, loose(node.schema()))?
                }
                LogicalPlan::Unnest(unnest) => {
                    let is_list = |column: usize| {
                        matches!(self.schema.field(column).data_type(), DataType::List(_))
                    };
                    let ([(column, list)], []) = (
                        &unnest.list_type_columns[..],
                        &unnest.struct_type_columns[..],
                    ) else {
                        return Err(unsupported("exploding anything but one array"));
                    };
                    if list.depth != 1 || !is_list(*column) {
                        return Err(unsupported("exploding anything but one array"));
                    }
                    self.steps
                        .push(Step::Explode(*column, loose(node.schema())));
                    self.meanings[*column] = Expr::Unnest(
                        datafusion::logical_expr::expr::Unnest::new(self.meanings[*column].clone()),
                    );
                    self.explodes = true;
                }
                _ => {}
            }
            (self.schema, *nodes) = (node.schema().clone(), rest);
        }
        Ok(())
    }

    /// Leaves `self.schema` for the caller to set.
    fn project(&mut self, exprs: &[Expr], schema: SchemaRef) -> Result<()> {
        let formulas = exprs
            .iter()
            .map(|expr| compile(self.state, expr, &self.schema))
            .collect::<Result<_>>()?;
        self.steps.push(Step::Project(formulas, schema));
        self.meanings = exprs
            .iter()
            .map(|expr| self.meaning(expr))
            .collect::<Result<_>>()?;
        Ok(())
    }

    /// Ends the stretch with `exprs`, under the given names.
    fn end_with(
        mut self,
        exprs: &[Expr],
        names: impl IntoIterator<Item = String>,
    ) -> Result<(Steps, Vec<Expr>)> {
        let names: Vec<_> = names.into_iter().collect();
        let types = exprs
            .iter()
            .map(|expr| expr.get_type(&self.schema))
            .collect::<Result<Vec<_>>>()?;
        let schema = schema_of(names.iter().map(String::as_str).zip(types));
        self.project(exprs, schema.clone())?;
        Ok((
            Steps {
                steps: self.steps,
                schema,
            },
            self.meanings,
        ))
    }

    fn columns(&self) -> Vec<Expr> {
        self.schema
            .columns()
            .into_iter()
            .map(Expr::Column)
            .collect()
    }

    fn names(&self) -> impl Iterator<Item = String> + use<> {
        let names: Vec<_> = self
            .schema
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect();
        names.into_iter()
    }

    fn meaning(&self, expr: &Expr) -> Result<Expr> {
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
}

impl Query {
    pub fn plan(catalog: &Catalog, sql: &str) -> Result<Self, Mistake> {
        let Planned { plan, state, names } = catalog.plan(sql)?;
        let nodes = chain(&plan)?;
        let [LogicalPlan::TableScan(scan), nodes @ ..] = &nodes[..] else {
            unreachable!("a chain starts with its scan")
        };
        let mut nodes = nodes;
        let relation = catalog
            .relation(scan.table_name.table())
            .ok_or_else(|| unsupported("a table function"))?;
        let lower_names = || {
            scan.projected_schema
                .fields()
                .iter()
                .map(|field| field.name().to_lowercase())
        };
        let position = |name: String| {
            catalog.relations[relation]
                .columns
                .iter()
                .position(|c| c.name().to_lowercase() == name)
        };
        let columns = lower_names().filter_map(position).collect();

        let mut arrival = Stretch::new(
            &state,
            &scan.projected_schema,
            lower_names()
                .map(|name| Expr::Column(Column::new_unqualified(name)))
                .collect(),
        );
        arrival.extend(&mut nodes, |node| {
            !node.expressions().iter().any(needs_window)
        })?;
        let mut definition = Definition::new();
        let (arrival, mut grouping, mut result) =
            if let [LogicalPlan::Aggregate(aggregate), rest @ ..] = nodes {
                nodes = rest;
                let (arrival, grouping) = group(arrival, aggregate, &mut definition)?;
                let mut meanings: Vec<_> = aggregate
                    .schema
                    .columns()
                    .into_iter()
                    .map(Expr::Column)
                    .collect();
                for (meaning, expr) in meanings
                    .iter_mut()
                    .zip(&aggregate.group_expr)
                    .filter(|(_, expr)| is_window_constant(expr))
                {
                    *meaning = expr.clone().unalias();
                }
                (
                    arrival,
                    Some(grouping),
                    Stretch::new(&state, &aggregate.schema, meanings),
                )
            } else {
                let (kept, schema) = (arrival.columns(), arrival.schema.clone());
                let types = schema
                    .fields()
                    .iter()
                    .map(|field| format!("{} {}", field.name().to_lowercase(), field.data_type()));
                definition.insert(
                    "kept columns".to_owned(),
                    types.collect::<Vec<_>>().join(", "),
                );
                let result = Stretch::new(&state, &schema, kept.clone());
                (arrival.end_with(&kept, result.names())?.0, None, result)
            };
        let window_schema = result.schema.clone();
        result.extend(&mut nodes, |_| true)?;

        let mut rest = nodes.to_vec();
        let (sort, mut ordering) = take_ordering(&mut rest)?;
        let mut nodes = &rest[..];
        if let (Some(grouping), Some(ordering), false) = (&mut grouping, &ordering, result.explodes)
        {
            grouping.ranking = ranking(&result, &window_schema, sort, ordering)?;
        }
        let mut finish = Stretch::new(&state, &result.schema, result.meanings.clone());
        let mut exprs = result.columns();
        for key in sort {
            let options = SortOptions {
                descending: !key.asc,
                nulls_first: key.nulls_first,
            };
            ordering
                .iter_mut()
                .for_each(|ordering| ordering.keys.push((exprs.len(), options)));
            exprs.push(key.expr.clone());
        }
        let sorted_names = result
            .names()
            .chain(sort.iter().map(|key| key.expr.schema_name().to_string()));
        let (result, _) = result.end_with(&exprs, sorted_names)?;
        // The sort keys go first, as the plan knows nothing of them.
        let unsorted = |(index, field): (usize, &arrow::datatypes::FieldRef)| {
            Arc::new(ColumnFormula::new(field.name(), index)) as Formula
        };
        finish.steps.push(Step::Project(
            finish
                .schema
                .fields()
                .iter()
                .enumerate()
                .map(unsorted)
                .collect(),
            loose(&finish.schema),
        ));
        finish.extend(&mut nodes, |_| true)?;
        match nodes.first() {
            None => {}
            Some(LogicalPlan::Aggregate(_)) if grouping.is_some() => {
                return Err(unsupported("an aggregate of an aggregate"));
            }
            Some(LogicalPlan::Aggregate(_)) => {
                return Err(unsupported(
                    "grouping after ORDER BY, LIMIT or a window time",
                ));
            }
            Some(_) => {
                return Err(unsupported(
                    "ORDER BY or LIMIT in both a subquery and the query around it",
                ));
            }
        }
        let outputs = finish.columns();
        let (finish, meanings) = finish.end_with(&outputs, names)?;
        let is_window_time = meanings.iter().map(is_window_constant).collect();
        Ok(Self {
            relation,
            columns,
            arrival,
            grouping,
            result,
            ordering,
            finish,
            is_window_time,
            definition,
        })
    }

    /// Whether its steps on arrival are all of it, and give one value for each row.
    pub(super) fn is_one_value_a_row(&self) -> bool {
        let only_projects = self
            .arrival
            .steps
            .iter()
            .all(|step| matches!(step, Step::Project(..)));
        let is_plain =
            self.grouping.is_none() && self.ordering.is_none() && self.result.steps.len() == 1;
        only_projects && is_plain && self.schema().fields().len() == 1
    }

    /// The result's columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.finish.schema
    }
}

fn is_window_constant(expr: &Expr) -> bool {
    needs_window(expr) && !expr.any_column_refs()
}

/// Takes a sort and a limit, either of which may be absent, out of the front of `nodes`.
fn take_ordering<'a>(
    nodes: &mut Vec<&'a LogicalPlan>,
) -> Result<(&'a [SortExpr], Option<Ordering>), Mistake> {
    let (mut sort, mut ordering) = (&[][..], None);
    if let Some(LogicalPlan::Sort(node)) = nodes.first().copied() {
        (sort, ordering) = (
            &node.expr[..],
            Some(Ordering {
                keys: Vec::new(),
                skip: 0,
                fetch: node.fetch,
            }),
        );
        nodes.remove(0);
    }
    // A projection between them changes no count of rows.
    let is_projection = |node: &&&LogicalPlan| {
        matches!(
            node,
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_)
        )
    };
    let at = nodes.iter().take_while(is_projection).count();
    if let Some(LogicalPlan::Limit(limit)) = nodes.get(at).copied() {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Err(unsupported("a LIMIT that is not a plain number"));
        };
        ordering = Some(Ordering {
            keys: Vec::new(),
            skip,
            fetch,
        });
        nodes.remove(at);
    }
    Ok((sort, ordering))
}

/// Makes the `arrival` steps end in the keys and arguments of `aggregate`.
fn group(
    arrival: Stretch<'_>,
    aggregate: &Aggregate,
    definition: &mut Definition,
) -> Result<(Steps, Grouping), Mistake> {
    let input = &arrival.schema;
    let describe = |expr: &Expr| -> Result<String> {
        Ok(format!(
            "{} ({})",
            arrival.meaning(expr)?.human_display(),
            expr.get_type(input)?
        ))
    };
    // Both are sorted by description, so that their order in the query does not matter to stored state.
    let (mut keys, mut calls) = (Vec::new(), Vec::new());
    let mut outputs: Vec<_> = aggregate
        .schema
        .fields()
        .iter()
        .map(|_| Output::Key(0))
        .collect();
    for (output, expr) in aggregate.group_expr.iter().enumerate() {
        if matches!(expr, Expr::GroupingSet(_)) {
            return Err(unsupported("ROLLUP, CUBE or GROUPING SETS"));
        } else if is_window_constant(expr) {
            outputs[output] = Output::OfWindow(compile(arrival.state, expr, &DFSchema::empty())?);
        } else {
            let data_type = expr.get_type(input)?;
            let plain = Plain::of(&data_type)
                .ok_or_else(|| unsupported(&format!("grouping by a value of type {data_type}")))?;
            keys.push((describe(expr)?, output, expr.clone(), plain));
        }
    }
    for (output, expr) in (aggregate.group_expr.len()..).zip(&aggregate.aggr_expr) {
        let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else {
            return Err(unsupported(&expr.to_string()));
        };
        let (name, argument) = (call.func.name(), argument(&call, input)?);
        let function = function(
            name,
            &argument.get_type(input)?,
            aggregate.schema.field(output).data_type(),
        );
        let function =
            function.ok_or_else(|| unsupported(&format!("the aggregate `{name}` of this type")))?;
        calls.push((
            format!("{name} of {}", describe(&argument)?),
            output,
            argument,
            function,
        ));
    }
    keys.sort_by(|a, b| a.0.cmp(&b.0));
    calls.sort_by(|a, b| a.0.cmp(&b.0));
    keys.iter()
        .enumerate()
        .for_each(|(key, (_, output, ..))| outputs[*output] = Output::Key(key));
    calls
        .iter()
        .enumerate()
        .for_each(|(call, (_, output, ..))| outputs[*output] = Output::Call(call));
    let list = |descriptions: Vec<&str>| descriptions.join(", ");
    definition.insert(
        "GROUP BY".to_owned(),
        list(keys.iter().map(|key| key.0.as_str()).collect()),
    );
    definition.insert(
        "aggregates".to_owned(),
        list(calls.iter().map(|call| call.0.as_str()).collect()),
    );

    let (names, exprs): (Vec<_>, Vec<_>) = keys
        .iter()
        .map(|k| (k.0.clone(), k.2.clone()))
        .chain(calls.iter().map(|c| (c.0.clone(), c.2.clone())))
        .unzip();
    if exprs.iter().any(needs_window) {
        return Err(unsupported(
            "a window time in an aggregate's argument, or mixed with columns in GROUP BY,",
        ));
    }
    let grouping = Grouping {
        plains: keys.into_iter().map(|key| key.3).collect(),
        functions: calls.into_iter().map(|call| call.3).collect(),
        outputs,
        schema: loose(&aggregate.schema),
        has_row_when_empty: aggregate.group_expr.is_empty(),
        ranking: None,
    };
    Ok((arrival.end_with(&exprs, names)?.0, grouping))
}

/// What `call` folds: its one argument, or NULL where its FILTER says no.
fn argument(call: &AggregateFunction, input: &DFSchema) -> Result<Expr, Mistake> {
    let (name, params) = (call.func.name(), &call.params);
    if params.distinct && !["min", "max"].contains(&name) {
        return Err(unsupported(&format!("{name}(DISTINCT …)")));
    }
    let argument = match &params.args[..] {
        [] => lit(1_i64),
        // DataFusion would average integers as floats, which are neither exact nor invertible.
        [Expr::Cast(cast)]
            if name == "avg"
                && *cast.field.data_type() == DataType::Float64
                && cast.expr.get_type(input)?.is_signed_integer() =>
        {
            (*cast.expr).clone()
        }
        [argument] if ["count", "sum", "avg", "min", "max"].contains(&name) => argument.clone(),
        _ => return Err(unsupported(&format!("the aggregate `{name}`"))),
    };
    Ok(match &params.filter {
        Some(filter) => when((**filter).clone(), argument).end()?,
        None => argument,
    })
}

/// How to keep the first rows of `result` up to date from changes, if that can be done.
fn ranking(
    result: &Stretch<'_>,
    groups: &DFSchemaRef,
    sort: &[SortExpr],
    ordering: &Ordering,
) -> Result<Option<Ranking>> {
    let first_column = result
        .columns()
        .into_iter()
        .next()
        .map(|column| column.sort(true, false));
    let (Some(wanted), Some(first)) = (ordering.wanted(), sort.first().or(first_column.as_ref()))
    else {
        return Ok(None);
    };
    let key = result.meaning(&first.expr)?;
    let exprs = || result.filters.iter().chain([&key]);
    // A volatile rank can change without its group changing.
    let Some(plain) = Plain::of(&key.get_type(groups)?).filter(|_| !exprs().any(Expr::is_volatile))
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
    let narrow = DFSchema::new_with_metadata(read.collect(), groups.metadata().clone())?;
    let mut steps = result
        .filters
        .iter()
        .map(|filter| compile(result.state, filter, &narrow).map(Step::Filter))
        .collect::<Result<Vec<_>>>()?;
    let schema = schema_of([("key", key.get_type(groups)?)]);
    steps.push(Step::Project(
        vec![compile(result.state, &key, &narrow)?],
        schema.clone(),
    ));
    let options = SortOptions {
        descending: !first.asc,
        nulls_first: first.nulls_first,
    };
    Ok(Some(Ranking {
        steps: Steps { steps, schema },
        reads,
        plain,
        options,
        wanted,
    }))
}

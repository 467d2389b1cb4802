//! Plans a GROUP BY on the ring's own aggregates.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, lit, when};

use super::Planner;
use super::picks::Pick;
use super::stretch::{Stretch, is_window_constant, looks_elsewhere};
use crate::sql::aggregate::{Function, Kind, function};
use crate::sql::eval::grouping::{Grouping, Output};
use crate::sql::eval::steps::{compile, loose};
use crate::sql::keys::Plain;

pub(super) struct GroupPlan {
    pub grouping: Grouping,
    /// What each row must give: the keys, then the arguments.
    pub inputs: Vec<Expr>,
    /// The keys and the aggregates in words. Stored state is used only under the same ones.
    pub keys: Vec<String>,
    pub calls: Vec<String>,
    /// Whether some aggregate holds every value.
    pub keeps_values: bool,
}

/// One of the ring's aggregates.
pub(super) struct Call {
    pub description: String,
    /// The result columns that it gives, each with its field if the call gives a struct of them.
    pub outputs: Vec<(usize, Option<usize>)>,
    pub argument: Expr,
    pub function: Box<dyn Function>,
}

impl Planner<'_> {
    /// Plans `aggregate` over the rows of `input`, or says why the ring's aggregates cannot do it.
    pub(super) fn group(
        &self,
        input: &Stretch<'_>,
        aggregate: &Aggregate,
        retracts: bool,
    ) -> Result<Result<GroupPlan, String>> {
        let schema = &input.schema;
        let describe = |expr: &Expr| -> Result<String> {
            Ok(format!(
                "{} ({})",
                input.meaning(expr)?.human_display(),
                expr.get_type(schema)?
            ))
        };
        if aggregate
            .group_expr
            .iter()
            .chain(&aggregate.aggr_expr)
            .any(looks_elsewhere)
        {
            return Ok(Err("a subquery is inside the aggregate".to_owned()));
        }
        let (mut keys, mut calls) = (Vec::new(), Vec::new());
        let mut outputs: Vec<_> = aggregate
            .schema
            .fields()
            .iter()
            .map(|_| Output::Key(0))
            .collect();
        for (output, expr) in aggregate.group_expr.iter().enumerate() {
            if matches!(expr, Expr::GroupingSet(_)) {
                return Ok(Err("it has ROLLUP, CUBE or GROUPING SETS".to_owned()));
            }
            let (meaning, data_type) = (input.meaning(expr)?, expr.get_type(schema)?);
            match Plain::of(&data_type) {
                _ if is_window_constant(&meaning) => {
                    outputs[output] =
                        Output::OfWindow(compile(self.state, &meaning, &DFSchema::empty())?)
                }
                Some(plain) => keys.push((describe(expr)?, output, expr.clone(), plain)),
                None => return Ok(Err(format!("it groups by a value of type {data_type}"))),
            }
        }
        let (mut keeps_values, mut picks) = (false, Vec::new());
        for (output, expr) in (aggregate.group_expr.len()..).zip(&aggregate.aggr_expr) {
            let expr = expr.clone().unalias_nested().data;
            let lacking = || Ok(Err(lack_of(&expr)));
            let Expr::AggregateFunction(call) = &expr else {
                return lacking();
            };
            if let Some(pick) = Pick::of(call, output).filter(|_| !retracts) {
                pick.add_to(&mut picks);
                continue;
            }
            let Some((name, kind)) = kind(call) else {
                return lacking();
            };
            let argument = argument(call, kind, schema)?;
            let result = aggregate.schema.field(output).data_type();
            let Some(function) = function(kind, &argument.get_type(schema)?, result, retracts)
            else {
                return lacking();
            };
            keeps_values |= matches!(kind, Kind::Quantile(_));
            calls.push(Call {
                description: format!("{name} of {}", describe(&argument)?),
                outputs: vec![(output, None)],
                argument,
                function,
            });
        }
        for pick in picks {
            match pick.plan(schema, &describe)? {
                Some(call) => calls.push(call),
                None => return Ok(Err("it picks a row that cannot be sorted".to_owned())),
            }
        }
        // So that their order in the query does not matter to stored state.
        keys.sort_by(|a, b| a.0.cmp(&b.0));
        calls.sort_by(|a, b| a.description.cmp(&b.description));
        keys.iter()
            .enumerate()
            .for_each(|(key, (_, output, ..))| outputs[*output] = Output::Key(key));
        for (number, call) in calls.iter().enumerate() {
            for (output, field) in &call.outputs {
                outputs[*output] = Output::Call(number, *field);
            }
        }
        Ok(Ok(GroupPlan {
            inputs: keys
                .iter()
                .map(|key| key.2.clone())
                .chain(calls.iter().map(|call| call.argument.clone()))
                .collect(),
            keys: keys.iter().map(|key| key.0.clone()).collect(),
            calls: calls.iter().map(|call| call.description.clone()).collect(),
            keeps_values,
            grouping: Grouping {
                plains: keys.into_iter().map(|key| key.3).collect(),
                functions: calls.into_iter().map(|call| call.function).collect(),
                outputs,
                schema: loose(&aggregate.schema),
                has_row_when_empty: aggregate.group_expr.is_empty(),
            },
        }))
    }
}

/// Why the ring cannot do the aggregate `call`.
fn lack_of(call: &Expr) -> String {
    let is_unordered = matches!(call, Expr::AggregateFunction(call)
        if ["first_value", "last_value"].contains(&call.func.name()));
    let lack = match is_unordered {
        true => "has no ORDER BY inside its parentheses",
        false => "has no form that slides",
    };
    format!("{} {lack}", call.human_display())
}

/// What the ring calls the state of `call`, and its kind.
fn kind(call: &AggregateFunction) -> Option<(&'static str, Kind)> {
    let params = &call.params;
    let spread = |is_sample, is_root| ("spread", Kind::Spread { is_sample, is_root });
    let quantile = |share: f64| {
        let is_descending = params.order_by.first().is_some_and(|order| !order.asc);
        (0.0..=1.0).contains(&share).then_some((
            "percentile",
            Kind::Quantile(if is_descending { 1.0 - share } else { share }),
        ))
    };
    Some(
        match (call.func.name(), params.distinct, &params.args[..]) {
            ("count", false, [] | [_]) => ("count", Kind::Count),
            ("count", true, [_]) | ("approx_distinct", _, [_]) => {
                ("distinct count", Kind::CountDistinct)
            }
            ("sum", false, [_]) => ("sum", Kind::Sum),
            ("avg", false, [_]) => ("avg", Kind::Mean),
            ("min" | "bool_and", _, [_]) => ("min", Kind::Min),
            ("max" | "bool_or", _, [_]) => ("max", Kind::Max),
            ("var", false, [_]) => spread(true, false),
            ("var_pop", false, [_]) => spread(false, false),
            ("stddev", false, [_]) => spread(true, true),
            ("stddev_pop", false, [_]) => spread(false, true),
            ("median" | "approx_median", false, [_]) => quantile(0.5)?,
            ("percentile_cont" | "approx_percentile_cont", false, [_, share, ..]) => {
                match share.as_literal()?.cast_to(&DataType::Float64) {
                    Ok(ScalarValue::Float64(Some(share))) => quantile(share)?,
                    _ => return None,
                }
            }
            _ => return None,
        },
    )
}

/// What `call` folds: its argument, or NULL where its FILTER says no.
fn argument(call: &AggregateFunction, kind: Kind, input: &DFSchema) -> Result<Expr> {
    let argument = match call.params.args.first() {
        None => lit(1_i64),
        // DataFusion would average integers as floats, which are neither exact nor invertible.
        Some(Expr::Cast(cast))
            if kind == Kind::Mean
                && *cast.field.data_type() == DataType::Float64
                && cast.expr.get_type(input)?.is_signed_integer() =>
        {
            (*cast.expr).clone()
        }
        Some(argument) => argument.clone(),
    };
    match &call.params.filter {
        Some(filter) => when((**filter).clone(), argument).end(),
        None => Ok(argument),
    }
}

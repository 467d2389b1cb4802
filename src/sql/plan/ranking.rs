//! Spots what makes few groups matter: a top-N, overall or for each partition, or HAVING.

use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::common::{DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, SortExpr};

use super::Planner;
use super::stretch::{Stretch, is_window_constant, looks_elsewhere};
use super::tree::{break_ties, limits, only_projects, sort_options};
use crate::sql::keys::Plain;
use crate::sql::stages::{Ranking, Reading, Scale};

/// The first `wanted` rows of each partition.
struct Top {
    order: Vec<SortExpr>,
    /// Whether ties break by the remaining columns. Under `rank()`, all that tie are wanted.
    breaks_ties: bool,
    partition: Vec<Expr>,
    wanted: usize,
}

/// `above` are the nodes over some rows, nearest first.
fn top(above: &[&LogicalPlan]) -> Option<Top> {
    let (order, limit) = match above {
        [LogicalPlan::Sort(sort), rest @ ..] => (
            sort.expr.clone(),
            rest.iter().find(|node| !only_projects(node))?,
        ),
        [LogicalPlan::Window(_), ..] => {
            let (call, wanted) = filtered_places(above)?;
            return Some(Top {
                breaks_ties: call.fun.name() == "row_number",
                order: call.params.order_by,
                partition: call.params.partition_by,
                wanted,
            });
        }
        _ => (Vec::new(), above.first()?),
    };
    Some(Top {
        order,
        breaks_ties: true,
        partition: Vec::new(),
        wanted: limits(limit)?.1?,
    })
}

/// If the first of `nodes` gives rows a place, and those over it keep only the first few: the call
/// that gives it, and the greatest place that is kept.
pub(super) fn filtered_places(nodes: &[&LogicalPlan]) -> Option<(WindowFunction, usize)> {
    let [LogicalPlan::Window(window), rest @ ..] = nodes else {
        return None;
    };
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
    counts_rows.then_some((*call, wanted))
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
    let literal = right.as_literal()?;
    let ScalarValue::UInt64(Some(limit)) = literal.cast_to(&DataType::UInt64).ok()? else {
        return None;
    };
    let is_left_out = *op == Operator::Lt && literal.data_type().is_integer();
    (compared == place && matches!(op, Operator::Lt | Operator::LtEq | Operator::Eq))
        .then_some((limit as usize).saturating_sub(is_left_out.into()).max(1))
}

impl Planner<'_> {
    /// How to tell, from changes alone, which of `groups` can matter to the nodes `above` `input`.
    pub(super) fn ranking(
        &self,
        input: &Stretch<'_>,
        groups: &DFSchemaRef,
        above: &[&LogicalPlan],
    ) -> Result<Option<Ranking>> {
        let Some(mut top) = top(above) else {
            return Ok(None);
        };
        if top.breaks_ties {
            let mut rest = input.columns();
            rest.retain(|column| !top.partition.contains(column));
            top.order = break_ties(top.order, rest);
        }
        let meaning = |key: &SortExpr| Ok(key.with_expr(input.meaning(&key.expr)?));
        let mut order = top.order.iter().map(meaning).collect::<Result<Vec<_>>>()?;
        let partition = top.partition.iter().map(|key| input.meaning(key));
        let mut partition = partition.collect::<Result<Vec<_>>>()?;
        // A window time tells no rows of one window apart.
        order.retain(|key| !is_window_constant(&key.expr));
        partition.retain(|key| !is_window_constant(key));
        let Some(first) = order.first() else {
            return Ok(None);
        };
        let keys = [std::slice::from_ref(&first.expr), &partition].concat();
        let plain = |key: &Expr| Plain::of(&key.get_type(groups).ok()?);
        let plains: Option<Vec<_>> = keys.iter().map(plain).collect();
        let (Some(mut plains), Some(reading)) = (plains, self.reading(input, groups, &keys)?)
        else {
            return Ok(None);
        };
        let exact = match top.breaks_ties && partition.is_empty() {
            true => self.exact_order(input, groups, &order)?,
            false => None,
        };
        Ok(Some(Ranking {
            reading,
            scale: Scale {
                plain: plains.remove(0),
                options: sort_options(first),
            },
            partition: plains,
            wanted: top.wanted,
            exact,
        }))
    }

    fn exact_order(
        &self,
        input: &Stretch<'_>,
        groups: &DFSchemaRef,
        order: &[SortExpr],
    ) -> Result<Option<(Reading, Vec<SortField>)>> {
        let field = |key: &SortExpr| {
            let data_type = key.expr.get_type(groups)?;
            Ok(SortField::new_with_options(data_type, sort_options(key)))
        };
        let keys: Vec<_> = order.iter().map(|key| key.expr.clone()).collect();
        let Some(reading) = self.reading(input, groups, &keys)? else {
            return Ok(None);
        };
        let fields = order.iter().map(field).collect::<Result<Vec<_>>>()?;
        Ok(RowConverter::supports_fields(&fields).then_some((reading, fields)))
    }

    /// How to tell, from changes alone, which of `groups` pass the filters of `input`, if it has any.
    pub(super) fn sieve(
        &self,
        input: &Stretch<'_>,
        groups: &DFSchemaRef,
    ) -> Result<Option<Reading>> {
        if input.filters.is_empty() {
            return Ok(None);
        }
        self.reading(input, groups, &[])
    }

    /// How to get `keys` for those of `groups` that pass the filters of `input`, unless either can
    /// change without its group changing.
    fn reading(
        &self,
        input: &Stretch<'_>,
        groups: &DFSchemaRef,
        keys: &[Expr],
    ) -> Result<Option<Reading>> {
        let exprs = || input.filters.iter().chain(keys);
        if !input.is_simple || exprs().any(|expr| expr.is_volatile() || looks_elsewhere(expr)) {
            return Ok(None);
        }
        let mut columns = vec![false; groups.fields().len()];
        for column in exprs().flat_map(Expr::column_refs) {
            columns[groups.index_of_column(column)?] = true;
        }
        let read = groups
            .iter()
            .zip(&columns)
            .filter(|(_, is_read)| **is_read)
            .map(|((table, field), _)| (table.cloned(), field.clone()));
        let mut narrow = Stretch::over(
            self,
            &DFSchema::new_with_metadata(read.collect(), groups.metadata().clone())?.into(),
        );
        input
            .filters
            .iter()
            .try_for_each(|filter| narrow.filter(filter))?;
        let steps = narrow.finish_with(keys)?;
        Ok(Some(Reading { columns, steps }))
    }
}

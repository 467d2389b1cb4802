//! Plans the aggregates that take their value from one row of the group.

use datafusion::common::{DFSchema, Result};
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, SortExpr, when};

use super::groups::Call;
use super::tree::{break_ties, sort_options};
use crate::sql::aggregate::first_row;

/// The first row in some order, among those that pass a filter. Calls that agree on both share
/// one, so that their values come from the same row even where rows tie.
pub(super) struct Pick {
    order: Vec<SortExpr>,
    filter: Option<Expr>,
    /// Each with its column in the aggregate's result.
    values: Vec<(usize, Expr)>,
}

impl Pick {
    /// If `call`, which gives the column `output`, is such an aggregate.
    pub fn of(call: &AggregateFunction, output: usize) -> Option<Self> {
        let params = &call.params;
        let [value] = &params.args[..] else {
            return None;
        };
        let skips_nulls = params.null_treatment == Some(NullTreatment::IgnoreNulls);
        let (order, skips_nulls) = match (call.func.name(), &params.order_by[..]) {
            ("any_value", _) => (Vec::new(), true),
            // The order of arrival is lost in combining.
            (_, []) => return None,
            ("first_value", order) => (order.to_vec(), skips_nulls),
            ("last_value", order) => (order.iter().map(SortExpr::reverse).collect(), skips_nulls),
            _ => return None,
        };
        let filter = params.filter.as_deref().cloned().into_iter();
        Some(Self {
            order,
            filter: conjunction(filter.chain(skips_nulls.then(|| value.clone().is_not_null()))),
            values: vec![(output, value.clone())],
        })
    }

    pub fn add_to(self, picks: &mut Vec<Self>) {
        let is_alike = |pick: &&mut Self| pick.order == self.order && pick.filter == self.filter;
        match picks.iter_mut().find(is_alike) {
            Some(pick) => pick.values.extend(self.values),
            None => picks.push(self),
        }
    }

    /// `None` if its columns cannot be sorted. `describe` puts an expression on `input` into words.
    pub fn plan(
        mut self,
        input: &DFSchema,
        describe: &dyn Fn(&Expr) -> Result<String>,
    ) -> Result<Option<Call>> {
        // So that their order in the query does not matter to stored state.
        self.values
            .sort_by_cached_key(|(_, value)| describe(value).ok());
        let values = self.values.iter().map(|(_, value)| value.clone());
        let fields = break_ties(self.order, values);
        let (mut types, mut words) = (Vec::new(), Vec::new());
        for field in &fields {
            let options = sort_options(field);
            types.push((field.expr.get_type(input)?, options));
            words.push(format!("{} {options}", describe(&field.expr)?));
        }
        let Some(function) = first_row(&types) else {
            return Ok(None);
        };
        let place = |(output, value): &(usize, Expr)| {
            (
                *output,
                fields.iter().position(|field| field.expr == *value),
            )
        };
        let outputs = self.values.iter().map(place).collect();
        let mut description = format!("first row by ({})", words.join(", "));
        let mut argument = r#struct(fields.into_iter().map(|field| field.expr).collect());
        if let Some(filter) = self.filter {
            description += &format!(" where {}", describe(&filter)?);
            argument = when(filter, argument).end()?;
        }
        Ok(Some(Call {
            description,
            outputs,
            argument,
            function,
        }))
    }
}

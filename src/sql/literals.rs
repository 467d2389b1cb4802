//! Refuses constant arguments that would fail on every row, or be taken for plain text.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, lit};

use super::eval::steps::{batch_of, compile, evaluate};

pub(super) fn check(state: &SessionState, expr: &Expr) -> Result<TreeNodeRecursion> {
    if let Expr::ScalarFunction(call) = expr {
        let later_args = call.args.iter().skip(1);
        for text in later_args.filter_map(|arg| arg.as_literal()?.try_as_str()?) {
            if takes_time_format(call.name()) && is_other_format(text) {
                return plan_err!(
                    "'{text}' is not a strftime format\nwrite it like '%Y-%m-%d %H:%M:%S'"
                );
            }
        }
        if let Some(sample) = on_a_sample(call) {
            let one_row = batch_of(&Arc::new(Schema::empty()), Vec::new(), 1)?;
            let formula = compile(state, &sample, &DFSchema::empty());
            if let Err(error) = formula.and_then(|formula| evaluate(&formula, &one_row)) {
                let texts = call
                    .args
                    .iter()
                    .filter_map(|arg| arg.as_literal()?.try_as_str()?);
                let texts: Vec<_> = texts.map(|text| format!("'{text}'")).collect();
                let (name, cause) = (call.name(), error.find_root().message());
                return plan_err!(
                    "{name} with {} fails on every row\n{cause}",
                    texts.join(", ")
                );
            }
        }
    }
    Ok(TreeNodeRecursion::Continue)
}

fn takes_time_format(function: &str) -> bool {
    [
        "to_char",
        "date_format",
        "to_date",
        "to_time",
        "to_unixtime",
    ]
    .contains(&function)
        || function.starts_with("to_timestamp")
}

/// Whether `format` is like Java's `yyyy-MM-dd`.
fn is_other_format(format: &str) -> bool {
    !format.contains('%')
        && format.contains(char::is_alphabetic)
        && !["pretty", "ISO8601"].contains(&format)
}

/// `call` on a harmless value, if its other arguments are constants that only running it checks:
/// a unit, a format or a pattern.
fn on_a_sample(call: &ScalarFunction) -> Option<Expr> {
    let time = ScalarValue::TimestampMicrosecond(Some(0), Some(super::UTC.into()));
    let (position, sample) = match call.name() {
        "date_trunc" | "date_part" => (1, time),
        "to_char" | "date_format" => (0, time),
        name if name == "split" || name.starts_with("regexp_") => (0, ScalarValue::from("")),
        _ => return None,
    };
    let mut args = call.args.clone();
    *args.get_mut(position)? = lit(sample);
    let is_constant = args.iter().all(|arg| arg.as_literal().is_some());
    is_constant.then(|| call.func.call(args))
}

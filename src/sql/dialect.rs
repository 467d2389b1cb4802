//! Where job SQL differs from DataFusion's: letter case, `explode`, division and `TIMESTAMP`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, TypePlanner,
};
use datafusion::logical_expr::{ExprSchemable, GetFieldAccess, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Ident, SelectItem, SetExpr};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

/// Keywords that the parser would take for something else where a column of that name is meant.
const SHADOWING: [Keyword; 4] = [
    Keyword::USER,
    Keyword::TOP,
    Keyword::SESSION_USER,
    Keyword::CURRENT_USER,
];

/// One spelling for each name, so that letter case does not matter and yet is kept.
#[derive(Default)]
pub(super) struct Spellings {
    by_lower_case: HashMap<String, String>,
    /// How the query last wrote each name that follows `AS`.
    aliases: HashMap<String, String>,
}

impl Spellings {
    /// The spelling of `name`, which is this one if it is the first.
    pub fn of(&mut self, name: &str) -> &str {
        self.by_lower_case
            .entry(name.to_lowercase())
            .or_insert_with(|| name.to_owned())
    }

    /// Learns the names of the fields inside `data_type`.
    pub fn learn_nested(&mut self, data_type: &DataType) {
        match data_type {
            DataType::List(item) => self.learn_nested(item.data_type()),
            DataType::Struct(fields) => fields.iter().for_each(|field| {
                self.of(field.name());
                self.learn_nested(field.data_type());
            }),
            _ => {}
        }
    }

    /// The name under which a result column is written.
    pub fn as_written<'a>(&'a self, name: &'a str) -> &'a str {
        self.aliases
            .get(&name.to_lowercase())
            .map_or(name, String::as_str)
    }

    /// Respells the words of a query. Declared names must have been learnt first.
    pub fn apply(&mut self, tokens: &mut [TokenWithSpan]) {
        let mut tokens: Vec<&mut Token> = tokens
            .iter_mut()
            .map(|t| &mut t.token)
            .filter(|t| !matches!(t, Token::Whitespace(_)))
            .collect();
        let declared: Vec<String> = self.by_lower_case.keys().cloned().collect();
        for at in 0..tokens.len() {
            let is_call = tokens
                .get(at + 1)
                .is_some_and(|next| **next == Token::LParen);
            let is_alias = at > 0
                && matches!(&*tokens[at - 1], Token::Word(word) if word.keyword == Keyword::AS);
            let Token::Word(word) = &mut *tokens[at] else {
                continue;
            };
            let lower = word.value.to_lowercase();
            if is_call && lower == "explode" {
                *word = Word {
                    value: "unnest".to_owned(),
                    quote_style: None,
                    keyword: Keyword::UNNEST,
                };
                continue;
            }
            if is_alias {
                self.aliases.insert(lower.clone(), word.value.clone());
            }
            let is_known = self.by_lower_case.contains_key(&lower);
            if is_known || is_alias || (word.keyword == Keyword::NoKeyword && !is_call) {
                word.value = self.of(&word.value).to_owned();
            }
            if !is_call
                && SHADOWING.contains(&word.keyword)
                && (is_alias || declared.contains(&lower) || self.aliases.contains_key(&lower))
            {
                (word.quote_style, word.keyword) = (Some('"'), Keyword::NoKeyword);
            }
        }
    }
}

/// The words of a query, in lower case.
pub(super) fn words(tokens: &[TokenWithSpan]) -> impl Iterator<Item = String> {
    tokens.iter().filter_map(|token| match &token.token {
        Token::Word(word) => Some(word.value.to_lowercase()),
        _ => None,
    })
}

/// Names each computed result column as the query writes it, as in `count(*)`.
pub(super) fn name_columns(body: &mut SetExpr) {
    match body {
        SetExpr::Query(query) => name_columns(&mut query.body),
        SetExpr::SetOperation { left, .. } => name_columns(left),
        SetExpr::Select(select) => {
            for item in &mut select.projection {
                let SelectItem::UnnamedExpr(expr) = item else {
                    continue;
                };
                let name = match expr {
                    ast::Expr::Identifier(_) => continue,
                    ast::Expr::CompoundIdentifier(parts) => parts
                        .last()
                        .map(|part| part.value.clone())
                        .unwrap_or_default(),
                    _ => expr.to_string(),
                };
                *item = SelectItem::ExprWithAlias {
                    expr: expr.clone(),
                    alias: Ident::with_quote('"', name),
                };
            }
        }
        _ => {}
    }
}

/// The names of the result columns, less those behind a `*`. Columns must have been named.
pub(super) fn column_names(body: &SetExpr) -> Vec<String> {
    let name = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(ast::Expr::Identifier(name))
        | SelectItem::ExprWithAlias { alias: name, .. } => Some(name.value.clone()),
        _ => None,
    };
    match body {
        SetExpr::Query(query) => column_names(&query.body),
        SetExpr::SetOperation { left, .. } => column_names(left),
        SetExpr::Select(select) => select.projection.iter().filter_map(name).collect(),
        _ => Vec::new(),
    }
}

/// `/` on integers gives DOUBLE, division by zero gives NULL, and `[0]` is refused.
#[derive(Debug)]
pub(super) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if !matches!(raw.op, BinaryOperator::Divide | BinaryOperator::Modulo) {
            return Ok(PlannerResult::Original(raw));
        }
        let (left_type, right_type) = (raw.left.get_type(schema)?, raw.right.get_type(schema)?);
        if !right_type.is_numeric() {
            return Ok(PlannerResult::Original(raw));
        }
        let RawBinaryExpr {
            op,
            mut left,
            right,
        } = raw;
        let right = nullif(right, lit(ScalarValue::new_zero(&right_type)?));
        if op == BinaryOperator::Divide && left_type.is_integer() && right_type.is_integer() {
            left = left.cast_to(&DataType::Float64, schema)?;
        }
        Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }))
    }

    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        _: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        match &raw.field_access {
            GetFieldAccess::ListIndex { key } if **key == lit(0_i64) => {
                plan_err!("arrays start at 1, so [0] is always NULL; write [1]")
            }
            _ => Ok(PlannerResult::Original(raw)),
        }
    }
}

/// `TIMESTAMP` is an instant, to the microsecond, that date functions see in the job's time zone.
#[derive(Debug)]
pub(super) struct Types(pub Arc<str>);

impl TypePlanner for Types {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let is_time = matches!(
            sql_type,
            ast::DataType::Timestamp(..) | ast::DataType::Datetime(_)
        );
        let instant = || DataType::Timestamp(TimeUnit::Microsecond, Some(self.0.clone()));
        Ok(is_time.then(|| Arc::new(Field::new("", instant(), true))))
    }
}

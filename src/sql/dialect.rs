//! Where job SQL differs from DataFusion's: letter case, `explode`, division and `TIMESTAMP`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, TypePlanner,
};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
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
            let must_be_a_name = is_between_names(
                at.checked_sub(1).map(|before| &*tokens[before]),
                tokens.get(at + 1).map(|after| &**after),
            );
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
            let is_declared = declared.contains(&lower);
            let shadows = SHADOWING.contains(&word.keyword)
                && !is_call
                && (is_declared || self.aliases.contains_key(&lower));
            if shadows || (is_declared && must_be_a_name && !is_alias) {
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

/// Whether only a name can stand between two tokens.
fn is_between_names(before: Option<&Token>, after: Option<&Token>) -> bool {
    use Keyword::*;
    let is_operator = |token: &Token| {
        use Token::*;
        matches!(
            token,
            Comma
                | Period
                | Eq
                | Neq
                | Lt
                | Gt
                | LtEq
                | GtEq
                | Plus
                | Minus
                | Mul
                | Div
                | Mod
                | StringConcat
        )
    };
    let is_any = |token: &Token, keywords: &[Keyword]| {
        is_operator(token) || matches!(token, Token::Word(word) if keywords.contains(&word.keyword))
    };
    let opens = |token: &Token| {
        *token == Token::LParen
            || is_any(
                token,
                &[
                    SELECT, DISTINCT, BY, WHERE, HAVING, ON, AND, OR, WHEN, THEN, ELSE, AS,
                ],
            )
    };
    let closes = |token: &Token| {
        matches!(token, Token::RParen | Token::SemiColon | Token::EOF)
            || is_any(
                token,
                &[
                    FROM, AS, IS, IN, LIKE, ASC, DESC, AND, OR, GROUP, ORDER, HAVING, LIMIT, THEN,
                    END,
                ],
            )
    };
    before.is_some_and(opens) && after.is_none_or(closes)
}

/// `/` on integers gives DOUBLE, division by zero gives NULL, and `[0]` is refused. Beside an instant,
/// a date is its local midnight, and beside a decimal, a literal such as 1.1 is exact.
#[derive(Debug)]
pub(super) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let RawBinaryExpr { op, left, right } = raw;
        let (Ok(left_type), Ok(right_type)) = (left.get_type(schema), right.get_type(schema))
        else {
            return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }));
        };
        let (mut left, mut right) = (
            beside(left, &right_type, schema)?,
            beside(right, &left_type, schema)?,
        );
        if matches!(op, BinaryOperator::Divide | BinaryOperator::Modulo) && right_type.is_numeric()
        {
            let zero = ScalarValue::new_zero(&right.get_type(schema)?)?;
            right = nullif(right, lit(zero));
        }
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

/// `operand` as it is meant beside one of type `other`.
fn beside(operand: Expr, other: &DataType, schema: &DFSchema) -> Result<Expr> {
    match (operand.get_type(schema)?, other, operand.as_literal()) {
        (DataType::Date32 | DataType::Timestamp(_, None), DataType::Timestamp(_, Some(_)), _) => {
            operand.cast_to(other, schema)
        }
        (_, DataType::Decimal128(..), Some(ScalarValue::Float64(Some(number)))) => {
            let text = number.to_string();
            let (scale, digits) = (
                text.split_once('.')
                    .map_or(0, |(_, fraction)| fraction.len()),
                text.replace('.', ""),
            );
            let exact = digits.parse().ok().filter(|_| digits.len() <= 38);
            Ok(exact.map_or(operand, |value| {
                lit(ScalarValue::Decimal128(
                    Some(value),
                    digits.len() as u8,
                    scale as i8,
                ))
            }))
        }
        _ => Ok(operand),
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

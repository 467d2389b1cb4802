//! Rewrites a parsed query into forms that DataFusion plans as users mean them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    Ident, JoinConstraint, JoinOperator, Query, Select, SelectItem, SetExpr, Subscript,
    TableFactor, UnaryOperator, Value, VisitMut, VisitorMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

/// How a query names its columns, in lower case. A plan no longer tells.
#[derive(Default)]
pub(super) struct Mentions {
    pub bare: BTreeSet<String>,
    pub qualified: BTreeSet<String>,
    pub has_wildcard: bool,
}

pub(super) fn rewrite(query: &mut Query) -> Mentions {
    name_columns(&mut query.body, true);
    let mut mentions = Mentions::default();
    let ControlFlow::Continue(()) = query.visit(&mut mentions);
    mentions
}

impl VisitorMut for Mentions {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        name_columns(&mut query.body, false);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        name_joined_subqueries(select);
        while explode_in_from(select).is_some() {}
        self.has_wildcard |= select
            .projection
            .iter()
            .any(|item| matches!(item, SelectItem::Wildcard(_)));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::Identifier(name) => self.bare.extend([name.value.to_lowercase()]),
            Expr::CompoundIdentifier(parts) => self
                .qualified
                .extend(parts.get(1).map(|name| name.value.to_lowercase())),
            Expr::CompoundFieldAccess { access_chain, .. } => subscript_fields(access_chain),
            // As comparisons, which see dates in the job's time zone.
            Expr::Between {
                expr: value,
                negated,
                low,
                high,
            } => {
                let binary = |left, op, right| Box::new(Expr::BinaryOp { left, op, right });
                let from = binary(value.clone(), BinaryOperator::GtEq, low.clone());
                let within = Expr::Nested(binary(
                    from,
                    BinaryOperator::And,
                    binary(value.clone(), BinaryOperator::LtEq, high.clone()),
                ));
                *expr = if *negated {
                    Expr::UnaryOp {
                        op: UnaryOperator::Not,
                        expr: Box::new(within),
                    }
                } else {
                    within
                };
            }
            // `from_unixtime(ms / 1000)` has a DOUBLE, which Spark cuts to whole seconds.
            Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("from_unixtime") => {
                if let FunctionArguments::List(list) = &mut call.args
                    && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(seconds))) =
                        list.args.first_mut()
                    && let Some(whole) =
                        parse(&format!("CAST({seconds} AS BIGINT)"), Parser::parse_expr)
                {
                    *seconds = whole;
                }
            }
            Expr::Function(call) => {
                if let Some(same) = from_spark(call) {
                    *expr = same;
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// A `call` of one of Spark's functions that DataFusion has under another form, in that form.
fn from_spark(call: &Function) -> Option<Expr> {
    let (FunctionArguments::List(list), None) = (&call.args, &call.over) else {
        return None;
    };
    let also = call
        .filter
        .as_ref()
        .map(|filter| format!("({filter}) AND "));
    let only =
        |condition: String| format!("FILTER (WHERE {}{condition})", also.unwrap_or_default());
    let name = call.name.to_string().to_lowercase();
    let sql = match (name.as_str(), &list.args[..]) {
        ("min_by" | "max_by", [value, key]) => {
            let direction = if name == "min_by" { "ASC" } else { "DESC" };
            let filter = only(format!("({key}) IS NOT NULL"));
            format!("first_value({value} ORDER BY {key} {direction}) {filter}")
        }
        ("count_if", [condition]) => format!("count(*) {}", only(format!("({condition})"))),
        ("year" | "month" | "day" | "hour" | "minute", [time]) => {
            format!("date_part('{name}', {time})")
        }
        ("date", [time]) => format!("CAST({time} AS DATE)"),
        _ => return None,
    };
    parse(&sql, Parser::parse_expr).filter(|_| list.duplicate_treatment.is_none())
}

/// Names each subquery that is joined. DataFusion takes a column of a nameless one to clash with
/// any other of that name.
fn name_joined_subqueries(select: &mut Select) {
    let relations = select.from.iter_mut().flat_map(|from| {
        let joined = from.joins.iter_mut().map(|join| &mut join.relation);
        std::iter::once(&mut from.relation).chain(joined)
    });
    let relations: Vec<_> = relations.collect();
    let are_joined = relations.len() > 1;
    for (number, relation) in (1..).zip(relations).filter(|_| are_joined) {
        if let TableFactor::Derived {
            alias: alias @ None,
            ..
        } = relation
        {
            *alias = parse(
                &format!("AS subquery_{number}"),
                Parser::maybe_parse_table_alias,
            )
            .flatten();
        }
    }
}

fn parse<'a, T, E>(sql: &str, read: impl FnOnce(&mut Parser<'a>) -> Result<T, E>) -> Option<T> {
    read(&mut Parser::new(&GenericDialect).try_with_sql(sql).ok()?).ok()
}

/// `items[1].sku` as `items[1]['sku']`.
fn subscript_fields(chain: &mut [AccessExpr]) {
    for access in chain
        .iter_mut()
        .skip_while(|access| matches!(access, AccessExpr::Dot(_)))
    {
        if let AccessExpr::Dot(Expr::Identifier(field)) = access {
            let index = Expr::value(Value::SingleQuotedString(field.value.clone()));
            *access = AccessExpr::Subscript(Subscript::Index { index });
        }
    }
}

/// Moves a `LATERAL VIEW explode(…)` or a `CROSS JOIN unnest(…)` that follows the first relation
/// into a subquery's SELECT list, the one place where DataFusion runs it.
fn explode_in_from(select: &mut Select) -> Option<()> {
    let (first, others) = select.from.split_first_mut()?;
    let name = match &first.relation {
        TableFactor::Table {
            alias: Some(alias), ..
        }
        | TableFactor::Derived {
            alias: Some(alias), ..
        } => alias.name.to_string(),
        TableFactor::Table { name, .. } => name.to_string(),
        _ => return None,
    };
    let unnested = |relation: &TableFactor| match relation {
        TableFactor::UNNEST {
            alias: Some(alias),
            array_exprs,
            with_offset: false,
            with_ordinality: false,
            ..
        } if array_exprs.len() == 1 => {
            let column = alias
                .columns
                .first()
                .map_or(&alias.name, |column| &column.name);
            Some((
                format!("unnest({})", array_exprs[0]),
                alias.name.to_string(),
                column.clone(),
            ))
        }
        _ => None,
    };
    let (call, table, column) = if let Some(join) = first.joins.first() {
        let found = unnested(&join.relation).filter(|_| {
            matches!(
                join.join_operator,
                JoinOperator::CrossJoin(JoinConstraint::None)
            )
        })?;
        first.joins.remove(0);
        found
    } else if let Some(next) = others.first() {
        let found = unnested(&next.relation)?;
        select.from[0].joins = select.from.remove(1).joins;
        found
    } else {
        let view = select
            .lateral_views
            .first()
            .filter(|view| !view.outer && view.lateral_col_alias.len() == 1)?;
        let found = (
            view.lateral_view.to_string(),
            view.lateral_view_name.to_string(),
            view.lateral_col_alias[0].clone(),
        );
        select.lateral_views.remove(0);
        found
    };
    let relation = &mut select.from[0].relation;
    *relation = parse(
        &format!("(SELECT *, {call} AS {column} FROM {relation}) AS {name}"),
        Parser::parse_table_factor,
    )?;
    let ControlFlow::<Infallible>::Continue(()) = visit_expressions_mut(select, |expr| {
        if let Expr::CompoundIdentifier(parts) = expr
            && parts[0].to_string() == table
            && parts[1] == column
        {
            *expr = if parts.len() == 2 {
                Expr::Identifier(column.clone())
            } else {
                Expr::CompoundIdentifier(parts.split_off(1))
            };
        }
        ControlFlow::Continue(())
    });
    Some(())
}

/// The SELECT that gives a query's columns their names.
fn naming_select(body: &mut SetExpr) -> Option<&mut Select> {
    match body {
        SetExpr::Query(query) => naming_select(&mut query.body),
        SetExpr::SetOperation { left, .. } => naming_select(left),
        SetExpr::Select(select) => Some(select),
        _ => None,
    }
}

/// Names `after.price` `price` and, in the result, a computed column as it is written: `count(*)`.
fn name_columns(body: &mut SetExpr, is_result: bool) {
    let Some(select) = naming_select(body) else {
        return;
    };
    let mut taken = BTreeSet::new();
    for item in &mut select.projection {
        let SelectItem::UnnamedExpr(expr) = item else {
            continue;
        };
        let name = match expr {
            Expr::CompoundIdentifier(parts) => parts[parts.len() - 1].value.clone(),
            Expr::CompoundFieldAccess { access_chain, .. }
                if let Some(AccessExpr::Dot(Expr::Identifier(field))) = access_chain.last() =>
            {
                field.value.clone()
            }
            Expr::Identifier(_) => continue,
            // Most quotes are not the author's.
            _ if is_result => expr.to_string().replace('"', ""),
            _ => continue,
        };
        if taken.insert(name.clone()) {
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias: Ident::with_quote('"', name),
            };
        }
    }
}

/// The names of a rewritten query's columns, less those behind a `*`.
pub(super) fn column_names(query: &mut Query) -> Vec<String> {
    let name = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(Expr::Identifier(name))
        | SelectItem::ExprWithAlias { alias: name, .. } => Some(name.value.clone()),
        _ => None,
    };
    naming_select(&mut query.body)
        .iter()
        .flat_map(|select| &select.projection)
        .filter_map(name)
        .collect()
}

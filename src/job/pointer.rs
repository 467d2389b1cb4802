//! Where in some SQL a mistake is, and which others it hides.

use std::ops::Range;
use std::sync::LazyLock;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};
use regex::Regex;

use super::is_same;
use super::quoting::sql_name;
use crate::runtime::{Section, did_you_mean};
use crate::sql::{Catalog, Mistake, Query};

/// So many misspelt names are reported of one query.
const MOST_MISSPELLINGS: usize = 10;
const UNKNOWN_FUNCTION: &str = "Invalid function";

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// The position that the parser puts into its messages.
static POSITION: LazyLock<Regex> = LazyLock::new(|| regex(r" at Line: (\d+), Column: (\d+)"));
/// What a message names in backticks or quotes.
static NAME: LazyLock<Regex> = LazyLock::new(|| regex(r"`([^`]+)`|\B'([^']+)'"));

/// Notes a mistake at `key`. If that holds SQL, it points to the part at fault.
pub(super) fn complain(section: &Section<'_>, key: &'static str, Mistake { cause, hint }: Mistake) {
    let sql = ["sql", "columns", "column"]
        .contains(&key)
        .then(|| section.verbatim(key))
        .flatten();
    match sql.and_then(|sql| Some((locate(&sql, &cause)?, sql))) {
        Some((span, sql)) => {
            section.complain_within(key, &sql, span, POSITION.replace(&cause, ""), hint)
        }
        None => section.complain(key, cause, hint),
    }
}

/// `first`, and the unknown names that show once each is read as one that exists.
pub(super) fn with_hidden(first: Mistake, sql: &str, catalog: &Catalog) -> Vec<Mistake> {
    let (mut mistakes, mut sql) = (vec![suggest_function(first, catalog)], sql.to_owned());
    while let [.., last] = &mistakes[..]
        && mistakes.len() < MOST_MISSPELLINGS
        && is_unknown_name(last)
        && let (Some(wrong), Some(right)) = (first_name(&last.cause), stand_in(&last.hint))
    {
        for span in words(&sql, wrong).into_iter().rev() {
            let is_call = sql[span.end..].trim_start().starts_with('(');
            sql.replace_range(
                span,
                &if is_call {
                    right.to_owned()
                } else {
                    sql_name(right)
                },
            );
        }
        match Query::plan(catalog, &sql) {
            // Any other kind of mistake may come of a wrong guess.
            Err(next)
                if is_unknown_name(&next)
                    && first_name(&next.cause).is_some_and(|name| !name.ends_with(right)) =>
            {
                mistakes.push(suggest_function(next, catalog));
            }
            _ => break,
        }
    }
    mistakes
}

fn is_unknown_name(mistake: &Mistake) -> bool {
    ["there is no ", UNKNOWN_FUNCTION]
        .iter()
        .any(|start| mistake.cause.starts_with(start))
}

/// The name that `hint` suggests, or else any column that it lists.
fn stand_in(hint: &str) -> Option<&str> {
    let any_column = || hint.strip_prefix("the columns are ")?.split(", ").next();
    first_name(hint)
        .filter(|_| hint.starts_with("did you mean"))
        .or_else(any_column)
}

/// DataFusion suggests a function however far it is, and takes swapped letters for two mistakes.
fn suggest_function(mut mistake: Mistake, catalog: &Catalog) -> Mistake {
    if let Some(name) = mistake
        .cause
        .strip_prefix(UNKNOWN_FUNCTION)
        .and_then(first_name)
    {
        let near = did_you_mean(name, catalog.functions());
        mistake.hint = near.unwrap_or(
            "the functions are DataFusion's, and a few that docs/job-files.md lists".to_owned(),
        );
    }
    mistake
}

fn names(message: &str) -> impl Iterator<Item = &str> {
    NAME.captures_iter(message)
        .filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()))
}

fn first_name(message: &str) -> Option<&str> {
    names(message).next()
}

fn locate(sql: &str, cause: &str) -> Option<Range<usize>> {
    if let Some(found) = POSITION.captures(cause) {
        let start = offset(
            sql,
            Location::new(found[1].parse().ok()?, found[2].parse().ok()?),
        );
        let token = tokens(sql)
            .into_iter()
            .find(|(_, span)| span.start == start);
        return Some(token.map_or(start..start, |(_, span)| span));
    }
    if cause.ends_with("found: EOF") {
        return Some(sql.trim_end().len()..sql.trim_end().len());
    }
    names(cause).find_map(|name| words(sql, name).into_iter().next())
}

/// Where `sql` has the word or the string `name`. Of `table.column`, that is the last part.
fn words(sql: &str, name: &str) -> Vec<Range<usize>> {
    let last = name.rsplit('.').next().unwrap_or(name);
    let is_it = |token: &Token| match token {
        Token::Word(word) => is_same(&word.value, name) || is_same(&word.value, last),
        Token::SingleQuotedString(text) => text == name,
        _ => false,
    };
    let found = tokens(sql).into_iter().filter(|(token, _)| is_it(token));
    found.map(|(_, span)| span).collect()
}

fn tokens(sql: &str) -> Vec<(Token, Range<usize>)> {
    let tokens = Tokenizer::new(&GenericDialect, sql)
        .tokenize_with_location()
        .unwrap_or_default();
    // Each token starts where the last one ended.
    let (mut places, mut start) = (places(sql), 0);
    tokens
        .into_iter()
        .map(|token| {
            let end = places
                .find(|(at, _)| *at == token.span.end)
                .map_or(sql.len(), |(_, end)| end);
            (token.token, std::mem::replace(&mut start, end)..end)
        })
        .collect()
}

fn offset(sql: &str, location: Location) -> usize {
    places(sql)
        .find(|(at, _)| *at == location)
        .map_or(sql.len(), |(_, offset)| offset)
}

/// The line and the column of each character, as the tokenizer counts them, and its offset.
fn places(sql: &str) -> impl Iterator<Item = (Location, usize)> {
    let mut next = Location::new(1, 1);
    sql.char_indices().map(move |(offset, char)| {
        let after = match char {
            '\n' => Location::new(next.line + 1, 1),
            _ => Location::new(next.line, next.column + 1),
        };
        (std::mem::replace(&mut next, after), offset)
    })
}

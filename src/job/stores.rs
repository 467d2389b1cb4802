//! The keys of sinks and tables with `type = "postgres"` or `"redis"`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};

use super::formats;
use crate::connectors::store::Login;
use crate::connectors::table::{PostgresLoader, PostgresQuery, Table};
use crate::connectors::tls::TlsFiles;
use crate::connectors::{PostgresSink, RedisSink, postgres, redis};
use crate::engine::{RowShape, Sink, Source};
use crate::format::TimeFormat;
use crate::runtime::{Retry, Section};
use crate::sql::Catalog;
use crate::{Error, Result};

const POSTGRES_URL: &str = "\"postgres://user@localhost:5432/database\"";
const REDIS_URL: &str = "\"redis://localhost:6379\"";

/// The inline table at `key`, with the paths `ca`, `certificate` and `key`.
pub(super) fn tls_files(section: &Section<'_>, key: &'static str) -> TlsFiles {
    let Some(paths) = section.section(key) else {
        return TlsFiles::default();
    };
    let path = |key| Some(section.folder().join(paths.text(key)?));
    let files = TlsFiles {
        ca: path("ca"),
        certificate: path("certificate"),
        key: path("key"),
    };
    paths.finish();
    files
}

/// The login, and what `check` makes of it.
fn login<T>(
    section: &Section<'_>,
    example: &str,
    check: fn(&Login) -> Result<T, String>,
) -> Option<(Login, T)> {
    let login = Login {
        password: section.text("password").filter(|text| !text.is_empty()),
        tls: tls_files(section, "tls"),
        folder: section.folder().to_owned(),
        url: section.require("url", example).text("url")?,
    };
    let complain = |cause| section.complain("url", cause, format!("write it like {example}"));
    check(&login).map_err(complain).ok().map(|it| (login, it))
}

/// What SQL gives as an unsigned BIGINT is a count or a rank, for which users expect a BIGINT.
pub(super) fn signed(column: &FieldRef) -> FieldRef {
    match column.data_type() {
        DataType::UInt64 => Arc::new(Field::clone(column).with_data_type(DataType::Int64)),
        _ => column.clone(),
    }
}

fn shaped<S: Sink>(mut sink: S, shape: RowShape) -> S {
    *sink.row_shape().expect("a store takes rows by column") = shape;
    sink
}

/// There is no `shape` if a mistake elsewhere leaves it unknown.
pub(super) fn postgres_sink(
    section: &Section<'_>,
    shape: Option<RowShape>,
) -> Option<Box<dyn Sink>> {
    let login = login(section, POSTGRES_URL, postgres::Server::new);
    let hint = "write it like \"results\" or \"schema.results\"";
    let table = section.require("table", "\"results\"");
    let table = table.parse("table", hint, |text| {
        postgres::TableName::parse(text).map(|_| text.to_owned())
    })?;
    let sink = PostgresSink::new("", table).with_login(login?.0);
    Some(Box::new(shaped(sink, shape?)))
}

/// Rows that have no key go to a stream if `is_for_dead_letters`, unless `as` says otherwise.
pub(super) fn redis_sink(
    section: &Section<'_>,
    shape: Option<RowShape>,
    is_for_dead_letters: bool,
) -> Option<Box<dyn Sink>> {
    let login = login(section, REDIS_URL, redis::Server::new);
    let prefix = section.text("prefix").unwrap_or_default();
    let (score, ttl) = (section.text("score"), section.duration("ttl"));
    let max_length = section.parse("max_length", "write max_length = 100000", |text| {
        let entries = text.parse().ok().filter(|entries| *entries > 0);
        entries.ok_or(format!("\"{text}\" is not a number of entries"))
    });
    let structures = ["hash", "json", "zset", "stream"].map(|name| (name, name));
    let structure = match section.has("as") {
        true => section.choice("as", &structures)?,
        false if is_for_dead_letters && !section.has("key") => "stream",
        false => "hash",
    };
    if structure == "zset" {
        section.require("score", "\"COLUMN\"");
    } else if score.is_some() {
        section.complain(
            "score",
            "only a sorted set has a score",
            "add as = \"zset\"",
        );
    }
    let mut sink = match structure {
        "hash" => RedisSink::hash("", prefix),
        "json" => RedisSink::json("", prefix),
        "zset" => RedisSink::sorted_set("", prefix, score?),
        _ => RedisSink::stream("", prefix),
    };
    if let Some(ttl) = ttl {
        sink = sink.ttl(ttl);
    }
    if let Some(entries) = max_length {
        sink = sink.max_length(entries);
    }
    let sink = shaped(sink, shape?);
    if let Some((key, cause)) = sink.misfit() {
        section.complain(key, cause, "docs/sinks.md lists the keys of a Redis sink");
    }
    Some(Box::new(sink.with_login(login?.0)))
}

/// Whether planning asks PostgreSQL for the columns of a table that declares none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Asking {
    Never,
    /// A server that cannot be reached is passed over.
    Once,
    /// An outage is waited out.
    Patiently,
}

/// What became of a table's keys.
pub(super) enum Described {
    Table(Table, Box<dyn Source>),
    /// They are right, but only the server knows the columns.
    NotAsked,
}

pub(super) fn postgres_table(
    section: &Section<'_>,
    catalog: &Catalog,
    asking: Asking,
) -> Option<Described> {
    let server = login(section, POSTGRES_URL, postgres::Server::new);
    let sql = section.require("query", "\"SELECT id, name FROM customers\"");
    let (sql, refresh) = (sql.verbatim("query"), section.duration("refresh"));
    let columns = formats::columns(section, catalog);
    section.finish();
    let (query, mut columns) = (PostgresQuery::new(server?.1, &sql?), columns?);
    if columns.is_empty() {
        let described = match asking {
            Asking::Never => return Some(Described::NotAsked),
            Asking::Once => query.describe(catalog.zone()),
            Asking::Patiently => patiently(|| query.describe(catalog.zone())),
        };
        columns = match described {
            Ok(columns) => columns,
            Err(Error::Outage(_)) => return Some(Described::NotAsked),
            Err(error) => {
                section.complain("query", error.to_string(), "check `url` and `query`");
                return None;
            }
        };
    }
    let table = super::loaders::table(columns);
    let times = TimeFormat::new(catalog.zone(), None).ok()?;
    let loader = PostgresLoader::new(table.clone(), query, times, refresh);
    Some(Described::Table(table, Box::new(loader)))
}

fn patiently<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    let mut retry = Retry::default();
    loop {
        match attempt() {
            Ok(done) => return Ok(done),
            Err(error) => std::thread::sleep(retry.after(error)?),
        }
    }
}

//! The keys that say how records are written, which sources and tables share.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use regex::Regex;

use super::avro;
use crate::format::{Decoding, Dialect, TimeFormat};
use crate::runtime::Section;
use crate::sql::Catalog;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Json,
    Text,
    Csv,
    Regex,
    Avro,
}

/// The `format` of a source or a Kafka table, and the columns that it gives.
pub(super) fn read(
    section: &Section<'_>,
    catalog: &Catalog,
    is_kafka: bool,
) -> Option<(Decoding, Vec<FieldRef>)> {
    let formats = [
        ("json", Format::Json),
        ("text", Format::Text),
        ("csv", Format::Csv),
        ("regex", Format::Regex),
        ("avro", Format::Avro),
    ];
    let format = section
        .require("format", "\"json\"")
        .choice("format", &formats);
    if matches!(format, Some(Format::Json | Format::Csv))
        || format == Some(Format::Avro) && !section.has("schema")
    {
        section.require("columns", "\"page TEXT, ts TIMESTAMP\"");
    }
    decoding(section, catalog, format, is_kafka).filter(|(_, columns)| !columns.is_empty())
}

/// Reads the keys of `format`. There are no columns if it leaves them to an absent `columns`.
pub(super) fn decoding(
    section: &Section<'_>,
    catalog: &Catalog,
    format: Option<Format>,
    is_kafka: bool,
) -> Option<(Decoding, Vec<FieldRef>)> {
    let declared = || columns(section, catalog);
    match format {
        Some(Format::Json) => Some((Decoding::Json, declared()?)),
        Some(Format::Csv) => {
            let dialect = dialect(section, is_kafka);
            Some((Decoding::Csv(dialect), flat(section, declared()?)?))
        }
        Some(Format::Regex) => {
            let (regex, declared) = (regex(section), declared());
            let columns = groups(section, regex.as_ref()?, flat(section, declared?)?)?;
            Some((Decoding::Regex(regex?), columns))
        }
        Some(Format::Text) => {
            if section.has("columns") {
                section.complain(
                    "columns",
                    "a text source has one column, `value`",
                    "remove `columns`, or set another format",
                );
            }
            Some((Decoding::Text, vec![text_column("value")]))
        }
        Some(Format::Avro) => avro::decoding(section, catalog, is_kafka),
        None => {
            // Without a format, nobody can say that these are wrong.
            for key in [
                "columns",
                "delimiter",
                "header",
                "decimal_comma",
                "regex",
                "registry",
                "schema",
            ] {
                section.has(key);
            }
            None
        }
    }
}

/// The declared `columns`, or none if the key is absent.
pub(super) fn columns(section: &Section<'_>, catalog: &Catalog) -> Option<Vec<FieldRef>> {
    if !section.has("columns") {
        return Some(Vec::new());
    }
    catalog
        .columns(&section.verbatim("columns")?)
        .map_err(|mistake| super::pointer::complain(section, "columns", mistake))
        .ok()
}

pub(super) fn times(section: &Section<'_>, catalog: &Catalog) -> Option<TimeFormat> {
    let pattern = section.verbatim("timestamp_format");
    let hint = "write it like \"%d/%m/%Y %H:%M:%S\"";
    TimeFormat::new(catalog.zone(), pattern.as_deref())
        .map_err(|cause| section.complain("timestamp_format", cause, hint))
        .ok()
}

pub(super) fn text_column(name: &str) -> FieldRef {
    Arc::new(Field::new(name, DataType::Utf8, true))
}

fn flat(section: &Section<'_>, columns: Vec<FieldRef>) -> Option<Vec<FieldRef>> {
    let Some(nested) = columns.iter().find(|c| c.data_type().is_nested()) else {
        return Some(columns);
    };
    section.complain(
        "columns",
        format!(
            "column `{}` is nested, and this format is flat",
            nested.name()
        ),
        "declare it as TEXT, and take it apart in SQL",
    );
    None
}

fn dialect(section: &Section<'_>, is_kafka: bool) -> Dialect {
    let hint = "write one character, such as \";\" or \"\\t\"";
    let delimiter = section.parse("delimiter", hint, |text| match text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err(format!("{text:?} cannot be a delimiter")),
    });
    Dialect {
        delimiter,
        header: section.flag("header").unwrap_or(!is_kafka),
        decimal_comma: section.flag("decimal_comma").unwrap_or(false),
    }
}

/// Compiles the value of `key`.
pub(super) fn compile(section: &Section<'_>, key: &'static str, hint: &str) -> Option<Regex> {
    let complain = |error: regex::Error| {
        let cause = error.to_string();
        section.complain(key, cause.lines().last().unwrap_or_default(), hint)
    };
    Regex::new(&section.verbatim(key)?).map_err(complain).ok()
}

const REGEX_EXAMPLE: &str = r"'^(?<level>\w+) (?<message>.*)'";

fn regex(section: &Section<'_>) -> Option<Regex> {
    let hint = format!("write it in single quotes, like {REGEX_EXAMPLE}");
    compile(section.require("regex", REGEX_EXAMPLE), "regex", &hint)
}

/// A column for each named group, which is text unless it is among the `declared`.
fn groups(section: &Section<'_>, regex: &Regex, declared: Vec<FieldRef>) -> Option<Vec<FieldRef>> {
    let names: Vec<_> = regex.capture_names().flatten().collect();
    let is_same = |a: &str, b: &str| a.to_lowercase() == b.to_lowercase();
    let is_repeated = |name: &&&str| names.iter().filter(|n| is_same(n, name)).count() > 1;
    let is_stray = |column: &&FieldRef| !names.iter().any(|name| is_same(name, column.name()));
    if names.is_empty() {
        let hint = format!("name a group for each column, as in {REGEX_EXAMPLE}");
        section.complain("regex", "the pattern has no named group", hint);
    } else if let Some(name) = names.iter().find(is_repeated) {
        let cause = format!("two groups are called `{name}`");
        section.complain("regex", cause, "letter case does not tell columns apart");
    } else if let Some(column) = declared.iter().find(is_stray) {
        let cause = format!("`regex` has no group called `{}`", column.name());
        section.complain(
            "columns",
            cause,
            format!("its groups are {}", names.join(", ")),
        );
    } else {
        let column = |name: &&str| match declared.iter().find(|c| is_same(c.name(), name)) {
            Some(column) => Arc::new(Field::clone(column).with_name(*name)),
            None => text_column(name),
        };
        return Some(names.iter().map(column).collect());
    }
    None
}

//! The columns of a sample, and their types.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::{DataType, FieldRef};
use serde_json::Value;

use super::sample::{MOST_COLUMNS, Object, Sample, SampledFormat};
use crate::format::Inference;
use crate::job::quoting::{declared_name, toml_string};
use crate::{Error, Result};

/// Objects that are nested deeper, or have more keys, stay TEXT.
const DEEPEST: usize = 4;
const MOST_FIELDS: usize = 50;

pub(super) struct Column<'a> {
    pub name: String,
    pub kind: Kind<'a>,
    /// Those that are not NULL, each with the number of its row.
    pub values: Vec<(usize, &'a Value)>,
}

pub(super) enum Kind<'a> {
    Plain(&'static str),
    Struct(Vec<Column<'a>>),
    List(Box<Column<'a>>),
}

impl Column<'_> {
    pub fn is(&self, sql_type: &str) -> bool {
        matches!(self.kind, Kind::Plain(plain) if plain == sql_type)
    }

    /// Its name and its type.
    pub fn definition(&self) -> String {
        format!("{} {}", declared_name(&self.name), self.sql_type())
    }

    fn sql_type(&self) -> String {
        match &self.kind {
            Kind::Plain(sql_type) => (*sql_type).to_owned(),
            Kind::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(Self::definition).collect();
                format!("STRUCT<{}>", fields.join(", "))
            }
            Kind::List(item) => format!("{}[]", item.sql_type()),
        }
    }
}

/// The columns of `rows`, and whether their numbers have a decimal comma. Doubts go to `notes`.
pub(super) fn find<'a>(
    sample: &Sample,
    rows: &[&'a Object],
    notes: &mut Vec<String>,
) -> Result<(Vec<Column<'a>>, bool)> {
    let rows: Vec<_> = rows.iter().copied().enumerate().collect();
    let header = sample.chunks.iter().filter_map(|chunk| chunk.csv_heading());
    let width = header.map(|(delimiter, header)| {
        memchr::memchr_iter(delimiter, header.unwrap_or_default()).count()
    });
    if count_names(&rows).max(width.max().unwrap_or(0)) > MOST_COLUMNS {
        return Err(Error::invalid(
            format!("the records have more than {MOST_COLUMNS} different fields"),
            "write the job by hand, and declare the columns that it needs",
        ));
    }
    if sample.format != SampledFormat::Csv {
        return Ok((of_objects(&rows, 0), false));
    }
    let infer = |decimal_comma| {
        let mut inference = Inference::new(decimal_comma);
        sample
            .chunks
            .iter()
            .for_each(|chunk| inference.add(&**chunk));
        let unclear = inference.keep_unclear_as_text();
        (inference, unclear)
    };
    // 1,500 may be either, but 1,5 has a decimal comma.
    let shows_a_comma = |value: &Value| {
        let parts = value.as_str().and_then(|text| text.split_once(','));
        parts.is_some_and(|(whole, part)| {
            whole.parse::<i64>().is_ok() && part.parse::<u64>().is_ok() && part.len() != 3
        })
    };
    let (with_point, with_comma) = (infer(false), infer(true));
    let decimal_comma = with_comma.1.is_empty()
        && !with_point.1.is_empty()
        && rows.iter().any(|(_, row)| row.values().any(shows_a_comma));
    let (inference, unclear) = if decimal_comma {
        with_comma
    } else {
        with_point
    };
    for name in unclear {
        let name = toml_string(&name);
        notes.push(format!(
            "{name} is TEXT, as its commas or points may mark thousands or decimals."
        ));
    }
    let mut columns = typed(inference, &rows, DEEPEST);
    // A header's spaces and dashes do not count, so SQL can do without quotes.
    let plain = |column: &Column<'_>| column.name.replace([' ', '-'], "_");
    let distinct: HashSet<_> = columns
        .iter()
        .map(|column| plain(column).to_lowercase())
        .collect();
    if distinct.len() == columns.len() {
        columns
            .iter_mut()
            .for_each(|column| column.name = plain(column));
    }
    Ok((columns, decimal_comma))
}

fn count_names(rows: &[(usize, &Object)]) -> usize {
    let names = rows.iter().flat_map(|(_, row)| row.keys());
    names.collect::<HashSet<_>>().len()
}

fn of_objects<'a>(rows: &[(usize, &'a Object)], depth: usize) -> Vec<Column<'a>> {
    let mut inference = Inference::new(false);
    for (name, value) in rows.iter().flat_map(|(_, row)| *row) {
        inference.add_value(name, value);
    }
    typed(inference, rows, depth)
}

fn fields(inference: Inference) -> Vec<FieldRef> {
    inference.finish().expect("no column is left unclear")
}

fn typed<'a>(inference: Inference, rows: &[(usize, &'a Object)], depth: usize) -> Vec<Column<'a>> {
    let mut by_name = HashMap::<String, Vec<_>>::new();
    for (row, object) in rows {
        for (name, value) in object.iter().filter(|(_, value)| !value.is_null()) {
            by_name
                .entry(name.trim().to_lowercase())
                .or_default()
                .push((*row, value));
        }
    }
    let named = fields(inference)
        .into_iter()
        .filter(|field| !field.name().is_empty());
    let values = |field: FieldRef| {
        let values = by_name.remove(&field.name().to_lowercase());
        column(&field, values.unwrap_or_default(), depth)
    };
    named.map(values).collect()
}

fn column<'a>(field: &FieldRef, values: Vec<(usize, &'a Value)>, depth: usize) -> Column<'a> {
    let plain = match field.data_type() {
        DataType::Int64 => "BIGINT",
        DataType::Float64 => "DOUBLE",
        DataType::Boolean => "BOOLEAN",
        _ => "TEXT",
    };
    Column {
        name: field.name().clone(),
        kind: nested(&values, depth).unwrap_or(Kind::Plain(plain)),
        values,
    }
}

/// The type of `values`, if all are objects or all are arrays.
fn nested<'a>(values: &[(usize, &'a Value)], depth: usize) -> Option<Kind<'a>> {
    if values.is_empty() || depth >= DEEPEST {
        return None;
    }
    let objects = values
        .iter()
        .map(|(row, value)| Some((*row, value.as_object()?)));
    if let Some(objects) = objects.collect::<Option<Vec<_>>>() {
        // A type is printed and parsed again, which a quote in a field's name does not survive.
        let is_plain =
            |(_, object): &(usize, &Object)| object.keys().all(|name| !name.contains('"'));
        let fits = count_names(&objects) <= MOST_FIELDS && objects.iter().all(is_plain);
        let fields = fits.then(|| of_objects(&objects, depth + 1));
        return fields.filter(|fields| !fields.is_empty()).map(Kind::Struct);
    }
    let (mut inference, mut items) = (Inference::new(false), Vec::new());
    inference.add_value("item", &Value::Null);
    for (row, value) in values {
        for item in value.as_array()?.iter().filter(|item| !item.is_null()) {
            inference.add_value("item", item);
            items.push((*row, item));
        }
    }
    Some(Kind::List(Box::new(column(
        &fields(inference)[0],
        items,
        depth + 1,
    ))))
}

/// Notes the columns that are TEXT though most of their values are amounts, as 9 then sorts after 10.
pub(super) fn note_numbers_as_text(columns: &mut [Column<'_>], notes: &mut Vec<String>) {
    each_plain(columns, &[], &mut |path, column| {
        let is_amount = |(_, value): &&(usize, &Value)| {
            let text = value
                .as_str()
                .map(|text| text.trim_matches(|char: char| !char.is_alphanumeric()));
            value.is_number() || text.is_some_and(|text| text.parse::<f64>().is_ok())
        };
        if column.is("TEXT")
            && 2 * column.values.iter().filter(is_amount).count() > column.values.len()
        {
            notes.push(format!(
                "{} is TEXT, though most of its values look like numbers. If they are, declare its type.",
                toml_string(&path.join("."))
            ));
        }
    });
}

/// Calls `visit` on each plain column outside arrays, with the names that lead to it.
pub(super) fn each_plain<'a>(
    columns: &mut [Column<'a>],
    above: &[String],
    visit: &mut dyn FnMut(Vec<String>, &mut Column<'a>),
) {
    for column in columns {
        let path = [above, std::slice::from_ref(&column.name)].concat();
        match &mut column.kind {
            Kind::Plain(_) => visit(path, column),
            Kind::Struct(fields) => each_plain(fields, &path, visit),
            Kind::List(_) => {}
        }
    }
}

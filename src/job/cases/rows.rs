//! A test's lists of rows, and one spelling for each value.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Fields};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::format::TimeFormat;
use crate::job::is_same;
use crate::job::quoting::{toml_key, toml_string};
use crate::runtime::Section;

/// Floats are compared to this many digits, as the order of a sum moves the last few.
const FLOAT_DIGITS: usize = 12;

/// A JSON object whose numbers are as they were written.
pub(super) type Object = BTreeMap<String, Box<RawValue>>;

/// The rows under `key`, each of which is a table or a string.
pub(super) fn list<'a>(section: &Section<'a>, key: &str, value: &'a Value) -> &'a [Value] {
    let is_row = |row: &Value| row.is_object() || row.is_string();
    let rows = value.as_array().filter(|rows| rows.iter().all(is_row));
    if rows.is_none() {
        let hint = "write it like [{ page = \"home\", n = 2 }, { page = \"cart\", n = 1 }]";
        section.complain(key, "this must be a list of rows", hint);
    }
    rows.map_or(&[], Vec::as_slice)
}

/// A table as JSON, and a string as it is.
pub(super) fn text(row: &Value) -> String {
    row.as_str().map_or_else(|| row.to_string(), str::to_owned)
}

/// The value of the key `name`, which may be in another letter case.
pub(super) fn field<'a>(object: &'a Object, name: &str) -> Option<&'a RawValue> {
    let in_any_case = || {
        let mut entries = object.iter();
        entries.find_map(|(key, value)| is_same(key, name).then_some(value))
    };
    object.get(name).or_else(in_any_case).map(AsRef::as_ref)
}

/// The `columns` of `object` that are not NULL, as a TOML table. Equal rows are spelled alike.
pub(super) fn spell_row(object: &Object, columns: &Fields, times: &TimeFormat) -> String {
    let entries = columns.iter().filter_map(|column| {
        let value = field(object, column.name()).filter(|value| value.get() != "null")?;
        let key = toml_key(column.name());
        Some(format!(
            "{key} = {}",
            spell(value, column.data_type(), times)
        ))
    });
    format!("{{ {} }}", entries.collect::<Vec<_>>().join(", "))
}

/// A value that does not fit its type stays as it is, and so equals no result.
fn spell(value: &RawValue, data_type: &DataType, times: &TimeFormat) -> String {
    let json = value.get();
    let string = serde_json::from_str::<String>(json).ok();
    let text = string.as_deref().unwrap_or(json);
    let spelled = || match data_type {
        DataType::Timestamp(..) => {
            let time = jiff::Timestamp::from_microsecond(times.parse(text).ok()?).ok()?;
            Some(format!("\"{time}\""))
        }
        _ if data_type.is_floating() => {
            let rounded = format!("{:.*e}", FLOAT_DIGITS - 1, text.parse::<f64>().ok()?);
            // Adding zero turns -0 into 0.
            Some(format!("{:?}", rounded.parse::<f64>().ok()? + 0.0))
        }
        _ if data_type.is_numeric() => exact_number(text),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            let items = items
                .iter()
                .map(|value| spell(value, item.data_type(), times));
            Some(format!("[{}]", items.collect::<Vec<_>>().join(", ")))
        }
        DataType::Struct(columns) => {
            let object: Object = serde_json::from_str(json).ok()?;
            let is_known = |key: &String| columns.iter().any(|c| is_same(c.name(), key));
            (object.keys().all(is_known)).then(|| spell_row(&object, columns, times))
        }
        _ => string.as_deref().map(toml_string),
    };
    spelled().unwrap_or_else(|| json.to_owned())
}

/// Without an exponent or trailing zeros. Only a number with an exponent passes through a float.
fn exact_number(text: &str) -> Option<String> {
    let number: f64 = text.parse().ok()?;
    Some(if text.contains(['e', 'E']) {
        number.to_string()
    } else if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    } else {
        text.to_owned()
    })
}

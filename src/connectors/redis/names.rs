//! A row's key as the name of a Redis key, or as a member of a sorted set.

use arrow::datatypes::DataType;

use crate::format::JsonCell;

/// Starts the names that hold step ids.
pub(super) const RESERVED: &str = "_panewise:";

const NULL: &str = r"\N";

/// Adds the key's values, with `:` between them. No two keys give the same name.
///
/// In every value but the last, `:` and `\` get a `\` in front. A time is spared that, since the
/// number of its colons is fixed. NULL is `\N`, and a last value that looks so gets another `\`.
pub(super) fn push_name<'a>(
    values: impl ExactSizeIterator<Item = (JsonCell<'a>, &'a DataType)>,
    name: &mut Vec<u8>,
) {
    let last = values.len() - 1;
    for (index, (cell, data_type)) in values.enumerate() {
        let text = cell.text();
        if cell.is_null() {
            name.extend_from_slice(NULL.as_bytes());
        } else if index == last || matches!(data_type, DataType::Timestamp(..)) {
            if text.starts_with('\\') && text.trim_start_matches('\\') == "N" {
                name.push(b'\\');
            }
            name.extend_from_slice(text.as_bytes());
        } else {
            for byte in text.bytes() {
                if byte == b':' || byte == b'\\' {
                    name.push(b'\\');
                }
                name.push(byte);
            }
        }
        if index < last {
            name.push(b':');
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn distinct_keys_have_distinct_names() {
        let mut texts = vec![String::new()];
        for _ in 0..3 {
            let longer = |text: &String| [":", "\\", "N"].map(|end| format!("{text}{end}"));
            texts.extend(texts.iter().flat_map(longer).collect::<Vec<_>>());
        }
        let json = |text| serde_json::to_string(text).unwrap();
        let mut values: BTreeSet<_> = texts.iter().map(json).collect();
        values.insert("null".to_owned());
        let mut names = BTreeSet::new();
        for key in values
            .iter()
            .flat_map(|a| values.iter().map(move |b| [a, b]))
        {
            let mut name = Vec::new();
            let cells = key.map(|value| (JsonCell(value), &DataType::Utf8));
            push_name(cells.into_iter(), &mut name);
            assert!(names.insert(name), "{key:?}");
        }
    }
}

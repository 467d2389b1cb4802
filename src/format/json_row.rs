//! Rows in [`Encoding::JsonRow`](crate::engine::Encoding::JsonRow), taken apart into cells.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// One value of a row, as JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct JsonCell<'a>(pub &'a str);

impl<'a> JsonCell<'a> {
    pub const NULL: Self = Self("null");

    pub fn is_null(self) -> bool {
        self == Self::NULL
    }

    /// What a string holds, or the JSON of any other value.
    #[inline]
    pub fn text(self) -> Cow<'a, str> {
        match self.0.strip_prefix('"').and_then(|s| s.strip_suffix('"')) {
            None => self.0.into(),
            Some(plain) if !plain.contains('\\') => plain.into(),
            // Only half of a surrogate pair fails, which no Rust string can have been written as.
            Some(escaped) => serde_json::from_str(self.0).map_or(escaped.into(), Cow::Owned),
        }
    }

    /// The items of an array.
    pub fn items(self) -> Option<Vec<Self>> {
        let items: Vec<&RawValue> = serde_json::from_str(self.0).ok()?;
        Some(items.into_iter().map(|item| Self(item.get())).collect())
    }
}

/// Reads objects that have certain fields.
pub(crate) struct RowReader<'a> {
    names: Vec<String>,
    /// What stands before each value in a row as jobs write it: `{"id":`, `,"item":` and so on.
    labels: Vec<String>,
    /// Of the row that was read last, in the order of the names.
    pub cells: Vec<JsonCell<'a>>,
}

impl<'a> RowReader<'a> {
    pub fn new(names: Vec<String>) -> Self {
        let cells = vec![JsonCell::NULL; names.len()];
        let label = |(column, name): (usize, &String)| {
            let separator = if column == 0 { '{' } else { ',' };
            format!("{separator}{}:", serde_json::Value::from(name.as_str()))
        };
        let labels = names.iter().enumerate().map(label).collect();
        Self {
            names,
            labels,
            cells,
        }
    }

    /// A field that `row` lacks is NULL. One too many is an error: its value would be lost.
    pub fn read(&mut self, row: &'a [u8]) -> Result<(), String> {
        self.count_fields(row)
            .map(drop)
            .map_err(|cause| format!("the row does not have the sink's present columns: {cause}"))
    }

    /// Reads a key, which must have every field.
    pub fn read_key(&mut self, key: &'a [u8]) -> Result<(), String> {
        if self.count_fields(key) == Ok(self.names.len()) {
            return Ok(());
        }
        Err("this key is to be deleted, but the sink's key has changed since".to_owned())
    }

    #[inline]
    fn count_fields(&mut self, object: &'a [u8]) -> Result<usize, String> {
        let object = super::utf8(object)?;
        if self.read_flat(object) == Some("}") {
            return Ok(self.names.len());
        }
        self.cells.fill(JsonCell::NULL);
        serde_json::Deserializer::from_str(object)
            .deserialize_map(self)
            .map_err(|error| error.to_string())
    }

    /// Reads the usual row, which has every field in order, and no nested value. Gives what is left.
    #[inline]
    fn read_flat(&mut self, mut rest: &'a str) -> Option<&'a str> {
        for (label, cell) in self.labels.iter().zip(&mut self.cells) {
            let value = rest.strip_prefix(label.as_str())?;
            (cell.0, rest) = value.split_at_checked(flat_length(value.as_bytes())?)?;
        }
        Some(rest)
    }
}

/// The length of the string, number or literal at the start of `json`, which is valid.
#[inline]
fn flat_length(json: &[u8]) -> Option<usize> {
    if *json.first()? != b'"' {
        let ends = |byte: &u8| !byte.is_ascii_alphanumeric() && !matches!(byte, b'-' | b'+' | b'.');
        return json.iter().position(ends).filter(|length| *length > 0);
    }
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', json.get(at..)?)?;
        if json[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

impl<'a> Visitor<'a> for &mut RowReader<'a> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<usize, M::Error> {
        let (names, mut count) = (&self.names[..], 0);
        while let Some(column) = map.next_key_seed(Name { names, next: count })? {
            self.cells[column] = JsonCell(map.next_value::<&RawValue>()?.get());
            count += 1;
        }
        Ok(count)
    }
}

/// Finds a field's column, which is nearly always the `next`.
struct Name<'n> {
    names: &'n [String],
    next: usize,
}

impl<'a> DeserializeSeed<'a> for Name<'_> {
    type Value = usize;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<usize, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Name<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name")
    }

    #[inline]
    fn visit_str<E: de::Error>(self, name: &str) -> Result<usize, E> {
        if self.names.get(self.next).is_some_and(|next| next == name) {
            return Ok(self.next);
        }
        crate::engine::find_name(self.names, name)
            .ok_or_else(|| E::custom(format_args!("there is no column `{name}`")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_the_same_however_a_row_is_laid_out() {
        let values = [
            "null",
            "-1.5e+7",
            "true",
            r#""""#,
            r#""é,\"}\\""#,
            r#""\\\",\"b\":""#,
            "[1,{}]",
            r#"{"b":"}"}"#,
        ];
        for (a, b) in values.iter().flat_map(|a| values.map(|b| (*a, b))) {
            for row in [
                format!(r#"{{"a\"":{a},"b":{b}}}"#),
                format!(r#"{{"a\"": {a} ,"b":{b} }}"#),
                format!(r#"{{"B":{b},"a\"":{a}}}"#),
            ] {
                let mut reader = RowReader::new(vec!["a\"".to_owned(), "b".to_owned()]);
                reader.read(row.as_bytes()).unwrap();
                assert_eq!(reader.cells, [JsonCell(a), JsonCell(b)], "{row}");
            }
        }
    }

    #[test]
    fn a_missing_field_is_null_and_an_unknown_one_is_refused() {
        let mut reader = RowReader::new(vec!["a".to_owned(), "b".to_owned()]);
        assert!(reader.read(br#"{"a":1,"b":2,"c":3}"#).is_err());
        reader.read(br#"{"a":4}"#).unwrap();
        assert_eq!(reader.cells, [JsonCell("4"), JsonCell::NULL]);
    }
}

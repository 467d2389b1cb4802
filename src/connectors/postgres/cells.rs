//! Cells in the text forms that PostgreSQL reads.

use std::borrow::Cow;

use crate::format::JsonCell;

/// How a column's type wants a value written.
pub(super) enum Spelling {
    Plain,
    /// A string keeps its quotes.
    Json,
    /// `3.0` is written as `3`. The server refuses any other fraction.
    Whole,
    /// The sign of `-PT1.5S` goes before its seconds.
    Interval,
    Hexadecimal,
    Array(Box<Spelling>),
}

impl Spelling {
    /// `None` is NULL.
    #[inline]
    fn text<'a>(&self, cell: JsonCell<'a>) -> Option<Cow<'a, str>> {
        if cell.is_null() {
            return None;
        }
        Some(match self {
            Self::Plain => cell.text(),
            Self::Json => cell.0.into(),
            Self::Whole => match cell.0.strip_suffix('0').map(|n| n.trim_end_matches('0')) {
                Some(number) if number.ends_with('.') => number.trim_end_matches('.').into(),
                _ => cell.text(),
            },
            Self::Interval => match cell.text().strip_prefix("-PT") {
                Some(seconds) => format!("PT-{seconds}").into(),
                None => cell.text(),
            },
            Self::Hexadecimal => match serde_json::from_str::<Vec<u8>>(cell.0) {
                Ok(bytes) => (bytes.iter())
                    .fold(r"\x".to_owned(), |text, byte| text + &format!("{byte:02x}"))
                    .into(),
                Err(_) => format!(r"\x{}", cell.text()).into(),
            },
            Self::Array(item) => item.array(cell).map_or_else(|| cell.text(), Cow::Owned),
        })
    }

    /// `{"a",NULL}`, if `cell` is an array of this.
    fn array(&self, cell: JsonCell<'_>) -> Option<String> {
        let mut text = "{".to_owned();
        for (index, item) in cell.items()?.into_iter().enumerate() {
            text += if index > 0 { "," } else { "" };
            let is_dimension = item.0.starts_with('[') && !matches!(self, Self::Json);
            match self.text(item) {
                None => text += "NULL",
                Some(_) if is_dimension => text += &self.array(item)?,
                Some(item) => push_quoted(&item, &mut text),
            }
        }
        Some(text + "}")
    }
}

fn push_quoted(value: &str, text: &mut String) {
    text.push('"');
    for char in value.chars() {
        if char == '"' || char == '\\' {
            text.push('\\');
        }
        text.push(char);
    }
    text.push('"');
}

/// The cells of one row, each with the spelling of its column.
pub(super) trait Cells<'a>: Iterator<Item = (&'a Spelling, JsonCell<'a>)> {}

impl<'a, I: Iterator<Item = (&'a Spelling, JsonCell<'a>)>> Cells<'a> for I {}

/// Adds a line in the text format of COPY.
pub(super) fn push_line<'a>(cells: impl Cells<'a>, line: &mut Vec<u8>) {
    for (spelling, cell) in cells {
        match spelling.text(cell) {
            None => line.extend_from_slice(br"\N"),
            // Every character that COPY escapes, JSON does too.
            Some(Cow::Borrowed(text)) if !matches!(spelling, Spelling::Json) && is_flat(cell) => {
                line.extend_from_slice(text.as_bytes());
            }
            Some(text) => text.bytes().for_each(|byte| match byte {
                b'\\' => line.extend_from_slice(br"\\"),
                b'\t' => line.extend_from_slice(br"\t"),
                b'\n' => line.extend_from_slice(br"\n"),
                b'\r' => line.extend_from_slice(br"\r"),
                byte => line.push(byte),
            }),
        }
        line.push(b'\t');
    }
    line.pop();
    line.push(b'\n');
}

fn is_flat(cell: JsonCell<'_>) -> bool {
    !cell.0.starts_with(['[', '{'])
}

/// A row as the constant of a composite type, with `ordinal` as its last field.
pub(super) fn record<'a>(cells: impl Cells<'a>, ordinal: usize) -> String {
    let mut text = "(".to_owned();
    for (spelling, cell) in cells {
        if let Some(value) = spelling.text(cell) {
            push_quoted(&value, &mut text);
        }
        text.push(',');
    }
    format!("{text}{ordinal})")
}

//! The columns of a table that declares none, from all its records.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use serde_json::{Map, Value};

use super::delimited::{is_filler_row, texts};
use crate::engine::Records;

/// The digits that a DOUBLE prints. A longer number would change on its way through one.
const DOUBLE_DIGITS: usize = 17;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Unknown,
    Integer,
    /// `1.200` in a file with semicolons, until another value shows that the point is decimal.
    Dotted,
    Double,
    /// A number with separators that may mean either thousands or decimals.
    Unclear,
    Boolean,
    Text,
}

impl Kind {
    fn of_json(value: &Value) -> Self {
        match value {
            Value::Null => Self::Unknown,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_i64() => Self::Integer,
            Value::Number(number) if number.as_f64().is_some_and(|n| n.abs() < i64::MAX as f64) => {
                Self::Double
            }
            _ => Self::Text,
        }
    }

    fn of_text(text: &str, point: char, delimiter: u8) -> Self {
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        // 12E3 is more often a code than a number, and 1.2E3 or 12E+3 the reverse.
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "+0"));
        let (whole, fraction) = mantissa.split_once(point).unwrap_or((mantissa, "0"));
        let is_code = whole.len() > 1 && whole.starts_with('0');
        let is_double = is_digits(whole)
            && is_digits(fraction)
            && exponent.parse::<i8>().is_ok()
            && (mantissa.contains(point) || !is_digits(exponent))
            && whole.len() + fraction.trim_matches('0').len() <= DOUBLE_DIGITS;
        let is_grouped = || {
            let groups: Vec<_> = unsigned
                .split([',', '.', ' ', '\u{a0}', '\u{202f}', '\''])
                .collect();
            unsigned.contains(',')
                && groups.iter().all(|group| is_digits(group))
                && groups[1..groups.len() - 1].iter().all(|g| g.len() == 3)
        };
        let is_dotted = (delimiter, point) == (b';', '.')
            && fraction.len() == 3
            && whole.len() <= 3
            && !whole.starts_with('0');
        match text {
            "" => Self::Unknown,
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => {
                Self::Boolean
            }
            _ if is_digits(unsigned) && !is_code && text.parse::<i64>().is_ok() => Self::Integer,
            _ if is_double && is_dotted => Self::Dotted,
            _ if is_double && !is_code => Self::Double,
            _ if is_grouped() => Self::Unclear,
            _ => Self::Text,
        }
    }

    fn with(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Integer | Self::Dotted | Self::Double | Self::Unclear, Self::Boolean) => {
                Self::Text
            }
            (_, wider) => wider,
        }
    }
}

struct Column {
    name: String,
    kind: Kind,
    /// The value that gave the kind, and where it is.
    example: String,
    /// By how many the values that look like amounts outnumber the others.
    amounts: i64,
    /// Whether a value such as 01067 shows that the digits are not amounts.
    has_code: bool,
}

impl Column {
    fn tally(&mut self, text: &str, kind: Kind) {
        let bare = text.trim_matches(|c: char| !c.is_alphanumeric());
        match kind {
            Kind::Unknown => {}
            Kind::Text if text.bytes().all(|b| b.is_ascii_digit() || b == b'+') => {
                self.has_code = true
            }
            Kind::Text | Kind::Boolean if bare.parse::<f64>().is_err() => self.amounts -= 1,
            _ => self.amounts += 1,
        }
    }
}

/// Gives each column the narrowest of BIGINT, DOUBLE, BOOLEAN and TEXT that loses nothing.
///
/// A malformed record is passed over here. Loading the table reports it.
pub(crate) struct Inference {
    point: char,
    columns: Vec<Column>,
}

impl Inference {
    pub fn new(decimal_comma: bool) -> Self {
        Self {
            point: if decimal_comma { ',' } else { '.' },
            columns: Vec::new(),
        }
    }

    /// Takes in the names in a CSV file's header, and gives the column of each.
    pub fn add_header(&mut self, delimiter: u8, header: &[u8]) -> Vec<Option<usize>> {
        let column = |name: &String| (!name.is_empty()).then(|| self.column(name));
        texts(header, delimiter).iter().map(column).collect()
    }

    /// Takes in rows of a CSV file with a header, or else JSON objects.
    pub fn add(&mut self, chunk: &dyn Records) {
        let Some(heading @ (delimiter, Some(header))) = chunk.csv_heading() else {
            for record in chunk.records() {
                let object = serde_json::from_slice::<Map<_, _>>(record.value);
                for (name, value) in object.into_iter().flatten() {
                    self.add_value(&name, &value);
                }
            }
            return;
        };
        let columns = self.add_header(delimiter, header);
        for record in chunk.records() {
            if is_filler_row(record.value, heading) {
                continue;
            }
            for (column, text) in columns.iter().zip(texts(record.value, delimiter)) {
                if let Some(column) = column {
                    let example = || format!("{}: {text:?}", chunk.locate(record.offset));
                    let kind = Kind::of_text(&text, self.point, delimiter);
                    self.columns[*column].tally(&text, kind);
                    self.widen(*column, kind, example);
                }
            }
        }
    }

    /// Takes in one key of a JSON object.
    pub fn add_value(&mut self, name: &str, value: &Value) {
        let column = self.column(name.trim());
        self.widen(column, Kind::of_json(value), String::new);
    }

    /// Makes TEXT of the columns that [`Inference::finish`] would refuse, and names them.
    pub fn keep_unclear_as_text(&mut self) -> Vec<String> {
        let is_unclear = |column: &&mut Column| matches!(column.kind, Kind::Dotted | Kind::Unclear);
        let settle = |column: &mut Column| {
            column.kind = Kind::Text;
            column.name.clone()
        };
        self.columns
            .iter_mut()
            .filter(is_unclear)
            .map(settle)
            .collect()
    }

    fn column(&mut self, name: &str) -> usize {
        let mut names = self.columns.iter().map(|column| &column.name);
        let known = (names.clone().position(|known| known == name))
            .or_else(|| names.position(|known| known.to_lowercase() == name.to_lowercase()));
        known.unwrap_or_else(|| {
            self.columns.push(Column {
                name: name.to_owned(),
                kind: Kind::Unknown,
                example: String::new(),
                amounts: 0,
                has_code: false,
            });
            self.columns.len() - 1
        })
    }

    fn widen(&mut self, column: usize, kind: Kind, example: impl FnOnce() -> String) {
        let column = &mut self.columns[column];
        let kind = column.kind.with(kind);
        if kind != column.kind {
            (column.kind, column.example) = (kind, example());
        }
    }

    /// Says which columns are mostly numbers and are text all the same, so that 9 sorts after 10.
    pub fn doubts(&self) -> Vec<String> {
        let is_doubtful =
            |column: &&Column| column.kind == Kind::Text && column.amounts > 0 && !column.has_code;
        let describe = |Column { name, example, .. }: &Column| {
            format!(
                "{example} is not a plain number, so column `{name}` is TEXT. Correct the value, or declare `columns`"
            )
        };
        self.columns
            .iter()
            .filter(is_doubtful)
            .map(describe)
            .collect()
    }

    pub fn finish(self) -> Result<Vec<FieldRef>, String> {
        let field = |column: Column| {
            let data_type = match column.kind {
                Kind::Integer => DataType::Int64,
                Kind::Double => DataType::Float64,
                Kind::Boolean => DataType::Boolean,
                Kind::Unknown | Kind::Text => DataType::Utf8,
                Kind::Dotted | Kind::Unclear => {
                    return Err(format!(
                        "{} in column `{}` may have a decimal comma or a thousands separator. \
                         Set decimal_comma = true, remove the separators, or declare its type",
                        column.example, column.name
                    ));
                }
            };
            Ok(Arc::new(Field::new(column.name, data_type, true)))
        };
        self.columns.into_iter().map(field).collect()
    }
}

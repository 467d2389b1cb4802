//! JSON objects straight into columns.

use std::ops::Range;

use jiter::{Jiter, JiterError, NumberInt, Peek};

use super::builder::{Cell, Fields, Values, misfit};
use super::json_template::{Template, plain_integer, plain_string_end};
use super::{TimeFormat, utf8};

/// Keys past this many in one object are looked up afresh each time.
const REMEMBERED_KEYS: usize = 512;

/// The cell that a key names.
#[derive(Clone, Copy)]
pub(super) struct Match {
    cell: usize,
    /// Whether the letter case is the declared one.
    exact: bool,
}

enum Misfit {
    Syntax(JiterError),
    Value {
        path: String,
        value: String,
        cause: &'static str,
    },
}

impl From<JiterError> for Misfit {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl Misfit {
    fn value(value: &str, cause: &'static str) -> Self {
        Self::Value {
            path: String::new(),
            value: value.to_owned(),
            cause,
        }
    }

    fn under(mut self, name: &str) -> Self {
        if let Self::Value { path, .. } = &mut self {
            *path = if path.is_empty() {
                name.to_owned()
            } else {
                format!("{name}.{path}")
            };
        }
        self
    }
}

/// Reads records that are one JSON object each.
#[derive(Default)]
pub(crate) struct JsonReader {
    /// The parser's scratch space, kept from record to record.
    tape: Vec<u8>,
    template: Template,
}

impl JsonReader {
    /// Adds `record` to `fields` as `row`. After an error, the caller truncates them to `row`.
    pub fn read(
        &mut self,
        record: &[u8],
        fields: &mut Fields,
        row: usize,
        times: &TimeFormat,
    ) -> Result<(), String> {
        // The parser does not check the strings that it skips.
        let record = utf8(record)?;
        let record = record.strip_prefix('\u{feff}').unwrap_or(record);
        let is_due = self.template.is_due();
        if is_due {
            if self.read_by_template(record, fields, row, times).is_some() {
                self.template.note_hit();
                return Ok(());
            }
            fields.truncate(row);
        }
        let mut values = Vec::new();
        let result = self.parse(record, times, |parser| {
            parser.record(fields, row, is_due.then_some(&mut values))
        });
        if is_due && matches!(result, Ok(Ok(()))) {
            self.template
                .learn(record.as_bytes(), &values, fields.cells.len());
        }
        match result {
            Ok(Ok(())) => Ok(()),
            Ok(Err(reason)) => Err(reason.to_owned()),
            Err(Misfit::Syntax(error)) => Err(format!(
                "invalid JSON: {} at byte {}",
                error.error_type, error.index
            )),
            Err(Misfit::Value { path, value, cause }) => Err(misfit(&path, &value, cause)),
        }
    }

    fn parse<T>(
        &mut self,
        text: &str,
        times: &TimeFormat,
        read: impl FnOnce(&mut Parser<'_>) -> T,
    ) -> T {
        let mut parser = Parser {
            json: Jiter::with_tape(text.as_bytes(), std::mem::take(&mut self.tape)),
            record: text,
            times,
        };
        let result = read(&mut parser);
        self.tape = parser.json.into_tape();
        result
    }

    /// Gives `None`, and leaves part of a row, unless the record is sound and fits the template.
    #[inline]
    fn read_by_template(
        &mut self,
        record: &str,
        fields: &mut Fields,
        row: usize,
        times: &TimeFormat,
    ) -> Option<()> {
        let (bytes, mut at) = (record.as_bytes(), 0);
        for member in 0..self.template.members.len() {
            let (before, cell) = &self.template.members[member];
            let start = before.end_in(bytes, at)?;
            let mut cell = cell.map(|cell| &mut fields.cells[cell]);
            if bytes.get(start) == Some(&b'"') {
                if let Some(end) = plain_string_end(bytes, start + 1) {
                    if let Some(cell) = cell {
                        cell.push_text(&record[start + 1..end], times).ok()?;
                    }
                    at = end + 1;
                    continue;
                }
            } else if let Some((number, end)) = plain_integer(bytes, start)
                && cell
                    .as_mut()
                    .is_none_or(|cell| cell.push_int(number, times))
            {
                at = end;
                continue;
            }
            at = start + self.read_value(&record[start..], cell, times)?;
        }
        if at == 0 || !bytes[at..].iter().eq(&self.template.ending) {
            return None;
        }
        if !self.template.fills_every_cell {
            fields.complete(row);
        }
        Some(())
    }

    /// Parses the value that `text` starts with, and gives its length.
    #[inline(never)]
    fn read_value(
        &mut self,
        text: &str,
        cell: Option<&mut Cell>,
        times: &TimeFormat,
    ) -> Option<usize> {
        self.parse(text, times, |parser| {
            let peek = parser.json.peek().ok()?;
            match cell {
                Some(cell) => parser.value(cell, peek).ok()?,
                None => parser.json.known_skip(peek).ok()?,
            }
            Some(parser.json.current_index())
        })
    }
}

/// Where each value of an object stands, and the cell that its key names.
type Places = Vec<(Range<usize>, Option<usize>)>;

struct Parser<'a> {
    json: Jiter<'a>,
    record: &'a str,
    times: &'a TimeFormat,
}

impl Parser<'_> {
    fn record(
        &mut self,
        fields: &mut Fields,
        row: usize,
        places: Option<&mut Places>,
    ) -> Result<Result<(), &'static str>, Misfit> {
        match self.json.peek() {
            Ok(Peek::Object) => {}
            Ok(Peek::Array) => return Ok(Err("the record is a JSON array, not an object")),
            Ok(_) => return Ok(Err("the record is not a JSON object")),
            Err(_) => return Ok(Err("the record is empty, not a JSON object")),
        }
        let has_a_column = self.object(fields, row, places)?;
        self.json.finish()?;
        Ok(if has_a_column {
            Ok(())
        } else {
            Err("the record has none of the columns")
        })
    }

    /// Says whether any key named a column.
    fn object(
        &mut self,
        fields: &mut Fields,
        row: usize,
        mut places: Option<&mut Places>,
    ) -> Result<bool, Misfit> {
        let mut filled = 0;
        let mut position = 0;
        let mut key = self.json.next_object_bytes()?;
        while let Some(name) = key {
            let found = match fields.last_keys.get(position) {
                Some((last, found)) if last == name => *found,
                _ => look_up(fields, name, position),
            };
            let peek = self.json.peek()?;
            let start = self.json.current_index();
            match found {
                // Of two keys for one column, the declared letter case wins, and then the later.
                Some(Match { cell, exact })
                    if fields.cells[cell].len() == row || exact || !fields.exact[cell] =>
                {
                    fields.exact[cell] = exact;
                    let cell = &mut fields.cells[cell];
                    if cell.len() == row {
                        filled += 1
                    } else {
                        cell.truncate(row)
                    }
                    self.value(cell, peek)
                        .map_err(|misfit| misfit.under(cell.field.name()))?;
                }
                _ => self.json.known_skip(peek)?,
            }
            if let Some(places) = &mut places {
                places.push((
                    start..self.json.current_index(),
                    found.map(|found| found.cell),
                ));
            }
            position += 1;
            key = self.json.next_key_bytes()?;
        }
        if filled < fields.cells.len() {
            fields.complete(row);
        }
        Ok(filled > 0)
    }

    #[inline(always)]
    fn value(&mut self, cell: &mut Cell, peek: Peek) -> Result<(), Misfit> {
        let start = self.json.current_index();
        if peek == Peek::String {
            let text = self.json.known_str()?;
            return cell
                .push_text(text, self.times)
                .map_err(|cause| Misfit::value(text, cause));
        }
        // A failure leaves the parser where it was.
        if peek.is_num()
            && let Ok(NumberInt::Int(number)) = self.json.known_int(peek)
        {
            if cell.push_int(number, self.times) {
                return Ok(());
            }
            return self.as_text(cell, start);
        }
        self.other_value(cell, peek, start)
    }

    fn other_value(&mut self, cell: &mut Cell, peek: Peek, start: usize) -> Result<(), Misfit> {
        let row = cell.len();
        match (peek, &mut cell.values) {
            (Peek::Null, _) => {
                self.json.known_null()?;
                cell.push_null();
                return Ok(());
            }
            (Peek::Object, Values::Struct(fields)) => drop(self.object(fields, row, None)?),
            (Peek::Array, Values::List { items, .. }) => {
                let mut next = self.json.known_array()?;
                while let Some(peek) = next {
                    self.value(items, peek)?;
                    next = self.json.array_step()?;
                }
            }
            _ => {
                self.json.known_skip(peek)?;
                return self.as_text(cell, start);
            }
        }
        cell.end_nested();
        Ok(())
    }

    /// Pushes the JSON from `start` up to the parser, as it is written.
    fn as_text(&self, cell: &mut Cell, start: usize) -> Result<(), Misfit> {
        let text = &self.record[start..self.json.current_index()];
        cell.push_text(text, self.times)
            .map_err(|cause| Misfit::value(text, cause))
    }
}

/// Finds the cell for a key, in any letter case and with any spaces around it, and remembers it for the next object.
fn look_up(fields: &mut Fields, raw: &[u8], position: usize) -> Option<Match> {
    let written = String::from_utf8_lossy(raw);
    let unescape = || serde_json::from_str::<String>(&format!("\"{written}\"")).ok();
    let unescaped = raw.contains(&b'\\').then(unescape).flatten();
    let key = unescaped.as_deref().unwrap_or(&written);
    fn lower(text: &str) -> impl Iterator<Item = char> {
        text.chars().flat_map(char::to_lowercase)
    }
    let names = || fields.cells.iter().map(|cell| cell.field.name().as_str());
    let found = match names().position(|name| name == key) {
        Some(cell) => Some(Match { cell, exact: true }),
        None => names()
            .position(|name| lower(name).eq(lower(key.trim())))
            .map(|cell| Match { cell, exact: false }),
    };
    if position == fields.last_keys.len() && position < REMEMBERED_KEYS {
        fields.last_keys.push((Vec::new(), None));
    }
    if let Some((last, last_found)) = fields.last_keys.get_mut(position) {
        raw.clone_into(last);
        *last_found = found;
    }
    found
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::RecordBatch;
    use arrow::datatypes::{DataType, Field, Schema};

    use super::*;
    use crate::format::row_as_json;

    /// Reads all `records` into one batch, and gives each one's row or the reason it has none.
    fn read(records: &[&[u8]]) -> Vec<String> {
        let place = Field::new_struct("place", vec![Field::new("n", DataType::Int8, true)], true);
        let schema = Arc::new(Schema::new(vec![
            Field::new("userId", DataType::Int64, true),
            Field::new_list("tags", Field::new_list_field(DataType::Utf8, true), true),
            place,
        ]));
        let mut fields = Fields::new(schema.fields(), |_| true).unwrap();
        let (mut reader, times) = (
            JsonReader::default(),
            TimeFormat::new("+00:00", None).unwrap(),
        );
        let mut rows = 0;
        let mut outcomes = Vec::new();
        for record in records {
            let outcome = reader
                .read(record, &mut fields, rows, &times)
                .map(|()| rows);
            if outcome.is_ok() {
                rows += 1
            } else {
                fields.truncate(rows)
            }
            outcomes.push(outcome);
        }
        let batch = RecordBatch::try_new(schema, fields.finish().unwrap()).unwrap();
        let json = |row| String::from_utf8(row_as_json(&batch, row).unwrap()).unwrap();
        outcomes
            .into_iter()
            .map(|outcome| outcome.map_or_else(|reason| reason, json))
            .collect()
    }

    #[test]
    fn a_bad_record_leaves_nothing_behind() {
        let outcomes = read(&[
            br#"{"userId":1,"tags":["a","b"],"place":{"n":300}}"#,
            br#"{"tags":["c",4],"userId":2"#,
            b"{\"userId\":3,\"other\":\"\xff\"}",
            br#"{"USERID":"42","tags":["d",null,5],"big":1234567890123456789012345}"#,
        ]);
        assert_eq!(outcomes[0], "field `place.n`: \"300\" is out of range");
        assert!(outcomes[1].starts_with("invalid JSON"), "{}", outcomes[1]);
        assert_eq!(outcomes[2], "invalid UTF-8 at byte 21");
        assert_eq!(
            outcomes[3],
            r#"{"userId":42,"tags":["d",null,"5"],"place":null}"#
        );
    }

    #[test]
    fn a_record_reads_the_same_whatever_came_before_it() {
        let values: Vec<_> = r#"0|7|007|-3|-|12345678|123456789|1234567890123456|12345678901234567|42.0|1e2|1.5|9x|
            ""|"42"|" 1234567"|"a longer text, é"|"a\"b"|"\u0031"|"\q"|"open|null|nul|true|[]|["a",1]|{"n":1}|{"n":999}| 5|5 |"#
            .split('|')
            .chain(["\"\t\"", "\"12345678\n\"", "é"])
            .collect();
        let keys = [
            "userId",
            "USERID",
            "tags",
            "place",
            "other",
            "a key of more than sixteen bytes",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..1500 {
            let keys: Vec<_> = (0..random.usize(1..4))
                .map(|_| keys[random.usize(..keys.len())])
                .collect();
            let (comma, colon) = [(",", ":"), (", ", ": ")][random.usize(..2)];
            let record = |value: &mut dyn FnMut() -> &'static str, end: &str| {
                let members: Vec<_> = keys
                    .iter()
                    .map(|key| format!("\"{key}\"{colon}{}", value()))
                    .collect();
                format!("{{{}{end}", members.join(comma))
            };
            let model = record(&mut || "null", "}");
            let end = ["}", "}", "}", "}", "", "}}", "}\n"][random.usize(..7)];
            let mut value = || {
                if random.bool() {
                    "null"
                } else {
                    values[random.usize(..values.len())]
                }
            };
            let next = record(&mut value, end);
            let after_the_model = read(&[model.as_bytes(), next.as_bytes()]).remove(1);
            assert_eq!(after_the_model, read(&[next.as_bytes()])[0], "{next}");
        }
    }

    #[test]
    fn integers_are_exact_or_refused() {
        let id = |value: &str| read(&[format!("{{\"userId\": {value} }}").as_bytes()]).remove(0);
        assert!(id("42.0").starts_with(r#"{"userId":42,"#));
        assert!(id("-9223372036854775808").starts_with(r#"{"userId":-9223372036854775808,"#));
        assert_eq!(id("1.9"), "field `userId`: \"1.9\" is not a whole number");
        assert!(id("9223372036854775808").ends_with("is out of range"));
        assert!(id("[1]").ends_with("is not a number"));
    }

    #[test]
    fn the_declared_letter_case_wins() {
        let outcomes = read(&[
            br#"{"userId":1,"USERID":2}"#,
            br#"{"userid":3,"user\u0049d":4}"#,
        ]);
        assert!(outcomes[0].starts_with(r#"{"userId":1,"#));
        assert!(outcomes[1].starts_with(r#"{"userId":4,"#));
    }

    #[test]
    fn only_an_object_with_a_column_is_a_row() {
        let deep = format!("{{\"userId\":1,\"x\":{}}}", "[".repeat(100_000));
        let outcomes = read(&[
            b"",
            b"[1]",
            b"{\"x\":1}",
            b"{\"userId\":1} x",
            deep.as_bytes(),
        ]);
        let causes = [
            "empty",
            "array",
            "none of the columns",
            "trailing",
            "recursion limit",
        ];
        for (outcome, cause) in outcomes.iter().zip(causes) {
            assert!(outcome.contains(cause), "{outcome}");
        }
    }
}

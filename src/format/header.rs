//! Finds the header and the delimiter of a CSV file, below whatever title it has.

use std::cmp::Reverse;

use super::delimited::{Dialect, cut_row, is_blank, texts};
use super::framing::cut_line;

/// Of two that fit equally well, the earlier wins.
const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is among this many rows at the top, blank ones aside.
pub(super) const SEARCHED_ROWS: usize = 50;
/// A message quotes no more than this many characters of a row.
const QUOTED_CHARS: usize = 120;

/// What the top of a CSV file says about the rest.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Heading {
    pub delimiter: u8,
    pub header: Option<Vec<u8>>,
    /// Where the rows start.
    pub end: usize,
}

struct Row<'a> {
    record: &'a [u8],
    end: usize,
    fields: Vec<String>,
}

impl Row<'_> {
    fn filled(&self) -> usize {
        self.fields.iter().filter(|text| !text.is_empty()).count()
    }
}

/// The first rows of a file, if it had this delimiter.
struct Sample<'a> {
    delimiter: u8,
    rows: Vec<Row<'a>>,
}

impl<'a> Sample<'a> {
    fn new(top: &'a [u8], mut end: usize, delimiter: u8) -> Self {
        let mut rows = Vec::new();
        while end < top.len()
            && rows.len() < SEARCHED_ROWS
            && let Some(cut) = cut_row(&top[end..], delimiter, true)
        {
            let record = &top[end..][cut.record];
            end += cut.next;
            if !is_blank(record, delimiter) {
                let fields = texts(record, delimiter);
                rows.push(Row {
                    record,
                    end,
                    fields,
                });
            }
        }
        Self { delimiter, rows }
    }

    fn heading(&self, header: &Row<'_>) -> Heading {
        Heading {
            delimiter: self.delimiter,
            header: Some(header.record.to_vec()),
            end: header.end,
        }
    }

    fn rows_of_width(&self, width: usize) -> usize {
        let widths = self.rows.iter().map(|row| row.fields.len());
        widths.filter(|other| *other == width).count()
    }

    /// The first of the rows that name the most `columns`, and how many that is.
    fn naming(&self, columns: &[String]) -> Option<(usize, &Row<'a>)> {
        let named = |row: &Row<'_>| {
            let is_named = |column: &&String| row.fields.iter().any(|name| is_name(name, column));
            columns.iter().filter(is_named).count()
        };
        let counted = self.rows.iter().map(named).enumerate();
        let (index, count) = counted.min_by_key(|(_, count)| Reverse(*count))?;
        let row = &self.rows[index];
        // In a file without a header, some value may happen to be a column's name.
        let is_below_data = self.rows[..index]
            .iter()
            .any(|above| above.filled() >= row.filled());
        (count == columns.len() || (count > 0 && !is_below_data)).then_some((count, row))
    }

    /// The first row that is as wide as most and is more than a title, and how many are that wide.
    fn widest(&self) -> Option<(usize, &Row<'a>)> {
        let widths = self.rows.iter().map(|row| row.fields.len());
        let width = widths
            .filter(|width| *width > 1)
            .max_by_key(|width| (self.rows_of_width(*width), *width))?;
        let fullest = self.rows.iter().map(Row::filled).max()?.min(width);
        let is_header = |row: &&Row<'_>| row.filled() > fullest / 2 && row.fields.len() > 1;
        // A header of another width is still the header: then the rows are at fault.
        let is_exact = |row: &&Row<'_>| is_header(row) && row.fields.len() == width;
        let has_no_number = |row: &&Row<'_>| row.fields.iter().all(|f| f.parse::<f64>().is_err());
        let header = (self.rows.iter().find(is_exact).filter(has_no_number))
            .or(self.rows.iter().find(is_header))?;
        let count = self.rows_of_width(width);
        (count * 2 >= self.rows.len() || count > 1 && header.end == self.rows[0].end)
            .then_some((count, header))
    }
}

/// Whether a header's `name` stands for `column`: `User ID` does for `user_id` and for `userId`.
pub(super) fn is_name(name: &str, column: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        let is_gap = |c: &char| c.is_whitespace() || matches!(c, '_' | '-' | '\u{feff}');
        (text.chars().filter(move |c| !is_gap(c))).flat_map(char::to_lowercase)
    }
    !name.is_empty() && letters(name).eq(letters(column))
}

/// Excel's `sep=;` on the first line, and where the next line starts.
fn declared_delimiter(top: &[u8]) -> Option<(u8, usize)> {
    let cut = cut_line(top, true)?;
    let line = &top[cut.record];
    let (key, rest) = line
        .strip_prefix(b"\"")
        .unwrap_or(line)
        .split_at_checked(4)?;
    let delimiter = *rest.first().filter(|byte| byte.is_ascii())?;
    (key.eq_ignore_ascii_case(b"sep=") && !delimiter.is_ascii_alphanumeric())
        .then_some((delimiter, cut.next))
}

/// Reads `top`, the first whole lines of a file. Gives `None` if they are all blank.
///
/// The header is the row that names `columns`. If those are not known, its shape gives it away.
pub(super) fn find(
    top: &[u8],
    dialect: Dialect,
    columns: &[String],
) -> Result<Option<Heading>, String> {
    let (declared, start) = declared_delimiter(top).unzip();
    let start = start.unwrap_or(0);
    let delimiters = (dialect.delimiter.or(declared)).map_or(DELIMITERS.to_vec(), |one| vec![one]);
    let samples: Vec<_> = delimiters
        .into_iter()
        .map(|delimiter| Sample::new(top, start, delimiter))
        .collect();
    if samples.iter().any(|sample| sample.rows.is_empty()) {
        return Ok(None);
    }
    if !dialect.header {
        let fitting = |sample: &&Sample<'_>| Reverse(sample.rows_of_width(columns.len()));
        return Ok(samples.iter().min_by_key(fitting).map(|sample| Heading {
            delimiter: sample.delimiter,
            header: None,
            end: start,
        }));
    }
    let candidates = samples.iter().filter_map(|sample| {
        let (score, row) = match columns {
            [] => sample.widest(),
            _ => sample.naming(columns),
        }?;
        Some((Reverse(score), sample.heading(row)))
    });
    let first = &samples[0].rows[0];
    match candidates.min_by_key(|(score, heading)| (*score, heading.end)) {
        Some((_, heading)) => Ok(Some(heading)),
        None if columns.is_empty() => Ok(Some(samples[0].heading(first))),
        None => {
            let first = String::from_utf8_lossy(first.record);
            Err(format!(
                "no header names the columns {}; the first row is {:?}. \
                 Correct `columns` or `delimiter`, or set header = false if the file has none",
                columns.join(", "),
                first.chars().take(QUOTED_CHARS).collect::<String>()
            ))
        }
    }
}

/// For each of a header's `names`, the one of `columns` that it stands for.
pub(crate) fn match_columns(
    names: &[String],
    columns: &[impl AsRef<str>],
) -> Result<Vec<Option<usize>>, String> {
    let tests: [fn(&str, &str) -> bool; 3] = [
        |name, column| name == column,
        |name, column| name.to_lowercase() == column.to_lowercase(),
        is_name,
    ];
    let mut matched = vec![None; names.len()];
    for test in tests {
        for (index, column) in columns.iter().map(AsRef::as_ref).enumerate() {
            if matched.contains(&Some(index)) {
                continue;
            }
            let mut places =
                (0..names.len()).filter(|at| matched[*at].is_none() && test(&names[*at], column));
            match (places.next(), places.next()) {
                (Some(_), Some(_)) => return Err(format!("the header names `{column}` twice")),
                (Some(at), None) => matched[at] = Some(index),
                (None, _) => {}
            }
        }
    }
    Ok(matched)
}

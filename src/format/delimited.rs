//! The syntax of CSV: where a record ends, and its fields.
//!
//! The `csv` crate does not tell `""` from an empty field, and reads on through a stray quote,
//! which would take the rows after it along.

use std::borrow::Cow;

use super::framing::{Cut, cut_line, end_line};

/// How a job says that its CSV is written.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dialect {
    /// Without one, each file shows its own, and messages have commas.
    pub delimiter: Option<u8>,
    pub header: bool,
    pub decimal_comma: bool,
}

pub(crate) struct Field<'a> {
    pub text: Cow<'a, str>,
    pub quoted: bool,
}

/// The fields of one record. An error is the last item.
pub(crate) fn fields(
    record: &str,
    delimiter: u8,
) -> impl Iterator<Item = Result<Field<'_>, &'static str>> {
    let mut rest = Some(record);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let bytes = text.as_bytes();
        let start = skip_padding(bytes, 0, delimiter);
        if bytes.get(start) != Some(&b'"') {
            let end = bytes.iter().position(|byte| *byte == delimiter);
            rest = end.map(|end| &text[end + 1..]);
            return Some(Ok(Field {
                text: text[..end.unwrap_or(text.len())].into(),
                quoted: false,
            }));
        }
        let Some((close, has_quotes)) = closing_quote(bytes, start) else {
            return Some(Err("a quote is opened and not closed"));
        };
        let end = skip_padding(bytes, close + 1, delimiter);
        if bytes.get(end).is_some_and(|byte| *byte != delimiter) {
            return Some(Err(
                "text follows a closing quote; a quote inside quotes is written twice",
            ));
        }
        rest = text.get(end + 1..);
        let inside = &text[start + 1..close];
        let text = match has_quotes {
            true => inside.replace("\"\"", "\"").into(),
            false => inside.into(),
        };
        Some(Ok(Field { text, quoted: true }))
    })
}

/// The fields of a record that may be anything, such as a title. None if it is not CSV.
pub(crate) fn texts(record: &[u8], delimiter: u8) -> Vec<String> {
    fields(&String::from_utf8_lossy(record), delimiter)
        .map(|field| field.map(|field| field.text.trim().to_owned()))
        .collect::<Result<_, _>>()
        .unwrap_or_default()
}

/// Whether a row holds nothing, as spreadsheets write one: `,,` or `"",""`.
#[inline]
pub(crate) fn is_blank(record: &[u8], delimiter: u8) -> bool {
    let is_filler = |byte: &u8| byte.is_ascii_whitespace() || *byte == delimiter;
    record.iter().all(is_filler)
        || (record.iter().all(|byte| is_filler(byte) || *byte == b'"')
            && matches!(&texts(record, delimiter)[..], [a, b, rest @ ..]
                if [a, b].into_iter().chain(rest).all(String::is_empty)))
}

#[inline]
fn skip_padding(bytes: &[u8], mut at: usize, delimiter: u8) -> usize {
    while delimiter != b' ' && bytes.get(at) == Some(&b' ') {
        at += 1;
    }
    at
}

/// Where the quote at `open` is closed, and whether there are doubled quotes between.
#[inline]
fn closing_quote(bytes: &[u8], open: usize) -> Option<(usize, bool)> {
    let (mut at, mut has_quotes) = (open + 1, false);
    loop {
        at += memchr::memchr(b'"', &bytes[at..])?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some((at, has_quotes));
        }
        (at, has_quotes) = (at + 2, true);
    }
}

/// The first record of `bytes`, or `None` if that takes more of them.
///
/// A quote that is not properly closed keeps no line end inside its record, so that it spoils
/// one row only.
#[inline]
pub(super) fn cut_row(bytes: &[u8], delimiter: u8, is_end: bool) -> Option<Cut> {
    let mut at = 0;
    loop {
        let Some(found) = memchr::memchr3(b'\n', b'\r', b'"', &bytes[at..]) else {
            return end_line(bytes, bytes.len(), is_end);
        };
        at += found;
        if bytes[at] != b'"' {
            return end_line(bytes, at, is_end);
        }
        let mut before = bytes[..at].iter().rev();
        let before = before.find(|byte| **byte != b' ' || delimiter == b' ');
        if before.is_some_and(|byte| *byte != delimiter) {
            at += 1;
            continue;
        }
        let after = closing_quote(bytes, at).map(|(close, _)| close + 1);
        let next = after.and_then(|after| bytes.get(skip_padding(bytes, after, delimiter)));
        match (after, next) {
            (_, None) if !is_end => return None,
            (Some(after), None | Some(b'\n' | b'\r')) => at = after,
            (Some(after), Some(next)) if *next == delimiter => at = after,
            _ => {
                return end_line(
                    bytes,
                    at + cut_line(&bytes[at..], is_end)?.record.end,
                    is_end,
                );
            }
        }
    }
}

/// Whether a row of a file is blank, or is the header again, as in files that were joined.
#[inline]
pub(crate) fn is_filler_row(record: &[u8], (delimiter, header): (u8, Option<&[u8]>)) -> bool {
    let unmarked = record.strip_prefix(b"\xef\xbb\xbf").unwrap_or(record);
    is_blank(record, delimiter) || (header == Some(unmarked) && record.contains(&delimiter))
}

//! Where the records of a file start and end.
//!
//! One reader cuts a file into records in order. That is cheap, and lets workers decode them side
//! by side.

use std::ops::Range;

use super::avro::{CONTAINER_MAGIC, Container};
use super::delimited::{Dialect, cut_row, texts};
use super::header::{self, Heading, SEARCHED_ROWS, match_columns};

/// What a job says of its files.
#[derive(Debug, Clone)]
pub(crate) enum Framing {
    Lines,
    Json,
    /// With the names of the columns, if they are known.
    Csv(Dialect, Vec<String>),
    Avro,
}

/// How one file turned out to be written.
#[derive(Debug)]
pub(crate) enum Layout {
    Lines,
    /// Objects that need not keep to a line each.
    Objects {
        in_array: bool,
    },
    Csv(Heading),
    Avro(Container),
}

/// The first record of some bytes.
pub(crate) struct Cut {
    pub record: Range<usize>,
    /// Where to look for the next.
    pub next: usize,
}

impl Framing {
    /// Looks at `top`, the first bytes of a file, and with `is_end` all that it will ever have.
    /// Gives `None` if they do not tell yet.
    pub fn layout(&self, top: &[u8], is_end: bool) -> Result<Option<Layout>, String> {
        if !matches!(self, Self::Avro) {
            refuse_binary(top)?;
        }
        match self {
            Self::Avro => Ok(Container::parse(top, is_end)?.map(Layout::Avro)),
            Self::Lines => Ok(Some(Layout::Lines)),
            Self::Json => {
                let has_waited =
                    is_end || memchr::memchr_iter(b'\n', top).nth(SEARCHED_ROWS).is_some();
                Ok(json_layout(top).or(has_waited.then_some(Layout::Lines)))
            }
            Self::Csv(dialect, columns) => {
                let whole_lines = match is_end {
                    true => top.len(),
                    false => memchr::memrchr(b'\n', top)
                        .or(memchr::memrchr(
                            b'\r',
                            top.strip_suffix(b"\r").unwrap_or(top),
                        ))
                        .map_or(0, |last| last + 1),
                };
                let layout = header::find(&top[..whole_lines], *dialect, columns)?.map(Layout::Csv);
                if let Some(layout) = &layout {
                    self.absent_columns(layout)?;
                }
                Ok(layout)
            }
        }
    }

    /// The columns that a file's header does not name.
    pub fn absent_columns(&self, layout: &Layout) -> Result<Vec<&str>, String> {
        let (Self::Csv(_, columns), Some((delimiter, Some(header)))) = (self, layout.heading())
        else {
            return Ok(Vec::new());
        };
        let matched = match_columns(&texts(header, delimiter), columns)?;
        let absent = (0..columns.len()).filter(|column| !matched.contains(&Some(*column)));
        Ok(absent.map(|column| columns[column].as_str()).collect())
    }
}

impl Layout {
    /// How many bytes at the top of the file are not records.
    pub fn preamble(&self) -> usize {
        match self {
            Self::Csv(heading) => heading.end,
            Self::Avro(container) => container.header_bytes,
            _ => 0,
        }
    }

    /// The delimiter and the header of a CSV file.
    pub fn heading(&self) -> Option<(u8, Option<&[u8]>)> {
        match self {
            Self::Csv(heading) => Some((heading.delimiter, heading.header.as_deref())),
            _ => None,
        }
    }

    /// The header of an Avro file.
    pub fn container(&self) -> Option<&Container> {
        match self {
            Self::Avro(container) => Some(container),
            _ => None,
        }
    }

    /// The first record of `bytes`, or `None` if that takes more of them. With `is_end`, no more come.
    #[inline]
    pub fn cut(&self, bytes: &[u8], is_end: bool) -> Option<Cut> {
        match self {
            Self::Lines => cut_line(bytes, is_end),
            Self::Objects { .. } => cut_object(bytes, is_end),
            Self::Csv(heading) => cut_row(bytes, heading.delimiter, is_end),
            Self::Avro(_) => unreachable!("its blocks are unpacked, not cut"),
        }
    }
}

fn refuse_binary(top: &[u8]) -> Result<(), String> {
    let kinds: [(&[u8], &str); 6] = [
        (CONTAINER_MAGIC, "Avro, which takes format = \"avro\""),
        (b"\x1f\x8b", "compressed with gzip; unpack it first"),
        (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"),
        (b"PK\x03\x04", "a workbook or a zip archive; save it as CSV"),
        (b"\xd0\xcf\x11\xe0", "an Excel workbook; save it as CSV"),
        (
            b"PAR1\x15",
            "Parquet, which only a table reads, with format = \"parquet\"",
        ),
    ];
    match kinds.iter().find(|(magic, _)| top.starts_with(magic)) {
        Some((_, kind)) => Err(format!("the file is not text: it is {kind}")),
        None => Ok(()),
    }
}

/// Lines end with `\n`, `\r\n` or `\r`.
#[inline]
pub(crate) fn cut_line(bytes: &[u8], is_end: bool) -> Option<Cut> {
    let end = memchr::memchr2(b'\n', b'\r', bytes);
    end_line(bytes, end.unwrap_or(bytes.len()), is_end)
}

/// The record before `end`, where a line end is or the bytes run out.
#[inline]
pub(super) fn end_line(bytes: &[u8], end: usize, is_end: bool) -> Option<Cut> {
    let next = match bytes[end..] {
        [] | [b'\r'] if !is_end => return None,
        [] => end,
        [b'\r', b'\n', ..] => end + 2,
        _ => end + 1,
    };
    Some(Cut {
        record: 0..end,
        next,
    })
}

/// A broken first line must not pass for the start of a pretty-printed file, so that takes a line
/// which stops between two fields or items, and then one that opens no record.
fn json_layout(top: &[u8]) -> Option<Layout> {
    let mut top = top.trim_ascii_start();
    // A title or a comment will be one dead letter, and says nothing about what is below it.
    while !matches!(top.first()?, b'{' | b'[') {
        top = top[cut_line(top, false)?.next..].trim_ascii_start();
    }
    if let Some(items) = top.strip_prefix(b"[") {
        return Some(match items.trim_ascii_start().first()? {
            b'{' | b']' => Layout::Objects { in_array: true },
            _ => Layout::Lines,
        });
    }
    let (line, rest) = top.split_at(cut_line(top, false)?.next);
    let goes_on = match line.trim_ascii_end() {
        [b'{'] | [b'{', .., b'[' | b':'] | [b'{', .., b'}', b','] => true,
        [b'{', .., b',' | b'{'] => *rest.trim_ascii_start().first()? != b'{',
        _ => false,
    };
    Some(match goes_on {
        true => Layout::Objects { in_array: false },
        false => Layout::Lines,
    })
}

/// The next object, past the brackets and commas of an array around it. The record is empty if
/// there are only those.
fn cut_object(bytes: &[u8], is_end: bool) -> Option<Cut> {
    let is_between = |byte: &u8| byte.is_ascii_whitespace() || b"[,]".contains(byte);
    let cut = |record: Range<usize>| {
        let next = record.end;
        Some(Cut { record, next })
    };
    let Some(start) = bytes.iter().position(|byte| !is_between(byte)) else {
        return cut(bytes.len()..bytes.len()).filter(|_| is_end);
    };
    let (mut depth, mut in_string, mut previous, mut at) = (0_usize, false, b'[', start);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'\n' | b'\r' if depth == 0 => return cut(start..at),
            // No string holds a line end, so its closing quote is missing.
            b'\n' | b'\r' => in_string = false,
            b'"' => in_string = !in_string,
            b'\\' if in_string => at += 1,
            _ if in_string => {}
            // No value can start here, so the object before this one was cut off.
            b'{' if !b":[,".contains(&previous) => return cut(start..at),
            b'{' => depth += 1,
            b'}' if depth == 1 => return cut(start..at + 1),
            b'}' => depth = depth.saturating_sub(1),
            b',' if depth == 0 => return cut(start..at),
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            previous = byte;
        }
        at += 1;
    }
    cut(start..bytes.len()).filter(|_| is_end)
}

//! A file as blocks of whole lines.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};

use crate::engine::{Record, Records};

const BLOCK_BYTES: usize = 256 << 10;
/// The longest line.
const MAX_LINE_BYTES: usize = 64 << 20;

/// How much of a file has been read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    /// As UTF-8, after any byte-order mark.
    pub bytes: u64,
    pub lines: u64,
    /// The CRC-32 of those bytes, which tells a file that grew from one that was replaced.
    pub checksum: u32,
    /// Whether the last line read lacked its line end, or the `\n` that may follow its `\r`.
    pub unended: bool,
}

pub(super) struct LineReader {
    name: Arc<str>,
    text: Box<dyn Read + Send>,
    /// The start of a line whose end has not been read.
    rest: Vec<u8>,
    pub mark: Mark,
}

impl LineReader {
    /// Opens `path` after `mark`. Gives `None` if the file no longer starts with what was read.
    pub fn open(path: &Path, mark: Mark) -> io::Result<Option<Self>> {
        let mut text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(File::open(path)?);
        let mut checksum = crc32fast::Hasher::new();
        let (mut skipped, mut block) = ((&mut text).take(mark.bytes), Vec::new());
        while (&mut skipped)
            .take(BLOCK_BYTES as u64)
            .read_to_end(&mut block)?
            > 0
        {
            checksum.update(&block);
            block.clear();
        }
        if skipped.limit() > 0 || checksum.finalize() != mark.checksum {
            return Ok(None);
        }
        let name = path.display().to_string().into();
        Ok(Some(Self {
            name,
            text: Box::new(text),
            rest: Vec::new(),
            mark,
        }))
    }

    /// The next lines, numbered from `first_offset`. `None` at the end of the file.
    pub fn next(&mut self, first_offset: i64) -> io::Result<Option<Lines>> {
        let mut bytes = std::mem::take(&mut self.rest);
        let end = loop {
            let known = bytes.len();
            bytes.reserve(BLOCK_BYTES);
            if (&mut self.text)
                .take(BLOCK_BYTES as u64)
                .read_to_end(&mut bytes)?
                < BLOCK_BYTES
            {
                break bytes.len();
            }
            if let Some(last) = memchr::memrchr2(b'\n', b'\r', &bytes[known..]) {
                break known + last + 1;
            }
            if bytes.len() > MAX_LINE_BYTES {
                let line = self.mark.lines + 1;
                return Err(io::Error::other(format!(
                    "line {line} is over the limit of 64 MiB"
                )));
            }
        };
        self.rest = bytes.split_off(end);
        if bytes.is_empty() {
            return Ok(None);
        }
        let lines = split(&bytes, self.mark.unended);
        let mut checksum = crc32fast::Hasher::new_with_initial(self.mark.checksum);
        checksum.update(&bytes);
        let first_line = self.mark.lines + 1;
        self.mark = Mark {
            bytes: self.mark.bytes + bytes.len() as u64,
            lines: self.mark.lines + lines.len() as u64,
            checksum: checksum.finalize(),
            unended: !bytes.ends_with(b"\n"),
        };
        Ok(Some(Lines {
            file: self.name.clone(),
            bytes,
            lines,
            first_line,
            first_offset,
        }))
    }
}

/// Lines end with `\n`, `\r\n` or `\r`. With `unended`, a line end may be left from the block before.
fn split(bytes: &[u8], unended: bool) -> Vec<Range<usize>> {
    let mut start = match bytes {
        [b'\n', ..] if unended => 1,
        _ => 0,
    };
    let mut lines = Vec::new();
    for end in memchr::memchr2_iter(b'\n', b'\r', bytes) {
        if end >= start {
            lines.push(start..end);
            start = end
                + if bytes[end..].starts_with(b"\r\n") {
                    2
                } else {
                    1
                };
        }
    }
    if start < bytes.len() {
        lines.push(start..bytes.len());
    }
    lines
}

/// A block of one file.
pub(super) struct Lines {
    file: Arc<str>,
    bytes: Vec<u8>,
    lines: Vec<Range<usize>>,
    first_line: u64,
    first_offset: i64,
}

impl Records for Lines {
    fn records(&self) -> Vec<Record<'_>> {
        let record = |(line, offset): (&Range<usize>, i64)| Record {
            value: &self.bytes[line.clone()],
            key: None,
            offset,
            timestamp: None,
        };
        self.lines
            .iter()
            .zip(self.first_offset..)
            .map(record)
            .collect()
    }

    fn count(&self) -> usize {
        self.lines.len()
    }

    fn bytes(&self) -> usize {
        self.bytes.len() + self.lines.len() * size_of::<Range<usize>>()
    }

    fn origin(&self) -> (&str, i32) {
        (&self.file, 0)
    }

    fn locate(&self, offset: i64) -> String {
        format!(
            "{}:{}",
            self.file,
            self.first_line + (offset - self.first_offset) as u64
        )
    }

    fn are_lines(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(path: &Path, mark: Mark) -> Option<(Vec<String>, Mark)> {
        let mut reader = LineReader::open(path, mark).unwrap()?;
        let mut all = Vec::new();
        while let Some(lines) = reader.next(0).unwrap() {
            all.extend(
                lines
                    .records()
                    .iter()
                    .map(|r| String::from_utf8_lossy(r.value).into_owned()),
            );
        }
        Some((all, reader.mark))
    }

    fn lines_of(bytes: &[u8]) -> Vec<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_all(file.path(), Mark::default()).unwrap().0
    }

    #[test]
    fn every_line_end_and_byte_order_mark_reads_alike() {
        let utf16: Vec<u8> = "\u{feff}é\r\n\r\nb"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in [
            "é\n\nb\n".as_bytes(),
            "\u{feff}é\r\n\r\nb".as_bytes(),
            "é\r\rb\r".as_bytes(),
            &utf16,
        ] {
            assert_eq!(lines_of(bytes), ["é", "", "b"], "{bytes:?}");
        }
    }

    #[test]
    fn a_line_end_may_straddle_two_blocks() {
        let long = "x".repeat(BLOCK_BYTES - 1);
        assert_eq!(lines_of(format!("{long}\r\nb").as_bytes()), [&long, "b"]);
    }

    #[test]
    fn a_file_that_grew_goes_on_and_one_that_changed_does_not() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a\nb").unwrap();
        let (_, mark) = read_all(file.path(), Mark::default()).unwrap();
        std::fs::write(&file, "a\nb\nc\n").unwrap();
        assert_eq!(read_all(file.path(), mark).unwrap().0, ["c"]);
        std::fs::write(&file, "A\nb\nc\n").unwrap();
        assert!(read_all(file.path(), mark).is_none());
    }
}

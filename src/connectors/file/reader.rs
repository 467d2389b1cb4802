//! A file as blocks of whole records.

mod container;

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};

use super::block::{Block, count_lines};
use crate::engine::MAX_RECORD_BYTES;
use crate::format::{Framing, Layout, cut_line};

const BLOCK_BYTES: usize = 256 << 10;
/// How much of what was last read must still be in place for [`Reader::resume`].
const TAIL_BYTES: usize = 256;

/// How much of a file has been read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Mark {
    /// As UTF-8, after any byte-order mark.
    pub bytes: u64,
    /// The line ends among those bytes.
    pub lines: u64,
    /// The CRC-32 of those bytes, which tells a file that grew from one that was replaced.
    pub checksum: u32,
    /// Whether the last line read lacked its line end, or the `\n` that may follow its `\r`.
    pub unended: bool,
    /// Whether the rest of a line that is over the limit has yet to be passed over.
    pub skipping: bool,
    /// The source's offset when the file was found to be gone.
    pub gone_at: Option<i64>,
}

/// What lets a reader go on in the same run without reading the file from its start.
pub(super) struct Bookmark {
    layout: Arc<Layout>,
    tail: Vec<u8>,
}

pub(crate) enum Opened {
    Reader(Reader),
    /// The file has no records so far. It may say why its top is not understood.
    NoRecords(Option<String>),
    /// The file no longer starts with what was read.
    Replaced,
}

pub(crate) struct Reader {
    name: Arc<str>,
    text: Box<dyn Read + Send>,
    /// Whether the end of the file ends its last record. Otherwise more may be written.
    is_complete: bool,
    pub layout: Arc<Layout>,
    /// The start of a record whose end has not been read.
    rest: Vec<u8>,
    /// The last bytes before the mark.
    tail: Vec<u8>,
    pub mark: Mark,
}

/// Appends up to `most` bytes, and says whether the text ended before that.
fn read_more(text: &mut impl Read, bytes: &mut Vec<u8>, most: usize) -> io::Result<bool> {
    bytes.reserve(most);
    Ok(text.take(most as u64).read_to_end(bytes)? < most)
}

fn keep_tail(tail: &mut Vec<u8>, bytes: &[u8]) {
    tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
    tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
}

impl Reader {
    /// Opens `path` after `mark`, having checked all that comes before.
    pub fn open(
        path: &Path,
        framing: &Framing,
        mark: Mark,
        is_complete: bool,
    ) -> io::Result<Opened> {
        let mut text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(File::open(path)?);
        let (mut top, mut most) = (Vec::new(), BLOCK_BYTES);
        let (layout, is_short) = loop {
            let is_short = read_more(&mut text, &mut top, most)?;
            match framing.layout(&top, is_short && is_complete) {
                Ok(None) if !is_short && top.len() <= MAX_RECORD_BYTES => most = top.len(),
                Ok(None) if !is_short => break (Ok(Some(Layout::Lines)), is_short),
                layout => break (layout, is_short),
            }
        };
        let mut text = Cursor::new(top).chain(text);
        let (mut checksum, mut tail) = (crc32fast::Hasher::new(), Vec::new());
        let (mut known, mut block) = ((&mut text).take(mark.bytes), Vec::new());
        while known.limit() > 0 {
            block.clear();
            if read_more(&mut known, &mut block, BLOCK_BYTES)? && known.limit() > 0 {
                return Ok(Opened::Replaced);
            }
            checksum.update(&block);
            keep_tail(&mut tail, &block);
        }
        if checksum.finalize() != mark.checksum {
            return Ok(Opened::Replaced);
        }
        Ok(match layout {
            Ok(Some(layout)) => Opened::Reader(Self {
                name: path.display().to_string().into(),
                text: Box::new(text),
                is_complete,
                layout: Arc::new(layout),
                rest: Vec::new(),
                tail,
                mark,
            }),
            Ok(None) => Opened::NoRecords(None),
            // A title may have been written, and the header not yet.
            Err(cause) if is_short && !is_complete => Opened::NoRecords(Some(cause)),
            Err(cause) => return Err(io::Error::other(cause)),
        })
    }

    /// Goes on in a file that has grown. Gives `None` where it takes [`Reader::open`] to be sure.
    pub(super) fn resume(path: &Path, mark: Mark, bookmark: Bookmark) -> io::Result<Option<Self>> {
        let Bookmark { layout, tail } = bookmark;
        if tail.len() < TAIL_BYTES {
            return Ok(None);
        }
        let mut file = File::open(path)?;
        for byte_order_mark in [0, 3] {
            let mut found = Vec::new();
            file.seek(SeekFrom::Start(
                byte_order_mark + mark.bytes - TAIL_BYTES as u64,
            ))?;
            read_more(&mut file, &mut found, TAIL_BYTES)?;
            if found == tail {
                return Ok(Some(Self {
                    name: path.display().to_string().into(),
                    text: Box::new(file),
                    is_complete: false,
                    layout,
                    rest: Vec::new(),
                    tail,
                    mark,
                }));
            }
        }
        Ok(None)
    }

    pub(super) fn close(self) -> Bookmark {
        Bookmark {
            layout: self.layout,
            tail: self.tail,
        }
    }

    /// What is amiss with the end of the file, once [`Reader::next`] has got there.
    pub fn unfinished(&self) -> Option<&'static str> {
        let last = self.rest.trim_ascii_end().last();
        match (&*self.layout, last.or(self.tail.trim_ascii_end().last())) {
            (Layout::Objects { in_array: true }, Some(b']')) => None,
            (Layout::Objects { in_array: true }, _) => Some("the JSON array is not closed"),
            _ => last.map(|_| "the last record has no end yet, and is not read"),
        }
    }

    /// The next records, numbered from `first_offset`. `None` at the end of the file.
    pub fn next(&mut self, first_offset: i64) -> io::Result<Option<Block>> {
        if let Some(container) = self.layout.clone().container() {
            return self.unpack(container, first_offset);
        }
        loop {
            let mut bytes = std::mem::take(&mut self.rest);
            // Doubling keeps the search for the end of a long record from starting over too often.
            let most = bytes.len().clamp(BLOCK_BYTES, MAX_RECORD_BYTES / 4);
            let is_short = read_more(&mut self.text, &mut bytes, most)?;
            let (records, end) = self.cut(&bytes, is_short && self.is_complete)?;
            self.rest = bytes.split_off(end);
            let lines_before = self.mark.lines;
            self.pass(&bytes);
            if !records.is_empty() {
                return Ok(Some(self.block(bytes, records, lines_before, first_offset)));
            }
            if is_short {
                return Ok(None);
            }
        }
    }

    fn block(
        &self,
        bytes: Vec<u8>,
        records: Vec<Range<usize>>,
        lines_before: u64,
        first_offset: i64,
    ) -> Block {
        Block {
            file: self.name.clone(),
            layout: self.layout.clone(),
            bytes,
            records,
            first_line: lines_before + 1,
            first_offset,
            line_ends: Default::default(),
        }
    }

    /// How many bytes after the mark are not records.
    fn preamble_left(&self) -> usize {
        (self.layout.preamble() as u64).saturating_sub(self.mark.bytes) as usize
    }

    /// The whole records in `bytes`, and where the next starts.
    fn cut(&mut self, bytes: &[u8], is_end: bool) -> io::Result<(Vec<Range<usize>>, usize)> {
        let preamble = self.preamble_left();
        let mut at = match bytes {
            _ if preamble > 0 => preamble.min(bytes.len()),
            _ if self.mark.skipping => {
                let line = cut_line(bytes, is_end);
                self.mark.skipping = line.is_none();
                line.map_or(bytes.strip_suffix(b"\r").unwrap_or(bytes).len(), |cut| {
                    cut.next
                })
            }
            [b'\n', ..] if self.mark.unended => 1,
            [b'\r', b'\n', ..] if self.mark.unended => 2,
            _ => 0,
        };
        let mut records = Vec::new();
        while at < bytes.len() {
            let rest = &bytes[at..];
            let cut = match self.layout.cut(rest, is_end) {
                Some(cut) => cut,
                None if rest.len() <= MAX_RECORD_BYTES + 1 => break,
                None if matches!(*self.layout, Layout::Objects { .. }) => {
                    let line = self.mark.lines + count_lines(&bytes[..at]) + 1;
                    return Err(io::Error::other(format!(
                        "the JSON object at line {line} does not end within the limit of {} MiB",
                        MAX_RECORD_BYTES >> 20
                    )));
                }
                // A stray quote spoils its own line. Of a line over the limit, enough is handed on
                // for it to be refused.
                None => {
                    let cut = cut_line(rest, true).expect("all the bytes are there");
                    self.mark.skipping = cut.record.end == rest.len();
                    cut
                }
            };
            records.push(at + cut.record.start..at + cut.record.end);
            at += cut.next;
        }
        Ok((records, at))
    }

    /// Moves the mark past `bytes`.
    fn pass(&mut self, bytes: &[u8]) {
        let Some(last) = bytes.last() else { return };
        let mut checksum = crc32fast::Hasher::new_with_initial(self.mark.checksum);
        checksum.update(bytes);
        self.mark.checksum = checksum.finalize();
        self.mark.bytes += bytes.len() as u64;
        self.mark.lines += count_lines(bytes);
        self.mark.unended = *last != b'\n' && self.rest.is_empty();
        keep_tail(&mut self.tail, bytes);
    }
}

#[cfg(all(test, feature = "sql"))]
mod tests;

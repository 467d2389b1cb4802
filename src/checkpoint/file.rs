//! The frame around every file of a journal.
//!
//! A file is `PANEWISE`, a version, pieces, a footer, the footer's length, and the footer's CRC-32.
//! Numbers are little-endian. Whoever points to a piece holds its CRC-32.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Store;
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"PANEWISE";
const VERSION: u32 = 1;
const HEAD_BYTES: u64 = 12;
const TAIL_BYTES: u64 = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum FileId {
    /// A journal entry, by sequence.
    Entry(u64),
    /// Pieces that a snapshot moved: the sequence at which it began, and a number.
    Part(u64, u32),
}

impl FileId {
    pub fn name(self) -> String {
        match self {
            Self::Entry(sequence) => format!("{sequence:020}.entry"),
            Self::Part(sequence, number) => format!("{sequence:020}-{number}.part"),
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        if let Some(sequence) = name.strip_suffix(".entry") {
            return sequence.parse().ok().map(Self::Entry);
        }
        let (sequence, number) = name.strip_suffix(".part")?.split_once('-')?;
        Some(Self::Part(sequence.parse().ok()?, number.parse().ok()?))
    }
}

/// Where a piece is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Location {
    pub file: FileId,
    pub start: u64,
    pub length: u64,
    pub checksum: u32,
}

impl Location {
    pub fn read(&self, store: &dyn Store) -> Result<Bytes> {
        if self.length == 0 {
            return Ok(Bytes::new());
        }
        let bytes = store.get(&self.file.name(), self.start..self.start + self.length)?;
        if bytes.len() as u64 != self.length || crc32fast::hash(&bytes) != self.checksum {
            return Err(damaged(store, self.file, "a checksum does not match"));
        }
        Ok(bytes)
    }
}

/// Cuts `items` into runs whose pieces have up to `most` bytes, or that are one piece.
pub(super) fn runs<T>(
    mut items: &[T],
    most: usize,
    at: impl Fn(&T) -> &Location,
) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = items.iter().take_while(|item| {
            bytes += at(item).length;
            bytes <= most as u64
        });
        items.split_off(..fitting.count().max(1))
    })
}

pub(super) fn damaged(store: &dyn Store, file: FileId, how: &str) -> Error {
    Error::Failed(format!("{} is damaged: {how}", store.locate(&file.name())))
}

/// A file that has not been written yet.
pub(super) struct Draft {
    pub file: FileId,
    parts: Vec<Bytes>,
    pub length: u64,
}

impl Draft {
    pub fn new(file: FileId) -> Self {
        let head = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        Self {
            file,
            parts: vec![head.into()],
            length: HEAD_BYTES,
        }
    }

    pub fn add(&mut self, piece: Bytes) -> Location {
        let (start, length) = (self.length, piece.len() as u64);
        let checksum = crc32fast::hash(&piece);
        self.length += length;
        // Each part is a system call, so small ones are joined.
        match self
            .parts
            .pop_if(|last| last.len() + piece.len() < 64 << 10)
        {
            Some(last) => {
                let mut joined = Vec::from(last);
                joined.extend_from_slice(&piece);
                self.parts.push(joined.into());
            }
            None => self.parts.push(piece),
        }
        Location {
            file: self.file,
            start,
            length,
            checksum,
        }
    }

    /// Writes the file, and returns its size.
    pub fn put(mut self, footer: Vec<u8>, store: &dyn Store) -> Result<u64> {
        let Location {
            length, checksum, ..
        } = self.add(footer.into());
        self.add(
            [&length.to_le_bytes()[..], &checksum.to_le_bytes()]
                .concat()
                .into(),
        );
        store.put_if_absent(&self.file.name(), self.parts)?;
        Ok(self.length)
    }
}

/// What reading a file's frame found.
pub(super) enum Frame {
    Footer(Bytes),
    /// A sound file of a version that this build does not know.
    Newer(u32),
}

pub(super) fn read_frame(store: &dyn Store, file: FileId, size: u64) -> Result<Frame> {
    let Some(room) = size.checked_sub(HEAD_BYTES + TAIL_BYTES) else {
        return Err(damaged(store, file, "it is cut short"));
    };
    let head = store.get(&file.name(), 0..HEAD_BYTES)?;
    let tail = store.get(&file.name(), size - TAIL_BYTES..size)?;
    let number = |bytes: &[u8]| {
        bytes
            .iter()
            .rev()
            .fold(0, |number, byte| number << 8 | u64::from(*byte))
    };
    let (length, checksum) = (number(&tail[..8]), number(&tail[8..]) as u32);
    if !head.starts_with(MAGIC) || length > room {
        return Err(damaged(store, file, "it is cut short or overwritten"));
    }
    let footer = Location {
        file,
        start: size - TAIL_BYTES - length,
        length,
        checksum,
    }
    .read(store)?;
    Ok(match number(&head[MAGIC.len()..]) as u32 {
        VERSION => Frame::Footer(footer),
        version => Frame::Newer(version),
    })
}

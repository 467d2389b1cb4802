//! Reads files one after another, and remembers how far.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::Mutex;

use super::at;
use super::listing::{Listed, Version};
use super::reader::{Bookmark, Mark, Opened, Reader};
use crate::engine::{Opening, Partition, Polled, Position, Records, Waker};
use crate::format::Framing;
use crate::{Error, Result, state};

pub(super) const PARTITION: &str = "files";
/// So many files that are gone keep their marks, and are not read again if they come back.
const REMEMBERED_GONE: usize = 100;

pub(super) struct Files {
    opening: Opening,
    framing: Framing,
    follows: bool,
    /// Those that may hold unread records. The first is the one being read.
    waiting: VecDeque<Listed>,
    reader: Option<Reader>,
    marks: BTreeMap<String, Mark>,
    /// The files that were read to their end in this run, as they were then.
    visited: BTreeMap<String, (Version, Option<Bookmark>)>,
    /// How many records have been read from all files.
    offset: i64,
    /// In this run.
    bytes_read: u64,
    waker: Option<Waker>,
}

impl Files {
    pub fn new(opening: &Opening, framing: Framing, follows: bool) -> Result<Self> {
        let stored = (opening.positions.as_ref()).and_then(|positions| positions.get(PARTITION));
        let marks = stored.map(|position| state::decode(&mut &position.detail[..]));
        Ok(Self {
            opening: opening.clone(),
            framing,
            follows,
            waiting: VecDeque::new(),
            reader: None,
            marks: marks.transpose()?.unwrap_or_default(),
            visited: BTreeMap::new(),
            offset: stored.map_or(0, |position| position.offset),
            bytes_read: 0,
            waker: None,
        })
    }

    /// Hears which files there are now.
    pub fn notice(&mut self, mut listed: Vec<Listed>) {
        let queued: BTreeSet<_> = self.waiting.iter().map(|file| file.name.clone()).collect();
        let present = listed.iter().map(|file| &file.name).chain(&queued);
        self.forget_all_but(&present.collect());
        listed.retain(|file| {
            let read = self.visited.get(&file.name).map(|(version, _)| version);
            read != Some(&file.version) && !queued.contains(&file.name)
        });
        self.waiting.extend(listed);
        if let Some(wake) = self.waker.as_ref().filter(|_| !self.waiting.is_empty()) {
            wake();
        }
    }

    fn forget_all_but(&mut self, present: &BTreeSet<&String>) {
        self.visited.retain(|name, _| present.contains(name));
        let mut gone = Vec::new();
        for (name, mark) in &mut self.marks {
            if !present.contains(name) {
                gone.push((*mark.gone_at.get_or_insert(self.offset), name.clone()));
            }
        }
        gone.sort();
        for (_, name) in gone.iter().rev().skip(REMEMBERED_GONE) {
            self.marks.remove(name);
        }
    }

    /// The partition ends here or later: records are not counted before they are read.
    pub fn least_end(&self) -> i64 {
        self.offset + self.waiting.len() as i64
    }

    /// From how many bytes were read in this run to how many there are.
    pub fn bytes(&self) -> std::ops::Range<u64> {
        let unread = |file: &Listed| {
            let read = self.marks.get(&file.name).map_or(0, |mark| mark.bytes);
            file.version.length.saturating_sub(read)
        };
        self.bytes_read..self.bytes_read + self.waiting.iter().map(unread).sum::<u64>()
    }

    fn open(&mut self, file: &Listed) -> io::Result<Option<Reader>> {
        let stored = self.marks.get(&file.name).copied().unwrap_or_default();
        let mark = Mark {
            gone_at: None,
            ..stored
        };
        let visit = self.visited.remove(&file.name);
        let is_first_visit = visit.is_none();
        if let Some((version, Some(bookmark))) = visit
            && file.version.extends(&version)
            && let Some(reader) = Reader::resume(&file.path, mark, bookmark)?
        {
            return Ok(Some(reader));
        }
        let open = |mark| Reader::open(&file.path, &self.framing, mark, !self.follows);
        let mut opened = open(mark)?;
        // Another file under the name of one that was seen to be gone is simply a new one.
        let may_start_over = stored.gone_at.is_some() || self.opening.accept_loss && is_first_visit;
        if matches!(opened, Opened::Replaced) && may_start_over {
            self.marks.remove(&file.name);
            opened = open(Mark::default())?;
        }
        match opened {
            Opened::Reader(reader) => {
                let absent = self.framing.absent_columns(&reader.layout);
                let absent = absent.map_err(io::Error::other)?.join(", ");
                if !absent.is_empty() && reader.mark.bytes == 0 {
                    self.warn(
                        file,
                        &format!("the header lacks {absent}, which will be NULL"),
                    );
                }
                Ok(Some(reader))
            }
            Opened::NoRecords(Some(cause)) if self.opening.until_end => {
                Err(io::Error::other(cause))
            }
            Opened::NoRecords(cause) => {
                cause.inspect(|cause| self.warn(file, cause));
                Ok(None)
            }
            Opened::Replaced => Err(io::Error::other(format!(
                "the file was replaced or truncated: it no longer starts with the {} bytes that \
                 were read. To read it from its start, run with --reset {}",
                mark.bytes, self.opening.name
            ))),
        }
    }

    fn warn(&self, file: &Listed, cause: &str) {
        tracing::warn!(
            source = self.opening.name,
            "{}: {cause}",
            file.path.display()
        );
    }

    fn ends(&self) -> bool {
        !self.follows || self.opening.until_end
    }

    /// The next records of `file`, which is the first that waits.
    fn read(&mut self, file: &Listed) -> io::Result<Option<Box<dyn Records>>> {
        let mut reader = match self.reader.take() {
            Some(reader) => Some(reader),
            None => self.open(file)?,
        };
        if let Some(open) = &mut reader {
            let before = open.mark.bytes;
            let block = open.next(self.offset)?;
            self.bytes_read += open.mark.bytes.saturating_sub(before);
            self.marks.insert(file.name.clone(), open.mark);
            if let Some(block) = block {
                self.offset += block.count() as i64;
                self.reader = reader;
                return Ok(Some(Box::new(block)));
            }
            if let Some(cause) = open.unfinished().filter(|_| self.ends()) {
                self.warn(file, cause);
            }
        }
        let visit = (file.version, reader.map(Reader::close));
        self.visited.insert(file.name.clone(), visit);
        Ok(None)
    }
}

impl Partition for Arc<Mutex<Files>> {
    fn name(&self) -> String {
        PARTITION.to_owned()
    }

    fn poll(&mut self) -> Result<Polled, Error> {
        let mut files = self.lock();
        while let Some(file) = files.waiting.front().cloned() {
            match files.read(&file) {
                Ok(Some(records)) => return Ok(Polled::Records(records)),
                Err(error) if error.kind() == ErrorKind::NotFound && files.follows => {
                    files.warn(&file, "the file was removed before it was read to its end")
                }
                Err(error) => return Err(at(&file.path)(error)),
                Ok(None) => {}
            }
            files.waiting.pop_front();
        }
        Ok(match files.ends() {
            true => Polled::Finished,
            false => Polled::Pending,
        })
    }

    fn offset(&self) -> i64 {
        self.lock().offset
    }

    fn position(&self) -> Position {
        let (files, mut detail) = (self.lock(), Vec::new());
        state::encode(&mut detail, &files.marks).expect("marks are plain numbers");
        Position {
            offset: files.offset,
            detail,
        }
    }

    fn wake_with(&mut self, waker: Waker) {
        self.lock().waker = Some(waker);
    }
}

#[cfg(test)]
mod tests {
    use super::super::listing::list;
    use super::*;

    fn count_new(files: &mut Arc<Mutex<Files>>, folder: &std::path::Path) -> usize {
        files.lock().notice(list(folder).unwrap());
        let mut count = 0;
        while let Polled::Records(records) = files.poll().unwrap() {
            count += records.count();
        }
        count
    }

    #[test]
    fn bytes_are_counted_across_files_as_they_are_read() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a"), "one\n").unwrap();
        std::fs::write(folder.path().join("b"), "three\n").unwrap();
        let files = Files::new(&Opening::default(), Framing::Lines, false).unwrap();
        let mut files = Arc::new(Mutex::new(files));
        files.lock().notice(list(folder.path()).unwrap());
        for expected in [0..10, 4..10, 10..10] {
            assert_eq!(files.lock().bytes(), expected);
            files.poll().unwrap();
        }
    }

    #[test]
    fn only_the_latest_files_that_are_gone_are_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let files = Files::new(&Opening::default(), Framing::Lines, true).unwrap();
        let mut files = Arc::new(Mutex::new(files));
        let path = |number: usize| folder.path().join(number.to_string());
        for number in 0..3 * REMEMBERED_GONE {
            std::fs::write(path(number), "line\n").unwrap();
            assert_eq!(count_new(&mut files, folder.path()), 1);
            std::fs::remove_file(path(number)).unwrap();
        }
        assert_eq!(count_new(&mut files, folder.path()), 0);
        assert_eq!(files.lock().marks.len(), REMEMBERED_GONE);

        let last = 3 * REMEMBERED_GONE - 1;
        std::fs::write(path(last), "line\n").unwrap();
        assert_eq!(count_new(&mut files, folder.path()), 0, "the same file");
        std::fs::write(path(last - 1), "other\nlines\n").unwrap();
        assert_eq!(count_new(&mut files, folder.path()), 2, "a new file");
    }
}

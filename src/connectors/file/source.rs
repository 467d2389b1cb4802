//! A file, a folder or a glob as one partition of lines.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use super::at;
use super::lines::{LineReader, Mark};
use crate::engine::{Opening, Partition, Polled, Position, Records, Source};
use crate::{Error, Result, state};

const PARTITION: &str = "files";

/// Reads each line of some files as a record, in order of their names, and then ends.
///
/// Files are UTF-8, or UTF-16 with a byte-order mark. In a folder, names that start with `.` or
/// `_` are passed over. A later run on the same checkpoint reads only what has been added.
#[derive(Debug, Clone)]
pub struct FileSource {
    path: PathBuf,
}

impl FileSource {
    /// `path` is a file, a folder or a glob.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    /// The files, and the folder that their names in the checkpoint start from.
    pub(crate) fn list(&self) -> Result<(PathBuf, Vec<PathBuf>)> {
        let is_pattern =
            |path: &Path| !path.exists() && path.to_string_lossy().contains(['*', '?', '[']);
        if self.path.is_dir() {
            let entries = self.path.read_dir().map_err(at(&self.path))?;
            let paths = entries.map(|entry| entry.map(|entry| entry.path()));
            let mut paths = paths
                .collect::<Result<Vec<_>, _>>()
                .map_err(at(&self.path))?;
            let is_hidden = |path: &Path| {
                path.file_name()
                    .is_some_and(|name| name.to_string_lossy().starts_with(['.', '_']))
            };
            paths.retain(|path| path.is_file() && !is_hidden(path));
            paths.sort();
            return Ok((self.path.clone(), paths));
        }
        let root = self
            .path
            .ancestors()
            .skip(1)
            .find(|path| !is_pattern(path))
            .unwrap_or(Path::new(""));
        if !is_pattern(&self.path) {
            self.path.metadata().map_err(at(&self.path))?;
            return Ok((root.to_owned(), vec![self.path.clone()]));
        }
        let below = self.path.strip_prefix(root).unwrap_or(&self.path);
        let pattern = Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(below);
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        let matches =
            glob::glob_with(&pattern.to_string_lossy(), options).map_err(at(&self.path))?;
        let mut paths = matches
            .collect::<Result<Vec<_>, _>>()
            .map_err(at(&self.path))?;
        paths.retain(|path| path.is_file());
        if paths.is_empty() {
            return Err(at(&self.path)("no file matches"));
        }
        Ok((root.to_owned(), paths))
    }
}

impl Source for FileSource {
    fn is_finite(&self) -> bool {
        true
    }

    fn open(&mut self, opening: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        let stored = opening
            .positions
            .as_ref()
            .and_then(|positions| positions.get(PARTITION));
        let marks = stored
            .map(|position| state::decode(&mut &position.detail[..]))
            .transpose()?;
        let (root, paths) = self.list()?;
        let name = |path: &PathBuf| {
            path.strip_prefix(&root)
                .unwrap_or(path)
                .display()
                .to_string()
        };
        Ok(vec![Box::new(Files {
            waiting: paths.into_iter().map(|path| (name(&path), path)).collect(),
            reader: None,
            marks: marks.unwrap_or_default(),
            offset: stored.map_or(0, |position| position.offset),
            opening: opening.clone(),
        })])
    }
}

struct Files {
    /// By their name in `marks`. The first is the one being read.
    waiting: VecDeque<(String, PathBuf)>,
    reader: Option<LineReader>,
    marks: BTreeMap<String, Mark>,
    /// How many lines have been read from all files.
    offset: i64,
    opening: Opening,
}

impl Files {
    fn open(&self, name: &str, path: &Path) -> Result<LineReader> {
        let mark = self.marks.get(name).copied().unwrap_or_default();
        let mut reader = LineReader::open(path, mark).map_err(at(path))?;
        if reader.is_none() && self.opening.accept_loss {
            reader = LineReader::open(path, Mark::default()).map_err(at(path))?;
        }
        reader.ok_or_else(|| {
            Error::Failed(format!(
                "{} was replaced: it no longer starts with the {} lines that were read. \
                 To read it from its start, run with --reset {}",
                path.display(),
                mark.lines,
                self.opening.name
            ))
        })
    }
}

impl Partition for Files {
    fn name(&self) -> String {
        PARTITION.to_owned()
    }

    fn poll(&mut self) -> Result<Polled> {
        while let Some((name, path)) = self.waiting.front() {
            let mut reader = self
                .reader
                .take()
                .map_or_else(|| self.open(name, path), Ok)?;
            let lines = reader.next(self.offset).map_err(at(path))?;
            self.marks.insert(name.clone(), reader.mark);
            let Some(lines) = lines else {
                self.waiting.pop_front();
                continue;
            };
            self.reader = Some(reader);
            self.offset += lines.count() as i64;
            if lines.count() > 0 {
                return Ok(Polled::Records(Box::new(lines)));
            }
        }
        Ok(Polled::Finished)
    }

    fn offset(&self) -> i64 {
        self.offset
    }

    fn position(&self) -> Position {
        let mut detail = Vec::new();
        state::encode(&mut detail, &self.marks).expect("marks are plain numbers");
        Position {
            offset: self.offset,
            detail,
        }
    }
}

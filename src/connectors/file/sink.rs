//! A folder of rolled files, each of which appears whole.
//!
//! Rows go to a hidden file, and the journal keeps them until it is finished. A restart deletes
//! hidden files that the journal has not noted as passed, and renames those that it has. So the
//! folder holds nothing but data, and readers may move finished files away.
//!
//! A process that has lost its checkpoint to another may still write hidden files, or start to
//! clear them away. So their names have the writer's epoch, and later epochs' are left alone.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::writer::{Shape, Writer};
use super::{at, create_folder, sync_folder};
use crate::engine::{Commit, Encoding, Outcome, Sink, SinkOpening};
use crate::{Error, Result};

/// A file is finished early once it has taken this many bytes of rows.
const ROLL_BYTES: u64 = 128 << 20;
const UNFINISHED: &str = ".tmp";

/// The kind of files that a [`FileSink`] writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileFormat {
    /// One JSON value a line, in `*.jsonl`.
    Json,
    /// `*.csv`, with a header.
    Csv,
    /// `*.parquet`, compressed with Snappy.
    Parquet,
}

/// Writes each row once to a folder. Unfinished files start with a dot.
pub struct FileSink {
    folder: PathBuf,
    label: String,
    format: FileFormat,
    roll: Duration,
    escape_formulas: bool,
    max_size: Option<u64>,
    /// Starts the name of each file of this sink and life.
    prefix: String,
    epoch: u64,
    held: Option<Held>,
    /// The size of the finished files in the folder, when it has a limit.
    stored_bytes: u64,
}

/// The unfinished files. There are several only when an edit of the job changed the columns.
struct Held {
    since: Instant,
    bytes: u64,
    last_sequence: u64,
    paths: Vec<PathBuf>,
    shape: Option<Shape>,
    writer: Option<Writer>,
}

impl FileSink {
    /// Writes to `folder`, and finishes a file every minute.
    pub fn new(folder: impl Into<PathBuf>, format: FileFormat) -> Self {
        let folder = folder.into();
        Self {
            label: folder.display().to_string(),
            folder,
            format,
            roll: Duration::from_secs(60),
            escape_formulas: true,
            max_size: None,
            prefix: String::new(),
            epoch: 0,
            held: None,
            stored_bytes: 0,
        }
    }

    /// Finishes each file this long after its first row, or at 128 MiB.
    pub fn roll(self, roll: Duration) -> Self {
        Self { roll, ..self }
    }

    /// Whether CSV text that a spreadsheet would run as a formula gets a `'` in front. It does
    /// by default.
    pub fn escape_formulas(self, escape_formulas: bool) -> Self {
        Self {
            escape_formulas,
            ..self
        }
    }

    /// Stops the job rather than let the folder grow past this many bytes.
    pub fn max_size(self, bytes: u64) -> Self {
        Self {
            max_size: Some(bytes),
            ..self
        }
    }

    /// Names the folder as the job file does, so that moving both is no change of destination.
    pub(crate) fn labelled(self, label: &str) -> Self {
        Self {
            label: label.to_owned(),
            ..self
        }
    }

    fn extension(&self) -> &'static str {
        match self.format {
            FileFormat::Json => "jsonl",
            FileFormat::Csv => "csv",
            FileFormat::Parquet => "parquet",
        }
    }

    fn file_names(&self) -> Result<Vec<String>> {
        if !self.folder.exists() {
            return Ok(Vec::new());
        }
        let entries = self.folder.read_dir().map_err(at(&self.folder))?;
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        entries
            .map(|entry| entry.map(name).map_err(at(&self.folder)))
            .collect()
    }

    /// The number after the prefix, if `name` is one of ours.
    fn sequence_in(&self, name: &str) -> Option<u64> {
        name.strip_prefix(&self.prefix)?
            .split(['-', '.'])
            .next()?
            .parse()
            .ok()
    }

    /// The first step and the epoch of a hidden file of ours.
    fn origin_of(&self, name: &str) -> Option<(u64, u64)> {
        let first = self.sequence_in(name.strip_prefix('.')?)?;
        let epoch = name.rsplit('-').nth(1)?.split_once('.');
        Some((first, epoch.map_or(Ok(0), |(_, it)| it.parse()).ok()?))
    }

    /// Renames a finished hidden file. Its name gains `last`, the step that it ends with.
    fn reveal(&self, hidden: &Path, last: u64) -> io::Result<()> {
        let name = hidden.file_name().unwrap_or_default().to_string_lossy();
        let tail = name
            .trim_end_matches(UNFINISHED)
            .rsplit('-')
            .next()
            .unwrap_or_default();
        let visible = self
            .folder
            .join(format!("{}{last:012}-{tail}", self.prefix));
        fs::rename(hidden, visible)
    }

    fn check_size(&mut self, adding: u64) -> Result<()> {
        let Some(limit) = self.max_size else {
            return Ok(());
        };
        let unfinished = adding + self.held.as_ref().map_or(0, |held| held.bytes);
        if self.stored_bytes + unfinished > limit {
            // Someone may have made room.
            self.stored_bytes = self.measure()?;
        }
        if self.stored_bytes + unfinished <= limit {
            return Ok(());
        }
        Err(Error::Failed(format!(
            "{} has reached its max_size of {}. Nothing is lost: move files out of it or raise \
             max_size, and start the job again",
            self.folder.display(),
            ByteSize(limit)
        )))
    }

    fn measure(&self) -> Result<u64> {
        let names = self
            .file_names()?
            .into_iter()
            .filter(|name| !name.starts_with('.'));
        Ok(names
            .filter_map(|name| self.folder.join(name).metadata().ok())
            .map(|file| file.len())
            .sum())
    }
}

impl Held {
    fn finish_file(&mut self) -> Result<()> {
        match (self.writer.take(), self.paths.last()) {
            (Some(writer), Some(path)) => writer.finish().map_err(at(path)),
            _ => Ok(()),
        }
    }
}

impl Sink for FileSink {
    fn destination(&self) -> String {
        format!("the folder {}", self.label)
    }

    fn encoding(&self) -> Encoding {
        match self.format {
            FileFormat::Json => Encoding::Json,
            FileFormat::Csv => Encoding::Csv {
                header_in_key: true,
                escape_formulas: self.escape_formulas,
            },
            FileFormat::Parquet => Encoding::Arrow,
        }
    }

    fn has_keys(&self) -> bool {
        false
    }

    fn open(&mut self, opening: &SinkOpening) -> Result<u64> {
        self.prefix = format!("{}-{:016x}-", opening.name, opening.life);
        (self.epoch, self.held) = (opening.epoch, None);
        let mut committed = opening.passed;
        for name in self.file_names()? {
            let path = self.folder.join(&name);
            let cleared = match self.origin_of(&name) {
                Some((first, epoch)) if first <= opening.passed && epoch == opening.prepared_in => {
                    self.reveal(&path, opening.passed)
                }
                Some((_, epoch)) if epoch <= opening.epoch => fs::remove_file(&path),
                _ => Ok(()),
            };
            // An older process may have got there first.
            if !matches!(&cleared, Err(error) if error.kind() == ErrorKind::NotFound) {
                cleared.map_err(at(&path))?;
            }
            committed = committed.max(self.sequence_in(&name).unwrap_or(0));
        }
        if self.max_size.is_some() {
            self.stored_bytes = self.measure()?;
        }
        Ok(committed)
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<Outcome> {
        let bytes = commit.messages.iter().filter_map(|message| message.value);
        let bytes = bytes.map(|value| value.len() as u64 + 1).sum();
        self.check_size(bytes)?;
        let extension = self.extension();
        let held = self.held.get_or_insert_with(|| Held {
            since: Instant::now(),
            bytes: 0,
            last_sequence: 0,
            paths: Vec::new(),
            shape: None,
            writer: None,
        });
        for message in &commit.messages {
            let shape = Shape::of(message, self.format).map_err(at(&self.folder))?;
            if shape.is_some() && shape != held.shape {
                held.finish_file()?;
                held.shape = shape;
            }
            if held.writer.is_none() {
                let (sequence, part) = (commit.id.sequence, held.paths.len());
                let name = format!(
                    ".{}{sequence:012}.{}-{part}.{extension}{UNFINISHED}",
                    self.prefix, self.epoch
                );
                let path = self.folder.join(name);
                create_folder(&self.folder)?;
                let file = File::create(&path).map_err(at(&path))?;
                held.writer = Some(Writer::new(file, held.shape.as_ref()).map_err(at(&path))?);
                held.paths.push(path);
            }
            if let (Some(writer), Some(path)) = (&mut held.writer, held.paths.last()) {
                writer.write(message).map_err(at(path))?;
            }
        }
        held.bytes += bytes;
        held.last_sequence = commit.id.sequence;
        Ok(Outcome::Held)
    }

    fn prepare(&mut self, closing: bool) -> Result<bool> {
        let is_due = |held: &&mut Held| {
            closing || held.bytes >= ROLL_BYTES || held.since.elapsed() >= self.roll
        };
        let Some(held) = self.held.as_mut().filter(is_due) else {
            return Ok(false);
        };
        held.finish_file()?;
        sync_folder(&self.folder)?;
        Ok(true)
    }

    fn publish(&mut self) -> Result<()> {
        let Some(held) = self.held.take() else {
            return Ok(());
        };
        self.stored_bytes += held.bytes;
        held.paths
            .iter()
            .try_for_each(|path| self.reveal(path, held.last_sequence).map_err(at(path)))?;
        sync_folder(&self.folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{Message, StepId};

    /// A sink on `folder`, and the step that it reports.
    fn open(folder: &Path, epoch: u64, passed: u64, prepared_in: u64) -> (FileSink, u64) {
        let mut sink = FileSink::new(folder, FileFormat::Json);
        let opening = SinkOpening {
            name: "out".to_owned(),
            life: 1,
            passed,
            epoch,
            prepared_in,
            ..SinkOpening::default()
        };
        let committed = sink.open(&opening).unwrap();
        (sink, committed)
    }

    fn prepare_step_7(sink: &mut FileSink, row: &[u8]) {
        let id = StepId {
            life: 1,
            shard: 0,
            sequence: 7,
        };
        let messages = vec![Message {
            key: None,
            value: Some(row),
        }];
        sink.commit(&Commit {
            previous: 0,
            id,
            messages,
        })
        .unwrap();
        assert!(sink.prepare(true).unwrap());
    }

    const STEP_7: &str = "out-0000000000000001-000000000007-0.jsonl";

    #[test]
    fn a_restart_publishes_a_prepared_file_only_if_the_journal_has_noted_it() {
        for (passed, names) in [(0, &[][..]), (7, &[STEP_7])] {
            let parent = tempfile::tempdir().unwrap();
            let folder = parent.path().join("not/there/yet");
            prepare_step_7(&mut open(&folder, 0, 0, 0).0, b"{}");
            let (sink, committed) = open(&folder, 0, passed, 0);
            assert_eq!(committed, passed);
            assert_eq!(sink.file_names().unwrap(), names);
        }
    }

    #[test]
    fn an_older_process_neither_removes_nor_replaces_the_files_of_a_newer() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path();
        prepare_step_7(&mut open(folder, 2, 0, 0).0, b"newer");
        prepare_step_7(&mut open(folder, 1, 0, 0).0, b"older");
        let (sink, _) = open(folder, 3, 7, 2);
        assert_eq!(sink.file_names().unwrap(), [STEP_7]);
        assert_eq!(fs::read(folder.join(STEP_7)).unwrap(), b"newer\n");
    }
}

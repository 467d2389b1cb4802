//! Files that hold what does not fit in memory. No run reads another's, so nothing is synced.
//!
//! A file is locked for as long as it is in use. The kernel drops the lock with its process, which
//! is how the next run tells a file that it may remove from one of a job that is running.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Memory;
use super::extents::Extents;
use crate::{Error, Result};

const PREFIX: &str = "panewise-";
const SUFFIX: &str = ".spill";
/// Segments take multiples of this, so that the gaps which they leave fit others.
const ALIGNMENT: u64 = 256;
/// A file is cut short once this much at its end is free.
const SLACK_BYTES: u64 = 16 << 20;

/// One writer's files: one in each folder, for as long as it has a segment there.
pub(crate) struct Spill {
    memory: Arc<Memory>,
    files: Vec<Weak<SpillFile>>,
}

impl Spill {
    pub fn new(memory: &Arc<Memory>) -> Self {
        Self {
            memory: memory.clone(),
            files: memory.folders.iter().map(|_| Weak::new()).collect(),
        }
    }

    /// Compresses `bytes` into the folder whose turn it is.
    pub fn write(&mut self, bytes: &[u8]) -> Result<Spilled> {
        // The size that goes in front has 32 bits.
        if u32::try_from(bytes.len()).is_err() {
            return Err(Error::failed(
                "a part of a window is over 4 GiB, and cannot spill",
            ));
        }
        self.put(&lz4_flex::compress_prepend_size(bytes), true)
    }

    /// For what is read back within the slide. That is mostly too soon to reach the disk, so
    /// compressing it would save nothing.
    pub fn write_briefly(&mut self, bytes: &[u8]) -> Result<Spilled> {
        self.put(bytes, false)
    }

    fn put(&mut self, packed: &[u8], is_compressed: bool) -> Result<Spilled> {
        let turn = self.memory.turn.fetch_add(1, Relaxed) % self.files.len();
        let file = match self.files[turn].upgrade() {
            Some(file) => file,
            None => Arc::new(SpillFile::create(&self.memory, turn)?),
        };
        self.files[turn] = Arc::downgrade(&file);
        let length = u32::try_from(packed.len()).map_err(|error| failure(&file.path, error))?;
        let spilled = Spilled {
            start: file.take(length),
            length,
            checksum: crc32fast::hash(packed),
            is_compressed,
            file,
        };
        let SpillFile { file, path, .. } = &*spilled.file;
        let written = file.write_all_at(packed, spilled.start);
        written.map_err(|error| failure(path, error))?;
        Ok(spilled)
    }
}

/// A segment in a spill file. These are the file's index. Dropping one frees its space.
pub(crate) struct Spilled {
    file: Arc<SpillFile>,
    start: u64,
    length: u32,
    checksum: u32,
    is_compressed: bool,
}

impl Spilled {
    pub fn read(&self) -> Result<Vec<u8>> {
        let SpillFile { file, path, .. } = &*self.file;
        let mut packed = vec![0; self.length as usize];
        let read = file.read_exact_at(&mut packed, self.start);
        read.map_err(|error| failure(path, error))?;
        if crc32fast::hash(&packed) != self.checksum {
            return Err(failure(path, "a checksum does not match"));
        }
        if !self.is_compressed {
            return Ok(packed);
        }
        lz4_flex::decompress_size_prepended(&packed).map_err(|error| failure(path, error))
    }

    /// Has the kernel start reading it, and does not wait.
    pub fn read_ahead(&self) {
        #[cfg(target_os = "linux")]
        {
            let length = std::num::NonZero::new(u64::from(self.length));
            let advice = rustix::fs::Advice::WillNeed;
            // It is only advice. The read itself reports a fault.
            rustix::fs::fadvise(&self.file.file, self.start, length, advice).ok();
        }
    }
}

impl Drop for Spilled {
    fn drop(&mut self) {
        self.file.give_back(self.start, self.length);
    }
}

struct SpillFile {
    memory: Arc<Memory>,
    path: PathBuf,
    file: File,
    /// What is in use, and how long the file may be.
    space: Mutex<(Extents, u64)>,
}

impl SpillFile {
    fn create(memory: &Arc<Memory>, folder: usize) -> Result<Self> {
        memory.announce_spilling();
        let folder = &memory.folders[folder];
        let (process, random) = (std::process::id(), fastrand::u64(..));
        let path = folder.join(format!("{PREFIX}{process}-{random:016x}{SUFFIX}"));
        let create = || {
            fs::create_dir_all(folder)?;
            let mut options = File::options();
            let file = (options.read(true).write(true).create_new(true).mode(0o600)).open(&path)?;
            // A sweep that comes first takes only the name away, which does no harm.
            file.lock().map(|()| file)
        };
        Ok(Self {
            memory: memory.clone(),
            file: create().map_err(|error| failure(&path, error))?,
            path,
            space: Mutex::default(),
        })
    }

    fn take(&self, length: u32) -> u64 {
        self.memory.spilled.fetch_add(length as usize, Relaxed);
        let (extents, file_length) = &mut *self.space.lock();
        let start = extents.take(u64::from(length).next_multiple_of(ALIGNMENT));
        *file_length = extents.end.max(*file_length);
        start
    }

    fn give_back(&self, start: u64, length: u32) {
        self.memory.spilled.fetch_sub(length as usize, Relaxed);
        let (extents, file_length) = &mut *self.space.lock();
        extents.give_back(start, u64::from(length).next_multiple_of(ALIGNMENT));
        if *file_length - extents.end >= SLACK_BYTES && self.file.set_len(extents.end).is_ok() {
            *file_length = extents.end;
        }
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        // If this fails, the next run's sweep has another go.
        fs::remove_file(&self.path).ok();
    }
}

fn failure(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Failed(format!(
        "the spill file {} failed: {cause}. Check local_dirs, or raise memory_limit",
        path.display()
    ))
}

/// Removes the spill files in `folder` that no process is using.
pub(super) fn sweep(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        let is_spill_file = name.starts_with(PREFIX)
            && name.ends_with(SUFFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_file());
        // Another user's file cannot be opened, and is left to its own job.
        if is_spill_file
            && let Ok(file) = File::options().write(true).open(entry.path())
            && file.try_lock().is_ok()
        {
            fs::remove_file(entry.path()).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(folder: &Path) -> Vec<PathBuf> {
        let entries = folder.read_dir().unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    #[test]
    fn a_writer_has_one_file_in_each_folder_until_its_last_segment_goes() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let paths = Vec::from_iter(folders.iter().map(|it| it.path().to_owned()));
        let memory = Memory::cramped(0, paths.clone());
        let mut spill = Spill::new(&memory);
        let contents = (0..10).map(|number| vec![number; 1000 * number as usize]);
        let segments: Vec<_> = contents
            .clone()
            .map(|it| spill.write(&it).unwrap())
            .collect();
        assert!(segments.iter().map(|it| it.read().unwrap()).eq(contents));
        assert!((1..4500).contains(&memory.spilled_bytes()));
        assert!(paths.iter().all(|folder| files(folder).len() == 1));

        drop(segments);
        assert!(paths.iter().all(|folder| files(folder).is_empty()));
        assert_eq!(memory.spilled_bytes(), 0);
    }

    #[test]
    fn a_sweep_takes_only_spill_files_that_nobody_uses() {
        let folder = tempfile::tempdir().unwrap();
        let memory = Memory::cramped(0, vec![folder.path().to_owned()]);
        let _live = Spill::new(&memory).write(b"live").unwrap();
        let [dead, other] = ["panewise-1-0.spill", "notes.spill"].map(|it| folder.path().join(it));
        fs::write(&dead, "").unwrap();
        fs::write(&other, "").unwrap();
        sweep(folder.path());
        assert_eq!(files(folder.path()).len(), 2);
        assert!(other.exists() && !dead.exists());
    }

    #[test]
    fn damage_is_an_error_that_names_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let memory = Memory::cramped(0, vec![folder.path().to_owned()]);
        let segment = Spill::new(&memory).write(b"some rows").unwrap();
        segment.file.file.write_all_at(b"x", 4).unwrap();
        let error = segment.read().unwrap_err().to_string();
        assert!(error.contains(".spill") && error.contains("checksum"));
    }
}

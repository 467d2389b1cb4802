//! Where a journal's files live.

use std::fmt;
use std::fs::{self, File, TryLockError};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::{ListResult, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use parking_lot::Mutex;

use crate::connectors::{create_folder, sync_folder};
use crate::{Error, Result};

/// Ends the error for a folder that is locked.
pub(crate) const IN_USE: &str = "is in use by another process";

/// A flat folder of files that are written once. Errors name the file.
///
/// A store on a network waits out an outage by itself, until [`Store::stop_waiting`].
pub(crate) trait Store: Send + Sync {
    /// Creates a file whole, and returns once it would outlast a power cut.
    fn put_if_absent(&self, name: &str, parts: Vec<Bytes>) -> Result<(), StoreError>;
    fn get(&self, name: &str, range: Range<u64>) -> Result<Bytes, StoreError>;
    fn get_all(&self, name: &str) -> Result<Bytes, StoreError>;
    /// Names and sizes, in any order. A file that comes or goes meanwhile may be left out.
    fn list(&self) -> Result<Vec<(String, u64)>>;
    /// Deletes those of the files that exist.
    fn delete(&self, names: &[String]) -> Result<()>;
    /// How to call a file in a message.
    fn locate(&self, name: &str) -> String;

    /// Removes what is left of interrupted writes, for the names that `is_abandoned` picks.
    fn clear_unfinished(&self, _is_abandoned: &dyn Fn(&str) -> bool) -> Result<()> {
        Ok(())
    }

    /// Larger for each new owner. It is 0 where a lock keeps all others out.
    fn epoch(&self) -> u64 {
        0
    }

    /// Fails with [`Error::Fenced`] if the store has a later owner.
    fn check_owner(&self) -> Result<()> {
        Ok(())
    }

    /// Makes calls on any thread fail in an outage, rather than wait for its end.
    fn stop_waiting(&self) {}

    /// Lets another process have the store.
    fn release(&self) {}
}

/// Why a file was not written or read. It converts to an [`Error`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum StoreError {
    /// The file, as [`Store::locate`] calls it, was there already.
    Exists(String),
    /// There is no such file.
    NotFound(String),
    Other(Error),
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Exists(file) => Self::Failed(format!("{file} already exists")),
            StoreError::NotFound(file) => Self::Failed(format!("{file} is missing")),
            StoreError::Other(error) => error,
        }
    }
}

/// A [`Store`] in a folder or in memory.
pub(crate) struct ObjectJournalStore {
    objects: Arc<dyn ObjectStore>,
    /// `None` in memory.
    folder: Option<PathBuf>,
    lock: Mutex<Option<File>>,
}

impl ObjectJournalStore {
    /// For a job without a checkpoint, whose output still waits here for its sinks.
    pub fn in_memory() -> Self {
        Self {
            objects: Arc::new(InMemory::new()),
            folder: None,
            lock: Mutex::new(None),
        }
    }

    /// Opens a folder that exists, and changes nothing.
    pub(super) fn in_folder(folder: &Path) -> Result<Self> {
        let objects = LocalFileSystem::new_with_prefix(folder).map_err(Error::failed)?;
        Ok(Self {
            objects: Arc::new(objects.with_fsync(true)),
            folder: Some(folder.to_owned()),
            lock: Mutex::new(None),
        })
    }

    /// Locks a `checkpoint`, and opens its `journal`, which is first renamed if it is to go `aside`.
    pub(super) fn locked(checkpoint: &Path, journal: &str, aside: Option<&str>) -> Result<Self> {
        create_folder(checkpoint)?;
        let lock_path = checkpoint.join("lock");
        let lock = File::create(&lock_path).map_err(at(&lock_path))?;
        // The kernel drops the lock with its process, so a crash leaves nothing to clean up.
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::Failed(format!("the checkpoint {} {IN_USE}", checkpoint.display()))
            }
            TryLockError::Error(error) => at(&lock_path)(error),
        })?;

        let folder = checkpoint.join(journal);
        if let Some(aside) = aside.filter(|_| folder.exists()) {
            let aside = checkpoint.join(aside);
            fs::rename(&folder, &aside).map_err(at(&folder))?;
            log_set_aside(aside.display());
        }
        create_folder(&folder)?;
        // A killed run may have left an entry that is not synced, and sinks are about to act on it.
        sync_folder(&folder)?;
        let store = Self::in_folder(&folder)?;
        store.clear_unfinished(&|_| true)?;
        *store.lock.lock() = Some(lock);
        Ok(store)
    }

    fn wait<T>(
        &self,
        name: &str,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, StoreError> {
        // On an actor's thread, tokio's budget would stall a future that it is not polling itself.
        futures::executor::block_on(tokio::task::unconstrained(request)).map_err(|error| {
            let file = self.locate(name);
            match error {
                object_store::Error::AlreadyExists { .. } => StoreError::Exists(file),
                object_store::Error::NotFound { .. } => StoreError::NotFound(file),
                error => Error::failed(error).within(file).into(),
            }
        })
    }
}

impl Store for ObjectJournalStore {
    fn put_if_absent(&self, name: &str, parts: Vec<Bytes>) -> Result<(), StoreError> {
        let payload = PutPayload::from_iter(parts);
        self.wait(
            name,
            self.objects
                .put_opts(&name.into(), payload, PutMode::Create.into()),
        )
        .map(drop)
    }

    fn get(&self, name: &str, range: Range<u64>) -> Result<Bytes, StoreError> {
        self.wait(name, self.objects.get_range(&name.into(), range))
    }

    fn get_all(&self, name: &str) -> Result<Bytes, StoreError> {
        self.wait(name, async {
            self.objects.get(&name.into()).await?.bytes().await
        })
    }

    fn list(&self) -> Result<Vec<(String, u64)>> {
        let listing = self.wait("", self.objects.list_with_delimiter(None))?;
        Ok(names_and_sizes(listing))
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        for name in names {
            match self.wait(name, self.objects.delete(&name.as_str().into())) {
                Ok(()) | Err(StoreError::NotFound(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn locate(&self, name: &str) -> String {
        let folder = self.folder.as_deref().unwrap_or(Path::new("memory"));
        folder.join(name).display().to_string()
    }

    fn clear_unfinished(&self, is_abandoned: &dyn Fn(&str) -> bool) -> Result<()> {
        let Some(folder) = &self.folder else {
            return Ok(());
        };
        // object_store stages a write as `name#1`, and never lists those that a crash leaves.
        for entry in folder.read_dir().map_err(at(folder))?.flatten() {
            if let Some((name, _)) = entry.file_name().to_string_lossy().split_once('#')
                && is_abandoned(name)
                && let Err(error) = fs::remove_file(entry.path())
                && error.kind() != std::io::ErrorKind::NotFound
            {
                return Err(at(&entry.path())(error));
            }
        }
        Ok(())
    }

    fn release(&self) {
        self.lock.lock().take();
    }
}

pub(super) fn names_and_sizes(listing: ListResult) -> Vec<(String, u64)> {
    let objects = listing.objects.iter();
    objects
        .filter_map(|object| Some((object.location.filename()?.to_owned(), object.size)))
        .collect()
}

pub(super) fn log_set_aside(folder: impl fmt::Display) {
    tracing::info!(%folder, "the old checkpoint was set aside");
}

fn at(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::failed(error).within(path.display())
}

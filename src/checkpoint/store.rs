//! Where a journal's files live.

use std::fs::{self, File, TryLockError};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use parking_lot::Mutex;

use crate::connectors::{create_folder, sync_folder};
use crate::{Error, Result};

/// A flat folder of files that are written once. Errors name the file.
pub(crate) trait Store: Send + Sync {
    /// Creates a file whole, and returns once it would outlast a power cut.
    fn put_if_absent(&self, name: &str, parts: Vec<Bytes>) -> Result<()>;
    fn get(&self, name: &str, range: Range<u64>) -> Result<Bytes>;
    /// Names and sizes, in any order.
    fn list(&self) -> Result<Vec<(String, u64)>>;
    fn delete(&self, name: &str) -> Result<()>;
    /// How to call a file in a message.
    fn locate(&self, name: &str) -> String;
    /// Lets another process have the store.
    fn release(&self) {}
}

/// A [`Store`] on any of `object_store`'s back ends.
pub(crate) struct ObjectJournalStore {
    objects: Arc<dyn ObjectStore>,
    folder: PathBuf,
    lock: Mutex<Option<File>>,
}

impl ObjectJournalStore {
    /// For a job without a checkpoint, whose output still waits here for its sinks.
    pub fn in_memory() -> Self {
        Self {
            objects: Arc::new(InMemory::new()),
            folder: "memory".into(),
            lock: Mutex::new(None),
        }
    }

    /// Locks a checkpoint folder. With `fresh`, its journal is first set aside.
    pub fn in_folder(checkpoint: &Path, fresh: bool) -> Result<Self> {
        let at = |path: &Path| {
            let path = path.display().to_string();
            move |error: std::io::Error| Error::Failed(format!("{path}: {error}"))
        };
        create_folder(checkpoint)?;
        let lock_path = checkpoint.join("lock");
        let lock = File::create(&lock_path).map_err(at(&lock_path))?;
        // The kernel drops the lock with its process, so a crash leaves nothing to clean up.
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Failed(format!(
                "the checkpoint {} is in use by another process",
                checkpoint.display()
            )),
            TryLockError::Error(error) => at(&lock_path)(error),
        })?;

        let folder = checkpoint.join("journal");
        if fresh && folder.exists() {
            let aside = checkpoint.join(format!(
                "set-aside-{}",
                jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")
            ));
            fs::rename(&folder, &aside).map_err(at(&folder))?;
            tracing::info!(folder = %aside.display(), "the old checkpoint was set aside");
        }
        create_folder(&folder)?;
        // A killed run may have left an entry that is not synced, and sinks are about to act on it.
        sync_folder(&folder)?;
        // object_store stages a write as `name#1`, and never lists those that a crash leaves.
        for entry in folder.read_dir().map_err(at(&folder))?.flatten() {
            if entry.file_name().to_string_lossy().contains('#') {
                fs::remove_file(entry.path()).map_err(at(&entry.path()))?;
            }
        }
        let objects = LocalFileSystem::new_with_prefix(&folder)
            .map_err(Error::failed)?
            .with_fsync(true);
        Ok(Self {
            objects: Arc::new(objects),
            folder,
            lock: Mutex::new(Some(lock)),
        })
    }

    /// Opens a checkpoint folder without its lock, so a job may be running. Nothing is to be written.
    #[cfg(feature = "sql")]
    pub fn for_reading(checkpoint: &Path) -> Result<Self> {
        let folder = checkpoint.join("journal");
        let objects = LocalFileSystem::new_with_prefix(&folder).map_err(|error| {
            match folder.try_exists() {
                Ok(false) => Error::Failed(format!(
                    "there is no checkpoint at {}",
                    checkpoint.display()
                )),
                _ => Error::failed(error),
            }
        })?;
        Ok(Self {
            objects: Arc::new(objects),
            folder,
            lock: Mutex::new(None),
        })
    }

    fn wait<T>(
        &self,
        name: &str,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        // On an actor's thread, tokio's budget would stall a future that it is not polling itself.
        futures::executor::block_on(tokio::task::unconstrained(request))
            .map_err(|error| Error::Failed(format!("{}: {error}", self.locate(name))))
    }
}

impl Store for ObjectJournalStore {
    fn put_if_absent(&self, name: &str, parts: Vec<Bytes>) -> Result<()> {
        let payload = PutPayload::from_iter(parts);
        self.wait(
            name,
            self.objects
                .put_opts(&name.into(), payload, PutMode::Create.into()),
        )
        .map(drop)
    }

    fn get(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        self.wait(name, self.objects.get_range(&name.into(), range))
    }

    fn list(&self) -> Result<Vec<(String, u64)>> {
        let listing = self.wait("", self.objects.list_with_delimiter(None))?;
        Ok(listing
            .objects
            .into_iter()
            .map(|object| (object.location.into(), object.size))
            .collect())
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.wait(name, self.objects.delete(&name.into()))
    }

    fn locate(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    fn release(&self) {
        self.lock.lock().take();
    }
}

//! One owner at a time, for a store that has no lock. An owner may freeze anywhere, and wake later.
//!
//! - An owner holds the *claim* file of its epoch. The next creates its own, and deletes those
//!   before it. A change counts only once its writer has then found its claim still there.
//! - Every write goes to a name of its own, stamped with the epoch and a serial number. So no name
//!   is used twice, and a write or a delete that comes late hits nothing that is in use.
//! - The newest *index* says which files exist: those that it lists, and those that its owner wrote
//!   after it. A new owner begins with an index, which shuts out whatever older owners write later.
//! - A file is deleted only after an index without it has counted, so no later owner has seen it.

mod cache;
mod index;
mod onlooker;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

use self::cache::Cache;
use self::index::{File, Files, Listing, Stamp};
pub(crate) use self::onlooker::Onlooker;
use super::{Store, StoreError};
use crate::{Error, Result};

/// Each attempt that fails means that another process has just succeeded.
const MOST_CLAIM_ATTEMPTS: usize = 100;

/// A [`Store`] that fails with [`Error::Fenced`] once it has a later owner.
///
/// A change that fails so may have been made, but only if it came before that owner's `claim`
/// returned. From then on, nothing that this one does changes what any later owner sees.
pub(crate) struct Fenced {
    store: Arc<dyn Store>,
    epoch: u64,
    /// What the claim file holds. A process that was frozen may create that name again.
    token: Bytes,
    is_fenced: AtomicBool,
    state: Mutex<State>,
    /// The newest index. It is locked while the next is written.
    index: Mutex<Option<String>>,
    cache: Option<Cache>,
}

#[derive(Default)]
struct State {
    /// With those that are being written, which an index must list too.
    files: Files,
    serial: u64,
}

/// Whether `store` has ever been claimed.
pub(super) fn is_claimed(store: &dyn Store) -> Result<bool> {
    Ok(Listing::of(store)?.newest_epoch() > 0)
}

impl Fenced {
    /// Claims the next epoch. The first owner takes over any plain files.
    pub fn claim(store: Arc<dyn Store>) -> Result<Self> {
        let token = Bytes::from(format!("{:032x}\n", fastrand::u128(..)));
        let mut attempts = 1..MOST_CLAIM_ATTEMPTS;
        let epoch = loop {
            let epoch = Listing::of(&*store)?.newest_epoch() + 1;
            match store.put_if_absent(&index::claim_name(epoch), vec![token.clone()]) {
                Err(StoreError::Exists(_)) if attempts.next().is_some() => {}
                put => break put.map(|()| epoch)?,
            }
        };
        let fenced = Self {
            store,
            epoch,
            token,
            is_fenced: AtomicBool::new(false),
            state: Mutex::default(),
            index: Mutex::new(None),
            cache: None,
        };
        match fenced.take_over() {
            Ok(()) => Ok(fenced),
            Err(error) => fenced.check_owner().and(Err(error)),
        }
    }

    /// Keeps small files in memory, for a store whose every answer takes long.
    pub fn with_cache(self) -> Self {
        Self {
            cache: Some(Cache::default()),
            ..self
        }
    }

    fn take_over(&self) -> Result<()> {
        let before = Listing::of(&*self.store)?;
        if before.newest_epoch() > self.epoch {
            return Err(self.fence());
        }
        // Oldest first: a listing that misses a newer claim was then made by a process without one.
        for claim in before.claims_before(self.epoch) {
            self.store.delete(&[claim])?;
        }
        // No change of an older owner counts any more, so this has all that did.
        let listing = Listing::of(&*self.store)?;
        let files = listing.files(&*self.store)?;
        let leftovers = listing.leftovers(&files, self.epoch);
        self.state.lock().files = files;
        self.write_index(leftovers)?;
        let is_older = |name: &str| Stamp::split(name).is_some_and(|(_, at)| at.epoch < self.epoch);
        self.store.clear_unfinished(&is_older)
    }

    /// Stores which files exist now, and then deletes the `unused` ones.
    fn write_index(&self, mut unused: Vec<String>) -> Result<()> {
        let mut newest = self.index.lock();
        let (name, content) = {
            let mut state = self.state.lock();
            index::encode(self.next_stamp(&mut state), &state.files)
        };
        self.put(&name, vec![content])?;
        unused.extend(newest.replace(name));
        self.store.delete(&unused)
    }

    fn next_stamp(&self, state: &mut State) -> Stamp {
        state.serial += 1;
        Stamp {
            epoch: self.epoch,
            serial: state.serial,
        }
    }

    fn put(&self, stamped: &str, parts: Vec<Bytes>) -> Result<(), StoreError> {
        if self.is_fenced.load(Ordering::Relaxed) {
            return Err(self.fence().into());
        }
        let put = self.store.put_if_absent(stamped, parts);
        self.check_owner()?;
        put
    }

    fn fence(&self) -> Error {
        self.is_fenced.store(true, Ordering::Relaxed);
        Error::Fenced(format!(
            "another process has taken over the checkpoint at {}",
            self.store.locate("").trim_end_matches('/')
        ))
    }

    /// A later owner may have deleted the file, which is no damage.
    fn read(
        &self,
        name: &str,
        read: impl FnOnce(&File) -> Result<Bytes, StoreError>,
    ) -> Result<Bytes, StoreError> {
        let file = self.state.lock().files.get(name).cloned();
        let file = file.ok_or_else(|| StoreError::NotFound(self.store.locate(name)))?;
        read(&file).or_else(|error| {
            self.check_owner()?;
            Err(error)
        })
    }
}

impl Store for Fenced {
    fn put_if_absent(&self, name: &str, parts: Vec<Bytes>) -> Result<(), StoreError> {
        let size = parts.iter().map(|part| part.len() as u64).sum();
        let stored_as = {
            let mut state = self.state.lock();
            if let Some(file) = state.files.get(name) {
                return Err(StoreError::Exists(self.store.locate(&file.stored_as)));
            }
            let stored_as = self.next_stamp(&mut state).on(name);
            let file = File {
                stored_as: stored_as.clone(),
                size,
            };
            state.files.insert(name.to_owned(), file);
            stored_as
        };
        self.put(&stored_as, parts.clone())
            .inspect_err(|_| drop(self.state.lock().files.remove(name)))?;
        if let Some(cache) = self.cache.as_ref().filter(|_| Cache::takes(size)) {
            cache.keep(&stored_as, parts.concat().into());
        }
        Ok(())
    }

    fn get(&self, name: &str, range: Range<u64>) -> Result<Bytes, StoreError> {
        self.read(name, |file| match &self.cache {
            Some(cache) if Cache::takes(file.size) => {
                cache.get(&file.stored_as, range, &*self.store)
            }
            _ => self.store.get(&file.stored_as, range),
        })
    }

    fn get_all(&self, name: &str) -> Result<Bytes, StoreError> {
        self.read(name, |file| self.store.get_all(&file.stored_as))
    }

    fn list(&self) -> Result<Vec<(String, u64)>> {
        Ok(index::names_and_sizes(&self.state.lock().files))
    }

    /// Later owners see all of the files go, or none.
    fn delete(&self, names: &[String]) -> Result<()> {
        let mut state = self.state.lock();
        let files = names.iter().filter_map(|name| state.files.remove(name));
        let unused: Vec<_> = files.map(|file| file.stored_as).collect();
        drop(state);
        if unused.is_empty() {
            return Ok(());
        }
        self.write_index(unused)
    }

    fn locate(&self, name: &str) -> String {
        let state = self.state.lock();
        let file = state.files.get(name);
        self.store.locate(file.map_or(name, |file| &file.stored_as))
    }

    fn epoch(&self) -> u64 {
        self.epoch
    }

    fn check_owner(&self) -> Result<()> {
        if self.is_fenced.load(Ordering::Relaxed) {
            return Err(self.fence());
        }
        match self.store.get_all(&index::claim_name(self.epoch)) {
            Ok(token) if token == self.token => Ok(()),
            Ok(_) | Err(StoreError::NotFound(_)) => Err(self.fence()),
            Err(error) => Err(error.into()),
        }
    }

    fn stop_waiting(&self) {
        self.store.stop_waiting();
    }

    fn release(&self) {
        self.store.release();
    }
}

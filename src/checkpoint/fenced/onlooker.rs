//! Reads a store without taking it from its owner.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::index::{Files, Listing, names_and_sizes};
use crate::checkpoint::{Store, StoreError};
use crate::{Error, Result};

/// Has the files that a new owner would have had at the last [`Store::list`]. The store may be
/// fenced or plain. Any call may fail while its owner deletes files.
pub(crate) struct Onlooker {
    store: Arc<dyn Store>,
    files: Mutex<Files>,
}

impl Onlooker {
    pub fn new(store: Arc<dyn Store>) -> Self {
        let files = Mutex::default();
        Self { store, files }
    }

    fn stored_as(&self, name: &str) -> String {
        let files = self.files.lock();
        let file = files.get(name);
        file.map_or(name, |file| &file.stored_as).to_owned()
    }

    fn refusal(&self) -> Error {
        Error::Failed(format!("{} is open only for reading", self.locate("")))
    }
}

impl Store for Onlooker {
    fn put_if_absent(&self, _: &str, _: Vec<Bytes>) -> Result<(), StoreError> {
        Err(self.refusal().into())
    }

    fn get(&self, name: &str, range: Range<u64>) -> Result<Bytes, StoreError> {
        self.store.get(&self.stored_as(name), range)
    }

    fn get_all(&self, name: &str) -> Result<Bytes, StoreError> {
        self.store.get_all(&self.stored_as(name))
    }

    fn list(&self) -> Result<Vec<(String, u64)>> {
        let files = Listing::of(&*self.store)?.files(&*self.store)?;
        let names = names_and_sizes(&files);
        *self.files.lock() = files;
        Ok(names)
    }

    fn delete(&self, _: &[String]) -> Result<()> {
        Err(self.refusal())
    }

    fn locate(&self, name: &str) -> String {
        self.store.locate(&self.stored_as(name))
    }

    fn stop_waiting(&self) {
        self.store.stop_waiting();
    }
}

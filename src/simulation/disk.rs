//! A journal's folder on a disk that loses what was not synced.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::fate::{Fate, Incident, Sabotage};
use crate::checkpoint::{Store, StoreError};
use crate::{Error, Result};

pub(super) struct Disk {
    fate: Arc<Fate>,
    folder: Mutex<Folder>,
}

#[derive(Default)]
struct Folder {
    files: BTreeMap<String, Bytes>,
    /// What each name that has changed since the last sync held at that sync.
    unsynced: BTreeMap<String, Option<Bytes>>,
}

impl Folder {
    fn set(&mut self, name: &str, content: Option<Bytes>) -> Option<Bytes> {
        match content {
            Some(content) => self.files.insert(name.to_owned(), content),
            None => self.files.remove(name),
        }
    }

    fn change(&mut self, name: &str, content: Option<Bytes>) {
        let old = self.set(name, content);
        self.unsynced.entry(name.to_owned()).or_insert(old);
    }
}

/// An entry that has been damaged, and what it held.
pub(super) struct Damage {
    pub name: String,
    original: Bytes,
}

impl Disk {
    pub fn new(fate: &Arc<Fate>) -> Self {
        Self {
            fate: fate.clone(),
            folder: Mutex::default(),
        }
    }

    /// Keeps or undoes each change that was not synced.
    pub fn lose_power(&self) {
        let mut folder = self.folder.lock();
        for (name, synced) in std::mem::take(&mut folder.unsynced) {
            if self.fate.one_in(2) {
                self.fate.note(match synced {
                    Some(_) => Incident::DeleteUndone,
                    None => Incident::UnsyncedFileLost,
                });
                folder.set(&name, synced);
            }
        }
    }

    /// Empties the newest entry, cuts it short or flips a bit of it.
    pub fn damage_newest_entry(&self) -> Option<Damage> {
        let mut folder = self.folder.lock();
        let mut files = folder.files.iter_mut();
        let (name, content) = files.rfind(|(name, _)| name.ends_with(".entry"))?;
        let mut bytes = content.to_vec();
        let place = self.fate.pick(0..bytes.len());
        match self.fate.pick(0..3) {
            0 => bytes.clear(),
            1 => bytes.truncate(place),
            _ => bytes[place] ^= 1 << self.fate.pick(0..8),
        }
        Some(Damage {
            name: name.clone(),
            original: std::mem::replace(content, bytes.into()),
        })
    }

    /// Puts the entry back as it was, as from a copy.
    pub fn repair(&self, damage: Damage) {
        self.folder.lock().set(&damage.name, Some(damage.original));
    }

    /// Copies of damaged entries aside.
    pub fn file_count(&self) -> usize {
        let folder = self.folder.lock();
        folder
            .files
            .keys()
            .filter(|name| !name.contains("damaged"))
            .count()
    }
}

impl Store for Disk {
    fn put_if_absent(&self, name: &str, parts: Vec<Bytes>) -> Result<(), StoreError> {
        self.fate.crash_point()?;
        let mut folder = self.folder.lock();
        if folder.files.contains_key(name) {
            return Err(StoreError::Exists(name.to_owned()));
        }
        let content = Some(parts.concat().into());
        if self.fate.sabotage == Some(Sabotage::DiskAcknowledgesBeforeSync) {
            folder.unsynced.clear();
            folder.change(name, content);
            return Ok(());
        }
        folder.change(name, content);
        self.fate.crash_point()?;
        folder.unsynced.clear();
        Ok(())
    }

    fn get(&self, name: &str, range: Range<u64>) -> Result<Bytes, StoreError> {
        let file = self.get_all(name)?;
        if range.end > file.len() as u64 {
            return Err(Error::Failed(format!("{name} has no bytes {range:?}")).into());
        }
        Ok(file.slice(range.start as usize..range.end as usize))
    }

    fn get_all(&self, name: &str) -> Result<Bytes, StoreError> {
        let file = self.folder.lock().files.get(name).cloned();
        file.ok_or_else(|| StoreError::NotFound(name.to_owned()))
    }

    fn list(&self) -> Result<Vec<(String, u64)>> {
        let folder = self.folder.lock();
        let files = folder.files.iter().rev();
        Ok(files
            .map(|(name, file)| (name.clone(), file.len() as u64))
            .collect())
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        for name in names {
            // Deletes are many, and would otherwise draw most crashes to themselves.
            if self.fate.one_in(4) {
                self.fate.crash_point()?;
            }
            self.folder.lock().change(name, None);
        }
        Ok(())
    }

    fn locate(&self, name: &str) -> String {
        name.to_owned()
    }
}

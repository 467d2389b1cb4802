//! A sink that holds, prepares and publishes as the file sink does.
//!
//! Its reader takes each file away as soon as it appears, so only the journal knows what has passed.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::fate::{Fate, Incident};
use super::table::Row;
use crate::engine::{Commit, Outcome, Sink, SinkOpening};
use crate::{Error, Result};

/// Clones share one folder, which outlasts every process.
#[derive(Clone)]
pub(super) struct Folder {
    fate: Arc<Fate>,
    files: Arc<Mutex<Files>>,
    epoch: u64,
}

#[derive(Default)]
struct Files {
    /// By the epoch of its writer.
    hidden: BTreeMap<u64, HiddenFile>,
    published: Vec<Row>,
}

struct HiddenFile {
    first_step: u64,
    rows: Vec<Row>,
    synced_rows: usize,
}

impl Folder {
    pub fn new(fate: &Arc<Fate>) -> Self {
        Self {
            fate: fate.clone(),
            files: Arc::default(),
            epoch: 0,
        }
    }

    pub fn rows(&self) -> Vec<Row> {
        self.files.lock().published.clone()
    }

    /// Stands before each act on the folder.
    fn reach(&self) -> Result<()> {
        self.fate.crash_point()?;
        if self.fate.fault_one_in(20) {
            return Err(Error::outage("the folder is out of reach"));
        }
        Ok(())
    }
}

impl Files {
    fn reveal(&mut self, epoch: u64) {
        if let Some(file) = self.hidden.remove(&epoch) {
            self.published
                .extend(file.rows.into_iter().take(file.synced_rows));
        }
    }
}

impl Sink for Folder {
    fn destination(&self) -> String {
        "a folder".to_owned()
    }

    fn has_keys(&self) -> bool {
        false
    }

    fn open(&mut self, opening: &SinkOpening) -> Result<u64> {
        self.reach()?;
        let mut files = self.files.lock();
        self.epoch = opening.epoch;
        let prepared = files.hidden.get(&opening.prepared_in);
        if prepared.is_some_and(|file| file.first_step <= opening.passed) {
            self.fate.note(Incident::PublishedByRestart);
            files.reveal(opening.prepared_in);
        }
        files.hidden.retain(|epoch, _| *epoch > opening.epoch);
        Ok(opening.passed)
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<Outcome> {
        self.reach()?;
        let mut files = self.files.lock();
        let file = files.hidden.entry(self.epoch).or_insert(HiddenFile {
            first_step: commit.id.sequence,
            rows: Vec::new(),
            synced_rows: 0,
        });
        file.rows.extend(commit.messages.iter().map(Row::of));
        Ok(Outcome::Held)
    }

    fn prepare(&mut self, closing: bool) -> Result<bool> {
        let mut files = self.files.lock();
        let is_due = closing || self.fate.one_in(3);
        let Some(file) = files.hidden.get_mut(&self.epoch).filter(|_| is_due) else {
            return Ok(false);
        };
        self.reach()?;
        file.synced_rows = file.rows.len();
        Ok(true)
    }

    fn publish(&mut self) -> Result<()> {
        self.reach()?;
        self.files.lock().reveal(self.epoch);
        self.reach()
    }
}

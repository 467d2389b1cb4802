//! The names in a fenced store, and which of its files count.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;

use crate::checkpoint::Store;
use crate::{Error, Result};

const CLAIM: &str = "_claim";
const INDEX: &str = "_index";

/// Who wrote a file, and when. A plain file has the default, which is before all others.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp {
    pub epoch: u64,
    pub serial: u64,
}

impl Stamp {
    pub fn on(self, name: &str) -> String {
        format!("{name}.e{}-{}", self.epoch, self.serial)
    }

    pub fn split(stamped: &str) -> Option<(&str, Self)> {
        let (name, stamp) = stamped.rsplit_once(".e")?;
        let (epoch, serial) = stamp.split_once('-')?;
        let (epoch, serial) = (epoch.parse().ok()?, serial.parse().ok()?);
        Some((name, Self { epoch, serial }))
    }
}

#[derive(Clone)]
pub(super) struct File {
    pub stored_as: String,
    pub size: u64,
}

/// By the name that its writer gave.
pub(super) type Files = BTreeMap<String, File>;

pub(super) fn names_and_sizes(files: &Files) -> Vec<(String, u64)> {
    let sizes = files.iter().map(|(name, file)| (name.clone(), file.size));
    sizes.collect()
}

pub(super) fn claim_name(epoch: u64) -> String {
    Stamp { epoch, serial: 0 }.on(CLAIM)
}

/// The name and the content of an index: a line with the CRC-32 of the rest, and a line a file.
pub(super) fn encode(stamp: Stamp, files: &Files) -> (String, Bytes) {
    let lines = files.values().flat_map(|file| [&*file.stored_as, "\n"]);
    let lines: String = lines.collect();
    let content = format!("{}\n{lines}", checksum(&lines));
    (stamp.on(INDEX), content.into())
}

fn decode(content: &[u8]) -> Option<HashSet<&str>> {
    let (stated, lines) = str::from_utf8(content).ok()?.split_once('\n')?;
    (stated == checksum(lines)).then(|| lines.lines().collect())
}

fn checksum(lines: &str) -> String {
    format!("{:08x}", crc32fast::hash(lines.as_bytes()))
}

/// All that a store holds, oldest first, by stamp and name.
pub(super) struct Listing(BTreeMap<(Stamp, String), File>);

impl Listing {
    pub fn of(store: &dyn Store) -> Result<Self> {
        let file = |(stored_as, size): (String, u64)| {
            let (name, stamp) = Stamp::split(&stored_as).unwrap_or((&stored_as, Stamp::default()));
            ((stamp, name.to_owned()), File { stored_as, size })
        };
        Ok(Self(store.list()?.into_iter().map(file).collect()))
    }

    pub fn newest_epoch(&self) -> u64 {
        self.0.keys().last().map_or(0, |(stamp, _)| stamp.epoch)
    }

    pub fn claims_before(&self, epoch: u64) -> impl Iterator<Item = String> {
        let claims = self.0.keys().filter(|(_, name)| name == CLAIM);
        claims
            .filter(move |(stamp, _)| stamp.epoch < epoch)
            .map(|(stamp, _)| claim_name(stamp.epoch))
    }

    /// The files that count, by the newest index.
    pub fn files(&self, store: &dyn Store) -> Result<Files> {
        let index = self.0.iter().rfind(|((_, name), _)| name == INDEX);
        let damaged = |file: &File, how: &str| {
            Error::Failed(format!(
                "the checkpoint cannot be read: {} {how}. Restore it from a copy, or move the \
                 journal away to start over, which may repeat output",
                store.locate(&file.stored_as)
            ))
        };
        let content = index.map(|(_, file)| store.get_all(&file.stored_as));
        let content = content.transpose()?.unwrap_or_default();
        let (indexed, listed) = match index {
            Some(((stamp, _), file)) => {
                let listed = decode(&content).ok_or_else(|| damaged(file, "is damaged"))?;
                (*stamp, listed)
            }
            None => Default::default(),
        };
        let mut files = Files::new();
        for ((stamp, name), file) in &self.0 {
            if name == CLAIM || name == INDEX {
                continue;
            }
            if stamp.epoch > indexed.epoch {
                return Err(damaged(file, "has lost its index"));
            }
            if *stamp >= indexed || listed.contains(&*file.stored_as) {
                files.insert(name.clone(), file.clone());
            }
        }
        Ok(files)
    }

    /// What owners before `epoch` have written that is not among `files`.
    pub fn leftovers(&self, files: &Files, epoch: u64) -> Vec<String> {
        let is_leftover = |((stamp, name), file): &(&(Stamp, String), &File)| {
            let is_used = |used: &File| used.stored_as == file.stored_as;
            (1..epoch).contains(&stamp.epoch)
                && name != CLAIM
                && !files.get(name).is_some_and(is_used)
        };
        let leftovers = self.0.iter().filter(is_leftover);
        leftovers.map(|(_, file)| file.stored_as.clone()).collect()
    }
}

//! The place of a checkpoint, or of a part of one: a folder, or a prefix in S3.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::fenced::Onlooker;
use super::fenced::is_claimed;
#[cfg(feature = "s3")]
use super::s3::S3Place;
use super::store::log_set_aside;
use super::{Fenced, ObjectJournalStore, Spread, Store};
use crate::connectors::create_folder;
use crate::{Error, Result};

const JOURNAL: &str = "journal";

/// Clones, and the locations that are joined to them, share one client. It is shown without secrets.
#[derive(Clone)]
pub(crate) enum Location {
    Folder(PathBuf),
    #[cfg(feature = "s3")]
    S3(S3Place),
}

impl Location {
    /// Reads a `checkpoint` setting: a path or a URL. Nothing is created, and no server is asked.
    pub fn parse(setting: &Path) -> Result<Self> {
        let url = setting.to_str().and_then(|text| text.split_once("://"));
        // The rest of a URL may hold a secret, so no message quotes it.
        match url.filter(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric())) {
            None => Ok(Self::Folder(setting.to_owned())),
            Some(("file", path)) => Ok(Self::Folder(path.into())),
            #[cfg(feature = "s3")]
            Some(("s3", place)) => S3Place::parse(place).map(Self::S3),
            #[cfg(not(feature = "s3"))]
            Some(("s3", _)) => Err(Error::failed(
                "a checkpoint in S3 needs a build of panewise with the cargo feature `s3`",
            )),
            Some((scheme, _)) => Err(Error::Failed(format!(
                "a checkpoint is a folder or an s3:// URL, and cannot be on {scheme}://"
            ))),
        }
    }

    /// The place `below` this one, which may be several levels down, with `/` between them.
    pub fn join(&self, below: &str) -> Self {
        match self {
            Self::Folder(folder) => Self::Folder(folder.join(below)),
            #[cfg(feature = "s3")]
            Self::S3(place) => Self::S3(place.join(below)),
        }
    }

    /// The files at exactly this place, which is created. There is no lock, epoch or clean-up.
    pub fn open(&self) -> Result<Arc<dyn Store>> {
        if let Some(folder) = self.folder() {
            create_folder(folder)?;
        }
        self.store()
    }

    /// Takes the files at this place from whoever has them.
    pub fn claim(&self) -> Result<Fenced> {
        let fenced = Fenced::claim(self.open()?)?;
        Ok(match self.folder() {
            Some(_) => fenced,
            None => fenced.with_cache(),
        })
    }

    /// Takes the journal of a job that runs in one process. With `fresh`, it is first set aside.
    pub fn own_journal(&self, fresh: bool) -> Result<Arc<dyn Store>> {
        let now = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
        let aside = fresh.then(|| format!("set-aside-{now}"));
        if let Some(folder) = self.folder() {
            let store = ObjectJournalStore::locked(folder, JOURNAL, aside.as_deref())?;
            let store = Arc::new(store);
            // A copy of a checkpoint in S3 goes on under the same rules.
            return Ok(match is_claimed(&*store)? {
                true => Arc::new(Fenced::claim(store)?),
                false => store,
            });
        }
        let journal = self.join(JOURNAL).claim()?;
        if let Some(aside) = aside {
            self.join(&aside).take_files_of(&journal)?;
        }
        Ok(Arc::new(journal))
    }

    /// Opens that journal without taking it, so a job may be running. Nothing can be written.
    #[cfg(feature = "sql")]
    pub fn watch_journal(&self) -> Result<Arc<dyn Store>> {
        let journal = self.join(JOURNAL);
        if journal.is_absent()? {
            return Err(Error::Failed(format!("there is no checkpoint at {self}")));
        }
        journal.watch()
    }

    /// Opens the files at this place without taking them.
    pub fn watch(&self) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Onlooker::new(self.store()?)))
    }

    fn is_absent(&self) -> Result<bool> {
        Ok(match self.folder() {
            Some(folder) => matches!(folder.try_exists(), Ok(false)),
            None => self.store()?.list()?.is_empty(),
        })
    }

    /// How the job whose checkpoint this is is distributed, if it is.
    pub fn spread(&self) -> Result<Option<Spread>> {
        let journal = self.join(JOURNAL);
        match journal.is_absent()? {
            true => Ok(None),
            false => Spread::find(&journal.watch()?),
        }
    }

    fn shards(&self, spread: &Spread) -> Self {
        self.join(&format!("shards-{:016x}", spread.life))
    }

    /// The place of one shard's journal.
    pub fn shard(&self, spread: &Spread, number: usize) -> Self {
        self.shards(spread).join(&number.to_string())
    }

    /// Calls `open` on the place of each shard.
    pub fn shard_stores(
        &self,
        spread: &Spread,
        open: impl Fn(&Self) -> Result<Arc<dyn Store>>,
    ) -> Result<Vec<Arc<dyn Store>>> {
        let places = (0..spread.count).map(|number| self.shard(spread, number));
        places.map(|place| open(&place)).collect()
    }

    /// Deletes the journals of shards that have been gathered.
    pub fn remove_shards(&self, spread: &Spread) -> Result<()> {
        if let Some(folder) = self.shards(spread).folder() {
            return std::fs::remove_dir_all(folder)
                .map_err(|error| Error::failed(error).within(folder.display()));
        }
        for store in self.shard_stores(spread, Self::open)? {
            store.delete(&Vec::from_iter(
                store.list()?.into_iter().map(|(name, _)| name),
            ))?;
        }
        Ok(())
    }

    /// Runs `work`, in which stores wait out an outage only until `is_stopped`.
    pub fn interruptibly<T>(
        &self,
        #[cfg_attr(not(feature = "s3"), expect(unused))] is_stopped: impl Fn() -> bool + Send,
        work: impl FnOnce() -> T,
    ) -> T {
        match self {
            Self::Folder(_) => work(),
            #[cfg(feature = "s3")]
            Self::S3(place) => place.interruptibly(is_stopped, work),
        }
    }

    /// Moves all files of `journal` here. A crash leaves it with all of them, or with none.
    fn take_files_of(&self, journal: &Fenced) -> Result<()> {
        let names: Vec<_> = journal.list()?.into_iter().map(|(name, _)| name).collect();
        if names.is_empty() {
            return Ok(());
        }
        let here = self.open()?;
        for name in &names {
            here.put_if_absent(name, vec![journal.get_all(name)?])?;
        }
        journal.delete(&names)?;
        log_set_aside(self);
        Ok(())
    }

    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::Folder(folder) => Some(folder),
            #[cfg(feature = "s3")]
            Self::S3(_) => None,
        }
    }

    fn store(&self) -> Result<Arc<dyn Store>> {
        Ok(match self {
            Self::Folder(folder) => Arc::new(ObjectJournalStore::in_folder(folder)?),
            #[cfg(feature = "s3")]
            Self::S3(place) => Arc::new(place.store()?),
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            #[cfg(feature = "s3")]
            Self::S3(place) => place.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::StoreError;

    #[test]
    fn a_folder_holds_only_its_own_files_and_tells_its_errors_apart() {
        let folder = tempfile::tempdir().unwrap();
        let root = Location::parse(folder.path()).unwrap();
        let (above, below) = (root.open().unwrap(), root.join("a/b").open().unwrap());
        below.put_if_absent("file", vec!["1".into()]).unwrap();
        let again = below.put_if_absent("file", vec!["1".into()]);
        assert!(matches!(again, Err(StoreError::Exists(_))));
        let elsewhere = above.get("file", 0..1);
        assert!(matches!(elsewhere, Err(StoreError::NotFound(_))));
        assert_eq!(above.list().unwrap(), []);
        assert_eq!(below.list().unwrap(), [("file".to_owned(), 1)]);
    }

    #[test]
    fn a_claimed_journal_that_is_copied_to_a_folder_keeps_its_files() {
        let folder = tempfile::tempdir().unwrap();
        let root = Location::parse(folder.path()).unwrap();
        let claimed = root.join(JOURNAL).claim().unwrap();
        claimed.put_if_absent("file", vec!["1".into()]).unwrap();
        let journal = root.own_journal(false).unwrap();
        assert_eq!(journal.list().unwrap(), [("file".to_owned(), 1)]);
    }
}

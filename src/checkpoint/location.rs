//! The place of a checkpoint, or of a part of one: a folder, or a prefix in S3.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(feature = "sql")]
use super::fenced::Onlooker;
use super::fenced::is_claimed;
#[cfg(feature = "s3")]
use super::s3::S3Place;
use super::store::log_set_aside;
use super::{Fenced, ObjectJournalStore, Store};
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
        let is_absent = match journal.folder() {
            Some(folder) => matches!(folder.try_exists(), Ok(false)),
            None => journal.store()?.list()?.is_empty(),
        };
        if is_absent {
            return Err(Error::Failed(format!("there is no checkpoint at {self}")));
        }
        Ok(Arc::new(Onlooker::new(journal.store()?)))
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

    fn folder(&self) -> Option<&Path> {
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

//! A file, a folder or a glob as a source with one partition.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::listing::{list, list_existing};
use super::partition::{Files, PARTITION};
use crate::engine::{Opening, Partition, Source, Survey};
use crate::format::Framing;
use crate::{Error, Result};

/// Reads each line of some files as a record, in order of their names, and then ends.
///
/// Files are UTF-8, or UTF-16 with a byte-order mark. In a folder, names that start with `.` or
/// `_` are passed over. A later run on the same checkpoint reads only what has been added.
#[derive(Clone)]
pub struct FileSource {
    path: PathBuf,
    follows: bool,
    framing: Framing,
    /// The partition once it is open, and whether to look for more files for it.
    opened: Option<(Arc<Mutex<Files>>, bool)>,
}

impl std::fmt::Debug for FileSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FileSource")
            .field("path", &self.path)
            .field("follows", &self.follows)
            .finish_non_exhaustive()
    }
}

impl FileSource {
    /// `path` is a file, a folder or a glob.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            follows: false,
            framing: Framing::Lines,
            opened: None,
        }
    }

    /// Does not end, but looks for new files and appended lines about once a second.
    ///
    /// A last line waits for its line end. A file that is replaced or truncated stops the job.
    pub fn follow(self) -> Self {
        Self {
            follows: true,
            ..self
        }
    }

    /// Has records cut otherwise than at each line end.
    #[cfg(feature = "sql")]
    pub(crate) fn framed(self, framing: Framing) -> Self {
        Self { framing, ..self }
    }
}

impl Source for FileSource {
    fn is_finite(&self) -> bool {
        !self.follows
    }

    fn open(&mut self, opening: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        let listed = match self.follows {
            true => list(&self.path)?,
            false => list_existing(&self.path)?,
        };
        if self.follows && listed.is_empty() {
            tracing::warn!(source = opening.name, path = %self.path.display(), "there is no file yet");
        }
        let mut files = Files::new(opening, self.framing.clone(), self.follows)?;
        files.notice(listed);
        let files = Arc::new(Mutex::new(files));
        self.opened = Some((files.clone(), self.follows && !opening.until_end));
        Ok(vec![Box::new(files)])
    }

    fn survey(&mut self) -> Result<Survey> {
        let mut survey = Survey::default();
        let Some((files, is_followed)) = &self.opened else {
            return Ok(survey);
        };
        if *is_followed {
            let listed = list(&self.path).map_err(Error::outage)?;
            let mut files = files.lock();
            files.notice(listed);
            survey.ends.insert(PARTITION.to_owned(), files.least_end());
        }
        survey.bytes = Some(files.lock().bytes());
        Ok(survey)
    }
}

//! The files that a path stands for.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::at;
use crate::Result;

/// A file, as it was when listed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Listed {
    /// The path below the folder or the glob's fixed part, which may move between runs.
    pub name: String,
    pub path: PathBuf,
    pub version: Version,
}

/// Changes when a file does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Version {
    pub length: u64,
    pub modified: Option<SystemTime>,
    inode: u64,
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(metadata);
        #[cfg(not(unix))]
        let inode = 0;
        Self {
            length: metadata.len(),
            modified: metadata.modified().ok(),
            inode,
        }
    }

    /// Whether appending to `earlier` could have given this.
    pub(super) fn extends(&self, earlier: &Self) -> bool {
        self.inode == earlier.inode && self.length > earlier.length
    }
}

fn is_pattern(path: &Path) -> bool {
    !path.exists() && path.to_string_lossy().contains(['*', '?', '['])
}

/// Like [`list`], but a path that does not exist, or a glob without a match, is an error.
pub(crate) fn list_existing(path: &Path) -> Result<Vec<Listed>> {
    let files = list(path)?;
    if !is_pattern(path) {
        path.metadata().map_err(at(path))?;
    } else if files.is_empty() {
        return Err(at(path)("no file matches"));
    }
    Ok(files)
}

/// The files at `path`, which is a file, a folder or a glob, in order of their names.
pub(super) fn list(path: &Path) -> Result<Vec<Listed>> {
    // One look decides what the path is, as it may be created meanwhile.
    let is_folder = match path.metadata() {
        Ok(metadata) => metadata.is_dir(),
        Err(error) if error.kind() == ErrorKind::NotFound && !is_pattern(path) => {
            return Ok(Vec::new());
        }
        Err(_) => false,
    };
    let mut fixed = path.ancestors().skip(usize::from(!is_folder));
    let root = fixed.find(|path| !is_pattern(path));
    let root = root.unwrap_or(Path::new(""));
    let paths = if is_folder {
        in_folder(path)?
    } else if is_pattern(path) {
        matching(path, root)?
    } else {
        vec![path.to_owned()]
    };
    let mut files = Vec::new();
    for found in paths {
        match found.metadata() {
            // A pipe is read only if it is named.
            Ok(metadata) if metadata.is_file() || found == path => files.push(Listed {
                name: (found.strip_prefix(root).unwrap_or(&found).display()).to_string(),
                version: Version::of(&metadata),
                path: found,
            }),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(at(&found)(error)),
            _ => {}
        }
    }
    Ok(files)
}

fn in_folder(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir().map_err(at(folder))? {
        let entry = entry.map_err(at(folder))?;
        if !entry.file_name().to_string_lossy().starts_with(['.', '_']) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn matching(path: &Path, root: &Path) -> Result<Vec<PathBuf>> {
    let below = path.strip_prefix(root).unwrap_or(path);
    let pattern = Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(below);
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let matches = glob::glob_with(&pattern.to_string_lossy(), options).map_err(at(path))?;
    matches.collect::<Result<_, _>>().map_err(at(path))
}

//! Folders whose names, and the names in them, outlast a power cut.

use std::fs::{self, File};
use std::path::Path;

use super::at;
use crate::Result;

/// Creates `folder` and its missing parents, and syncs the folder that holds each.
pub(crate) fn create_folder(folder: &Path) -> Result<()> {
    let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.exists();
    let missing: Vec<_> = folder.ancestors().take_while(is_missing).collect();
    fs::create_dir_all(folder).map_err(at(folder))?;
    missing
        .iter()
        .try_for_each(|created| sync_folder(&created.join("..")))
}

pub(crate) fn sync_folder(folder: &Path) -> Result<()> {
    File::open(folder)
        .and_then(|folder| folder.sync_all())
        .map_err(at(folder))
}

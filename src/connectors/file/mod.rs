//! Lines from files, and rows to them.

mod block;
mod folder;
mod listing;
mod partition;
mod reader;
mod sink;
mod source;
mod writer;

use std::path::Path;

pub(crate) use folder::{create_folder, sync_folder};
pub use sink::{FileFormat, FileSink};
pub use source::FileSource;
#[cfg(feature = "sql")]
pub(crate) use {
    listing::{Listed, list_existing},
    reader::{Mark, Opened, Reader},
};

use crate::Error;

/// Turns an error into a failure that names the file.
pub(super) fn at<E: std::fmt::Display>(path: &Path) -> impl FnOnce(E) -> Error {
    move |error| Error::Failed(format!("{}: {error}", path.display()))
}

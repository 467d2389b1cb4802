//! Lines from files, and rows to them.

mod folder;
mod lines;
mod sink;
mod source;
mod writer;

use std::path::Path;

pub(crate) use folder::{create_folder, sync_folder};
pub use sink::{FileFormat, FileSink};
pub use source::FileSource;

use crate::Error;

/// Turns an error into a failure that names the file.
fn at<E: std::fmt::Display>(path: &Path) -> impl FnOnce(E) -> Error {
    move |error| Error::Failed(format!("{}: {error}", path.display()))
}

//! Lines from files, and rows to them.

mod lines;
mod sink;
mod source;
mod writer;

use std::path::Path;

pub use sink::{FileFormat, FileSink};
pub use source::FileSource;

use crate::Error;

/// Turns an error into a failure that names the file.
fn at<E: std::fmt::Display>(path: &Path) -> impl FnOnce(E) -> Error {
    move |error| Error::Failed(format!("{}: {error}", path.display()))
}

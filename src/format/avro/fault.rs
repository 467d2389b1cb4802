//! Why one record cannot be read or written.

use std::fmt;

use super::MAX_DEPTH;
use crate::format::quoted;

/// Boxed, so that results stay small on the path that has no fault.
#[derive(Debug)]
pub(super) struct Fault(Box<Details>);

#[derive(Debug)]
struct Details {
    /// The fields around the fault, innermost first.
    path: Vec<String>,
    cause: String,
    /// Whether the bytes are not what the schema describes.
    is_malformed: bool,
}

const CUT_OFF: &str = "the record ends too soon";

/// A reason names no more than this many of the outermost fields.
const NAMED_FIELDS: usize = 8;

impl Fault {
    #[cold]
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            path: Vec::new(),
            cause: cause.to_string(),
            is_malformed: false,
        }))
    }

    #[cold]
    pub fn malformed(cause: impl fmt::Display) -> Self {
        let mut fault = Self::new(cause);
        fault.0.is_malformed = true;
        fault
    }

    #[cold]
    pub fn cut_off() -> Self {
        Self::malformed(CUT_OFF)
    }

    #[cold]
    pub fn too_deep() -> Self {
        Self::new(format!(
            "it is nested deeper than the limit of {MAX_DEPTH} levels"
        ))
    }

    /// `cause` completes the sentence "The value …".
    #[cold]
    pub fn misfit(value: &str, cause: impl fmt::Display) -> Self {
        Self::new(format!("{} {cause}", quoted(value)))
    }

    #[cold]
    pub fn under(mut self, field: &str) -> Self {
        self.0.path.push(field.to_owned());
        self
    }

    pub fn is_cut_off(&self) -> bool {
        self.0.cause == CUT_OFF
    }

    pub fn is_malformed(&self) -> bool {
        self.0.is_malformed
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_malformed() {
            f.write_str("invalid Avro: ")?;
        }
        let outermost = self.0.path.iter().rev().take(NAMED_FIELDS);
        let path: Vec<_> = outermost.map(String::as_str).collect();
        if !path.is_empty() {
            write!(f, "field `{}`: ", path.join("."))?;
        }
        f.write_str(&self.0.cause)
    }
}

impl std::error::Error for Fault {}

impl serde::de::Error for Fault {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new(cause)
    }
}

//! What can go wrong, sorted by what the caller should do about it.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

/// The result of building or running a job.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job did not start, or did not finish.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The job is wrong as written. No input was read.
    Invalid(Vec<Problem>),
    /// The job stopped while running. Its checkpoint is still usable.
    Failed(String),
    /// A broker or a store cannot be reached. Connectors return this to be tried again later.
    Outage(String),
    /// Another process has taken over the checkpoint, and goes on from it.
    Fenced(String),
}

impl Error {
    /// A failure that trying again will not cure.
    pub fn failed(cause: impl fmt::Display) -> Self {
        Self::Failed(cause.to_string())
    }

    /// A failure that may pass.
    pub fn outage(cause: impl fmt::Display) -> Self {
        Self::Outage(cause.to_string())
    }

    pub(crate) fn invalid(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Invalid(vec![Problem::new(cause, hint)])
    }

    /// Says where a failure happened.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        match self {
            Self::Failed(cause) => Self::Failed(format!("{place}: {cause}")),
            Self::Outage(cause) => Self::Outage(format!("{place}: {cause}")),
            other @ (Self::Invalid(_) | Self::Fenced(_)) => other,
        }
    }

    /// Adds the way forward to a failure. The other kinds need none.
    pub(crate) fn advise(self, advice: impl fmt::Display) -> Self {
        match self {
            Self::Failed(cause) => Self::Failed(format!("{cause}. {advice}")),
            other => other,
        }
    }

    /// Succeeds if there are no `problems`.
    pub(crate) fn check(problems: Vec<Problem>) -> Result<()> {
        if problems.is_empty() {
            return Ok(());
        }
        Err(Self::Invalid(problems))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(cause) | Self::Outage(cause) | Self::Fenced(cause) => f.write_str(cause),
            Self::Invalid(problems) => {
                let lines: Vec<_> = problems.iter().map(Problem::to_string).collect();
                f.write_str(&lines.join("\n"))
            }
        }
    }
}

// A `main` that returns an error prints it with `Debug`, so that must read well too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// One mistake in a job.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The file that holds the mistake, if a file does.
    pub file: Option<PathBuf>,
    /// Its line, from 1.
    pub line: Option<usize>,
    /// The dotted path of the key at fault.
    pub key: Option<String>,
    /// What is wrong.
    pub cause: String,
    /// The line at fault within the key's value, above a line that marks the place.
    pub excerpt: Option<String>,
    /// What to do about it.
    pub hint: String,
}

impl Problem {
    pub(crate) fn new(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            file: None,
            line: None,
            key: None,
            cause: cause.into(),
            excerpt: None,
            hint: hint.into(),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, _) => {}
        }
        if let Some(key) = &self.key {
            write!(f, "{key}: ")?;
        }
        writeln!(f, "{}", self.cause)?;
        if let Some(excerpt) = &self.excerpt {
            writeln!(f, "{excerpt}")?;
        }
        write!(f, "  hint: {}", self.hint)
    }
}

/// Runs `work`, and turns a panic in it into a failure that names `operator`.
pub(crate) fn guard<T>(operator: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        Err(Error::Failed(format!(
            "`{operator}` panicked: {}",
            panic_text(&*panic)
        )))
    })
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned
        .or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}

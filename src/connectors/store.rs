//! What the PostgreSQL and Redis connectors share.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::tls::TlsFiles;
use crate::{Error, Result};

/// How long it may take to connect and log in.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How to reach a store. It has no `Debug`, since it holds a password.
#[derive(Clone, Default)]
pub(crate) struct Login {
    pub url: String,
    /// In place of the URL's.
    pub password: Option<String>,
    pub tls: TlsFiles,
    /// Where relative paths in the URL start.
    pub folder: PathBuf,
}

impl Login {
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            ..Self::default()
        }
    }
}

/// How long to wait for a server's answer. It doubles whenever it runs out, so a server that has
/// stopped is noticed soon, and work that is merely slow still gets done.
pub(crate) struct Patience {
    seconds: AtomicU64,
    least_seconds: u64,
}

impl Patience {
    const LONGEST_SECONDS: u64 = 3600;

    pub fn of_seconds(seconds: u64) -> Self {
        Self {
            seconds: seconds.into(),
            least_seconds: seconds,
        }
    }

    pub fn get(&self) -> Duration {
        Duration::from_secs(self.seconds.load(Ordering::Relaxed))
    }

    /// Does a whole piece of `work`. If that succeeds well in time, what outages added is taken back.
    pub fn relearn<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let began = Instant::now();
        let done = work()?;
        let enough = self.least_seconds.max(4 * began.elapsed().as_secs());
        self.seconds.fetch_min(enough, Ordering::Relaxed);
        Ok(done)
    }

    pub fn run_out(&self) -> Error {
        let waited = self.get().as_secs();
        let next = (waited * 2).min(Self::LONGEST_SECONDS);
        self.seconds.store(next, Ordering::Relaxed);
        Error::Outage(format!("no answer within {waited} seconds"))
    }
}

impl Default for Patience {
    fn default() -> Self {
        Self::of_seconds(15)
    }
}

/// The error of a commit that finds an id other than the one last seen. Opening the sink again
/// shows whether a commit landed late, or the store has lost some.
pub(super) fn moved_from(previous: u64) -> Error {
    Error::Outage(format!("the store is no longer at step {previous}"))
}

pub(super) fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

/// The builder methods that both sinks have. Each has the fields `login` and `shape`.
macro_rules! store_options {
    () => {
        /// Makes these `columns` the key, by which `mode` replaces and deletes rows.
        pub fn key(
            mut self,
            mode: $crate::Mode,
            columns: impl IntoIterator<Item = impl Into<String>>,
        ) -> Self {
            self.shape.mode = mode;
            self.shape.key = $crate::connectors::store::strings(columns);
            self
        }

        /// Names the columns of a tuple, of a plain value, or of a type that does not tell its
        /// own, such as one that holds a `serde_json::Value`. A struct's fields name themselves.
        pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.shape.names = $crate::connectors::store::strings(names);
            self
        }

        /// Sets the password, which unlike one in the URL needs no escapes.
        pub fn password(mut self, password: impl Into<String>) -> Self {
            self.login.password = Some(password.into());
            self
        }

        /// Trusts the authorities in this PEM file, in place of the system's.
        pub fn ca_file(mut self, file: impl Into<std::path::PathBuf>) -> Self {
            self.login.tls.ca = Some(file.into());
            self
        }

        /// Shows the server this PEM certificate. The key is unencrypted PKCS #8.
        pub fn client_certificate(
            mut self,
            certificate: impl Into<std::path::PathBuf>,
            key: impl Into<std::path::PathBuf>,
        ) -> Self {
            self.login.tls.certificate = Some(certificate.into());
            self.login.tls.key = Some(key.into());
            self
        }

        #[cfg(feature = "sql")]
        pub(crate) fn with_login(self, login: $crate::connectors::store::Login) -> Self {
            Self { login, ..self }
        }
    };
}
pub(super) use store_options;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outages_lengthen_the_wait_only_until_work_succeeds() {
        let patience = Patience::default();
        for _ in 0..3 {
            patience
                .relearn(|| Err::<(), _>(patience.run_out()))
                .unwrap_err();
        }
        assert_eq!(patience.get().as_secs(), 120);
        patience.relearn(|| Ok(())).unwrap();
        assert_eq!(patience.get().as_secs(), 15);
    }
}

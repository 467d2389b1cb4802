//! One connection, with blocking calls that never wait for ever.

use std::error::Error as _;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use postgres_native_tls::MakeTlsConnector;
use tokio::runtime::Runtime;
use tokio::task::AbortHandle;
use tokio::time::error::Elapsed;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row};

use super::server::Server;
use crate::connectors::store::{CONNECT_TIMEOUT, Patience};
use crate::connectors::tls;
use crate::{Error, Result};

const READ_ONLY: &str = "25006";

/// The SQLSTATEs, by their start, of errors that pass: a broken connection, a server that has
/// turned read-only or ended an idle transaction, a deadlock, a lack of resources, a lock that is
/// held, a shutdown or a cancellation, and a fault of the server's disk.
const PASSING: [&str; 8] = ["08", READ_ONLY, "25P03", "40", "53", "55P03", "57", "58"];

/// The SQLSTATEs, by their start, that a row's values cause: a bad value, a constraint, a view's
/// check, an index entry or a value that is too large, and an exception that a trigger raises.
pub(super) const OF_A_ROW: [&str; 5] = ["22", "23", "44", "54000", "P0"];

/// Moves the bytes of every connection. Callers are on actors' threads, which cannot.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("postgres")
        .enable_all()
        .build()
        .expect("a thread can be started")
});

fn block_on<T>(timeout: Duration, work: impl Future<Output = T>) -> Result<T, Elapsed> {
    let _context = RUNTIME.enter();
    // The caller's task cannot yield while it blocks, so its budget must not run out.
    let work = tokio::task::unconstrained(tokio::time::timeout(timeout, work));
    futures::executor::block_on(work)
}

/// Why a request failed.
pub(crate) struct Fault {
    error: Error,
    /// Whether it would have worked without some row.
    pub(super) is_of_a_row: bool,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self {
            error,
            is_of_a_row: false,
        }
    }
}

pub(crate) struct Connection {
    pub client: Client,
    place: String,
    patience: Arc<Patience>,
    task: AbortHandle,
    /// Whether it has asked to be read-only, so that a refused write is no sign of a failover.
    only_reads: bool,
}

impl Connection {
    pub fn open(server: &Server, patience: &Arc<Patience>) -> Result<Self> {
        let (config, place) = (&server.config, server.place.clone());
        let tls = MakeTlsConnector::new(server.tls_connector()?);
        // Each host gets its own time, so that one which is gone does not use up the next one's.
        let each = *config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT);
        let mut config = config.clone();
        config.connect_timeout(each);
        let timeout = each * config.get_hosts().len() as u32;
        let (client, connection) = block_on(timeout, config.connect(tls))
            .map_err(|_| Error::Outage(format!("no answer within {} seconds", timeout.as_secs())))
            .and_then(|connected| connected.map_err(|error| explain_connecting(&error)))
            .map_err(|error| error.within(&place))?;
        Ok(Self {
            client,
            place,
            patience: patience.clone(),
            task: RUNTIME.spawn(connection).abort_handle(),
            only_reads: false,
        })
    }

    /// Starts a transaction that can change nothing.
    #[cfg(feature = "sql")]
    pub fn begin_reading(mut self) -> Result<Self> {
        self.only_reads = true;
        self.run("BEGIN READ ONLY; SET LOCAL extra_float_digits = 3")?;
        Ok(self)
    }

    /// Waits for one `request` of the client.
    pub fn wait<T>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Fault> {
        let Ok(answer) = block_on(self.patience.get(), request) else {
            self.task.abort();
            return Err(self.patience.run_out().within(&self.place).into());
        };
        answer.map_err(|error| Fault {
            is_of_a_row: has_code(&error, &OF_A_ROW),
            error: match explain(&error).within(&self.place) {
                refusal if self.only_reads && has_code(&error, &[READ_ONLY]) => {
                    Error::failed(refusal)
                }
                explained => explained,
            },
        })
    }

    /// Runs statements that have no parameters.
    pub fn run(&self, sql: &str) -> Result<(), Fault> {
        self.wait(self.client.batch_execute(sql))
    }

    pub(super) fn query(
        &self,
        sql: &str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, Fault> {
        self.wait(self.client.query(sql, parameters))
    }
}

fn has_code(error: &tokio_postgres::Error, starts: &[&str]) -> bool {
    (error.code()).is_some_and(|code| starts.iter().any(|start| code.code().starts_with(start)))
}

fn explain(error: &tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        return match error.source() {
            Some(cause) => Error::Outage(format!("{error}: {cause}")),
            None => Error::outage(error),
        };
    };
    if has_code(error, &PASSING) {
        return Error::outage(refusal.message());
    }
    Error::failed(refusal.message())
}

fn explain_connecting(error: &tokio_postgres::Error) -> Error {
    let explained = explain(error);
    if tls::is_refusal(&explained.to_string()) {
        return Error::Failed(format!(
            "{explained}. `sslrootcert` names the authority to trust, and `sslcert` and `sslkey` \
             a client certificate"
        ));
    }
    let is_of_the_network = |cause: &(dyn std::error::Error + 'static)| {
        cause.is::<std::io::Error>() || cause.is::<native_tls::Error>()
    };
    // What is left is a missing password, a server without TLS, and the like.
    if error.code().is_none() && !error.source().is_none_or(is_of_the_network) {
        return Error::failed(explained);
    }
    explained
}

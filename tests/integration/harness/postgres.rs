//! Databases on the PostgreSQL server that all tests share, and private servers to crash.

use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls};

use super::broker::free_port;
use super::{Certificates, Identity, poll_until, random_letters};

const STORES_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/stores.sh");

/// A database, and a superuser's connection to it.
pub struct Database {
    /// It has a user and a password, and no parameters.
    pub url: String,
    runtime: Runtime,
    client: parking_lot::Mutex<Option<Client>>,
    /// If it is one of many: its name, and the database from which to drop it.
    owner: Option<(String, Box<Database>)>,
}

impl Database {
    /// An empty one on the shared server, dropped with this.
    pub fn new() -> Self {
        let url = std::env::var("POSTGRES_URL")
            .expect("this test needs PostgreSQL: run scripts/test.sh, which sets POSTGRES_URL");
        let (owner, name) = (Self::at(url), format!("test_{}", random_letters(12)));
        owner.execute(&format!("CREATE DATABASE {name} TEMPLATE template0"));
        let (server, _) = owner.url.rsplit_once('/').unwrap();
        let mut database = Self::at(format!("{server}/{name}"));
        database.owner = Some((name, Box::new(owner)));
        database
    }

    fn at(url: String) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        Self {
            url,
            runtime: runtime.unwrap(),
            client: None.into(),
            owner: None,
        }
    }

    pub fn another_session(&self) -> Self {
        Self::at(self.url.clone())
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> &str {
        let (_, rest) = self.url.rsplit_once('@').unwrap();
        rest.split_once('/').unwrap().0
    }

    pub fn password(&self) -> &str {
        let (credentials, _) = self.url.rsplit_once('@').unwrap();
        credentials.rsplit_once(':').unwrap().1
    }

    /// The keys of a sink that appends `results` to `table`.
    pub fn sink_keys(&self, table: &str) -> Value {
        json!({"type": "postgres", "from": "results", "url": self.url, "table": table})
    }

    #[track_caller]
    fn with_client<T>(
        &self,
        sql: &str,
        work: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> T {
        let mut client = self.client.lock();
        let client = client.get_or_insert_with(|| {
            let connecting = tokio_postgres::connect(&self.url, NoTls);
            let (client, connection) = self.runtime.block_on(connecting).unwrap();
            self.runtime.spawn(connection);
            client
        });
        match self.runtime.block_on(work(client)) {
            Ok(done) => done,
            Err(error) => panic!("{sql:.300}: {error:?}"),
        }
    }

    /// Runs one statement or several.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.with_client(sql, async |client| client.batch_execute(sql).await);
    }

    fn accepts(&self, sql: &str) -> bool {
        self.with_client(sql, async |client| {
            Ok(client.batch_execute(sql).await.is_ok())
        })
    }

    /// Each row as a JSON object, with times as the other sinks write them.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<Value> {
        let sql = format!("SELECT row_to_json(rows.*)::text FROM ({sql}) rows");
        let rows = self.with_client(&sql, async |client| client.query(&sql, &[]).await);
        let parse = |row: &tokio_postgres::Row| {
            let mut row: Value = serde_json::from_str(row.get(0)).unwrap();
            for cell in row.as_object_mut().unwrap().values_mut() {
                if let Some(time) = cell.as_str().and_then(|text| text.strip_suffix("+00:00")) {
                    *cell = json!(format!("{time}Z"));
                }
            }
            row
        };
        rows.iter().map(parse).collect()
    }

    /// All of `table`, which is written as in SQL.
    #[track_caller]
    pub fn rows(&self, table: &str) -> Vec<Value> {
        self.query(&format!("SELECT * FROM {table}"))
    }

    #[track_caller]
    pub fn count(&self, table: &str) -> usize {
        super::integer(
            &self.query(&format!("SELECT count(*) FROM {table}"))[0],
            "count",
        ) as usize
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some((name, owner)) = self.owner.take().filter(|_| !std::thread::panicking()) {
            *self.client.get_mut() = None;
            // The server gives sessions only five seconds to end, which a slow disk may exceed.
            let sql = format!("DROP DATABASE {name} WITH (FORCE)");
            poll_until("the database to go", || owner.accepts(&sql));
        }
    }
}

/// A server for one test, which may kill and restart it.
pub struct PrivatePostgres {
    pub database: Database,
    port: u16,
    /// Stops the server when its stdin closes, so also when the test runner is interrupted.
    janitor: Child,
    state: TempDir,
}

impl PrivatePostgres {
    pub fn start() -> Self {
        Self::start_with(|_| {})
    }

    /// It shows `identity`, and the role `client` logs in with its certificate.
    pub fn with_tls(certificates: &Certificates, identity: &Identity) -> Self {
        Self::start_with(|script| {
            script
                .env("POSTGRES_CA", &certificates.ca)
                .env("POSTGRES_CERTIFICATE", &identity.certificate)
                .env("POSTGRES_KEY", &identity.key);
        })
    }

    fn start_with(configure: impl FnOnce(&mut Command)) -> Self {
        // Under root the server runs as another user, who may not reach TMPDIR.
        let (state, port) = (TempDir::new_in("/tmp").unwrap(), free_port());
        let stop = "trap '' INT; read -r _; exec \"$0\" stop postgres";
        let janitor = command("bash", &state, port)
            .args(["-c", stop, STORES_SCRIPT])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let mut script = command(STORES_SCRIPT, &state, port);
        configure(&mut script);
        let printed = run(script.args(["start", "postgres"]));
        Self {
            database: Database::at(printed.trim().split_once('=').unwrap().1.to_owned()),
            port,
            janitor,
            state,
        }
    }

    /// Ends the server as a crash would. Its data stays.
    pub fn kill(&self) {
        run(command(STORES_SCRIPT, &self.state, self.port).args(["kill", "postgres"]));
        *self.database.client.lock() = None;
    }

    /// Stops the process that serves the only other client, and gives what wakes it.
    pub fn freeze_session(&self) -> impl FnOnce() {
        let sessions = self.database.query(
            "SELECT pid FROM pg_stat_activity \
             WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
        );
        assert_eq!(sessions.len(), 1);
        let session = Pid::from_raw(super::integer(&sessions[0], "pid") as i32).unwrap();
        kill_process(session, Signal::STOP).unwrap();
        move || kill_process(session, Signal::CONT).unwrap()
    }

    /// Starts the server after a kill, and waits until it is ready.
    pub fn restart(&self) {
        run(command(STORES_SCRIPT, &self.state, self.port).args(["start", "postgres"]));
    }
}

impl Drop for PrivatePostgres {
    fn drop(&mut self) {
        // Waiting closes the janitor's stdin first.
        let _ = self.janitor.wait();
    }
}

fn command(program: &str, state: &TempDir, port: u16) -> Command {
    let mut command = Command::new(program);
    command
        .env("STORES_STATE_DIR", state.path())
        .env("POSTGRES_PORT", port.to_string());
    command
}

#[track_caller]
fn run(script: &mut Command) -> String {
    let output = script.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "stores.sh failed: {errors}");
    String::from_utf8(output.stdout).unwrap()
}

//! A Redis server for each test, read with a client that shares no code with the sink.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use redis::{Connection, FromRedisValue, RedisResult};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::broker::free_port;
use super::{Certificates, Identity, poll_until};

/// Killed when dropped. It keeps across a restart only what `SAVE` wrote, unless it is durable.
pub struct Redis {
    /// `127.0.0.1:PORT`.
    pub address: String,
    /// The same as a URL.
    pub url: String,
    options: Vec<OsString>,
    server: Mutex<Option<(Child, Connection)>>,
    folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::with_options(&[])
    }

    /// One that loses nothing when it is killed.
    pub fn durable() -> Self {
        Self::with_options(&["--appendonly", "yes", "--appendfsync", "always"])
    }

    /// One whose cluster bus has a port too.
    pub fn cluster() -> Self {
        let bus = free_port().to_string();
        Self::with_options(&["--cluster-enabled", "yes", "--cluster-port", &bus])
    }

    /// One that shows `identity`, and wants a client certificate. Also gives its URL for TLS.
    pub fn with_tls(certificates: &Certificates, identity: &Identity) -> (Self, String) {
        let port = free_port().to_string();
        let redis = Self::with_options(&[
            "--tls-port",
            &port,
            "--tls-ca-cert-file",
            certificates.ca.to_str().unwrap(),
            "--tls-cert-file",
            identity.certificate.to_str().unwrap(),
            "--tls-key-file",
            identity.key.to_str().unwrap(),
        ]);
        (redis, format!("rediss://127.0.0.1:{port}"))
    }

    fn with_options(options: &[&str]) -> Self {
        let port = free_port().to_string();
        let fixed = ["--bind", "127.0.0.1", "--port", &port, "--save", ""];
        let redis = Self {
            address: format!("127.0.0.1:{port}"),
            url: format!("redis://127.0.0.1:{port}"),
            options: fixed.iter().chain(options).map(OsString::from).collect(),
            server: None.into(),
            folder: TempDir::new().unwrap(),
        };
        redis.restart();
        redis
    }

    /// SIGKILL.
    pub fn kill(&self) {
        if let Some((mut server, _)) = self.server.lock().take() {
            let _ = server.kill();
            let _ = server.wait();
        }
    }

    pub fn signal(&self, signal: Signal) {
        let server = self.server.lock();
        let (process, _) = server.as_ref().expect("Redis is running");
        kill_process(Pid::from_child(process), signal).unwrap();
    }

    /// Starts the server after a kill, and waits until it is ready.
    pub fn restart(&self) {
        let mut server = Command::new("redis-server")
            .args(&self.options)
            .current_dir(self.folder.path())
            .stdout(Stdio::null())
            .spawn()
            .expect("this test needs redis-server; scripts/install-tools.sh installs it");
        let (client, mut ready) = (redis::Client::open(&*self.url).unwrap(), None);
        poll_until("Redis to start", || {
            assert_eq!(server.try_wait().unwrap(), None, "Redis has ended");
            let answering = client.get_connection().and_then(|mut connection| {
                redis::cmd("DBSIZE").exec(&mut connection)?;
                Ok(connection)
            });
            ready = answering.ok();
            ready.is_some()
        });
        *self.server.lock() = Some((server, ready.unwrap()));
    }

    /// The keys of a sink that writes `results` as `structure`.
    pub fn sink_keys(&self, structure: &str, prefix: &str) -> Value {
        json!({
            "type": "redis", "from": "results", "url": self.url, "as": structure, "prefix": prefix,
        })
    }

    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let mut server = self.server.lock();
        let (_, connection) = server.as_mut().expect("Redis is running");
        let reply: RedisResult<T> = redis::cmd(words[0]).arg(&words[1..]).query(connection);
        reply.unwrap()
    }

    #[track_caller]
    pub fn execute(&self, words: &[&str]) {
        self.call::<redis::Value>(words);
    }

    /// The names that start with `prefix`, sorted.
    pub fn names(&self, prefix: &str) -> Vec<String> {
        let mut names: Vec<String> = self.call(&["KEYS", "*"]);
        names.retain(|name| name.starts_with(prefix));
        names.sort();
        names
    }

    /// The hashes whose names start with `prefix`, by name. See [`Redis::stream`] for values.
    pub fn hashes(&self, prefix: &str) -> BTreeMap<String, Value> {
        let read = |name: String| (name.clone(), row(self.call(&["HGETALL", &name])));
        self.names(prefix).into_iter().map(read).collect()
    }

    /// Members and scores, the highest first.
    pub fn sorted_set(&self, name: &str) -> Vec<(String, f64)> {
        self.call(&["ZREVRANGE", name, "0", "-1", "WITHSCORES"])
    }

    /// A sorted set as rows with these two columns.
    pub fn scores(&self, name: &str, member: &str, score: &str) -> Vec<Value> {
        let row = |(text, number)| json!({member: text, score: number});
        self.sorted_set(name).into_iter().map(row).collect()
    }

    /// Each entry as a JSON object. A field that reads as a number or as `null` becomes one.
    pub fn stream(&self, name: &str) -> Vec<Value> {
        let entries: Vec<Vec<(String, Fields)>> = self.call(&["XRANGE", name, "-", "+"]);
        let entries = entries.into_iter().flatten();
        entries.map(|(_, fields)| row(fields)).collect()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

type Fields = Vec<(String, String)>;

fn row(fields: Fields) -> Value {
    let cell = |(name, text): (String, String)| match serde_json::from_str(&text) {
        Ok(value @ (Value::Number(_) | Value::Null)) => (name, value),
        _ => (name, Value::String(text)),
    };
    fields.into_iter().map(cell).collect()
}

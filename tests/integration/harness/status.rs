//! A running job's status page, `/metrics` and `/healthz`, as their clients see them.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use serde_json::Value;

use super::{Output, Process, poll_until};

pub struct Reply {
    pub code: u16,
    pub headers: String,
    pub body: String,
}

pub struct StatusPage(pub SocketAddr);

impl StatusPage {
    /// The address that follows `words` and `http://` on stderr.
    #[track_caller]
    pub fn after(words: &str, process: &mut Process) -> Self {
        let find = |output: &Output| {
            let mut lines = output.stderr.iter();
            let (_, address) =
                lines.find_map(|line| line.split_once(&format!("{words} http://")))?;
            address.parse().ok()
        };
        process.wait_until("the page's address", |output| find(output).is_some());
        Self(find(process.output()).unwrap())
    }

    #[track_caller]
    pub fn of(process: &mut Process) -> Self {
        Self::after("status page at", process)
    }

    pub fn request(&self, method: &str, path: &str, host: &str) -> Reply {
        let mut answer = String::new();
        // The server drops a client that takes too long, as one on a loaded machine may.
        poll_until("an answer", || {
            let mut stream = TcpStream::connect(self.0).unwrap();
            let request = format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\n\r\n");
            answer.clear();
            let sent = stream.write_all(request.as_bytes());
            sent.is_ok() && matches!(stream.read_to_string(&mut answer), Ok(1..))
        });
        let (headers, body) = answer.split_once("\r\n\r\n").unwrap();
        Reply {
            code: headers.split(' ').nth(1).unwrap().parse().unwrap(),
            headers: headers.to_owned(),
            body: body.to_owned(),
        }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.request("GET", path, &self.0.to_string())
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.get("/status.json").body).unwrap()
    }

    /// By name, without its prefix, and labels.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let sample = |line: &str| {
            let (name, value) = line.strip_prefix("panewise_")?.rsplit_once(' ')?;
            Some((name.to_owned(), value.parse().unwrap()))
        };
        self.get("/metrics")
            .body
            .lines()
            .filter_map(sample)
            .collect()
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, value: f64) {
        let what = format!("{name} to be {value}");
        poll_until(&what, || self.metrics().get(name) == Some(&value));
    }

    #[track_caller]
    pub fn wait_for_finding(&self, words: &str) {
        let has_it = || self.json()["findings"].to_string().contains(words);
        poll_until(&format!("the finding {words:?}"), has_it);
    }

    /// Waits until `/healthz` fails, and gives these `words` as a reason.
    #[track_caller]
    pub fn wait_for_stall(&self, words: &str) {
        poll_until(&format!("/healthz to say {words:?}"), || {
            let reply = self.get("/healthz");
            reply.code == 503 && reply.body.contains(words)
        });
    }

    #[track_caller]
    pub fn wait_for_health(&self) {
        poll_until("/healthz to pass", || self.get("/healthz").code == 200);
    }

    /// The page's markup once its script has run in Chromium, and the browser's complaints of it.
    pub fn in_browser(&self) -> (String, Vec<String>) {
        let profile = tempfile::tempdir().unwrap();
        let mut chromium = Command::new("chromium");
        chromium
            .args([
                "--headless",
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
            ])
            .args([
                "--disable-background-networking",
                "--disable-component-update",
            ])
            .args([
                "--disable-sync",
                "--disable-dev-shm-usage",
                "--no-proxy-server",
            ])
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .args(
                rustix::process::geteuid()
                    .is_root()
                    .then_some("--no-sandbox"),
            )
            .arg(format!("--user-data-dir={}", profile.path().display()))
            // Virtual time stands still while a request is on its way.
            .args([
                "--enable-logging=stderr",
                "--virtual-time-budget=900",
                "--dump-dom",
            ])
            .arg(format!("http://{}", self.0))
            .env("HOME", profile.path());
        let run = Process::spawn(&mut chromium).finish().expect_exit(0);
        let complaints = run.stderr.iter().filter(|line| line.contains(":CONSOLE"));
        (run.stdout.join("\n"), complaints.cloned().collect())
    }
}

//! The broker that all tests share, and private ones to crash.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::{Certificates, HANG_DEADLINE, Topic, unique_name};

const KAFKA_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka.sh");

/// Runs `scripts/kafka.sh`, and returns what it printed.
#[track_caller]
pub fn kafka_script(arguments: &[&str], environment: &[(&str, &OsStr)]) -> String {
    let mut script = Command::new(KAFKA_SCRIPT);
    let output = script
        .args(arguments)
        .envs(environment.iter().copied())
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "kafka.sh {arguments:?} failed: {errors}"
    );
    String::from_utf8(output.stdout).unwrap()
}

#[derive(Clone)]
pub struct Broker {
    pub address: String,
    /// Whether it outlives the test, so that topics are worth deleting.
    pub(super) is_shared: bool,
}

impl Broker {
    pub fn shared() -> Self {
        let address = std::env::var("KAFKA_BROKERS")
            .expect("this test needs Kafka: run scripts/test.sh, which sets KAFKA_BROKERS");
        Self {
            address,
            is_shared: true,
        }
    }

    pub fn at(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            is_shared: false,
        }
    }

    pub fn topic(&self, partitions: i32) -> Topic {
        Topic::create(self, &unique_name("topic"), partitions, &[])
    }

    pub fn has_topic(&self, name: &str) -> bool {
        let consumer: BaseConsumer = self.client_config().create().unwrap();
        let metadata = consumer.fetch_metadata(None, HANG_DEADLINE).unwrap();
        metadata.topics().iter().any(|topic| topic.name() == name)
    }

    pub fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.address)
            .set("allow.auto.create.topics", "false")
            .set("reconnect.backoff.max.ms", "500")
            .set("message.max.bytes", "17000000");
        config
    }
}

/// A broker for one test, which may kill, freeze and restart it.
pub struct PrivateBroker {
    broker: Broker,
    /// The variables that tell the script its ports and its listeners.
    settings: Vec<(&'static str, OsString)>,
    /// Stops the broker when its stdin closes, so also when the test runner is interrupted.
    janitor: Child,
    state: TempDir,
}

/// The addresses of a broker's secured listeners.
pub struct SecuredListeners {
    pub tls: String,
    pub mutual_tls: String,
    /// PLAIN and SCRAM over TLS, for the user `panewise`.
    pub sasl: String,
    /// TLS with a certificate for another host.
    pub misnamed: String,
}

impl PrivateBroker {
    pub fn start() -> Self {
        Self::start_with(Vec::new())
    }

    /// Its own address, which its topics use, stays open to all.
    pub fn secured(certificates: &Certificates, password: &str) -> (Self, SecuredListeners) {
        let ports = [(); 4].map(|()| free_port().to_string());
        let broker = Self::start_with(vec![
            (
                "KAFKA_CERTIFICATES",
                certificates.ca.parent().unwrap().into(),
            ),
            ("KAFKA_SECURED_PORTS", ports.join(" ").into()),
            ("KAFKA_PASSWORD", password.into()),
        ]);
        let [tls, mutual_tls, sasl, misnamed] = ports.map(|port| format!("127.0.0.1:{port}"));
        (
            broker,
            SecuredListeners {
                tls,
                mutual_tls,
                sasl,
                misnamed,
            },
        )
    }

    fn start_with(mut settings: Vec<(&'static str, OsString)>) -> Self {
        let state = TempDir::new().unwrap();
        let janitor = Command::new("bash")
            .args([
                "-c",
                "trap '' INT; read -r _; exec \"$0\" stop",
                KAFKA_SCRIPT,
            ])
            .env("KAFKA_STATE_DIR", state.path())
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let port = free_port();
        settings.extend([
            ("KAFKA_STATE_DIR", state.path().into()),
            ("KAFKA_PORT", port.to_string().into()),
            ("KAFKA_CONTROLLER_PORT", free_port().to_string().into()),
            // It lives too briefly for the optimising compiler to repay its cost.
            ("KAFKA_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1".into()),
        ]);
        let broker = Broker::at(&format!("127.0.0.1:{port}"));
        let private = Self {
            broker,
            settings,
            janitor,
            state,
        };
        private.restart();
        private
    }

    pub fn address(&self) -> &str {
        &self.broker.address
    }

    pub fn topic(&self, partitions: i32) -> Topic {
        self.broker.topic(partitions)
    }

    /// SIGKILL. The topics stay on disk.
    pub fn kill(&self) {
        self.script("kill");
    }

    /// Starts the broker after a kill, and waits until it is ready.
    pub fn restart(&self) {
        self.script("start");
    }

    pub fn signal(&self, signal: Signal) {
        let pid = std::fs::read_to_string(self.state.path().join("pid")).unwrap();
        kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), signal).unwrap();
    }

    fn script(&self, verb: &str) {
        let settings = self.settings.iter().map(|(name, value)| (*name, &**value));
        kafka_script(&[verb], &Vec::from_iter(settings));
    }
}

impl Drop for PrivateBroker {
    fn drop(&mut self) {
        // Waiting closes the janitor's stdin first.
        let _ = self.janitor.wait();
    }
}

/// A port below the range that the system hands out, so that no client takes it during an outage.
pub(super) fn free_port() -> u16 {
    static HANDED_OUT: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 100) as u16 * 100;
    std::iter::repeat_with(|| first + HANDED_OUT.fetch_add(1, Ordering::Relaxed))
        .find(|port| bind(*port).is_ok())
        .unwrap()
}

fn bind(port: u16) -> std::io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(SocketAddr::from(([127, 0, 0, 1], port)))?;
    Ok(socket)
}

/// A loopback address that refuses connections. The port is held, so nothing else can listen there.
pub struct UnusedAddress(TcpSocket);

impl UnusedAddress {
    pub fn reserve() -> Self {
        Self(bind(0).unwrap())
    }

    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }
}

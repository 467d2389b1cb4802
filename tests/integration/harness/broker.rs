//! The broker that all tests share, and private ones to crash.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::{HANG_DEADLINE, Topic, unique_name};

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
    ports: [String; 2],
    /// Stops the broker when its stdin closes, so also when the test runner is interrupted.
    janitor: Child,
    state: TempDir,
}

impl PrivateBroker {
    pub fn start() -> Self {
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
        let ports = [free_port().to_string(), free_port().to_string()];
        let broker = Broker::at(&format!("127.0.0.1:{}", ports[0]));
        let private = Self {
            broker,
            ports,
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
        let environment = [
            ("KAFKA_STATE_DIR", self.state.path().as_os_str()),
            ("KAFKA_PORT", self.ports[0].as_ref()),
            ("KAFKA_CONTROLLER_PORT", self.ports[1].as_ref()),
            // It lives too briefly for the optimising compiler to repay its cost.
            ("KAFKA_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1".as_ref()),
        ];
        kafka_script(&[verb], &environment);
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

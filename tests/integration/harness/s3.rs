//! A real S3 server, SeaweedFS, on loopback.
//!
//! A client without keys asks the machine's metadata address, and one without an endpoint asks
//! Amazon. So whatever uses S3 gets [`s3_variables`].

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, Weak};

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;

use super::broker::free_port;
use super::{Job, poll_until, unique_name};

const BUCKET: &str = "checkpoints";
const KEY_ID: &str = "dummy-key-id";
pub const S3_SECRET: &str = "dummy-secret-key";

/// What a process needs to use the S3 server at `address`, which is `127.0.0.1:PORT`.
pub fn s3_variables(address: &str) -> [(&'static str, String); 5] {
    [
        ("AWS_ACCESS_KEY_ID", KEY_ID.to_owned()),
        ("AWS_SECRET_ACCESS_KEY", S3_SECRET.to_owned()),
        ("AWS_ENDPOINT_URL", format!("http://{address}")),
        ("AWS_ALLOW_HTTP", "true".to_owned()),
        ("NO_PROXY", "127.0.0.1".to_owned()),
    ]
}

/// An empty prefix. Tests that run at the same time share a server, so an outage needs a proxy.
pub struct S3 {
    /// `127.0.0.1:PORT`.
    pub address: String,
    /// `s3://bucket/prefix`.
    pub url: String,
    prefix: String,
    _server: Arc<Server>,
}

impl S3 {
    pub fn start() -> Self {
        static SHARED: Mutex<Weak<Server>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        let server = shared.upgrade().unwrap_or_else(|| Server::start().into());
        *shared = Arc::downgrade(&server);
        let prefix = unique_name("jobs/prefix");
        Self {
            address: server.address.clone(),
            url: format!("s3://{BUCKET}/{prefix}"),
            prefix,
            _server: server,
        }
    }

    /// The names of all objects below the prefix, from there on, sorted.
    pub fn names(&self) -> Vec<String> {
        let listing = client(&self.address).list(Some(&self.prefix.as_str().into()));
        let objects: Vec<_> = block_on(listing.try_collect()).unwrap();
        let paths = objects.iter().map(|object| object.location.as_ref());
        let mut names = Vec::from_iter(paths.map(|path| path[self.prefix.len() + 1..].to_owned()));
        names.sort();
        names
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        let (client, path) = (client(&self.address), format!("{}/{name}", self.prefix));
        let read = async { client.get(&path.into()).await?.bytes().await };
        block_on(read).unwrap().into()
    }
}

impl Job {
    /// Keeps the checkpoint in `s3`.
    pub fn in_s3(self, s3: &S3) -> Self {
        self.with("checkpoint", &*s3.url)
            .with_variables(s3_variables(&s3.address))
    }
}

/// Killed when dropped.
struct Server {
    address: String,
    process: Child,
    folder: TempDir,
    /// It puts these in /tmp, whatever it is told.
    sockets: Vec<String>,
}

impl Server {
    fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let keys = json!({"accessKey": KEY_ID, "secretKey": S3_SECRET});
        let users =
            json!({"identities": [{"name": "tests", "credentials": [keys], "actions": ["Admin"]}]});
        fs::write(folder.path().join("users.json"), users.to_string()).unwrap();
        let mut command = Command::new(weed());
        command.current_dir(folder.path()).env_clear().args([
            "-logtostderr",
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-master.peers=none",
            "-volume.max=20",
            "-volume.minFreeSpace=10MiB",
            "-filer.localSocket=filer.sock",
            "-s3",
            "-s3.config=users.json",
            "-s3.localSocket=s3.sock",
            "-s3.port.iceberg=0",
        ]);
        let (mut port, mut sockets) = (0, Vec::new());
        for part in ["master", "volume", "filer", "s3"] {
            port = free_port();
            command.arg(format!("-{part}.port={port}"));
            let grpc = free_port();
            command.arg(format!("-{part}.port.grpc={grpc}"));
            sockets.push(format!("/tmp/seaweedfs-{part}-grpc-{grpc}.sock"));
        }
        let log = File::create(folder.path().join("log")).unwrap();
        let process = command.stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let mut server = Self {
            address: format!("127.0.0.1:{port}"),
            process: process
                .expect("this test needs SeaweedFS; scripts/install-tools.sh installs it"),
            folder,
            sockets,
        };
        // An administrator's first write creates the bucket.
        poll_until("SeaweedFS to start", || {
            if let Some(status) = server.process.try_wait().unwrap() {
                let log = fs::read_to_string(server.folder.path().join("log")).unwrap();
                panic!("SeaweedFS has ended with {status}: {log}");
            }
            block_on(client(&server.address).put(&"ready".into(), "yes".into())).is_ok()
        });
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        for socket in &self.sockets {
            let _ = fs::remove_file(socket);
        }
    }
}

/// The one that scripts/install-tools.sh has installed, or else the one on PATH.
fn weed() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let in_home = || Path::new(&variable("HOME").unwrap_or_default()).join(".cache");
    let cache = variable("XDG_CACHE_HOME").map_or_else(in_home, PathBuf::from);
    let path = variable("PATH").unwrap_or_default();
    let folders = [cache.join("panewise/seaweedfs/bin")].into_iter();
    (folders.chain(std::env::split_paths(&path)))
        .map(|folder| folder.join("weed"))
        .find(|program| program.exists())
        .unwrap_or("weed".into())
}

fn client(address: &str) -> AmazonS3 {
    let builder = AmazonS3Builder::new().with_bucket_name(BUCKET);
    let settings = s3_variables(address).into_iter();
    let settings =
        settings.filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value)));
    let builder = settings.fold(builder, |builder, (key, value)| {
        builder.with_config(key, value)
    });
    builder.build().unwrap()
}

fn block_on<T>(request: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap().block_on(request)
}

//! What the tests share: jobs, processes, brokers, workloads and the naive reference.

mod broker;
mod certificates;
mod every_sink;
mod job;
mod load;
mod output_files;
mod postgres;
mod process;
mod proxy;
mod redis;
pub mod reference;
mod registry;
mod rows;
#[cfg(feature = "s3")]
mod s3;
mod status;
mod topic;
pub mod typed;
mod workload;

use std::time::{Duration, Instant};

pub use self::redis::Redis;
pub use broker::{Broker, PrivateBroker, UnusedAddress, kafka_script};
pub use certificates::{Certificates, Identity};
pub use every_sink::{EverySink, number_from_environment};
pub use job::{COPY_SQL, Job, TOP_SQL, TOTALS_SQL, keyed, panewise, without_settings};
pub use load::{held_backlog, under_load};
pub use output_files::OutputFolder;
pub use postgres::{Database, PrivatePostgres};
pub use process::{Finished, Output, Process};
pub use proxy::Proxy;
pub use registry::{Health, Registry, StandInRegistry};
pub use rows::{assert_same_rows, integer, text};
pub use rustix::process::Signal;
#[cfg(feature = "s3")]
pub use s3::{S3, S3_SECRET, s3_variables};
pub use serde_json::{Value, json};
pub use status::StatusPage;
pub use topic::{Record, Topic};
pub use workload::{Event, START, events, json_lines, random_letters, timestamp};

/// Only a hang takes this long. No test depends on anything being faster.
pub const HANG_DEADLINE: Duration = Duration::from_secs(120);

/// How often to look at state that announces no change, such as a folder or a group's offsets.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Waits for a condition while no job is running. Otherwise use [`Process::wait_until`].
#[track_caller]
pub fn poll_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + HANG_DEADLINE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// A name that no other test or run uses. It has no digits, which a test might take for an offset.
pub fn unique_name(prefix: &str) -> String {
    format!("{prefix}-{}", random_letters(12))
}

//! Kafka, through librdkafka.

mod client;
#[allow(
    unsafe_code,
    reason = "rdkafka has no safe form of batch consuming or of topic ids"
)]
mod ffi;
mod group;
mod partition;
pub(crate) mod security;
mod shuffle;
mod sink;
mod source;
mod step_ids;
mod topics;

pub(crate) use group::{Group, Membership};
pub(crate) use shuffle::{NOTICES, Notices, ShuffleTopic};
pub use sink::KafkaSink;
pub use source::{KafkaSource, Start};

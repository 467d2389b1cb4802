//! Kafka, through librdkafka.

mod client;
#[allow(
    unsafe_code,
    reason = "rdkafka has no safe form of batch consuming or of topic ids"
)]
mod ffi;
mod partition;
pub(crate) mod security;
mod sink;
mod source;
mod step_ids;

pub use sink::KafkaSink;
pub use source::{KafkaSource, Start};

//! The compacted topic in which Kafka sinks keep the id of their last step.
//!
//! Group offsets would be simpler, but they expire.

use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::{Cluster, KafkaConsumer, Listener, REQUEST_TIMEOUT, offsets_at};
use crate::{Error, Result};

pub(super) const TOPIC: &str = "_panewise_steps";
pub(super) const PARTITION: i32 = 0;
/// How long reading may get nowhere before it is reported, and begun again.
const STALL: Duration = Duration::from_secs(10);

pub(super) fn ensure_topic(cluster: &Cluster, scout: &KafkaConsumer) -> Result<()> {
    // The newest segment is never compacted, and each start reads all of it.
    let settings = [("cleanup.policy", "compact"), ("segment.bytes", "4194304")];
    super::topics::ensure(cluster, scout, TOPIC, 1, &settings)
}

/// The last committed sequence under `key`, or 0. The sink's own transactions must have ended.
pub(super) fn read(
    cluster: &Cluster,
    scout: &KafkaConsumer,
    group: &str,
    key: &str,
) -> Result<u64> {
    // Another job's open transaction hides what follows it, so the end is the high watermark.
    let id = (TOPIC.to_owned(), PARTITION);
    let end = patiently(|| offsets_at(scout, [&id], Offset::End))
        .map_err(|e| cluster.explain_for(scout, &e))?[&id];
    if end == 0 {
        return Ok(0);
    }
    let fixed = [
        ("group.id", group),
        ("isolation.level", "read_committed"),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "true"),
        ("fetch.wait.max.ms", "10"),
    ];
    let reader: KafkaConsumer = cluster.connect(&[], &fixed, Listener::default())?;
    let mut assignment = TopicPartitionList::new();
    assignment
        .add_partition_offset(TOPIC, PARTITION, Offset::Beginning)
        .map_err(Error::failed)?;
    reader.assign(&assignment).map_err(Error::failed)?;
    let (mut sequence, mut last_progress) = (0, Instant::now());
    loop {
        if let Some(Ok(message)) = reader.poll(Duration::from_millis(20)) {
            last_progress = Instant::now();
            if message.key() == Some(key.as_bytes()) {
                let text = str::from_utf8(message.payload().unwrap_or(b"0")).ok();
                let damaged = || {
                    Error::Failed(format!(
                        "`{TOPIC}` holds a value for `{key}` that is no step"
                    ))
                };
                sequence = text
                    .and_then(|text| text.parse().ok())
                    .ok_or_else(damaged)?;
            }
            if message.offset() < end {
                continue;
            }
        }
        let position = reader.position().map_err(Error::failed)?;
        if position
            .elements()
            .iter()
            .any(|at| matches!(at.offset(), Offset::Offset(offset) if offset >= end))
        {
            return Ok(sequence);
        }
        if last_progress.elapsed() > STALL {
            let brokers = &cluster.brokers;
            return Err(Error::Outage(format!(
                "`{TOPIC}` at {brokers} cannot be read to its end; another job's transaction may be \
                 open. If this lasts, look for a hanging one with kafka-transactions.sh find-hanging"
            )));
        }
    }
}

/// A topic that was just created takes a moment to get its leader.
pub(super) fn patiently<T>(
    mut ask: impl FnMut() -> Result<T, KafkaError>,
) -> Result<T, KafkaError> {
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    loop {
        match ask() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(50)),
            answer => return answer,
        }
    }
}

//! One Kafka partition, read in batches.

use std::sync::Arc;

use rdkafka::error::RDKafkaErrorCode;

use super::client::PartitionId;
use super::ffi::{Message, Messages, Queue};
use crate::engine::{Header, MAX_CHUNK_BYTES, Partition, Polled, Position, Record, Records, Waker};
use crate::{Error, Result};

/// A chunk aims at this much memory, so that it is still in the cache when it is freed.
const CHUNK_BYTES: usize = 256 << 10;
/// What librdkafka allocates for each message.
const MESSAGE_OVERHEAD_BYTES: usize = 256;

pub(super) fn partition_name((topic, partition): &PartitionId) -> String {
    format!("{topic}/{partition}")
}

pub(super) struct KafkaPartition {
    pub id: Arc<PartitionId>,
    pub source: String,
    /// 0 if the broker has no topic ids.
    pub topic_id: u128,
    pub queue: Queue,
    pub offset: i64,
    /// Where to finish, if anywhere.
    pub end: Option<i64>,
    /// How many messages to take at once. It follows their size.
    pub batch: usize,
    /// What was taken and did not fit in the last chunk.
    pub surplus: Option<Messages>,
}

impl KafkaPartition {
    /// Moves past `message`, and says whether it is a record to hand on.
    #[inline]
    fn pass(&mut self, message: &Message) -> Result<bool> {
        let end = self.end.unwrap_or(i64::MAX);
        let Some((code, text)) = message.event() else {
            self.offset = (message.offset() + 1).min(end);
            return Ok(message.offset() < end);
        };
        let (name, text) = (partition_name(&self.id), String::from_utf8_lossy(text));
        match code {
            // Transaction markers and compacted records take offsets but are never delivered.
            RDKafkaErrorCode::PartitionEOF => {
                self.offset = self.offset.max(message.offset().min(end))
            }
            RDKafkaErrorCode::AutoOffsetReset => {
                return Err(Error::Failed(format!(
                    "partition {name} no longer has offset {}: records were deleted before they \
                     were read, or the topic was replaced. To accept that and go on from its \
                     first record, run with --reset {}",
                    self.offset, self.source
                )));
            }
            RDKafkaErrorCode::BadMessage
            | RDKafkaErrorCode::BadCompression
            | RDKafkaErrorCode::NotImplemented
            | RDKafkaErrorCode::MessageSizeTooLarge
            | RDKafkaErrorCode::TopicAuthorizationFailed => {
                // librdkafka would skip some of these, and lose their records.
                return Err(Error::Failed(format!(
                    "partition {name} cannot be read at offset {}: {text}",
                    self.offset
                )));
            }
            _ => tracing::warn!(partition = name, cause = %text, "a fetch failed; retrying"),
        }
        Ok(false)
    }
}

impl Partition for KafkaPartition {
    fn name(&self) -> String {
        partition_name(&self.id)
    }

    fn poll(&mut self) -> Result<Polled> {
        loop {
            if self.end.is_some_and(|end| self.offset >= end) {
                return Ok(Polled::Finished);
            }
            let mut messages = (self.surplus.take()).unwrap_or_else(|| self.queue.take(self.batch));
            self.surplus = messages.split_after(MAX_CHUNK_BYTES);
            if messages.as_slice().is_empty() {
                return Ok(Polled::Pending);
            }
            let (mut failure, mut bytes) = (None, 0);
            messages.retain(|message| {
                bytes += message.size() + MESSAGE_OVERHEAD_BYTES;
                self.pass(message).unwrap_or_else(|error| {
                    failure.get_or_insert(error);
                    false
                })
            });
            if let Some(failure) = failure {
                return Err(failure);
            }
            let count = messages.as_slice().len();
            if count > 0 {
                self.batch = (CHUNK_BYTES * count / bytes).max(1);
                return Ok(Polled::Records(Box::new(KafkaRecords {
                    messages,
                    id: self.id.clone(),
                    bytes,
                })));
            }
        }
    }

    fn offset(&self) -> i64 {
        self.offset
    }

    fn position(&self) -> Position {
        Position {
            offset: self.offset,
            detail: self.topic_id.to_be_bytes().to_vec(),
        }
    }

    fn wake_with(&mut self, waker: Waker) {
        self.queue.wake_with(waker);
    }
}

struct KafkaRecords {
    messages: Messages,
    id: Arc<PartitionId>,
    bytes: usize,
}

impl Records for KafkaRecords {
    fn records(&self) -> Vec<Record<'_>> {
        let mut records = Vec::with_capacity(self.count());
        records.extend(self.messages.as_slice().iter().filter_map(Message::record));
        records
    }

    fn tombstones(&self) -> Vec<Record<'_>> {
        let messages = self.messages.as_slice().iter();
        messages.filter_map(Message::tombstone).collect()
    }

    fn count(&self) -> usize {
        self.messages.as_slice().len()
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn origin(&self) -> (&str, i32) {
        (&self.id.0, self.id.1)
    }

    fn headers(&self, offset: i64) -> Vec<Header<'_>> {
        let messages = self.messages.as_slice();
        let found = messages.binary_search_by_key(&offset, Message::offset);
        found.map_or(Vec::new(), |index| messages[index].headers())
    }

    fn locate(&self, offset: i64) -> String {
        format!("{}@{offset}", partition_name(&self.id))
    }
}

//! A record together with where it came from.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::engine::{Header, Record, Records};
use crate::format::Text;
use crate::time::Time;

/// A [`Record`] in its source's buffer, with its topic, partition and headers.
pub struct Envelope<'a> {
    pub(super) record: &'a Record<'a>,
    pub(super) chunk: &'a dyn Records,
}

impl<'a> Envelope<'a> {
    /// Its topic, or its file.
    pub fn topic(&self) -> &'a str {
        self.chunk.origin().0
    }

    /// Its partition in that topic.
    pub fn partition(&self) -> i32 {
        self.chunk.origin().1
    }

    /// Its headers, in the order written. They cost nothing until this is called.
    pub fn headers(&self) -> Vec<Header<'a>> {
        self.chunk.headers(self.record.offset)
    }
}

impl<'a> Deref for Envelope<'a> {
    type Target = Record<'a>;

    #[inline]
    fn deref(&self) -> &Record<'a> {
        self.record
    }
}

/// A copy of a whole record, like Kafka's `ConsumerRecord`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KafkaRecord {
    /// Its topic.
    pub topic: Text,
    /// Its partition in that topic.
    pub partition: i32,
    /// Its offset in that partition.
    pub offset: i64,
    /// Kafka's timestamp, in milliseconds since the epoch.
    pub timestamp: Option<Time>,
    /// Its key.
    #[serde(with = "serde_bytes")]
    pub key: Option<Vec<u8>>,
    /// Its value. Tombstones, which have none, are not delivered.
    #[serde(with = "serde_bytes")]
    pub value: Vec<u8>,
    /// Names and values, in the order written. In a name, bytes that are not UTF-8 become U+FFFD.
    pub headers: Vec<(Text, Option<Vec<u8>>)>,
}

impl From<&Envelope<'_>> for KafkaRecord {
    fn from(envelope: &Envelope<'_>) -> Self {
        let copy = |Header { name, value }| {
            (
                Text::from(&*String::from_utf8_lossy(name)),
                value.map(<[u8]>::to_vec),
            )
        };
        Self {
            topic: envelope.topic().into(),
            partition: envelope.partition(),
            offset: envelope.offset,
            timestamp: envelope.timestamp,
            key: envelope.key.map(<[u8]>::to_vec),
            value: envelope.value.to_vec(),
            headers: envelope.headers().into_iter().map(copy).collect(),
        }
    }
}

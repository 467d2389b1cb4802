//! The topic of a distributed job: one partition for each shard, which holds what is sent to it.
//!
//! Readers are sent nothing, so the first one's partition carries notices.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::admin::AdminClient;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::{Cluster, KafkaConsumer, Listener, REQUEST_TIMEOUT, offsets_at};
use super::step_ids::patiently;
use super::{KafkaSink, KafkaSource, Start, topics};
use crate::engine::{Notice, Replica};
use crate::{Error, Result, state};

/// The shard whose partition carries notices.
pub(crate) const NOTICES: usize = 0;

#[derive(Clone)]
pub(crate) struct ShuffleTopic {
    pub(super) cluster: Cluster,
    pub name: String,
}

impl ShuffleTopic {
    /// On the cluster that `source` reads.
    pub fn new(source: &Replica, job: &str, life: u64) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
        let job: String = job.chars().map(plain).collect();
        Self {
            cluster: Cluster::of(source),
            name: format!("{}shuffle_{job}_{life:016x}", topics::PREFIX),
        }
    }

    pub fn create(&self, shards: usize) -> Result<()> {
        let scout = self.cluster.scout()?;
        let settings = [
            // Only its readers know what they have taken.
            ("retention.ms", "-1"),
            ("retention.bytes", "-1"),
            ("cleanup.policy", "delete"),
            // Trimming frees whole segments.
            ("segment.bytes", "33554432"),
            ("max.message.bytes", "2097152"),
        ];
        topics::ensure(&self.cluster, &scout, &self.name, shards, &settings)?;
        let ids: Vec<_> = (0..shards as i32)
            .map(|it| (self.name.clone(), it))
            .collect();
        let led = patiently(|| offsets_at(&scout, &ids, Offset::End));
        led.map(drop)
            .map_err(|error| self.cluster.explain_for(&scout, &error))
    }

    pub fn admin(&self) -> Result<ShuffleAdmin> {
        Ok(ShuffleAdmin {
            client: self.cluster.connect(&[], &[], Listener::default())?,
            topic: self.name.clone(),
        })
    }

    /// Reads one of its partitions.
    pub fn source(&self) -> KafkaSource {
        let settings = [
            ("isolation.level", "read_committed"),
            // With one partition, a fetch may wait for long and hold up nothing.
            ("fetch.wait.max.ms", "500"),
            ("max.partition.fetch.bytes", "1000000"),
            ("queued.max.messages.kbytes", "2048"),
        ];
        let source = KafkaSource::new(&self.cluster.brokers, [&self.name]).start(Start::Earliest);
        (self.properties().chain(settings)).fold(source, |it, (key, value)| it.property(key, value))
    }

    pub fn sink(&self) -> KafkaSink {
        let sink = KafkaSink::new(&self.cluster.brokers, &self.name).shuffling();
        let sink = sink.property("compression.type", "lz4");
        let sink = (self.properties()).fold(sink, |it, (key, value)| it.property(key, value));
        // A topic that was deleted must not come back with the broker's partitions and retention.
        sink.property("allow.auto.create.topics", "false")
    }

    fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        let properties = self.cluster.properties.iter();
        properties.map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Hears the notices that are posted from now on.
    pub(super) fn notices(&self, group: &str) -> Result<Notices> {
        let fixed = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "latest"),
            ("fetch.wait.max.ms", "500"),
        ];
        let consumer: KafkaConsumer = self.cluster.connect(&[], &fixed, Listener::default())?;
        let mut assignment = TopicPartitionList::new();
        assignment
            .add_partition_offset(&self.name, NOTICES as i32, Offset::End)
            .and_then(|()| consumer.assign(&assignment))
            .map_err(Error::failed)?;
        // Notices are repeated, so none is worth waiting for.
        let fixed = [
            ("acks", "1"),
            ("linger.ms", "0"),
            ("message.timeout.ms", "2000"),
            ("allow.auto.create.topics", "false"),
        ];
        Ok(Notices {
            producer: self.cluster.connect(&[], &fixed, Listener::default())?,
            consumer,
            topic: self.name.clone(),
            offset: 0,
        })
    }
}

pub(crate) struct ShuffleAdmin {
    client: AdminClient<Listener>,
    topic: String,
}

impl ShuffleAdmin {
    /// Deletes what each shard has before its offset.
    pub fn trim(&self, offsets: &BTreeMap<usize, i64>) -> Result<(), KafkaError> {
        let mut before = TopicPartitionList::new();
        for (shard, offset) in offsets {
            before.add_partition_offset(&self.topic, *shard as i32, Offset::Offset(*offset))?;
        }
        let request = self
            .client
            .delete_records(&before, &topics::admin_options());
        let replies = futures::executor::block_on(request)?;
        replies.elements().iter().try_for_each(|it| it.error())
    }

    pub fn delete(&self) -> Result<(), KafkaError> {
        let request = (self.client).delete_topics(&[&self.topic], &topics::admin_options());
        match futures::executor::block_on(request)?.pop() {
            Some(Err((_, code))) => Err(KafkaError::AdminOp(code)),
            _ => Ok(()),
        }
    }
}

impl ProducerContext for Listener {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

pub(crate) struct Notices {
    producer: BaseProducer<Listener>,
    consumer: KafkaConsumer,
    topic: String,
    /// That of the last one heard.
    pub offset: i64,
}

impl Notices {
    pub fn post(&self, shard: usize, notice: &Notice) -> Result<()> {
        let mut bytes = Vec::new();
        state::encode(&mut bytes, &(shard, notice))?;
        let record = BaseRecord::<(), _>::to(&self.topic).partition(NOTICES as i32);
        if let Err((error, _)) = self.producer.send(record.payload(&bytes)) {
            tracing::debug!(shard, "a notice was not posted: {error}");
        }
        Ok(())
    }

    /// Waits no longer than `patience` for the first.
    pub fn hear(&mut self, mut patience: Duration) -> Result<Vec<(usize, Notice)>> {
        self.producer.poll(Duration::ZERO);
        let mut notices = Vec::new();
        while let Some(Ok(message)) = self.consumer.poll(std::mem::take(&mut patience)) {
            self.offset = message.offset();
            notices.push(state::decode(&mut message.payload().unwrap_or_default())?);
        }
        Ok(notices)
    }

    pub fn flush(&self) {
        self.producer.flush(REQUEST_TIMEOUT).ok();
    }
}

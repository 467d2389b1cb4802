//! A Kafka topic: filling it, reading it back, and doing to it what operators and retention do.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::{Broker, Event, HANG_DEADLINE, Job, POLL_INTERVAL, Process, poll_until, unique_name};

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub partition: i32,
    pub key: Option<String>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
    /// Kafka's own timestamp. `None` is the time of sending.
    pub timestamp: Option<i64>,
}

impl Record {
    /// A record for partition 0.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self {
            value: Some(value.into()),
            ..Self::default()
        }
    }

    pub fn of(event: &Event) -> Self {
        Self::new(event.to_json().to_string())
    }

    pub fn row(&self) -> Option<Value> {
        self.value
            .as_ref()
            .map(|value| serde_json::from_slice(value).unwrap())
    }
}

/// A record that the test failed to deliver must not pass for one that the job lost.
struct ExpectDelivery;

impl ClientContext for ExpectDelivery {}

impl ProducerContext for ExpectDelivery {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            assert!(
                std::thread::panicking(),
                "the test's record was not delivered: {error}"
            );
        }
    }
}

pub struct Topic {
    pub name: String,
    pub partitions: i32,
    broker: Broker,
    producer: BaseProducer<ExpectDelivery>,
}

/// Administration.
impl Topic {
    /// A new topic on the shared broker, deleted when dropped.
    pub fn new(partitions: i32) -> Self {
        Broker::shared().topic(partitions)
    }

    pub fn with_settings(partitions: i32, settings: &[(&str, &str)]) -> Self {
        Self::create(
            &Broker::shared(),
            &unique_name("topic"),
            partitions,
            settings,
        )
    }

    pub fn create(broker: &Broker, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let mut request = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        request.config = settings.to_vec();
        let admin = admin(broker);
        poll_until("an earlier topic of this name to go", || {
            match block_on(admin.create_topics([&request], &admin_options()))
                .unwrap()
                .remove(0)
            {
                Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => false,
                result => result.map(|_| true).unwrap(),
            }
        });
        let topic = Self::existing(broker, name, partitions);
        topic.wait_for_partitions();
        topic
    }

    pub fn existing(broker: &Broker, name: &str, partitions: i32) -> Self {
        let producer = producer(broker, None);
        Self {
            name: name.to_owned(),
            partitions,
            broker: broker.clone(),
            producer,
        }
    }

    /// Deletes the topic, and creates an empty one of the same name.
    pub fn replace(self) -> Self {
        let (broker, name, partitions) = (self.broker.clone(), self.name.clone(), self.partitions);
        drop(self);
        Self::create(&broker, &name, partitions, &[])
    }

    pub fn grow_to(&mut self, partitions: i32) {
        let request = NewPartitions::new(&self.name, partitions as usize);
        let results = block_on(admin(&self.broker).create_partitions([&request], &admin_options()));
        results.unwrap().remove(0).unwrap();
        self.partitions = partitions;
        self.wait_for_partitions();
        // The old producer would refuse partitions that it has not heard of.
        self.producer = producer(&self.broker, None);
    }

    /// Moves a partition's start, as retention does.
    pub fn delete_records_before(&self, partition: i32, offset: i64) {
        let mut request = TopicPartitionList::new();
        request
            .add_partition_offset(&self.name, partition, Offset::Offset(offset))
            .unwrap();
        let result = block_on(admin(&self.broker).delete_records(&request, &admin_options()));
        result.unwrap().elements()[0].error().unwrap();
    }

    pub fn source_keys(&self) -> Value {
        json!({
            "type": "kafka", "brokers": self.broker.address, "topics": [self.name],
            "format": "json", "columns": Event::COLUMNS,
        })
    }

    pub fn sink_keys(&self) -> Value {
        json!({"type": "kafka", "brokers": self.broker.address, "topic": self.name})
    }

    fn wait_for_partitions(&self) {
        let consumer = self.consumer("harness", "read_uncommitted");
        poll_until("the topic's partitions", || {
            let metadata = consumer
                .fetch_metadata(Some(&self.name), HANG_DEADLINE)
                .unwrap();
            metadata.topics()[0].partitions().len() == self.partitions as usize
        });
        self.ends_seen_by(&consumer);
    }
}

/// Writing. Every method returns once the broker has the records.
impl Topic {
    pub fn send_records(&self, records: impl IntoIterator<Item = Record>) {
        deliver(&self.producer, &self.name, records);
    }

    /// Spreads the events over the partitions by their ids.
    pub fn send(&self, events: &[Event]) {
        self.send_records(events.iter().map(|event| self.spread(event)));
    }

    pub fn send_to(&self, partition: i32, events: &[Event]) {
        self.send_records(events.iter().map(|event| Record {
            partition,
            ..Record::of(event)
        }));
    }

    pub fn spread(&self, event: &Event) -> Record {
        Record {
            partition: (event.id % i64::from(self.partitions)) as i32,
            ..Record::of(event)
        }
    }

    /// Sends the events in a transaction, and leaves it open.
    pub fn send_in_transaction(&self, partition: i32, events: &[Event]) -> Transaction {
        let producer = producer(&self.broker, Some(&unique_name("transaction")));
        producer.init_transactions(HANG_DEADLINE).unwrap();
        producer.begin_transaction().unwrap();
        let records = events.iter().map(|event| Record {
            partition,
            ..Record::of(event)
        });
        deliver(&producer, &self.name, records);
        Transaction(producer)
    }
}

pub struct Transaction(BaseProducer<ExpectDelivery>);

impl Transaction {
    pub fn commit(self) {
        self.0.commit_transaction(HANG_DEADLINE).unwrap();
    }

    pub fn abort(self) {
        self.0.abort_transaction(HANG_DEADLINE).unwrap();
    }
}

/// Reading.
impl Topic {
    /// What a `read_committed` consumer sees, once no transaction is open.
    pub fn records(&self) -> Vec<Record> {
        // A commit returns before its markers are written.
        self.wait_for_transactions_to_end();
        let consumer = self.consumer("harness", "read_committed");
        consumer
            .assign(&self.all_partitions(Offset::Beginning))
            .unwrap();
        let deadline = Instant::now() + HANG_DEADLINE;
        let mut unfinished: Vec<_> = (0..self.partitions).collect();
        let mut records = Vec::new();
        while !unfinished.is_empty() {
            assert!(Instant::now() < deadline, "gave up reading {}", self.name);
            match consumer.poll(POLL_INTERVAL) {
                None => {}
                Some(Err(KafkaError::PartitionEOF(ended))) => unfinished.retain(|p| *p != ended),
                Some(message) => {
                    let message = message.unwrap();
                    records.push(Record {
                        partition: message.partition(),
                        key: message.key_view::<str>().map(|key| key.unwrap().to_owned()),
                        value: message.payload().map(<[u8]>::to_vec),
                        timestamp: message.timestamp().to_millis(),
                    });
                }
            }
        }
        records
    }

    pub fn rows(&self) -> Vec<Value> {
        self.records()
            .iter()
            .map(|record| record.row().expect("a tombstone"))
            .collect()
    }

    /// What compaction would leave: the last row of each key that no tombstone follows.
    pub fn latest_by_key(&self) -> BTreeMap<String, Value> {
        let latest: BTreeMap<_, _> = self
            .records()
            .iter()
            .map(|record| (record.key.clone().unwrap(), record.row()))
            .collect();
        latest
            .into_iter()
            .filter_map(|(key, row)| Some((key, row?)))
            .collect()
    }

    /// A check, cheap to repeat, of whether a transaction on this topic is open.
    pub fn open_transaction_probe(&self) -> impl Fn() -> bool {
        let all = self.consumer("harness", "read_uncommitted");
        let stable = self.consumer("harness", "read_committed");
        move || {
            let written = self.ends_seen_by(&all);
            self.ends_seen_by(&stable)
                .iter()
                .zip(written)
                .any(|(stable, end)| *stable < end)
        }
    }

    pub fn wait_for_transactions_to_end(&self) {
        let is_open = self.open_transaction_probe();
        poll_until("open transactions to end", || !is_open());
    }

    pub fn end_offsets(&self) -> Vec<i64> {
        self.ends_seen_by(&self.consumer("harness", "read_uncommitted"))
    }

    /// The offsets that `job` has committed to its consumer group, with 0 for none.
    pub fn group_offsets(&self, job: &Job) -> Vec<i64> {
        let consumer = self.consumer(&job.name, "read_committed");
        let mut offsets = None;
        poll_until("the group's coordinator", || {
            offsets = self.committed_by(&consumer);
            offsets.is_some()
        });
        offsets.unwrap()
    }

    /// Waits until the running `job` has checkpointed all that the topic holds now.
    #[track_caller]
    pub fn wait_until_consumed(&self, job: &Job, process: &mut Process) {
        self.wait_for_transactions_to_end();
        let ends = Some(self.end_offsets());
        let consumer = self.consumer(&job.name, "read_committed");
        process.wait_until("the group to reach the end", |_| {
            self.committed_by(&consumer) == ends
        });
    }

    fn committed_by(&self, consumer: &BaseConsumer) -> Option<Vec<i64>> {
        let request = self.all_partitions(Offset::Invalid);
        let committed = consumer.committed_offsets(request, HANG_DEADLINE).ok()?;
        let partitions = committed.elements();
        Some(
            partitions
                .iter()
                .map(|p| p.offset().to_raw().unwrap_or(0).max(0))
                .collect(),
        )
    }

    fn ends_seen_by(&self, consumer: &BaseConsumer) -> Vec<i64> {
        let end_of = |partition| {
            let mut watermarks = None;
            // A partition has no leader just after it is created, or its broker restarted.
            poll_until("a partition's leader", || {
                watermarks = consumer
                    .fetch_watermarks(&self.name, partition, HANG_DEADLINE)
                    .ok();
                if watermarks.is_none() {
                    // Otherwise the client would remember that for minutes.
                    let _ = consumer.fetch_metadata(Some(&self.name), HANG_DEADLINE);
                }
                watermarks.is_some()
            });
            watermarks.unwrap().1
        };
        (0..self.partitions).map(end_of).collect()
    }

    fn all_partitions(&self, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in 0..self.partitions {
            list.add_partition_offset(&self.name, partition, offset)
                .unwrap();
        }
        list
    }

    /// It never joins `group` or commits to it.
    fn consumer(&self, group: &str, isolation: &str) -> BaseConsumer {
        let mut config = self.broker.client_config();
        config
            .set("group.id", group)
            .set("isolation.level", isolation)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "10");
        config.create().unwrap()
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        if self.broker.is_shared {
            let _ = block_on(admin(&self.broker).delete_topics(&[&self.name], &admin_options()));
        }
    }
}

fn admin(broker: &Broker) -> AdminClient<DefaultClientContext> {
    broker.client_config().create().unwrap()
}

fn admin_options() -> AdminOptions {
    let limit = Some(HANG_DEADLINE / 4);
    AdminOptions::new()
        .operation_timeout(limit)
        .request_timeout(limit)
}

fn producer(broker: &Broker, transactional_id: Option<&str>) -> BaseProducer<ExpectDelivery> {
    let mut config = broker.client_config();
    config.set("enable.idempotence", "true");
    // Java's default. A consumer holds at least one whole batch for each partition.
    config.set("batch.size", "16384");
    if let Some(id) = transactional_id {
        config.set("transactional.id", id);
    }
    config.create_with_context(ExpectDelivery).unwrap()
}

fn deliver(
    producer: &BaseProducer<ExpectDelivery>,
    topic: &str,
    records: impl IntoIterator<Item = Record>,
) {
    // `flush` would take 100 ms at least.
    let wait_for_reports = || {
        let deadline = Instant::now() + HANG_DEADLINE;
        while producer.in_flight_count() > 0 {
            assert!(Instant::now() < deadline, "gave up writing to {topic}");
            producer.poll(Duration::from_millis(1));
        }
    };
    for (sent, record) in records.into_iter().enumerate() {
        let mut message = BaseRecord::<String, Vec<u8>>::to(topic).partition(record.partition);
        message.key = record.key.as_ref();
        message.payload = record.value.as_ref();
        message.timestamp = record.timestamp;
        producer.send(message).map_err(|(error, _)| error).unwrap();
        // Stay well within the producer's queue.
        if sent % 20_000 == 19_999 {
            wait_for_reports();
        }
    }
    wait_for_reports();
}

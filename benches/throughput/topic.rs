//! Fills topics. One that an earlier run filled is used again.

use std::time::Duration;

use futures::executor::block_on;
use panewise::{KafkaSource, Start};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::events::{seed, time_of};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Layout {
    pub partitions: i32,
    pub compression: &'static str,
}

pub const PLAIN: Layout = Layout {
    partitions: 4,
    compression: "none",
};

/// The name of a topic that holds the first `events` of `records`, which are those called `name`.
pub fn filled<R: AsRef<[u8]>>(
    brokers: &str,
    name: &str,
    layout: Layout,
    events: u64,
    records: impl Iterator<Item = R>,
) -> String {
    let Layout {
        partitions,
        compression,
    } = layout;
    let topic = &format!(
        "bench-{name}-{}-{partitions}-{compression}-{events}",
        seed()
    );
    let is_new = create(brokers, topic, partitions);
    let producer: BaseProducer = client(brokers)
        .set("enable.idempotence", "true")
        .set("compression.type", compression)
        .create()
        .unwrap();
    if is_new {
        eprintln!("filling {topic}");
        for (record, event) in records.zip(0..events) {
            let partition = (event % partitions as u64) as i32;
            let mut unsent = BaseRecord::<(), _>::to(topic)
                .partition(partition)
                .timestamp(time_of(event))
                .payload(record.as_ref());
            while let Err((_, again)) = producer.send(unsent) {
                producer.poll(Duration::from_millis(2));
                unsent = again;
            }
        }
        producer.flush(PATIENCE).unwrap();
    }
    let end = |partition| {
        producer
            .client()
            .fetch_watermarks(topic, partition, PATIENCE)
            .unwrap()
            .1 as u64
    };
    assert_eq!(
        (0..partitions).map(end).sum::<u64>(),
        events,
        "{topic} is half full; restart the broker"
    );
    topic.clone()
}

fn client(brokers: &str) -> ClientConfig {
    ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .clone()
}

fn admin(brokers: &str) -> AdminClient<DefaultClientContext> {
    client(brokers).create().unwrap()
}

/// Says whether the topic is new.
pub fn create(brokers: &str, topic: &str, partitions: i32) -> bool {
    let new =
        NewTopic::new(topic, partitions, TopicReplication::Fixed(1)).set("retention.ms", "-1");
    block_on(admin(brokers).create_topics([&new], &AdminOptions::new())).unwrap()[0].is_ok()
}

/// Counts a topic's committed records, and deletes it.
pub fn count_and_delete(brokers: &str, topic: &str) -> u64 {
    let mut count = 0;
    let source = KafkaSource::new(brokers, [topic]).start(Start::Earliest);
    crate::programs::consume(source, |_| count += 1);
    block_on(admin(brokers).delete_topics(&[topic], &AdminOptions::new())).unwrap();
    count
}

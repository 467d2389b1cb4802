//! Creates the topics that panewise keeps for itself.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::client::{Cluster, KafkaConsumer, Listener, REQUEST_TIMEOUT};
use crate::Result;

/// Starts the name of each. A source's pattern never matches them.
pub(super) const PREFIX: &str = "_panewise_";

pub(super) fn admin_options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(Duration::from_secs(10)))
        .operation_timeout(Some(REQUEST_TIMEOUT))
}

/// Creates a topic if it is missing. Left to the broker, it would not get these `settings`.
pub(super) fn ensure(
    cluster: &Cluster,
    scout: &KafkaConsumer,
    name: &str,
    partitions: usize,
    settings: &[(&str, &str)],
) -> Result<()> {
    let metadata = scout.fetch_metadata(Some(name), REQUEST_TIMEOUT);
    let metadata = metadata.map_err(|error| cluster.explain_for(scout, &error))?;
    if metadata.topics().iter().any(|it| it.error().is_none()) {
        return Ok(());
    }
    let replicas = TopicReplication::Fixed(metadata.brokers().len().clamp(1, 3) as i32);
    let topic = NewTopic {
        config: settings.to_vec(),
        ..NewTopic::new(name, partitions as i32, replicas)
    };
    let admin: AdminClient<Listener> = cluster.connect(&[], &[], Listener::default())?;
    let replies = futures::executor::block_on(admin.create_topics([&topic], &admin_options()));
    match replies
        .map_err(|error| cluster.explain_for(scout, &error))?
        .pop()
    {
        Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => Err(cluster
            .explain_for(scout, &KafkaError::AdminOp(code))
            .within(format!("creating topic `{name}`"))),
        _ => Ok(()),
    }
}

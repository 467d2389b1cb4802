//! The consumer group that deals a distributed job's shards out to its processes.
//!
//! A member subscribes to the shuffle topic, and takes the numbers of its partitions for those of
//! its shards. It fetches nothing: each shard has a consumer of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use super::client::{Cluster, Listener, REQUEST_TIMEOUT};
use super::shuffle::{Notices, ShuffleTopic};
use crate::engine::Replica;
use crate::{Error, Result};

const SESSION_TIMEOUT: (&str, &str) = ("session.timeout.ms", "10000");

/// One for each job, whichever checkpoint it has.
pub(crate) struct Group {
    cluster: Cluster,
    pub name: String,
}

impl Group {
    /// On the cluster that `source` reads.
    pub fn new(source: &Replica, job: &str) -> Self {
        Self {
            cluster: Cluster::of(source),
            name: format!("panewise/{job}/shards"),
        }
    }

    /// How long a process that has died stays a member.
    pub fn session_timeout(&self) -> Duration {
        let given = self.cluster.properties.get(SESSION_TIMEOUT.0);
        let millis = given.map_or(SESSION_TIMEOUT.1, String::as_str).parse();
        Duration::from_millis(millis.unwrap_or_default())
    }

    /// The hosts of its members, other than those that joined with `badge`.
    pub fn members_without(&self, badge: Option<&str>) -> Result<Vec<String>> {
        let scout = self.cluster.scout()?;
        let groups = scout.fetch_group_list(Some(&self.name), REQUEST_TIMEOUT);
        let groups = groups.map_err(|error| self.cluster.explain_for(&scout, &error))?;
        let members = groups.groups().iter().flat_map(|group| group.members());
        // Kafka tells subscriptions only between rebalances, so the client's id has the badge.
        let others = members.filter(|it| badge.is_none_or(|own| !it.client_id().ends_with(own)));
        Ok(others
            .map(|it| it.client_host().trim_start_matches('/').to_owned())
            .collect())
    }

    /// Members that can work together have the same `badge`.
    pub fn join(&self, topic: &ShuffleTopic, badge: &str) -> Result<(Membership, Notices)> {
        // Shards are dealt out in the order of ids, so older members keep their place.
        let client = format!("{:016x}{badge}", jiff::Timestamp::now().as_nanosecond());
        let defaults = [SESSION_TIMEOUT, ("heartbeat.interval.ms", "500")];
        let fixed = [
            ("group.id", self.name.as_str()),
            ("client.id", &client),
            ("group.protocol", "classic"),
            // Neighbours do the same work, and this gives them to different members.
            ("partition.assignment.strategy", "roundrobin"),
            ("enable.auto.commit", "false"),
        ];
        let consumer: BaseConsumer<Assignment> =
            self.cluster
                .connect(&defaults, &fixed, Assignment::default())?;
        consumer.subscribe(&[&topic.name]).map_err(Error::failed)?;
        let membership = Membership {
            cluster: self.cluster.clone(),
            consumer,
        };
        Ok((membership, topic.notices(&self.name)?))
    }
}

/// Dropping it leaves the group.
pub(crate) struct Membership {
    cluster: Cluster,
    consumer: BaseConsumer<Assignment>,
}

impl Membership {
    /// This member's shards. It has none to speak of while the group is being dealt out again.
    pub fn shards(&self) -> Result<Option<BTreeSet<usize>>> {
        let context = self.consumer.context();
        match self.consumer.poll(Duration::ZERO) {
            Some(Err(error)) => Err(self.cluster.explain(&error, &context.listener)),
            _ => Ok(context.shards.lock().clone()),
        }
    }
}

#[derive(Default)]
struct Assignment {
    listener: Listener,
    shards: Mutex<Option<BTreeSet<usize>>>,
}

impl ClientContext for Assignment {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.listener.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.listener.error(error, reason);
    }
}

impl ConsumerContext for Assignment {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let is_assigned = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let partitions = partitions.elements();
        let numbers = partitions.iter().map(|it| it.partition() as usize);
        *self.shards.lock() = is_assigned.then(|| numbers.collect());
        // librdkafka goes on only once it has been told what to fetch.
        let answered = match is_assigned {
            true => consumer.assign(&TopicPartitionList::new()),
            false => consumer.unassign(),
        };
        if let Err(error) = answered {
            self.listener.error(error, "a rebalance was not completed");
        }
    }
}

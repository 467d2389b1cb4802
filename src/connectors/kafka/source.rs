//! Finds a source's partitions, and where each is to start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use regex::Regex;

use super::client::{
    Cluster, KafkaConsumer, Listener, PartitionId, REQUEST_TIMEOUT, offsets_at, serve_events,
};
use super::ffi::{self, Queue};
use super::partition::{KafkaPartition, partition_name};
use crate::engine::{Opening, Partition, Replica, Source, Survey};
use crate::time::Time;
use crate::{Error, Result};

/// How many records all partitions may prefetch together, and how many bytes.
const PREFETCH: (usize, usize) = (20_000, 8 << 20);
/// Only one partition in a fetch gets a producer's batch that is larger than its share, so smaller
/// shares would have a topic of many partitions read one batch at a time.
const LEAST_FETCH_BYTES: usize = 64 << 10;
/// Listing every topic is heavy on a large cluster, so a pattern is matched only this often.
const SURVEYS_PER_LISTING: u32 = 5;

/// Where a source begins in its first run. Later runs go on from the checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// At the oldest record.
    Earliest,
    /// After the newest record.
    Latest,
    /// At the first record whose Kafka timestamp is not before this many milliseconds since the epoch.
    At(Time),
}

#[derive(Debug, Clone)]
enum Topics {
    Listed(Vec<String>),
    Matching(String),
}

/// Reads Kafka topics. New partitions are found unaided, and read from their first record.
pub struct KafkaSource {
    cluster: Cluster,
    topics: Topics,
    start: Option<Start>,
    session: Option<Session>,
}

struct Session {
    opening: Opening,
    scout: KafkaConsumer,
    fetcher: Arc<KafkaConsumer>,
    /// The partitions being read, and their topics' ids.
    assigned: BTreeMap<PartitionId, u128>,
    /// Where each of those was last seen to end.
    ends: BTreeMap<String, i64>,
    /// Topics that matched the pattern, and have been deleted since.
    deleted: BTreeSet<String>,
    surveys: u32,
    /// The offsets that the checkpoint has now, and had at the last survey.
    stored: [BTreeMap<String, i64>; 2],
}

impl KafkaSource {
    /// Reads `topics` from `brokers`, a list of `host:port` with commas between.
    pub fn new(
        brokers: impl Into<String>,
        topics: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self::of(
            brokers.into(),
            Topics::Listed(topics.into_iter().map(Into::into).collect()),
        )
    }

    /// Reads every topic whose whole name matches a regular expression, also those created later.
    pub fn matching(brokers: impl Into<String>, pattern: impl Into<String>) -> Self {
        Self::of(brokers.into(), Topics::Matching(pattern.into()))
    }

    fn of(brokers: String, topics: Topics) -> Self {
        Self {
            cluster: Cluster::new(brokers),
            topics,
            start: None,
            session: None,
        }
    }

    /// Sets where the first run begins. The default is [`Start::Earliest`] under event time, and
    /// otherwise [`Start::Latest`], as in Spark.
    pub fn start(self, start: Start) -> Self {
        Self {
            start: Some(start),
            ..self
        }
    }

    /// Sets one of librdkafka's properties.
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.cluster.properties.insert(key.into(), value.into());
        self
    }

    /// Says what is wrong with a property, without connecting.
    #[cfg(feature = "sql")]
    pub(crate) fn check_property(key: &str, value: &str) -> Result<(), String> {
        Cluster::check_property(key, value)
    }

    /// The partitions that exist now, each with its topic's id.
    fn discover(&self, scout: &KafkaConsumer) -> Result<BTreeMap<PartitionId, u128>> {
        let unreachable = |error| self.cluster.explain_for(scout, &error);
        let (requests, pattern) = match &self.topics {
            Topics::Listed(topics) => (
                topics.iter().map(|topic| Some(topic.as_str())).collect(),
                None,
            ),
            Topics::Matching(pattern) => {
                let whole = Regex::new(&format!("^(?:{pattern})$"));
                (
                    vec![None],
                    Some(whole.map_err(|error| {
                        Error::invalid(error.to_string(), "correct the pattern")
                    })?),
                )
            }
        };
        let (mut partitions, mut broker) = (BTreeSet::new(), 0);
        for request in requests {
            let metadata = scout
                .fetch_metadata(request, REQUEST_TIMEOUT)
                .map_err(unreachable)?;
            // Left to itself, librdkafka would ask the controller, which its own mock cluster lacks.
            broker = fastrand::choice(metadata.brokers()).map_or(broker, |broker| broker.id());
            for topic in metadata.topics() {
                let name = topic.name();
                let is_internal = name.starts_with("__") || name.starts_with(super::topics::PREFIX);
                if pattern
                    .as_ref()
                    .is_some_and(|pattern| is_internal || !pattern.is_match(name))
                {
                    continue;
                }
                match topic.error().map(RDKafkaErrorCode::from) {
                    None => partitions
                        .extend(topic.partitions().iter().map(|p| (name.to_owned(), p.id()))),
                    Some(
                        RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::InvalidTopic,
                    ) => {
                        let brokers = &self.cluster.brokers;
                        return Err(Error::Failed(format!(
                            "topic `{name}` does not exist at {brokers}"
                        )));
                    }
                    Some(code) => {
                        return Err(unreachable(KafkaError::MetadataFetch(code))
                            .within(format!("topic `{name}`")));
                    }
                }
            }
        }
        let topics: BTreeSet<&str> = partitions.iter().map(|(topic, _)| topic.as_str()).collect();
        if topics.is_empty() {
            return Ok(BTreeMap::new());
        }
        let ids = ffi::topic_ids(scout, broker, &Vec::from_iter(topics), REQUEST_TIMEOUT);
        let timed_out = || {
            unreachable(KafkaError::MetadataFetch(
                RDKafkaErrorCode::OperationTimedOut,
            ))
        };
        let ids = BTreeMap::from_iter(ids.ok_or_else(timed_out)?);
        Ok(partitions
            .into_iter()
            .map(|id| (id.clone(), ids.get(&id.0).copied().unwrap_or(0)))
            .collect())
    }

    fn connect_fetcher(&self, opening: &Opening, partitions: usize) -> Result<KafkaConsumer> {
        // Each partition has its own queue, so the limits are shared out.
        let partitions = partitions.max(1);
        let all_bytes = PREFETCH.1.min(opening.prefetch_bytes.unwrap_or(usize::MAX));
        let all_records = PREFETCH.0 * all_bytes / PREFETCH.1;
        let queued = (all_records / partitions).clamp(100, 20_000).to_string();
        let bytes = (all_bytes / partitions).clamp(32 << 10, 4 << 20);
        let (queued_kilobytes, fetched) = (
            (bytes >> 10).to_string(),
            (bytes / 2).clamp(LEAST_FETCH_BYTES, 1_000_000).to_string(),
        );
        let defaults = [
            ("group.id", opening.job.as_str()),
            ("check.crcs", "true"),
            ("queued.min.messages", &queued),
            ("queued.max.messages.kbytes", &queued_kilobytes),
            ("max.partition.fetch.bytes", &fetched),
            ("fetch.max.bytes", "1000000"),
            ("fetch.queue.backoff.ms", "5"),
            // A fetch that waits on quiet partitions holds up those that have a backlog.
            ("fetch.wait.max.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
        ];
        let fixed = [
            ("auto.offset.reset", "error"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("allow.auto.create.topics", "false"),
        ];
        self.cluster.connect(&defaults, &fixed, Listener::default())
    }

    /// Starts fetching `found`, each from its stored position or else from `start`.
    fn assign(
        &self,
        session: &mut Session,
        found: BTreeMap<PartitionId, u128>,
        start: Start,
    ) -> Result<Vec<Box<dyn Partition>>> {
        let Session {
            opening,
            scout,
            fetcher,
            assigned,
            ends: known_ends,
            ..
        } = session;
        let ask = |client: &KafkaConsumer, place| {
            offsets_at(client, found.keys(), place)
                .map_err(|error| self.cluster.explain_for(client, &error))
        };
        let (firsts, ends) = (ask(scout, Offset::Beginning)?, ask(scout, Offset::End)?);
        let committed_ends = ask(fetcher, Offset::End)?;
        let starts = match start {
            Start::Earliest => firsts.clone(),
            Start::Latest => committed_ends.clone(),
            Start::At(time) => ask(fetcher, Offset::Offset(time.max(0)))?,
        };
        let mut assignment = TopicPartitionList::new();
        let mut partitions: Vec<Box<dyn Partition>> = Vec::new();
        for (id, topic_id) in &found {
            let resumed = resume(opening, id, *topic_id, firsts[id]..=ends[id])?;
            let offset = resumed
                .or(starts.get(id).copied())
                .unwrap_or(committed_ends[id]);
            if opening.share.owns(&partition_name(id)) {
                assignment
                    .add_partition_offset(&id.0, id.1, Offset::Offset(offset))
                    .map_err(Error::failed)?;
            }
            let queue = Queue::split(fetcher, &id.0, id.1);
            partitions.push(Box::new(KafkaPartition {
                id: Arc::new(id.clone()),
                source: opening.name.clone(),
                topic_id: *topic_id,
                queue: queue.ok_or_else(|| {
                    Error::Failed(format!("partition {} has no queue", partition_name(id)))
                })?,
                offset,
                end: opening.until_end.then(|| committed_ends[id]),
                batch: 64,
                surplus: None,
            }));
        }
        fetcher
            .incremental_assign(&assignment)
            .map_err(Error::failed)?;
        assigned.extend(found);
        known_ends.extend(by_name(ends));
        Ok(partitions)
    }

    fn survey_in(&self, session: &mut Session) -> Result<Survey> {
        serve_events(&session.fetcher);
        session.surveys += 1;
        let mut survey = Survey::default();
        if matches!(self.topics, Topics::Listed(_))
            || session.surveys.is_multiple_of(SURVEYS_PER_LISTING)
        {
            // A broker that has just started may not know its topics yet.
            let deleted = |error: Error| match error {
                Error::Failed(cause) if cause.contains("does not exist") => Error::Outage(cause),
                other => other,
            };
            let mut found = self.discover(&session.scout).map_err(deleted)?;
            for (id, topic_id) in &found {
                if session
                    .assigned
                    .get(id)
                    .is_some_and(|known| is_replaced(*known, *topic_id))
                {
                    return Err(replaced(&session.opening, &id.0));
                }
            }
            session.note_deleted_topics(&found);
            found.retain(|id, _| !session.assigned.contains_key(id));
            if !found.is_empty() && !session.opening.until_end {
                survey.added = self.assign(session, found, Start::Earliest)?;
            }
        }
        // A deleted topic ends where it last did, so once read it turns idle like any other.
        match offsets_at(&session.scout, session.existing(), Offset::End) {
            Ok(ends) => {
                session.ends.extend(by_name(ends));
                survey.ends = session.ends.clone();
                survey.readable_ends = session.readable_ends();
            }
            Err(error) if survey.added.is_empty() => {
                return Err(self.cluster.explain_for(&session.scout, &error));
            }
            // The new partitions are assigned, so they must be handed over.
            Err(_) => {}
        }
        serve_events(&session.scout);
        session.scout.context().all_is_well();
        Ok(survey)
    }
}

impl Session {
    fn note_deleted_topics(&mut self, found: &BTreeMap<PartitionId, u128>) {
        let missing = self.assigned.keys().filter(|id| !found.contains_key(id));
        let deleted: BTreeSet<_> = missing.map(|(topic, _)| topic.clone()).collect();
        for topic in deleted.difference(&self.deleted) {
            tracing::warn!(
                source = self.opening.name,
                topic,
                "a topic was deleted, with any records not yet read"
            );
        }
        self.deleted = deleted;
    }

    /// Asks only of partitions that stand still before their end, as an open transaction makes them.
    fn readable_ends(&mut self) -> BTreeMap<String, i64> {
        let [now, before] = &self.stored;
        let stands_still = |id: &&PartitionId| {
            let name = partition_name(id);
            let offset = now.get(&name);
            offset.is_some() && offset == before.get(&name) && offset < self.ends.get(&name)
        };
        let ends = offsets_at(
            &self.fetcher,
            self.existing().filter(stands_still),
            Offset::End,
        );
        self.stored[1] = now.clone();
        by_name(ends.unwrap_or_default()).collect()
    }

    /// The partitions being read whose topics still exist.
    fn existing(&self) -> impl Iterator<Item = &PartitionId> {
        let assigned = self.assigned.keys();
        assigned.filter(|(topic, _)| !self.deleted.contains(topic))
    }
}

fn by_name(offsets: BTreeMap<PartitionId, i64>) -> impl Iterator<Item = (String, i64)> {
    let offsets = offsets.into_iter();
    offsets.map(|(id, offset)| (partition_name(&id), offset))
}

fn is_replaced(known_id: u128, id: u128) -> bool {
    known_id != 0 && id != 0 && known_id != id
}

fn replaced(opening: &Opening, topic: &str) -> Error {
    Error::Failed(format!(
        "topic `{topic}` was replaced: it is not the one that the checkpoint has offsets for. \
         To read the new one from its first record, run with --reset {}",
        opening.name
    ))
}

/// The stored offset of a partition that now spans `held`, if one is stored.
fn resume(
    opening: &Opening,
    id: &PartitionId,
    topic_id: u128,
    held: std::ops::RangeInclusive<i64>,
) -> Result<Option<i64>> {
    let name = partition_name(id);
    let Some(stored) = opening
        .positions
        .as_ref()
        .and_then(|positions| positions.get(&name))
    else {
        return Ok(None);
    };
    let known_id = <[u8; 16]>::try_from(&stored.detail[..]).map_or(0, u128::from_be_bytes);
    let loss = if is_replaced(known_id, topic_id) || (known_id == 0 && stored.offset > *held.end())
    {
        replaced(opening, &id.0)
    } else if held.contains(&stored.offset) {
        return Ok(Some(stored.offset));
    } else {
        let (first, end) = if stored.offset < *held.start() {
            (stored.offset, *held.start())
        } else {
            (*held.end(), stored.offset)
        };
        Error::Failed(format!(
            "topic `{}` partition {} has lost offsets {first} to {}: the checkpoint is at {}, and \
             the partition now spans {} to {}. To accept the loss and go on, run with --reset {}",
            id.0,
            id.1,
            end - 1,
            stored.offset,
            held.start(),
            held.end(),
            opening.name
        ))
    };
    if !opening.accept_loss {
        return Err(loss);
    }
    let is_cut_short =
        !is_replaced(known_id, topic_id) && known_id != 0 && stored.offset > *held.end();
    let offset = if is_cut_short {
        *held.end()
    } else {
        *held.start()
    };
    tracing::warn!(
        partition = name,
        from = stored.offset,
        to = offset,
        "position reset"
    );
    Ok(Some(offset))
}

impl Source for KafkaSource {
    fn open(&mut self, opening: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        let scout = self.cluster.scout()?;
        let found = self.discover(&scout)?;
        if found.is_empty() {
            tracing::warn!(source = opening.name, "no topic matches the pattern yet");
        }
        let fetcher = Arc::new(self.connect_fetcher(opening, found.len())?);
        let start = match self.start {
            _ if opening.positions.is_some() => Start::Earliest,
            Some(start) => start,
            None if opening.event_time => Start::Earliest,
            None => Start::Latest,
        };
        let mut session = Session {
            opening: opening.clone(),
            scout,
            fetcher,
            assigned: BTreeMap::new(),
            ends: BTreeMap::new(),
            deleted: BTreeSet::new(),
            surveys: 0,
            stored: Default::default(),
        };
        let partitions = self.assign(&mut session, found, start)?;
        self.session = Some(session);
        Ok(partitions)
    }

    fn survey(&mut self) -> Result<Survey> {
        let Some(mut session) = self.session.take() else {
            return Ok(Survey::default());
        };
        let survey = self.survey_in(&mut session);
        self.session = Some(session);
        survey
    }

    fn report_offsets(&mut self, offsets: &BTreeMap<String, i64>) -> Result<()> {
        let Some(session) = &mut self.session else {
            return Ok(());
        };
        session.stored[0] = offsets.clone();
        let mut list = TopicPartitionList::new();
        for id in session.existing() {
            if let Some(offset) = offsets.get(&partition_name(id)) {
                list.add_partition_offset(&id.0, id.1, Offset::Offset(*offset))
                    .map_err(Error::failed)?;
            }
        }
        if list.count() == 0 {
            return Ok(());
        }
        let brokers = &self.cluster.brokers;
        let outage = |error| {
            Error::Outage(format!(
                "Kafka at {brokers} did not take the group's offsets: {error}"
            ))
        };
        session
            .fetcher
            .commit(&list, CommitMode::Sync)
            .map_err(outage)
    }

    fn replica(&self) -> Option<Replica> {
        let source = Self {
            cluster: self.cluster.clone(),
            topics: self.topics.clone(),
            start: self.start,
            session: None,
        };
        Some(Replica {
            source: Box::new(source),
            brokers: self.cluster.brokers.clone(),
            properties: self.cluster.properties.clone(),
        })
    }
}

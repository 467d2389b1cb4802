//! What the source and the sink share: settings, logging and asking for offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::security;
use crate::connectors::tls;
use crate::engine::Replica;
use crate::{Error, Result};

/// How long one request may take before the broker counts as out of reach.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// Properties on which exactly-once rests, and which users therefore cannot set.
const RESERVED: [&str; 8] = [
    "auto.offset.reset",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "enable.idempotence",
    "transactional.id",
    "bootstrap.servers",
    "metadata.broker.list",
];

pub(super) type KafkaConsumer = BaseConsumer<Listener>;

/// A topic and the number of one of its partitions.
pub(super) type PartitionId = (String, i32);

/// The way to a cluster.
#[derive(Clone)]
pub(super) struct Cluster {
    pub brokers: String,
    pub properties: BTreeMap<String, String>,
}

// Properties hold passwords and keys.
impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("brokers", &self.brokers)
            .finish_non_exhaustive()
    }
}

impl Cluster {
    pub fn new(brokers: String) -> Self {
        Self {
            brokers,
            properties: BTreeMap::new(),
        }
    }

    /// The one that `source` reads.
    pub fn of(source: &Replica) -> Self {
        Self {
            brokers: source.brokers.clone(),
            properties: source.properties.clone(),
        }
    }

    /// A client that asks about topics. It sees open transactions, which a fetcher must not.
    pub fn scout(&self) -> Result<KafkaConsumer> {
        let fixed = [
            ("isolation.level", "read_uncommitted"),
            ("allow.auto.create.topics", "false"),
        ];
        self.connect(&[], &fixed, Listener::default())
    }

    /// Says what is wrong with a user's property. The text never holds its value.
    pub fn check_property(key: &str, value: &str) -> Result<(), String> {
        if RESERVED.contains(&key) {
            return Err(format!("`{key}` is set by panewise, and cannot be changed"));
        }
        if let Some(ours) = security::instead_of(key) {
            return Err(format!("`{key}` is for Java's client; here it is {ours}"));
        }
        match ClientConfig::new().set(key, value).create_native_config() {
            Ok(_) => Ok(()),
            Err(KafkaError::ClientConfig(
                rdkafka::types::RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN,
                ..,
            )) => Err(format!("librdkafka has no property `{key}`")),
            Err(_) => Err(format!("librdkafka does not accept this value of `{key}`")),
        }
    }

    /// Makes a client. Users' properties override `defaults`, and `fixed` ones override theirs.
    pub fn connect<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
        context: C,
    ) -> Result<T> {
        security::check(&self.brokers, &self.properties)
            .map_err(|(cause, hint)| Error::invalid(cause, hint))?;
        security::check_files(&self.properties)?;
        let mut config = ClientConfig::new();
        config
            .set("client.id", "panewise")
            .set("reconnect.backoff.max.ms", "2000");
        config
            .set("socket.keepalive.enable", "true")
            .set_log_level(RDKafkaLogLevel::Warning);
        for (key, value) in defaults {
            config.set(*key, *value);
        }
        for (key, value) in &self.properties {
            Self::check_property(key, value)
                .map_err(|cause| Error::invalid(cause, "remove or correct it"))?;
            config.set(key, value);
        }
        for (key, value) in fixed {
            config.set(*key, *value);
        }
        config.set("bootstrap.servers", &self.brokers);
        config.create_with_context(context).map_err(Error::failed)
    }

    /// Sorts an error into one that waiting may cure and one that it will not.
    pub fn explain(&self, error: &KafkaError, listener: &Listener) -> Error {
        let (brokers, code) = (&self.brokers, error.rdkafka_error_code());
        let heard = listener.last_error.lock().take();
        let is_refused = code.is_some_and(is_refusal) || heard.as_ref().is_some_and(|h| h.refuses);
        // A broker that expects another protocol just hangs up, of which librdkafka makes nothing.
        let hangs_up = code == Some(RDKafkaErrorCode::BrokerTransportFailure)
            && !listener.has_worked.load(Ordering::Relaxed);
        let cause = match heard {
            Some(Complaint { reason, .. }) => format!("{reason}{}", security::advice(&reason)),
            None if hangs_up => format!("{error}{}", security::CHECK_PROTOCOL),
            None => error.to_string(),
        };
        match is_refused {
            true => Error::Failed(format!("Kafka at {brokers} refuses the job: {cause}")),
            false => Error::Outage(format!("Kafka at {brokers} is not available: {cause}")),
        }
    }

    /// Like [`Cluster::explain`], after hearing what `consumer` has to say.
    pub fn explain_for(&self, consumer: &KafkaConsumer, error: &KafkaError) -> Error {
        // A poll that is kept busy with log lines times out as if the queue were empty.
        let (has_logged, began) = (&consumer.context().has_logged, Instant::now());
        serve_events(consumer);
        while has_logged.swap(false, Ordering::Relaxed) && began.elapsed() < REQUEST_TIMEOUT {
            serve_events(consumer);
        }
        self.explain(error, consumer.context())
    }
}

fn is_refusal(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        code,
        Authentication
            | SaslAuthenticationFailed
            | TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed
            | InvalidTransactionTimeout
            | UnsupportedFeature
    )
}

struct Complaint {
    reason: String,
    /// Whether waiting cannot cure it.
    refuses: bool,
}

/// Keeps the client's latest complaint, which says more than a time-out does.
#[derive(Default)]
pub(super) struct Listener {
    last_error: Mutex<Option<Complaint>>,
    has_worked: AtomicBool,
    has_logged: AtomicBool,
}

impl Listener {
    /// Forgets complaints, now that a request has worked.
    pub fn all_is_well(&self) {
        *self.last_error.lock() = None;
        self.has_worked.store(true, Ordering::Relaxed);
    }
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        self.has_logged.store(true, Ordering::Relaxed);
        tracing::debug!(facility, "librdkafka: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if let Some(code) = code.filter(|code| *code != RDKafkaErrorCode::AllBrokersDown) {
            let refuses =
                is_refusal(code) && !security::is_lost_handshake(reason) || tls::is_refusal(reason);
            let mut last = self.last_error.lock();
            // The broken connections that follow a refusal say less than it does.
            if refuses || last.as_ref().is_none_or(|last| !last.refuses) {
                let reason = reason.to_owned();
                *last = Some(Complaint { reason, refuses });
            }
        }
    }
}

impl ConsumerContext for Listener {}

/// Empties the consumer's own queue, which holds only events, into its [`Listener`].
pub(super) fn serve_events(consumer: &KafkaConsumer) {
    while consumer.poll(Duration::from_millis(1)).is_some() {}
}

/// Asks where each partition is at `place`: its beginning, its end, or a time.
///
/// A time after a partition's last record gives no entry.
pub(super) fn offsets_at<'a>(
    consumer: &KafkaConsumer,
    partitions: impl IntoIterator<Item = &'a PartitionId>,
    place: Offset,
) -> Result<BTreeMap<PartitionId, i64>, KafkaError> {
    let mut request = TopicPartitionList::new();
    for (topic, partition) in partitions {
        request.add_partition_offset(topic, *partition, place)?;
    }
    if request.count() == 0 {
        return Ok(BTreeMap::new());
    }
    ask_leaders(consumer, request.clone(), place).or_else(|_| {
        // librdkafka trusts its cache for minutes, even if that lacks a partition or its leader.
        let partitions = request.elements();
        for topic in BTreeSet::from_iter(partitions.iter().map(|partition| partition.topic())) {
            consumer.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
        }
        ask_leaders(consumer, request.clone(), place)
    })
}

fn ask_leaders(
    consumer: &KafkaConsumer,
    request: TopicPartitionList,
    place: Offset,
) -> Result<BTreeMap<PartitionId, i64>, KafkaError> {
    let mut offsets = BTreeMap::new();
    for reply in consumer
        .offsets_for_times(request, REQUEST_TIMEOUT)?
        .elements()
    {
        reply.error()?;
        match (reply.offset(), place) {
            (Offset::Offset(offset), _) => {
                offsets.insert((reply.topic().to_owned(), reply.partition()), offset);
            }
            (_, Offset::Offset(_)) => {}
            // librdkafka leaves a partition without a leader unanswered.
            _ => {
                return Err(KafkaError::MetadataFetch(
                    RDKafkaErrorCode::LeaderNotAvailable,
                ));
            }
        }
    }
    Ok(offsets)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_hearing(complaints: &[(RDKafkaErrorCode, &str)]) -> Error {
        let listener = Listener::default();
        for (code, reason) in complaints {
            listener.error(KafkaError::Global(*code), reason);
        }
        let timed_out = KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut);
        Cluster::new("broker".to_owned()).explain(&timed_out, &listener)
    }

    #[test]
    fn a_broker_that_goes_away_during_a_login_is_an_outage() {
        let reason = "SASL PLAIN mechanism handshake failed: Local: Broker transport failure";
        let error = after_hearing(&[(RDKafkaErrorCode::Authentication, reason)]);
        assert!(matches!(error, Error::Outage(_)), "{error}");
    }

    #[test]
    fn a_refusal_is_not_hidden_by_what_follows_it() {
        let error = after_hearing(&[
            (
                RDKafkaErrorCode::Authentication,
                "Invalid username or password",
            ),
            (RDKafkaErrorCode::BrokerTransportFailure, "Disconnected"),
        ]);
        assert!(matches!(error, Error::Failed(cause) if cause.ends_with("password")));
    }
}

//! Writes each step's output and its id in one Kafka transaction.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use super::client::{Cluster, Listener, REQUEST_TIMEOUT};
use super::step_ids;
use crate::engine::{Commit, Encoding, Message, Outcome, Sink, SinkOpening, target_of};
use crate::{Error, Result};

/// How long a transaction may get nowhere before it is given up, and sent again.
const STALL: Duration = Duration::from_secs(10);
/// Each poll lasts its whole timeout, so waiting for deliveries is many short ones.
const POLL: Duration = Duration::from_millis(1);
/// Stands for the message that holds the step's id.
const STEP_ID: usize = usize::MAX;
/// More than Kafka adds to a record in a batch.
const FRAMING_BYTES: usize = 24;
const TOO_LARGE: &str = "it is too large for the size limit, max.message.bytes";
const NOT_VALID: &str = "it is not valid there; a compacted topic needs a key";

/// The index of a message, and why its batch was refused.
type Refusal = (usize, &'static str);

/// Writes each row once to a Kafka topic, as `read_committed` consumers see it.
///
/// Keys choose their partition as they do in Java clients.
pub struct KafkaSink {
    cluster: Cluster,
    topic: String,
    encoding: Encoding,
    /// Whether messages are pieces of frames, whose keys are their partitions.
    is_shuffle: bool,
    /// The most bytes sent before waiting for their delivery, which bounds a batch. A broker
    /// refuses whole batches, so this shrinks until they fit or a bad message travels alone.
    burst: usize,
    opening: SinkOpening,
    /// A session that has fenced off the earlier ones, and has yet to read its id.
    fenced: Option<Session>,
    session: Option<Session>,
}

struct Session {
    producer: BaseProducer<Deliveries>,
    /// The sink's key among the step ids.
    key: String,
}

#[derive(Default)]
struct Deliveries {
    listener: Listener,
    failed: Mutex<Vec<(usize, KafkaError)>>,
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.listener.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.listener.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        if let Err((error, _)) = result {
            self.failed.lock().push((index, error.clone()));
        }
    }
}

impl KafkaSink {
    /// Writes rows as JSON to `topic` at `brokers`.
    pub fn new(brokers: impl Into<String>, topic: impl Into<String>) -> Self {
        Self {
            cluster: Cluster::new(brokers.into()),
            topic: topic.into(),
            encoding: Encoding::Json,
            is_shuffle: false,
            burst: usize::MAX,
            opening: SinkOpening::default(),
            fenced: None,
            session: None,
        }
    }

    /// Writes each row as a line of CSV instead.
    pub fn csv(self) -> Self {
        Self {
            encoding: Encoding::Csv {
                header_in_key: false,
                escape_formulas: false,
            },
            ..self
        }
    }

    pub(super) fn shuffling(self) -> Self {
        Self {
            is_shuffle: true,
            ..self
        }
    }

    /// Sets one of librdkafka's properties.
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.cluster.properties.insert(key.into(), value.into());
        self
    }

    /// Fences off every earlier producer of this sink, and ends its open transaction. That is why
    /// no id can land on top of the one that is read next.
    fn start_producer(&self, transactional_id: &str) -> Result<BaseProducer<Deliveries>> {
        let defaults = [
            ("partitioner", "murmur2_random"),
            ("linger.ms", "1"),
            ("retry.backoff.ms", "10"),
            ("queue.buffering.max.kbytes", "32768"),
            // The topic's own limit is the one that counts.
            ("message.max.bytes", "100000000"),
        ];
        let fixed = [
            ("transactional.id", transactional_id),
            ("enable.idempotence", "true"),
        ];
        let producer: BaseProducer<Deliveries> =
            self.cluster
                .connect(&defaults, &fixed, Deliveries::default())?;
        // This comes first, as without a connection `init_transactions` waits half a second.
        let metadata = step_ids::patiently(|| {
            let metadata = producer
                .client()
                .fetch_metadata(Some(&self.topic), REQUEST_TIMEOUT)?;
            let error = metadata.topics().iter().find_map(|topic| topic.error());
            error.map_or(Ok(()), |code| Err(KafkaError::MetadataFetch(code.into())))
        });
        match metadata {
            Ok(()) => match producer.init_transactions(STALL) {
                Ok(()) => Ok(producer),
                Err(error) => Err(self.explain(&producer, &error)),
            },
            Err(KafkaError::MetadataFetch(
                RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::InvalidTopic,
            )) => Err(Error::Failed(format!(
                "topic `{}` does not exist at {}",
                self.topic, self.cluster.brokers
            ))),
            Err(error) => Err(self.explain(&producer, &error)),
        }
    }

    fn explain(&self, producer: &BaseProducer<Deliveries>, error: &KafkaError) -> Error {
        producer.poll(POLL);
        self.cluster.explain(error, &producer.context().listener)
    }

    /// Sends everything in a new transaction, and returns the messages that failed.
    fn send_all(
        &self,
        session: &Session,
        commit: &Commit<'_>,
    ) -> Result<Vec<(usize, KafkaError)>, KafkaError> {
        let Session { producer, key } = session;
        let has_failed = || !producer.context().failed.lock().is_empty();
        producer.begin_transaction()?;
        let sequence = commit.id.sequence.to_string();
        let id =
            BaseRecord::with_opaque_to(step_ids::TOPIC, STEP_ID).partition(step_ids::PARTITION);
        let id = id.key(key.as_bytes()).payload(sequence.as_bytes());
        let rows = commit
            .messages
            .iter()
            .enumerate()
            .map(|(index, message)| BaseRecord {
                key: message.key,
                payload: message.value,
                partition: self.is_shuffle.then(|| target_of(message.key) as i32),
                ..BaseRecord::with_opaque_to(&self.topic, index)
            });
        let mut unconfirmed = 0;
        for mut record in std::iter::once(id).chain(rows) {
            let bytes = size(record.key, record.payload) + FRAMING_BYTES;
            if unconfirmed + bytes > self.burst {
                wait_for_deliveries(producer)?;
                unconfirmed = 0;
            }
            unconfirmed += bytes;
            while let Err((error, unsent)) = producer.send(record) {
                let index = unsent.delivery_opaque;
                if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull)
                    || producer.in_flight_count() == 0
                {
                    producer.context().failed.lock().push((index, error));
                    break;
                }
                wait_for_deliveries(producer)?;
                record = unsent;
            }
            if has_failed() {
                break;
            }
        }
        wait_for_deliveries(producer)?;
        Ok(std::mem::take(&mut producer.context().failed.lock()))
    }

    fn start_session(&self) -> Result<Session> {
        let SinkOpening {
            job, name, life, ..
        } = &self.opening;
        let transactional_id = format!("panewise/{job}/{name}");
        Ok(Session {
            producer: self.start_producer(&transactional_id)?,
            key: format!("{transactional_id}/{life:016x}"),
        })
    }

    /// Fences off earlier producers, and reads the id of the last step.
    fn connect(&mut self) -> Result<(Session, u64)> {
        let scout = self.cluster.scout()?;
        let session = match self.fenced.take() {
            Some(session) => session,
            None => self.start_session()?,
        };
        step_ids::ensure_topic(&self.cluster, &scout)?;
        let sequence = step_ids::read(&self.cluster, &scout, &self.opening.job, &session.key)?;
        Ok((session, sequence))
    }

    /// Commits, and returns nothing. Or leaves the transaction open, and returns the messages in
    /// the batches that the broker refused.
    fn transact(&self, session: &Session, commit: &Commit<'_>) -> Result<Vec<Refusal>, KafkaError> {
        let failed = self.send_all(session, commit)?;
        let Some((_, first_error)) = failed.first() else {
            return session
                .producer
                .commit_transaction(STALL)
                .map(|()| Vec::new());
        };
        let refused: Vec<_> = failed
            .iter()
            .filter_map(|(i, error)| Some((*i, refusal(error)?)))
            .collect();
        if refused.is_empty() || refused.iter().any(|(index, _)| *index == STEP_ID) {
            return Err(first_error.clone());
        }
        Ok(refused)
    }

    /// The messages that will never be taken, if `refused` shows which those are.
    ///
    /// Each refusal costs a new producer, so rows that are sure to follow one go with it.
    fn blame(&self, refused: &[Refusal], messages: &[Message<'_>]) -> Option<Vec<(usize, String)>> {
        let (index, cause) = refused[0];
        let size = |index: usize| size(messages[index].key, messages[index].value);
        let lacks_key = |index: usize| cause == NOT_VALID && messages[index].key.is_none();
        if refused.len() > 1 && !lacks_key(index) {
            return None;
        }
        let mut properties = self.cluster.properties.keys();
        let compresses = properties.any(|key| key.starts_with("compression"));
        let is_larger = |other| cause == TOO_LARGE && !compresses && size(other) >= size(index);
        let is_alike = |other: &usize| {
            *other == index || is_larger(*other) || (lacks_key(index) && lacks_key(*other))
        };
        let with_reason = |index| {
            let (topic, size) = (&self.topic, size(index));
            (
                index,
                format!("topic `{topic}` refuses this row of {size} bytes: {cause}"),
            )
        };
        Some(
            (0..messages.len())
                .filter(is_alike)
                .map(with_reason)
                .collect(),
        )
    }
}

fn size(key: Option<&[u8]>, value: Option<&[u8]>) -> usize {
    key.into_iter().chain(value).map(<[u8]>::len).sum()
}

/// Why a broker will never take a message, if that is what `error` means.
fn refusal(error: &KafkaError) -> Option<&'static str> {
    match error.rdkafka_error_code()? {
        RDKafkaErrorCode::MessageSizeTooLarge
        | RDKafkaErrorCode::MessageBatchTooLarge
        | RDKafkaErrorCode::QueueFull => Some(TOO_LARGE),
        RDKafkaErrorCode::InvalidRecord => Some(NOT_VALID),
        _ => None,
    }
}

fn wait_for_deliveries(producer: &BaseProducer<Deliveries>) -> Result<(), KafkaError> {
    let (mut left, mut last_progress) = (i32::MAX, Instant::now());
    while left > 0 {
        producer.poll(POLL);
        let now_left = producer.in_flight_count();
        if now_left < left {
            (left, last_progress) = (now_left, Instant::now());
        } else if last_progress.elapsed() > STALL {
            return Err(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut));
        }
    }
    Ok(())
}

impl Sink for KafkaSink {
    fn destination(&self) -> String {
        format!("the topic {}", self.topic)
    }

    fn encoding(&self) -> Encoding {
        self.encoding
    }

    fn fence(&mut self, opening: &SinkOpening) -> Result<()> {
        self.opening = opening.clone();
        self.fenced = Some(self.start_session()?);
        Ok(())
    }

    fn open(&mut self, opening: &SinkOpening) -> Result<u64> {
        (self.session, self.opening) = (None, opening.clone());
        let (session, sequence) = self.connect()?;
        self.session = Some(session);
        Ok(sequence)
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<Outcome> {
        loop {
            let session = match self.session.take() {
                Some(session) => session,
                None => match self.connect()? {
                    (session, sequence) if sequence == commit.previous => session,
                    _ => return Err(Error::outage("another commit came first")),
                },
            };
            let refused = self
                .transact(&session, commit)
                .map_err(|error| self.explain(&session.producer, &error))?;
            if refused.is_empty() {
                self.session = Some(session);
                return Ok(Outcome::Committed);
            }
            // A refused batch leaves a gap in this producer's sequence numbers that an abort does
            // not close. So it is dropped, and the next one aborts its transaction.
            if let Some(rejected) = self.blame(&refused, &commit.messages) {
                return match self.is_shuffle {
                    true => Err(Error::failed(&rejected[0].1)),
                    false => Ok(Outcome::Rejected(rejected)),
                };
            }
            let messages = refused.iter().map(|(index, _)| commit.messages[*index]);
            let bytes: usize = messages
                .map(|message| size(message.key, message.value) + FRAMING_BYTES)
                .sum();
            self.burst = bytes.min(self.burst) / 2;
        }
    }
}

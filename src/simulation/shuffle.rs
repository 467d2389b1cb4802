//! The topic between shards. Its transactions fail and lose their reply, and their messages interleave.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::fate::Fate;
use crate::engine::{
    Commit, Opening, Outcome, Partition, Polled, Position, Sink, SinkOpening, Source, target_of,
};
use crate::testing::MemoryRecords;
use crate::{Error, Result};

/// Clones share one topic, which outlasts every owner.
#[derive(Clone)]
pub(super) struct Shuffle {
    fate: Arc<Fate>,
    topic: Arc<Mutex<Topic>>,
}

struct Topic {
    partitions: Vec<Log>,
    /// The last step of each life.
    steps: BTreeMap<u64, u64>,
}

#[derive(Clone, Default)]
struct Log {
    /// Each with the life of its sender.
    messages: Vec<(u64, Vec<u8>)>,
    /// Nobody has seen what follows, so a transaction may turn out to have written among it.
    seen: usize,
}

impl Shuffle {
    pub fn new(fate: &Arc<Fate>, shards: usize) -> Self {
        let topic = Topic {
            partitions: vec![Log::default(); shards],
            steps: BTreeMap::new(),
        };
        Self {
            fate: fate.clone(),
            topic: Arc::new(Mutex::new(topic)),
        }
    }
}

impl Sink for Shuffle {
    fn destination(&self) -> String {
        "the shuffle".to_owned()
    }

    fn open(&mut self, opening: &SinkOpening) -> Result<u64> {
        Ok(*self.topic.lock().steps.entry(opening.life).or_default())
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<Outcome> {
        self.fate.crash_point()?;
        let (mut topic, life) = (self.topic.lock(), commit.id.life);
        if topic.steps[&life] != commit.previous || self.fate.fault_one_in(20) {
            return Err(Error::outage("the transaction was aborted"));
        }
        topic.steps.insert(life, commit.id.sequence);
        for message in &commit.messages {
            let Log { messages, seen } = &mut topic.partitions[target_of(message.key)];
            let own = messages.iter().rposition(|(sender, _)| *sender == life);
            let first = own.map_or(0, |last| last + 1).max(*seen);
            let place = self.fate.pick(first..messages.len() + 1);
            messages.insert(place, (life, message.value.unwrap_or_default().to_vec()));
        }
        self.fate.crash_point()?;
        if self.fate.fault_one_in(20) {
            return Err(Error::outage("the reply was lost"));
        }
        Ok(Outcome::Committed)
    }
}

impl Source for Shuffle {
    fn open(&mut self, opening: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        let reader = |number: usize| {
            let positions = opening.positions.as_ref();
            let stored = positions.and_then(|positions| positions.get(&number.to_string()));
            Box::new(Reader {
                shuffle: self.clone(),
                number,
                offset: stored.map_or(0, |position| position.offset as usize),
            }) as _
        };
        Ok((0..self.topic.lock().partitions.len())
            .map(reader)
            .collect())
    }
}

struct Reader {
    shuffle: Shuffle,
    number: usize,
    offset: usize,
}

impl Partition for Reader {
    fn name(&self) -> String {
        self.number.to_string()
    }

    fn poll(&mut self) -> Result<Polled> {
        let log = &mut self.shuffle.topic.lock().partitions[self.number];
        let first = self.offset;
        self.offset = log
            .messages
            .len()
            .min(first + self.shuffle.fate.pick(1..24));
        log.seen = log.seen.max(self.offset);
        let values = log.messages[first..self.offset].iter().map(|(_, it)| it);
        let values: Vec<_> = values.collect();
        Ok(match values.is_empty() {
            true => Polled::Pending,
            false => Polled::Records(Box::new(MemoryRecords::of_values(
                self.number,
                first,
                &values,
            ))),
        })
    }

    fn offset(&self) -> i64 {
        self.offset as i64
    }

    fn position(&self) -> Position {
        Position {
            offset: self.offset(),
            detail: Vec::new(),
        }
    }
}

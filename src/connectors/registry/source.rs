//! Holds records back until the registry has been asked for their schemas.
//!
//! So no worker ever waits for the registry. While it is down, steps go on and the job can stop:
//! a partition's position simply stays before what it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::SchemaRegistry;
use crate::engine::{
    Opening, Partition, Polled, Position, Records, Replica, Source, Survey, Waker,
};
use crate::error::guard;
use crate::format::avro::{Registered, Writers, schema_id};
use crate::time::Time;
use crate::{Error, Result};

const RETRY_AFTER: Duration = Duration::from_millis(500);

/// A source whose records start with the id of their schema.
pub(crate) struct WithSchemas {
    source: Box<dyn Source>,
    lookups: Arc<Lookups>,
}

struct Lookups {
    registry: SchemaRegistry,
    registered: Registered,
    /// One partition asks at a time, and mostly finds what the others need too.
    turn: Mutex<()>,
    /// Why the last one failed. The next survey reports it, which logs it or stops the job.
    trouble: Mutex<Option<Error>>,
}

impl WithSchemas {
    /// The source, and where the schemas are of all the records that it gives.
    pub fn wrap(source: Box<dyn Source>, registry: SchemaRegistry) -> (Box<dyn Source>, Writers) {
        let registered = Registered::default();
        let lookups = Arc::new(Lookups {
            registry,
            registered: registered.clone(),
            turn: Mutex::new(()),
            trouble: Mutex::new(None),
        });
        (
            Box::new(Self { source, lookups }),
            Writers::Registry(registered),
        )
    }

    fn gate(&self, partitions: Vec<Box<dyn Partition>>) -> Vec<Box<dyn Partition>> {
        let gate = |partition| -> Box<dyn Partition> {
            Box::new(Gate {
                partition,
                lookups: self.lookups.clone(),
                waker: Arc::new(|| {}),
                held: None,
            })
        };
        partitions.into_iter().map(gate).collect()
    }
}

impl Source for WithSchemas {
    fn is_finite(&self) -> bool {
        self.source.is_finite()
    }

    fn partitions_by_batch(&self) -> Option<Arc<dyn Fn(Time) -> usize + Send + Sync>> {
        self.source.partitions_by_batch()
    }

    fn open(&mut self, opening: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        self.lookups.registry.check()?;
        *self.lookups.trouble.lock() = None;
        let partitions = self.source.open(opening)?;
        Ok(self.gate(partitions))
    }

    fn survey(&mut self) -> Result<Survey> {
        if let Some(trouble) = self.lookups.trouble.lock().clone() {
            return Err(trouble);
        }
        let survey = self.source.survey()?;
        Ok(Survey {
            added: self.gate(survey.added),
            ..survey
        })
    }

    fn report_offsets(&mut self, offsets: &BTreeMap<String, i64>) -> Result<()> {
        self.source.report_offsets(offsets)
    }

    fn replica(&self) -> Option<Replica> {
        let replica = self.source.replica()?;
        let (source, lookups) = (replica.source, self.lookups.clone());
        Some(Replica {
            source: Box::new(Self { source, lookups }),
            ..replica
        })
    }
}

impl Lookups {
    /// An id that the registry lacks is not remembered, since it may yet be given out.
    fn unknown_ids(&self, records: &dyn Records) -> BTreeSet<u32> {
        let (registered, records) = (self.registered.read(), records.records());
        let mut last = None;
        (records.iter().filter_map(|record| schema_id(record.value)))
            .map(|(id, _)| id)
            .filter(|id| last.replace(*id) != Some(*id) && !registered.contains_key(id))
            .collect()
    }

    /// Takes each of `ids` out once the registry has answered for it.
    fn ask_for(&self, ids: &mut BTreeSet<u32>) -> Result<()> {
        ids.retain(|id| !self.registered.read().contains_key(id));
        if ids.is_empty() {
            return Ok(());
        }
        self.registry.session(|session| {
            while let Some(id) = ids.first().copied() {
                if let Some(schema) = session.schema(id)? {
                    self.registered.write().insert(id, schema);
                }
                ids.remove(&id);
            }
            Ok(())
        })
    }

    /// Asks until that has worked, or nobody waits for the answer.
    fn persist(&self, mut ids: BTreeSet<u32>, is_answered: &Weak<AtomicBool>, wake: &Waker) {
        loop {
            let turn = self.turn.lock();
            if is_answered.strong_count() == 0 {
                return;
            }
            let trouble = guard("the registry's client", || self.ask_for(&mut ids)).err();
            let Some(is_answered) = is_answered.upgrade() else {
                return;
            };
            *self.trouble.lock() = trouble;
            if ids.is_empty() {
                is_answered.store(true, Ordering::SeqCst);
                return wake();
            }
            drop((turn, is_answered));
            std::thread::sleep(RETRY_AFTER);
        }
    }
}

struct Gate {
    partition: Box<dyn Partition>,
    lookups: Arc<Lookups>,
    waker: Waker,
    held: Option<Held>,
}

struct Held {
    records: Box<dyn Records>,
    before: Position,
    is_answered: Arc<AtomicBool>,
}

impl Partition for Gate {
    fn name(&self) -> String {
        self.partition.name()
    }

    fn poll(&mut self) -> Result<Polled> {
        if self.held.is_some() {
            let released = (self.held).take_if(|held| held.is_answered.load(Ordering::SeqCst));
            return Ok(released.map_or(Polled::Pending, |held| Polled::Records(held.records)));
        }
        let before = self.partition.position();
        let records = match self.partition.poll()? {
            Polled::Records(records) => records,
            nothing => return Ok(nothing),
        };
        let ids = self.lookups.unknown_ids(&*records);
        if ids.is_empty() {
            return Ok(Polled::Records(records));
        }
        let is_answered = Arc::new(AtomicBool::new(false));
        let (lookups, wake) = (self.lookups.clone(), self.waker.clone());
        let answer = Arc::downgrade(&is_answered);
        std::thread::Builder::new()
            .name("registry".to_owned())
            .spawn(move || lookups.persist(ids, &answer, &wake))
            .map_err(Error::failed)?;
        self.held = Some(Held {
            records,
            before,
            is_answered,
        });
        Ok(Polled::Pending)
    }

    fn offset(&self) -> i64 {
        (self.held.as_ref()).map_or_else(|| self.partition.offset(), |held| held.before.offset)
    }

    fn position(&self) -> Position {
        (self.held.as_ref()).map_or_else(|| self.partition.position(), |held| held.before.clone())
    }

    fn wake_with(&mut self, waker: Waker) {
        self.waker = waker.clone();
        self.partition.wake_with(waker);
    }
}

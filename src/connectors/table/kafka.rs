//! A table that holds the latest record of each key in some topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use super::latest::Latest;
use super::{Table, log_load, warn_of_reload};
use crate::engine::{DeadLetter, Opening, Partition, Polled, Source, Survey};
use crate::format::Decoder;
use crate::{Error, Result};

/// How long to read before the table is published, or the brokers are asked if they are there.
const READING_TURN: Duration = Duration::from_millis(500);
/// After this many bad records in one turn, the rest are only counted.
const LOGGED_RECORDS: usize = 10;

/// Reads its topics to their end when it is opened, and what is new when it is surveyed.
///
/// It stores no position: every run reads the topics again.
pub(crate) struct KafkaLoader {
    table: Table,
    topics: Box<dyn Source>,
    decoder: Decoder,
    opening: Opening,
    /// `None` until a load has succeeded.
    reading: Option<Reading>,
}

struct Reading {
    latest: Latest,
    partitions: Vec<Box<dyn Partition>>,
    bell: (SyncSender<()>, Receiver<()>),
}

impl Reading {
    fn add(&mut self, partitions: Vec<Box<dyn Partition>>) {
        for mut partition in partitions {
            let bell = self.bell.0.clone();
            // If the channel is full, the bell has rung already.
            partition.wake_with(Arc::new(move || _ = bell.try_send(())));
            self.partitions.push(partition);
        }
    }

    /// Reads for one turn at most. Says whether each partition has finished or is at its end.
    fn read(
        &mut self,
        table: &str,
        decoder: &mut Decoder,
        ends: &BTreeMap<String, i64>,
    ) -> Result<bool> {
        let (deadline, mut skipped) = (Instant::now() + READING_TURN, 0);
        let mut skip = |DeadLetter {
                            position, reason, ..
                        }| {
            skipped += 1;
            if skipped <= LOGGED_RECORDS {
                tracing::warn!(table, position, reason, "a record is skipped");
            }
        };
        let is_done = loop {
            let (mut is_done, mut has_read) = (true, false);
            for partition in &mut self.partitions {
                match partition.poll()? {
                    Polled::Records(chunk) => {
                        self.latest.apply(&*chunk, decoder, &mut skip)?;
                        (is_done, has_read) = (false, true);
                    }
                    Polled::Pending => {
                        let end = ends.get(&partition.name());
                        is_done &= end.is_some_and(|end| partition.offset() >= *end);
                    }
                    Polled::Finished => {}
                }
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if is_done || left.is_zero() || !has_read && self.bell.1.recv_timeout(left).is_err() {
                break is_done;
            }
        };
        if skipped > LOGGED_RECORDS {
            let count = skipped - LOGGED_RECORDS;
            tracing::warn!(table, count, "more records are skipped");
        }
        Ok(is_done)
    }
}

impl KafkaLoader {
    /// `decoder` builds the table's columns, but for a last one that holds the key.
    pub fn new(table: Table, topics: Box<dyn Source>, decoder: Decoder) -> Self {
        Self {
            table,
            topics,
            decoder,
            opening: Opening::default(),
            reading: None,
        }
    }

    fn load(&mut self) -> Result<Reading> {
        let mut reading = Reading {
            latest: Latest::new(self.table.rows().schema()),
            partitions: Vec::new(),
            bell: sync_channel(1),
        };
        // Partitions that are opened to finish stop before an open transaction, and wait for none.
        let mut opening = Opening {
            until_end: true,
            ..self.opening.clone()
        };
        reading.add(self.topics.open(&opening)?);
        while !reading.read(&opening.name, &mut self.decoder, &BTreeMap::new())? {
            self.topics.survey()?;
        }
        let positions = reading.partitions.drain(..);
        opening.positions = Some(positions.map(|p| (p.name(), p.position())).collect());
        opening.until_end = false;
        reading.add(self.topics.open(&opening)?);
        self.table.update(reading.latest.gather()?);
        log_load(&opening.name, &self.table);
        Ok(reading)
    }

    fn follow(&mut self) -> Result<()> {
        let Some(reading) = &mut self.reading else {
            self.reading = Some(self.load()?);
            return Ok(());
        };
        let Survey { added, ends, .. } = self.topics.survey()?;
        reading.add(added);
        let table = &self.opening.name;
        reading.read(table, &mut self.decoder, &ends)?;
        if reading.latest.take_news() {
            self.table.update(reading.latest.gather()?);
        }
        Ok(())
    }
}

impl Source for KafkaLoader {
    fn is_finite(&self) -> bool {
        true
    }

    fn open(&mut self, opening: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        self.opening = Opening {
            positions: None,
            ..opening.clone()
        };
        self.reading = Some(self.load()?);
        Ok(Vec::new())
    }

    fn survey(&mut self) -> Result<Survey> {
        match self.follow() {
            // A topic was replaced, or lost records unread. Loading it afresh cures both.
            Err(Error::Failed(cause)) => {
                // So the advice to run with --reset, which ends those messages, does not apply.
                let cause = cause.split(". To ").next().unwrap_or_default();
                if self.reading.take().is_none() {
                    return Err(Error::outage(cause));
                }
                warn_of_reload(&self.opening.name, &Error::failed(cause));
                Ok(Survey::default())
            }
            outcome => outcome.map(|()| Survey::default()),
        }
    }
}

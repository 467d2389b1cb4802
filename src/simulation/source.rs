//! A source that can be read again from any offset, in chunks of any size.

use std::sync::Arc;

use super::fate::Fate;
use super::input::Log;
use crate::engine::{Opening, Partition, Polled, Position, Replica, Source};
use crate::testing::MemoryRecords;
use crate::{Error, Result};

pub(super) struct LogSource {
    pub fate: Arc<Fate>,
    pub log: Log,
}

impl Source for LogSource {
    fn open(&mut self, opening: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        if self.fate.fault_one_in(10) {
            return Err(Error::outage("the source is down"));
        }
        let reader = |(number, lines): (usize, &Vec<String>)| {
            let positions = opening.positions.as_ref();
            let stored = positions.and_then(|positions| positions.get(&number.to_string()));
            Box::new(Reader {
                fate: self.fate.clone(),
                number,
                lines: lines.clone(),
                offset: stored.map_or(0, |position| position.offset as usize),
            }) as _
        };
        Ok(self.log.iter().enumerate().map(reader).collect())
    }

    fn replica(&self) -> Option<Replica> {
        let (fate, log) = (self.fate.clone(), self.log.clone());
        Some(Replica {
            source: Box::new(Self { fate, log }),
            brokers: String::new(),
            properties: Default::default(),
        })
    }
}

struct Reader {
    fate: Arc<Fate>,
    number: usize,
    lines: Vec<String>,
    offset: usize,
}

impl Partition for Reader {
    fn name(&self) -> String {
        self.number.to_string()
    }

    fn poll(&mut self) -> Result<Polled> {
        let first = self.offset;
        if first == self.lines.len() {
            return Ok(Polled::Finished);
        }
        self.offset = self.lines.len().min(first + self.fate.pick(1..4));
        let lines = &self.lines[first..self.offset];
        Ok(Polled::Records(Box::new(MemoryRecords::of_values(
            self.number,
            first,
            lines,
        ))))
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

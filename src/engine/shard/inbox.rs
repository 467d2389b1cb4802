//! The source of a shard that is no reader: its partition of the shuffle, as whole frames.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::frame::{Mark, Piece, extend_horizons};
use super::{SHUFFLE, Shard};
use crate::engine::{Opening, Partition, Polled, Position, Record, Records, Source, Survey, Waker};
use crate::state;
use crate::time::{DAWN, Time};
use crate::window::Frontier;
use crate::{Error, Result};

/// How much is read while the shard has more batches to close than its steps take.
const LEAD_BYTES: usize = 16 << 20;

/// What a shard has heard from one that sends to it. Field names are part of the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Heard {
    mark: Mark,
    /// The offset after its last whole frame.
    next_offset: i64,
}

/// What the inbox, the schedule and the shard's owner tell each other.
pub(in crate::engine) struct Senders {
    heard: BTreeMap<usize, Heard>,
    /// The serial of the last frame of each sender that has ended its run.
    last_serials: BTreeMap<usize, u64>,
    /// Whether the last step closed less than it might have.
    pub is_held_back: bool,
    waker: Option<Waker>,
}

impl Senders {
    pub(super) fn new(senders: impl Iterator<Item = usize>) -> Self {
        Self {
            heard: senders.map(|sender| (sender, Heard::default())).collect(),
            last_serials: BTreeMap::new(),
            is_held_back: false,
            waker: None,
        }
    }

    /// How far all of them have come in `timeline`.
    pub fn frontier(&self, timeline: usize) -> Frontier {
        let each = || (self.heard.values()).map(|heard| heard.mark.frontiers.get(&timeline));
        let closed = each().map(|frontier| frontier.map_or(DAWN, |it| it.closed));
        Frontier {
            closed: closed.min().unwrap_or(DAWN),
            ended: each().all(|frontier| frontier.is_some_and(|it| it.ended)),
        }
    }

    /// By stage.
    pub fn horizons(&self) -> BTreeMap<usize, Time> {
        let mut horizons = BTreeMap::new();
        for heard in self.heard.values() {
            extend_horizons(&mut horizons, heard.mark.horizons.clone());
        }
        horizons
    }

    /// Notes that `sender` has ended its run with the frame `serial`.
    pub(super) fn note_end(&mut self, sender: usize, serial: u64) {
        let is_news = self.heard.contains_key(&sender)
            && self.last_serials.insert(sender, serial) != Some(serial);
        self.waker
            .iter()
            .filter(|_| is_news)
            .for_each(|wake| wake());
    }

    fn have_ended(&self) -> bool {
        let has_ended = |(sender, heard): (&usize, &Heard)| {
            (self.last_serials.get(sender)).is_some_and(|last| heard.mark.serial >= *last)
        };
        self.heard.iter().all(has_ended)
    }
}

/// The detail of an inbox's position.
#[derive(Serialize, Deserialize)]
struct Detail {
    #[serde(with = "serde_bytes")]
    of_log: Vec<u8>,
    heard: BTreeMap<usize, Heard>,
}

/// By sender, the serial of the last frame that an inbox at `position` has taken.
pub(crate) fn serials_heard(position: &Position) -> Result<Vec<(usize, u64)>> {
    let detail: Detail = state::decode(&mut &position.detail[..])?;
    let heard = detail.heard.into_iter();
    Ok(heard.map(|(sender, it)| (sender, it.mark.serial)).collect())
}

/// Reads the shuffle through `log`, which has a partition for each shard.
pub(crate) struct Inbox {
    pub shard: Arc<Shard>,
    pub log: Box<dyn Source>,
    /// Hears the offset before which the shard needs nothing any more.
    pub release: Box<dyn Fn(i64) + Send>,
}

impl Source for Inbox {
    fn open(&mut self, opening: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        let mut of_log = Opening {
            until_end: false,
            accept_loss: false,
            ..opening.clone()
        };
        for position in of_log.positions.iter_mut().flat_map(BTreeMap::values_mut) {
            let detail: Detail = state::decode(&mut &position.detail[..])?;
            position.detail = detail.of_log;
            self.shard.senders.lock().heard = detail.heard;
        }
        let mut partitions = self.log.open(&of_log)?.into_iter();
        let own = partitions.find(|partition| opening.share.owns(&partition.name()));
        Ok(vec![Box::new(InboxPartition {
            shard: self.shard.clone(),
            log: own.ok_or_else(|| Error::outage("the shard's partition is missing"))?,
            unfinished: BTreeMap::new(),
            lead_bytes: 0,
            until_end: opening.until_end,
        })])
    }

    fn survey(&mut self) -> Result<Survey> {
        Ok(Survey {
            added: Vec::new(),
            ..self.log.survey()?
        })
    }

    fn report_offsets(&mut self, offsets: &BTreeMap<String, i64>) -> Result<()> {
        offsets.values().for_each(|offset| (self.release)(*offset));
        Ok(())
    }
}

struct InboxPartition {
    shard: Arc<Shard>,
    log: Box<dyn Partition>,
    /// By sender, where its frame began, and the pieces so far. Those of several senders interleave.
    unfinished: BTreeMap<usize, (i64, Vec<u8>)>,
    lead_bytes: usize,
    until_end: bool,
}

impl InboxPartition {
    /// Gives the cargo of the frame that `record` ends, if it ends one.
    fn add(&mut self, record: &Record<'_>) -> Result<Option<Vec<u8>>> {
        let foreign = || Error::Failed(format!("offset {} is not from a shard", record.offset));
        let piece = Piece::read(record.value).ok_or_else(foreign)?;
        let mut senders = self.shard.senders.lock();
        let heard = senders.heard.get_mut(&piece.sender).ok_or_else(foreign)?;
        // A restart goes back to the oldest unfinished frame, and passes finished ones again.
        if record.offset < heard.next_offset {
            return Ok(None);
        }
        let earlier = self.unfinished.remove(&piece.sender);
        let (start, mut frame) = earlier.unwrap_or((record.offset, Vec::new()));
        frame.extend_from_slice(piece.bytes);
        if !piece.is_last {
            self.unfinished.insert(piece.sender, (start, frame));
            return Ok(None);
        }
        let mut cargo = &frame[..];
        let mut mark: Mark = state::decode(&mut cargo)?;
        // A sender that has restarted no longer knows when it last fired.
        extend_horizons(&mut mark.horizons, heard.mark.horizons.clone());
        *heard = Heard {
            mark,
            next_offset: record.offset + 1,
        };
        frame.drain(..frame.len() - cargo.len());
        Ok(Some(frame))
    }
}

impl Partition for InboxPartition {
    fn name(&self) -> String {
        self.log.name()
    }

    fn poll(&mut self) -> Result<Polled> {
        loop {
            let senders = self.shard.senders.lock();
            if self.until_end && senders.have_ended() {
                return Ok(Polled::Finished);
            }
            if !senders.is_held_back {
                self.lead_bytes = 0;
            } else if self.lead_bytes > LEAD_BYTES {
                // Each tick polls again, and a step that is held back is followed by another.
                return Ok(Polled::Pending);
            }
            drop(senders);
            let Polled::Records(pieces) = self.log.poll()? else {
                return Ok(Polled::Pending);
            };
            self.lead_bytes += pieces.bytes();
            let mut cargoes = Vec::new();
            for record in pieces.records() {
                cargoes.extend(self.add(&record)?);
            }
            if !cargoes.is_empty() {
                return Ok(Polled::Records(Box::new(Cargoes(cargoes))));
            }
        }
    }

    fn offset(&self) -> i64 {
        self.log.offset()
    }

    fn position(&self) -> Position {
        let Position { offset, detail } = self.log.position();
        let stored = Detail {
            of_log: detail,
            heard: self.shard.senders.lock().heard.clone(),
        };
        let mut detail = Vec::new();
        state::encode(&mut detail, &stored).expect("numbers can be serialized");
        let starts = self.unfinished.values().map(|(start, _)| *start);
        Position {
            offset: starts.fold(offset, i64::min),
            detail,
        }
    }

    fn wake_with(&mut self, waker: Waker) {
        self.shard.senders.lock().waker = Some(waker.clone());
        self.log.wake_with(waker);
    }
}

impl Drop for InboxPartition {
    fn drop(&mut self) {
        self.shard.senders.lock().waker = None;
    }
}

struct Cargoes(Vec<Vec<u8>>);

impl Records for Cargoes {
    fn records(&self) -> Vec<Record<'_>> {
        let records = self.0.iter().zip(0..).map(|(value, offset)| Record {
            value,
            key: None,
            offset,
            timestamp: None,
        });
        records.collect()
    }

    fn count(&self) -> usize {
        self.0.len()
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    fn origin(&self) -> (&str, i32) {
        (SHUFFLE, 0)
    }

    fn locate(&self, _: i64) -> String {
        SHUFFLE.to_owned()
    }
}

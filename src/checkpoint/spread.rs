//! Moves a job's journal into one for each shard, and back.
//!
//! While a job is distributed, its own journal holds only a [`Spread`]. Writing that, or the
//! snapshot without it, is the one act that switches.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::entry::Summary;
use super::file::{Draft, FileId, Location};
use super::journal::{Journal, pane_id};
use super::{Checkpoint, Store};
use crate::engine::{Definition, SHUFFLE, Sharding, Share, serials_heard};
use crate::error::guard;
use crate::state::Label;
use crate::time::{DAWN, NEVER, Time, floor};
use crate::{Error, Result};

/// Every shard's journal has a part under way at once.
const PART_BYTES: u64 = 4 << 20;

/// How a job is distributed. Field names are part of the stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spread {
    /// Random. It names the shards' folder and their topic.
    pub life: u64,
    /// How many shards read the sources, and how many there are.
    pub width: usize,
    pub count: usize,
    /// All that the shards and what travels between them depend on.
    pub shape: Definition,
    /// Whether a process has begun to bring the shards together. No other may run one then.
    pub is_gathering: bool,
}

impl Spread {
    /// What the job's own journal says. Its owner may be writing to it.
    pub fn find(store: &Arc<dyn Store>) -> Result<Option<Self>> {
        Ok(Journal::watch(store)?.0.summary.spread)
    }

    /// Stores that the shards are being gathered.
    pub fn begin_gathering(&mut self, store: &Arc<dyn Store>) -> Result<()> {
        self.is_gathering = true;
        let mut own = Copy::onto(store)?;
        own.journal.summary.spread = Some(self.clone());
        own.finish()
    }
}

/// Fills a journal with pieces from others.
struct Copy {
    journal: Journal,
    draft: Option<Draft>,
}

impl Copy {
    /// The journal in `store` must have no state or output that is still needed.
    fn onto(store: &Arc<dyn Store>) -> Result<Self> {
        let (mut journal, damage) = Journal::read(store)?;
        journal.sequence += u64::from(damage.is_some());
        Ok(Self {
            journal,
            draft: None,
        })
    }

    fn add(&mut self, piece: Bytes) -> Result<Location> {
        if (self.draft.as_ref()).is_some_and(|draft| draft.length > PART_BYTES) {
            self.put_draft()?;
        }
        let Journal {
            sequence, files, ..
        } = &self.journal;
        let draft = self.draft.get_or_insert_with(|| {
            // An attempt that crashed may have left parts.
            let mut names = (0..).map(|number| FileId::Part(*sequence, number));
            Draft::new((names.find(|name| !files.contains_key(name))).expect("they never end"))
        });
        Ok(draft.add(piece))
    }

    fn put_draft(&mut self) -> Result<()> {
        if let Some(draft) = self.draft.take() {
            let (file, store) = (draft.file, &*self.journal.store);
            let size = draft.put(Vec::new(), store)?;
            self.journal.files.insert(file, size);
        }
        Ok(())
    }

    fn add_state(&mut self, stage: usize, label: Label, piece: Bytes) -> Result<()> {
        let location = self.add(piece)?;
        let pane = self.journal.state.entry(pane_id(stage, &label));
        pane.or_default().push((label, location));
        Ok(())
    }

    /// Takes over the sinks of `other`, whose steps and epochs must only ever grow.
    fn add_sinks_of(&mut self, other: &Journal) -> Result<()> {
        let journal = &mut self.journal;
        journal.sequence = journal.sequence.max(other.sequence);
        journal.summary.sinks = other.summary.sinks.clone();
        journal.summary.earlier_epochs = other.epoch() + 1;
        for (id, location) in &other.outputs {
            let location = self.add(location.read(&*other.store)?)?;
            self.journal.outputs.insert(*id, location);
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.put_draft()?;
        let unused = self.journal.append_snapshot()?;
        self.journal.store.delete(&unused)
    }
}

impl Journal {
    /// By stage, in the order written.
    fn segments(&self) -> impl Iterator<Item = Result<(usize, Label, Bytes)>> {
        self.state.iter().flat_map(move |((stage, ..), pane)| {
            (pane.iter()).map(move |(label, at)| Ok((*stage, *label, at.read(&*self.store)?)))
        })
    }
}

impl Checkpoint {
    /// Deals all that the journal holds out to `stores`, one for each shard, at the time `now`.
    pub fn spread(
        &self,
        spread: &Spread,
        sharding: &Sharding,
        stores: &[Arc<dyn Store>],
        now: Time,
    ) -> Result<()> {
        let mut own = self.journal.lock();
        // Shards start at different times, and must agree on when time began.
        for source in own.summary.progress.0.values_mut() {
            if !source.event_time && source.closed == DAWN {
                source.closed = floor(now, self.plan.interval);
            }
        }
        let mut copies = Vec::new();
        for (shard, store) in stores.iter().enumerate() {
            let mut copy = Copy::onto(store)?;
            let share = match shard < sharding.width {
                true => sharding.share(shard),
                false => Share::Nothing,
            };
            copy.journal.summary = summary_for(&own.summary, share);
            copies.push(copy);
        }
        copies[sharding.last()].add_sinks_of(&own)?;
        for segment in own.segments() {
            let (stage, label, bytes) = segment?;
            let (node, holders) = (&self.plan.stages[stage], sharding.holders(stage));
            let shares = match holders.len() {
                1 => vec![bytes],
                count => guard(&node.name, || node.state.split(&bytes, count))
                    .map(|shares| shares.into_iter().map(Bytes::from).collect())?,
            };
            for (holder, share) in holders.zip(shares) {
                copies[holder].add_state(stage, label, share)?;
            }
        }
        copies.into_iter().try_for_each(Copy::finish)?;

        own.state.clear();
        own.outputs.clear();
        own.summary = Summary {
            spread: Some(spread.clone()),
            ..Summary::default()
        };
        let unused = own.append_snapshot()?;
        own.store.delete(&unused)
    }
}

fn summary_for(whole: &Summary, share: Share) -> Summary {
    let mut summary = Summary {
        progress: whole.progress.clone(),
        stages: whole.stages.clone(),
        ..Summary::default()
    };
    for source in summary.progress.0.values_mut() {
        source.positions.retain(|name, _| share.owns(name));
        source.watermarks.retain(|name, _| share.owns(name));
    }
    summary
}

/// The journals of all shards of a job.
pub(crate) struct Shards {
    readers: Vec<Journal>,
    /// The last has the sinks.
    others: Vec<Journal>,
}

impl Shards {
    /// `stores` has one for each shard.
    pub fn read(spread: &Spread, stores: &[Arc<dyn Store>]) -> Result<Self> {
        let journals = stores.iter().map(|store| Ok(Journal::watch(store)?.0));
        let mut readers = journals.collect::<Result<Vec<_>>>()?;
        let others = readers.split_off(spread.width);
        Ok(Self { readers, others })
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Journal> {
        self.readers.iter().chain(&self.others)
    }

    pub(super) fn last(&self) -> &Journal {
        self.others.last().expect("one shard has the sinks")
    }

    /// Whether some reader has told the others that its input has ended for good.
    pub fn is_drained(&self) -> bool {
        self.readers
            .iter()
            .any(|reader| (reader.summary.progress.0.values()).any(|source| source.closed == NEVER))
    }

    /// Whether nothing is on its way between shards, and all have closed the same batches.
    pub fn are_settled(&self) -> Result<bool> {
        let last_sent = |sender: usize| {
            let journal = self.all().nth(sender).expect("senders are shards");
            let shuffle = journal.summary.sinks.iter().flatten().map(|it| it.passed);
            let kept = journal.outputs.keys().map(|(_, step)| *step);
            shuffle.chain(kept).max().unwrap_or(0)
        };
        let closed =
            |journal: &Journal| Vec::from_iter(journal.summary.stages.iter().map(|it| it.closed));
        for journal in &self.others {
            let inbox = journal.summary.progress.0.get(SHUFFLE);
            let Some(position) = inbox.and_then(|inbox| inbox.positions.values().next()) else {
                return Ok(false);
            };
            let mut heard = serials_heard(position)?.into_iter();
            // A sender that knows of fewer frames than were heard has lost some of its journal.
            if heard.any(|(sender, serial)| serial != last_sent(sender)) {
                return Ok(false);
            }
        }
        let is_level = |journal| closed(journal) == closed(self.last());
        Ok(self.is_drained() || self.others.iter().all(is_level))
    }

    /// The job's summary, were it one process.
    pub(super) fn summary(&self) -> Summary {
        let mut summary = self.last().summary.clone();
        summary.progress.0.remove(SHUFFLE);
        for (name, source) in &mut summary.progress.0 {
            source.watermark = source.closed;
            let readers = self.readers.iter();
            for read in readers.filter_map(|reader| reader.summary.progress.0.get(name)) {
                source.positions.extend(read.positions.clone());
                source.watermarks.extend(read.watermarks.clone());
                // Under event time it may rest on records that another reader read and never stored.
                if !source.event_time && read.watermark != NEVER {
                    source.watermark = source.watermark.max(read.watermark);
                }
            }
        }
        summary.drained = self.is_drained();
        summary
    }

    /// Writes all that they hold to the job's own journal, which ends its being distributed.
    pub fn gather(&self, store: &Arc<dyn Store>) -> Result<()> {
        if !self.are_settled()? {
            return Err(Error::failed(
                "records are still on their way between shards",
            ));
        }
        let mut own = Copy::onto(store)?;
        own.journal.summary = self.summary();
        own.add_sinks_of(self.last())?;
        for segment in self.others.iter().flat_map(Journal::segments) {
            let (stage, label, bytes) = segment?;
            own.add_state(stage, label, bytes)?;
        }
        own.finish()
    }
}

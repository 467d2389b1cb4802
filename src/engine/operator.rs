//! The traits behind which each front end puts its work.

use std::any::Any;
use std::sync::Arc;

use super::{DeadLetter, Group, Outbox, Plan, Record, Records, Step};
use crate::Result;
use crate::error::guard;
use crate::state::{Account, Label, Order};
use crate::time::{DAWN, Stamp, Time};
use crate::window::Frontier;

/// One message of the shuffle. Only its sender and its target know its type.
pub(crate) type Parcel = Box<dyn Any + Send>;

/// A chunk of records, as an [`Intake`] sees it.
pub(crate) struct Input<'a> {
    pub source: &'a str,
    /// Numbers the partition within its source.
    pub partition: u32,
    /// Numbers the chunk within its partition.
    pub sequence: u64,
    pub chunk: &'a dyn Records,
    pub records: &'a [Record<'a>],
}

impl Input<'_> {
    pub fn dead_letter(&self, record: usize, reason: String) -> DeadLetter {
        let record = &self.records[record];
        DeadLetter::new(
            self.source,
            self.chunk.locate(record.offset),
            reason,
            record.value,
        )
    }

    /// Whether a record is a blank line of a file, which formats other than text pass over.
    pub fn is_blank_line(&self, record: usize) -> bool {
        self.chunk.are_lines() && self.records[record].value.trim_ascii().is_empty()
    }

    /// The order of a run of rows that starts at `record`.
    pub fn order(&self, stamp: Stamp, record: u32) -> Order {
        let offset = self.records[record as usize].offset;
        Order {
            batch: stamp.open,
            input: 0,
            partition: self.partition,
            offset,
        }
    }
}

/// The rows that an [`Intake`] made of a chunk.
#[derive(Default)]
pub(crate) struct Decoded {
    /// For each row, the index of its record.
    pub records: Vec<u32>,
    /// For each row, its event time. Empty under arrival time.
    pub times: Vec<Option<Time>>,
}

/// The work done on a source's records as they arrive: decode, filter, combine.
pub(crate) trait Intake: Send {
    /// Turns records into rows, and keeps those. Bad records become dead letters.
    fn decode(&mut self, input: &Input<'_>, out: &mut Outbox) -> Result<Decoded>;

    /// Passes on the rows just decoded. A row that is in none of the `groups` is dropped.
    fn deliver(
        &mut self,
        input: &Input<'_>,
        decoded: &Decoded,
        groups: &[Group],
        out: &mut Outbox,
    ) -> Result<()>;

    /// Roughly the memory that [`Intake::flush`] would free.
    fn held_bytes(&self) -> usize;

    /// Sends all that has been combined so far.
    fn flush(&mut self, out: &mut Outbox) -> Result<()>;
}

/// The intake of a source that has no records.
pub(super) struct NoIntake;

impl Intake for NoIntake {
    fn decode(&mut self, _: &Input<'_>, _: &mut Outbox) -> Result<Decoded> {
        Ok(Decoded::default())
    }

    fn deliver(&mut self, _: &Input<'_>, _: &Decoded, _: &[Group], _: &mut Outbox) -> Result<()> {
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        0
    }

    fn flush(&mut self, _: &mut Outbox) -> Result<()> {
        Ok(())
    }
}

/// One instance of a stage.
pub(crate) trait Operator: Send {
    fn take(&mut self, parcel: Parcel) -> Result<()>;

    /// Closes batches up to `frontier`, and sends on what that gives.
    fn close(&mut self, frontier: Frontier, out: &mut Outbox) -> Result<()>;

    /// The next time at which closing would give a result, if no more parcels come.
    fn next_due(&self) -> Option<Time>;

    /// The last time at which it gave a result, if it keeps time of its own.
    fn last_fired(&self) -> Option<Time> {
        None
    }

    /// How many keys it holds state for.
    fn key_count(&self) -> usize {
        0
    }
}

/// Where and when an [`Operator`] starts.
pub(crate) struct Seat {
    pub plan: Arc<Plan>,
    pub stage: usize,
    pub instance: usize,
    /// Batches up to here closed in an earlier run.
    pub closed: Time,
    /// Windows that end after this fire even when empty.
    pub fire_empty_after: Time,
}

impl Seat {
    /// A new account with the memory budget, in the name of the stage's stream.
    pub fn account(&self) -> Account {
        let name = &self.plan.stages[self.stage].name;
        Account::new(&self.plan.memory, name.split('/').next().unwrap_or(name))
    }
}

/// Reads and compacts the segments of one stage.
pub(crate) trait StateFormat: Send + Sync {
    /// Turns a segment back into one parcel for each of `instances`.
    fn load(&self, label: &Label, bytes: &[u8], instances: usize) -> Result<Vec<Parcel>>;

    /// Merges consecutive segments of one pane. With `from_start`, none comes before them.
    fn merge(&self, segments: &[&[u8]], from_start: bool) -> Result<Vec<u8>>;

    /// Whether merging combines what segments say of a key, rather than only joining them.
    fn combines(&self) -> bool {
        true
    }

    /// Deals a segment into up to so many `shares`. A key must always go to the same one.
    fn split(&self, segment: &[u8], _shares: usize) -> Result<Vec<Vec<u8>>> {
        Ok(vec![segment.to_vec()])
    }

    /// What else its definition would say, if what is sent to it were stored for long.
    fn traffic(&self) -> String {
        String::new()
    }
}

/// Tells the next stages that their input goes on until this time, though the sources have ended.
struct Horizon(Time);

/// An [`Operator`] whose failures and panics carry its name.
pub(crate) struct Instance {
    name: String,
    stage: usize,
    timeline: usize,
    operator: Box<dyn Operator>,
    readers: Vec<usize>,
    closed: Time,
    /// Until when the stages before it give results, once the sources have ended.
    horizon: Time,
}

impl Instance {
    pub fn new(plan: &Plan, seat: &Seat) -> Self {
        let node = &plan.stages[seat.stage];
        let timeline = plan.stage_timeline(seat.stage);
        Self {
            name: node.name.clone(),
            stage: seat.stage,
            timeline,
            operator: (node.operator)(seat),
            readers: plan.readers(seat.stage).collect(),
            closed: seat.closed,
            horizon: DAWN,
        }
    }

    pub fn key_count(&self) -> usize {
        self.operator.key_count()
    }

    pub fn take(&mut self, parcel: Parcel) -> Result<()> {
        if let Some(Horizon(time)) = parcel.downcast_ref() {
            self.horizon = self.horizon.max(*time);
            return Ok(());
        }
        guard(&self.name, || self.operator.take(parcel))
    }

    pub fn close(&mut self, step: &Step, out: &mut Outbox) -> Result<()> {
        out.begin(step);
        let frontier = step.frontiers[self.timeline];
        if let Some(horizon) = step.horizons.get(&self.stage) {
            self.horizon = self.horizon.max(*horizon);
        }
        guard(&self.name, || {
            if frontier.ended && self.horizon > self.closed {
                self.operator.close(
                    Frontier {
                        closed: frontier.closed.min(self.horizon),
                        ended: false,
                    },
                    out,
                )?;
            }
            if self.horizon <= frontier.closed || !frontier.ended {
                self.operator.close(frontier, out)?;
            }
            Ok(())
        })?;
        self.closed = frontier.closed;
        let due = self.operator.next_due();
        out.report.due.extend(due.map(|due| (self.timeline, due)));
        let horizon = due
            .max(self.operator.last_fired())
            .unwrap_or(DAWN)
            .max(self.horizon);
        for reader in self.readers.iter().filter(|_| frontier.ended) {
            if out.is_remote(*reader) {
                out.report.horizons.push((*reader, horizon));
                continue;
            }
            out.send(
                *reader,
                (0..out.width(*reader))
                    .map(|_| Box::new(Horizon(horizon)) as _)
                    .collect(),
                0,
            );
        }
        Ok(())
    }
}

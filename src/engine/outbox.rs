//! What operators hand over: parcels for other stages, and their part of the step's journal entry.

use std::sync::Arc;

use super::shard::Shipment;
use super::{DeadLetter, Output, Parcel, Plan, Position, Step};
use crate::Result;
use crate::state::{Label, Segment, Spill};
use crate::time::{DAWN, Time};

/// What one actor, or all of them, did in a step.
#[derive(Default)]
pub(crate) struct Report {
    /// Where partitions were at the cut, by source and partition name.
    pub positions: Vec<(usize, String, Position)>,
    /// The watermarks that partitions reached, by source and partition name.
    pub watermarks: Vec<(usize, String, Time)>,
    pub segments: Vec<Segment>,
    /// By sink.
    pub outputs: Vec<(usize, Output)>,
    /// How many rows those hold, by sink.
    pub rows: Vec<(usize, usize)>,
    pub dead_letters: Vec<DeadLetter>,
    /// When operators are next due, by timeline.
    pub due: Vec<(usize, Time)>,
    /// The size of what closing batches gave, which the schedule keeps within bounds.
    pub result_bytes: usize,
    /// What is for stages in other shards, by shard.
    pub shipments: Vec<(usize, Shipment)>,
    /// How long the input of such stages goes on although the sources have ended, by stage.
    pub horizons: Vec<(usize, Time)>,
}

impl Report {
    pub fn absorb(&mut self, other: Self) {
        self.positions.extend(other.positions);
        self.watermarks.extend(other.watermarks);
        self.segments.extend(other.segments);
        self.outputs.extend(other.outputs);
        self.rows.extend(other.rows);
        self.dead_letters.extend(other.dead_letters);
        self.due.extend(other.due);
        self.result_bytes += other.result_bytes;
        self.shipments.extend(other.shipments);
        self.horizons.extend(other.horizons);
    }
}

/// Collects what an operator sends, for whoever drives it to pass on.
pub(crate) struct Outbox {
    plan: Arc<Plan>,
    /// How far each timeline closes in the latest step.
    closed: Vec<Time>,
    /// By stage and instance.
    pub parcels: Vec<(usize, usize, Parcel)>,
    /// The size of all that was added since it was last taken.
    pub bytes: usize,
    /// The weight of the rows among that which will be needed all at once, with their batch.
    pub batch_weight: usize,
    pub report: Report,
    /// The weight of the parts among `parcels` that are in memory.
    waiting: usize,
    spill: Spill,
}

impl Outbox {
    pub fn new(plan: Arc<Plan>) -> Self {
        let closed = vec![DAWN; plan.sources.len()];
        Self {
            waiting: 0,
            spill: Spill::new(&plan.memory),
            plan,
            closed,
            parcels: Vec::new(),
            bytes: 0,
            batch_weight: 0,
            report: Report::default(),
        }
    }

    pub(super) fn begin(&mut self, step: &Step) {
        self.closed = step
            .frontiers
            .iter()
            .map(|frontier| frontier.closed)
            .collect();
    }

    /// How many threads the job may keep busy.
    #[cfg(feature = "sql")]
    pub fn workers(&self) -> usize {
        self.plan.workers
    }

    /// How many instances `stage` has.
    pub fn width(&self, stage: usize) -> usize {
        self.plan.width(stage)
    }

    /// A time that `stage` is sure to have closed when this step is stored.
    pub fn closed(&self, stage: usize) -> Time {
        self.closed[self.plan.stage_timeline(stage)]
    }

    /// How much memory the sender may take for a moment's work.
    pub fn room(&self) -> usize {
        self.plan.memory.room(self.plan.workers)
    }

    /// Where to spill a part before it is sent, if too much waits to be passed on. That happens
    /// when a slide gives more than fits in memory.
    pub fn overflow(&mut self, weigh: impl FnOnce() -> usize) -> Option<&mut Spill> {
        if self.parcels.is_empty() {
            self.waiting = 0;
        }
        if self.plan.memory.is_tight() {
            if self.waiting > self.room() {
                return Some(&mut self.spill);
            }
            self.waiting += weigh();
        }
        None
    }

    /// Sends one parcel to each instance of `stage`.
    pub fn send(&mut self, stage: usize, parcels: Vec<Parcel>, bytes: usize) {
        self.parcels.extend(
            parcels
                .into_iter()
                .enumerate()
                .map(|(i, parcel)| (stage, i, parcel)),
        );
        self.bytes += bytes;
    }

    /// Whether `stage` is in other shards, and so takes [`Outbox::ship`] in place of `send` and `keep`.
    pub fn is_remote(&self, stage: usize) -> bool {
        self.plan.instances(stage).is_empty()
    }

    /// Sends a segment to each shard of `stage`. `encode` is told how many those are.
    pub fn ship(
        &mut self,
        stage: usize,
        label: Label,
        encode: impl FnOnce(usize) -> Result<Vec<Vec<u8>>>,
    ) -> Result<()> {
        let shard = self
            .plan
            .shard
            .as_ref()
            .expect("only a shard has remote stages");
        let holders = shard.sharding.holders(stage);
        for (bytes, holder) in encode(holders.len())?.into_iter().zip(holders) {
            self.bytes += bytes.len() + size_of::<Shipment>();
            self.report.shipments.push((
                holder,
                Shipment {
                    stage,
                    label,
                    bytes,
                },
            ));
        }
        Ok(())
    }

    /// Stores a change to the state of `stage`, unless it will be of no use after this step.
    pub fn keep(
        &mut self,
        stage: usize,
        label: Label,
        encode: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<()> {
        if self.plan.durable && label.expires > self.closed(stage) {
            self.report.segments.push(Segment {
                stage,
                label,
                bytes: encode()?,
            });
        }
        Ok(())
    }

    pub fn write(&mut self, sink: usize, output: Output, rows: usize) {
        if !output.0.is_empty() {
            self.report.rows.push((sink, rows));
            self.bytes += output.0.len();
            self.report.outputs.push((sink, output));
        }
    }

    pub fn reject(&mut self, letter: DeadLetter) {
        self.bytes += letter.bytes();
        self.report.dead_letters.push(letter);
    }

    /// The report of an operator that has closed its batches.
    pub fn take_results(&mut self) -> Report {
        self.batch_weight = 0;
        self.report.result_bytes = std::mem::take(&mut self.bytes);
        std::mem::take(&mut self.report)
    }
}

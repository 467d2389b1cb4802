//! What one shard sends another in a step. Field names are part of the stored format.
//!
//! A frame is a [`Mark`] and then a [`Cargo`]. It travels in pieces that any broker takes, each a
//! message whose key is the target, and whose value starts with the sender and whether more follow.

use std::collections::BTreeMap;
use std::mem::take;

use serde::{Deserialize, Serialize};

use super::Shard;
use crate::Result;
use crate::engine::{DeadLetter, Outbox, Output, Plan, Report, Step};
use crate::error::guard;
use crate::state::{self, Label};
use crate::time::{NEVER, Time};
use crate::window::Frontier;

/// In the simulation, frames must come in pieces too.
const PIECE_BYTES: usize = if cfg!(test) { 256 } else { 512 << 10 };

/// A segment for a stage in another shard. It is stored there, and loaded as after a restart.
#[derive(Serialize, Deserialize)]
pub(crate) struct Shipment {
    pub stage: usize,
    pub label: Label,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// The sender's promise that it has sent all that it will ever have up to some times.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    /// The sequence of the sender's journal entry.
    pub serial: u64,
    /// By timeline.
    pub frontiers: BTreeMap<usize, Frontier>,
    /// By stage, how long its input goes on although the sources have ended.
    pub horizons: BTreeMap<usize, Time>,
}

#[derive(Default, Serialize, Deserialize)]
struct Cargo {
    shipments: Vec<Shipment>,
    /// By sink, with the number of rows.
    outputs: Vec<(usize, Output, usize)>,
    dead_letters: Vec<DeadLetter>,
}

/// The shard that a message with this key is for.
pub(crate) fn target_of(key: Option<&[u8]>) -> usize {
    let number = key.and_then(<[u8]>::first_chunk);
    u32::from_le_bytes(*number.expect("every piece has a target")) as usize
}

pub(super) struct Piece<'a> {
    pub sender: usize,
    pub is_last: bool,
    pub bytes: &'a [u8],
}

impl<'a> Piece<'a> {
    pub fn read(value: &'a [u8]) -> Option<Self> {
        let (sender, rest) = value.split_first_chunk()?;
        let (is_last, bytes) = rest.split_first()?;
        Some(Self {
            sender: u32::from_le_bytes(*sender) as usize,
            is_last: *is_last == 1,
            bytes,
        })
    }
}

impl Shard {
    /// Takes all that is for other shards out of `report`, as messages for the entry `serial`.
    /// There are none if the step has changed nothing for them.
    pub fn pack(
        &self,
        plan: &Plan,
        step: &Step,
        report: &mut Report,
        serial: u64,
    ) -> Result<Output> {
        let mut cargoes = BTreeMap::<usize, Cargo>::new();
        for (target, shipment) in take(&mut report.shipments) {
            cargoes.entry(target).or_default().shipments.push(shipment);
        }
        if !report.outputs.is_empty() || !report.dead_letters.is_empty() {
            let last = cargoes.entry(self.sharding.last()).or_default();
            let outputs = take(&mut report.outputs).into_iter().zip(&report.rows);
            last.outputs = outputs
                .map(|((sink, output), (_, rows))| (sink, output, *rows))
                .collect();
            last.dead_letters = take(&mut report.dead_letters);
        }

        let mark = mark(plan, step, report, serial);
        let mut last_sent = self.last_sent.lock();
        let is_same =
            |last: &Mark| (&last.frontiers, &last.horizons) == (&mark.frontiers, &mark.horizons);
        let mut output = Output::default();
        if cargoes.is_empty() && last_sent.as_ref().is_some_and(is_same) {
            return Ok(output);
        }
        let sender = (self.number as u32).to_le_bytes();
        for target in self.sharding.targets(self.number) {
            let mut frame = Vec::new();
            state::encode(&mut frame, &mark)?;
            state::encode(&mut frame, &cargoes.remove(&target).unwrap_or_default())?;
            let mut pieces = frame.chunks(PIECE_BYTES).peekable();
            while let Some(piece) = pieces.next() {
                let value = [&sender, &[u8::from(pieces.peek().is_none())][..], piece].concat();
                output.push(Some(&(target as u32).to_le_bytes()), Some(&value))?;
            }
        }
        assert!(
            cargoes.is_empty(),
            "a stage sent to one that does not list it as an input"
        );
        *last_sent = Some(mark);
        Ok(output)
    }
}

fn mark(plan: &Plan, step: &Step, report: &Report, serial: u64) -> Mark {
    let frontier = |timeline: usize| {
        let is_due = report.due.iter().any(|(of, _)| *of == timeline);
        let mut frontier = step.frontiers[timeline];
        if step.targets[timeline] == NEVER && !is_due {
            frontier.closed = NEVER;
        }
        (timeline, frontier)
    };
    let timelines = (0..plan.sources.len()).filter(|timeline| plan.has_stages(*timeline));
    let mut horizons = BTreeMap::new();
    extend_horizons(&mut horizons, report.horizons.iter().copied());
    Mark {
        serial,
        frontiers: timelines.map(frontier).collect(),
        horizons,
    }
}

/// Keeps the latest for each stage.
pub(super) fn extend_horizons(
    horizons: &mut BTreeMap<usize, Time>,
    more: impl IntoIterator<Item = (usize, Time)>,
) {
    for (stage, time) in more {
        let horizon = horizons.entry(stage).or_insert(time);
        *horizon = time.max(*horizon);
    }
}

/// Hands a frame's cargo to the stages and the journal of the shard that it has reached.
pub(in crate::engine) fn unpack(plan: &Plan, mut cargo: &[u8], out: &mut Outbox) -> Result<()> {
    let cargo: Cargo = state::decode(&mut cargo)?;
    for Shipment {
        stage,
        label,
        bytes,
    } in cargo.shipments
    {
        let (node, instances) = (&plan.stages[stage], plan.instances(stage).len());
        let parcels = guard(&node.name, || node.state.load(&label, &bytes, instances))?;
        out.send(stage, parcels, bytes.len());
        out.keep(stage, label, || Ok(bytes))?;
    }
    for (sink, output, rows) in cargo.outputs {
        out.write(sink, output, rows);
    }
    (cargo.dead_letters.into_iter()).for_each(|letter| out.reject(letter));
    Ok(())
}

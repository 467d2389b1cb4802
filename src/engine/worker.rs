//! The work between ticks: chunks in, combined parcels out.

use std::sync::Arc;

use super::{Chunk, Decoded, Group, Input, Intake, Outbox, Plan, Report, Step, gate, shard};
use crate::Result;
use crate::error::guard;
use crate::metrics::Metrics;
use crate::time::{Placement, Stamp, Window, rfc3339};

/// A worker sends what it has combined once that takes this much memory, tick or no tick.
const COMBINE_BYTES: usize = 8 << 20;

/// Runs every source's [`Intake`] on one thread.
pub(crate) struct Worker {
    plan: Arc<Plan>,
    metrics: Arc<Metrics>,
    intakes: Vec<Box<dyn Intake>>,
    combine_bytes: usize,
    pub out: Outbox,
}

impl Worker {
    pub fn new(plan: &Arc<Plan>, metrics: &Arc<Metrics>) -> Self {
        let memory = &plan.memory;
        Self {
            combine_bytes: (memory.buffer(COMBINE_BYTES)).min(memory.share() / (4 * plan.workers)),
            intakes: plan
                .sources
                .iter()
                .map(|source| (source.intake)())
                .collect(),
            out: Outbox::new(plan.clone()),
            plan: plan.clone(),
            metrics: metrics.clone(),
        }
    }

    pub fn process(&mut self, chunk: Chunk) -> Result<()> {
        let Chunk {
            records: chunk,
            arrived,
            arrival_batch,
            turn,
        } = chunk;
        let source = &self.plan.sources[turn.lane.source];
        let (intake, out) = (&mut self.intakes[turn.lane.source], &mut self.out);
        let mut records = chunk.records();
        if self.plan.is_shuffle(turn.lane.source) {
            return (records.iter()).try_for_each(|it| shard::unpack(&self.plan, it.value, out));
        }
        self.metrics.records.add(records.len());
        self.metrics.tombstones.add(chunk.count() - records.len());
        super::refuse_oversized(&source.name, &*chunk, &mut records, |l| out.reject(l));
        let input = Input {
            source: &source.name,
            partition: turn.lane.partition,
            sequence: turn.sequence,
            chunk: &*chunk,
            records: &records,
        };
        guard(&source.name, || {
            let decoded = intake.decode(&input, out)?;
            let mut groups = match &source.event_time {
                Some(rules) => gate::stamp(&input, &decoded, rules, (turn, arrived), out),
                None => {
                    let rows = (0..decoded.records.len() as u32).collect();
                    vec![Group {
                        stamp: Stamp::on_time(arrival_batch),
                        rows,
                    }]
                }
            };
            groups.retain(|group| !group.rows.is_empty());
            let late = reject_late(&input, &decoded, &groups, &source.windows, out);
            self.metrics.late.add(late);
            intake.deliver(&input, &decoded, &groups, out)?;
            if intake.held_bytes() > self.combine_bytes {
                intake.flush(out)?;
            }
            Ok(())
        })
    }

    /// Ends the worker's part in `step`. Its last parcels are left in the outbox.
    pub fn cut(&mut self, step: &Step) -> Result<Report> {
        self.out.begin(step);
        for (intake, source) in self.intakes.iter_mut().zip(&self.plan.sources) {
            guard(&source.name, || intake.flush(&mut self.out))?;
        }
        Ok(std::mem::take(&mut self.out.report))
    }
}

/// Makes a dead letter of each row for each window that it is late for, and counts them.
fn reject_late(
    input: &Input<'_>,
    decoded: &Decoded,
    groups: &[Group],
    windows: &[(String, Window)],
    out: &mut Outbox,
) -> usize {
    let mut late = 0;
    for Group { stamp, rows } in groups {
        for (stream, window) in windows {
            let Placement::Late(end) = window.place(*stamp) else {
                continue;
            };
            for row in rows.iter().map(|row| *row as usize) {
                let reason = format!(
                    "late for `{stream}`: its time is {}, and its first window closed at {}",
                    rfc3339(decoded.times[row].unwrap_or(stamp.batch)),
                    rfc3339(end)
                );
                let letter = input.dead_letter(decoded.records[row] as usize, reason);
                out.reject(letter.of_stream(stream));
            }
            late += rows.len();
        }
    }
    late
}

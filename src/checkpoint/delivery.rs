//! Takes output from the journal to one sink, exactly once.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::Checkpoint;
use super::file::Location;
use super::journal::Journal;
use crate::engine::{
    Commit, DEAD_LETTERS, DeadLetter, Message, Outcome, Output, Sink, SinkOpening, StepId,
};
use crate::error::guard;
use crate::{Error, Result};

/// One commit takes further steps only while it is smaller than this.
const COMMIT_BYTES: usize = 8 << 20;
/// What a step adds to a backlog beyond its bytes. Each takes a place in memory and in every
/// snapshot, so the number of small ones needs a bound too.
const STEP_OVERHEAD_BYTES: u64 = 1 << 10;

impl Journal {
    pub fn sink_opening(&mut self, job: &str, sink: usize) -> SinkOpening {
        let epoch = self.epoch();
        let record = self.sink(sink);
        SinkOpening {
            job: job.to_owned(),
            name: record.name.clone(),
            life: record.life,
            passed: record.passed,
            epoch,
            prepared_in: record.prepared_in,
        }
    }

    /// The output of each step that `sink` has yet to take.
    pub fn untaken(&self, sink: usize) -> impl Iterator<Item = &Location> {
        let passed = self.summary.sinks[sink].as_ref().map_or(0, |it| it.passed);
        let taken = self.taken.get(&sink).copied().unwrap_or(passed);
        self.outputs_after(sink, taken).map(|(_, at)| at)
    }

    /// Takes a sink's own word for the last step that it has.
    pub fn set_committed(&mut self, sink: usize, committed: u64) -> Result<()> {
        let newest = self.sequence;
        let is_kept = self.outputs.contains_key(&(sink, committed));
        let record = self.sink(sink);
        let name = &record.name;
        let mismatch = if committed > newest {
            format!(
                "has step {committed}, but the checkpoint ends at step {newest}, so output would be repeated"
            )
        } else if committed > record.passed && !is_kept {
            // A commit of a step that was set aside may land after its number has been used again.
            format!(
                "has a step {committed} that the checkpoint has no output for, so output would be repeated"
            )
        } else if committed < record.trimmed {
            format!(
                "ends at step {committed}, but it was sent up to step {}, which the checkpoint no longer holds",
                record.trimmed
            )
        } else {
            record.passed = committed;
            return Ok(());
        };
        Err(Error::Failed(format!(
            "sink `{name}` {mismatch}. To accept that and go on from the present, run with --reset {name}"
        )))
    }
}

impl Checkpoint {
    /// Calls `note` with the bytes of output that the slowest sink has yet to take. Calls from
    /// several threads come in the order in which their figures were true.
    pub fn with_backlog(&self, note: impl FnOnce(u64)) {
        let journal = self.journal.lock();
        let backlog = |sink| {
            journal
                .untaken(sink)
                .map(|at| at.length + STEP_OVERHEAD_BYTES)
                .sum()
        };
        note(
            (0..journal.summary.sinks.len())
                .map(backlog)
                .max()
                .unwrap_or(0),
        );
    }
}

/// One step's output, and which of its messages the sink has refused.
struct Pending {
    sequence: u64,
    bytes: Bytes,
    rejected: Vec<usize>,
}

impl Pending {
    /// The messages that have not been refused, each with its step and its index there.
    fn offered(&self) -> impl Iterator<Item = ((u64, usize), Message<'_>)> {
        let messages = Output::messages(&self.bytes).enumerate();
        messages
            .filter(|(index, _)| self.rejected.binary_search(index).is_err())
            .map(|(index, message)| ((self.sequence, index), message))
    }
}

pub(crate) struct Delivery {
    job: String,
    pub name: String,
    pub index: usize,
    sink: Box<dyn Sink>,
    /// The last step that the sink has taken. `None` after an error, when only it can tell.
    taken: Option<u64>,
    /// The last step of a commit that had rows rejected. The rest is offered without later steps,
    /// which might bring more bad rows faster than they are found.
    sifted: u64,
}

impl Delivery {
    /// For a sink that is open, and has `committed` a step.
    pub fn new(job: &str, name: &str, index: usize, sink: Box<dyn Sink>, committed: u64) -> Self {
        Self {
            job: job.to_owned(),
            name: name.to_owned(),
            index,
            sink,
            taken: Some(committed),
            sifted: 0,
        }
    }

    pub fn taken(&self) -> Option<u64> {
        self.taken
    }

    /// Makes one commit, and says whether there was anything to commit.
    ///
    /// When there is nothing and the job is `closing`, the sink finishes what it holds.
    pub fn advance(&mut self, checkpoint: &Checkpoint, closing: bool) -> Result<bool> {
        let name = self.name.clone();
        guard(&name, || {
            let mut taken = match self.taken.take() {
                Some(taken) => taken,
                None => self.reopen(checkpoint)?,
            };
            let (life, pending) = self.pending(checkpoint, taken)?;
            if !pending.is_empty() {
                taken = self.commit(checkpoint, life, taken, &pending)?;
            }
            if self.sink.prepare(closing && pending.is_empty())? {
                let mut journal = checkpoint.journal.lock();
                let epoch = journal.epoch();
                let record = journal.sink(self.index);
                (record.passed, record.prepared_in) = (taken, epoch);
                journal.append_note(Vec::new())?;
                drop(journal);
                self.sink.publish()?;
            }
            checkpoint.journal.lock().taken.insert(self.index, taken);
            self.taken = Some(taken);
            Ok(!pending.is_empty())
        })
        .or_else(|error| {
            // The sink may have moved on under a new owner.
            checkpoint.store.check_owner()?;
            Err(error.within(format!("sink `{name}`")))
        })
    }

    fn reopen(&mut self, checkpoint: &Checkpoint) -> Result<u64> {
        // Opening a sink disturbs any other writer of it.
        checkpoint.store.check_owner()?;
        let opening = checkpoint
            .journal
            .lock()
            .sink_opening(&self.job, self.index);
        let committed = self.sink.open(&opening)?;
        checkpoint
            .journal
            .lock()
            .set_committed(self.index, committed)?;
        Ok(committed)
    }

    /// Reads under the journal's lock, so that no snapshot deletes a file meanwhile.
    fn pending(&self, checkpoint: &Checkpoint, taken: u64) -> Result<(u64, Vec<Pending>)> {
        let mut journal = checkpoint.journal.lock();
        let record = journal.sink(self.index).clone();
        let (mut pending, mut size) = (Vec::new(), 0);
        let mut at_hand = journal.at_hand.remove(&self.index);
        for (sequence, location) in journal.outputs_after(self.index, taken) {
            let rejected = record.rejected.get(&sequence).cloned().unwrap_or_default();
            let way_forward = |error: Error| {
                error.advise(format!(
                    "Restore it from a copy, or run with --reset {} to drop the output that \
                     waits for this sink",
                    self.name
                ))
            };
            let bytes = match at_hand.take_if(|(step, _)| *step == sequence) {
                Some((_, bytes)) => bytes,
                None => location.read(&*journal.store).map_err(way_forward)?,
            };
            pending.push(Pending {
                sequence,
                bytes,
                rejected,
            });
            size += location.length as usize;
            if size >= checkpoint.plan.memory.buffer(COMMIT_BYTES) || sequence == self.sifted {
                break;
            }
        }
        journal.at_hand.extend(at_hand.map(|it| (self.index, it)));
        Ok((record.life, pending))
    }

    /// Returns the last step that the sink has taken after this.
    fn commit(
        &mut self,
        checkpoint: &Checkpoint,
        life: u64,
        previous: u64,
        pending: &[Pending],
    ) -> Result<u64> {
        let offered = || pending.iter().flat_map(Pending::offered);
        let sequence = pending.last().map_or(previous, |step| step.sequence);
        let commit = Commit {
            previous,
            id: StepId {
                life,
                shard: 0,
                sequence,
            },
            messages: offered().map(|(_, message)| message).collect(),
        };
        let rejections = match self.sink.commit(&commit)? {
            Outcome::Held => return Ok(sequence),
            Outcome::Committed => {
                checkpoint.journal.lock().sink(self.index).passed = sequence;
                return Ok(sequence);
            }
            Outcome::Rejected(rejections) => BTreeMap::from_iter(rejections),
        };
        let Some((_, first_reason)) = rejections.first_key_value() else {
            return Err(Error::failed(
                "it rejected a commit, but none of its messages",
            ));
        };
        if self.name == DEAD_LETTERS {
            return Err(Error::Failed(format!(
                "a dead letter is never dropped, and this one cannot be written: {first_reason}"
            )));
        }
        let origins: Vec<_> = offered().map(|(origin, _)| origin).collect();
        let letter = |(index, reason): (&usize, &String)| {
            let ((step, row), message) = (origins[*index], commit.messages[*index]);
            let record = message.value.or(message.key).unwrap_or_default();
            DeadLetter::new(
                &self.name,
                format!("step {step}, row {}", row + 1),
                reason.clone(),
                record,
            )
        };
        let outputs = checkpoint.route(
            Vec::new(),
            &rejections.iter().map(letter).collect::<Vec<_>>(),
        )?;
        let mut journal = checkpoint.journal.lock();
        let rejected = &mut journal.sink(self.index).rejected;
        for (step, row) in rejections.keys().map(|index| origins[*index]) {
            rejected.entry(step).or_default().push(row);
        }
        rejected.values_mut().for_each(|rows| rows.sort_unstable());
        journal.append_note(outputs)?;
        self.sifted = sequence;
        Ok(previous)
    }
}

//! Decides when a partition may read, and which worker gets the chunk. This bounds what is in flight.
//!
//! A partition that may not read leaves its backlog in its source.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::engine::{Plan, Waker};

/// The credit of each worker: how many bytes of chunks may wait for it.
const WORKER_BYTES: usize = 3 << 19;
/// However small the memory limit, a worker has its next chunk waiting.
const LEAST_WORKER_BYTES: usize = 3 << 17;
/// A step is full once its workers have sent this much. At twice this, reading waits for the tick.
const STEP_BYTES: usize = 8 << 20;
/// The same for the records read in a step, as a share of the memory limit. What workers make of
/// them may be far larger than it seems, if it is on the heap.
const STEPS_PER_LIMIT: usize = 12;
/// Reading and ticking wait while a sink has this much output to catch up on.
const BACKLOG_BYTES: usize = 64 << 20;
/// Under arrival time, what an open batch may hold: this much per second of its length, within bounds.
const BATCH_BYTES_PER_SECOND: usize = 64 << 20;
const BATCH_BYTES: std::ops::RangeInclusive<usize> = 32 << 20..=2 << 30;
/// Rows that are needed all at once may fill this share of the memory limit in such a batch.
const BATCHES_PER_LIMIT: usize = 8;
/// A worker takes other workers' partitions once its own have given it nothing for this long.
/// Short of that, a partition's chunks stay together, which lets more of them be combined.
const UNEMPLOYED_AFTER: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Desk {
    queued_bytes: usize,
    /// When it last got a chunk of one of its own partitions.
    employed: Option<Instant>,
    /// Its partitions that wait for their turn, and whether each is under arrival time.
    waiting: VecDeque<(Waker, bool)>,
}

/// The constants above, fitted to the job.
struct Limits {
    worker: usize,
    step: usize,
    step_input: usize,
    batch: usize,
    batch_weight: usize,
    backlog: u64,
}

struct State {
    limits: Limits,
    desks: Vec<Desk>,
    step_bytes: usize,
    step_input: usize,
    batch_bytes: usize,
    batch_weight: usize,
    backlog: u64,
    halted: bool,
}

impl State {
    fn has_backlog(&self) -> bool {
        self.backlog > self.limits.backlog
    }

    /// Whether the step is more than so many `times` full.
    fn exceeds_step(&self, times: usize) -> bool {
        self.step_bytes > times * self.limits.step
            || self.step_input > times * self.limits.step_input
    }

    fn choose(&self, home: usize, by_arrival: bool) -> Option<usize> {
        let batch_is_full = by_arrival
            && (self.batch_bytes > self.limits.batch
                || self.batch_weight > self.limits.batch_weight);
        if self.halted || batch_is_full || self.exceeds_step(2) || self.has_backlog() {
            return None;
        }
        let is_unemployed = |desk: &Desk| {
            desk.employed
                .is_none_or(|when| when.elapsed() > UNEMPLOYED_AFTER)
        };
        let willing = self
            .desks
            .iter()
            .enumerate()
            .filter(|(worker, desk)| *worker == home || is_unemployed(desk));
        let (worker, desk) =
            willing.min_by_key(|(worker, desk)| (desk.queued_bytes, *worker != home))?;
        (desk.queued_bytes < self.limits.worker).then_some(worker)
    }

    /// Wakes the first in each line that could now read. Each passes the turn on when done.
    fn call_next(&mut self) {
        for home in 0..self.desks.len() {
            let may_read = [false, true].map(|by_arrival| self.choose(home, by_arrival).is_some());
            let waiting = &mut self.desks[home].waiting;
            if may_read[0]
                && let Some(next) = waiting
                    .iter()
                    .position(|(_, by_arrival)| may_read[usize::from(*by_arrival)])
            {
                waiting.remove(next).inspect(|(wake, _)| wake());
            }
        }
    }
}

/// A partition's standing with the [`Throttle`].
pub(super) struct Reader {
    /// The worker that it belongs to.
    pub home: usize,
    pub by_arrival: bool,
    pub waker: Waker,
}

pub(super) struct Throttle(Mutex<State>);

impl Throttle {
    pub fn new(plan: &Plan) -> Arc<Self> {
        let memory = &plan.memory;
        let batch = (BATCH_BYTES_PER_SECOND / 1000).saturating_mul(plan.interval as usize);
        let worker = WORKER_BYTES.min(memory.portion() / 64 / plan.workers);
        Arc::new(Self(Mutex::new(State {
            limits: Limits {
                worker: worker.max(LEAST_WORKER_BYTES),
                step: STEP_BYTES.min(memory.share() / 8),
                step_input: memory.portion() / STEPS_PER_LIMIT,
                batch: batch.clamp(*BATCH_BYTES.start(), *BATCH_BYTES.end()),
                batch_weight: memory.portion() / BATCHES_PER_LIMIT,
                // Without a checkpoint, output waits in memory.
                backlog: match plan.durable {
                    true => BACKLOG_BYTES as u64,
                    false => memory.buffer(BACKLOG_BYTES) as u64,
                },
            },
            desks: (0..plan.workers).map(|_| Desk::default()).collect(),
            step_bytes: 0,
            step_input: 0,
            batch_bytes: 0,
            batch_weight: 0,
            backlog: 0,
            halted: false,
        })))
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock();
        let result = change(&mut state);
        state.call_next();
        result
    }

    /// The worker for the next chunk of `reader`, if it may read now.
    pub fn admit(&self, reader: &Reader) -> Option<usize> {
        self.0.lock().choose(reader.home, reader.by_arrival)
    }

    /// Puts `reader` at the back of its line.
    pub fn queue_up(&self, reader: &Reader) {
        let place = (reader.waker.clone(), reader.by_arrival);
        self.update(|state| state.desks[reader.home].waiting.push_back(place));
    }

    /// Gives up a turn that was not needed.
    pub fn pass(&self) {
        self.update(|_| {});
    }

    /// Spends the credit of `worker` on a chunk of `reader`.
    pub fn spend(self: &Arc<Self>, reader: &Reader, worker: usize, bytes: usize) -> Credit {
        let mut state = self.0.lock();
        state.step_input += bytes;
        let desk = &mut state.desks[worker];
        desk.queued_bytes += bytes;
        if worker == reader.home {
            desk.employed = Some(Instant::now());
        }
        Credit {
            throttle: self.clone(),
            worker,
            bytes,
        }
    }

    /// Counts what a worker sent, and says whether that has filled the step.
    pub fn add_sent(&self, bytes: usize, batch_weight: usize, by_arrival: bool) -> bool {
        let mut state = self.0.lock();
        state.step_bytes += bytes;
        if by_arrival {
            state.batch_bytes += bytes;
            state.batch_weight += batch_weight;
        }
        state.exceeds_step(1)
    }

    pub fn is_step_full(&self) -> bool {
        self.0.lock().exceeds_step(1)
    }

    /// Starts counting for the next step and, if the wall clock has begun one, the next batch.
    pub fn begin_step(&self, new_batch: bool) {
        self.update(|state| {
            (state.step_bytes, state.step_input) = (0, 0);
            if new_batch {
                (state.batch_bytes, state.batch_weight) = (0, 0);
            }
        });
    }

    /// Sets how much output the slowest sink has yet to take.
    pub fn set_backlog(&self, bytes: u64) {
        self.update(|state| state.backlog = bytes);
    }

    pub fn has_backlog(&self) -> bool {
        self.0.lock().has_backlog()
    }

    /// Ends all reading.
    pub fn halt(&self) {
        self.0.lock().halted = true;
    }
}

/// Travels with a chunk, and goes back to its worker when dropped.
pub(super) struct Credit {
    throttle: Arc<Throttle>,
    worker: usize,
    bytes: usize,
}

impl Drop for Credit {
    fn drop(&mut self) {
        self.throttle
            .update(|state| state.desks[self.worker].queued_bytes -= self.bytes);
    }
}

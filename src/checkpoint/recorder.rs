//! A running job's hold on its journal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Store;
use super::journal::Journal;
use crate::engine::{DeadLetter, Encoding, Output, Plan, Report, Step};
use crate::format::encode_values;
use crate::metrics::{LatestLetters, Metrics};
use crate::{Error, Result};

/// The log quotes a dead letter at most this often.
const QUOTE_EVERY: Duration = Duration::from_secs(10);
/// The journal is locked while it writes, which lasts as long as an outage of its store.
const REPORT_PATIENCE: Duration = Duration::from_secs(1);
/// Output that is stored also stays in memory for its sink, within this share of the limit.
const AT_HAND_PER_LIMIT: usize = 16;

/// Takes the output of sinks that store nothing, by sink.
pub(crate) type Console = Box<dyn Fn(&[(usize, Output)]) -> Result<()> + Send + Sync>;

/// Shared by the threads that record steps, deliver output and take snapshots.
pub(crate) struct Checkpoint {
    pub(super) plan: Arc<Plan>,
    pub(super) journal: Mutex<Journal>,
    /// The journal's, within reach while that is locked.
    pub(super) store: Arc<dyn Store>,
    /// Held from the start of a snapshot to its end.
    pub(super) snapshotting: Mutex<()>,
    console: Console,
    /// Whether each sink stores what it gets.
    stores: Vec<bool>,
    dead_letters: (usize, Encoding),
    metrics: Arc<Metrics>,
    last_quote: Mutex<Option<Instant>>,
}

impl Checkpoint {
    pub(super) fn new(
        plan: Arc<Plan>,
        journal: Journal,
        console: Console,
        metrics: Arc<Metrics>,
    ) -> Self {
        let sinks = &journal.summary.sinks;
        // The sink for dead letters is the graph's last. In most shards that is the shuffle.
        let encoding = sinks
            .last()
            .and_then(Option::as_ref)
            .map_or(Encoding::Json, |sink| sink.encoding);
        Self {
            plan,
            console,
            stores: sinks.iter().map(Option::is_some).collect(),
            dead_letters: (sinks.len() - 1, encoding),
            metrics,
            store: journal.store.clone(),
            journal: Mutex::new(journal),
            snapshotting: Mutex::new(()),
            last_quote: Mutex::new(None),
        }
    }

    /// Prints a step's console output, then stores the rest of it. Returns the entry's sequence.
    pub fn record(&self, step: &Step, mut report: Report) -> Result<u64> {
        let sender = self.plan.shard.as_ref().filter(|shard| !shard.is_last());
        let mut outputs = match sender {
            Some(_) => Vec::new(),
            None => self.route(std::mem::take(&mut report.outputs), &report.dead_letters)?,
        };
        let mut journal = self.journal.lock();
        if let Some(shard) = sender {
            let frames = shard.pack(&self.plan, step, &mut report, journal.sequence + 1)?;
            self.metrics.shuffled_bytes.add(frames.0.len());
            outputs.extend((!frames.0.is_empty()).then_some((self.stores.len() - 1, frames)));
        }
        let moved = journal
            .summary
            .progress
            .apply(&self.plan, step, &mut report);
        let mut aged = false;
        for (stage, record) in journal.summary.stages.iter_mut().enumerate() {
            let closed = step.frontiers[self.plan.stage_timeline(stage)].closed;
            aged |= std::mem::replace(&mut record.closed, closed) != closed;
        }
        // An idle job writes nothing.
        let changed = moved || !report.segments.is_empty() || (aged && !journal.state.is_empty());
        if !outputs.is_empty() || (changed && self.plan.durable) {
            journal.append(report.segments, outputs)?;
            let most = self.plan.memory.portion() / AT_HAND_PER_LIMIT / self.stores.len();
            journal.at_hand.retain(|_, (_, it)| it.len() <= most);
        }
        Ok(journal.sequence)
    }

    /// Adds dead letters to `outputs`, prints what is for consoles, and joins the rest by sink.
    pub(super) fn route(
        &self,
        mut outputs: Vec<(usize, Output)>,
        letters: &[DeadLetter],
    ) -> Result<Vec<(usize, Output)>> {
        if let Some(DeadLetter {
            source,
            position,
            reason,
            ..
        }) = letters.first()
        {
            let (sink, encoding) = self.dead_letters;
            outputs.push((sink, encode_values(letters, &[], encoding)?));
            self.metrics.dead_letters.add(letters.len());
            for letter in &letters[letters.len().saturating_sub(LatestLetters::KEPT)..] {
                let record = letter.record.as_deref().unwrap_or("(not UTF-8)");
                (self.metrics.latest_letters).add(
                    &letter.source,
                    &letter.position,
                    &letter.reason,
                    record,
                );
            }
            let mut last_quote = self.last_quote.lock();
            if last_quote.is_none_or(|last| last.elapsed() >= QUOTE_EVERY) {
                *last_quote = Some(Instant::now());
                tracing::warn!(
                    count = letters.len(),
                    source,
                    position,
                    reason,
                    "dead letters; this is the first"
                );
            }
        }
        let (stored, shown): (Vec<_>, Vec<_>) = outputs
            .into_iter()
            .partition(|(sink, _)| self.stores[*sink]);
        if !shown.is_empty() {
            self.metrics.console.time(|| (self.console)(&shown))?;
        }
        let mut joined = BTreeMap::<usize, Output>::new();
        for (sink, output) in stored {
            joined
                .entry(sink)
                .and_modify(|all| all.0.extend(&output.0))
                .or_insert(output);
        }
        Ok(joined.into_iter().collect())
    }

    /// The offsets that the journal has stored of `source`, by partition name. A sealed journal
    /// tells none: its summary may hold a step whose write failed, and the shuffle is trimmed by these.
    pub fn offsets(&self, source: usize) -> Option<BTreeMap<String, i64>> {
        let journal = self.journal.lock();
        let stored = (journal.summary.progress.0).get(&self.plan.sources[source].name);
        let positions = stored.into_iter().flat_map(|it| &it.positions);
        let offsets = positions.map(|(name, position)| (name.clone(), position.offset));
        journal.sealed.is_none().then(|| offsets.collect())
    }

    /// The sinks that lack output, and how many steps of it. Gives `None` if the journal is stuck.
    pub fn uncommitted(&self) -> Option<Vec<(String, usize)>> {
        let journal = self.journal.try_lock_for(REPORT_PATIENCE)?;
        let lacking = |(sink, record): (usize, &Option<super::entry::SinkRecord>)| {
            let record = record.as_ref()?;
            let steps = journal.outputs_after(sink, record.passed).count();
            (steps > 0).then(|| (record.name.clone(), steps))
        };
        let sinks = journal.summary.sinks.iter().enumerate();
        Some(sinks.filter_map(lacking).collect())
    }

    /// Ends a run whose sinks have everything. A shard that has drained may still be started
    /// again, for the others to hear of that.
    pub fn close(&self, drained: bool) -> Result<()> {
        self.journal.lock().summary.drained = drained && self.plan.shard.is_none();
        self.snapshot()
    }

    /// Stops all writing, and lets another run have the checkpoint.
    pub fn release(&self) {
        self.store.stop_waiting();
        let _snapshotting = self.snapshotting.lock();
        let mut journal = self.journal.lock();
        journal.sealed = Some(Error::failed("the journal is closed"));
        journal.store.release();
    }
}

//! A ring of groups: combining rows on arrival, and handing groups over at each slide.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::Stream;
use super::handed::Handed;
use super::rank::Contest;
use super::results::{Rows, Sender};
use super::subscriber::Collector;
use crate::Result;
use crate::engine::{Emit, Inlet, Outbox, Seat};
use crate::sql::eval::Reject;
use crate::sql::eval::steps::Steps;
use crate::sql::functions::closing_time;
use crate::sql::internal;
use crate::sql::keys::RowKey;
use crate::sql::plan::{Comparison, Handover};
use crate::state::Order;
use crate::time::Time;
use crate::window::{Combiner, KeyedLayout, KeyedStore};

type SqlResult<T> = datafusion::common::Result<T>;

/// Combines one worker's rows by pane and key.
pub(super) struct Combining<K> {
    stream: Arc<Stream>,
    inlet: Inlet<KeyedLayout<K>>,
    panes: BTreeMap<Time, Combiner<K>>,
    bytes: usize,
    /// The most keys that a pane had at the last flush. Starting there spares the growing.
    expected_keys: usize,
}

impl<K: RowKey> Combining<K> {
    pub fn new(stream: Arc<Stream>, inlet: Inlet<KeyedLayout<K>>) -> Self {
        Self {
            stream,
            inlet,
            panes: BTreeMap::new(),
            bytes: 0,
            expected_keys: 0,
        }
    }
}

impl<K: RowKey> Collector for Combining<K> {
    fn add(&mut self, pane: Time, _: Order, rows: RecordBatch) -> Result<()> {
        let capacity = if self.panes.len() < 2 {
            self.expected_keys
        } else {
            0
        };
        let combiner = self
            .panes
            .entry(pane)
            .or_insert_with(|| self.inlet.layout.combiner(capacity));
        let before = combiner.bytes();
        self.stream
            .grouping()
            .combine(combiner, &rows)
            .map_err(internal)?;
        self.bytes += combiner.bytes() - before;
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.bytes
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.expected_keys = self
            .panes
            .values()
            .map(|combiner| combiner.keys.len())
            .max()
            .unwrap_or(0);
        self.bytes = 0;
        let send = |(pane, combiner)| {
            self.inlet.send(
                pane,
                Order::ANY,
                self.inlet.layout.seal(combiner, pane),
                out,
            )
        };
        std::mem::take(&mut self.panes)
            .into_iter()
            .try_for_each(send)
    }
}

pub(super) struct EmitGroups {
    sender: Sender,
    contest: Option<Contest>,
    handed: Handed,
    /// The versions of the tables that the last slide looked up.
    versions: Vec<u64>,
}

impl EmitGroups {
    pub fn new(stream: &Arc<Stream>, seat: &Seat) -> Self {
        Self {
            sender: Sender::new(stream, seat),
            contest: None,
            handed: Handed::default(),
            versions: Vec::new(),
        }
    }
}

fn steps(stream: &Stream) -> &Steps {
    stream.split.steps.as_ref().expect("groups have steps")
}

/// Those of the `changed` slots whose groups have not left the window.
pub(super) fn still_held<K: RowKey>(store: &KeyedStore<K>, changed: &[u32]) -> Vec<u32> {
    let is_held = |slot: &u32| store.key(*slot).is_some();
    changed.iter().copied().filter(is_held).collect()
}

/// The result rows of the groups in `slots`, and the slot of each.
fn read<K: RowKey>(
    stream: &Stream,
    store: &KeyedStore<K>,
    slots: &[u32],
    reject: &mut Reject<'_>,
) -> SqlResult<(RecordBatch, Vec<u32>)> {
    let (groups, places) = stream.grouping().rows(store, slots, reject)?;
    let result = steps(stream).run(&groups, &mut |row, cause| {
        reject(&groups.slice(row, 1), cause)
    })?;
    let slot = |row: &u32| slots.get(places[*row as usize] as usize).copied();
    Ok((
        result.batch,
        result.origins.iter().filter_map(slot).collect(),
    ))
}

fn whole<K: RowKey>(
    stream: &Stream,
    store: &KeyedStore<K>,
    reject: &mut Reject<'_>,
) -> SqlResult<Rows> {
    Ok(Rows::whole(
        read(stream, store, &store.slots().collect::<Vec<_>>(), reject)?.0,
    ))
}

impl EmitGroups {
    /// The rows of the groups that can be in the result. `start` makes the contest among them.
    fn winners<K: RowKey>(
        &mut self,
        stream: &Stream,
        start: impl FnOnce() -> Contest,
        store: &mut KeyedStore<K>,
        reject: &mut Reject<'_>,
    ) -> SqlResult<Rows> {
        let changes = store.take_changes();
        let kept = self.contest.take().filter(|_| !changes.renumbered);
        let contest = self.contest.insert(kept.unwrap_or_else(start));
        let mut candidates = contest.update(stream.grouping(), store, &changes.slots)?;
        if let Handover::Leaders(ranking) = &stream.split.handover
            && !contest.is_exact()
            && let Some(exact) = Contest::exact(ranking, candidates.len(), changes.slots.len())?
        {
            *contest = exact;
            let all: Vec<_> = store.slots().collect();
            candidates = contest.update(stream.grouping(), store, &all)?;
        }
        let mut has_failed = false;
        let (rows, _) = read(stream, store, &candidates, &mut |_, _| has_failed = true)?;
        // A leader that fails leaves room for a group that was not a candidate.
        if has_failed {
            whole(stream, store, reject)
        } else {
            Ok(Rows::whole(rows))
        }
    }

    fn changes<K: RowKey>(
        &mut self,
        stream: &Stream,
        comparison: &Comparison,
        store: &mut KeyedStore<K>,
        is_whole: bool,
        reject: &mut Reject<'_>,
    ) -> SqlResult<Rows> {
        let mut changes = store.take_changes();
        // Read before the lookups, so that a reload during them counts at the next slide.
        let tables = comparison.tables.iter();
        let versions = tables.map(|table| table.as_of(closing_time()).0).collect();
        let is_reloaded = std::mem::replace(&mut self.versions, versions) != self.versions;
        if is_whole {
            self.handed = Handed::default();
        } else if changes.renumbered {
            self.handed.take_all_back();
        }
        if is_whole || changes.renumbered {
            changes.slots = store.slots().collect();
        } else if is_reloaded {
            changes.slots.retain(|slot| store.key(*slot).is_none());
            changes.slots.extend(store.slots());
        }
        let (rows, slots) = read(stream, store, &still_held(store, &changes.slots), reject)?;
        let (added, removed) =
            self.handed
                .replace(&changes.slots, &rows, &slots, &comparison.columns)?;
        Ok(Rows {
            added: vec![(0, added)],
            removed: (!is_whole).then_some(removed),
        })
    }
}

impl<K: RowKey> Emit<KeyedStore<K>> for EmitGroups {
    fn fire(&mut self, store: &mut KeyedStore<K>, time: Time, out: &mut Outbox) -> Result<()> {
        let (stream, is_whole) = (self.sender.stream.clone(), self.sender.must_be_whole(time));
        let rows = stream.slide(time, out, |reject| match &stream.split.handover {
            Handover::Whole => whole(&stream, store, reject),
            Handover::Passing(sieve) => {
                self.winners(&stream, || Contest::open(sieve), store, reject)
            }
            Handover::Leaders(ranking) => {
                self.winners(&stream, || Contest::ranked(ranking), store, reject)
            }
            Handover::Changes(comparison) => {
                self.changes(&stream, comparison, store, is_whole, reject)
            }
        })?;
        self.sender.send(time, rows, out)
    }
}

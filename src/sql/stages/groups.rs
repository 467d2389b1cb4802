//! A ring of groups: combining rows on arrival, and handing groups over at each slide.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::row::{RowConverter, SortField};
use smallvec::SmallVec;

use super::Stream;
use super::rank::{Contest, Ranking};
use super::results::{Rows, Sender};
use super::subscriber::Collector;
use crate::Result;
use crate::engine::{Emit, Inlet, Outbox, Seat};
use crate::sql::eval::Reject;
use crate::sql::eval::steps::{Steps, batch_of, take_rows};
use crate::sql::internal;
use crate::sql::keys::RowKey;
use crate::sql::plan::Handover;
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

/// A group's result row in Arrow's row format, which is only ever held in memory.
type HeldRow = SmallVec<[u8; 32]>;

pub(super) struct EmitGroups {
    sender: Sender,
    contest: Option<Contest>,
    /// By slot, the row that was last handed over.
    handed: Vec<Option<HeldRow>>,
}

impl EmitGroups {
    pub fn new(stream: &Arc<Stream>, seat: &Seat) -> Self {
        Self {
            sender: Sender::new(stream, seat),
            contest: None,
            handed: Vec::new(),
        }
    }
}

fn steps(stream: &Stream) -> &Steps {
    stream.split.steps.as_ref().expect("groups have steps")
}

/// Those of the `changed` slots whose groups have not left the window.
fn still_held<K: RowKey>(store: &KeyedStore<K>, changed: &[u32]) -> Vec<u32> {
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
    fn leaders<K: RowKey>(
        &mut self,
        stream: &Stream,
        ranking: &Ranking,
        store: &mut KeyedStore<K>,
        reject: &mut Reject<'_>,
    ) -> SqlResult<Rows> {
        let changes = store.take_changes();
        let kept = self.contest.take().filter(|_| !changes.renumbered);
        let contest = self
            .contest
            .insert(kept.unwrap_or_else(|| Contest::new(ranking)));
        let held = still_held(store, &changes.slots);
        let (groups, overflows) = stream
            .grouping()
            .read(store, Some(&held), |column| ranking.reads[column])?;
        contest.update(ranking, &changes.slots, &held, &groups, overflows)?;
        let mut has_failed = false;
        let (rows, _) = read(stream, store, &contest.candidates(), &mut |_, _| {
            has_failed = true
        })?;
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
        compared: &[bool],
        store: &mut KeyedStore<K>,
        is_whole: bool,
        reject: &mut Reject<'_>,
    ) -> SqlResult<Rows> {
        let (mut changes, mut gone) = (store.take_changes(), Vec::new());
        if is_whole || changes.renumbered {
            gone.extend(
                std::mem::take(&mut self.handed)
                    .into_iter()
                    .flatten()
                    .filter(|_| !is_whole),
            );
            changes.slots = store.slots().collect();
        }
        let held = still_held(store, &changes.slots);
        let (rows, slots) = read(stream, store, &held, reject)?;
        let columns: Vec<_> = rows
            .columns()
            .iter()
            .zip(compared)
            .filter(|(_, compared)| **compared)
            .map(|(column, _)| column.clone())
            .collect();
        let converter = RowConverter::new(
            columns
                .iter()
                .map(|column| SortField::new(column.data_type().clone()))
                .collect(),
        )?;
        let encoded = converter.convert_columns(&columns)?;

        self.handed.resize(
            self.handed.len().max(
                changes
                    .slots
                    .iter()
                    .max()
                    .map_or(0, |slot| *slot as usize + 1),
            ),
            None,
        );
        let (mut with_rows, mut added) = (slots.iter().enumerate().peekable(), Vec::new());
        for slot in changes.slots {
            let row = with_rows
                .next_if(|(_, with_row)| **with_row == slot)
                .map(|(row, _)| row);
            let (now, before) = (
                row.map(|row| encoded.row(row).data()),
                &mut self.handed[slot as usize],
            );
            if now != before.as_deref() {
                gone.extend(std::mem::replace(before, now.map(HeldRow::from_slice)));
                added.extend(row.map(|row| row as u32));
            }
        }
        let parser = converter.parser();
        let mut old = converter
            .convert_rows(gone.iter().map(|row| parser.parse(row)))?
            .into_iter();
        let schema = &steps(stream).schema;
        let column = |(field, compared): (&arrow::datatypes::FieldRef, &bool)| match compared
            .then(|| old.next())
            .flatten()
        {
            Some(column) => arrow::compute::cast(&column, field.data_type()),
            None => Ok(new_null_array(field.data_type(), gone.len())),
        };
        let removed = batch_of(
            schema,
            schema
                .fields()
                .iter()
                .zip(compared)
                .map(column)
                .collect::<Result<_, _>>()?,
            gone.len(),
        )?;
        Ok(Rows {
            added: vec![(0, take_rows(&rows, added)?)],
            removed: (!is_whole).then_some(removed),
        })
    }
}

impl<K: RowKey> Emit<KeyedStore<K>> for EmitGroups {
    fn fire(&mut self, store: &mut KeyedStore<K>, time: Time, out: &mut Outbox) -> Result<()> {
        let (stream, is_whole) = (self.sender.stream.clone(), self.sender.must_be_whole(time));
        let rows = stream.slide(time, out, |reject| match &stream.split.handover {
            Handover::Whole => whole(&stream, store, reject),
            Handover::Leaders(ranking) => self.leaders(&stream, ranking, store, reject),
            Handover::Changes(compared) => self.changes(&stream, compared, store, is_whole, reject),
        })?;
        self.sender.send(time, rows, out);
        Ok(())
    }
}

//! GROUP BY: combining rows on arrival, and reading groups out of the ring.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{Schema, SchemaRef};

use super::aggregate::Function;
use super::intake::Collector;
use super::internal;
use super::keys::{Plain, RowKey};
use super::rank::Ranking;
use super::results::{BatchLayout, Slide};
use super::steps::{Formula, batch_of, evaluate};
use super::stream::Stream;
use crate::Result;
use crate::engine::{DeadLetter, Emit, Inlet, Outbox};
use crate::state::Order;
use crate::time::Time;
use crate::window::{Combiner, KeyedLayout, KeyedStore, Leaders};

/// Where a column of a group's row comes from.
pub(super) enum Output {
    Key(usize),
    Call(usize),
    /// It is grouped by, but is the same for the whole window.
    OfWindow(Formula),
}

pub(super) struct Grouping {
    /// The types of the keys.
    pub plains: Vec<Plain>,
    pub functions: Vec<Box<dyn Function>>,
    pub outputs: Vec<Output>,
    pub schema: SchemaRef,
    /// Without GROUP BY, SQL gives one row even for no input.
    pub has_row_when_empty: bool,
    pub ranking: Option<Ranking>,
}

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
        let grouping = self.stream.grouping();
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
        let (keys, arguments) = rows.columns().split_at(grouping.plains.len());
        let keys = grouping
            .plains
            .iter()
            .zip(keys)
            .map(|(plain, key)| plain.hold(key));
        let keys = keys.collect::<Result<Vec<_>, _>>().map_err(internal)?;
        let slots = K::intern(&grouping.plains, &keys, rows.num_rows(), combiner);
        for ((function, states), values) in grouping
            .functions
            .iter()
            .zip(&mut combiner.columns)
            .zip(arguments)
        {
            function
                .fold(&mut **states, combiner.keys.len(), &slots, values)
                .map_err(internal)?;
        }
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
        let send = |(pane, combiner): (Time, Combiner<K>)| {
            self.inlet.send(pane, Order::ANY, combiner.finish(), out)
        };
        std::mem::take(&mut self.panes)
            .into_iter()
            .try_for_each(send)
    }
}

/// Turns one instance's groups into result rows, and sends those on to be gathered.
pub(super) struct EmitGroups {
    stream: Arc<Stream>,
    gather: Inlet<BatchLayout>,
    instance: usize,
    leaders: Option<Leaders>,
}

impl EmitGroups {
    pub fn new(stream: Arc<Stream>, gather: Inlet<BatchLayout>, instance: usize) -> Self {
        let leaders = stream
            .grouping()
            .ranking
            .as_ref()
            .map(|ranking| Leaders::new(ranking.wanted));
        Self {
            stream,
            gather,
            instance,
            leaders,
        }
    }

    /// The rows of the groups in `slots`, or of one without rows, and which of them overflowed.
    fn read<K: RowKey>(
        &self,
        store: &KeyedStore<K>,
        slots: Option<&[u32]>,
        wanted: impl Fn(usize) -> bool,
    ) -> datafusion::common::Result<(RecordBatch, Vec<usize>)> {
        let grouping = self.stream.grouping();
        let rows = slots.map_or(1, <[u32]>::len);
        let outputs = || {
            grouping
                .outputs
                .iter()
                .enumerate()
                .filter(|(index, _)| wanted(*index))
        };
        let mut keys = Vec::new();
        if outputs().any(|(_, output)| matches!(output, Output::Key(_))) {
            let held: Vec<&K> = slots
                .unwrap_or_default()
                .iter()
                .filter_map(|slot| store.key(*slot))
                .collect();
            keys = K::columns(&grouping.plains, &held);
        }
        let mut overflows = Vec::new();
        let mut column =
            |(index, output): (usize, &Output)| -> datafusion::common::Result<ArrayRef> {
                match output {
                    Output::Key(key) => {
                        Ok(cast(&keys[*key], grouping.schema.field(index).data_type())?)
                    }
                    Output::Call(call) => grouping.functions[*call].finish(
                        slots.map(|slots| (store.totals(*call), slots)),
                        &mut overflows,
                    ),
                    Output::OfWindow(formula) => evaluate(
                        formula,
                        &batch_of(&Arc::new(Schema::empty()), Vec::new(), rows)?,
                    ),
                }
            };
        let columns = outputs().map(&mut column).collect::<Result<_, _>>()?;
        let schema = grouping
            .schema
            .project(&outputs().map(|(index, _)| index).collect::<Vec<_>>())?;
        overflows.sort_unstable();
        overflows.dedup();
        Ok((batch_of(&Arc::new(schema), columns, rows)?, overflows))
    }

    /// The slots that can be among the first N, if the query wants only those.
    fn candidates<K: RowKey>(
        &mut self,
        store: &mut KeyedStore<K>,
    ) -> datafusion::common::Result<Option<Vec<u32>>> {
        let (Some(ranking), Some(mut leaders)) =
            (&self.stream.grouping().ranking, self.leaders.take())
        else {
            return Ok(None);
        };
        let mut changes = store.take_changes();
        if changes.renumbered {
            leaders.clear();
        }
        changes.slots.retain(|slot| {
            leaders.rank(*slot, None);
            store.key(*slot).is_some()
        });
        let (groups, mut failed) =
            self.read(store, Some(&changes.slots), |column| ranking.reads[column])?;
        let keys = ranking.steps.run(&groups, &mut |row, _| failed.push(row))?;
        for (row, rank) in keys
            .origins
            .iter()
            .zip(ranking.ranks(keys.batch.column(0))?)
        {
            leaders.rank(changes.slots[*row as usize], Some(rank));
        }
        // These lead, so that they are read in full and become dead letters.
        failed
            .into_iter()
            .for_each(|row| leaders.rank(changes.slots[row], Some(0)));
        Ok(Some(self.leaders.insert(leaders).candidates()))
    }

    fn rows<K: RowKey>(
        &self,
        store: &KeyedStore<K>,
        slots: &[u32],
        slide: &mut Slide<'_>,
    ) -> Result<RecordBatch> {
        let is_empty = store.slots().next().is_none() && self.stream.grouping().has_row_when_empty;
        let (mut groups, overflows) = self
            .read(store, (!is_empty).then_some(slots), |_| true)
            .map_err(internal)?;
        if !overflows.is_empty() {
            for row in &overflows {
                slide.reject(
                    &groups,
                    *row,
                    "an aggregate's result overflows its type; it is shown as null".to_owned(),
                )?;
            }
            let fits = BooleanArray::from_iter(
                (0..groups.num_rows()).map(|row| Some(overflows.binary_search(&row).is_err())),
            );
            groups = filter_record_batch(&groups, &fits).map_err(internal)?;
        }
        slide.run(&self.stream.query.result, &groups)
    }

    fn result<K: RowKey>(
        &mut self,
        store: &mut KeyedStore<K>,
        end: Time,
    ) -> Result<(RecordBatch, Vec<DeadLetter>)> {
        if let Some(candidates) = self.candidates(store).map_err(internal)? {
            let mut slide = Slide::new(&self.stream, end);
            let rows = self.rows(store, &candidates, &mut slide)?;
            // A leader that fails leaves room for a group that was not a candidate.
            if slide.letters.is_empty() {
                return Ok((rows, Vec::new()));
            }
        }
        let mut slide = Slide::new(&self.stream, end);
        Ok((
            self.rows(store, &store.slots().collect::<Vec<_>>(), &mut slide)?,
            slide.letters,
        ))
    }
}

impl<K: RowKey> Emit<KeyedStore<K>> for EmitGroups {
    fn fire(&mut self, store: &mut KeyedStore<K>, end: Time, out: &mut Outbox) -> Result<()> {
        let stream = self.stream.clone();
        let (mut rows, letters) = stream.in_window(end, || self.result(store, end))?;
        letters.into_iter().for_each(|letter| out.reject(letter));
        if let Some(ordering) = stream
            .query
            .ordering
            .as_ref()
            .filter(|ordering| ordering.fetch.is_some())
        {
            rows = ordering.first(&rows).map_err(internal)?;
        }
        self.gather.send(
            end,
            Order {
                batch: end,
                partition: self.instance as u32,
                ..Order::ANY
            },
            rows,
            out,
        )
    }
}

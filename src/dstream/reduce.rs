//! Reducing by key over a window.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::chain::{Consumer, Fanout, Readers, Run, SLICE};
use super::stream::Call;
use super::{DStream, StoredData};
use crate::Result;
use crate::engine::{Emit, Inlet, Outbox};
use crate::error::guard;
use crate::state::Order;
use crate::time::{Stamp, Time, Window};
use crate::window::{Combiner, KeyedLayout, KeyedStore, Reduce};

impl<K: StoredData + Hash + Eq, V: StoredData> DStream<(K, V)> {
    /// Every `slide`, reduces each key's values over the last `window`.
    ///
    /// `reduce` must be associative. It need not be commutative: values meet in the order of their
    /// batch, partition and offset. A slide costs only the keys that enter and leave.
    #[track_caller]
    pub fn reduce_by_key_and_window(
        &self,
        reduce: impl Fn(V, V) -> V + Send + Sync + 'static,
        window: Duration,
        slide: Duration,
    ) -> Self {
        let call = Call::here("reduce_by_key_and_window");
        self.reduce_over(
            call,
            Plain(reduce, PhantomData),
            self.checked_window(call, window, slide),
        )
    }

    /// The same, with an `inverse` that takes the oldest values back out of a total.
    ///
    /// It must undo `reduce` exactly, which subtracting floats does not. A key leaves the result
    /// with its last value, where Spark would keep it at zero.
    #[track_caller]
    pub fn reduce_by_key_and_window_with_inverse(
        &self,
        reduce: impl Fn(V, V) -> V + Send + Sync + 'static,
        inverse: impl Fn(V, V) -> V + Send + Sync + 'static,
        window: Duration,
        slide: Duration,
    ) -> Self {
        let call = Call::here("reduce_by_key_and_window");
        self.reduce_over(
            call,
            Invertible(reduce, inverse, PhantomData),
            self.checked_window(call, window, slide),
        )
    }

    fn reduce_over<R: Reduce<State = V>>(&self, call: Call, reduce: R, window: Window) -> Self {
        let layout = Arc::new(KeyedLayout::<K>::new(vec![Arc::new(reduce)]));
        let (readers, label) = (Readers::new(), call.label());
        let (next, emit_label) = (readers.clone(), label.clone());
        let mut builder = self.builder.lock();
        let inlet = self
            .stage(window, layout.clone())
            .add(&mut builder.graph, move |seat| {
                let emit = EmitPairs::<K, R> {
                    label: emit_label.clone(),
                    instance: seat.instance as u32,
                    pairs: Vec::new(),
                    next: next.consumer(),
                };
                (KeyedStore::new(&layout, &window), emit)
            });
        let stage = inlet.stage;
        builder.unnamed.push((stage, call.operator));
        builder.windows.push((stage, window));
        self.readers.add(move || Combining::<K, R> {
            label: label.clone(),
            inlet: inlet.clone(),
            open: BTreeMap::new(),
            bytes: 0,
            expected_keys: 0,
            reduce: PhantomData,
        });
        self.behind(stage, readers, window.slide())
    }
}

struct Plain<F, V>(F, PhantomData<fn(V)>);

impl<V: StoredData, F: Fn(V, V) -> V + Send + Sync + 'static> Reduce for Plain<F, V> {
    type State = V;

    #[inline]
    fn reduce(&self, older: V, newer: V) -> V {
        (self.0)(older, newer)
    }
}

struct Invertible<F, I, V>(F, I, PhantomData<fn(V)>);

impl<V, F, I> Reduce for Invertible<F, I, V>
where
    V: StoredData,
    F: Fn(V, V) -> V + Send + Sync + 'static,
    I: Fn(V, V) -> V + Send + Sync + 'static,
{
    type State = V;
    const INVERTIBLE: bool = true;

    #[inline]
    fn reduce(&self, older: V, newer: V) -> V {
        (self.0)(older, newer)
    }

    #[inline]
    fn inverse(&self, total: V, oldest: V) -> Option<V> {
        Some((self.1)(total, oldest))
    }
}

/// An unbroken run of one partition's records, combined by key.
struct OpenRun<K> {
    combiner: Combiner<K>,
    order: Order,
    last_sequence: u64,
}

/// Combines before the shuffle. Nothing says that the function is commutative, so records are
/// combined only with their neighbours.
struct Combining<K, R> {
    label: Arc<str>,
    inlet: Inlet<KeyedLayout<K>>,
    /// By pane, and by order less the offset.
    open: BTreeMap<(Time, Order), OpenRun<K>>,
    bytes: usize,
    /// How many keys a run had on average at the last flush. Starting there spares the growing.
    expected_keys: usize,
    reduce: PhantomData<fn(R)>,
}

impl<K: StoredData + Hash + Eq, R: Reduce> Consumer<(K, R::State)> for Combining<K, R> {
    fn push(&mut self, records: &mut Vec<(K, R::State)>, run: Run, out: &mut Outbox) -> Result<()> {
        let Some(pane) = self.inlet.pane(run.stamp) else {
            records.clear();
            return Ok(());
        };
        let capacity = if self.open.len() < 8 {
            self.expected_keys
        } else {
            0
        };
        let new = || OpenRun {
            combiner: self.inlet.layout.combiner(capacity),
            order: run.order,
            last_sequence: run.sequence,
        };
        let open = match self.open.entry((
            pane,
            Order {
                offset: 0,
                ..run.order
            },
        )) {
            Entry::Vacant(entry) => entry.insert(new()),
            Entry::Occupied(entry) if run.sequence <= entry.get().last_sequence + 1 => {
                entry.into_mut()
            }
            Entry::Occupied(mut entry) => {
                let broken = entry.insert(new());
                self.bytes -= broken.combiner.bytes();
                self.inlet
                    .send(pane, broken.order, broken.combiner.finish(), out)?;
                entry.into_mut()
            }
        };
        open.last_sequence = run.sequence;
        let before = open.combiner.bytes();
        let Combiner { keys, columns } = &mut open.combiner;
        let column = columns[0].column_mut::<R>();
        guard(&self.label, || {
            records
                .drain(..)
                .for_each(|(key, value)| column.add(keys.intern(key), value));
            Ok(())
        })?;
        self.bytes += open.combiner.bytes() - before;
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.bytes
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        let keys: usize = self
            .open
            .values()
            .map(|open| open.combiner.keys.len())
            .sum();
        (self.expected_keys, self.bytes) = (keys / self.open.len().max(1), 0);
        let send = |((pane, _), open): (_, OpenRun<K>)| {
            self.inlet
                .send(pane, open.order, open.combiner.finish(), out)
        };
        std::mem::take(&mut self.open)
            .into_iter()
            .try_for_each(send)
    }
}

/// Passes each key's total to the operators behind the window.
struct EmitPairs<K, R: Reduce> {
    label: Arc<str>,
    instance: u32,
    pairs: Vec<(K, R::State)>,
    next: Fanout<(K, R::State)>,
}

impl<K: StoredData + Hash + Eq, R: Reduce> Emit<KeyedStore<K>> for EmitPairs<K, R> {
    fn fire(&mut self, store: &mut KeyedStore<K>, end: Time, out: &mut Outbox) -> Result<()> {
        let order = Order {
            batch: end,
            partition: self.instance,
            ..Order::ANY
        };
        let run = Run {
            stamp: Stamp::on_time(end),
            order,
            sequence: 0,
        };
        let totals = store.totals(0).running::<R>();
        guard(&self.label, || {
            for slot in store.slots() {
                self.pairs
                    .extend(store.key(slot).cloned().zip(totals.total(slot)));
                if self.pairs.len() == SLICE {
                    self.next.push(&mut self.pairs, run, out)?;
                }
            }
            self.next.push(&mut self.pairs, run, out)
        })
    }

    fn finish_step(&mut self, out: &mut Outbox) -> Result<()> {
        self.next.flush(out)
    }
}

//! The stage behind every reduce and count: values are combined by key before the shuffle.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::marker::PhantomData;
use std::sync::Arc;

use super::chain::{Consumer, Feeder, Run};
use super::stream::Call;
use super::{DStream, Data, KeyData, StoredData};
use crate::Result;
use crate::engine::{Emit, Inlet, Outbox};
use crate::error::guard;
use crate::state::Order;
use crate::time::{Time, Window};
use crate::window::{Combiner, KeyedLayout, KeyedStore, Reduce};

impl<K: KeyData, V: Data> DStream<(K, V)> {
    /// Each key's total over `window`. `fold` adds one value to a state.
    ///
    /// `if_empty` gives the row, if any, of an instance whose window holds nothing.
    pub(super) fn combine<R: Reduce, F>(
        &self,
        call: Call,
        window: Window,
        (reduce, fold): (R, F),
        if_empty: fn() -> Option<(K, R::State)>,
    ) -> DStream<(K, R::State)>
    where
        F: Fn(&R, Option<R::State>, V) -> R::State + Send + Sync + 'static,
    {
        let layout = Arc::new(KeyedLayout::<K>::new(vec![Arc::new(reduce)]));
        let (inlet, stream) = self.ring(call, window, layout.clone(), move |seat, next| {
            let emit = EmitTotals::<K, R> {
                label: call.label(),
                instance: seat.instance,
                if_empty,
                next,
            };
            (KeyedStore::new(&layout, &window, seat.account()), emit)
        });
        let fold = Arc::new(fold);
        self.readers.add(move || Combining::<K, R, F> {
            label: call.label(),
            inlet: inlet.clone(),
            open: BTreeMap::new(),
            bytes: 0,
            expected_keys: 0,
            fold: fold.clone(),
            reduce: PhantomData,
        });
        stream
    }

    /// Each key's total over `window`, where a value is a state.
    pub(super) fn reduce_over<R: Reduce<State = V>>(
        &self,
        call: Call,
        window: Window,
        reduce: R,
    ) -> Self {
        self.combine(call, window, (reduce, fold_state), || None)
    }
}

/// Adds a value that is itself a state.
#[inline]
pub(super) fn fold_state<R: Reduce>(
    reduce: &R,
    state: Option<R::State>,
    value: R::State,
) -> R::State {
    match state {
        Some(state) => reduce.reduce(state, value),
        None => value,
    }
}

pub(super) struct Plain<F, V>(F, PhantomData<fn(V)>);

impl<V, F: Fn(V, V) -> V> Plain<F, V> {
    pub fn new(reduce: F) -> Self {
        Self(reduce, PhantomData)
    }
}

impl<V: StoredData, F: Fn(V, V) -> V + Send + Sync + 'static> Reduce for Plain<F, V> {
    type State = V;

    #[inline]
    fn reduce(&self, older: V, newer: V) -> V {
        (self.0)(older, newer)
    }
}

pub(super) struct Invertible<F, I, V>(F, I, PhantomData<fn(V)>);

impl<V, F: Fn(V, V) -> V, I: Fn(V, V) -> V> Invertible<F, I, V> {
    pub fn new(reduce: F, inverse: I) -> Self {
        Self(reduce, inverse, PhantomData)
    }
}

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
struct Combining<K, R, F> {
    label: Arc<str>,
    inlet: Inlet<KeyedLayout<K>>,
    /// By pane, and by order less the offset.
    open: BTreeMap<(Time, Order), OpenRun<K>>,
    bytes: usize,
    /// How many keys a run had on average at the last flush. Starting there spares the growing.
    expected_keys: usize,
    fold: Arc<F>,
    reduce: PhantomData<fn(R)>,
}

impl<K: KeyData, V, R: Reduce, F> Consumer<(K, V)> for Combining<K, R, F>
where
    F: Fn(&R, Option<R::State>, V) -> R::State + Send + Sync,
{
    fn push(&mut self, records: &mut Vec<(K, V)>, run: Run, out: &mut Outbox) -> Result<()> {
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
        guard(&self.label, || {
            open.combiner.add_pairs(records, &*self.fold);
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
struct EmitTotals<K, R: Reduce> {
    label: Arc<str>,
    instance: usize,
    if_empty: fn() -> Option<(K, R::State)>,
    next: Feeder<(K, R::State)>,
}

impl<K: KeyData, R: Reduce> Emit<KeyedStore<K>> for EmitTotals<K, R> {
    fn fire(&mut self, store: &mut KeyedStore<K>, end: Time, out: &mut Outbox) -> Result<()> {
        let run = Run::fired(end, self.instance);
        if store.slots().next().is_none() {
            return self.next.send((self.if_empty)(), run, out);
        }
        let totals = store.totals(0).running::<R>();
        let pairs = store
            .slots()
            .filter_map(|slot| store.key(slot).cloned().zip(totals.total(slot)));
        guard(&self.label, || self.next.send(pairs, run, out))
    }

    fn finish_step(&mut self, out: &mut Outbox) -> Result<()> {
        self.next.flush(out)
    }
}

//! A state for each key that only its records and its timeout touch.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::chain::{Feeder, Readers, Run};
use super::state_table::StateTable;
use super::stateful::Logic;
use super::stream::Call;
use super::{DStream, Data, KeyData, StoredData};
use crate::Result;
use crate::engine::Outbox;
use crate::time::{DAWN, NEVER, Time, Window, ceil, millis};

/// One key's state, in [`DStream::map_with_state`].
#[derive(Debug)]
pub struct State<'a, S> {
    state: &'a mut Option<S>,
    time: Time,
    is_timing_out: bool,
}

impl<S> State<'_, S> {
    /// Whether the key has a state.
    pub fn exists(&self) -> bool {
        self.state.is_some()
    }

    /// The state, if there is one.
    pub fn get(&self) -> Option<&S> {
        self.state.as_ref()
    }

    /// The state, to change in place. A key without one first gets `initial`.
    pub fn get_or_insert(&mut self, initial: S) -> &mut S {
        self.state.get_or_insert(initial)
    }

    /// Sets the state.
    pub fn update(&mut self, state: S) {
        *self.state = Some(state);
    }

    /// Removes the state, and returns it. The key then does not time out.
    pub fn remove(&mut self) -> Option<S> {
        self.state.take()
    }

    /// Whether this call is the key's timeout. The state is removed after it, whatever it does.
    pub fn is_timing_out(&self) -> bool {
        self.is_timing_out
    }

    /// The time of the batch.
    pub fn time(&self) -> Time {
        self.time
    }
}

impl<K: KeyData, V: StoredData> DStream<(K, V)> {
    /// Calls `f` with each record's key, its value, and the key's [`State`], in the order of
    /// partition and offset. It returns any number of records, such as an `Option`.
    ///
    /// The methods of [`StateStream`] stand for those of Spark's `StateSpec`.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let totals = run([[('a', 1), ('a', 2)], [('a', 3), ('a', 4)]], |s| {
    ///     s.map_with_state(|key, value, state| {
    ///         let total: &mut i32 = state.get_or_insert(0);
    ///         *total += value?;
    ///         Some((*key, *total))
    ///     })
    /// });
    /// assert_eq!(totals, [[('a', 1), ('a', 3)], [('a', 6), ('a', 10)]]);
    /// ```
    #[track_caller]
    pub fn map_with_state<S: StoredData, I: IntoIterator<Item: Data>>(
        &self,
        f: impl Fn(&K, Option<V>, &mut State<'_, S>) -> I + Send + Sync + 'static,
    ) -> StateStream<K, V, S, I::Item> {
        let spec = Arc::new(Mutex::new(Spec {
            timeout: None,
            expire_every: self.slide,
            sort: None,
            initial: Vec::new(),
        }));
        let (f, shared, snapshots) = (Arc::new(f), spec.clone(), Readers::new());
        let snapshot_readers = snapshots.clone();
        let mapped = self.stateful(Call::here("map_with_state"), move |next| {
            let spec = shared.lock();
            Mapper {
                f: f.clone(),
                expiry: spec.timeout.map(|timeout| (timeout, spec.expire_every)),
                sort: spec.sort.clone(),
                spec: shared.clone(),
                next,
                snapshots: (!snapshot_readers.is_empty()).then(|| snapshot_readers.feeder()),
            }
        });
        StateStream {
            snapshots: mapped.beside(snapshots),
            mapped,
            spec,
        }
    }
}

type Sort<K, V> = Arc<dyn Fn(&mut [(K, V)]) + Send + Sync>;

struct Spec<K, V, S> {
    timeout: Option<i64>,
    expire_every: i64,
    sort: Option<Sort<K, V>>,
    initial: Vec<(K, S)>,
}

/// What [`DStream::map_with_state`] gives: a [`DStream`], and the options of its state.
pub struct StateStream<K, V, S, U> {
    mapped: DStream<U>,
    snapshots: DStream<(K, S)>,
    spec: Arc<Mutex<Spec<K, V, S>>>,
}

impl<K: KeyData, V: StoredData, S: StoredData, U: Data> StateStream<K, V, S, U> {
    /// Expires a key in the first batch that is more than `idle` after that of its last record.
    /// The function is then called once more, without a value.
    ///
    /// ```
    /// # use panewise::{seconds, testing::run};
    /// let gone = run([vec![('a', ())], vec![], vec![]], |s| {
    ///     s.map_with_state(|key, _, state| {
    ///         state.update(());
    ///         state.is_timing_out().then_some(*key)
    ///     })
    ///     .timeout(seconds(1))
    /// });
    /// assert_eq!(gone, [vec![], vec![], vec!['a']]);
    /// ```
    pub fn timeout(self, idle: Duration) -> Self {
        // The cap keeps sums of times in range.
        self.spec.lock().timeout = Some(millis(idle).min(NEVER / 2));
        self
    }

    /// Looks for expired keys only at multiples of `interval`, rather than in every batch. Spark
    /// looks at each checkpoint, by default every ten batches.
    ///
    /// ```
    /// # use panewise::{seconds, testing::run};
    /// let gone = run([vec![('a', ())], vec![], vec![], vec![]], |s| {
    ///     s.map_with_state(|key, _, state| {
    ///         state.update(());
    ///         state.is_timing_out().then_some(*key)
    ///     })
    ///     .timeout(seconds(1))
    ///     .expire_every(seconds(2))
    /// });
    /// assert_eq!(gone, [vec![], vec![], vec![], vec!['a']]);
    /// ```
    #[track_caller]
    pub fn expire_every(self, interval: Duration) -> Self {
        match Window::check("period", millis(interval), self.mapped.slide) {
            Ok(()) => self.spec.lock().expire_every = millis(interval),
            Err(cause) => self.mapped.complain(
                Call::here("expire_every"),
                cause,
                "change it, or the interval of its input",
            ),
        }
        self
    }

    /// Takes each batch's values in the order of `key`, such as their own time, rather than by
    /// partition and offset.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let steps = run([[('a', 30), ('a', 10), ('a', 25)]], |s| {
    ///     s.map_with_state(|_, time: Option<i32>, last| {
    ///         Some(time? - std::mem::replace(last.get_or_insert(0), time?))
    ///     })
    ///     .order_by(|time| *time)
    /// });
    /// assert_eq!(steps, [[10, 15, 5]]);
    /// ```
    pub fn order_by<O: Ord>(self, key: impl Fn(&V) -> O + Send + Sync + 'static) -> Self {
        self.spec.lock().sort = Some(Arc::new(move |pairs| {
            pairs.sort_by_cached_key(|(_, value)| key(value))
        }));
        self
    }

    /// Sets the states that the job's first run starts from.
    ///
    /// ```
    /// # use panewise::testing::{run, sorted};
    /// let known = run([[('a', ()), ('b', ())]], |s| {
    ///     s.map_with_state(|key, _, state| [(*key, state.exists())]).initial_state([('a', 1)])
    /// });
    /// assert_eq!(sorted(known), [[('a', true), ('b', false)]]);
    /// ```
    pub fn initial_state(self, states: impl IntoIterator<Item = (K, S)>) -> Self {
        self.spec.lock().initial = Vec::from_iter(states);
        self
    }

    /// Every key and its state, after each batch.
    ///
    /// ```
    /// # use panewise::testing::{run, sorted};
    /// let latest = run([[('a', 1)], [('b', 2)]], |s| {
    ///     s.map_with_state(|_, value, state| value.map(|value| state.update(value))).state_snapshots()
    /// });
    /// assert_eq!(sorted(latest), [vec![('a', 1)], vec![('a', 1), ('b', 2)]]);
    /// ```
    pub fn state_snapshots(&self) -> DStream<(K, S)> {
        self.snapshots.clone()
    }
}

impl<K, V, S, U> Deref for StateStream<K, V, S, U> {
    type Target = DStream<U>;

    fn deref(&self) -> &DStream<U> {
        &self.mapped
    }
}

impl<K, V, S, U> From<StateStream<K, V, S, U>> for DStream<U> {
    fn from(stream: StateStream<K, V, S, U>) -> Self {
        stream.mapped
    }
}

struct Mapper<K, V, S, U, F> {
    f: Arc<F>,
    /// The timeout, and how often to look for keys that are past it.
    expiry: Option<(i64, i64)>,
    sort: Option<Sort<K, V>>,
    spec: Arc<Mutex<Spec<K, V, S>>>,
    next: Feeder<U>,
    snapshots: Option<Feeder<(K, S)>>,
}

impl<K: KeyData, V, S, U, F> Mapper<K, V, S, U, F> {
    /// When the next key expires, and its slot.
    fn next_expiry(&self, table: &StateTable<K, S>) -> Option<(Time, u32)> {
        let ((timeout, every), (visited, slot)) = self.expiry.zip(table.oldest())?;
        Some((ceil(visited + timeout + 1, every), slot))
    }
}

impl<K: KeyData, V: StoredData, S: StoredData, I, F> Logic<K, V> for Mapper<K, V, S, I::Item, F>
where
    I: IntoIterator<Item: Data>,
    F: Fn(&K, Option<V>, &mut State<'_, S>) -> I + Send + Sync + 'static,
{
    type State = S;

    fn tracks_age(&self) -> bool {
        self.expiry.is_some()
    }

    fn initial_states(&self) -> Vec<(K, S)> {
        self.spec.lock().initial.clone()
    }

    fn batch(
        &mut self,
        table: &mut StateTable<K, S>,
        mut pairs: Vec<(K, V)>,
        run: Run,
        out: &mut Outbox,
    ) -> Result<()> {
        let time = run.stamp.batch;
        if let Some(sort) = &self.sort {
            sort(&mut pairs);
        }
        for (key, value) in pairs {
            let slot = table.slot(key);
            let made = table.visit(slot, time, |key, state| {
                (self.f)(
                    key,
                    Some(value),
                    &mut State {
                        state,
                        time,
                        is_timing_out: false,
                    },
                )
            });
            self.next.extend(made, run, out)?;
        }
        while let Some((_, slot)) = self.next_expiry(table).filter(|(due, _)| *due <= time) {
            let made = table.visit(slot, time, |key, state| {
                (self.f)(
                    key,
                    None,
                    &mut State {
                        state: &mut state.take(),
                        time,
                        is_timing_out: true,
                    },
                )
            });
            self.next.extend(made, run, out)?;
        }
        self.next.end_run(run, out)?;
        self.snapshots
            .iter_mut()
            .try_for_each(|next| next.send(table.pairs(), run, out))
    }

    fn due(&self, table: &StateTable<K, S>, ended: bool) -> Option<Time> {
        // A snapshot lacks the keys of an instance that skips its batch.
        if self.snapshots.is_some() && !table.is_empty() && (!ended || self.expiry.is_some()) {
            return Some(DAWN);
        }
        self.next_expiry(table).map(|(due, _)| due)
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.next.flush(out)?;
        self.snapshots
            .iter_mut()
            .try_for_each(|next| next.flush(out))
    }
}

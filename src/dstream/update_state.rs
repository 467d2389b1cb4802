//! Operators that give every key's state in every batch.

use std::sync::Arc;

use parking_lot::Mutex;

use super::chain::{Feeder, Run};
use super::state_table::StateTable;
use super::stateful::Logic;
use super::stream::Call;
use super::{DStream, KeyData, StoredData};
use crate::Result;
use crate::engine::Outbox;
use crate::time::{DAWN, Time};

impl<K: KeyData, V: StoredData> DStream<(K, V)> {
    /// Keeps a state for each key, and gives all of them in every batch.
    ///
    /// In each batch, `update` gets the new values and the old state of every key that has
    /// either. `None` removes the key. So a batch costs as much as there are keys, where
    /// [`DStream::map_with_state`] costs only those that have records.
    ///
    /// ```
    /// # use panewise::testing::{run, sorted};
    /// let totals = run([vec![('a', 1), ('a', 2)], vec![('b', 5)]], |s| {
    ///     s.update_state_by_key(|new, total| Some(total.unwrap_or(0) + new.iter().sum::<i32>()))
    /// });
    /// assert_eq!(sorted(totals), [vec![('a', 3)], vec![('a', 3), ('b', 5)]]);
    /// ```
    #[track_caller]
    pub fn update_state_by_key<S: StoredData>(
        &self,
        update: impl Fn(Vec<V>, Option<S>) -> Option<S> + Send + Sync + 'static,
    ) -> DStream<(K, S)> {
        self.update_state_by_key_from([], update)
    }

    /// The same, with the states that the job's first run starts from.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let seen = run([[('a', ())]], |s| {
    ///     s.update_state_by_key_from([('a', 10)], |new, seen| Some(seen.unwrap_or(0) + new.len()))
    /// });
    /// assert_eq!(seen, [[('a', 11)]]);
    /// ```
    #[track_caller]
    pub fn update_state_by_key_from<S: StoredData>(
        &self,
        initial: impl IntoIterator<Item = (K, S)>,
        update: impl Fn(Vec<V>, Option<S>) -> Option<S> + Send + Sync + 'static,
    ) -> DStream<(K, S)> {
        let (initial, update) = (
            Arc::new(Mutex::new(Vec::from_iter(initial))),
            Arc::new(update),
        );
        self.stateful(Call::here("update_state_by_key"), move |next| UpdateAll {
            initial: initial.clone(),
            update: update.clone(),
            next,
        })
    }

    /// Adds to each batch the keys that only earlier ones had, with the `zero` of a first value.
    pub(super) fn linger(
        &self,
        call: Call,
        zero: impl Fn(&V) -> V + Send + Sync + 'static,
    ) -> Self {
        let zero = Arc::new(zero);
        self.stateful(call, move |next| Linger {
            zero: zero.clone(),
            next,
        })
    }
}

struct UpdateAll<K, S, F> {
    initial: Arc<Mutex<Vec<(K, S)>>>,
    update: Arc<F>,
    next: Feeder<(K, S)>,
}

impl<K: KeyData, V, S: StoredData, F> Logic<K, V> for UpdateAll<K, S, F>
where
    F: Fn(Vec<V>, Option<S>) -> Option<S> + Send + Sync + 'static,
{
    type State = S;

    fn initial_states(&self) -> Vec<(K, S)> {
        self.initial.lock().clone()
    }

    fn batch(
        &mut self,
        table: &mut StateTable<K, S>,
        pairs: Vec<(K, V)>,
        run: Run,
        out: &mut Outbox,
    ) -> Result<()> {
        let mut groups: Vec<Vec<V>> = Vec::new();
        groups.resize_with(table.slots() as usize, Vec::new);
        for (key, value) in pairs {
            match groups.get_mut(table.slot(key) as usize) {
                Some(values) => values.push(value),
                None => groups.push(vec![value]),
            }
        }
        for (slot, values) in (0..).zip(groups) {
            if !values.is_empty() || table.get(slot).is_some() {
                table.visit(slot, run.stamp.batch, |_, state| {
                    *state = (self.update)(values, state.take())
                });
            }
        }
        self.next.send(table.pairs(), run, out)
    }

    fn due(&self, table: &StateTable<K, S>, ended: bool) -> Option<Time> {
        (!ended && !table.is_empty()).then_some(DAWN)
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.next.flush(out)
    }
}

/// A key's state is its zero, so it is stored only once.
struct Linger<K, V, F> {
    zero: Arc<F>,
    next: Feeder<(K, V)>,
}

impl<K: KeyData, V: StoredData, F: Fn(&V) -> V + Send + Sync + 'static> Logic<K, V>
    for Linger<K, V, F>
{
    type State = V;

    fn batch(
        &mut self,
        table: &mut StateTable<K, V>,
        pairs: Vec<(K, V)>,
        run: Run,
        out: &mut Outbox,
    ) -> Result<()> {
        let mut is_present = vec![false; table.slots() as usize + pairs.len()];
        for (key, total) in &pairs {
            let slot = table.slot(key.clone());
            is_present[slot as usize] = true;
            if table.get(slot).is_none() {
                table.visit(slot, run.stamp.batch, |_, state| {
                    *state = Some((self.zero)(total))
                });
            }
        }
        let absent = (0..table.slots()).filter(|slot| !is_present[*slot as usize]);
        let zeros = absent
            .filter_map(|slot| table.get(slot))
            .map(|(key, zero)| (key.clone(), zero.clone()));
        self.next.send(pairs.into_iter().chain(zeros), run, out)
    }

    fn due(&self, _: &StateTable<K, V>, _: bool) -> Option<Time> {
        None
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.next.flush(out)
    }
}

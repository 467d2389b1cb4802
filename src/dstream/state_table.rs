//! The state of each key of one instance, and what changed since it was last stored.

use std::collections::BTreeSet;

use serde::Serialize;

use super::KeyData;
use crate::state::{MANY_SAMPLES, heap_bytes, sampled};
use crate::time::{DAWN, Time};
use crate::window::Interner;

/// A key's state and when it was last visited, or `None` once it is removed.
pub(super) type Change<K, S> = (K, Option<(S, Time)>);

struct Slot<S> {
    state: Option<S>,
    visited: Time,
    is_changed: bool,
    /// Whether the checkpoint has a state for the key, which a removal must then cancel.
    is_stored: bool,
}

pub(super) struct StateTable<K, S> {
    keys: Interner<K>,
    slots: Vec<Slot<S>>,
    changed: Vec<u32>,
    states: usize,
    /// The slots that have a state, by when they were last visited. Only if keys time out.
    by_age: Option<BTreeSet<(Time, u32)>>,
}

impl<K: KeyData, S> StateTable<K, S> {
    pub fn new(tracks_age: bool) -> Self {
        Self {
            keys: Interner::with_capacity(0),
            slots: Vec::new(),
            changed: Vec::new(),
            states: 0,
            by_age: tracks_age.then(BTreeSet::new),
        }
    }

    pub fn len(&self) -> usize {
        self.states
    }

    pub fn is_empty(&self) -> bool {
        self.states == 0
    }

    /// Roughly the memory in use.
    pub fn weight(&self) -> usize
    where
        S: Serialize,
    {
        let heap = sampled(&self.slots, MANY_SAMPLES, |slot| heap_bytes(&slot.state));
        let by_age = self.by_age.as_ref().map_or(0, BTreeSet::len) * 2 * size_of::<(Time, u32)>();
        self.keys.weight() + size_of_val(&self.slots[..]) + heap + by_age
    }

    /// Every slot is below this.
    pub fn slots(&self) -> u32 {
        self.slots.len() as u32
    }

    /// The slot of `key`. One that is new must be visited, or it is never freed.
    #[inline]
    pub fn slot(&mut self, key: K) -> u32 {
        let slot = self.keys.intern(key);
        if slot == self.slots() {
            self.slots.push(Slot {
                state: None,
                visited: DAWN,
                is_changed: false,
                is_stored: false,
            });
        }
        slot
    }

    pub fn get(&self, slot: u32) -> Option<(&K, &S)> {
        self.keys
            .key(slot)
            .zip(self.slots[slot as usize].state.as_ref())
    }

    /// A copy of each key that has a state, with that state.
    pub fn pairs(&self) -> impl Iterator<Item = (K, S)>
    where
        S: Clone,
    {
        let pairs = (0..self.slots()).filter_map(|slot| self.get(slot));
        pairs.map(|(key, state)| (key.clone(), state.clone()))
    }

    /// The slot whose state has gone longest without a visit, and when that was.
    pub fn oldest(&self) -> Option<(Time, u32)> {
        self.by_age.as_ref()?.first().copied()
    }

    /// Lets `f` change the state in `slot`, in the batch at `time`.
    #[inline]
    pub fn visit<R>(
        &mut self,
        slot: u32,
        time: Time,
        f: impl FnOnce(&K, &mut Option<S>) -> R,
    ) -> R {
        let entry = &mut self.slots[slot as usize];
        let before = entry.state.is_some().then_some(entry.visited);
        let result = f(
            self.keys.key(slot).expect("a slot in use has a key"),
            &mut entry.state,
        );
        let after = entry.state.is_some().then_some(time);
        entry.visited = time;
        self.states = self.states + usize::from(after.is_some()) - usize::from(before.is_some());
        if let Some(by_age) = self.by_age.as_mut().filter(|_| before != after) {
            if let Some(before) = before {
                by_age.remove(&(before, slot));
            }
            by_age.extend(after.map(|after| (after, slot)));
        }
        if !std::mem::replace(&mut entry.is_changed, true) {
            self.changed.push(slot);
        }
        result
    }

    /// Takes back changes that were stored.
    pub fn restore(&mut self, changes: Vec<Change<K, S>>) {
        for (key, stored) in changes {
            let (slot, (stored, time)) = (self.slot(key), stored.unzip());
            self.visit(slot, time.unwrap_or(DAWN), |_, state| *state = stored);
        }
        self.settle();
    }

    /// What to store, so that the checkpoint matches the table.
    pub fn changes(&self) -> Vec<Change<&K, &S>> {
        let change = |slot: &u32| {
            let Slot {
                state,
                visited,
                is_stored,
                ..
            } = &self.slots[*slot as usize];
            let key = self
                .keys
                .key(*slot)
                .filter(|_| *is_stored || state.is_some())?;
            Some((key, state.as_ref().map(|state| (state, *visited))))
        };
        self.changed.iter().filter_map(change).collect()
    }

    /// Notes that the changes are stored, and frees the slots that have no state.
    pub fn settle(&mut self) {
        self.changed.retain(|slot| {
            let entry = &mut self.slots[*slot as usize];
            (entry.is_changed, entry.is_stored) = (false, entry.state.is_some());
            !entry.is_stored
        });
        self.keys.release(&self.changed);
        self.changed.clear();
    }
}

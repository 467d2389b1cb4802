//! Keys to dense slots.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What a window can group by.
pub(crate) trait Key: Hash + Eq + Send + Serialize + DeserializeOwned + 'static {}

impl<K: Hash + Eq + Send + Serialize + DeserializeOwned + 'static> Key for K {}

/// Gives each key a small number, by which its states are found in plain vectors.
pub(crate) struct Interner<K> {
    table: HashTable<u32>,
    keys: Vec<Option<K>>,
    free: Vec<u32>,
    hasher: RandomState,
}

impl<K: Key> Interner<K> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            table: HashTable::with_capacity(capacity),
            keys: Vec::with_capacity(capacity),
            free: Vec::new(),
            hasher: RandomState::default(),
        }
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Every slot is below this.
    pub fn slots(&self) -> usize {
        self.keys.len()
    }

    pub fn key(&self, slot: u32) -> Option<&K> {
        self.keys[slot as usize].as_ref()
    }

    #[inline]
    pub fn intern(&mut self, key: K) -> u32 {
        let hash = self.hasher.hash_one(&key);
        self.find(hash, |known| *known == key)
            .unwrap_or_else(|| self.insert(hash, key))
    }

    /// Interns a borrowed key, which is copied only if it is new.
    #[cfg(feature = "sql")]
    #[inline]
    pub fn intern_borrowed<Q>(&mut self, key: &Q) -> u32
    where
        Q: Hash + Eq + ?Sized,
        K: std::borrow::Borrow<Q> + for<'a> From<&'a Q>,
    {
        let hash = self.hasher.hash_one(key);
        self.find(hash, |known| known.borrow() == key)
            .unwrap_or_else(|| self.insert(hash, K::from(key)))
    }

    #[inline]
    fn find(&self, hash: u64, is_it: impl Fn(&K) -> bool) -> Option<u32> {
        self.table
            .find(hash, |slot| self.key(*slot).is_some_and(&is_it))
            .copied()
    }

    fn insert(&mut self, hash: u64, key: K) -> u32 {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.keys.push(None);
            u32::try_from(self.keys.len() - 1).expect("an operator holds under 2^32 keys")
        });
        self.place(hash, key, slot);
        slot
    }

    fn place(&mut self, hash: u64, key: K, slot: u32) {
        self.keys[slot as usize] = Some(key);
        let (keys, hasher) = (&self.keys, &self.hasher);
        let rehash = |slot: &u32| {
            keys[*slot as usize]
                .as_ref()
                .map_or(0, |k| hasher.hash_one(k))
        };
        self.table.insert_unique(hash, slot, rehash);
    }

    /// Forgets the key in `slot`, if there is one.
    pub fn release(&mut self, slot: u32) {
        let Some(key) = self.keys[slot as usize].take() else {
            return;
        };
        if let Ok(entry) = self
            .table
            .find_entry(self.hasher.hash_one(&key), |held| *held == slot)
        {
            entry.remove();
        }
        self.free.push(slot);
    }

    /// Moves each key from its slot to `new_slots[slot]`, all of which are below `slots`.
    pub fn renumber(&mut self, new_slots: &[u32], slots: usize) {
        let old = std::mem::replace(self, Self::with_capacity(slots));
        self.keys.resize_with(slots, || None);
        for (key, slot) in old.keys.into_iter().zip(new_slots) {
            if let Some(key) = key {
                self.place(self.hasher.hash_one(&key), key, *slot);
            }
        }
        self.free = (0..slots as u32)
            .rev()
            .filter(|slot| self.key(*slot).is_none())
            .collect();
    }

    /// The keys in slot order. Only for an interner that has released none.
    pub fn into_keys(self) -> Vec<K> {
        self.keys
            .into_iter()
            .map(|key| key.expect("no key was released"))
            .collect()
    }
}

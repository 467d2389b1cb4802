//! Keys to dense slots.
//!
//! Looking keys up is the engine's largest cost, and most of that is waiting for memory. The table
//! is our own so that a block of look-ups can ask for its memory all at once.

use std::hash::{BuildHasher, Hash, Hasher};
use std::hint::black_box;

use foldhash::fast::RandomState;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::state::{MANY_SAMPLES, weigh};

/// So many look-ups touch no more memory than the nearest caches hold.
pub(super) const BLOCK: usize = 128;

/// What a window can group by.
pub(crate) trait Key: Hash + Eq + Send + Serialize + DeserializeOwned + 'static {}

impl<K: Hash + Eq + Send + Serialize + DeserializeOwned + 'static> Key for K {}

/// A key, or a borrowed form of one that hashes alike and is copied only if it is new.
pub(crate) trait Probe<K>: Hash {
    fn is(&self, key: &K) -> bool;
    fn into_key(self) -> K;
}

impl<K: Key> Probe<K> for K {
    #[inline]
    fn is(&self, key: &K) -> bool {
        self == key
    }

    fn into_key(self) -> K {
        self
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Bucket {
    hash: u32,
    slot: u32,
}

const VACANT: Bucket = Bucket {
    hash: 0,
    slot: u32::MAX,
};

/// Gives each key a small number, by which its states are found in plain vectors.
pub(crate) struct Interner<K> {
    /// Linear probing. Its length is a power of two, and at least three eighths of it are vacant.
    buckets: Vec<Bucket>,
    keys: Vec<Option<K>>,
    free: Vec<u32>,
    hasher: RandomState,
}

impl<K: Key> Interner<K> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            buckets: vec![VACANT; (capacity * 8 / 5 + 4).next_power_of_two()],
            keys: Vec::with_capacity(capacity),
            free: Vec::new(),
            hasher: RandomState::default(),
        }
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.keys.len() - self.free.len()
    }

    /// Every slot is below this.
    pub fn slots(&self) -> usize {
        self.keys.len()
    }

    /// Roughly the memory in use.
    pub fn weight(&self) -> usize {
        size_of_val(&self.buckets[..]) + weigh(&self.keys, MANY_SAMPLES)
    }

    pub fn key(&self, slot: u32) -> Option<&K> {
        self.keys[slot as usize].as_ref()
    }

    #[inline]
    pub fn intern(&mut self, key: K) -> u32 {
        self.intern_hashed(self.hash(&key), key)
    }

    /// The slot of each of `keys`.
    #[inline]
    pub fn intern_all<P: Probe<K>>(&mut self, keys: impl IntoIterator<Item = P>) -> Vec<u32> {
        let mut keys = keys.into_iter();
        let (mut slots, mut block) = (Vec::with_capacity(keys.size_hint().0), Vec::new());
        loop {
            block.extend(keys.by_ref().take(BLOCK));
            if block.is_empty() {
                return slots;
            }
            let hashes = self.warm(block.iter(), |_| false);
            slots.extend(
                block
                    .drain(..)
                    .zip(hashes)
                    .map(|(key, hash)| self.intern_hashed(hash, key)),
            );
        }
    }

    #[inline(always)]
    #[expect(clippy::manual_hash_one, reason = "`hash_one` is not inlined")]
    fn hash(&self, key: &impl Hash) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        key.hash(&mut hasher);
        (hasher.finish() >> 32) as u32
    }

    /// Hashes a block of keys, and reads the memory that interning them will need, as does `touch`
    /// for a slot. No branch depends on what is read, so the processor waits for many reads at once.
    #[inline]
    pub(super) fn warm<'a, P: Hash + 'a>(
        &self,
        keys: impl Iterator<Item = &'a P>,
        touch: impl Fn(u32) -> bool,
    ) -> [u32; BLOCK] {
        let (mut hashes, mut count) = ([0; BLOCK], 0);
        for (hash, key) in hashes.iter_mut().zip(keys) {
            (*hash, count) = (self.hash(key), count + 1);
        }
        if let Some(last) = self
            .keys
            .len()
            .checked_sub(1)
            .filter(|last| *last > 8 * BLOCK)
        {
            let mask = self.buckets.len() - 1;
            let likely = |hash: &u32| {
                let (home, next) = (
                    self.buckets[*hash as usize & mask],
                    self.buckets[(*hash as usize + 1) & mask],
                );
                let slot =
                    std::hint::select_unpredictable(home.hash == *hash, home.slot, next.slot)
                        .min(last as u32);
                usize::from(self.key(slot).is_some()) + usize::from(touch(slot))
            };
            black_box(hashes[..count].iter().map(likely).sum::<usize>());
        }
        hashes
    }

    #[inline(always)]
    fn intern_hashed(&mut self, hash: u32, key: impl Probe<K>) -> u32 {
        self.find(hash, &key)
            .unwrap_or_else(|at| self.insert(at, hash, key.into_key()))
    }

    /// The slot of `key`, or else the bucket for [`Interner::insert`].
    #[inline(always)]
    pub(super) fn find(&self, hash: u32, key: &impl Probe<K>) -> Result<u32, usize> {
        let mask = self.buckets.len() - 1;
        let mut at = hash as usize & mask;
        loop {
            let bucket = self.buckets[at];
            if bucket.slot == VACANT.slot {
                return Err(at);
            }
            if bucket.hash == hash && self.key(bucket.slot).is_some_and(|known| key.is(known)) {
                return Ok(bucket.slot);
            }
            at = (at + 1) & mask;
        }
    }

    #[inline(never)]
    pub(super) fn insert(&mut self, at: usize, hash: u32, key: K) -> u32 {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.keys.push(None);
            i32::try_from(self.keys.len() - 1).expect("an operator holds under 2^31 keys") as u32
        });
        self.keys[slot as usize] = Some(key);
        self.buckets[at] = Bucket { hash, slot };
        if self.len() * 8 > self.buckets.len() * 5 {
            self.rebuild(2 * self.buckets.len(), |slot| slot);
        }
        slot
    }

    fn rebuild(&mut self, buckets: usize, new_slot: impl Fn(u32) -> u32) {
        let old = std::mem::replace(&mut self.buckets, vec![VACANT; buckets]);
        for Bucket { hash, slot } in old.into_iter().filter(|bucket| bucket.slot != VACANT.slot) {
            let mut at = hash as usize & (buckets - 1);
            while self.buckets[at] != VACANT {
                at = (at + 1) & (buckets - 1);
            }
            self.buckets[at] = Bucket {
                hash,
                slot: new_slot(slot),
            };
        }
    }

    /// Forgets the keys in `slots`, where there are any.
    pub fn release(&mut self, slots: &[u32]) {
        for slots in slots.chunks(BLOCK) {
            let held: Vec<(u32, K)> = slots
                .iter()
                .filter_map(|slot| Some((*slot, self.keys[*slot as usize].take()?)))
                .collect();
            let hashes = self.warm(held.iter().map(|(_, key)| key), |_| false);
            for ((slot, _), hash) in held.iter().zip(hashes) {
                self.vacate(hash, *slot);
                self.free.push(*slot);
            }
        }
    }

    /// Moves later buckets back over the gap, so that no look-up ends early there.
    fn vacate(&mut self, hash: u32, slot: u32) {
        let mask = self.buckets.len() - 1;
        let mut from_home = (0..=mask).map(|step| (hash as usize + step) & mask);
        let mut gap = from_home
            .find(|at| self.buckets[*at].slot == slot)
            .expect("every key has a bucket");
        let mut at = (gap + 1) & mask;
        while self.buckets[at] != VACANT {
            let displaced_by = at.wrapping_sub(self.buckets[at].hash as usize) & mask;
            if displaced_by >= at.wrapping_sub(gap) & mask {
                self.buckets[gap] = self.buckets[at];
                gap = at;
            }
            at = (at + 1) & mask;
        }
        self.buckets[gap] = VACANT;
    }

    /// Moves each key from its slot to `new_slots[slot]`, all of which are below `slots`.
    pub fn renumber(&mut self, new_slots: &[u32], slots: usize) {
        self.rebuild((2 * self.len() + 4).next_power_of_two(), |slot| {
            new_slots[slot as usize]
        });
        let old = std::mem::replace(
            &mut self.keys,
            std::iter::repeat_with(|| None).take(slots).collect(),
        );
        for (key, slot) in old
            .into_iter()
            .zip(new_slots)
            .filter(|(key, _)| key.is_some())
        {
            self.keys[*slot as usize] = key;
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

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn keys_keep_their_slots_while_others_come_and_go() {
        let (mut interner, mut known) = (Interner::with_capacity(0), HashMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let keys: Vec<u16> = (0..500).map(|_| random.u16(..4000)).collect();
            for (key, slot) in keys.iter().zip(interner.intern_all(keys.clone())) {
                assert_eq!(*known.entry(*key).or_insert(slot), slot);
                assert_eq!(interner.key(slot), Some(key));
            }
            let leaving: Vec<u32> = (0..400)
                .filter_map(|_| known.remove(&random.u16(..4000)))
                .collect();
            interner.release(&leaving);
            assert_eq!(interner.len(), known.len());
        }
    }
}

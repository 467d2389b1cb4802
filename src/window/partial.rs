//! Keys with partial aggregates: what senders combine, the shuffle carries and the journal stores.

use std::marker::PhantomData;
use std::sync::Arc;

use super::column::deal;
use super::expiry;
#[cfg(feature = "sql")]
use super::expiry::Seen;
use super::interner::Interner;
use super::{Aggregate, Key, Layout, Reduce, States};
use crate::{Result, state};

/// Distinct keys, and a column of states for each aggregate.
pub(crate) struct Partial<K> {
    pub keys: Vec<K>,
    pub columns: Vec<Box<dyn States>>,
}

impl<K> Partial<K> {
    /// One share for each of `instances`, given the owner of each key.
    fn deal(self, owners: &[u8], instances: usize) -> Vec<Self> {
        let mut sizes = vec![0; instances];
        owners.iter().for_each(|owner| sizes[*owner as usize] += 1);
        let keys = deal(self.keys, owners, &sizes);
        let mut shares: Vec<_> = keys
            .into_iter()
            .map(|keys| Partial {
                keys,
                columns: Vec::new(),
            })
            .collect();
        for column in self.columns {
            for (share, states) in shares.iter_mut().zip(column.split(owners, &sizes)) {
                share.columns.push(states);
            }
        }
        shares
    }
}

/// A [`Partial`] that is still taking records.
pub(crate) struct Combiner<K> {
    pub keys: Interner<K>,
    pub columns: Vec<Box<dyn States>>,
}

impl<K: Key> Combiner<K> {
    pub fn finish(self) -> Partial<K> {
        Partial {
            keys: self.keys.into_keys(),
            columns: self.columns,
        }
    }

    /// Folds each of `pairs` into its key's state in the first column, and empties `pairs`.
    #[inline]
    pub fn add_pairs<R: Reduce, V>(
        &mut self,
        pairs: &mut Vec<(K, V)>,
        fold: impl Fn(&R, Option<R::State>, V) -> R::State,
    ) {
        let column = self.columns[0].column_mut::<R>();
        let mut pairs = pairs.drain(..);
        while pairs.len() > 0 {
            let keys = pairs.as_slice().iter().map(|(key, _)| key);
            let hashes = self
                .keys
                .warm(keys, |slot| column.values[slot as usize].is_some());
            for hash in hashes {
                // A key is compared where it lies. Reading it back after a move would stall.
                let Some((key, _)) = pairs.as_slice().first() else {
                    break;
                };
                let found = self.keys.find(hash, key);
                let (key, value) = pairs.next().expect("it was just seen");
                let slot = found.unwrap_or_else(|at| self.keys.insert(at, hash, key));
                column.add(slot, |r, state| fold(r, state, value));
            }
        }
    }

    /// Roughly the memory in use.
    pub fn bytes(&self) -> usize {
        self.keys.len() * row_bytes::<K>(&self.columns)
    }
}

fn row_bytes<K>(columns: &[Box<dyn States>]) -> usize {
    size_of::<K>() + columns.iter().map(|column| column.width()).sum::<usize>()
}

/// The [`Layout`] of [`Partial`]s that hold some aggregates.
pub(crate) struct KeyedLayout<K> {
    pub(super) aggregates: Vec<Arc<dyn Aggregate>>,
    /// How long after its last row a key is forgotten. If ever, the last aggregate is [`Seen`].
    pub(super) expire_after: Option<i64>,
    key: PhantomData<fn() -> K>,
}

impl<K: Key> KeyedLayout<K> {
    pub fn new(aggregates: Vec<Arc<dyn Aggregate>>) -> Self {
        Self {
            aggregates,
            expire_after: None,
            key: PhantomData,
        }
    }

    /// Has keys forgotten this long after their last row. Parts must then go through [`KeyedLayout::seal`].
    #[cfg(feature = "sql")]
    pub fn expiring(mut self, expire_after: Option<i64>) -> Self {
        self.aggregates
            .extend(expire_after.map(|_| Arc::new(Seen) as _));
        Self {
            expire_after,
            ..self
        }
    }

    /// Finishes a combiner whose rows are of `pane`.
    #[cfg(feature = "sql")]
    pub fn seal(&self, combiner: Combiner<K>, pane: crate::time::Time) -> Partial<K> {
        let mut part = combiner.finish();
        if self.expire_after.is_some() {
            *expiry::spans(&mut part.columns) = vec![Some((pane, pane)); part.keys.len()];
        }
        part
    }

    pub fn combiner(&self, capacity: usize) -> Combiner<K> {
        Combiner {
            keys: Interner::with_capacity(capacity),
            columns: self.columns(capacity),
        }
    }

    pub(super) fn columns(&self, capacity: usize) -> Vec<Box<dyn States>> {
        self.aggregates
            .iter()
            .map(|aggregate| aggregate.clone().states(capacity))
            .collect()
    }
}

impl<K: Key> Layout for KeyedLayout<K> {
    type Part = Partial<K>;
    const COMBINES: bool = true;

    fn bytes(&self, part: &Partial<K>) -> usize {
        part.keys.len() * row_bytes::<K>(&part.columns)
    }

    fn weight(&self, part: &Partial<K>) -> usize {
        let columns = part.columns.iter().map(|column| column.weight());
        state::weigh(&part.keys, state::FEW_SAMPLES) + columns.sum::<usize>()
    }

    fn merge(&self, parts: Vec<Partial<K>>) -> Result<Partial<K>> {
        let mut all = self.combiner(parts.iter().map(|part| part.keys.len()).max().unwrap_or(0));
        for mut part in parts {
            let slots = all.keys.intern_all(part.keys);
            if let Some(expire_after) = self.expire_after {
                let known = expiry::spans(&mut all.columns);
                let span = |slot: u32| known.get(slot as usize).copied().flatten();
                let lapsed = expiry::lapsed(&slots, &mut part.columns, span, expire_after);
                all.columns
                    .iter_mut()
                    .for_each(|column| column.clear(&lapsed));
            }
            for (column, from) in all.columns.iter_mut().zip(part.columns) {
                column.fold(all.keys.len(), &slots, from);
            }
        }
        let mut all = all.finish();
        let Some(expire_after) = self.expire_after else {
            return Ok(all);
        };
        let lasts: Vec<_> = expiry::spans(&mut all.columns)
            .iter()
            .map(|span| span.map(|(_, last)| last))
            .collect();
        let horizon = lasts
            .iter()
            .max()
            .and_then(|newest| Some((*newest)? - expire_after));
        let has_expired: Vec<u8> = lasts.iter().map(|last| u8::from(*last < horizon)).collect();
        Ok(all.deal(&has_expired, 2).swap_remove(0))
    }

    fn split(&self, part: Partial<K>, instances: usize) -> Result<Vec<Partial<K>>> {
        let owners = state::owners(part.keys.iter(), instances)?;
        Ok(part.deal(&owners, instances))
    }

    fn encode(&self, part: &Partial<K>) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.bytes(part) / 2);
        state::encode(&mut bytes, &part.keys)?;
        part.columns
            .iter()
            .try_for_each(|column| column.encode(&mut bytes))?;
        Ok(bytes)
    }

    fn decode(&self, mut bytes: &[u8]) -> Result<Partial<K>> {
        let keys = state::decode(&mut bytes)?;
        let columns = self
            .aggregates
            .iter()
            .map(|aggregate| aggregate.clone().decode(&mut bytes));
        Ok(Partial {
            keys,
            columns: columns.collect::<Result<_>>()?,
        })
    }
}

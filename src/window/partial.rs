//! Keys with partial aggregates: what senders combine, the shuffle carries and the journal stores.

use std::marker::PhantomData;
use std::sync::Arc;

use super::column::deal;
use super::interner::Interner;
use super::{Aggregate, Key, Layout, States};
use crate::{Result, state};

/// Distinct keys, and a column of states for each aggregate.
pub(crate) struct Partial<K> {
    pub keys: Vec<K>,
    pub columns: Vec<Box<dyn States>>,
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
    key: PhantomData<fn() -> K>,
}

impl<K: Key> KeyedLayout<K> {
    pub fn new(aggregates: Vec<Arc<dyn Aggregate>>) -> Self {
        Self {
            aggregates,
            key: PhantomData,
        }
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

    fn bytes(&self, part: &Partial<K>) -> usize {
        part.keys.len() * row_bytes::<K>(&part.columns)
    }

    fn merge(&self, parts: Vec<Partial<K>>) -> Result<Partial<K>> {
        let mut all = self.combiner(parts.iter().map(|part| part.keys.len()).max().unwrap_or(0));
        for part in parts {
            let slots: Vec<u32> = part
                .keys
                .into_iter()
                .map(|key| all.keys.intern(key))
                .collect();
            for (column, from) in all.columns.iter_mut().zip(part.columns) {
                column.fold(all.keys.len(), &slots, from);
            }
        }
        Ok(all.finish())
    }

    fn split(&self, part: Partial<K>, instances: usize) -> Result<Vec<Partial<K>>> {
        let owners = state::owners(part.keys.iter(), instances)?;
        let mut sizes = vec![0; instances];
        owners.iter().for_each(|owner| sizes[*owner as usize] += 1);
        let keys = deal(part.keys, &owners, &sizes);
        let mut shares: Vec<_> = keys
            .into_iter()
            .map(|keys| Partial {
                keys,
                columns: Vec::new(),
            })
            .collect();
        for column in part.columns {
            for (share, states) in shares.iter_mut().zip(column.split(&owners, &sizes)) {
                share.columns.push(states);
            }
        }
        Ok(shares)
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

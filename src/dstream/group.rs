//! All of a key's values together.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::quality::FixedState;

use super::gather::{Gathered, by_key};
use super::hot_keys::HotKeys;
use super::stream::Call;
use super::{DStream, Data, KeyData, StoredData};
use crate::Result;
use crate::state::{self, FEW_SAMPLES, Spilled, weigh};
use crate::time::Window;
use crate::window::Interner;

/// More would make segments too small to be worth writing.
const MOST_BUCKETS: usize = 1024;

impl<K: KeyData, V: StoredData> DStream<(K, V)> {
    /// Each key's values in a batch, in the order of partition and offset.
    ///
    /// Every value crosses the shuffle. To reduce them, [`DStream::reduce_by_key`] is faster.
    ///
    /// ```
    /// # use panewise::testing::{run, sorted};
    /// let groups = run([[('a', 3), ('b', 2), ('a', 1)]], |s| s.group_by_key());
    /// assert_eq!(sorted(groups), [[('a', vec![3, 1]), ('b', vec![2])]]);
    /// ```
    #[track_caller]
    pub fn group_by_key(&self) -> DStream<(K, Vec<V>)> {
        self.group_over(Call::here("group_by_key"), self.each_batch(), Vec::push)
    }

    /// Every `slide`, each key's values in the last `window`, oldest first.
    ///
    /// ```
    /// # use panewise::{seconds, testing::run};
    /// let groups = run([[('a', 1)], [('a', 2)], [('a', 3)]], |s| {
    ///     s.group_by_key_and_window(seconds(2), seconds(1))
    /// });
    /// assert_eq!(groups, [[('a', vec![1])], [('a', vec![1, 2])], [('a', vec![2, 3])]]);
    /// ```
    #[track_caller]
    pub fn group_by_key_and_window(
        &self,
        window: Duration,
        slide: Duration,
    ) -> DStream<(K, Vec<V>)> {
        let call = Call::here("group_by_key_and_window");
        self.group_over(call, self.checked_window(call, window, slide), Vec::push)
    }

    pub(super) fn group_over<G: Data + Default>(
        &self,
        call: Call,
        window: Window,
        add: impl Fn(&mut G, V) + Send + Sync + 'static,
    ) -> DStream<(K, G)> {
        let add = Arc::new(add);
        self.gather(call, window, by_key, move || {
            let (add, mut hot_keys) = (add.clone(), HotKeys::new(call.label()));
            move |mut gathered, next, out| {
                let (run, room) = (gathered.run(), out.room());
                // With skew, one instance may need far more than its share of a roomy process.
                let memory = &gathered.account.memory;
                if gathered.weight <= room || (!memory.is_tight() && memory.spilled_bytes() == 0) {
                    let mut groups = Groups::new();
                    for piece in gathered.pieces {
                        groups.extend(piece?.records, &*add);
                    }
                    if gathered.instances > 1 {
                        groups.note_hot_key(&mut hot_keys, groups.records);
                    }
                    return next.send(groups.finish(), run, out);
                }
                let (buckets, total) = spill_by_key(&mut gathered, room)?;
                for bucket in buckets {
                    bucket.iter().for_each(Spilled::read_ahead);
                    let (mut groups, mut weight) = (Groups::new(), 0);
                    let read = bucket.into_iter().try_for_each(|spilled| {
                        let pairs: Vec<(K, V)> = state::decode_all(&spilled.read()?)?;
                        weight += weigh(&pairs, FEW_SAMPLES);
                        groups.extend(pairs, &*add);
                        gathered.account.pin_rows(weight, 0)
                    });
                    // If the bucket does not fit, one key is the reason.
                    let total = if read.is_ok() { total } else { groups.records };
                    groups.note_hot_key(&mut hot_keys, total);
                    read?;
                    next.send(groups.finish(), run, out)?;
                }
                gathered.account.unpin();
                Ok(())
            }
        })
    }
}

/// Deals a window that does not fit in memory into buckets of about `room`, by key. Gives the
/// segments of each, in order, and the number of records.
fn spill_by_key<K: KeyData, V: StoredData>(
    gathered: &mut Gathered<'_, (K, V)>,
    room: usize,
) -> Result<(Vec<Vec<Spilled>>, usize)> {
    let count = gathered.weight.div_ceil(room.max(1)).min(MOST_BUCKETS);
    let mut buckets: Vec<_> = (0..count).map(|_| (Vec::new(), Vec::new())).collect();
    let (mut pieces, mut waiting, mut total) = ((&mut gathered.pieces).peekable(), 0, 0);
    let mut bytes = Vec::new();
    while let Some(piece) = pieces.next().transpose()? {
        (waiting, total) = (waiting + piece.weight(), total + piece.records.len());
        for pair in piece.records {
            let bucket = FixedState::default().hash_one(&pair.0) as usize % count;
            buckets[bucket].0.push(pair);
        }
        if waiting < room && pieces.peek().is_some() {
            continue;
        }
        waiting = 0;
        for (pairs, segments) in buckets.iter_mut().filter(|(pairs, _)| !pairs.is_empty()) {
            bytes.clear();
            state::encode(&mut bytes, &std::mem::take(pairs))?;
            segments.push(gathered.account.spill.write_briefly(&bytes)?);
        }
    }
    let segments = buckets.into_iter().map(|(_, segments)| segments);
    Ok((segments.collect(), total))
}

/// Keys in the order in which they first appear, each with its number of records and its group.
struct Groups<K, G> {
    keys: Interner<K>,
    groups: Vec<(usize, G)>,
    records: usize,
}

impl<K: KeyData, G: Default> Groups<K, G> {
    fn new() -> Self {
        Self {
            keys: Interner::with_capacity(0),
            groups: Vec::new(),
            records: 0,
        }
    }

    fn extend<V>(
        &mut self,
        pairs: impl IntoIterator<Item = (K, V)>,
        mut add: impl FnMut(&mut G, V),
    ) {
        pairs.into_iter().for_each(|(key, value)| {
            let slot = self.keys.intern(key) as usize;
            if slot == self.groups.len() {
                self.groups.push(Default::default());
            }
            let (records, group) = &mut self.groups[slot];
            (*records, self.records) = (*records + 1, self.records + 1);
            add(group, value);
        });
    }

    /// The instance has so many records in `total`.
    fn note_hot_key(&self, hot_keys: &mut HotKeys<K>, total: usize) {
        let sizes = self.groups.iter().map(|(records, _)| *records);
        if let Some((records, slot)) = sizes.zip(0..).max()
            && let Some(key) = self.keys.key(slot)
        {
            hot_keys.note(key, records, total);
        }
    }

    fn finish(self) -> impl Iterator<Item = (K, G)> {
        let groups = self.groups.into_iter().map(|(_, group)| group);
        self.keys.into_keys().into_iter().zip(groups)
    }
}

/// Adds each value to its key's group. Keys come out in the order in which they first appear.
pub(super) fn group<K: KeyData, V, G: Default>(
    pairs: impl IntoIterator<Item = (K, V)>,
    add: impl FnMut(&mut G, V),
) -> impl Iterator<Item = (K, G)> {
    let mut groups = Groups::new();
    groups.extend(pairs, add);
    groups.finish()
}

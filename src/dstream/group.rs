//! All of a key's values together.

use std::time::Duration;

use super::gather::by_key;
use super::stream::Call;
use super::{DStream, Data, KeyData, StoredData};
use crate::time::Window;
use crate::window::Interner;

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
        self.gather_with(call, window, by_key, move |gathered, next, out| {
            let run = gathered.run();
            let pairs = gathered.pieces.flat_map(|piece| piece.records);
            next.send(group(pairs, &add), run, out)
        })
    }
}

/// Adds each value to its key's group. Keys come out in the order in which they first appear.
pub(super) fn group<K: KeyData, V, G: Default>(
    pairs: impl IntoIterator<Item = (K, V)>,
    mut add: impl FnMut(&mut G, V),
) -> impl Iterator<Item = (K, G)> {
    let (mut keys, mut groups) = (Interner::with_capacity(0), Vec::new());
    pairs.into_iter().for_each(|(key, value)| {
        let slot = keys.intern(key) as usize;
        if slot == groups.len() {
            groups.push(G::default());
        }
        add(&mut groups[slot], value);
    });
    keys.into_keys().into_iter().zip(groups)
}

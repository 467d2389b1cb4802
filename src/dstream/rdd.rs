//! One batch as a value.

use std::cmp::{Ordering, Reverse};

use super::KeyData;
use super::group::group;
use super::top::{Leaders, Race};
use crate::{Error, Result};

/// The most records that [`Rdd::collect`] gives.
const COLLECT_LIMIT: usize = 1_000_000;

/// The records of one batch, in order, with the methods of Spark's RDD.
///
/// Methods run at once, on the calling thread, so their closures may borrow.
///
/// ```
/// use panewise::Rdd;
///
/// let words = Rdd::from(vec!['b', 'a', 'b', 'c', 'b', 'a']);
/// let counts = words.map(|word| (word, 1)).reduce_by_key(|a, b| a + b);
/// assert_eq!(counts.sort_by(|(_, n)| *n, false).take(2), [('b', 3), ('a', 2)]);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rdd<T>(Vec<T>);

impl<T> Rdd<T> {
    /// How many records there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The records, borrowed.
    pub fn iter(&self) -> std::slice::Iter<'_, T> {
        self.0.iter()
    }

    /// Replaces each record with what `f` makes of it.
    pub fn map<U>(self, f: impl FnMut(T) -> U) -> Rdd<U> {
        self.into_iter().map(f).collect()
    }

    /// Replaces each record with any number of others.
    ///
    /// ```
    /// let ranges = panewise::Rdd::from(vec![1, 3]).flat_map(|n| 0..n);
    /// assert_eq!(ranges.filter(|n| *n != 1).take(9), [0, 0, 2]);
    /// ```
    pub fn flat_map<I: IntoIterator>(self, f: impl FnMut(T) -> I) -> Rdd<I::Item> {
        self.into_iter().flat_map(f).collect()
    }

    /// Keeps the records for which `keep` holds.
    pub fn filter(mut self, keep: impl FnMut(&T) -> bool) -> Self {
        self.0.retain(keep);
        self
    }

    /// Reduces the records in order, if there are any.
    ///
    /// ```
    /// assert_eq!(panewise::Rdd::from(vec![9, 2, 3]).reduce(|a, b| a - b), Some(4));
    /// ```
    pub fn reduce(self, reduce: impl FnMut(T, T) -> T) -> Option<T> {
        self.into_iter().reduce(reduce)
    }

    /// Sorts by `key`. Records with equal keys keep their order.
    pub fn sort_by<K: Ord>(mut self, mut key: impl FnMut(&T) -> K, ascending: bool) -> Self {
        if ascending {
            self.0.sort_by_cached_key(key);
        } else {
            self.0.sort_by_cached_key(|record| Reverse(key(record)));
        }
        self
    }

    /// Keeps the first of each set of equal records.
    pub fn distinct(self) -> Self
    where
        T: KeyData,
    {
        let records = self.into_iter().map(|record| (record, ()));
        group(records, |(), ()| ())
            .map(|(record, ())| record)
            .collect()
    }

    /// The `n` greatest records, greatest first, without sorting the rest.
    ///
    /// ```
    /// assert_eq!(panewise::Rdd::from_iter(0..100).top(3), [99, 98, 97]);
    /// ```
    pub fn top(self, n: usize) -> Vec<T>
    where
        T: Ord,
    {
        self.top_by(n, T::cmp)
    }

    /// Like [`Rdd::top`], in the order of `compare`. Of equal records, the earlier wins.
    pub fn top_by(self, n: usize, compare: impl Fn(&T, &T) -> Ordering) -> Vec<T> {
        let (race, mut leaders) = (Race::new(n, compare), Leaders::default());
        self.into_iter()
            .for_each(|record| race.enter(&mut leaders, record));
        race.finish(leaders)
    }

    /// The first `n` records.
    pub fn take(mut self, n: usize) -> Vec<T> {
        self.0.truncate(n);
        self.0
    }

    /// All the records. More than a million is an error: a batch that large should not pass
    /// through one thread.
    pub fn collect(self) -> Result<Vec<T>> {
        self.collect_up_to(COLLECT_LIMIT)
    }

    /// Like [`Rdd::collect`], with another `limit`.
    ///
    /// ```
    /// let batch = panewise::Rdd::from(vec![1, 2, 3]);
    /// assert_eq!(batch.clone().collect_up_to(3), Ok(vec![1, 2, 3]));
    /// assert!(batch.collect_up_to(2).unwrap_err().to_string().contains("save_as_text_files"));
    /// ```
    pub fn collect_up_to(self, limit: usize) -> Result<Vec<T>> {
        if self.count() > limit {
            return Err(Error::Failed(format!(
                "`collect` got {} records, over its limit of {limit}. Write the stream with \
                 `save_as_text_files`, which works a partition at a time, or use `take` or `top`",
                self.count()
            )));
        }
        Ok(self.0)
    }
}

/// Keys come out in the order in which they first appear.
impl<K: KeyData, V> Rdd<(K, V)> {
    /// Reduces each key's values, in order.
    pub fn reduce_by_key(self, mut reduce: impl FnMut(V, V) -> V) -> Self {
        let add = |total: &mut Option<V>, value| {
            *total = Some(match total.take() {
                Some(total) => reduce(total, value),
                None => value,
            });
        };
        group(self, add)
            .filter_map(|(key, total)| Some((key, total?)))
            .collect()
    }

    /// Each key's values, in order.
    ///
    /// ```
    /// let groups = panewise::Rdd::from(vec![('a', 1), ('b', 2), ('a', 3)]).group_by_key();
    /// assert_eq!(groups.map_values(|values| values.len()).take(9), [('a', 2), ('b', 1)]);
    /// ```
    pub fn group_by_key(self) -> Rdd<(K, Vec<V>)> {
        group(self, Vec::push).collect()
    }

    /// Replaces each value, and keeps its key.
    pub fn map_values<U>(self, mut f: impl FnMut(V) -> U) -> Rdd<(K, U)> {
        self.map(|(key, value)| (key, f(value)))
    }
}

impl<T> From<Vec<T>> for Rdd<T> {
    fn from(records: Vec<T>) -> Self {
        Self(records)
    }
}

impl<T> FromIterator<T> for Rdd<T> {
    fn from_iter<I: IntoIterator<Item = T>>(records: I) -> Self {
        Self(Vec::from_iter(records))
    }
}

impl<T> IntoIterator for Rdd<T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

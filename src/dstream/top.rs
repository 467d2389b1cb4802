//! The greatest few records of each batch, without a full sort.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::stream::Call;
use super::{DStream, StoredData};
use crate::window::Reduce;

impl<T: StoredData> DStream<T> {
    /// The `n` greatest records of each batch, greatest first. Each partition keeps its own `n`
    /// before the shuffle, and those are merged.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// assert_eq!(run([[3, 9, 1, 7, 8]], |s| s.top(3)), [[9, 8, 7]]);
    /// ```
    #[track_caller]
    pub fn top(&self, n: usize) -> Self
    where
        T: Ord,
    {
        self.top_by(n, T::cmp)
    }

    /// Like [`DStream::top`], in the order of `compare`. Of equal records, the earlier wins.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let leaders = run([[('a', 1), ('b', 5), ('c', 5)]], |s| s.top_by(1, |a, b| i32::cmp(&a.1, &b.1)));
    /// assert_eq!(leaders, [[('b', 5)]]);
    /// ```
    #[track_caller]
    pub fn top_by(
        &self,
        n: usize,
        compare: impl Fn(&T, &T) -> Ordering + Send + Sync + 'static,
    ) -> Self {
        let (call, race) = (Call::here("top"), Race::new(n, compare));
        let fold = |race: &Race<_, T>, leaders: Option<Leaders<T>>, record| {
            let mut leaders = leaders.unwrap_or_default();
            race.enter(&mut leaders, record);
            leaders
        };
        let judge = race.clone();
        let leaders = self.under_one_key(call, |pairs| {
            pairs.combine(call, self.each_batch(), (race, fold), || None)
        });
        leaders.each(call, move |leaders| judge.finish(leaders))
    }
}

/// The records that may still be among the greatest.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Leaders<T> {
    records: Vec<T>,
    /// Whether the first `n` are sorted, so that the last of them is the one to beat.
    /// It is not stored, as `n` may differ in the next run.
    #[serde(skip)]
    has_bar: bool,
}

impl<T> Default for Leaders<T> {
    fn default() -> Self {
        Self {
            records: Vec::new(),
            has_bar: false,
        }
    }
}

/// Picks the `n` greatest, at one comparison for most records.
pub(super) struct Race<F, T> {
    n: usize,
    compare: Arc<F>,
    record: PhantomData<fn(T)>,
}

impl<F, T> Clone for Race<F, T> {
    fn clone(&self) -> Self {
        Self {
            compare: self.compare.clone(),
            ..*self
        }
    }
}

impl<T, F: Fn(&T, &T) -> Ordering> Race<F, T> {
    pub fn new(n: usize, compare: F) -> Self {
        Self {
            n,
            compare: compare.into(),
            record: PhantomData,
        }
    }

    #[inline]
    pub fn enter(&self, leaders: &mut Leaders<T>, record: T) {
        if self.n == 0
            || leaders.has_bar && (self.compare)(&record, &leaders.records[self.n - 1]).is_le()
        {
            return;
        }
        leaders.records.push(record);
        if leaders.records.len() / 2 >= self.n {
            self.cut(&mut leaders.records);
            leaders.has_bar = true;
        }
    }

    pub fn finish(&self, mut leaders: Leaders<T>) -> Vec<T> {
        self.cut(&mut leaders.records);
        leaders.records
    }

    fn cut(&self, records: &mut Vec<T>) {
        records.sort_by(|a, b| (self.compare)(b, a));
        records.truncate(self.n);
    }
}

impl<T: StoredData, F: Fn(&T, &T) -> Ordering + Send + Sync + 'static> Reduce for Race<F, T> {
    type State = Leaders<T>;

    fn reduce(&self, mut older: Leaders<T>, newer: Leaders<T>) -> Leaders<T> {
        newer
            .records
            .into_iter()
            .for_each(|record| self.enter(&mut older, record));
        older
    }
}

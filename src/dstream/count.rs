//! Counting, by value or not, over a batch or a window.

use std::time::Duration;

use super::combine::fold_state;
use super::stream::Call;
use super::{DStream, Data, KeyData};
use crate::time::Window;
use crate::window::Reduce;

struct Count;

impl Reduce for Count {
    type State = u64;
    const INVERTIBLE: bool = true;

    #[inline]
    fn reduce(&self, older: u64, newer: u64) -> u64 {
        older + newer
    }

    #[inline]
    fn inverse(&self, total: u64, oldest: u64) -> Option<u64> {
        Some(total - oldest)
    }
}

impl<T: Data> DStream<T> {
    /// The number of records in each batch.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// assert_eq!(run([vec!['a', 'b', 'a'], vec![]], |s| s.count()), [[3], [0]]);
    /// ```
    #[track_caller]
    pub fn count(&self) -> DStream<u64> {
        self.count_over(Call::here("count"), self.each_batch())
    }

    /// Every `slide`, the number of records in the last `window`. An empty one has 0.
    ///
    /// ```
    /// # use panewise::{seconds, testing::run};
    /// let batches = [vec!['a', 'b'], vec!['c'], vec![], vec![]];
    /// assert_eq!(run(batches, |s| s.count_by_window(seconds(2), seconds(1))), [[2], [3], [1], [0]]);
    /// ```
    #[track_caller]
    pub fn count_by_window(&self, window: Duration, slide: Duration) -> DStream<u64> {
        let call = Call::here("count_by_window");
        self.count_over(call, self.checked_window(call, window, slide))
    }

    fn count_over(&self, call: Call, window: Window) -> DStream<u64> {
        let lengths = self.pipe(call, |records, run, next, out| {
            next.send([records.drain(..).len() as u64], run, out)
        });
        lengths.under_one_key(call, |pairs| {
            pairs.combine(call, window, (Count, fold_state), || Some(((), 0)))
        })
    }
}

impl<T: KeyData> DStream<T> {
    /// How often each value occurs in a batch.
    ///
    /// ```
    /// # use panewise::testing::{run, sorted};
    /// assert_eq!(sorted(run([['a', 'b', 'a']], |s| s.count_by_value())), [[('a', 2), ('b', 1)]]);
    /// ```
    #[track_caller]
    pub fn count_by_value(&self) -> DStream<(T, u64)> {
        self.count_values_over(Call::here("count_by_value"), self.each_batch())
    }

    /// Every `slide`, how often each value occurs in the last `window`.
    ///
    /// ```
    /// # use panewise::{seconds, testing::{run, sorted}};
    /// let counts = run([['a'], ['a'], ['b']], |s| s.count_by_value_and_window(seconds(2), seconds(1)));
    /// assert_eq!(sorted(counts), [vec![('a', 1)], vec![('a', 2)], vec![('a', 1), ('b', 1)]]);
    /// ```
    #[track_caller]
    pub fn count_by_value_and_window(
        &self,
        window: Duration,
        slide: Duration,
    ) -> DStream<(T, u64)> {
        let call = Call::here("count_by_value_and_window");
        self.count_values_over(call, self.checked_window(call, window, slide))
    }

    fn count_values_over(&self, call: Call, window: Window) -> DStream<(T, u64)> {
        self.each(call, |value| [(value, 1)])
            .reduce_over(call, window, Count)
    }
}

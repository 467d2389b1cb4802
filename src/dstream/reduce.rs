//! Reducing, by key or not, over a batch or a window.

use std::sync::Arc;
use std::time::Duration;

use super::combine::{Invertible, Plain};
use super::stream::Call;
use super::{DStream, Data, KeyData, StoredData};
use crate::time::Window;

impl<K: KeyData, V: Data> DStream<(K, V)> {
    /// Folds each key's values in a batch into a state of another type.
    ///
    /// `create` makes a state of a first value, and `add` adds another. Both run before the
    /// shuffle. `merge` joins the states of consecutive runs of values, the older first.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let means = run([[('a', 1.0), ('a', 2.0), ('a', 6.0)]], |s| {
    ///     s.combine_by_key(|x| (x, 1.0), |(sum, n), x| (sum + x, n + 1.0), |a, b| (a.0 + b.0, a.1 + b.1))
    ///         .map_values(|(sum, n)| sum / n)
    /// });
    /// assert_eq!(means, [[('a', 3.0)]]);
    /// ```
    #[track_caller]
    pub fn combine_by_key<C: StoredData>(
        &self,
        create: impl Fn(V) -> C + Send + Sync + 'static,
        add: impl Fn(C, V) -> C + Send + Sync + 'static,
        merge: impl Fn(C, C) -> C + Send + Sync + 'static,
    ) -> DStream<(K, C)> {
        let fold = move |_: &_, state, value| match state {
            Some(state) => add(state, value),
            None => create(value),
        };
        self.combine(
            Call::here("combine_by_key"),
            self.each_batch(),
            (Plain::new(merge), fold),
            || None,
        )
    }
}

impl<K: KeyData, V: StoredData> DStream<(K, V)> {
    /// Reduces each key's values in a batch, first where they are and then behind the shuffle.
    ///
    /// `reduce` must be associative. It need not be commutative: values meet in the order of their
    /// partition and offset.
    ///
    /// ```
    /// # use panewise::testing::{run, sorted};
    /// let sums = run([[('a', 1), ('b', 2), ('a', 3)]], |s| s.reduce_by_key(|a, b| a + b));
    /// assert_eq!(sorted(sums), [[('a', 4), ('b', 2)]]);
    /// ```
    #[track_caller]
    pub fn reduce_by_key(&self, reduce: impl Fn(V, V) -> V + Send + Sync + 'static) -> Self {
        self.reduce_over(
            Call::here("reduce_by_key"),
            self.each_batch(),
            Plain::new(reduce),
        )
    }

    /// Every `slide`, reduces each key's values over the last `window`.
    ///
    /// `reduce` must be associative. It need not be commutative: values meet in the order of their
    /// batch, partition and offset. A slide costs only the keys that enter and leave.
    ///
    /// ```
    /// # use panewise::{seconds, testing::run};
    /// let peaks = run([[('a', 5)], [('a', 2)], [('a', 1)]], |s| {
    ///     s.reduce_by_key_and_window(i32::max, seconds(2), seconds(1))
    /// });
    /// assert_eq!(peaks, [[('a', 5)], [('a', 5)], [('a', 2)]]);
    /// ```
    #[track_caller]
    pub fn reduce_by_key_and_window(
        &self,
        reduce: impl Fn(V, V) -> V + Send + Sync + 'static,
        window: Duration,
        slide: Duration,
    ) -> Self {
        let call = Call::here("reduce_by_key_and_window");
        self.reduce_over(
            call,
            self.checked_window(call, window, slide),
            Plain::new(reduce),
        )
    }

    /// The same, with an `inverse` that takes the oldest values back out of a total.
    ///
    /// It must undo `reduce` exactly, which subtracting floats does not. A key leaves the result
    /// with its last value. To keep it at zero as Spark does, add [`DStream::keep_empty_keys`].
    ///
    /// ```
    /// # use panewise::{seconds, testing::run};
    /// let sums = run([vec![('a', 1)], vec![('a', 2)], vec![], vec![]], |s| {
    ///     s.reduce_by_key_and_window_with_inverse(|a, b| a + b, |a, b| a - b, seconds(2), seconds(1))
    /// });
    /// assert_eq!(sums, [vec![('a', 1)], vec![('a', 3)], vec![('a', 2)], vec![]]);
    /// ```
    #[track_caller]
    pub fn reduce_by_key_and_window_with_inverse(
        &self,
        reduce: impl Fn(V, V) -> V + Send + Sync + 'static,
        inverse: impl Fn(V, V) -> V + Send + Sync + 'static,
        window: Duration,
        slide: Duration,
    ) -> Self {
        let call = Call::here("reduce_by_key_and_window");
        self.reduce_and_undo(
            call,
            self.checked_window(call, window, slide),
            reduce,
            inverse,
        )
    }

    /// The same, giving only the pairs for which `keep` holds.
    ///
    /// A pair that is held back still counts towards later windows.
    ///
    /// ```
    /// # use panewise::{seconds, testing::run};
    /// let sums = run([[('a', 1)], [('a', -1)], [('a', 3)]], |s| {
    ///     let (add, subtract) = (|a, b| a + b, |a, b| a - b);
    ///     s.reduce_by_key_and_window_with_filter(add, subtract, seconds(2), seconds(1), |(_, n)| *n != 0)
    /// });
    /// assert_eq!(sums, [vec![('a', 1)], vec![], vec![('a', 2)]]);
    /// ```
    #[track_caller]
    pub fn reduce_by_key_and_window_with_filter(
        &self,
        reduce: impl Fn(V, V) -> V + Send + Sync + 'static,
        inverse: impl Fn(V, V) -> V + Send + Sync + 'static,
        window: Duration,
        slide: Duration,
        keep: impl Fn(&(K, V)) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.reduce_by_key_and_window_with_inverse(reduce, inverse, window, slide)
            .filter(keep)
    }

    fn reduce_and_undo(
        &self,
        call: Call,
        window: Window,
        reduce: impl Fn(V, V) -> V + Send + Sync + 'static,
        inverse: impl Fn(V, V) -> V + Send + Sync + 'static,
    ) -> Self {
        let inverse = Arc::new(inverse);
        let undo = inverse.clone();
        let totals = self.reduce_over(
            call,
            window,
            Invertible::new(reduce, move |a, b| undo(a, b)),
        );
        let plain = totals.clone();
        let with_empty_keys = move |call| {
            let inverse = inverse.clone();
            plain.linger(call, move |total| inverse(total.clone(), total.clone()))
        };
        Self {
            with_empty_keys: Some(Arc::new(with_empty_keys)),
            ..totals
        }
    }
}

impl<T: StoredData> DStream<T> {
    /// Reduces each batch to one record, in the order of partition and offset. An empty batch
    /// stays empty. `reduce` must be associative.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// assert_eq!(run([vec![1, 2, 3], vec![]], |s| s.reduce(|a, b| a + b)), [vec![6], vec![]]);
    /// ```
    #[track_caller]
    pub fn reduce(&self, reduce: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        let call = Call::here("reduce");
        self.under_one_key(call, |pairs| {
            pairs.reduce_over(call, self.each_batch(), Plain::new(reduce))
        })
    }

    /// Every `slide`, reduces the last `window` to one record, oldest first.
    ///
    /// ```
    /// # use panewise::{seconds, testing::run};
    /// let joined = run([['a'], ['b'], ['c']], |s| {
    ///     s.map(String::from).reduce_by_window(|a, b| a + &b, seconds(2), seconds(1))
    /// });
    /// assert_eq!(joined, [["a"], ["ab"], ["bc"]]);
    /// ```
    #[track_caller]
    pub fn reduce_by_window(
        &self,
        reduce: impl Fn(T, T) -> T + Send + Sync + 'static,
        window: Duration,
        slide: Duration,
    ) -> Self {
        let call = Call::here("reduce_by_window");
        let window = self.checked_window(call, window, slide);
        self.under_one_key(call, |pairs| {
            pairs.reduce_over(call, window, Plain::new(reduce))
        })
    }

    /// The same, with an `inverse` that exactly undoes `reduce`. An empty window has no record,
    /// unless [`DStream::keep_empty_keys`] follows.
    ///
    /// ```
    /// # use panewise::{seconds, testing::run};
    /// let sums = run([[1], [2], [4]], |s| {
    ///     s.reduce_by_window_with_inverse(|a, b| a + b, |a, b| a - b, seconds(2), seconds(1))
    /// });
    /// assert_eq!(sums, [[1], [3], [6]]);
    /// ```
    #[track_caller]
    pub fn reduce_by_window_with_inverse(
        &self,
        reduce: impl Fn(T, T) -> T + Send + Sync + 'static,
        inverse: impl Fn(T, T) -> T + Send + Sync + 'static,
        window: Duration,
        slide: Duration,
    ) -> Self {
        let call = Call::here("reduce_by_window");
        let window = self.checked_window(call, window, slide);
        self.under_one_key(call, |pairs| {
            pairs.reduce_and_undo(call, window, reduce, inverse)
        })
    }
}

impl<T: Data> DStream<T> {
    /// After a reduce with an inverse, keeps each key for ever, as Spark does.
    ///
    /// Once a key's values have left the window, it has `inverse(total, total)`: for a sum, 0.
    ///
    /// ```
    /// # use panewise::{seconds, testing::run};
    /// let sums = run([vec![('a', 7)], vec![]], |s| {
    ///     s.reduce_by_key_and_window_with_inverse(|a, b| a + b, |a, b| a - b, seconds(1), seconds(1))
    ///         .keep_empty_keys()
    /// });
    /// assert_eq!(sums, [[('a', 7)], [('a', 0)]]);
    /// ```
    #[track_caller]
    pub fn keep_empty_keys(&self) -> Self {
        let call = Call::here("keep_empty_keys");
        let Some(with_empty_keys) = &self.with_empty_keys else {
            let cause = "only an inverse can tell the value of an empty key".to_owned();
            self.complain(
                call,
                cause,
                "call it right after a `…_with_inverse` operator",
            );
            return self.clone();
        };
        with_empty_keys(call)
    }

    /// Runs an operator on keys over whole batches.
    pub(super) fn under_one_key<U: Data>(
        &self,
        call: Call,
        by_key: impl FnOnce(DStream<((), T)>) -> DStream<((), U)>,
    ) -> DStream<U> {
        let without_key =
            move |pairs: DStream<((), U)>| pairs.whole_batch().each(call, |((), total)| [total]);
        let totals = by_key(self.each(call, |record| [((), record)]));
        let with_empty_keys = totals.with_empty_keys.clone();
        DStream {
            with_empty_keys: with_empty_keys
                .map(|keep| Arc::new(move |call| without_key(keep(call))) as _),
            ..without_key(totals)
        }
    }
}
